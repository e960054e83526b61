"""Segments as polygons."""

from collections.abc import Iterator
from functools import partial

import geopandas as gpd
import numpy as np

from quadrat.raster.outlines import deserialize_polygons, serialize_polygons, trace_outlines, transform_polygons
from quadrat.raster.pixel_area import compute_hectares_per_unit, compute_pixel_area_units
from quadrat.sampling.pixel_spans import expand_ranges
from quadrat.sampling.segmentation.segments import SegmentBlock, Segments
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Arrays


def iterate_segment_polygons(segments: Segments) -> Iterator[gpd.GeoDataFrame]:
    """Yield the `id`, `hectares` and polygon of the segments of each block of `segments.counts`. Ids start at 1."""
    first_id = 1
    for outlines in map_ordered(partial(get_or_trace_outlines, segments), list(segments.counts)):
        shapes = deserialize_polygons(outlines)
        columns = {"id": first_id + np.arange(len(shapes)), "hectares": outlines["hectares"]}
        yield gpd.GeoDataFrame(columns, geometry=shapes, crs=segments.grid.crs.proj)
        first_id += len(shapes)


def get_or_trace_outlines(segments: Segments, block: SegmentBlock) -> Arrays:
    path = segments.get_path(block, "outlines")
    return segments.store.get_or_compute_arrays(path, partial(_trace_outlines, segments, block))


def _trace_outlines(segments: Segments, block: SegmentBlock) -> Arrays:
    """Return the area of each segment of `block`, and its polygon in shapely's ragged array form."""
    spans, window, grid = segments.read_spans(block), block.window, segments.grid
    starts = (spans.row - window.row) * window.width + spans.col - window.col
    span_index, pixel = expand_ranges(starts, starts + spans.length)
    labels = np.full(window.shape, -1, np.int32)
    labels.ravel()[pixel] = spans.plot[span_index]
    area_units = np.bincount(spans.plot[span_index], compute_pixel_area_units(grid, window).ravel()[pixel])
    return {
        **serialize_polygons(transform_polygons(trace_outlines(labels, window), grid.transform)),
        "hectares": area_units * compute_hectares_per_unit(grid),
    }
