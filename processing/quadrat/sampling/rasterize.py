"""Rasterization of plots to pixel spans. It uses the coordinates of the full grid, so tiling cannot change it."""

from collections.abc import Callable
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import align_to_grid
from quadrat.sampling.pixel_spans import Integers, PixelSpans, expand_ranges

SUBPIXEL_STEPS = 2**24
"""Coordinates and coverage are integer multiples of 1/this pixel, so pixel borders and sums are exact."""
PLOT_BATCH_SIZE = 1000


class Edges(NamedTuple):
    """Line segments of outlines. `start` and `end` are shaped (2, n): columns, then rows."""

    plot: Integers
    start: np.ndarray
    end: np.ndarray

    def take(self, indices: np.ndarray) -> Edges:
        return Edges(self.plot[indices], self.start[:, indices], self.end[:, indices])


class PlotPixels(NamedTuple):
    spans: PixelSpans
    """Ordered by plot, row and column."""
    is_sliver: np.ndarray
    """For each plot, whether it is a polygon that contains no pixel center."""


def rasterize(geometries: gpd.GeoSeries, grid: GeoBox, weighting: str = "centre") -> PlotPixels:
    """Return the pixels of valid `geometries`. A span's `plot` is an index in `geometries`.

    A polygon gets the pixels whose centers it contains or, with `weighting="coverage"`, all that it overlaps. Points,
    lines and polygons that get no pixel in this way get the pixels that they touch.
    """
    shapes = (geometries if geometries.crs == grid.crs.proj else geometries.to_crs(grid.crs.proj)).to_numpy()
    batches = {
        first: _rasterize_batch(shapes[first : first + PLOT_BATCH_SIZE], grid, weighting)
        for first in range(0, max(len(shapes), 1), PLOT_BATCH_SIZE)
    }
    return PlotPixels(
        PixelSpans.concatenate([spans._replace(plot=spans.plot + first) for first, (spans, _) in batches.items()]),
        np.concatenate([batch.is_sliver for batch in batches.values()]),
    )


def _rasterize_batch(shapes: np.ndarray, grid: GeoBox, weighting: str) -> PlotPixels:
    # Reprojection gives infinity for coordinates outside the domain of the grid's CRS.
    shapes = np.where(np.isfinite(shapely.bounds(shapes)).all(axis=1), shapes, np.array(None))
    shapes = align_to_grid(shapes, grid)
    is_polygon = shapely.get_dimensions(shapes) == 2
    if weighting == "coverage":
        shapes = shapely.orient_polygons(shapes, exterior_cw=grid.transform.determinant < 0)
    edges, fill = _extract_edges(shapes, grid), _fill_by_coverage if weighting == "coverage" else _fill_by_center
    spans = fill(edges.take(is_polygon[edges.plot]), grid)
    unfilled = spans.count_pixels_per_plot(len(shapes)) == 0
    if unfilled.any():
        spans = PixelSpans.concatenate(
            [spans, _find_touched_pixels(edges.take(unfilled[edges.plot]), is_polygon, grid)]
        ).sort_by_plot()
    return PlotPixels(spans, unfilled & is_polygon)


def _extract_edges(shapes: np.ndarray, grid: GeoBox) -> Edges:
    """Return the segments of rings and lines in pixel coordinates. A point is a segment of zero length."""
    has_parts = shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT
    parts, plot = _explode_shapes(shapes, np.arange(len(shapes)), has_parts, shapely.get_parts)
    paths, plot = _explode_shapes(parts, plot, shapely.get_num_interior_rings(parts) > 0, shapely.get_rings)
    points, path = shapely.get_coordinates(paths, return_index=True)
    vertices = _snap_coordinates(np.array(~grid.transform * tuple(points.T)))
    continues = path == np.append(path[1:], -1)
    first = np.flatnonzero(continues | (shapely.get_dimensions(paths)[path] == 0))
    return Edges(plot[path[first]], vertices[:, first], vertices[:, first + continues[first]])


def _explode_shapes(
    shapes: np.ndarray, plot: Integers, split_mask: np.ndarray, split: Callable
) -> tuple[np.ndarray, Integers]:
    """Split only the shapes in `split_mask`, because creating geometry objects dominates the cost."""
    parts, parent_indices = split(shapes[split_mask], return_index=True)
    return np.concatenate([shapes[~split_mask], parts]), np.concatenate(
        [plot[~split_mask], plot[split_mask][parent_indices]]
    )


def _fill_by_center(edges: Edges, grid: GeoBox) -> PixelSpans:
    """Fill by scan lines through the pixel centers. A center on a shared border goes to only one of the polygons."""
    downward = edges.start[1] < edges.end[1]
    top, bottom = np.where(downward, edges.start, edges.end), np.where(downward, edges.end, edges.start)
    first, stop = (np.ceil(end[1] - 0.5).clip(0, grid.height).astype(np.int64) for end in (top, bottom))
    edge, row = expand_ranges(first, stop)
    delta_x, delta_y = bottom - top
    x = top[0][edge] + (row + 0.5 - top[1][edge]) * delta_x[edge] / delta_y[edge]
    col = np.floor(x + 0.5).clip(0, grid.width).astype(np.int64)
    crossings = np.sort(_encode_sort_keys(edges.plot[edge], row, col, grid))
    enter, length = crossings[::2], crossings[1::2] - crossings[::2]
    return PixelSpans.from_full_pixels(*_decode_sort_keys(enter[length > 0], grid), length[length > 0])


def _fill_by_coverage(edges: Edges, grid: GeoBox) -> PixelSpans:
    """Compute coverage as a cumulative sum along each row, to which each segment adds the signed area to its right."""
    segments, row, col = _split_at_pixel_borders(edges, grid)
    rise = np.rint((segments.start[1] - segments.end[1]) * SUBPIXEL_STEPS).astype(np.int64)
    cell_area = np.rint(rise * (col + 1 - (segments.start[0] + segments.end[0]) / 2).clip(0, 1)).astype(np.int64)
    sort_keys = np.concatenate(
        [_encode_sort_keys(segments.plot, row, column.clip(0, grid.width), grid) for column in (col, col + 1)]
    )
    order = np.argsort(sort_keys)
    sort_keys, coverage = sort_keys[order], np.cumsum(np.concatenate([cell_area, rise - cell_area])[order])[:-1]
    length = np.diff(sort_keys)
    valid_mask = (length > 0) & (coverage > 0)
    return PixelSpans(
        *_decode_sort_keys(sort_keys[:-1][valid_mask], grid),
        length[valid_mask],
        (coverage[valid_mask] / SUBPIXEL_STEPS).astype(np.float32),
    )


def _find_touched_pixels(edges: Edges, is_polygon: np.ndarray, grid: GeoBox) -> PixelSpans:
    """Return the pixels that outlines cross: all that a polygon overlaps, if it covers no pixel completely."""
    segments, row, col = _split_at_pixel_borders(edges, grid)
    middle = (segments.start + segments.end) / 2
    on_border = (middle == np.floor(middle)).any(axis=0)
    valid_mask = (col >= 0) & (col < grid.width) & ~(on_border & is_polygon[segments.plot])
    return PixelSpans.from_full_pixels(
        *_decode_sort_keys(np.unique(_encode_sort_keys(segments.plot, row, col, grid)[valid_mask]), grid)
    )


def _split_at_pixel_borders(edges: Edges, grid: GeoBox) -> tuple[Edges, Integers, Integers]:
    """Return `edges` split at pixel borders, with rows and columns. Outside the grid, the column is -1 or the width."""
    strips, _, row = _split_along_axis(edges, 1, grid.height)
    on_grid = (row >= 0) & (row < grid.height)
    segments, strip, col = _split_along_axis(strips.take(on_grid), 0, grid.width)
    return segments, row[on_grid][strip], col


def _split_along_axis(edges: Edges, axis: int, size: int) -> tuple[Edges, Integers, Integers]:
    """Split `edges` at the integers from 0 to `size` on `axis`. Return the segments, and each one's edge and cell."""
    low, high = np.sort([edges.start[axis], edges.end[axis]], axis=0)
    first = np.floor(low).clip(-1, size).astype(np.int64)
    stop = np.maximum(np.ceil(high).clip(0, size + 1).astype(np.int64), first + 1)
    edge, cell = expand_ranges(first, stop)
    unsplit = edges.take(edge)
    step = unsplit.end - unsplit.start

    def clip_to_cell(point: np.ndarray) -> np.ndarray:
        along = point[axis].clip(np.where(cell < 0, -np.inf, cell), np.where(cell == size, np.inf, cell + 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            moved = _snap_coordinates(unsplit.start + (along - unsplit.start[axis]) / step[axis] * step)
        moved[axis] = along
        return np.where(along == point[axis], point, moved)

    return Edges(unsplit.plot, clip_to_cell(unsplit.start), clip_to_cell(unsplit.end)), edge, cell


def _snap_coordinates(coordinates: np.ndarray) -> np.ndarray:
    return np.rint(coordinates * SUBPIXEL_STEPS) / SUBPIXEL_STEPS


def _encode_sort_keys(plot: Integers, row: Integers, col: Integers, grid: GeoBox) -> Integers:
    """Return one integer that sorts by plot, row and column. `col` may equal the grid's width."""
    return (plot * grid.height + row) * (grid.width + 1) + col


def _decode_sort_keys(sort_keys: Integers, grid: GeoBox) -> tuple[Integers, Integers, Integers]:
    line = sort_keys // (grid.width + 1)
    plot = line // grid.height
    return plot, line - plot * grid.height, sort_keys - line * (grid.width + 1)
