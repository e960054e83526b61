"""A mosaic resampled to another grid. A pixel's value does not depend on the requested window.

Files are mosaicked before resampling, so tile boundaries leave no seams. Overviews are never read, because they
average nodata with valid values, and class codes with each other.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pyproj
import rasterio.crs
import rasterio.warp
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox

from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Pixels, create_missing_pixels
from quadrat.raster.longitudes import compute_longitude_offset, get_centre_longitude
from quadrat.sources.files.mosaic import Mosaic

MAX_SOURCE_VALUES = 2**23
MAX_BLOCK_SIZE = 256
KERNEL_RADIUS = {"bilinear": 1, "cubic": 2, "average": 0, "mode": 0}
# A centre on a pixel boundary belongs to the higher index, regardless of rounding errors.
PIXEL_EDGE_EPSILON = 1e-6


def transform_pixel_coordinates(
    cols: np.ndarray, rows: np.ndarray, grid: GeoBox, other: GeoBox
) -> tuple[np.ndarray, np.ndarray]:
    """Transform pixel coordinates of `grid` to those of `other`. They are infinite outside the domain of its CRS."""
    if grid.crs == other.crs:
        transform = ~other.transform * grid.transform
        if transform.b == transform.d == 0:
            return transform.a * cols + transform.c, transform.e * rows + transform.f
        return transform * (cols, rows)
    x, y = _get_transformer(grid.crs, other.crs).transform(*grid.transform * (cols, rows))
    if other.crs.geographic:
        x = x + compute_longitude_offset(x, get_centre_longitude(other))
    with np.errstate(invalid="ignore"):
        return ~other.transform * (x, y)


@cache
def _get_transformer(crs: CRS, other: CRS) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(crs.proj, other.proj, always_xy=True)


@dataclass(frozen=True, eq=False)
class ResampledMosaic:
    mosaic: Mosaic
    source_grid: GeoBox
    grid: GeoBox
    method: str
    scale_factors: tuple[float, float]
    """Source pixels per target pixel, along x and y."""
    band_count: int
    key: str

    def read(self, window: Window, bands: Sequence[int]) -> Pixels:
        if self.method == "nearest":
            return self._read_nearest(window, len(bands), partial(self.mosaic.read, bands=bands))
        pixels = create_missing_pixels(len(bands), window)
        for block in list_intersecting_blocks(window, self._block_size, self.grid):
            values = get_or_load_block((self.key, block, tuple(bands)), partial(self._warp, block, bands))
            intersection = window.intersect(block)
            pixels[:, *intersection.get_slices_in(window)] = values[:, *intersection.get_slices_in(block)]
        return pixels

    def compute_edge_distance(self, window: Window) -> np.ndarray:
        return np.nan_to_num(
            self._read_nearest(window, 1, lambda source_window: self.mosaic.compute_edge_distance(source_window)[None])[
                0
            ]
        )

    def _read_nearest(self, window: Window, band_count: int, read: Callable[[Window], Pixels]) -> Pixels:
        """Resample by nearest neighbour. Each centre is transformed exactly, so no fixed blocks are needed."""
        if (
            band_count * window.height * window.width * math.prod(self.scale_factors) > MAX_SOURCE_VALUES
            and max(window.shape) > 1
        ):
            axis = int(window.width > window.height)
            return np.concatenate(
                [self._read_nearest(half, band_count, read) for half in _split_window(window, axis)], axis + 1
            )
        centres = np.arange(window.width) + (window.col + 0.5), np.arange(window.height)[:, None] + (window.row + 0.5)
        cols, rows = (
            np.floor(np.clip(np.nan_to_num(coordinates, nan=-1), -1, size) + PIXEL_EDGE_EPSILON).astype(np.intp)
            for coordinates, size in zip(
                transform_pixel_coordinates(*centres, self.grid, self.source_grid),
                self.source_grid.shape.xy,
                strict=True,
            )
        )
        source_window = Window.from_bounds((cols.min(), rows.min(), cols.max() + 1, rows.max() + 1))
        values = read(source_window)
        if cols.ndim == 1:
            return values[:, rows[:, 0] - source_window.row].take(cols - source_window.col, axis=2)
        return values.reshape(band_count, -1).take(
            (rows - source_window.row) * source_window.width + (cols - source_window.col), axis=1
        )

    @cached_property
    def _block_size(self) -> int:
        side = math.sqrt(MAX_SOURCE_VALUES / 2 / self.band_count / max(math.prod(self.scale_factors), 1))
        return min(2 ** int(math.log2(max(side, 1))), MAX_BLOCK_SIZE)

    def _warp(self, block: Window, bands: Sequence[int]) -> Pixels:
        """Warp one fixed `block`, since GDAL's result depends on the window."""
        pixels = create_missing_pixels(len(bands), block)
        fractions = np.linspace(0, 1, 5)
        outline = block.col + fractions * block.width, block.row + fractions[:, None] * block.height
        cols, rows = (
            axis[np.isfinite(axis)] for axis in transform_pixel_coordinates(*outline, self.grid, self.source_grid)
        )
        if not cols.size:
            return pixels
        margin = 1 + math.ceil(KERNEL_RADIUS[self.method] * max(*self.scale_factors, 1))
        source_window = Window.from_bounds((cols.min(), rows.min(), cols.max(), rows.max())).pad(margin)
        values = self.mosaic.read(source_window, bands)
        nodata_mask = np.isnan(values).reshape(len(bands), -1)
        is_complete, is_partial = ~nodata_mask.any(axis=1), nodata_mask.any(axis=1) & ~nodata_mask.all(axis=1)
        # GDAL is faster without nodata, and rounds differently, so each band's path must not depend on other bands.
        for band_mask, nodata in ((is_complete, None), (is_partial, np.nan)):
            if band_mask.any():
                pixels[band_mask] = self._reproject(
                    values if band_mask.all() else values[band_mask], source_window, block, nodata
                )
        if KERNEL_RADIUS[self.method] and is_partial.any():
            # Interpolation would extend valid values into adjacent nodata pixels.
            nearest_values = self._read_nearest(block, len(bands), partial(self.mosaic.read, bands=bands))
            np.copyto(pixels, np.nan, where=np.isnan(nearest_values))
        return pixels

    def _reproject(self, values: Pixels, source_window: Window, block: Window, nodata: float | None) -> Pixels:
        return rasterio.warp.reproject(
            values,
            create_missing_pixels(len(values), block),
            src_transform=source_window.to_geobox(self.source_grid).transform,
            src_crs=_convert_to_gdal_crs(self.source_grid.crs),
            src_nodata=nodata,
            dst_transform=block.to_geobox(self.grid).transform,
            dst_crs=_convert_to_gdal_crs(self.grid.crs),
            dst_nodata=np.nan,
            resampling=rasterio.warp.Resampling[self.method],
            warp_mem_limit=1024,
            UNIFIED_SRC_NODATA="NO",
            XSCALE=1 / self.scale_factors[0],
            YSCALE=1 / self.scale_factors[1],
        )[0]


@cache
def _convert_to_gdal_crs(crs: CRS) -> rasterio.crs.CRS:
    return rasterio.crs.CRS.from_user_input(str(crs))


def _split_window(window: Window, axis: int) -> tuple[Window, Window]:
    half = window.shape[axis] // 2
    if axis == 0:
        return window._replace(height=half), window._replace(row=window.row + half, height=window.height - half)
    return window._replace(width=half), window._replace(col=window.col + half, width=window.width - half)
