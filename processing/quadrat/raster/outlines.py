"""Polygons of labelled pixels, and their serialisation as arrays."""

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from quadrat.raster.grid import Window
from quadrat.storage.store import Arrays


def trace_outlines(labels: np.ndarray, window: Window) -> np.ndarray:
    """Return a polygon in grid pixel coordinates for each label in ascending order. Negative `labels` are omitted.

    `labels` covers `window`, and the pixels of each label must be 4-connected.
    """
    offset = Affine.translation(window.col, window.row)
    shapes = rasterio.features.shapes(labels.astype(np.int32), labels >= 0, transform=offset)
    polygons = [outline["coordinates"] for outline, _ in sorted(shapes, key=lambda shape: shape[1])]
    rings = [ring for polygon in polygons for ring in polygon]
    return deserialize_polygons(
        {
            "points": np.reshape([point for ring in rings for point in ring], (-1, 2)),
            "ring_offsets": np.cumsum([0, *map(len, rings)]),
            "polygon_offsets": np.cumsum([0, *map(len, polygons)]),
        }
    )


def transform_polygons(polygons: np.ndarray, transform: Affine) -> np.ndarray:
    return shapely.transform(polygons, lambda points: np.column_stack(transform * tuple(points.T)))


def serialize_polygons(polygons: np.ndarray) -> Arrays:
    """Return `polygons` in shapely's ragged array form."""
    rings = shapely.get_rings(polygons)
    return {
        "points": shapely.get_coordinates(rings),
        "ring_offsets": np.cumulative_sum(shapely.get_num_coordinates(rings), include_initial=True),
        "polygon_offsets": np.cumulative_sum(shapely.get_num_interior_rings(polygons) + 1, include_initial=True),
    }


def deserialize_polygons(arrays: Arrays) -> np.ndarray:
    offsets = arrays["ring_offsets"], arrays["polygon_offsets"]
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, arrays["points"], offsets)
