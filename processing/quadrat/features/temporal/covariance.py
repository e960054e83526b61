"""Gap filling from the covariance between dates, which is estimated on the scene's own clear pixels.

Interpolation cannot restore an event that lies wholly inside a pixel's gap, such as a harvest. Other pixels saw it.
The model is probabilistic PCA (Tipping and Bishop, 1999) of one variable, with dates as dimensions.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.features.block_sample import SampleBlock, measure_sample
from quadrat.features.temporal.layer import Days, Observations, VariableSeries, merge_daily_observations
from quadrat.features.temporal.least_squares import solve_least_squares
from quadrat.features.temporal.linear import interpolate_linear
from quadrat.raster.layer import Layer
from quadrat.storage.store import Arrays

SCANNED_PIXELS = 2**19
MAX_SAMPLE_PIXELS, MAX_SAMPLE_VALUES = 2**13, 2**24
MIN_CLEAR_PIXELS, MIN_CLEAR_FRACTION = 100, 0.1
"""Of the sample. A date with fewer clear pixels is not modelled, since they may all be haze or one cover type."""
MIN_MODELLED_DATES = 4
MAX_COMPONENTS = 12
ITERATION_COUNT = 4
NOISE_FACTOR = 4.0
"""Scales the variance outside the components, which the filled sample underestimates."""
CLIP_PERCENTILES = (1, 99)
RESIDUAL_WEIGHT = 0.5


class CovarianceModel(NamedTuple):
    day_indices: np.ndarray
    """The modelled dates. The other arrays have one row for each."""
    means: np.ndarray
    loadings: np.ndarray
    """Shaped (day, component), in units of the noise's standard deviation."""
    bounds: np.ndarray
    """The lower and upper clip limit, so that a saturated value does not affect other dates."""

    def fill_gaps(self, days: Days, values: Observations) -> Observations:
        """Return `values` with the missing values of the modelled dates predicted from each pixel's valid values."""
        observed, modelled_days = values[self.day_indices], days[self.day_indices]
        residuals = np.clip(observed, *self.bounds) - self.means[:, None]
        predicted = np.zeros_like(residuals)
        # A fixed order of sums. The rounding of a matrix product would depend on the batch's shape.
        for loading, scores in zip(self.loadings.T, solve_least_squares(self.loadings, residuals, 1), strict=True):
            predicted += loading[:, None] * scores.astype(np.float32)
        # What the components miss, as for a rare cover type, is interpolated. It is NaN without any observation.
        predicted += RESIDUAL_WEIGHT * interpolate_linear(modelled_days, residuals - predicted, modelled_days, 0, None)
        filled = values.copy()
        filled[self.day_indices] = np.where(
            np.isnan(observed), np.clip(predicted + self.means[:, None], *self.bounds), observed
        )
        return filled


def fit_covariance_models(source: Layer, variables: Sequence[VariableSeries], runner: Runner) -> Arrays:
    """Return the arrays of each variable's model, as `<variable index>_<field>`. Too small a sample gives no model."""
    sample_size = min(MAX_SAMPLE_PIXELS, MAX_SAMPLE_VALUES // len(source.bands))
    stride = math.ceil(min(math.prod(source.grid.shape), SCANNED_PIXELS) / sample_size) | 1
    chunks = measure_sample(
        f"Sample {source.name}", source, partial(_subsample_blocks, stride), runner, pixels=SCANNED_PIXELS
    )
    arrays: dict[str, np.ndarray] = {}
    for index, variable in enumerate(variables if chunks else ()):
        sample = np.concatenate([chunk[variable.source_bands] for chunk in chunks], axis=1)
        if model := _fit_model(*merge_daily_observations(variable.day_offsets, sample)):
            arrays |= {f"{index}_{name}": array for name, array in model._asdict().items()}
    return arrays


def load_covariance_model(arrays: Arrays, variable_index: int) -> CovarianceModel | None:
    names = [f"{variable_index}_{field}" for field in CovarianceModel._fields]
    return CovarianceModel(*(arrays[name] for name in names)) if names[0] in arrays else None


def _subsample_blocks(stride: int, blocks: Iterator[SampleBlock]) -> np.ndarray:
    return np.concatenate([pixels.reshape(len(pixels), -1)[:, ::stride].copy() for pixels, _ in blocks], axis=1)


def _fit_model(days: Days, sample: Observations) -> CovarianceModel | None:
    """Start from linear interpolation, and alternate between estimating the components and filling the sample."""
    is_valid = ~np.isnan(sample)
    min_count = max(MIN_CLEAR_PIXELS, MIN_CLEAR_FRACTION * is_valid.any(axis=0).sum())
    day_indices = np.flatnonzero(is_valid.sum(axis=1) >= min_count)
    if len(day_indices) < MIN_MODELLED_DATES:
        return None
    days, sample = days[day_indices], sample[day_indices].compress(is_valid[day_indices].any(axis=0), axis=1)
    low, high = np.nanpercentile(sample, CLIP_PERCENTILES)
    bounds = np.array([low - (high - low) / 4, high + (high - low) / 4], np.float32)
    sample, component_count = np.clip(sample, *bounds), min(MAX_COMPONENTS, len(days) // 2)
    filled = interpolate_linear(days, sample, days, 0, None)
    for _ in range(ITERATION_COUNT):
        variances, axes = np.linalg.eigh(np.cov(filled))
        if variances[-1] <= 0:
            return None
        noise = max(NOISE_FACTOR * variances[:-component_count].mean(), 1e-6 * variances[-1])
        loadings = axes[:, -component_count:] * np.sqrt(np.maximum(variances[-component_count:], 0) / noise)
        model = CovarianceModel(np.arange(len(days)), filled.mean(axis=1), loadings.astype(np.float32), bounds)
        filled = model.fill_gaps(days, sample)
    return model._replace(day_indices=day_indices)
