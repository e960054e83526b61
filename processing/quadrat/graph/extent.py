"""The run's area and grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from odc.geo import geom
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.core.errors import LimitError, RecipeError
from quadrat.core.formatting import format_number
from quadrat.core.limits import MAX_GRID_PIXELS
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window, compute_pixel_size_metres, project_footprint
from quadrat.raster.layer import Band, BandRequest, Layer, Pixels
from quadrat.raster.longitudes import align_grid
from quadrat.recipe.extent import Bounds, GridSettings
from quadrat.sampling.reference import read_area

METRES_PER_DEGREE = 111_320
# Points on the border of the reference's bounds need their pixel, and plots need their neighbouring pixels.
MARGIN_METRES = 60


def resolve_area(area: str | Bounds) -> Geometry:
    if isinstance(area, Bounds):
        box = geom.box(area.west, area.south, area.east, area.north, area.crs)
        return box.segmented(max(area.east - area.west, area.north - area.south) / 16)
    return read_area(area)


def compute_buffered_bounds(extent: Geometry, *other_extents: Geometry) -> Geometry:
    """Return a box around all the extents, in the CRS of the first."""
    for other in other_extents:
        extent |= other.to_crs(extent.crs, resolution=other.geom.length / 64)
    return extent.boundingbox.buffered(MARGIN_METRES / _compute_unit_metres(extent.crs, extent)).polygon


def build_grid(area: Geometry | None, native: GeoBox, settings: GridSettings) -> GeoBox:
    """Return the grid that covers `area` (default: `native`), aligned with `native` if the CRS is the same."""
    crs = CRS(settings.crs) if settings.crs else native.crs
    if crs != native.crs:
        size = settings.resolution or float(
            f"{min(compute_pixel_size_metres(native)) / _compute_unit_metres(crs, native.extent):.3g}"
        )
        base_grid = GeoBox((1, 1), Affine.scale(size, -size), crs)
    elif settings.resolution:
        size, corner = settings.resolution, native.boundingbox
        base_grid = GeoBox((1, 1), Affine(size, 0, corner.left, 0, -size, corner.top), crs)
    else:
        base_grid = native
    bounds = project_footprint(native.extent if area is None else area, base_grid).bounds
    if not all(map(math.isfinite, bounds)):
        raise RecipeError(f"The area is outside the domain of {crs}. Check the area's CRS, and grid.crs.")
    window = Window.from_bounds(bounds)
    if window.height * window.width > MAX_GRID_PIXELS:
        raise LimitError(
            f"The grid would be {window.width:,} x {window.height:,} pixels, over the limit of {MAX_GRID_PIXELS:,}. "
            "Check grid.resolution, which is in the CRS's unit, and the area."
        )
    if settings.resolution and crs.geographic and settings.resolution >= 1:
        raise RecipeError(
            f"grid.resolution {settings.resolution:g} would be in degrees, the unit of {crs}. "
            "For metres, give a projected grid.crs too."
        )
    return align_grid(window._replace(height=max(window.height, 1), width=max(window.width, 1)).to_geobox(base_grid))


def _compute_unit_metres(crs: CRS, extent: Geometry) -> float:
    """Return the ground distance in metres of one unit of `crs`, at the centroid of `extent`."""
    if crs.geographic:
        return METRES_PER_DEGREE
    return min(
        compute_pixel_size_metres(GeoBox((1, 1), Affine.translation(*extent.centroid.to_crs(crs).coords[0]), crs))
    )


@dataclass(eq=False, kw_only=True)
class NestedMask(Layer):
    """A mask that further restricts `inner`, if there is one."""

    inner: Layer | None

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [self.inner.request_all_bands()] if self.inner else []


@dataclass(eq=False, kw_only=True)
class AreaMask(NestedMask):
    """1 where a pixel's centre is in the footprint and `inner`, if there is one, is 1 too."""

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        mask_values = np.ones((1, *window.shape), np.float32) if self.inner is None else inputs[0].copy()
        clipped_footprint = shapely.clip_by_rect(self.footprint, *window.pad(1).box.bounds)
        transform = Affine.translation(window.col, window.row)
        mask_values[0, rasterio.features.geometry_mask([clipped_footprint], window.shape, transform)] = np.nan
        return mask_values


def restrict_mask_to_area(mask: Layer | None, area: Geometry, grid: GeoBox) -> Layer | None:
    """Return `mask` restricted to `area`, or `mask` itself if `area` covers `grid`."""
    footprint = project_footprint(area, grid)
    if footprint.covers(shapely.box(0.5, 0.5, grid.width - 0.5, grid.height - 0.5)):
        return mask
    key = compute_digest(footprint.wkb, grid, mask and mask.key)
    return AreaMask(name="mask", bands=(Band("valid"),), grid=grid, key=key, footprint=footprint, inner=mask)


def format_pixel_size(grid: GeoBox) -> str:
    height, width = compute_pixel_size_metres(grid)
    return " x ".join(dict.fromkeys(format_number(side, 3) for side in (width, height))) + " m"
