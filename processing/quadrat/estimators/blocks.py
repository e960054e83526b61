"""Shared by the prediction kernels: imputed blocks of pixels, and score rows as SIMD vectors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.kernels import allocate_aligned_zeros, kernel
from quadrat.raster.simd import LANES, load_vector, store_vector

BLOCK_WIDTH = 1040
"""Not a power of two, which would map all the bands of a pixel to one cache set."""
TREE_BATCH_SIZE = 8
"""Trees whose leaves are added in one pass over a block."""


class PixelBatch(NamedTuple):
    """The pixels from `start` to `stop`, as the input of one model."""

    values: NDArray[np.float32]
    """Shaped (band, pixel)."""
    bands: NDArray[np.int64]
    """The rows of `values` that the model reads."""
    fill: NDArray[np.float32]
    """The replacement for a missing value in each of `bands`."""
    start: int
    stop: int

    def impute(self) -> NDArray[np.float32]:
        """Return the model's columns, shaped (column, pixel), with `fill` for NaN and infinity."""
        block = np.empty((len(self.bands), self.stop - self.start), np.float32)
        read_block(self, self.start, block)
        return block


@kernel
def read_block(pixels: PixelBatch, start: int, block: NDArray[np.float32]) -> int:
    """Copy the pixels from `start` into `block`, with NaN and infinity replaced, and return their count."""
    size = min(block.shape[1], pixels.stop - start)
    for column in range(len(pixels.bands)):
        source, target, fill = pixels.values[pixels.bands[column], start:], block[column], pixels.fill[column]
        for pixel in range(size):
            value = source[pixel]
            target[pixel] = value if abs(value) < np.inf else fill
    return size


def iterate_blocks(pixels: PixelBatch) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield slices of the batch, each with a block of its imputed columns. The next block may overwrite it."""
    block = np.empty((0, 0), np.float32)
    for start in range(pixels.start, pixels.stop, BLOCK_WIDTH):
        size = min(BLOCK_WIDTH, pixels.stop - start)
        if size != block.shape[1]:
            block = allocate_aligned_rows(len(pixels.bands), size)
        read_block(pixels, start, block)
        yield slice(start - pixels.start, start - pixels.start + size), block


def allocate_aligned_rows(count: int, length: int) -> NDArray[np.float32]:
    """Return zeros shaped (count, `length` padded to `LANES`), aligned so that no vector spans two cache lines."""
    return allocate_aligned_zeros(count, -(-length // LANES) * LANES, np.float32)


def convert_to_score_rows(leaves: NDArray[np.float32]) -> NDArray[np.float32]:
    rows = allocate_aligned_rows(*leaves.shape)
    rows[:, : leaves.shape[1]] = leaves
    return rows


@kernel
def add_leaves(leaves: NDArray[np.float32], leaf_offsets: NDArray[np.uint32], scores: NDArray[np.float32]) -> None:
    """Add to each pixel's `scores` its leaves in `TREE_BATCH_SIZE` trees. `leaf_offsets` index `leaves.flat`."""
    width = scores.shape[1]
    for lane in range(0, width, LANES):
        for pixel in range(len(scores)):
            total = load_vector(scores, pixel * width + lane)
            for tree in range(TREE_BATCH_SIZE):
                total += load_vector(leaves, lane + leaf_offsets[tree, pixel])
            store_vector(scores, pixel * width + lane, total)
