"""Layers whose bands are weighted sums of another layer's bands, used by MNF, PCA and Savitzky-Golay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.grid import Window
from quadrat.raster.kernels import allocate_aligned_zeros, kernel
from quadrat.raster.layer import BandRequest, Layer, Pixels

PIXEL_BATCH_SIZE = 256


@dataclass(eq=False, kw_only=True)
class WeightedBands(Layer):
    """Band k is the sum over t of `weights[k, t]` x (source band `terms[k, t]`, less that band's `centres` entry)."""

    source: Layer
    centres: NDArray[np.floating]
    terms: NDArray[np.integer]
    weights: NDArray[np.floating]

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [BandRequest(self.source, self._list_source_bands(bands).tolist())]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        source_bands = self._list_source_bands(bands)
        pixels = np.empty((len(bands), *window.shape), np.float32)
        _compute_weighted_sums(
            # A dummy last axis gives contiguous arrays and slices the same numba type, so the kernel compiles once.
            np.broadcast_to(inputs[0][..., None], (*inputs[0].shape, 2)),
            self.centres[source_bands].astype(np.float32),
            np.searchsorted(source_bands, self.terms[list(bands)]).astype(np.uint32),
            np.ascontiguousarray(self.weights[list(bands)], np.float32),
            allocate_aligned_zeros(len(source_bands) + len(bands), PIXEL_BATCH_SIZE, np.float32),
            pixels,
        )
        return pixels

    def _list_source_bands(self, bands: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.terms[list(bands)].ravel()))


@kernel
def _compute_weighted_sums(
    values: np.ndarray,
    centres: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum in a fixed order. The rounding of a BLAS matrix product would depend on the tile's shape."""
    height, width = out.shape[1:]
    centred, sums, unrolled_count = scratch[: len(values)], scratch[len(values) :], terms.shape[1] // 4 * 4
    for row in range(height):
        for left in range(0, width, PIXEL_BATCH_SIZE):
            pixel_count = min(PIXEL_BATCH_SIZE, width - left)
            for band in range(len(values)):
                row_values, centre = np.ascontiguousarray(values[band, row, left:, 0]), centres[band]
                for pixel in range(pixel_count):
                    centred[band, pixel] = row_values[pixel] - centre
            # Apply four terms to every output before the next four, while they are in the L1 cache.
            for t in range(0, unrolled_count, 4):
                for band in range(len(out)):
                    a, b, c, d = terms[band, t], terms[band, t + 1], terms[band, t + 2], terms[band, t + 3]
                    wa, wb, wc, wd = weights[band, t], weights[band, t + 1], weights[band, t + 2], weights[band, t + 3]
                    for pixel in range(pixel_count):
                        first_two = wa * centred[a, pixel] + wb * centred[b, pixel]
                        sums[band, pixel] += first_two + (wc * centred[c, pixel] + wd * centred[d, pixel])
            for band in range(len(out)):
                for t in range(unrolled_count, terms.shape[1]):
                    a, wa = terms[band, t], weights[band, t]
                    for pixel in range(pixel_count):
                        sums[band, pixel] += wa * centred[a, pixel]
                output_row = out[band, row, left:]
                for pixel in range(pixel_count):
                    output_row[pixel] = sums[band, pixel] if abs(sums[band, pixel]) < np.inf else np.nan
                    sums[band, pixel] = 0
