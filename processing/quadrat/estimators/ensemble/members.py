"""Fitting the three members on one table, which is the training part or an inner fold of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.extra_trees import fit_extra_trees
from quadrat.estimators.forest import Forest
from quadrat.estimators.protocol import FeatureMatrix
from quadrat.estimators.radial_basis import RadialBasisModel, fit_kernel_ridge
from quadrat.statistics.arrays import Floats

MIN_PRINCIPAL_AXIS_COUNT = 12
KERNEL_PENALTY = 0.02
"""Divided by the number of groups."""
KERNEL_VARIANCES = 0.4, 0.3
"""The total variance to which the principal and the discriminant axes are scaled. It sets the kernel's width."""
MIN_ROWS_PER_TREE = 2000
"""A tree is fitted on a draw of this many rows, or of as many as there are groups."""


@dataclass(frozen=True, eq=False)
class MemberTable:
    values: FeatureMatrix
    """The scaled columns, shaped (column, row)."""
    principal_components: FeatureMatrix
    reduced_values: FeatureMatrix | None
    """More principal components, if `values` has too many columns for a covariance matrix."""
    labels: NDArray[np.intp]
    weights: Floats
    groups: NDArray[np.intp]
    class_count: int

    @property
    def discriminant_inputs(self) -> FeatureMatrix:
        return self.values if self.reduced_values is None else self.reduced_values

    @cached_property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @cached_property
    def balanced_weights(self) -> Floats:
        """`weights` with sum 1, and class totals proportional to the square roots of the original ones."""
        weights = self.weights / np.sqrt(np.bincount(self.labels, self.weights)[self.labels])
        return weights / weights.sum()

    def take_rows(self, rows: NDArray[np.intp]) -> Self:
        return replace(
            self,
            values=self.values.take(rows, axis=1),
            principal_components=self.principal_components.take(rows, axis=1),
            reduced_values=None if self.reduced_values is None else self.reduced_values.take(rows, axis=1),
            labels=self.labels[rows],
            weights=self.weights[rows],
            groups=self.groups[rows],
        )


def fit_kernel_member(
    table: MemberTable, discriminants: FeatureMatrix, landmark_count: int, rng: np.random.Generator
) -> RadialBasisModel:
    """Regress class indicators on the principal and discriminant axes. Each class has about as many landmarks.

    Beyond MIN_PRINCIPAL_AXIS_COUNT principal axes, those count more and more in the distance.
    """
    ratio = min(MIN_PRINCIPAL_AXIS_COUNT / len(table.principal_components), 1)
    variances = 1 - ratio + ratio * KERNEL_VARIANCES[0], ratio * KERNEL_VARIANCES[1]
    axis_sets = table.principal_components, discriminants
    scale = np.concatenate(
        [
            np.full(len(axes), (variance / (axes.var(axis=1).sum() + 1e-12)) ** 0.5)
            for axes, variance in zip(axis_sets, variances, strict=True)
        ]
    )
    weights = table.balanced_weights
    landmark_rows = np.argsort(
        rng.exponential(size=len(weights)) * np.bincount(table.labels, weights)[table.labels] / weights
    )[:landmark_count]
    indicators = table.labels == np.arange(table.class_count)[:, None]
    penalty = KERNEL_PENALTY / table.group_count
    return fit_kernel_ridge(np.vstack(axis_sets), scale, landmark_rows, indicators, weights, penalty)


def fit_tree_member(
    table: MemberTable, discriminants: FeatureMatrix, tree_count: int, rng: np.random.Generator
) -> tuple[Forest, NDArray[np.intp]]:
    """Fit extra trees on the columns and both sets of axes. Also return the indices of the inputs that they read."""
    inputs = np.vstack([table.values, table.principal_components, discriminants])
    sample_size = max(MIN_ROWS_PER_TREE, table.group_count)
    return fit_extra_trees(
        inputs,
        table.labels,
        table.balanced_weights,
        table.class_count,
        tree_count,
        # A separate stream, so that the later draws from `rng` do not depend on the trees.
        np.random.default_rng(rng.integers(2**32)),
        sample_size if sample_size < len(table.labels) else None,
    )
