"""The `ensemble` regressor: a weighted mean of ridge regression, kernel ridge regression and extra trees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.affine import AffineMatrix
from quadrat.estimators.axes import RobustScaler, compose_affine_maps, fit_principal_axes, project_values
from quadrat.estimators.blocks import PixelBatch, allocate_aligned_rows
from quadrat.estimators.ensemble.classifier import GROUP_SIZE_EXPONENT, REDUCED_COLUMN_COUNT
from quadrat.estimators.protocol import CompiledEstimator, TrainingData
from quadrat.estimators.regression.calibration import calibrate_members
from quadrat.estimators.regression.laplace_kernel import LaplaceKernelModel, apply_matrix
from quadrat.estimators.regression.log_link import LogLink, MemberLinks
from quadrat.estimators.regression.members import (
    RegressionTable,
    fit_kernel_member,
    fit_linear_member,
    fit_tree_member,
)
from quadrat.estimators.regression.trees import ForestRegressor
from quadrat.recipe.classifiers import EnsembleParameters

SATURATION = 8
"""In robust standard deviations. The classifier's lower limit would bend linear relations."""
MAX_COLUMNS = 512
"""With more columns, the members read principal components."""
DEFAULT_LANDMARK_COUNT = 400
DEFAULT_TREE_COUNT = 64
_KERNEL_ARRAYS = "kernel_axes", "kernel_exponents", "kernel_coefficients"


@dataclass(frozen=True, eq=False)
class StackedRegressor(CompiledEstimator):
    """The members predict the target scaled to [0, 1], so no prediction leaves the training range."""

    stored_type = "StackedRegressor"
    stored_arrays = {
        name: name for name in ("components", "linear_members", "tree_inputs", "member_weights", "target_range")
    }
    is_slow_to_fit = True

    scaler: RobustScaler
    components: AffineMatrix
    """Has no rows unless there are over `MAX_COLUMNS` columns."""
    links: MemberLinks
    linear_members: AffineMatrix
    """One output for each of the first two `links`."""
    kernel_member: LaplaceKernelModel
    tree_member: ForestRegressor
    tree_inputs: NDArray[np.int64]
    member_weights: NDArray[np.float32]
    """Of the members with `links`, and then of the trees. A costly one with weight 0 is not evaluated."""
    target_range: NDArray[np.float64]

    @classmethod
    def fit(cls, parameters: EnsembleParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        rng, scaler = np.random.default_rng(training.seed), RobustScaler.fit(training.values, SATURATION)
        values, groups = scaler.transform(training.values), training.groups
        components = np.empty((0, 1), np.float32)
        if len(values) > MAX_COLUMNS:
            components = fit_principal_axes(values, REDUCED_COLUMN_COUNT)
            values = project_values(components, values)
        weights = training.weights * np.bincount(groups, training.weights)[groups] ** (GROUP_SIZE_EXPONENT - 1)
        target_range = np.array([training.labels.min(), training.labels.max()])
        y = np.interp(training.labels, target_range, (0, 1))
        links, landmark_count = MemberLinks.fit(y, weights), parameters.landmarks or DEFAULT_LANDMARK_COUNT
        table = RegressionTable(values, y, weights, groups, is_reduced=len(components) > 0)
        calibration = calibrate_members(table, links, landmark_count, rng)

        *linear_mixtures, kernel_mixture = calibration.mixtures
        *_, has_kernel, has_trees = calibration.member_weights > 0
        linear_members = [
            compose_affine_maps(mixture, fit_linear_member(table, link))
            for mixture, link in zip(linear_mixtures, links, strict=False)
        ]
        kernel_member = fit_kernel_member(table, links.kernel, landmark_count if has_kernel else 1, rng)
        tree_count = _get_tree_count(parameters) if has_trees else 1
        tree_member, tree_inputs = fit_tree_member(table, tree_count, rng)
        return cls(
            scaler=scaler,
            components=components,
            links=links,
            linear_members=np.vstack(linear_members),
            kernel_member=kernel_member._replace(
                coefficients=compose_affine_maps(kernel_mixture, kernel_member.coefficients)
            ),
            tree_member=tree_member,
            tree_inputs=tree_inputs,
            member_weights=calibration.member_weights.astype(np.float32),
            target_range=target_range,
        ), np.arange(len(training.values))

    @classmethod
    def estimate_fit_seconds(
        cls, parameters: EnsembleParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return 0.08 + 5e-5 * min(row_count, 2000) * math.sqrt(column_count) + row_count * (2e-5 + 1e-7 * column_count)

    @classmethod
    def estimate_predict_seconds(
        cls, parameters: EnsembleParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        landmark_count = min(parameters.landmarks or DEFAULT_LANDMARK_COUNT, row_count)
        return 3e-9 * (landmark_count + column_count) + 1e-8 * _get_tree_count(parameters)

    @property
    def class_count(self) -> int:
        return 1

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        (*linear_weights, kernel_weight, tree_weight), (low, high) = self.member_weights, self.target_range
        for rows, scaled in self.scaler.iterate_blocks(pixels):
            block = apply_matrix(self.components, scaled) if len(self.components) else scaled
            size, block_scores = rows.stop - rows.start, scores[rows]
            if tree_weight:
                fill = np.zeros(len(self.tree_inputs), np.float32)
                self.tree_member.add_scores(PixelBatch(block, self.tree_inputs, fill, 0, size), block_scores)
            total, linear_scores = allocate_aligned_rows(1, size), apply_matrix(self.linear_members, block)
            for index, weight in enumerate(linear_weights):
                total += self.links[index].invert(linear_scores[index : index + 1]) * weight
            if kernel_weight:
                total += self.links.kernel.invert(self.kernel_member.predict(block)) * kernel_weight
            block_scores[:, 0] = low + (high - low) * (total[0, :size] + tree_weight * block_scores[:, 0]).clip(0, 1)

    def save(self) -> dict[str, np.ndarray]:
        return super().save() | {
            "centre": self.scaler.centre,
            "gain": self.scaler.gain,
            "shifts": np.array([link.shift for link in self.links]),
            **dict(zip(_KERNEL_ARRAYS, self.kernel_member, strict=True)),
            **self.tree_member.save(),
        }

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            scaler=RobustScaler(arrays["centre"], arrays["gain"]),
            links=MemberLinks(*map(LogLink, arrays["shifts"].tolist())),
            kernel_member=LaplaceKernelModel(*(arrays[name] for name in _KERNEL_ARRAYS)),
            tree_member=ForestRegressor.load(arrays),
            **{field: arrays[stored_name] for field, stored_name in cls.stored_arrays.items()},
        )


def _get_tree_count(parameters: EnsembleParameters) -> int:
    return parameters.trees if "trees" in parameters.model_fields_set else DEFAULT_TREE_COUNT
