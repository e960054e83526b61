"""Stratified assignment of units, which may contain several classes, to folds."""

import numpy as np
from numpy.typing import NDArray


def group_units_by_class(unit: NDArray[np.intp], label: NDArray[np.uint8], n_classes: int) -> list[NDArray[np.intp]]:
    """Return the distinct units that contain each class."""
    count = int(unit.max()) + 1
    pairs = np.unique(label.astype(np.intp) * count + unit)
    return np.split(pairs % count, np.searchsorted(pairs, np.arange(1, n_classes) * count))


def assign_stratified_folds(
    units_by_class: list[NDArray[np.intp]],
    initial_folds: NDArray[np.intp],
    fold_fractions: NDArray[np.float64],
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """Return each unit's fold index, dividing every class by `fold_fractions`.

    `initial_folds` has the fold of each preassigned unit, and -1 for the others. Units of no class keep that value.
    Rare classes go first: a unit with several classes then counts towards the commoner classes' quotas.
    """
    fold_by_unit = initial_folds.copy()
    fold_sizes = np.zeros(len(fold_fractions))
    for units in sorted(units_by_class, key=len):
        current_folds = fold_by_unit[units]
        unassigned_units = units[current_folds < 0]
        fold_counts = np.bincount(current_folds[current_folds >= 0], minlength=len(fold_fractions))
        new_folds = _apportion_folds(
            fold_counts,
            len(unassigned_units),
            fold_fractions,
            np.lexsort((rng.random(len(fold_fractions)), fold_sizes / fold_fractions)),
        )
        fold_by_unit[rng.permutation(unassigned_units)] = new_folds
        fold_sizes += np.bincount(new_folds, minlength=len(fold_fractions))
    return fold_by_unit


def _apportion_folds(
    fold_counts: NDArray[np.intp], count: int, fold_fractions: NDArray[np.float64], tie_order: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return the folds of the next `count` units by Sainte-Laguë's method: empty folds first, ties by `tie_order`."""
    max_count = min(count, int(fold_fractions.max() * (fold_counts.sum() + count)) + 2)
    ranks = fold_counts[tie_order, None] + np.arange(max_count)
    quotients = np.where(ranks == 0, 0, (ranks + 0.5) / fold_fractions[tie_order, None])
    return tie_order[np.argsort(quotients, axis=None, kind="stable")[:count] // max(max_count, 1)]
