"""Stored segments, as a layer of their ids and as pixel spans."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Layer, Pixels, create_missing_pixels
from quadrat.sampling.pixel_spans import Integers, PixelSpans, expand_ranges
from quadrat.storage.store import Store

PASS_COUNT = 3


class SegmentBlock(NamedTuple):
    """A window of one pass. Each segment belongs to one block, and lies completely inside it."""

    pass_index: int
    window: Window

    @property
    def name(self) -> str:
        return f"{self.pass_index}_{self.window.row}_{self.window.col}"


@dataclass(eq=False, kw_only=True)
class Segments(Layer):
    """Has two bands: the index of a segment's block in `counts`, and the segment's index in that block."""

    store: Store
    block_size: int
    counts: Mapping[SegmentBlock, int]
    """The segment count of each block that has any."""

    def list_blocks(self, pass_index: int, window: Window) -> list[SegmentBlock]:
        """Return the blocks of one pass that intersect `window`. Each pass shifts them along the diagonal."""
        offset = pass_index * self.block_size // PASS_COUNT
        windows = list_intersecting_blocks(window, self.block_size, self.grid, anchor=(offset, offset))
        return [SegmentBlock(pass_index, block_window) for block_window in windows]

    def get_path(self, block: SegmentBlock, content: str) -> str:
        return f"segments/{self.key}/{content}-{block.name}.npz"

    def read_spans(self, block: SegmentBlock) -> PixelSpans:
        """Return the pixels of a block's segments, ordered by segment. A span's `plot` is its segment's index."""
        return PixelSpans.from_full_pixels(*self._get_span_table(block).astype(np.int64))

    def iterate_pixels(self, window: Window) -> Iterator[tuple[SegmentBlock, Integers, Integers]]:
        """Yield each block that may have segments in `window`, their pixels' flat indices, and each one's segment."""
        blocks = (block for pass_index in range(PASS_COUNT) for block in self.list_blocks(pass_index, window))
        for block in filter(self.counts.__contains__, blocks):
            table = self._get_span_table(block)
            _, row, col, length = table
            overlaps = (row >= window.row) & (row < window.row + window.height)
            overlaps &= (col < window.col + window.width) & (col + length > window.col)
            segment, row, col, length = table[:, overlaps].astype(np.int64)
            starts, stops = ((edge - window.col).clip(0, window.width) for edge in (col, col + length))
            offsets = (row - window.row) * window.width
            span_index, pixel = expand_ranges(offsets + starts, offsets + stops)
            yield block, pixel, segment[span_index]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = create_missing_pixels(2, window)
        for block, pixel, segment in self.iterate_pixels(window):
            pixels[0].ravel()[pixel], pixels[1].ravel()[pixel] = self._block_indices[block], segment
        return pixels[list(bands)]

    @cached_property
    def _block_indices(self) -> dict[SegmentBlock, int]:
        return {block: index for index, block in enumerate(self.counts)}

    def _get_span_table(self, block: SegmentBlock) -> np.ndarray:
        path = self.get_path(block, "spans")
        return get_or_load_block((self.store.uri, path), partial(_read_span_table, self.store, path))


def _read_span_table(store: Store, path: str) -> np.ndarray:
    return store.read_arrays(path)["spans"]
