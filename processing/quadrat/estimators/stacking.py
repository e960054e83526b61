"""Weights of an ensemble's members, learned from their predictions for held-out groups."""

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from scipy import linalg

from quadrat.statistics.arrays import Floats
from quadrat.statistics.sample_size import compute_effective_sample_size

FOLD_COUNT = 3
SUFFICIENT_GROUP_COUNT = 250
"""No further fold is evaluated once this many groups were held out."""
DEFAULT_PENALTY = 2
MIN_WEIGHT = 0.05
"""A member below this weight is not worth its prediction time."""


def make_group_folds(groups: NDArray[np.intp], strata: np.ndarray, rng: np.random.Generator) -> list[NDArray[np.bool_]]:
    """Return the mask of each fold's held-out rows, or none for a single group.

    Groups are assigned in rotation, in the order of their first row's value in `strata`: a class or a quantity.
    """
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_count = len(first_rows)
    fold_indices = np.argsort(np.lexsort((rng.random(group_count), strata[first_rows]))) % FOLD_COUNT
    fold_count = min(FOLD_COUNT, group_count, -(-SUFFICIENT_GROUP_COUNT * FOLD_COUNT // group_count))
    return [fold_indices[group_indices] == fold for fold in range(fold_count if group_count > 1 else 0)]


def learn_member_weights(
    errors: np.ndarray, weights: Floats, groups: NDArray[np.intp], penalties: ArrayLike = DEFAULT_PENALTY
) -> Floats:
    """Return non-negative weights with sum 1 that minimise the squared error of the members' weighted mean.

    `errors` are held-out predictions minus targets, shaped (member, output, row). `penalties` multiply the squared
    weights, in units of the members' mean loss on one group. The fewer the groups, the closer the weights are to being
    inversely proportional to them.
    """
    member_count = len(errors)
    weighted_errors = (errors * np.sqrt(weights)).reshape(member_count, -1)
    loss = weighted_errors @ weighted_errors.T
    ridge = np.eye(member_count) * np.asarray(penalties) / compute_effective_sample_size(np.bincount(groups, weights))
    factor = linalg.cholesky(loss * member_count / (np.trace(loss) or 1) + ridge)
    # Minimising w'Qw - 2 sum(w) over w >= 0 gives a multiple of the minimiser of w'Qw on the simplex.
    solution = scipy.optimize.nnls(factor, linalg.solve_triangular(factor, np.ones(member_count), trans="T"))[0]
    solution[solution < MIN_WEIGHT * solution.sum()] = 0
    return solution / solution.sum()
