"""Savitzky-Golay smoothing of spectra and time series."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.features.band_weights import WeightedBands
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.savgol_gaps import GapSavgolLayer, Segment
from quadrat.features.standalone import compute_standalone_dataset
from quadrat.raster.layer import Layer, inherit_layer_fields
from quadrat.raster.series import get_band_date, group_by_variable, is_series
from quadrat.recipe.spectral import SavgolSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


# Wide enough to bridge one or two dropped bands, and a change of detector.
GAP_IN_STEPS = 3.5


def savgol(cube: Raster, window: int = 7, order: int = 2, derivative: int = 0) -> xr.Dataset:
    """Smooth or differentiate each pixel's spectrum (Savitzky and Golay, 1964).

    With a `wavelength` coordinate, fits use the true band spacing and do not cross gaps. With a time dimension, fits
    skip each pixel's missing dates.

    Args:
        cube: A raster with at least `window` bands.
        window: The number of bands in each fit, odd.
        order: The degree of the polynomial, below `window`.
        derivative: The order of the derivative, per nanometre (per band without wavelengths). 0 smooths.

    Returns:
        One float32 variable for each band of `cube`.

    Example:
        >>> slopes = quadrat.savgol(cube, window=5, derivative=1)
        >>> len(slopes) == cube.sizes["band"]
        True
    """
    return compute_standalone_dataset(
        cube, build_savgol_layer, SavgolSettings, window=window, order=order, derivative=derivative
    )


def build_savgol_layer(settings: SavgolSettings, context: FeatureContext) -> Layer:
    source = context.get_layer(settings.of[0])
    if settings.along == "time":
        return _build_time_layer(source, settings, context)
    band_count = len(source.bands)
    if band_count < settings.window:
        raise FeatureError(
            f"'{context.name}' fits {settings.window} bands at a time, but '{source.name}' has {band_count}. "
            "Use a smaller window, or a hyperspectral source."
        )
    wavelengths = [band.wavelength for band in source.bands]
    coordinates = np.array(wavelengths if all(wavelengths) else range(band_count), float)
    segments = _split_at_gaps(coordinates)
    # In a segment shorter than the window, the unused terms refer to the band itself, with weight 0.
    terms, weights = (
        np.repeat(np.arange(band_count)[:, None], settings.window, axis=1),
        np.zeros((band_count, settings.window)),
    )
    for segment in segments:
        for index, band in enumerate(segment):
            first = max(min(index - settings.window // 2, len(segment) - settings.window), 0)
            neighbours = segment[first : first + settings.window]
            terms[band, : len(neighbours)] = neighbours
            weights[band, : len(neighbours)] = _compute_weights(coordinates[neighbours] - coordinates[band], settings)
    smoothed = WeightedBands(
        name=context.name,
        # A derivative is not reflectance, so indices must not match it by wavelength.
        bands=tuple(band._replace(wavelength=None) for band in source.bands) if settings.derivative else source.bands,
        key=compute_digest(source.key, terms, weights),
        notes=tuple(_list_notes(context.name, source, [segment[-1] for segment in segments[:-1]])),
        source=source,
        centres=np.zeros(band_count),
        terms=terms,
        weights=weights,
        **inherit_layer_fields([source]),
    )
    if not is_series(source.bands):
        return smoothed
    notes = list(smoothed.notes)
    if len(group_by_variable(source.bands)) > 1:
        notes.append(
            f"'{context.name}' smooths in band order, across variables. For each one's dates, set along: time."
        )
    return _build_gap_layer(
        source,
        smoothed,
        [Segment(tuple(segment.tolist()), coordinates[segment]) for segment in segments],
        settings,
        context,
        notes,
    )


def _build_time_layer(source: Layer, settings: SavgolSettings, context: FeatureContext) -> Layer:
    groups = group_by_variable(source.bands)
    if (date_count := min(map(len, groups.values()), default=0)) < settings.window:
        raise FeatureError(
            f"'{context.name}' fits {settings.window} dates at a time, but '{source.name}' has {date_count}. "
            "Use a smaller window, or set `per` on the source."
        )
    source = source.select_bands(sorted(index for indices in groups.values() for index in indices))
    segments = [
        Segment(tuple(indices), np.array([get_band_date(source.bands[index]).toordinal() for index in indices], float))
        for indices in group_by_variable(source.bands).values()
    ]
    return _build_gap_layer(source, None, segments, settings, context, [])


def _build_gap_layer(
    source: Layer,
    complete: Layer | None,
    segments: Sequence[Segment],
    settings: SavgolSettings,
    context: FeatureContext,
    notes: Sequence[str],
) -> Layer:
    parameters = settings.window, settings.order, settings.derivative
    bands = source.bands
    if settings.derivative:
        bands = tuple(band._replace(wavelength=None, variable_wavelength=None) for band in bands)
    return GapSavgolLayer(
        name=context.name,
        bands=bands,
        key=compute_digest("savgol with gaps", source.key, segments, parameters, bool(complete)),
        notes=tuple(notes),
        source=source,
        complete=complete,
        segments=segments,
        settings=settings,
        **inherit_layer_fields([source]),
    )


def _split_at_gaps(coordinates: np.ndarray) -> list[np.ndarray]:
    """Split the band indices where wavelengths jump (water vapour) or reverse (overlapping detectors)."""
    steps = np.diff(coordinates)
    median_step = np.median(steps)
    is_break = (steps * median_step <= 0) | (np.abs(steps) > GAP_IN_STEPS * abs(median_step))
    return np.split(np.arange(len(coordinates)), np.flatnonzero(is_break) + 1)


def _compute_weights(distances: np.ndarray, settings: SavgolSettings) -> np.ndarray:
    """Compute each band's least-squares weight in the polynomial's value or derivative at distance 0."""
    order, derivative = min(settings.order, len(distances) - 1), settings.derivative
    if derivative > order:
        return np.full(len(distances), np.nan)
    span = np.abs(distances).max() or 1.0
    coefficients = np.linalg.pinv(np.vander(distances / span, order + 1, increasing=True))
    return coefficients[derivative] * math.factorial(derivative) / span**derivative


def _list_notes(feature: str, source: Layer, bands_before_gaps: list[int]) -> list[str]:
    if bands_before_gaps:
        names = format_list(source.bands[band].name for band in bands_before_gaps)
        return [f"'{feature}' does not smooth across the breaks in wavelength after {names}."]
    if not all(band.wavelength for band in source.bands):
        return [f"'{source.name}' has no wavelengths, so '{feature}' takes its bands as evenly spaced, without gaps."]
    return []


OPERATION = FeatureOperation(build_savgol_layer, is_pointwise=True, is_continuous=True)
