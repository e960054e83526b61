"""Classifiers that describe each class by its mean: minimum distance, LDA and maximum likelihood."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_COVARIANCE_CELLS
from quadrat.estimators.blocks import PixelBatch, read_block
from quadrat.estimators.protocol import CompiledEstimator, FeatureMatrix, ScorePermuter, TrainingData
from quadrat.raster.kernels import kernel
from quadrat.recipe.classifiers import DistanceParameters, LdaParameters, LikelihoodParameters
from quadrat.statistics.arrays import Floats

PIXEL_BATCH_SIZE = 128
RIDGE = 1e-8
"""Added to the variances of standardised bands, so that the covariance of collinear bands is invertible."""


@dataclass(frozen=True, eq=False)
class Discriminant(CompiledEstimator):
    """A class's log-odds are `bias + slopes @ x - |whitening @ x|² / 2`, where x is the pixel minus `centre`."""

    stored_type = "Discriminant"
    stored_arrays = {"centre": "centre", "bias": "bias", "slopes": "slopes", "whitening": "whitening"}
    predicts_log_odds = True

    centre: Floats
    bias: Floats
    slopes: Floats
    """Shaped (class, column)."""
    whitening: Floats
    """Lower triangular, shaped (class, column, column). It has no rows where the classes share one covariance."""

    @classmethod
    def fit(cls, parameters: Any, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        """Fit only the priors, for a table with one class or no varying column. Subclasses fit the other terms."""
        bias = np.log(np.bincount(training.labels, training.weights))
        return cls(np.empty(0), bias, np.empty((len(bias), 0)), np.empty((len(bias), 0, 0))), np.arange(0)

    @classmethod
    def _from_standardized(
        cls, classes: _ClassStatistics, bias: Floats, slopes: Floats, whitening: Floats | None = None
    ) -> tuple[Self, NDArray[np.intp]]:
        """Convert standardised terms to the bands' units, and return the result of `fit`."""
        whitening = np.empty((len(bias), 0, len(classes.centre))) if whitening is None else whitening
        scaled = (np.ascontiguousarray(matrix / classes.std) for matrix in (slopes, whitening))
        return cls(classes.centre, bias, *scaled), np.arange(len(classes.centre))

    @property
    def class_count(self) -> int:
        return len(self.bias)

    def create_score_permuter(self, column_groups: NDArray[np.intp]) -> ScorePermuter:
        """Use the closed form of the change in log-odds."""
        precisions = [whitening.T @ whitening for whitening in self.whitening if len(whitening)]
        group_blocks = [precision * (column_groups == column_groups[:, None]) for precision in precisions]

        def permute_scores(values: FeatureMatrix, donor_values: FeatureMatrix, scores: NDArray[np.float32]) -> None:
            centred, step = values - self.centre, donor_values.astype(np.float64) - values
            slopes = np.broadcast_to(self.slopes[:, None], (len(self.slopes), *values.shape))
            if precisions:
                slopes = slopes - [
                    centred @ precision + step @ block / 2
                    for precision, block in zip(precisions, group_blocks, strict=True)
                ]
            cells = (np.arange(len(values))[:, None] * scores.shape[1] + column_groups).ravel()
            for label, slope in enumerate(slopes):
                scores[:, :, label] += np.bincount(cells, (slope * step).ravel()).reshape(len(values), -1)

        return permute_scores

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        _add_scores(pixels, self.centre, self.bias, self.slopes, self.whitening, scores)


@dataclass(frozen=True, eq=False)
class _ClassStatistics:
    """The training table, centred and divided by each band's within-class standard deviation."""

    centre: Floats
    std: Floats
    means: Floats
    """Shaped (class, column)."""
    residuals: Floats
    """Each row minus its class mean, times the square root of its weight. Shaped (column, row)."""
    priors: Floats

    @classmethod
    def from_training(cls, training: TrainingData) -> _ClassStatistics:
        weights = (training.labels == np.arange(training.n_classes)[:, None]) * training.weights
        priors = weights.sum(axis=1) / weights.sum()
        residuals = training.values.astype(np.float64)
        means = weights @ residuals.T / weights.sum(axis=1)[:, None]
        residuals -= means.T[:, training.labels]
        residuals *= np.sqrt(training.weights)
        centre = priors @ means
        within, between = (residuals**2).mean(axis=1), priors @ (means - centre) ** 2
        # A band that is constant within every class has no within-class variance, but does separate them.
        std = np.sqrt(np.maximum(within, 1e-6 * between))
        residuals /= std[:, None]
        return cls(centre, std, (means - centre) / std, residuals, priors)


class MinimumDistance(Discriminant):
    @classmethod
    def fit(cls, parameters: DistanceParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        classes = _ClassStatistics.from_training(training)
        variances = (classes.residuals**2).mean(axis=1) + classes.priors @ classes.means**2
        slopes = classes.means / variances if parameters.standardize else classes.means * classes.std**2
        return cls._from_standardized(classes, -(slopes * classes.means).sum(axis=1) / 2, slopes)


class LinearDiscriminant(Discriminant):
    @classmethod
    def fit(cls, parameters: LdaParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        classes = _ClassStatistics.from_training(training)
        covariance = _compute_covariance(
            classes.residuals, len(training.labels), _estimate_shrinkage(parameters, classes.residuals)
        )
        slopes = linalg.cho_solve(linalg.cho_factor(covariance), classes.means.T).T
        return cls._from_standardized(
            classes, np.log(classes.priors) - (slopes * classes.means).sum(axis=1) / 2, slopes
        )

    @classmethod
    def validate_size(cls, class_count: int, column_count: int) -> None:
        _validate_covariance_size("lda", 1, column_count)


class MaximumLikelihood(Discriminant):
    @classmethod
    def fit(cls, parameters: LikelihoodParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        n_columns, n_rows = training.values.shape
        classes = _ClassStatistics.from_training(training)
        shrinkage = _estimate_shrinkage(parameters, classes.residuals)
        pooled = _compute_covariance(classes.residuals, n_rows, shrinkage)
        whitening = np.empty((training.n_classes, n_columns, n_columns))
        for label, prior in enumerate(classes.priors):
            residuals = classes.residuals[:, training.labels == label]
            class_covariance = _compute_covariance(residuals, prior * n_rows, shrinkage)
            pooling = (
                n_columns / (n_columns + residuals.shape[1]) if parameters.pooling == "auto" else parameters.pooling
            )
            cholesky_factor = linalg.cholesky((1 - pooling) * class_covariance + pooling * pooled, lower=True)
            whitening[label] = linalg.solve_triangular(cholesky_factor, np.eye(n_columns), lower=True)
        whitened_means = np.einsum("kij,kj->ki", whitening, classes.means)
        log_density = np.log(np.einsum("kii->ki", whitening)).sum(axis=1) - (whitened_means**2).sum(axis=1) / 2
        slopes = np.einsum("kij,ki->kj", whitening, whitened_means)
        return cls._from_standardized(classes, np.log(classes.priors) + log_density, slopes, whitening)

    @classmethod
    def validate_size(cls, class_count: int, column_count: int) -> None:
        _validate_covariance_size("maximum_likelihood", class_count, column_count)

    @classmethod
    def estimate_predict_seconds(cls, parameters: Any, row_count: float, column_count: int, class_count: int) -> float:
        return 1.5e-8 + 1.3e-10 * column_count * class_count * (column_count / 3)


def _compute_covariance(residuals: Floats, total_weight: float, shrinkage: float) -> Floats:
    """Return the covariance, with its correlations shrunk towards 0 by `shrinkage`."""
    covariance = residuals @ residuals.T / total_weight
    variances = np.diag(covariance).copy()
    covariance *= 1 - shrinkage
    np.fill_diagonal(covariance, variances + RIDGE)
    return covariance


def _estimate_shrinkage(parameters: LdaParameters, residuals: Floats) -> float:
    """Return `parameters.shrinkage`, or for `auto` Ledoit and Wolf's estimate, scaled down as rows outnumber bands.

    Unscaled, it would suppress the low-variance directions of correlated bands, which often separate classes.
    """
    if parameters.shrinkage != "auto":
        return parameters.shrinkage
    from sklearn.covariance import ledoit_wolf_shrinkage

    std = np.sqrt((residuals**2).mean(axis=1))
    standardized = residuals[std > 0] / std[std > 0, None]
    if len(standardized) < 2:
        return 0.0
    estimate = ledoit_wolf_shrinkage(standardized.T, assume_centered=True)
    return float(np.clip(estimate, 0, 1) * min(1, len(standardized) / standardized.shape[1]) ** 2)


def _validate_covariance_size(classifier_name: str, matrix_count: int, column_count: int) -> None:
    if matrix_count * column_count**2 > MAX_COVARIANCE_CELLS:
        max_columns = int((MAX_COVARIANCE_CELLS / matrix_count) ** 0.5)
        raise LimitError(
            f"{classifier_name} takes at most {max_columns:,} bands here, but was given {column_count:,}. "
            "Reduce them with pca or mnf, or use another classifier."
        )


@kernel
def _add_scores(
    pixels: PixelBatch, centre: Floats, bias: Floats, slopes: Floats, whitening: Floats, scores: NDArray[np.float32]
) -> None:
    block, centred = np.empty((len(centre), PIXEL_BATCH_SIZE), np.float32), np.empty((len(centre), PIXEL_BATCH_SIZE))
    odds, projection = np.empty((len(bias), PIXEL_BATCH_SIZE)), np.empty(PIXEL_BATCH_SIZE)
    for start in range(pixels.start, pixels.stop, PIXEL_BATCH_SIZE):
        size = read_block(pixels, start, block)
        for column in range(len(centre)):
            for pixel in range(size):
                centred[column, pixel] = block[column, pixel] - centre[column]
        for label in range(len(bias)):
            _project(slopes[label], centred, size, projection)
            for pixel in range(size):
                odds[label, pixel] = bias[label] + projection[pixel]
            for axis in range(whitening.shape[1]):
                _project(whitening[label, axis, : axis + 1], centred, size, projection)
                for pixel in range(size):
                    odds[label, pixel] -= projection[pixel] * projection[pixel] / 2
        for pixel in range(size):
            # Far from the training data the odds are huge, and float32 would lose their differences.
            max_odds = odds[0, pixel]
            for label in range(len(bias)):
                max_odds = max(max_odds, odds[label, pixel])
            for label in range(len(bias)):
                scores[start - pixels.start + pixel, label] = odds[label, pixel] - max_odds


@kernel
def _project(axis: Floats, centred: Floats, size: int, projection: Floats) -> None:
    """Compute `axis @ centred` in a fixed order. BLAS's summation order depends on the array shape."""
    for pixel in range(size):
        projection[pixel] = 0
    unrolled_count = len(axis) - len(axis) % 4
    for column in range(0, unrolled_count, 4):
        a, b, c, d = axis[column], axis[column + 1], axis[column + 2], axis[column + 3]
        for pixel in range(size):
            first = a * centred[column, pixel] + b * centred[column + 1, pixel]
            projection[pixel] += first + (c * centred[column + 2, pixel] + d * centred[column + 3, pixel])
    for column in range(unrolled_count, len(axis)):
        a = axis[column]
        for pixel in range(size):
            projection[pixel] += a * centred[column, pixel]
