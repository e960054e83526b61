"""Stack a feature's input layers, and name and limit its output bands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from quadrat.core.errors import LimitError, RecipeError
from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_BANDS
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, BandRequest, Layer, Pixels, inherit_layer_fields


@dataclass(eq=False, kw_only=True)
class StackedLayer(Layer):
    layers: tuple[Layer, ...]

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        band_ranges = pairwise(accumulate((len(layer.bands) for layer in self.layers), initial=0))
        return [
            BandRequest(layer, layer_bands)
            for layer, (first, stop) in zip(self.layers, band_ranges, strict=True)
            if (layer_bands := [band - first for band in bands if first <= band < stop])
        ]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        return inputs[0] if len(inputs) == 1 else np.concatenate(inputs)


def stack_layers(feature: str, layers: Sequence[Layer]) -> Layer:
    """Concatenate the bands of `layers`, named `layer.band`."""
    bands = tuple(band._replace(name=f"{layer.name}.{band.name}") for layer in layers for band in layer.bands)
    if not bands:
        raise RecipeError(f"'{feature}' has no input. Name a layer in `of`.")
    if duplicates := [name for name, count in Counter(band.name for band in bands).items() if count > 1]:
        raise RecipeError(f"'{feature}' lists {format_list(duplicates)} twice. List each band once in `of`.")
    return StackedLayer(
        name=f"{feature} inputs",
        bands=bands,
        key=compute_digest("stack", [layer.key for layer in layers]),
        layers=tuple(layers),
        **inherit_layer_fields(layers),
    )


def validate_band_count(feature: str, band_count: int, hint: str) -> None:
    if band_count > MAX_BANDS:
        raise LimitError(f"'{feature}' would have {band_count:,} bands, and the limit is {MAX_BANDS:,}. {hint}")


class WindowBandSpec[Statistic](NamedTuple):
    """One output band of a moving-window feature over a stack."""

    source_band: int
    window: int
    statistic: Statistic

    def create_band(self, source: Layer, family: str) -> Band:
        prefix = source.bands[self.source_band].name.replace(".", "_", 1)
        return Band(f"{prefix}_{self.statistic}_{self.window}", family=family)
