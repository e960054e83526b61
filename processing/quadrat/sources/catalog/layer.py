"""A composite as a layer. Each band of each fixed block is computed once, and cached in the store."""

import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cachetools
import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Layer, Pixels, create_missing_pixels
from quadrat.sources.catalog.composer import BlockComposer
from quadrat.sources.catalog.composite_bands import CompositeBand
from quadrat.sources.catalog.scene_reader import CatalogScene, SceneReader
from quadrat.sources.files.mosaic import compute_enclosing_window
from quadrat.sources.sensors import SensorProduct
from quadrat.storage.prefetch import map_concurrently, map_ordered
from quadrat.storage.store import Store
from quadrat.storage.worker_slots import release_slot_during_io

MAX_CONCURRENT_INTERVALS = 4
MAX_UPLOADS = 8
BLOCK_DTYPE = np.dtype("<f4")


type SceneFootprint = tuple[CatalogScene, shapely.Geometry]
"""A scene and its footprint in (column, row) coordinates."""


class BlockLayout(NamedTuple):
    size: int
    anchor: tuple[int, int]
    """The (row, column) of a block's corner."""
    strip_length: int
    """The number of adjacent blocks in a row that may be composed together, with one request for each file."""

    def get_strip(self, block: Window, grid: GeoBox) -> Window:
        width = self.size * self.strip_length
        strip = block._replace(col=block.col - (block.col - self.anchor[1]) % width, width=width)
        return strip.intersect(Window.from_grid(grid))


@dataclass(eq=False, kw_only=True)
class CompositeLayer(Layer):
    sensor: SensorProduct | None
    days_by_interval: Mapping[str, Sequence[Sequence[SceneFootprint]]]
    outputs: tuple[CompositeBand, ...]
    """The outputs of `bands`, then the counts, which `s2.clear_count` selects but classifiers do not receive."""
    keys_by_output: Mapping[CompositeBand, str]
    coarse_grids_by_band: Mapping[str, tuple[GeoBox, ...]]
    """Keyed by `CompositeBand.source_band`."""
    layouts_by_output: Mapping[CompositeBand, BlockLayout]
    reader: SceneReader
    connection_count: int
    store: Store

    def get_band_index(self, name: str) -> int:
        names = [output.band.name for output in self.outputs]
        sensor_band = self.sensor.find_band(name) if self.sensor else None
        canonical_name = sensor_band.name if sensor_band else name
        return names.index(canonical_name) if canonical_name in names else super().get_band_index(name)

    def select_bands(self, bands: Sequence[int]) -> Layer:
        if len(set(bands)) < len(bands):
            return super().select_bands(bands)
        outputs = tuple(self.outputs[band] for band in bands)
        view = replace(
            self,
            bands=tuple(output.band for output in outputs),
            outputs=outputs,
            key=compute_digest([(output.band, self.keys_by_output[output]) for output in outputs]),
        )
        view.set_coarse_grids(grid for output in outputs for grid in self.coarse_grids_by_band[output.source_band])
        return view

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = create_missing_pixels(len(bands), window)
        pixels_by_layout: dict[BlockLayout, dict[CompositeBand, Pixels]] = {}
        for band, band_pixels in zip(bands, pixels, strict=True):
            output = self.outputs[band]
            pixels_by_layout.setdefault(self.layouts_by_output[output], {})[output] = band_pixels
        for layout, pixels_by_output in pixels_by_layout.items():
            for block in self._list_blocks(window, layout):
                overlap, strip = window.intersect(block), layout.get_strip(block, self.grid)
                slices = overlap.get_slices_in(window)
                targets = {output: band_pixels[slices] for output, band_pixels in pixels_by_output.items()}
                if uncached := self._copy_cached(block, overlap, targets):
                    with _lock_region(self.name, strip):
                        # Another thread may have composed the block meanwhile.
                        uncached = self._copy_cached(block, overlap, uncached)
                        # A wide window is a tile of a map or an export, which needs the adjacent blocks too.
                        blocks = self._list_blocks(strip, layout) if window.width >= layout.size else [block]
                        self._compose_blocks(blocks, overlap, uncached)
        return pixels

    def _list_blocks(self, window: Window, layout: BlockLayout) -> list[Window]:
        return list(filter(self.has_data, list_intersecting_blocks(window, layout.size, self.grid, layout.anchor)))

    def _copy_cached(
        self, block: Window, window: Window, targets: Mapping[CompositeBand, Pixels]
    ) -> dict[CompositeBand, Pixels]:
        """Fill `targets` from the store, and return those that are not cached."""
        rows, cols = window.get_slices_in(block)

        def copy_band(output: CompositeBand) -> bool:
            try:
                targets[output][:] = self._read_cached_rows(self._get_block_path(output, block), block, rows)[:, cols]
            except FileNotFoundError:
                return False
            return True

        cached_flags = map(copy_band, targets) if self.store.is_local else map_ordered(copy_band, targets)
        return {
            output: targets[output] for output, is_cached in zip(targets, cached_flags, strict=True) if not is_cached
        }

    def _read_cached_rows(self, path: str, block: Window, rows: slice) -> Pixels:
        if self.store.is_local:
            row_bytes = block.width * BLOCK_DTYPE.itemsize
            content = self.store.read_range(path, rows.start * row_bytes, (rows.stop - rows.start) * row_bytes)
            return np.frombuffer(content, BLOCK_DTYPE).reshape(-1, block.width)
        values = get_or_load_block(path, lambda: np.frombuffer(self.store.read(path), BLOCK_DTYPE))
        return values.reshape(block.shape)[rows]

    def _compose_blocks(
        self, blocks: Sequence[Window], window: Window, targets: Mapping[CompositeBand, Pixels]
    ) -> None:
        """Compose and cache `blocks`, which are in one row, and fill `targets` from their `window`."""
        intervals = dict.fromkeys(output.interval for output in targets)
        map_concurrently(partial(self._compose_interval, blocks, window, targets), intervals, MAX_CONCURRENT_INTERVALS)

    def _compose_interval(
        self, blocks: Sequence[Window], window: Window, targets: Mapping[CompositeBand, Pixels], interval: str
    ) -> None:
        region = compute_enclosing_window(blocks)
        days = [
            [scene for scene, footprint in day if footprint.intersects(region.box)]
            for day in self.days_by_interval[interval]
        ]
        composer = BlockComposer(days, region.to_geobox(self.grid), self.reader, self.connection_count)
        composites = composer.compose([output for output in targets if output.interval == interval])

        def save_band(composite: tuple[CompositeBand, Pixels]) -> None:
            output, values = composite
            for block in blocks:
                content = values[block.get_slices_in(region)].astype(BLOCK_DTYPE, copy=False).tobytes()
                self.store.write(self._get_block_path(output, block), content)
            targets[output][:] = values[window.get_slices_in(region)]

        # Uploads overlap with the next band's reads.
        list(map(save_band, composites) if self.store.is_local else map_ordered(save_band, composites, MAX_UPLOADS))

    def _get_block_path(self, output: CompositeBand, block: Window) -> str:
        return f"blocks/{self.keys_by_output[output]}/{block.row}_{block.col}.f32"


@contextmanager
def _lock_region(name: str, region: Window) -> Iterator[None]:
    """Hold the lock of `region`. A job that waits for it releases its worker slot, so that another one can start."""
    lock = _get_region_lock(name, region)
    if not lock.acquire(blocking=False):
        with release_slot_during_io():
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@cachetools.cached(weakref.WeakValueDictionary(), lock=threading.Lock())
def _get_region_lock(name: str, region: Window) -> threading.Lock:
    """Return the lock of `region` in the layer `name`. It is shared for as long as any thread references it."""
    return threading.Lock()
