"""The bands to segment, and their projection onto a few components."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import BandRequest, Layer, Pixels, choose_tile_size, inherit_layer_fields
from quadrat.sampling.segmentation.merging import SparsePixels


@dataclass(eq=False, kw_only=True)
class _MaskedStack(Layer):
    layers: Sequence[Layer]
    mask: Layer | None

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [layer.request_all_bands() for layer in (*self.layers, self.mask) if layer]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = np.concatenate(inputs[: len(self.layers)])
        if self.mask:
            pixels[:, inputs[-1][0] != 1] = np.nan
        return pixels if len(bands) == len(pixels) else pixels[list(bands)]


def stack_input_layers(layers: Sequence[Layer], mask: Layer | None) -> Layer:
    """Return the bands of `layers`, which share a grid, as one layer that is missing where `mask` is not 1."""
    fields = inherit_layer_fields(layers)
    if mask and mask.footprint is not None:
        fields["footprint"] = mask.footprint if fields["footprint"] is None else mask.footprint & fields["footprint"]
    return _MaskedStack(
        name="objects.segment",
        bands=tuple(band for layer in layers for band in layer.bands),
        key=compute_digest("segmentation input", [layer.key for layer in layers], mask and mask.key),
        layers=layers,
        mask=mask,
        **fields,
    )


class BandProjection(NamedTuple):
    """Clips each band, replaces its gaps by its mean, and projects the bands onto components of total variance 1."""

    low: NDArray[np.float32]
    high: NDArray[np.float32]
    mean: NDArray[np.float32]
    axes: NDArray[np.float32]
    """Shaped (component, band)."""

    def center_values(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return (band, pixel) `values` clipped and centered, with 0 for a gap."""
        centered = values.clip(self.low[:, None], self.high[:, None]) - self.mean[:, None]
        return np.where(np.isfinite(values), centered, np.float32(0))

    def read_pixels(self, layer: Layer, window: Window) -> SparsePixels:
        """Return the components of the pixels of `window` that have a value in any band."""
        parts = []
        tile_size = choose_tile_size([layer.request_all_bands()], extra_bands=3 * len(layer.bands))
        for tile in list_intersecting_blocks(window, tile_size, layer.grid, anchor=(window.row, window.col)):
            tile = tile.intersect(window)
            pixels = layer.read(tile)
            valid_mask = np.isfinite(pixels).any(axis=0)
            row, col = np.array(np.nonzero(valid_mask), np.int32)
            centered = self.center_values(pixels.reshape(len(pixels), -1).compress(valid_mask.ravel(), axis=1))
            # einsum sums in a fixed order, where BLAS would depend on the processor's threads.
            parts.append(SparsePixels(row + tile.row, col + tile.col, np.einsum("cb,bp->cp", self.axes, centered).T))
        return SparsePixels.concatenate(parts)
