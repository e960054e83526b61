"""The fitted ensemble, its stored arrays and its prediction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.affine import AffineMatrix
from quadrat.estimators.axes import (
    MAX_STATISTICS_ROWS,
    ClassScatter,
    RobustScaler,
    compose_affine_maps,
    fit_principal_axes,
    project_values,
)
from quadrat.estimators.blocks import TREE_BATCH_SIZE, PixelBatch, allocate_aligned_rows
from quadrat.estimators.ensemble.calibration import KERNEL_GAIN, calibrate_members
from quadrat.estimators.ensemble.members import (
    MIN_PRINCIPAL_AXIS_COUNT,
    MIN_ROWS_PER_TREE,
    MemberTable,
    fit_kernel_member,
    fit_tree_member,
)
from quadrat.estimators.ensemble.prediction import EnsembleLayout, allocate_buffers, write_dense_scores
from quadrat.estimators.forest import Forest
from quadrat.estimators.protocol import CompiledEstimator, TrainingData
from quadrat.estimators.radial_basis import RadialBasisModel
from quadrat.recipe.classifiers import EnsembleParameters

MAX_PRINCIPAL_AXIS_COUNT = 96
GROUPS_PER_AXIS, COLUMNS_PER_AXIS = 40, 4
"""Many groups and many columns, as in a time series with thousands of plots, support more principal axes."""
MAX_COVARIANCE_COLUMNS, REDUCED_COLUMN_COUNT = 1536, 128
"""With more columns, the discriminant axes are fitted on this many principal components."""
GROUP_SIZE_EXPONENT = 0.8
"""A group's weight in a fit is its area to this power, since its pixels are not independent."""
LANDMARK_LIMITS = 256, 1024
GROUPS_PER_LANDMARK = 4
LANDMARKS_PER_AXIS = 25
"""Raises the landmark count, and its upper limit, where there are more principal axes."""
WEIGHT_TOLERANCE = 1e-3
"""A pixel skips members only if its argmax holds with this much more weight, which exceeds any rounding error."""


@dataclass(frozen=True, eq=False)
class StackedClassifier(CompiledEstimator):
    """The members read a block of the scaled columns, followed by the principal and then the discriminant axes."""

    stored_type = "StackedClassifier"
    stored_arrays = {name: name for name in ("axes", "linear_member", "tree_inputs", "member_weights", "class_factors")}
    is_slow_to_fit = True

    scaler: RobustScaler
    axes: AffineMatrix
    linear_member: AffineMatrix
    """Maps the discriminant axes to log-odds."""
    kernel_member: RadialBasisModel
    """Maps all the axes to log-odds."""
    tree_member: Forest
    tree_inputs: NDArray[np.int64]
    member_weights: NDArray[np.float32]
    """Of the linear, kernel and tree members. One with weight 0 is not evaluated."""
    class_factors: NDArray[np.float32]

    @classmethod
    def fit(cls, parameters: EnsembleParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        rng, scaler = np.random.default_rng(training.seed), RobustScaler.fit(training.values)
        values, groups = scaler.transform(training.values), training.groups
        is_wide = len(values) > MAX_COVARIANCE_COLUMNS
        axis_count = min(len(np.unique(groups)) // GROUPS_PER_AXIS, len(values) // COLUMNS_PER_AXIS)
        axis_count = min(max(axis_count, MIN_PRINCIPAL_AXIS_COUNT), MAX_PRINCIPAL_AXIS_COUNT)
        principal_axes = fit_principal_axes(values, REDUCED_COLUMN_COUNT if is_wide else axis_count)
        components = project_values(principal_axes, values)
        weights = training.weights * np.bincount(groups, training.weights)[groups] ** (GROUP_SIZE_EXPONENT - 1)
        table = MemberTable(
            values,
            components[:axis_count],
            components if is_wide else None,
            training.labels,
            weights,
            groups,
            training.n_classes,
        )
        landmark_count = parameters.landmarks or _choose_landmark_count(table.group_count, axis_count)
        calibration = calibrate_members(table, training.weights, landmark_count, rng)

        scatter = ClassScatter.fit(table.discriminant_inputs, table.labels, weights, table.class_count)
        discriminant_axes = scatter.fit_discriminant_axes(calibration.shrinkage)
        discriminants = project_values(discriminant_axes, table.discriminant_inputs)
        linear_member = scatter.fit_log_odds(discriminant_axes) * np.float32(calibration.linear_gain)
        if is_wide:
            discriminant_axes = compose_affine_maps(discriminant_axes, principal_axes)
        _, kernel_weight, tree_weight = calibration.member_weights
        # The trees' sampling noise matters in proportion to their weight. They are predicted in batches.
        batch_count = math.ceil(parameters.trees * 3 * tree_weight / TREE_BATCH_SIZE)
        tree_count = min(parameters.trees, max(batch_count * TREE_BATCH_SIZE, 1))
        kernel_member = fit_kernel_member(table, discriminants, landmark_count if kernel_weight else 1, rng)
        tree_member, tree_inputs = fit_tree_member(table, discriminants, tree_count, rng)
        return cls(
            scaler=scaler,
            axes=np.vstack([principal_axes[:axis_count], discriminant_axes]),
            linear_member=linear_member,
            kernel_member=kernel_member._replace(coefficients=kernel_member.coefficients * np.float32(KERNEL_GAIN)),
            tree_member=tree_member,
            tree_inputs=tree_inputs,
            member_weights=calibration.member_weights.astype(np.float32),
            class_factors=calibration.class_factors.astype(np.float32),
        ), np.arange(len(values))

    @classmethod
    def estimate_fit_seconds(
        cls, parameters: EnsembleParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        sampled_count = min(row_count, MAX_STATISTICS_ROWS)
        # The side of the covariance or Gram matrix that is factorised.
        matrix_size = column_count if column_count <= MAX_COVARIANCE_COLUMNS else min(column_count, sampled_count)
        tree_seconds = 2e-6 * min(row_count, MIN_ROWS_PER_TREE) * math.sqrt(column_count)
        return 0.04 + tree_seconds + row_count * (3e-6 + 4e-8 * column_count) + 2.3e-10 * matrix_size**3

    @classmethod
    def estimate_predict_seconds(
        cls, parameters: EnsembleParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        landmark_count = parameters.landmarks or LANDMARK_LIMITS[0]
        axis_count = MIN_PRINCIPAL_AXIS_COUNT + class_count
        multiply_add_count = column_count * axis_count + landmark_count * (axis_count + class_count)
        tree_seconds = parameters.trees * (3e-9 + 2e-11 * column_count)
        return 3e-11 * multiply_add_count + 5e-10 * (column_count + landmark_count) + tree_seconds

    @property
    def class_count(self) -> int:
        return len(self.class_factors)

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        self._write_scores(pixels, np.inf, scores)

    def add_argmax_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        self._write_scores(pixels, WEIGHT_TOLERANCE, scores)

    def _write_scores(self, pixels: PixelBatch, tolerance: float, scores: NDArray[np.float32]) -> None:
        buffers, start = allocate_buffers(self._layout), pixels.start
        leaf_factors = np.zeros(scores.shape[1], np.float32)
        leaf_factors[: self.class_count] = self.class_factors * self.member_weights[2] / len(self.tree_member.roots)
        while start < pixels.stop:
            start, undecided_count = write_dense_scores(self._layout, pixels, start, buffers, tolerance, scores)
            if undecided_count:
                leaf_sums = allocate_aligned_rows(undecided_count, self.class_count)
                self.tree_member.add_block_scores(buffers.tree_block, leaf_sums)
                scores[buffers.tree_pixels[:undecided_count]] += leaf_sums * leaf_factors

    @cached_property
    def _layout(self) -> EnsembleLayout:
        principal_count = len(self.axes) + 1 - self.linear_member.shape[1]
        return EnsembleLayout(
            *self.scaler,
            principal_axes=self.axes[:principal_count],
            discriminant_axes=self.axes[principal_count:],
            linear_member=self.linear_member,
            kernel_member=self.kernel_member,
            tree_inputs=self.tree_inputs,
            member_weights=self.member_weights,
            class_factors=self.class_factors,
        )

    def save(self) -> dict[str, np.ndarray]:
        return super().save() | {
            "centre": self.scaler.centre,
            "gain": self.scaler.gain,
            **self.kernel_member.save(),
            **self.tree_member.save(),
        }

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            scaler=RobustScaler(arrays["centre"], arrays["gain"]),
            kernel_member=RadialBasisModel.load(arrays),
            tree_member=Forest.load(arrays),
            **{field: arrays[stored_name] for field, stored_name in cls.stored_arrays.items()},
        )


def _choose_landmark_count(group_count: int, axis_count: int) -> int:
    """Return the lower limit unless there are enough groups to gain from more, since prediction time follows it."""
    min_count, max_count = LANDMARK_LIMITS
    count = min(group_count // GROUPS_PER_LANDMARK, max_count)
    return min_count if count <= min_count else max(count, LANDMARKS_PER_AXIS * axis_count)
