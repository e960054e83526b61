"""The value range of each band's grey levels: fitted once, and reused by samples, maps and later runs."""

from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.runner import Runner
from quadrat.features.block_sample import compute_sorted_percentile, sample_values
from quadrat.features.context import FeatureContext
from quadrat.features.texture.glcm import quantize_grey_levels
from quadrat.raster.layer import Layer
from quadrat.recipe.texture import TextureSettings
from quadrat.storage.store import Arrays

STEP_NAME = "Fit grey levels"
FITTED_STATE_LABEL = "grey_ranges"
BAND_BATCH_SIZE = 64


class GreyRange(NamedTuple):
    low: float
    high: float
    is_flat: bool = False
    """Whether the sample was constant or empty."""


def fit_grey_ranges(source: Layer, settings: TextureSettings, context: FeatureContext) -> dict[str, GreyRange]:
    """Return the range of each band to measure, by band name."""
    if settings.value_range and settings.pick == "all":
        ranges = dict.fromkeys(source.band_names, GreyRange(*settings.value_range))
    else:
        ranges = _get_or_fit_ranges(source, settings, context)
    if settings.value_range:
        # Store the ranges in use, whether fitted or configured, for a later run's `fit_from`.
        context.fitted[FITTED_STATE_LABEL] = _convert_to_arrays(ranges)
    return ranges


def _get_or_fit_ranges(source: Layer, settings: TextureSettings, context: FeatureContext) -> dict[str, GreyRange]:
    depends_on = source.key, source.band_names, settings.value_range, settings.pick, settings.levels
    fitted = context.fit(
        FITTED_STATE_LABEL,
        depends_on,
        partial(_fit_ranges, source, settings, context.workspace.runner),
        settings.fit_from,
    )
    ranges = {
        band: GreyRange._make([*(settings.value_range or bounds), is_flat])
        for band, bounds, is_flat in zip(*(fitted[key].tolist() for key in ("bands", "ranges", "flat")), strict=True)
    }
    requested_bands = source.band_names if settings.pick == "all" else list(ranges)
    if not set(requested_bands) <= ranges.keys() & set(source.band_names) or (
        settings.pick != "all" and len(requested_bands) > 1
    ):
        raise FeatureError(
            f"'{context.name}' takes its grey levels from an earlier run, which measured {format_list(ranges)}, "
            f"but now it reads {format_list(source.band_names)} with pick: {settings.pick}. "
            "Use the same bands and pick, or remove `fit_from`."
        )
    return {band: ranges[band] for band in requested_bands}


def _fit_ranges(source: Layer, settings: TextureSettings, runner: Runner) -> Arrays:
    ranges, entropies = [], []
    for band_indices in batched(range(len(source.bands)), BAND_BATCH_SIZE, strict=False):
        for values in sample_values(STEP_NAME, source.select_bands(band_indices), runner):
            ranges.append(GreyRange(*settings.value_range) if settings.value_range else _compute_range(values))
            if settings.pick == "highest_entropy":
                entropies.append(_compute_entropy(values, ranges[-1], settings.levels))
    retained_indices = [int(np.argmax(entropies))] if entropies else range(len(ranges))
    return _convert_to_arrays({source.bands[band].name: ranges[band] for band in retained_indices})


def _convert_to_arrays(ranges: dict[str, GreyRange]) -> Arrays:
    return {
        "bands": np.array(list(ranges)),
        "ranges": np.array([grey_range[:2] for grey_range in ranges.values()]),
        "flat": np.array([grey_range.is_flat for grey_range in ranges.values()]),
    }


def _compute_range(sorted_values: np.ndarray) -> GreyRange:
    if not len(sorted_values):
        return GreyRange(0.0, 1.0, is_flat=True)
    # A band that is nearly all one value, such as canopy height over a meadow, still has texture in the rest.
    for lower, upper in ((1, 99), (0, 100)):
        low, high = compute_sorted_percentile(sorted_values, lower), compute_sorted_percentile(sorted_values, upper)
        if low < high:
            return GreyRange(low, high)
    return GreyRange(low, low + max(abs(low), 1.0), is_flat=True)


def _compute_entropy(values: np.ndarray, grey_range: GreyRange, levels: int) -> float:
    counts = np.bincount(quantize_grey_levels(values, grey_range.low, grey_range.high, levels))
    probabilities = counts[counts > 0] / len(values)
    return float(-(probabilities * np.log(probabilities)).sum())
