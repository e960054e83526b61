"""Compute a temporal feature of an xarray object, for the public Python functions."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from quadrat.core.errors import RecipeError
from quadrat.features.context import FeatureContext, LayerBuilder
from quadrat.features.standalone import INPUT_LAYER_NAME, compute_standalone_dataset
from quadrat.raster.layer import Layer
from quadrat.raster.series import get_band_date
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.dates import Period, resolve_period

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


def compute_series_dataset(
    series: Raster,
    dates: str | None,
    build_layer: LayerBuilder,
    settings_class: type[FeatureSettings],
    **arguments: Any,
) -> tuple[xr.Dataset, Layer]:
    """Return the feature of the part of `series` within `dates`, with one variable per band, and its layer."""
    layers: list[Layer] = []

    def build_dated_layer(settings: FeatureSettings, context: FeatureContext) -> Layer:
        if dates is not None:
            context.inputs = {INPUT_LAYER_NAME: _select_period(context.get_layer(INPUT_LAYER_NAME), dates)}
        layers.append(build_layer(settings, context))
        return layers[0]

    return compute_standalone_dataset(series, build_dated_layer, settings_class, **arguments), layers[0]


def _select_period(source: Layer, dates: str) -> Layer:
    try:
        period: Period = resolve_period(dates, datetime.now(UTC))
    except ValueError as error:
        raise RecipeError(f"dates: {error}.") from None
    indices = [
        index
        for index, band in enumerate(source.bands)
        if not band.time or period.start <= get_band_date(band) <= period.end
    ]
    if not indices:
        raise RecipeError(f"dates: the series has no date in {period}.")
    selected = source.select_bands(indices)
    selected.period = period
    return selected
