"""What the ensemble learns from held-out groups: the shrinkage, the members' weights and the class factors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.affine import AffineMatrix, apply_softmax
from quadrat.estimators.axes import ClassScatter, project_values
from quadrat.estimators.blocks import allocate_aligned_rows
from quadrat.estimators.ensemble.members import MemberTable, fit_kernel_member, fit_tree_member
from quadrat.estimators.protocol import FeatureMatrix
from quadrat.estimators.stacking import learn_member_weights, make_group_folds
from quadrat.statistics.arrays import Floats
from quadrat.statistics.sample_size import compute_effective_sample_size

SHRINKAGES = (0.001, 0.03, 0.3)
KERNEL_GAIN = 12
"""The factor from a member's scores to log-odds."""
LINEAR_GAINS, PRIOR_LINEAR_GAIN = (1, 0.4, 0.15, 0.05), 0.2
"""Discriminants that were fitted on few groups are overconfident."""
GAIN_PRIOR_GROUP_COUNT = 50
MEMBER_PENALTIES = np.array([18, 6, 18])
"""With few groups, the linear, kernel and tree members get weights of 0.2, 0.6 and 0.2."""
MAX_FOLD_ROWS = 1500
"""The limit on a fold's held-out rows, and on those that fit its kernel and tree members."""
FOLD_TREE_COUNT = 12
SHARE_PRIOR_GROUP_COUNT = 50
"""A class with this effective number of held-out groups gets half of its correction, on a log scale."""
_CORRECTION_STEPS = np.linspace(0.3, 0.05, 20)


class Calibration(NamedTuple):
    shrinkage: float
    linear_gain: float
    member_weights: Floats
    """Of the linear, kernel and tree members."""
    class_factors: Floats
    """Multiply the mean probabilities."""


class _Fold(NamedTuple):
    training_rows: NDArray[np.intp]
    held_out_rows: NDArray[np.intp]
    held_out: MemberTable
    scatter: ClassScatter

    def predict_log_odds(self, axes: AffineMatrix) -> FeatureMatrix:
        return project_values(self.scatter.fit_log_odds(axes), project_values(axes, self.held_out.discriminant_inputs))


def calibrate_members(table: MemberTable, areas: Floats, landmark_count: int, rng: np.random.Generator) -> Calibration:
    """Cross-validate the members by group. `areas` are the row weights whose class shares the map should keep."""
    if not (folds := _make_folds(table, rng)):
        prior_weights = 1 / MEMBER_PENALTIES
        return Calibration(
            SHRINKAGES[1], PRIOR_LINEAR_GAIN, prior_weights / prior_weights.sum(), np.ones(table.class_count)
        )
    rows = np.concatenate([fold.held_out_rows for fold in folds])
    labels, groups, weights = table.labels[rows], table.groups[rows], table.balanced_weights[rows]
    indicators = labels == np.arange(table.class_count)[:, None]

    axes_by_shrinkage = {value: [fold.scatter.fit_discriminant_axes(value) for fold in folds] for value in SHRINKAGES}
    brier_scores = {}
    for shrinkage, fold_axes in axes_by_shrinkage.items():
        log_odds = np.hstack([fold.predict_log_odds(axes) for fold, axes in zip(folds, fold_axes, strict=True)])
        for gain in LINEAR_GAINS:
            errors = apply_softmax(log_odds * np.float32(gain)) - indicators
            brier_scores[shrinkage, gain] = np.square(errors).sum(axis=0) @ weights
    shrinkage, best_gain = min(brier_scores, key=brier_scores.__getitem__)
    group_count = compute_effective_sample_size(np.bincount(groups, weights))
    linear_gain = PRIOR_LINEAR_GAIN * (best_gain / PRIOR_LINEAR_GAIN) ** (
        group_count / (group_count + GAIN_PRIOR_GROUP_COUNT)
    )
    probabilities = np.concatenate(
        [
            _predict_held_out(table, fold, axes, linear_gain, landmark_count, rng)
            for fold, axes in zip(folds, axes_by_shrinkage[shrinkage], strict=True)
        ],
        axis=2,
    )
    member_weights = learn_member_weights(probabilities - indicators, weights, groups, MEMBER_PENALTIES)
    mean_probabilities = np.tensordot(member_weights, probabilities, 1)
    return Calibration(
        shrinkage, linear_gain, member_weights, _match_class_shares(mean_probabilities, labels, areas[rows], groups)
    )


def _make_folds(table: MemberTable, rng: np.random.Generator) -> list[_Fold]:
    """Return the folds that hold out some row of a class that they also train on. Only those rows are scored."""
    folds = []
    for held_out_mask in make_group_folds(table.groups, table.labels, rng):
        rows = np.flatnonzero(~held_out_mask)
        labels = table.labels[rows]
        held_out_rows = subsample_fold_rows(np.flatnonzero(held_out_mask & np.isin(table.labels, labels)), rng)
        if len(held_out_rows) and np.ptp(labels):
            inputs = table.discriminant_inputs.take(rows, axis=1)
            scatter = ClassScatter.fit(inputs, labels, table.weights[rows], table.class_count)
            folds.append(_Fold(subsample_fold_rows(rows, rng), held_out_rows, table.take_rows(held_out_rows), scatter))
    return folds


def subsample_fold_rows(rows: NDArray[np.intp], rng: np.random.Generator) -> NDArray[np.intp]:
    return np.sort(rng.permutation(rows)[:MAX_FOLD_ROWS])


def _predict_held_out(
    table: MemberTable,
    fold: _Fold,
    axes: AffineMatrix,
    linear_gain: float,
    landmark_count: int,
    rng: np.random.Generator,
) -> FeatureMatrix:
    """Return the probabilities of the fold's held-out rows, shaped (member, class, row)."""
    training, held_out, row_count = table.take_rows(fold.training_rows), fold.held_out, len(fold.held_out_rows)
    discriminants = project_values(axes, training.discriminant_inputs)
    held_out_axes = np.vstack([held_out.principal_components, project_values(axes, held_out.discriminant_inputs)])
    block = allocate_aligned_rows(*held_out_axes.shape)
    block[:, :row_count] = held_out_axes
    kernel_scores = fit_kernel_member(training, discriminants, landmark_count, rng).predict(block)
    forest, input_indices = fit_tree_member(training, discriminants, FOLD_TREE_COUNT, rng)
    return np.stack(
        [
            apply_softmax(fold.predict_log_odds(axes) * np.float32(linear_gain)),
            apply_softmax(kernel_scores * np.float32(KERNEL_GAIN))[:, :row_count],
            forest.predict(np.vstack([held_out.values, held_out_axes])[input_indices]).T / FOLD_TREE_COUNT,
        ]
    )


def _match_class_shares(
    probabilities: Floats, labels: NDArray[np.intp], areas: Floats, groups: NDArray[np.intp]
) -> Floats:
    """Return factors of `probabilities`, shaped (class, row), that move each class's mapped share to its true one.

    Without them, the likeliest class overstates the common classes wherever classes overlap.
    """
    class_count, by_row = len(probabilities), np.ascontiguousarray(probabilities.T)
    areas = areas / areas.sum()
    true_shares, factors = np.bincount(labels, areas, class_count), np.ones(class_count)
    for step in _CORRECTION_STEPS:
        mapped_shares = np.bincount((by_row * factors).argmax(axis=1), areas, class_count)
        factors *= np.clip((true_shares + 1e-3) / (mapped_shares + 1e-3), 0.5, 2) ** step
    group_counts = np.zeros(class_count)
    for label in np.unique(labels):
        in_class = labels == label
        group_counts[label] = compute_effective_sample_size(np.bincount(groups[in_class], areas[in_class]))
    return factors ** (group_counts / (group_counts + SHARE_PRIOR_GROUP_COUNT))
