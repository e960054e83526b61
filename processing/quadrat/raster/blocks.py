"""Layers computed in fixed blocks anchored to the grid, so that a pixel does not depend on the requested window."""

import io
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import cachetools
import numpy as np

from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Layer, Pixels, create_missing_pixels
from quadrat.storage.store import Store

BLOCK_CACHE_BYTES = 512 * 2**20


@cachetools.cached(
    cachetools.LRUCache(BLOCK_CACHE_BYTES, getsizeof=lambda block: max(block.nbytes, 1024)),
    key=lambda key, load: key,
    condition=threading.Condition(),
)
def get_or_load_block(key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the block `key` from the process's LRU cache. On a miss, one thread calls `load` and the others wait."""
    block = load()
    block.flags.writeable = False
    return block


def clear_block_cache() -> None:
    """Free the cache between stages that share no block."""
    get_or_load_block.cache_clear()


def is_cached(key: Hashable) -> bool:
    return key in (get_or_load_block.cache or ())


@dataclass(eq=False, kw_only=True)
class StoredLayer(Layer):
    """A layer computed once into `store`, for features with an unbounded support radius.

    Call `save_block` for each of `list_unsaved_blocks()` before reading it.
    """

    store: Store
    block_size: int = 512

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        candidates = filter(self.has_data, list_intersecting_blocks(window, self.block_size, self.grid))
        blocks = [block for block in map(self.trim_block, candidates) if not window.intersect(block).is_empty]
        if len(blocks) == 1 and window.intersect(blocks[0]) == window:
            return self._get_block(blocks[0], bands)[:, *window.get_slices_in(blocks[0])]
        pixels = create_missing_pixels(len(bands), window)
        for block in blocks:
            overlap = window.intersect(block)
            pixels[:, *overlap.get_slices_in(window)] = self._get_block(block, bands)[:, *overlap.get_slices_in(block)]
        return pixels

    def _get_block(self, block: Window, bands: Sequence[int]) -> Pixels:
        return get_or_load_block((self.key, block, tuple(bands)), partial(self.load_block, block, bands))

    def trim_block(self, block: Window) -> Window:
        """Return the part of `block` to load. The rest of it is NaN."""
        # A block that only touches the footprint's edge is not among the tiles, and so is never saved.
        if self.footprint is None or self.footprint.intersects(block.box.buffer(-1e-3)):
            return block
        return block._replace(height=0)

    def list_unsaved_blocks(self) -> list[Window]:
        saved_names = set(self.store.list_names(f"blocks/{self.key}"))
        blocks = map(self.trim_block, self.list_tiles(self.block_size))
        return [block for block in blocks if not block.is_empty and _format_block_file_name(block) not in saved_names]

    def save_block(self, block: Window, pixels: Pixels) -> None:
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(pixels, dtype=np.float32))
        self.store.write(f"blocks/{self.key}/{_format_block_file_name(block)}", buffer.getvalue())

    def load_block(self, block: Window, bands: Sequence[int]) -> Pixels:
        pixels = np.load(io.BytesIO(self.store.read(f"blocks/{self.key}/{_format_block_file_name(block)}")))
        return pixels if len(bands) == len(pixels) else pixels[list(bands)]


def _format_block_file_name(block: Window) -> str:
    return f"{block.row}_{block.col}.npy"
