"""The description of a raster to compress, and its division into levels and segments."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox
from rasterio.io import DatasetWriter

from quadrat.execution.keys import compute_digest
from quadrat.raster.cog import SMALL_BLOCK_SIZE, Palette, choose_block_size, is_sparse_raster, validate_geotiff_crs
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Band

WEB_TILE_SIZE = 256
MAX_SEGMENT_WIDTH = 4096
MAX_SEGMENT_BYTES = 32 * 2**20


class Segment(NamedTuple):
    """Consecutive blocks of one block row, which one job compresses. Level 0 is the full resolution."""

    level: int
    window: Window


@dataclass(frozen=True, eq=False)
class RasterSpec:
    key: str
    """The content key of the pixels that `read_pixels` returns."""
    grid: GeoBox
    bands: Sequence[Band]
    windows: Sequence[Window]
    """The disjoint windows that may have data."""
    read_pixels: Callable[[Window], np.ndarray]
    """Returns (band, row, column) pixels of `dtype` for any window of `grid`. It is pickled for workers."""
    dtype: str = "float32"
    nodata: float | None = np.nan
    """None is only for `compress_cube`."""
    palette: Palette | None = None
    """If set, the values are class codes, and overviews use the mode instead of the average."""
    tags: Mapping[str, str] = field(default_factory=dict)
    with_overviews: bool = True
    """False is for internal files, and also selects zstd."""
    zoom_level: int | None = None
    """Set if `grid` is aligned to the tiles of this level of the GoogleMapsCompatible tiling scheme."""
    has_mask: bool = False
    """Whether `read_pixels` returns masked arrays, for a mask band. Only `compress_cube` writes one."""
    write_metadata: Callable[[DatasetWriter], None] | None = None
    """Adds metadata, such as scales, to a dataset with the raster's bands."""

    def __post_init__(self) -> None:
        validate_geotiff_crs(self.grid.crs.to_wkt())

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the file omits its empty blocks and its overviews."""
        return self.zoom_level is None and is_sparse_raster(self.grid, self.windows, len(self.bands))

    @cached_property
    def block_size(self) -> int:
        if self.zoom_level is not None:
            return WEB_TILE_SIZE
        return SMALL_BLOCK_SIZE if self.is_sparse else choose_block_size(len(self.bands))

    @cached_property
    def level_shapes(self) -> list[tuple[int, int]]:
        """The (height, width) of the raster, then of each overview down to the one that fits in a block."""
        shapes = [(self.grid.height, self.grid.width)]
        while self.with_overviews and not self.is_sparse and max(shapes[-1]) > self.block_size:
            shapes.append((math.ceil(shapes[-1][0] / 2), math.ceil(shapes[-1][1] / 2)))
        return shapes

    @cached_property
    def _store_directory(self) -> str:
        encoding = self.dtype, self.nodata, bool(self.palette), self.with_overviews, self.is_sparse, self.block_size
        return f"rasters/{compute_digest(self.key, encoding)}"

    def get_segment_path(self, segment: Segment) -> str:
        return f"{self._store_directory}/{segment.level}_{'_'.join(map(str, segment.window))}.tif"

    def list_segments(self, level: int, within: Window | None = None) -> list[Segment]:
        """Return the segments of `level` in row-major order: all, or for a dense raster those that touch `within`."""
        if self.is_sparse:
            return self._list_sparse_segments()
        extent = Window(0, 0, *self.level_shapes[level])
        row, col, height, width = (within or extent).intersect(extent)
        return [
            Segment(level, Window(top, left, self.block_size, self._segment_width).intersect(extent))
            for top in range(row - row % self.block_size, row + height, self.block_size)
            for left in range(col - col % self._segment_width, col + width, self._segment_width)
        ]

    @cached_property
    def _segment_width(self) -> int:
        block_bytes = self.block_size**2 * len(self.bands) * np.dtype(self.dtype).itemsize
        # With a power of two, each overview segment has the same borders as two segments of the level below.
        block_count = 2 ** int(math.log2(max(MAX_SEGMENT_BYTES // block_bytes, 1)))
        return min(block_count * self.block_size, MAX_SEGMENT_WIDTH)

    def _list_sparse_segments(self) -> list[Segment]:
        """Return the segments that have data, each trimmed to its first and last such block."""
        blocks_by_segment: dict[tuple[int, int], set[Window]] = defaultdict(set)
        for window in self.windows:
            for block in list_intersecting_blocks(window, self.block_size, self.grid):
                blocks_by_segment[block.row, block.col // self._segment_width].add(block)
        spans = sorted((min(blocks), max(blocks)) for blocks in blocks_by_segment.values())
        return [Segment(0, first._replace(width=last.col + last.width - first.col)) for first, last in spans]
