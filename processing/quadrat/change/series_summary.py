"""A series as a few bands that mean the same in every year, for the imagery snapshot and the drift check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.features.temporal.linear import interpolate_pixels
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.raster.percentiles import compute_percentiles
from quadrat.raster.series import get_band_date, get_period, get_variable, group_by_variable, is_series

PART_COUNTS = {1: 4, 2: 3, 3: 2}
"""The number of equal parts of the period, by the number of variables that are summarised."""
STEPS_PER_PART = 9
SUMMARY_REGION = "series"
"""The family and the `BandScale.region` of a summary's bands, which are not a spectrum."""


@dataclass(eq=False, kw_only=True)
class SeriesSummaryLayer(Layer):
    """Each variable's median in each part of the period.

    The median is of regular interpolated steps, so it depends little on which dates were clear.
    """

    source: Layer
    outputs: Sequence[tuple[str, int]]
    """The variable and the part of each band."""
    bands_by_variable: Mapping[str, Sequence[int]]
    steps: np.ndarray
    """The ordinal dates, shaped (part, step)."""

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        variables = dict.fromkeys(self.outputs[band][0] for band in bands)
        return [BandRequest(self.source, self.bands_by_variable[variable]) for variable in variables]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        medians, period = [], (int(self.steps.min()), int(self.steps.max()))
        groups = groupby((self.outputs[band] for band in bands), key=lambda output: output[0])
        for (variable, outputs), stack in zip(groups, inputs, strict=True):
            days = [get_band_date(self.source.bands[band]).toordinal() for band in self.bands_by_variable[variable]]
            medians += [
                compute_percentiles(interpolate_pixels(stack, days, self.steps[part].tolist(), period, None), [50])
                for _, part in outputs
            ]
        return np.concatenate(medians)


def summarize_series(layer: Layer) -> Layer:
    """Return `layer` with no date in its band names: a summary of a series, or the variables of a single date."""
    if not is_series(layer.bands):
        if not any(band.variable for band in layer.bands):
            return layer
        view = layer.select_bands(range(len(layer.bands)))
        return replace(view, bands=tuple(band._replace(name=get_variable(band)) for band in view.bands))
    groups, period = group_by_variable(layer.bands), get_period(layer)
    assert period
    count = min(len(groups), max(PART_COUNTS))
    variables = [list(groups)[(2 * index + 1) * len(groups) // (2 * count)] for index in range(count)]
    step_count = PART_COUNTS[count] * STEPS_PER_PART
    offsets = (np.arange(step_count) + 0.5) / step_count * (period.end - period.start).days
    steps = (period.start.toordinal() + offsets.round().astype(int)).reshape(-1, STEPS_PER_PART)
    outputs = [(variable, part) for variable in variables for part in range(len(steps))]
    return SeriesSummaryLayer(
        name=layer.name,
        bands=tuple(
            Band(f"{variable}_part{part + 1}of{len(steps)}", family=SUMMARY_REGION) for variable, part in outputs
        ),
        key=compute_digest("series summary", layer.key, [str(band.time) for band in layer.bands], outputs, steps),
        source=layer,
        outputs=outputs,
        bands_by_variable={variable: groups[variable] for variable in variables},
        steps=steps,
        **inherit_layer_fields([layer]),
    )
