"""A raster reprojected to the tiles of the GoogleMapsCompatible tiling scheme."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.warp import calculate_default_transform, reproject

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window, list_intersecting_blocks, to_pixels
from quadrat.raster.stored_cog.spec import WEB_TILE_SIZE, RasterSpec

WEB_MERCATOR = "EPSG:3857"
ANTIMERIDIAN_MERCATOR = "+proj=webmerc +lon_0=180 +datum=WGS84"
HALF_WORLD_METRES = math.pi * 6_378_137
MAX_LATITUDE = math.degrees(math.atan(math.sinh(math.pi)))
WARP_BLOCK_SIZE = 1024
LATTICE_SIZE = 33
SOURCE_HALO, SOURCE_HALO_FRACTION = 2, 0.01
"""The halo covers the curvature between the points of the lattice."""


def reproject_to_web_mercator(source: RasterSpec) -> RasterSpec:
    """Return `source`, resampled by nearest neighbour at the first zoom level that is at least as fine."""
    grid, zoom_level = _compute_web_grid(source.grid)
    return replace(
        source,
        key=compute_digest(source.key, grid),
        grid=grid,
        windows=[Window.from_grid(grid)],
        read_pixels=partial(_read_reprojected, source, grid),
        zoom_level=zoom_level,
    )


def _compute_web_grid(source_grid: GeoBox) -> tuple[GeoBox, int]:
    """Return the grid of the entire tiles that cover `source_grid`, and its zoom level.

    A grid that crosses the antimeridian continues east of it.
    """
    left, bottom, right, top = source_grid.boundingbox
    height = source_grid.height
    if source_grid.crs.geographic:
        clipped_bottom, clipped_top = max(bottom, -MAX_LATITUDE), min(top, MAX_LATITUDE)
        height = max(round(height * (clipped_top - clipped_bottom) / (top - bottom)), 1)
        bottom, top = clipped_bottom, clipped_top
    (transform, width, height), (shifted_transform, *shifted_size) = (
        calculate_default_transform(source_grid.crs.to_wkt(), crs, source_grid.width, height, left, bottom, right, top)
        for crs in (WEB_MERCATOR, ANTIMERIDIAN_MERCATOR)
    )
    # In WEB_MERCATOR the bounds of such a grid span the world, which makes its pixels far larger.
    if crosses_antimeridian := shifted_transform.a < transform.a / 2:
        transform, (width, height) = Affine.translation(HALF_WORLD_METRES, 0) * shifted_transform, shifted_size
    zoom_level = max(math.ceil(math.log2(2 * HALF_WORLD_METRES / WEB_TILE_SIZE / transform.a) - 1e-8), 0)
    tile_metres = 2 * HALF_WORLD_METRES / 2**zoom_level
    to_world = Affine(tile_metres, 0, -HALF_WORLD_METRES, 0, -tile_metres, HALF_WORLD_METRES)
    to_tiles = ~to_world * transform
    tiles = Window.from_bounds((*to_tiles * (0, 0), *to_tiles * (width, height)))
    world = Window(0, 0, 2**zoom_level, 2**zoom_level * (2 if crosses_antimeridian else 1))
    # A grid entirely beyond MAX_LATITUDE gets the nearest row of tiles, because a TIFF cannot be empty.
    tiles = tiles._replace(row=min(max(tiles.row, 1 - tiles.height), world.height - 1)).intersect(world)
    transform = to_world * Affine.translation(tiles.col, tiles.row) * Affine.scale(1 / WEB_TILE_SIZE)
    return GeoBox((tiles.height * WEB_TILE_SIZE, tiles.width * WEB_TILE_SIZE), transform, WEB_MERCATOR), zoom_level


def _find_source_window(grid: GeoBox, source_grid: GeoBox) -> Window:
    """Return the pixels of `source_grid` under `grid`, parts of which may lie outside the domain of the source CRS."""
    lattice = np.meshgrid(np.linspace(0, grid.width, LATTICE_SIZE), np.linspace(0, grid.height, LATTICE_SIZE))
    points = np.reshape(grid.crs.transformer_to_crs(source_grid.crs)(*grid.transform * tuple(lattice)), (2, -1)).T
    if not len(points := points[np.isfinite(points).all(axis=1)]):
        return Window(0, 0, 0, 0)
    window = Window.from_bounds(tuple(shapely.total_bounds(to_pixels(shapely.points(points), source_grid))))
    halo = SOURCE_HALO + math.ceil(SOURCE_HALO_FRACTION * max(window.shape))
    return window.pad(halo).intersect(Window.from_grid(source_grid))


def _read_reprojected(source: RasterSpec, grid: GeoBox, window: Window) -> np.ndarray:
    pixels = np.full((len(source.bands), *window.shape), source.nodata, source.dtype)
    for block in list_intersecting_blocks(window, WARP_BLOCK_SIZE, grid):
        part_grid = (part := block.intersect(window)).to_geobox(grid)
        if (source_window := _find_source_window(part_grid, source.grid)).is_empty:
            continue
        pixels[:, *part.get_slices_in(window)] = reproject(
            source.read_pixels(source_window),
            np.empty((len(source.bands), *part.shape), source.dtype),
            src_transform=source_window.to_geobox(source.grid).transform,
            src_crs=source.grid.crs.to_wkt(),
            src_nodata=source.nodata,
            dst_transform=part_grid.transform,
            dst_crs=WEB_MERCATOR,
            dst_nodata=source.nodata,
        )[0]
    return pixels
