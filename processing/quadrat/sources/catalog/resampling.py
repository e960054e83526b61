"""Resample a patch of a scene's native pixels to a block of the run's grid."""

import math
import threading
from functools import lru_cache
from typing import NamedTuple

import cachetools
import numpy as np
import rasterio.warp
from affine import Affine
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox
from rasterio.enums import Resampling

from quadrat.execution.keys import compute_digest
from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window
from quadrat.raster.longitudes import compute_longitude_offset, get_centre_longitude
from quadrat.sources.files.resample import PIXEL_EDGE_EPSILON, transform_pixel_coordinates

PixelIndices = tuple[np.ndarray, np.ndarray]
"""Rows and columns that broadcast to a block's shape."""
MAX_SAMPLER_CACHE_BYTES = 64 * 2**20


class NearestSampler(NamedTuple):
    """Selects pixels from a patch of a source grid."""

    window: Window
    """The bounding window of the selected pixels, which the patch must cover exactly."""
    steps: tuple[tuple[np.ndarray, int | None], ...]
    """The `indices` and `axis` of each call of `numpy.take`. Empty if every pixel is selected once, in order."""

    @classmethod
    def from_indices(cls, indices: PixelIndices) -> NearestSampler:
        top, left = (int(values.min()) for values in indices)
        rows, cols = indices[0] - top, indices[1] - left
        window = Window(top, left, int(rows.max()) + 1, int(cols.max()) + 1)
        if rows.ndim == 2 and rows.shape[1] == 1 and cols.shape[0] == 1:
            steps = (cols[0], 1), (rows[:, 0], 0)
            return cls(window, tuple(step for step in steps if (np.diff(step[0]) != 1).any()))
        return cls(window, ((rows * window.width + cols, None),))

    def sample_patch(self, patch: np.ndarray) -> np.ndarray:
        for indices, axis in self.steps:
            patch = patch.take(indices, axis)
        return patch


def _count_sampler_bytes(sampler: NearestSampler) -> int:
    return 1024 + sum(indices.nbytes for indices, _ in sampler.steps)


@cachetools.cached(
    cachetools.LRUCache(MAX_SAMPLER_CACHE_BYTES, getsizeof=_count_sampler_bytes),
    # Hashing a GeoBox formats its CRS as WKT, which costs more than a small read.
    key=lambda *grids: tuple((*grid.shape, *grid.transform, str(grid.crs)) for grid in grids),
    condition=threading.Condition(),
)
def get_nearest_sampler(target: GeoBox, source: GeoBox) -> NearestSampler:
    """Return the sampler of `source` at the pixel centres of `target`. The dates of an MGRS tile share it."""
    return NearestSampler.from_indices(_compute_source_indices(target, source))


def _compute_source_indices(target: GeoBox, source: GeoBox) -> PixelIndices:
    """Return the indices of the `source` pixel under the centre of each `target` pixel."""
    cols, rows = np.arange(target.width)[None] + 0.5, np.arange(target.height)[:, None] + 0.5
    if target.crs == source.crs:
        return compute_indices_at(cols, rows, target, source)
    # Scenes differ in their grids but share a CRS, so the reprojection is cached by CRS.
    identity_grid = make_identity_grid(source.crs)
    x, y = get_or_load_block(
        compute_digest(target, identity_grid),
        lambda: np.array(transform_pixel_coordinates(cols, rows, target, identity_grid)),
    )
    return compute_indices_at(x, y, identity_grid, source)


def compute_indices_at(cols: np.ndarray, rows: np.ndarray, grid: GeoBox, source: GeoBox) -> PixelIndices:
    """Return the indices of the `source` pixel under each (`cols`, `rows`) coordinate of `grid`."""
    cols, rows = transform_pixel_coordinates(cols, rows, grid, source)
    if source.crs.geographic and source.axis_aligned:
        step, west = source.transform.a, source.transform.c
        cols = cols + compute_longitude_offset(west + cols * step, get_centre_longitude(source)) / step
    return np.floor(rows + PIXEL_EDGE_EPSILON).astype(np.int64), np.floor(cols + PIXEL_EDGE_EPSILON).astype(np.int64)


def make_identity_grid(crs: CRS) -> GeoBox:
    """Return the grid whose column and row coordinates equal x and y in `crs`."""
    return GeoBox((1, 1), Affine.identity(), crs)


@lru_cache(256)
def compute_kernel_margin(target: GeoBox, source: GeoBox) -> int:
    """Return the radius of the widest resampling kernel (cubic), in `source` pixels."""
    return 2 * math.ceil(compute_pixel_ratio(target, source)) + 2


def compute_pixel_ratio(target: GeoBox, source: GeoBox) -> float:
    """Return the width of a `target` pixel, in `source` pixels."""
    pixel = Window(target.height // 2, target.width // 2, 1, 1).to_geobox(target).extent
    return math.sqrt(pixel.to_crs(source.crs).area / abs(source.transform.determinant))


def interpolate_patch(patch: np.ndarray, source: GeoBox, target: GeoBox, method: str) -> np.ndarray:
    """Resample `patch` from `source` to `target` with `method`, ignoring NaN pixels."""
    values = np.full(tuple(target.shape), np.nan, np.float32)
    rasterio.warp.reproject(
        patch,
        values,
        src_transform=source.transform,
        src_crs=source.crs.wkt,
        src_nodata=np.nan,
        dst_transform=target.transform,
        dst_crs=target.crs.wkt,
        dst_nodata=np.nan,
        resampling=Resampling[method],
    )
    return values
