"""Robust scaling of columns, and their principal and discriminant axes. Tables are shaped (column, row)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from quadrat.estimators.affine import AffineMatrix, Block, build_affine_matrix
from quadrat.estimators.blocks import PixelBatch, iterate_blocks
from quadrat.estimators.protocol import FeatureMatrix
from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.raster.simd import Vector, compute_sqrt, multiply_add, select_max, select_min
from quadrat.statistics.arrays import Floats

SATURATION = 4
"""The limit of a scaled value, in robust standard deviations."""
MAX_STATISTICS_ROWS = 2000
"""Quantiles and principal axes come from this many evenly spaced rows."""
_MIN_VARIANCE = 1e-6


class RobustScaler(NamedTuple):
    """Maps a column to z / sqrt(1 + z²), where z is `(value - centre) * gain`. Outliers thus have no leverage."""

    centre: NDArray[np.float32]
    gain: NDArray[np.float32]

    @classmethod
    def fit(cls, values: FeatureMatrix, saturation: float = SATURATION) -> RobustScaler:
        """Fit on finite `values` without a constant column."""
        ordered = np.sort(_subsample_rows(values), axis=1)
        low, median, high = (ordered[:, round(q * (ordered.shape[1] - 1))].astype(float) for q in (0.16, 0.5, 0.84))
        # The quantiles of a column that is mostly constant coincide.
        deviation = np.maximum((high - low) / 2, np.abs(ordered - median[:, None]).mean(axis=1) / 4)
        deviation = np.where(deviation > 0, deviation, values.max(axis=1).astype(float) - values.min(axis=1))
        gain = np.clip(1 / (saturation * deviation), 1e-37, 1e37)
        return cls(median.astype(np.float32), gain.astype(np.float32))

    def transform(self, values: FeatureMatrix) -> FeatureMatrix:
        scaled = np.array(values, np.float32, order="C")
        _scale_block(self.centre, self.gain, scaled)
        return scaled

    def iterate_blocks(self, pixels: PixelBatch) -> Iterator[tuple[slice, Block]]:
        """Yield the results of `blocks.iterate_blocks`, with the columns scaled."""
        for rows, block in iterate_blocks(pixels):
            _scale_block(self.centre, self.gain, block)
            yield rows, block


@kernel
def _scale_block(centre: NDArray[np.float32], gain: NDArray[np.float32], block: Block) -> None:
    for column in range(len(centre)):
        values, column_centre, column_gain = block[column], centre[column], gain[column]
        for pixel in range(len(values)):
            values[pixel] = scale_value(values[pixel], column_centre, column_gain)


@helper_kernel
def scale_value(value: Vector, centre: np.float32, gain: np.float32) -> Vector:
    """Apply one column of a `RobustScaler` to a scalar or a SIMD vector."""
    z = select_min(select_max((value - centre) * gain, -1e9), 1e9)
    return z / compute_sqrt(multiply_add(z, z, 1))


def _subsample_rows(values: FeatureMatrix) -> FeatureMatrix:
    return np.ascontiguousarray(values[:, :: -(-values.shape[1] // MAX_STATISTICS_ROWS)])


def fit_principal_axes(values: FeatureMatrix, max_count: int) -> AffineMatrix:
    """Return the map to the leading principal components of the standardised columns."""
    sample = _subsample_rows(values)
    mean, std = sample.mean(axis=1), np.sqrt(np.maximum(sample.var(axis=1), _MIN_VARIANCE))
    sample = (sample - mean[:, None]) / std[:, None]
    count, is_wide = min(max_count, *sample.shape), len(sample) > sample.shape[1]
    gram = sample.T @ sample if is_wide else sample @ sample.T
    vectors = linalg.eigh(gram.astype(float), subset_by_index=(len(gram) - count, len(gram) - 1))[1][:, ::-1]
    slopes = (linalg.qr(sample @ vectors, mode="economic")[0] if is_wide else vectors).T / std
    return build_affine_matrix(slopes, -slopes @ mean)


def project_values(matrix: AffineMatrix, values: FeatureMatrix) -> FeatureMatrix:
    """Apply `matrix` with BLAS, for fitting only. Predictions use `apply_affine_map`."""
    return matrix[:, :-1] @ values + matrix[:, -1:]


def compose_affine_maps(second: AffineMatrix, first: AffineMatrix) -> AffineMatrix:
    product = second[:, :-1] @ first
    return build_affine_matrix(product[:, :-1], product[:, -1] + second[:, -1])


@dataclass(frozen=True, eq=False)
class ClassScatter:
    means: Floats
    """Shaped (class, column). Zero for a class without rows."""
    priors: Floats
    within_covariance: Floats

    @classmethod
    def fit(cls, values: FeatureMatrix, labels: NDArray[np.intp], weights: Floats, class_count: int) -> ClassScatter:
        weights = weights / weights.sum()
        priors = np.bincount(labels, weights, class_count)
        membership = ((labels == np.arange(class_count)[:, None]) * (weights / priors[labels])).astype(np.float32)
        means = membership @ values.T
        residuals = values - means.T.take(labels, axis=1)
        residuals *= np.sqrt(weights).astype(np.float32)
        return cls(means.astype(float), priors, (residuals @ residuals.T).astype(float))

    def fit_discriminant_axes(self, shrinkage: float) -> AffineMatrix:
        """Return the map to Fisher's axes, on which the classes have unit variance.

        Before that, `shrinkage` times its diagonal is added to the within-class covariance.
        """
        covariance = self.within_covariance.copy()
        covariance[np.diag_indices_from(covariance)] += shrinkage * np.diag(covariance) + _MIN_VARIANCE
        class_weights = np.sqrt(self.priors) / np.sqrt(self.priors).sum()
        centre = class_weights @ self.means
        contrasts = (self.means - centre) * np.sqrt(class_weights)[:, None]
        directions = linalg.cho_solve(linalg.cho_factor(covariance), contrasts.T)
        variances, rotation = linalg.eigh(contrasts @ directions)
        retained = np.flatnonzero(variances > 1e-9 * max(variances[-1], 1))[::-1]
        slopes = (directions @ rotation[:, retained] / np.sqrt(variances[retained])).T
        return build_affine_matrix(slopes, -slopes @ centre)

    def fit_log_odds(self, axes: AffineMatrix) -> AffineMatrix:
        """Return linear discriminant analysis on `axes`, with the square root of each class's prior."""
        means = project_values(axes, self.means.T.astype(np.float32)).T
        return build_affine_matrix(means, np.log(np.maximum(self.priors, 1e-300)) / 2 - (means**2).sum(axis=1) / 2)
