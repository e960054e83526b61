"""Moving-window means and standard deviations, in the input's unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.features.adaptive import apply_adaptive_windows
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.stack import WindowBandSpec, stack_layers, validate_band_count
from quadrat.features.window_statistics import compute_window_statistics
from quadrat.raster.grid import Window
from quadrat.raster.layer import BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.focal import FocalSettings, FocalStatistic


@dataclass(eq=False, kw_only=True)
class FocalLayer(Layer):
    source: Layer
    outputs: tuple[WindowBandSpec[FocalStatistic], ...]

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        source_bands, windows, _ = zip(*(self.outputs[band] for band in bands), strict=True)
        return [BandRequest(self.source, sorted(set(source_bands)), max(windows) // 2)]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = np.empty((len(bands), *window.shape), np.float32)
        output_bands, interior = iter(pixels), window.get_slices_in(window.pad(self.get_input_requests(bands)[0].halo))
        by_source = groupby((self.outputs[band] for band in bands), lambda output: output.source_band)
        for values, (_, outputs) in zip(inputs[0], by_source, strict=True):
            for size, window_outputs in groupby(outputs, lambda output: output.window):
                statistics = compute_window_statistics(values, size)
                for output in window_outputs:
                    next(output_bands)[:] = statistics[output.statistic][interior]
        return pixels


def build_focal_layer(settings: FocalSettings, context: FeatureContext) -> Layer:
    source = stack_layers(context.name, context.get_layers(settings.of))
    validate_band_count(
        context.name,
        len(source.bands) * len(settings.window) * len(settings.statistics),
        "Use fewer windows, or reduce the input with op: mnf first.",
    )
    outputs = tuple(
        map(
            WindowBandSpec[FocalStatistic]._make,
            product(range(len(source.bands)), settings.window, settings.statistics),
        )
    )
    layer = FocalLayer(
        name=context.name,
        bands=tuple(output.create_band(source, f"focal {output.statistic}") for output in outputs),
        key=compute_digest(source.key, settings),
        source=source,
        outputs=outputs,
        **inherit_layer_fields([source], max(settings.window) // 2),
    )
    return apply_adaptive_windows(layer, [output.window for output in outputs], settings, context)


OPERATION = FeatureOperation(build_focal_layer, is_continuous=True)
