"""`op: interpolate`: a gap-free series on regular steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.stack import validate_band_count
from quadrat.features.temporal.covariance import CovarianceModel, fit_covariance_models, load_covariance_model
from quadrat.features.temporal.layer import Days, Observations, SeriesLayer, build_series_fields
from quadrat.features.temporal.linear import interpolate_linear
from quadrat.features.temporal.standalone import compute_series_dataset
from quadrat.features.temporal.whittaker import compute_outlier_weights, smooth_whittaker
from quadrat.raster.layer import Band, Layer
from quadrat.raster.series import get_band_date, group_by_variable
from quadrat.recipe.dates import Period
from quadrat.recipe.temporal import InterpolateSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


VEGETATION_INDICES = {"ndvi", "gndvi", "kndvi", "ndre", "evi", "evi2", "savi", "osavi", "msavi", "nirv", "lai", "fapar"}
"""Cloud lowers these, so a high spike is a real peak."""


def interpolate(
    series: Raster,
    method: str = "linear",
    step: int = 16,
    max_gap: int | None = 180,
    smoothing: float = 10,
    outliers: str = "auto",
    dates: str | None = None,
) -> xr.Dataset:
    """Resample a series with irregular dates and missing values to regular steps.

    Args:
        series: A DataArray or a Dataset with a time dimension. NaN and nodata are missing.
        method: `linear`; `whittaker`, a smoother that resists missed cloud; or `covariance`, which predicts a masked
            value from the pixels that are clear on that date.
        step: The days between output dates.
        max_gap: The longest gap between two observations that is filled, in days. None fills every gap.
        smoothing: For `whittaker`, the time scale of the smoothing in days.
        outliers: For `whittaker`, which spikes to down-weight: `low`, `high`, `both` or `none`. `auto` is `low` for a
            variable that is named as a vegetation index, otherwise `both`.
        dates: The period, such as "2022-07/2023-06". Steps count from its start. Default: the span of `series`.

    Returns:
        One float32 (time, y, x) variable for each variable of `series`. An unnamed DataArray becomes `value`.

    Example:
        >>> filled = quadrat.interpolate(series, method="whittaker", step=10, dates="2022")
        >>> filled["ndvi"].sizes["time"]
        37
    """
    import xarray as xr

    from quadrat.raster.arrays import ENCODING

    dataset, layer = compute_series_dataset(
        series,
        dates,
        build_interpolated_layer,
        InterpolateSettings,
        method=method,
        step=step,
        max_gap=np.iinfo(np.int32).max if max_gap is None else max_gap,
        smoothing=smoothing,
        outliers=outliers,
    )
    stacked = {}
    for name, bands in group_by_variable(layer.bands).items():
        stacked[name] = xr.Variable.concat([dataset.variables[layer.bands[band].name] for band in bands], "time")
        stacked[name].encoding = dict(ENCODING)
    times = np.array(sorted({get_band_date(band) for band in layer.bands}), "datetime64[ns]")
    return xr.Dataset(stacked, {"time": times, **dataset.coords}, dataset.attrs)


@dataclass(eq=False, kw_only=True)
class InterpolatedLayer(SeriesLayer):
    settings: InterpolateSettings
    covariance_models: Mapping[str, CovarianceModel | None] = field(default_factory=dict)
    """By variable, for `method: covariance`."""

    def compute_batch(self, variable: str, days: Days, values: Observations, outputs: Sequence[int]) -> np.ndarray:
        settings = self.settings
        steps = np.array(outputs, np.float32) * np.float32(settings.step)
        linear = interpolate_linear(days, values, steps, self.timeline.span, settings.max_gap)
        if model := self.covariance_models.get(variable):
            filled = interpolate_linear(days, model.fill_gaps(days, values), steps, self.timeline.span, None)
            return np.where(np.isnan(linear), linear, filled)
        if settings.method != "whittaker":
            return linear
        weights = compute_outlier_weights(days, values, _resolve_outlier_direction(settings.outliers, variable))
        smoothed = smooth_whittaker(days, values, weights, self.timeline.span, settings.step, settings.smoothing)
        return np.where(np.isnan(linear), linear, smoothed[outputs])


def build_interpolated_layer(settings: InterpolateSettings, context: FeatureContext) -> Layer:
    fields = build_series_fields(settings, context)
    timeline, variables, source = fields["timeline"], fields["variables"], fields["source"]
    offsets = range(0, timeline.span + 1, settings.step)
    validate_band_count(context.name, len(variables) * len(offsets), "Use a longer `step` or shorter `dates`.")
    step_dates = [timeline.start + timedelta(offset) for offset in offsets]
    first_bands = {variable.name: source.bands[variable.source_bands[0]] for variable in variables}
    bands = tuple(
        Band(f"{name}_{day:%Y_%m_%d}", None, name, Period(day, day), name, band.variable_wavelength or band.wavelength)
        for name, band in first_bands.items()
        for day in step_dates
    )
    layer = InterpolatedLayer(bands=bands, settings=settings, **fields)
    if settings.method == "covariance":
        _fit_covariance(layer, context)
    return layer


def _fit_covariance(layer: InterpolatedLayer, context: FeatureContext) -> None:
    """Set the models of `layer`. Those of a stored run are reused only for the same acquisition dates."""
    label = f"covariance_{compute_digest(layer.timeline.start.isoformat(), layer.variables)}"
    fit_models = partial(fit_covariance_models, layer.source, layer.variables, context.workspace.runner)
    arrays = context.fit(label, layer.source.key, fit_models)
    layer.covariance_models = {
        variable.name: load_covariance_model(arrays, index) for index, variable in enumerate(layer.variables)
    }
    layer.key = compute_digest(layer.key, dict(arrays))


def _resolve_outlier_direction(direction: str, variable: str) -> str:
    if direction != "auto":
        return direction
    return "low" if VEGETATION_INDICES.intersection(variable.lower().split("_")) else "both"


OPERATION = FeatureOperation(
    build_interpolated_layer, seconds_per_value=2e-8, is_pointwise=True, resamples_time=True, is_continuous=True
)
