"""`op: temporal`: quantiles, harmonics, rates of change and phenology of a series."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.stack import validate_band_count
from quadrat.features.temporal.harmonics import fit_harmonics, list_harmonic_names
from quadrat.features.temporal.layer import Days, Observations, SeriesLayer, build_series_fields
from quadrat.features.temporal.phenology import PHENOLOGY_NAMES, RATE_NAMES, compute_phenology, compute_rates
from quadrat.features.temporal.standalone import compute_series_dataset
from quadrat.features.temporal.timeline import DAYS_PER_YEAR
from quadrat.raster.layer import Band, Layer
from quadrat.raster.percentiles import compute_percentiles
from quadrat.recipe.temporal import TemporalSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


MIN_ANNUAL_SPAN, MAX_ANNUAL_SPAN = 300, 400
"""A period of this many days is treated as one annual cycle."""


def temporal_metrics(
    series: Raster,
    metrics: str | Sequence[str] | None = None,
    percentiles: Sequence[int] | None = None,
    harmonics: int = 3,
    rate_days: int = 10,
    threshold: float = 0.5,
    dates: str | None = None,
) -> xr.Dataset:
    """Summarise each pixel's series by quantiles, harmonics, rates of change and phenology.

    Args:
        series: A DataArray or a Dataset with a time dimension. NaN and nodata are missing.
        metrics: Any of `quantiles`, `harmonics`, `rates` and `phenology`. Default: all.
        percentiles: Whole numbers from 0 to 100. Default: 0, 10, 25, 50, 75, 90 and 100.
        harmonics: The number of frequencies, starting at one cycle a year.
        rate_days: The minimum number of days between the two observations that give a rate.
        threshold: The fraction of the rise from base to peak at which a season starts and ends.
        dates: The period, such as "2022-07/2023-06". Default: the span of `series`.

    Returns:
        One float32 variable for each variable and metric, such as `ndvi_p50`. Rates are per day. Dates are days of the
        year in which the period starts: 1 is 1 January, and they continue past 365.

    Example:
        >>> metrics = quadrat.temporal_metrics(series, ["quantiles", "phenology"], percentiles=[50])
        >>> list(metrics)[:3]
        ['ndvi_p50', 'ndvi_season_start', 'ndvi_season_peak']
    """
    return compute_series_dataset(
        series,
        dates,
        build_metrics_layer,
        TemporalSettings,
        metrics=metrics,
        percentiles=percentiles,
        harmonics=harmonics,
        rate_days=rate_days,
        threshold=threshold,
    )[0]


@dataclass(eq=False, kw_only=True)
class TemporalMetricsLayer(SeriesLayer):
    settings: TemporalSettings
    outputs: tuple[tuple[str, int], ...]
    """For each band of one variable, its group of metrics and its index in that group."""

    def compute_batch(self, variable: str, days: Days, values: Observations, outputs: Sequence[int]) -> np.ndarray:
        requested = [self.outputs[output] for output in outputs]
        days_of_year = days + np.float32(self.timeline.start_day_of_year)
        results = {group: self._compute_group(group, days_of_year, values) for group in dict(requested)}
        return np.array([results[group][index] for group, index in requested], np.float32)

    def _compute_group(self, group: str, days: Days, values: Observations) -> np.ndarray:
        settings, span = self.settings, self.timeline.span
        match group:
            case "quantiles":
                return compute_percentiles(values, settings.percentiles)
            case "harmonics":
                # Part of a year cannot determine annual terms, so the period itself is then the cycle.
                cycle_days = DAYS_PER_YEAR if span >= MIN_ANNUAL_SPAN else span + 1
                return fit_harmonics(days, values, cycle_days, settings.harmonics)
            case "rates":
                return compute_rates(days, values, settings.rate_days)
            case _:
                is_cyclic = MIN_ANNUAL_SPAN <= span <= MAX_ANNUAL_SPAN
                return compute_phenology(days, values, settings.threshold, is_cyclic=is_cyclic)


def build_metrics_layer(settings: TemporalSettings, context: FeatureContext) -> Layer:
    fields = build_series_fields(settings, context)
    names: dict[str, Sequence[str]] = {
        "quantiles": [f"p{percent}" for percent in settings.percentiles],
        "harmonics": list_harmonic_names(settings.harmonics),
        "rates": RATE_NAMES,
        "phenology": PHENOLOGY_NAMES,
    }
    outputs = tuple((group, index) for group in settings.metrics for index in range(len(names[group])))
    validate_band_count(context.name, len(fields["variables"]) * len(outputs), "Use fewer `metrics` or input bands.")
    bands = tuple(
        Band(f"{variable.name}_{names[group][index]}", family=group)
        for variable in fields["variables"]
        for group, index in outputs
    )
    return TemporalMetricsLayer(bands=bands, settings=settings, outputs=outputs, **fields)


OPERATION = FeatureOperation(
    build_metrics_layer, seconds_per_value=2e-8, is_pointwise=True, resamples_time=True, is_continuous=True
)
