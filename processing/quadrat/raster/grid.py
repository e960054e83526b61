"""Windows on a grid, and tiling. A grid is an odc-geo `GeoBox`."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from pyproj import Transformer

from quadrat.raster import longitudes

SCALE_TOLERANCE = 0.01
"""The maximum relative scale error of a survey projection, such as UTM or a national grid."""


class Window(NamedTuple):
    """A rectangle of pixels, which may extend beyond its grid."""

    row: int
    col: int
    height: int
    width: int

    @classmethod
    def from_grid(cls, grid: GeoBox) -> Window:
        """Return the window that covers `grid`."""
        return cls(0, 0, grid.height, grid.width)

    @classmethod
    def from_bounds(cls, bounds: tuple[float, float, float, float]) -> Window:
        """Return the pixels that intersect `bounds`: (left, top, right, bottom) in pixel coordinates."""
        left, top, right, bottom = bounds
        # Edges that miss a pixel border only by rounding must not add a row or a column.
        row, col = math.floor(top + 1e-6), math.floor(left + 1e-6)
        return cls(row, col, math.ceil(bottom - 1e-6) - row, math.ceil(right - 1e-6) - col)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def is_empty(self) -> bool:
        return self.height <= 0 or self.width <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        """The (rows, columns) slices into the full grid, for NumPy and rasterio."""
        return slice(self.row, self.row + self.height), slice(self.col, self.col + self.width)

    @property
    def box(self) -> shapely.Polygon:
        """The window as a polygon in (column, row) coordinates."""
        return shapely.box(self.col, self.row, self.col + self.width, self.row + self.height)

    def pad(self, halo: int) -> Window:
        return Window(self.row - halo, self.col - halo, self.height + 2 * halo, self.width + 2 * halo)

    def intersect(self, other: Window) -> Window:
        row, col = max(self.row, other.row), max(self.col, other.col)
        bottom = min(self.row + self.height, other.row + other.height)
        right = min(self.col + self.width, other.col + other.width)
        return Window(row, col, max(bottom - row, 0), max(right - col, 0))

    def get_slices_in(self, outer: Window) -> tuple[slice, slice]:
        """Return the (rows, columns) slices of this window in an array that covers `outer`."""
        row, col = self.row - outer.row, self.col - outer.col
        return slice(row, row + self.height), slice(col, col + self.width)

    def to_geobox(self, grid: GeoBox) -> GeoBox:
        """Return the part of `grid` that this window covers."""
        return GeoBox(self.shape, grid.transform * grid.transform.translation(self.col, self.row), grid.crs)


def list_intersecting_blocks(
    window: Window, size: int, grid: GeoBox, anchor: tuple[int, int] = (0, 0)
) -> Iterator[Window]:
    """Yield the square blocks that intersect `window`, clipped to `grid`. Blocks are aligned to the pixel `anchor`."""
    full_window = Window.from_grid(grid)
    clipped = window.intersect(full_window)
    if clipped.is_empty:
        return
    for row in range(clipped.row - (clipped.row - anchor[0]) % size, clipped.row + clipped.height, size):
        for col in range(clipped.col - (clipped.col - anchor[1]) % size, clipped.col + clipped.width, size):
            yield Window(row, col, size, size).intersect(full_window)


def list_tiles(grid: GeoBox, size: int, footprint: shapely.Geometry | None = None) -> list[Window]:
    """Return the blocks of `grid` in row-major order: all, or those that overlap `footprint` (pixel coordinates)."""
    if footprint is None:
        return list(list_intersecting_blocks(Window.from_grid(grid), size, grid))
    # Iterating over parts makes the cost proportional to the data, not to its bounding box.
    tiles: set[Window] = set()
    for part in _deduplicate_parts(footprint, size, grid):
        shapely.prepare(part)
        candidates = list_intersecting_blocks(Window.from_bounds(part.bounds), size, grid)
        tiles.update([block for block in candidates if block not in tiles and part.intersects(block.box)])
    return sorted(tiles)


def _deduplicate_parts(footprint: shapely.Geometry, size: int, grid: GeoBox) -> np.ndarray:
    """Return the parts of `footprint`, keeping only one of those that lie strictly inside the same block."""
    parts = shapely.get_parts(footprint)
    parts = parts[~shapely.is_empty(parts)]
    low, high = np.split(shapely.bounds(parts), 2, axis=1)
    block = low // size
    is_inner = ((block == high // size) & (low >= 0) & (high - low >= 1) & (high <= (grid.width, grid.height))).all(
        axis=1
    )
    return np.concatenate([parts[is_inner][np.unique(block[is_inner], axis=0, return_index=True)[1]], parts[~is_inner]])


def align_to_grid[Shapes: (shapely.Geometry, np.ndarray)](geometries: Shapes, grid: GeoBox) -> Shapes:
    """Express the longitudes of `geometries`, which are in the grid's CRS, in the range that the grid uses."""
    if not (grid.crs and grid.crs.geographic):
        return geometries
    return longitudes.align_geometries(geometries, longitudes.get_centre_longitude(grid))


def to_pixels(geometry: shapely.Geometry, grid: GeoBox) -> shapely.Geometry:
    """Transform `geometry`, or an array of geometries, from the grid's CRS to (column, row) coordinates."""
    geometry, transform = align_to_grid(geometry, grid), grid.transform
    to_pixel = np.linalg.inv([[transform.a, transform.b], [transform.d, transform.e]])

    def convert(points: np.ndarray) -> np.ndarray:
        x, y = points[:, 0] - transform.c, points[:, 1] - transform.f
        return np.column_stack([to_pixel[0, 0] * x + to_pixel[0, 1] * y, to_pixel[1, 0] * x + to_pixel[1, 1] * y])

    return shapely.transform(geometry, convert)


def project_footprint(extent: Geometry, grid: GeoBox) -> shapely.Geometry:
    """Transform `extent` from its CRS to the pixel coordinates of `grid`."""
    is_global = extent.crs.geographic and extent.geom.area > 0 and extent.boundingbox.span_x > longitudes.PERIOD / 2
    if is_global:
        extent = extent.segmented(longitudes.MAX_SEGMENT_DEGREES)
    if extent.crs != grid.crs:
        extent = extent.to_crs(grid.crs, resolution=longitudes.compute_segment_length(extent))
    footprint = shapely.make_valid(to_pixels(extent.geom, grid))
    if is_global and grid.crs.geographic and not footprint.covers(Window.from_grid(grid).box):
        # The grid may straddle the edge of a global extent.
        parts = longitudes.repeat_within(extent.geom, grid.boundingbox.left, grid.boundingbox.right)
        parts = [shapely.segmentize(part, longitudes.MAX_SEGMENT_DEGREES) for part in parts]
        return shapely.union_all([footprint, *(shapely.make_valid(to_pixels(part, grid)) for part in parts)])
    return footprint


@lru_cache(1024)
def compute_pixel_size_metres(grid: GeoBox) -> tuple[float, float]:
    """Return a pixel's geodesic (height, width), or its nominal size if that is within SCALE_TOLERANCE."""
    nominal_size = compute_nominal_pixel_size_metres(grid)
    if not grid.crs.projected:
        return nominal_size
    geodesic_size = _measure_geodesic_pixel_size(grid, create_wgs84_transformer(grid.crs).transform)
    is_distorted = (
        np.isfinite(geodesic_size).all() and np.abs(np.divide(geodesic_size, nominal_size) - 1).max() > SCALE_TOLERANCE
    )
    return geodesic_size if is_distorted else nominal_size


def compute_nominal_pixel_size_metres(grid: GeoBox) -> tuple[float, float]:
    """Return a pixel's (height, width), ignoring projection distortion. Degrees are converted at the grid's centre."""
    if grid.crs.geographic:
        return _measure_geodesic_pixel_size(grid, lambda x, y: (x, y))
    transform, unit = grid.transform, grid.crs.proj.axis_info[0].unit_conversion_factor
    return math.hypot(transform.b, transform.e) * unit, math.hypot(transform.a, transform.d) * unit


def _measure_geodesic_pixel_size(
    grid: GeoBox, to_degrees: Callable[[float, float], tuple[float, ...]]
) -> tuple[float, float]:
    transform, distance = grid.transform, grid.crs.proj.get_geod().inv
    x, y = transform * (grid.width / 2, grid.height / 2)
    centre, lower_neighbour, right_neighbour = (
        to_degrees(x, y),
        to_degrees(x + transform.b, y + transform.e),
        to_degrees(x + transform.a, y + transform.d),
    )
    return distance(*centre, *lower_neighbour)[2], distance(*centre, *right_neighbour)[2]


@lru_cache(64)
def create_wgs84_transformer(crs: CRS) -> Transformer:
    return Transformer.from_crs(crs.proj.to_2d(), "EPSG:4326", always_xy=True)
