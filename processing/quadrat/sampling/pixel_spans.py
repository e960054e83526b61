"""Plots as run-length encoded spans of pixels. Memory follows a plot's outline, not its area. Plots may overlap."""

from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.grid import Window

Integers = NDArray[np.int64]


class PixelSpans(NamedTuple):
    plot: Integers
    row: Integers
    col: Integers
    length: Integers
    coverage: NDArray[np.float32]
    """The weight of each pixel of the span: 1, or its covered fraction with `weighting: coverage`."""

    @classmethod
    def from_full_pixels(
        cls, plot: Integers, row: Integers, col: Integers, length: Integers | None = None
    ) -> PixelSpans:
        return cls(plot, row, col, np.ones_like(row) if length is None else length, np.ones(len(row), np.float32))

    @classmethod
    def concatenate(cls, parts: list[PixelSpans]) -> PixelSpans:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        """The pixel count."""
        return int(self.length.sum())

    @property
    def starts(self) -> Integers:
        """The offset of each span in the concatenation of all pixels."""
        return np.cumsum(self.length) - self.length

    @property
    def window(self) -> Window:
        row, col = int(self.row.min()), int(self.col.min())
        return Window(row, col, int(self.row.max()) + 1 - row, int((self.col + self.length).max()) - col)

    def take(self, indices: np.ndarray | slice) -> PixelSpans:
        return PixelSpans._make(values[indices] for values in self)

    def sort_by_plot(self) -> PixelSpans:
        return self.take(np.argsort(self.plot, kind="stable"))

    def count_pixels_per_plot(self, plot_count: int) -> Integers:
        return np.bincount(self.plot, self.length, plot_count).astype(np.int64)

    def take_pixels(self, offsets: Integers) -> PixelSpans:
        """Return single pixels by their `offsets` in the concatenation of all pixels."""
        starts = self.starts
        span_index = np.searchsorted(starts, offsets, side="right") - 1
        return PixelSpans.from_full_pixels(
            self.plot[span_index], self.row[span_index], self.col[span_index] + offsets - starts[span_index]
        )

    def split_at_blocks(self, size: int) -> PixelSpans:
        """Return the same pixels in the same order, with spans split at the borders of blocks of `size`."""
        span_index, block = expand_ranges(self.col // size, (self.col + self.length - 1) // size + 1)
        if len(span_index) == len(self.col):
            return self
        unsplit = self.take(span_index)
        col = np.maximum(unsplit.col, block * size)
        return unsplit._replace(col=col, length=np.minimum(unsplit.col + unsplit.length, (block + 1) * size) - col)

    def group_by_block(self, size: int) -> list[PixelSpans]:
        """Return the spans of each non-empty square block of `size`."""
        block_spans = self.split_at_blocks(size)
        return [
            block_spans.take(indices)
            for indices in group_indices(compute_block_indices(block_spans.row, block_spans.col, size))
        ]


def expand_ranges(start: Integers, stop: Integers) -> tuple[Integers, Integers]:
    """Return (range index, value) for every integer of every range from `start` up to `stop`."""
    counts = stop - start
    range_indices = np.repeat(np.arange(len(counts)), counts)
    return range_indices, np.arange(len(range_indices)) + np.repeat(stop - np.cumsum(counts), counts)


def compute_block_indices(row: Integers, col: Integers, size: int) -> Integers:
    """Return an id for each pixel's block, ascending in row-major order."""
    return (row // size << 32) + col // size


def split_into_batches[Item](items: list[Item], max_batches: int) -> list[list[Item]]:
    """Split `items`, in order, into at most `max_batches` lists of about equal length."""
    step = max(-(-len(items) // max_batches), 1)
    return [list(batch) for batch in batched(items, step, strict=False)]


def group_indices(keys: np.ndarray) -> list[Integers]:
    """Return the indices of each distinct value of `keys`, in ascending order of value."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []
