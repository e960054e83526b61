"""The ellipsoidal area of pixels, in any CRS."""

import math
from functools import lru_cache

import numpy as np
import pyproj
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import SCALE_TOLERANCE, Window, compute_nominal_pixel_size_metres

# Pixel areas change slowly, so one value is computed per square cell of this many pixels a side.
AREA_CELL_SIZE = 16
AREA_UNITS_PER_PIXEL = 2**20
EQUATOR_METRES = 2 * math.pi * 6_378_137


def compute_pixel_area_units(grid: GeoBox, window: Window) -> NDArray[np.float64]:
    """Return each pixel's area in integer units of `compute_hectares_per_unit`, so sums are exact in any order."""
    rows = np.arange(window.row, window.row + window.height) // AREA_CELL_SIZE
    cols = np.arange(window.col, window.col + window.width) // AREA_CELL_SIZE
    col, row = np.meshgrid(np.arange(cols[0], cols[-1] + 1), np.arange(rows[0], rows[-1] + 1))
    x, y = grid.transform * ((col + 0.5) * AREA_CELL_SIZE, (row + 0.5) * AREA_CELL_SIZE)
    step = grid.transform
    # The scale of a cylindrical equal-area projection is 1 everywhere. Three corners give a parallelogram in it.
    to_equal_area = _create_equal_area_transformer(grid)
    start = np.array(to_equal_area.transform(x - (step.a + step.b) / 2, y - (step.d + step.e) / 2))
    along = np.array(to_equal_area.transform(x + (step.a - step.b) / 2, y + (step.d - step.e) / 2)) - start
    down = np.array(to_equal_area.transform(x - (step.a - step.b) / 2, y - (step.d - step.e) / 2)) - start
    # The x coordinate wraps around, and a pixel may lie on that discontinuity.
    for side in (along, down):
        side[0] -= EQUATOR_METRES * np.round(side[0] / EQUATOR_METRES)
    hectares = np.abs(along[0] * down[1] - along[1] * down[0]) / 10_000
    return np.rint(hectares / compute_hectares_per_unit(grid))[np.ix_(rows - rows[0], cols - cols[0])]


def compute_center_pixel_hectares(grid: GeoBox) -> float:
    return compute_pixel_area_units(
        grid, Window(grid.height // 2, grid.width // 2, 1, 1)
    ).item() * compute_hectares_per_unit(grid)


def compute_pixel_square_metres(grid: GeoBox) -> float:
    """Return the ellipsoidal area of the centre pixel, or its nominal area if that is within SCALE_TOLERANCE."""
    nominal_area = math.prod(compute_nominal_pixel_size_metres(grid))
    ellipsoidal_area = compute_center_pixel_hectares(grid) * 10_000
    return ellipsoidal_area if abs(ellipsoidal_area / nominal_area - 1) > SCALE_TOLERANCE else nominal_area


def compute_hectares_per_unit(grid: GeoBox) -> float:
    return math.prod(compute_nominal_pixel_size_metres(grid)) / 10_000 / AREA_UNITS_PER_PIXEL


@lru_cache(8)
def _create_equal_area_transformer(grid: GeoBox) -> pyproj.Transformer:
    meridian = round(grid.geographic_extent.centroid.coords[0][0])
    return pyproj.Transformer.from_crs(grid.crs.to_wkt(), f"+proj=cea +lon_0={meridian} +datum=WGS84", always_xy=True)
