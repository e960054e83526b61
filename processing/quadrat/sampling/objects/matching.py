"""Which polygons of `objects.path` each plot labels."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from quadrat.sampling.objects.polygons import PolygonObjects, shrink_outlines
from quadrat.sampling.pixel_spans import Integers

MIN_OVERLAP_FRACTION = 0.5


class PlotMatches(NamedTuple):
    """One entry for each training row, ordered by plot."""

    plot: Integers
    objects: Integers | None
    """The index in the objects. A plot that is measured on its own outline has a distinct negative index."""
    shapes: gpd.GeoSeries
    """The geometries to measure."""


def match_plots(plots: gpd.GeoSeries, objects: PolygonObjects) -> PlotMatches:
    """Match each plot with the smallest object that contains most of it, or else with all that lie mostly inside it.

    A polygon without a match keeps its own outline. A point or a line without a match has no entry.
    """
    outlines = objects.outlines.to_numpy()
    shapes = plots.to_crs(objects.outlines.crs).to_numpy()
    shapes = np.where(np.isfinite(shapely.bounds(shapes)).all(axis=1), shapely.make_valid(shapes), np.array(None))
    candidate, plot = shapely.STRtree(shapes).query(outlines, "intersects")
    dimensions, object_areas = shapely.get_dimensions(shapes), shapely.area(outlines[candidate])
    overlaps = shapely.intersection(shapes[plot], outlines[candidate])
    plot_fractions = _measure_size(overlaps, dimensions[plot]) / _measure_size(shapes, dimensions)[plot]
    pairs = pd.DataFrame({"plot": plot, "object": candidate, "area": object_areas})
    containing = pairs[plot_fractions > MIN_OVERLAP_FRACTION].sort_values(["area", "object"]).drop_duplicates("plot")
    contained = pairs[
        (shapely.area(overlaps) > MIN_OVERLAP_FRACTION * object_areas) & ~np.isin(plot, containing["plot"])
    ]
    unmatched = np.setdiff1d(np.flatnonzero(dimensions == 2), [*containing["plot"], *contained["plot"]])
    plot, index = (
        np.concatenate([containing["plot"], contained["plot"], unmatched]),
        np.concatenate([containing["object"], contained["object"], -1 - unmatched]),
    )
    order = np.lexsort((index, plot))
    plot, index = plot[order], index[order]
    measured = shapes[plot]
    measured[index >= 0] = shrink_outlines(objects.outlines.iloc[index[index >= 0]], objects.buffer_metres).to_numpy()
    return PlotMatches(plot, index, gpd.GeoSeries(measured, crs=objects.outlines.crs))


def _measure_size(shapes: np.ndarray, dimensions: np.ndarray) -> np.ndarray:
    """Return the point count, length or area of each of `shapes`, for `dimensions` of 0, 1 or 2."""
    return np.choose(
        dimensions, [shapely.get_num_coordinates(shapes), shapely.length(shapes), shapely.area(shapes)], mode="clip"
    )
