"""Semivariograms by class: the range of spatial autocorrelation."""

import numpy as np
import scipy

from quadrat.estimators.fitting import fill_missing
from quadrat.evaluation.selection.context import FeatureMatrix, RowIndices
from quadrat.runs.selection_documents import Semivariogram
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.arrays import Floats, divide_or_nan

CONSTANTS_IN_RANGE = 4
"""An exponential model reaches 98% of its sill after this many of its constants."""
MIN_PAIRS = 10
MIN_STRUCTURED_FRACTION = 0.1
"""A class whose sill is below this fraction of its variance has no autocorrelation beyond one pixel."""


def compute_class_semivariograms(
    rows: SampleIndex, row_indices: RowIndices, values: FeatureMatrix, max_lag: int
) -> list[Semivariogram]:
    """Return, for each class with enough pairs, the semivariance by lag in pixels and its exponential model."""
    semivariance, pairs = _compute_semivariances(rows, row_indices, values, max_lag)
    fitted: list[Semivariogram] = []
    for label, class_semivariance, counts in zip(rows.classes, semivariance, pairs, strict=True):
        if len(lags := np.flatnonzero(counts >= MIN_PAIRS) + 1) >= 3:
            model = fit_exponential(lags, class_semivariance[lags - 1], counts[lags - 1])
            fitted.append(
                {
                    "class": label,
                    "range": model["range"],
                    "nugget": model["nugget"],
                    "sill": model["sill"],
                    "lags": lags.tolist(),
                    "semivariance": class_semivariance[lags - 1].tolist(),
                }
            )
    return fitted


def fit_exponential(lags: RowIndices, semivariance: Floats, pairs: Floats) -> dict[str, float]:
    """Fit nugget + sill * (1 - exp(-4 lag / range)) by least squares, weighted by `pairs`."""
    weights = np.sqrt(pairs)

    def fit_range(range_pixels: float) -> tuple[float, float, float, float]:
        terms = np.stack([np.ones(len(lags)), -np.expm1(-CONSTANTS_IN_RANGE * lags / range_pixels)], axis=1)
        (nugget, sill), residual_norm = scipy.optimize.nnls(terms * weights[:, None], semivariance * weights)
        return residual_norm, float(range_pixels), float(nugget), float(sill)

    _, range_pixels, nugget, sill = min(map(fit_range, np.geomspace(1, CONSTANTS_IN_RANGE * lags.max(), 200)))
    if sill <= MIN_STRUCTURED_FRACTION * (nugget + sill):
        return {"range": 1.0, "nugget": float(np.average(semivariance, weights=pairs)), "sill": 0.0}
    return {"range": range_pixels, "nugget": nugget, "sill": sill}


def _compute_semivariances(
    rows: SampleIndex, row_indices: RowIndices, values: FeatureMatrix, max_lag: int
) -> tuple[Floats, Floats]:
    """Return the semivariance of the standardised bands and the pair counts, both shaped (class, lag).

    Pairs lie in one plot, along a row or a column.
    """
    assert rows.pixel is not None
    standardized = values / np.maximum(fill_missing(values)[0].std(axis=1, dtype=np.float64), 1e-30)[:, None]
    pixel, plot, label = (
        rows.pixel[row_indices] - rows.pixel[row_indices].min(axis=0),
        rows.plot[row_indices],
        rows.target.strata[row_indices],
    )
    width = pixel[:, 1].max() + 1 + max_lag
    flat_index = pixel[:, 0] * width + pixel[:, 1]
    order = np.argsort(flat_index)
    standardized, flat_index, plot, label = standardized[:, order], flat_index[order], plot[order], label[order]
    sums, pairs = np.zeros((2, len(rows.classes), max_lag))
    for lag in range(1, max_lag + 1):
        for step in (lag, lag * width):
            other = np.searchsorted(flat_index, flat_index + step).clip(max=len(flat_index) - 1)
            first = np.flatnonzero((flat_index[other] == flat_index + step) & (plot[other] == plot))
            with np.errstate(invalid="ignore"):
                halves = ((standardized[:, first] - standardized[:, other[first]]) ** 2).mean(axis=0) / 2
            finite = np.isfinite(halves)
            sums[:, lag - 1] += np.bincount(label[first[finite]], halves[finite], len(rows.classes))
            pairs[:, lag - 1] += np.bincount(label[first[finite]], minlength=len(rows.classes))
    return divide_or_nan(sums, pairs), pairs
