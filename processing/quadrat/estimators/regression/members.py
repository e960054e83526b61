"""The members of the regression ensemble: ridge regression, kernel ridge regression and extra trees."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from quadrat.estimators.affine import AffineMatrix, Block, build_affine_matrix
from quadrat.estimators.axes import project_values
from quadrat.estimators.blocks import allocate_aligned_rows
from quadrat.estimators.ensemble.members import MIN_ROWS_PER_TREE
from quadrat.estimators.protocol import FeatureMatrix, TrainingData
from quadrat.estimators.radial_basis import build_exponent_matrix
from quadrat.estimators.regression.laplace_kernel import LaplaceKernelModel
from quadrat.estimators.regression.log_link import LogLink
from quadrat.estimators.regression.trees import ForestRegressor
from quadrat.recipe.classifiers import ForestParameters
from quadrat.statistics.arrays import Floats

LINEAR_PENALTIES = (0.001, 0.01, 0.1, 0.3, 1, 3, 10)
KERNEL_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1)
"""Divided by the number of groups."""
KERNEL_AXIS_COUNT = 24
KERNEL_DECAY = 0.1
"""Per root mean square distance of a row from the centre."""
MAX_SEARCHED_COLUMNS = 48
SEARCHED_FRACTION = 0.6
MIN_LEAF_ROWS = 2


@dataclass(frozen=True, eq=False)
class RegressionTable:
    """The training part, or an inner fold of it."""

    values: FeatureMatrix
    """The scaled columns, or their principal components if they are many. Shaped (column, row)."""
    y: Floats
    """Scaled to [0, 1]."""
    weights: Floats
    groups: NDArray[np.intp]
    is_reduced: bool
    """Whether `values` are principal components, whose variances tell signal from noise."""

    @cached_property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @cached_property
    def fractions(self) -> Floats:
        """`weights` with sum 1."""
        return self.weights / self.weights.sum()

    @cached_property
    def centre(self) -> Floats:
        return self.values @ self.fractions

    @cached_property
    def variances(self) -> Floats:
        return np.maximum((self.values - self.centre[:, None]) ** 2 @ self.fractions, 1e-10)

    def take_rows(self, rows: NDArray[np.intp]) -> RegressionTable:
        return RegressionTable(
            self.values.take(rows, axis=1), self.y[rows], self.weights[rows], self.groups[rows], self.is_reduced
        )


def convert_to_block(values: FeatureMatrix) -> Block:
    block = allocate_aligned_rows(*values.shape)
    block[:, : values.shape[1]] = values
    return block


def fit_linear_member(table: RegressionTable, link: LogLink) -> AffineMatrix:
    """Return one ridge regression for each of `LINEAR_PENALTIES`. A column is penalised less the higher its own R²."""
    linked_y = link.transform(table.y)
    centred = linked_y - linked_y @ table.fractions
    covariances = table.values @ (centred * table.fractions)
    # A column of noise has an R² of about 1 / group_count, and none is ruled out on less evidence.
    relevance = (
        covariances**2 / table.variances / max(float(centred**2 @ table.fractions), 1e-30) + 1 / table.group_count
    )
    norm = np.diag(table.variances * relevance.sum() / relevance)
    return _solve_ridge(table, linked_y, table.values, norm, LINEAR_PENALTIES)


def fit_kernel_member(
    table: RegressionTable, link: LogLink, landmark_count: int, rng: np.random.Generator
) -> LaplaceKernelModel:
    """Return a kernel ridge regression with an output for each of `KERNEL_PENALTIES`."""
    landmark_rows = np.argsort(rng.exponential(size=len(table.y)) / table.weights)[:landmark_count]
    variances = np.full_like(table.variances, table.variances.mean()) if table.is_reduced else table.variances
    slopes = np.diag(KERNEL_DECAY / np.sqrt(variances * len(variances)))
    if len(slopes) > KERNEL_AXIS_COUNT:
        sample = slopes @ (table.values[:, landmark_rows] - table.centre[:, None])
        slopes = linalg.svd(sample, full_matrices=False)[0][:, :KERNEL_AXIS_COUNT].T @ slopes
    axes = build_affine_matrix(slopes, -slopes @ table.centre)
    model = LaplaceKernelModel(
        axes, build_exponent_matrix(project_values(axes, table.values[:, landmark_rows]).T), axes[:0]
    )
    features = model.compute_features(convert_to_block(table.values))[:, : len(table.y)]
    return model._replace(
        coefficients=_solve_ridge(
            table, link.transform(table.y), features, features[:, landmark_rows], KERNEL_PENALTIES
        )
    )


def fit_tree_member(
    table: RegressionTable, tree_count: int, rng: np.random.Generator
) -> tuple[ForestRegressor, NDArray[np.intp]]:
    """Fit extra trees to `y`. Also return the indices of the columns that they read."""
    row_fraction = max(MIN_ROWS_PER_TREE, table.group_count) / len(table.y)
    options = {
        "n_estimators": tree_count,
        "extra_trees": True,
        "max_features": min(int(np.ceil(len(table.values) * SEARCHED_FRACTION)), MAX_SEARCHED_COLUMNS),
        "min_samples_leaf": MIN_LEAF_ROWS,
        **({"max_samples": row_fraction} if row_fraction < 1 else {"bootstrap": False}),
    }
    training = TrainingData(
        table.values, table.y, table.weights / table.weights.mean(), int(rng.integers(2**32)), table.groups
    )
    return ForestRegressor.fit(ForestParameters.model_validate(options), training)


def _solve_ridge(
    table: RegressionTable, linked_y: Floats, features: FeatureMatrix, norm: np.ndarray, penalties: tuple[float, ...]
) -> AffineMatrix:
    """For each penalty, minimise the mean squared error plus it times the quadratic form `norm` of the slopes."""
    means, target_mean, roots = features @ table.fractions, linked_y @ table.fractions, np.sqrt(table.fractions)
    centred = (features - means[:, None]) * roots
    gram, covariances = centred @ centred.T, centred @ ((linked_y - target_mean) * roots)
    # The diagonal exceeds the rounding error of float32 kernel values, so that repeated landmarks are solvable.
    norm = norm + np.diag(1e-3 * np.diag(norm))
    slopes = np.array(
        [
            linalg.lu_solve(linalg.lu_factor(gram + norm * (penalty / table.group_count)), covariances)
            for penalty in penalties
        ]
    )
    return build_affine_matrix(slopes, target_mean - slopes @ means)
