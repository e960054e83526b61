"""The layer that both temporal features share: it reduces each variable's series, one batch of pixels at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.features.context import FeatureContext
from quadrat.features.series_merging import merge_series
from quadrat.features.temporal.timeline import Timeline, fit_timeline
from quadrat.raster.grid import Window
from quadrat.raster.layer import BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.raster.series import compute_day_offset, group_by_variable, is_series
from quadrat.recipe.base import FeatureSettings

PIXEL_BATCH_SIZE = 2048

Days = NDArray[np.float32]
"""Strictly ascending days since the start of the period."""
Observations = NDArray[np.float32]
"""C-contiguous, shaped (day, pixel). NaN is missing."""


class VariableSeries(NamedTuple):
    name: str
    source_bands: list[int]
    day_offsets: list[int]
    """One for each of `source_bands`, ascending. A day repeats where several sensors observed it."""


@dataclass(eq=False, kw_only=True)
class SeriesLayer(Layer):
    """Has the same number of consecutive bands for each of `variables`."""

    source: Layer
    variables: tuple[VariableSeries, ...]
    timeline: Timeline

    @abstractmethod
    def compute_batch(self, variable: str, days: Days, values: Observations, outputs: Sequence[int]) -> np.ndarray:
        """Return the (output, pixel) values of `outputs`, which index the bands of one variable."""

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [BandRequest(self.source, variable.source_bands) for variable, _ in self._group_bands(bands)]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = np.empty((len(bands), *window.shape), np.float32)
        row_count, first_band = max(PIXEL_BATCH_SIZE // window.width, 1), 0
        for (variable, outputs), stack in zip(self._group_bands(bands), inputs, strict=True):
            for row in range(0, window.height, row_count):
                days, values = merge_daily_observations(variable.day_offsets, stack[:, row : row + row_count])
                results = self.compute_batch(variable.name, days, values, outputs)
                target = pixels[first_band : first_band + len(outputs), row : row + row_count]
                target[:] = results.reshape(target.shape)
            first_band += len(outputs)
        return pixels

    def _group_bands(self, bands: Sequence[int]) -> list[tuple[VariableSeries, list[int]]]:
        output_count = len(self.bands) // len(self.variables)
        return [
            (self.variables[index], [band % output_count for band in group])
            for index, group in groupby(bands, lambda band: band // output_count)
        ]


def merge_daily_observations(day_offsets: Sequence[int], stack: Pixels) -> tuple[Days, Observations]:
    """Return the distinct days, and a copy of `stack` with the mean of each day's finite values."""
    days = np.array(sorted(set(day_offsets)), np.float32)
    values = np.array(stack, order="C").reshape(len(stack), -1)
    if (is_infinite := np.isinf(values)).any():
        values[is_infinite] = np.nan
    if len(days) == len(values):
        return days, values
    is_valid = ~np.isnan(values)
    sums, counts = np.zeros((2, len(days), values.shape[1]), np.float32)
    for band, day in enumerate(np.searchsorted(days, day_offsets)):
        sums[day] += np.where(is_valid[band], values[band], 0)
        counts[day] += is_valid[band]
    with np.errstate(invalid="ignore"):
        return days, sums / counts


def build_series_fields(settings: FeatureSettings, context: FeatureContext) -> dict[str, Any]:
    """Return the keyword arguments of a `SeriesLayer` over `settings.of`, apart from `bands`."""
    source = merge_series(context.name, context.get_layers(settings.of))
    if not is_series(source.bands):
        raise FeatureError(
            f"'{context.name}' needs a time series, but {format_list(settings.of)} has no band with several dates. "
            "Set `per: date` or `per: month` on the source. An xarray input needs a time dimension."
        )
    timeline = fit_timeline(source, context, settings.fit_from)
    variables = tuple(
        VariableSeries(name, bands, [compute_day_offset(source.bands[band], timeline.period) for band in bands])
        for name, bands in group_by_variable(source.bands).items()
    )
    undated_names = [band.name for band in source.bands if not band.time]
    parameters = settings.model_dump(exclude={"of", "fit_from"})
    return inherit_layer_fields([source]) | {
        "name": context.name,
        "key": compute_digest(source.key, parameters, variables, timeline.span, timeline.start_day_of_year),
        "notes": (f"'{context.name}' omits the bands without a date: {format_list(undated_names)}.",)
        if undated_names
        else (),
        "period": timeline.period,
        "source": source,
        "variables": variables,
        "timeline": timeline,
    }
