"""The texture layer: one band for each input band, window and measure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby, product

import numpy as np

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.features.adaptive import apply_adaptive_windows
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.stack import WindowBandSpec, stack_layers, validate_band_count
from quadrat.features.texture.glcm import Levels, measure_texture, quantize_grey_levels
from quadrat.features.texture.ranges import GreyRange, fit_grey_ranges
from quadrat.raster.grid import Window
from quadrat.raster.layer import BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.texture import Measure, TextureSettings

PIXEL_BATCH_SIZE = 2**15
WindowMeasurePairs = Sequence[tuple[int, Measure]]
"""The requested (window, measure) pairs of one input band."""


@dataclass(eq=False, kw_only=True)
class TextureLayer(Layer):
    source: Layer
    """The measured bands, named `layer.band`."""
    ranges: tuple[GreyRange, ...]
    outputs: tuple[WindowBandSpec[Measure], ...]
    settings: TextureSettings

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        source_bands, windows, _ = zip(*(self.outputs[band] for band in bands), strict=True)
        return [BandRequest(self.source, sorted(set(source_bands)), _compute_halo(windows, self.settings.offset))]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels, output_offset = np.empty((len(bands), *window.shape), np.float32), 0
        by_source = groupby((self.outputs[band] for band in bands), lambda output: output.source_band)
        specs_by_band = {band: [output[1:] for output in outputs] for band, outputs in by_source}
        values_by_band, batch_size = (
            dict(zip(specs_by_band, inputs[0], strict=True)),
            max(PIXEL_BATCH_SIZE // inputs[0][0].size, 1),
        )
        for specs, similar_bands in groupby(specs_by_band, specs_by_band.__getitem__):
            for batch in batched(similar_bands, batch_size, strict=False):
                grey_bands = [
                    quantize_grey_levels(
                        values_by_band[band], self.ranges[band].low, self.ranges[band].high, self.settings.levels
                    )
                    for band in batch
                ]
                batch_pixels = pixels[output_offset : (output_offset := output_offset + len(batch) * len(specs))]
                if len(batch) == 1:
                    self._measure_band(grey_bands[0], specs, batch_pixels)
                else:
                    self._measure_stacked(
                        grey_bands, specs, batch_pixels.reshape(len(batch), len(specs), *window.shape)
                    )
        return pixels

    def _measure_stacked(self, grey_bands: list[Levels], specs: WindowMeasurePairs, out: Pixels) -> None:
        """Measure bands stacked vertically with their halos, because call overhead dominates for small windows."""
        height, width = out.shape[2:]
        stacked = np.empty((len(specs), len(grey_bands), len(grey_bands[0]), width), np.float32)
        self._measure_band(
            np.concatenate([*grey_bands, grey_bands[-1][height:]]), specs, stacked.reshape(len(specs), -1, width)
        )
        out[:] = stacked[:, :, :height].swapaxes(0, 1)

    def _measure_band(self, grey: Levels, specs: WindowMeasurePairs, out: Pixels) -> None:
        settings, output_offset = self.settings, 0
        for size, window_specs in groupby(specs, lambda spec: spec[0]):
            measures = [measure for _, measure in window_specs]
            measure_texture(
                grey,
                out[output_offset : (output_offset := output_offset + len(measures))],
                measures=measures,
                window=size,
                offsets=settings.offset,
                levels=settings.levels,
                symmetric=settings.symmetric,
            )


def build_texture_layer(settings: TextureSettings, context: FeatureContext) -> Layer:
    layer = build_centred_texture_layer(settings, context)
    return apply_adaptive_windows(layer, [output.window for output in layer.outputs], settings, context)


def build_centred_texture_layer(settings: TextureSettings, context: FeatureContext) -> TextureLayer:
    layers = context.get_layers(settings.of)
    if upsampled := [layer.name for layer in layers if layer.upsampled]:
        raise FeatureError(
            f"'{context.name}' asks for the texture of {format_list(upsampled)}, whose pixels are coarser than the "
            "grid's, so it would measure the resampling. "
            "Set grid.resolution to that of the source, or use a finer source."
        )
    source = stack_layers(context.name, layers)
    validate_band_count(
        context.name,
        (len(source.bands) if settings.pick == "all" else 1) * len(settings.window) * len(settings.measures),
        "Use fewer windows or measures, or reduce the input with op: mnf first.",
    )
    ranges = fit_grey_ranges(source, settings, context)
    if len(ranges) < len(source.bands):
        source = source.select_bands([source.get_band_index(name) for name in ranges])
    outputs = tuple(map(WindowBandSpec[Measure]._make, product(range(len(ranges)), settings.window, settings.measures)))
    return TextureLayer(
        name=context.name,
        bands=tuple(output.create_band(source, output.statistic) for output in outputs),
        key=compute_digest(source.key, settings, ranges),
        notes=tuple(_iter_notes(context.name, settings, ranges)),
        details={
            "grey_levels": settings.levels,
            "value_ranges": {name: [grey_range.low, grey_range.high] for name, grey_range in ranges.items()},
            "offsets_down_right": " ".join(f"({rows}, {cols})" for rows, cols in settings.offset),
        },
        source=source,
        ranges=tuple(ranges.values()),
        outputs=outputs,
        settings=settings,
        **inherit_layer_fields([source], _compute_halo(settings.window, settings.offset)),
    )


def _compute_halo(windows: Sequence[int], offsets: Sequence[tuple[int, int]]) -> int:
    return max(windows) // 2 + max(abs(step) for offset in offsets for step in offset)


def _iter_notes(name: str, settings: TextureSettings, ranges: dict[str, GreyRange]) -> Iterator[str]:
    if settings.pick == "highest_entropy":
        yield f"'{name}' measures {format_list(ranges)}, the band of highest entropy."
    if constant_bands := [band for band, grey_range in ranges.items() if grey_range.is_flat]:
        yield f"'{name}' finds no texture in bands that are constant or missing: {format_list(constant_bands)}."


def describe_classes_outside_range(
    layer: TextureLayer, values: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> list[str]:
    """Return a note for each class with most pixels outside the grey-level range, where texture is constant.

    `values` (band, row) are samples of `layer.source`, and `labels` their indices in `classes`.
    """
    low, high = np.array([grey_range[:2] for grey_range in layer.ranges]).T[:, :, None]
    notes = []
    for class_index, label in enumerate(classes):
        class_values = values[:, labels == class_index]
        outside_counts = np.count_nonzero((class_values < low) | (class_values > high), axis=1)
        if bands := np.flatnonzero(2 * outside_counts > np.isfinite(class_values).sum(axis=1)).tolist():
            notes.append(
                f"Most pixels of class '{label}' lie outside the grey-level range of "
                f"{format_list((layer.source.bands[band].name for band in bands), max_items=4)}, "
                f"so '{layer.name}' sees little of their texture there. A wider value_range would show it."
            )
    return notes


OPERATION = FeatureOperation(build_texture_layer, seconds_per_value=5e-9, is_continuous=True)
