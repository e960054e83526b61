"""Rasterization of polygons' predictions onto the pixels that their statistics come from."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.grid import Window, list_tiles, to_pixels
from quadrat.raster.tiles import MAP_NODATA, MapTiles, OutputLayers
from quadrat.sampling.objects.prediction import get_mapped_mask
from quadrat.sampling.pixel_spans import Integers, expand_ranges
from quadrat.sampling.rasterize import rasterize
from quadrat.sampling.reference.geometries import compute_geometry_key

TILE_SIZE = 512
POLYGON_BATCH_SIZE = 20_000


class _TileJob(NamedTuple):
    window: Window
    polygons: gpd.GeoSeries
    predictions: OutputLayers


def rasterize_predictions(
    polygons: gpd.GeoSeries, predictions: OutputLayers, grid: GeoBox, workspace: Workspace
) -> MapTiles:
    """Rasterize (band, polygon) `predictions` for `polygons` in any CRS.

    Where polygons overlap, the smaller is on top. A polygon without a class never covers one with a class.
    """
    indices_by_tile: dict[Window, list[Integers]] = {}
    for indices, shapes in iterate_polygons_on_grid(polygons, grid):
        tree, bounds = shapely.STRtree(shapes), shapely.total_bounds(shapes) + np.array([-1, -1, 1, 1])
        for tile in list_tiles(grid, TILE_SIZE, shapely.box(*bounds)):
            if len(touching := tree.query(tile.box, "intersects")):
                indices_by_tile.setdefault(tile, []).append(indices[np.sort(touching)])
    band_counts = {name: len(bands) for name, bands in predictions.items()}
    key = compute_digest(compute_geometry_key(polygons), predictions, grid)
    tiles = MapTiles(workspace.store, key, grid, TILE_SIZE, tuple(sorted(indices_by_tile)), band_counts)
    jobs = []
    for tile in tiles.list_missing_windows():
        indices = np.concatenate(indices_by_tile[tile])
        tile_predictions = {name: bands[:, indices] for name, bands in predictions.items()}
        jobs.append(_TileJob(tile, polygons.iloc[indices], tile_predictions))
    workspace.runner.map("Paint polygons", partial(_save_tile, tiles), jobs)
    return tiles


def iterate_polygons_on_grid(polygons: gpd.GeoSeries, grid: GeoBox) -> Iterator[tuple[Integers, np.ndarray]]:
    """Yield batches of the `polygons` that intersect `grid`: their indices, and their shapes in pixel coordinates."""
    for start in range(0, len(polygons), POLYGON_BATCH_SIZE):
        shapes = polygons.iloc[start : start + POLYGON_BATCH_SIZE].to_crs(grid.crs.proj).to_numpy()
        indices = np.flatnonzero(np.isfinite(shapely.bounds(shapes)).all(axis=1))
        shapes = to_pixels(shapes[indices], grid)
        if (on_grid := shapely.intersects(Window.from_grid(grid).box, shapes)).any():
            yield start + indices[on_grid], shapes[on_grid]


def _save_tile(tiles: MapTiles, job: _TileJob) -> None:
    window, polygons = job.window, job.polygons.to_crs(tiles.grid.crs.proj)
    spans, is_sliver = rasterize(polygons, tiles.grid)
    # A sliver has the pixels that it touches, except those whose center lies in another polygon.
    order = np.lexsort((-shapely.area(polygons.to_numpy()), ~is_sliver, get_mapped_mask(job.predictions)))
    spans = spans.take((spans.row >= window.row) & (spans.row < window.row + window.height))
    offsets = (spans.row - window.row) * window.width
    starts, stops = (
        offsets + (col - window.col).clip(0, window.width) for col in (spans.col, spans.col + spans.length)
    )
    span_index, pixel = expand_ranges(starts, stops)
    ranks = np.zeros(window.shape, np.int64)
    np.maximum.at(ranks.ravel(), pixel, np.argsort(order)[spans.plot[span_index]] + 1)
    layer_pixels = {
        name: np.pad(bands[:, order], ((0, 0), (1, 0)), constant_values=MAP_NODATA)[:, ranks]
        for name, bands in job.predictions.items()
    }
    tiles.save(window, layer_pixels)
