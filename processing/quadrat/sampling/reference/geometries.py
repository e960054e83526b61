"""Repair of geometries, and buffering by ground distance."""

import geopandas as gpd
import numpy as np
import pyproj
import shapely

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_SELF_INTERSECTIONS
from quadrat.execution.keys import compute_digest

SEGMENT_BATCH_SIZE = 16
SCALE_TOLERANCE = 0.005
"""A projection that stretches distances by more than this, such as Web Mercator, is not used to measure them."""


def repair_geometries(geometries: gpd.GeoSeries) -> gpd.GeoSeries:
    """Return valid geometries, each of one dimension. A collapsed geometry is empty or None."""
    shapes = geometries.to_numpy().copy()
    invalid = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
    _validate_self_intersections(geometries[invalid])
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    for index in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        parts = shapely.get_parts(shapes[index])
        shapes[index] = shapely.union_all(parts[shapely.get_dimensions(parts) == shapely.get_dimensions(shapes[index])])
    return gpd.GeoSeries(shapes, geometries.index, geometries.crs)


def buffer_geometries(geometries: gpd.GeoSeries, metres: np.ndarray) -> gpd.GeoSeries:
    """Buffer each geometry by its ground distance in `metres`, in any CRS. A negative distance shrinks it."""
    shapes, crs = geometries.to_numpy().copy(), geometries.crs
    buffered_indices = np.flatnonzero((metres != 0) & np.isfinite(shapely.bounds(shapes)).all(axis=1))
    if not len(buffered_indices):
        return geometries
    lines = geometries.iloc[buffered_indices[shapely.get_dimensions(shapes[buffered_indices]) == 1]]
    _validate_self_intersections(lines[~lines.is_simple])
    corners = gpd.GeoSeries.from_xy(*shapely.bounds(shapes[buffered_indices]).T[:2], crs=crs).to_crs("EPSG:4326")
    longitude, latitude = corners.x.to_numpy(), corners.y.to_numpy()
    if _is_true_to_scale(crs, longitude, latitude):
        distances = metres[buffered_indices] / crs.axis_info[0].unit_conversion_factor
        shapes[buffered_indices] = gpd.GeoSeries(shapes[buffered_indices]).buffer(distances).to_numpy()
    else:
        zones = np.nan_to_num((longitude + 180) % 360 // 6).astype(int) + 1
        for zone in np.unique(zones):
            zone_indices = buffered_indices[zones == zone]
            in_utm = gpd.GeoSeries(shapes[zone_indices], crs=crs).to_crs(f"EPSG:{32600 + zone}")
            shapes[zone_indices] = in_utm.buffer(metres[zone_indices]).to_crs(crs).to_numpy()
    return gpd.GeoSeries(shapes, geometries.index, crs)


def reproject_for_geopackage(features: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Reproject to EPSG:4326 if the CRS is in feet and has no EPSG code: GDAL would label UTM in feet as metres."""
    crs = features.crs
    is_at_risk = crs and crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1 and not crs.to_epsg()
    return features.to_crs("EPSG:4326") if is_at_risk else features


def compute_geometry_key(shapes: gpd.GeoSeries) -> str:
    return compute_digest(shapes.crs.to_wkt(), b"".join(shape or b"-" for shape in shapes.to_wkb()))


def _validate_self_intersections(geometries: gpd.GeoSeries) -> None:
    """Limit the crossings: each costs repair and buffering time and memory, and n segments can have n²/2."""
    for feature, shape in geometries[geometries.count_coordinates() ** 2 > 2 * MAX_SELF_INTERSECTIONS].items():
        parts = shapely.get_parts(shapely.get_parts(shape))
        lines = np.concatenate([shapely.get_rings(parts), parts[shapely.get_dimensions(parts) == 1]])
        vertices, line_indices = shapely.get_coordinates(lines, return_index=True)
        is_segment = (np.diff(line_indices) == 0) & np.isfinite(np.diff(vertices, axis=0)).all(axis=1)
        segments = shapely.linestrings(np.stack([vertices[:-1], vertices[1:]], axis=1)[is_segment])
        tree, crossing_count = shapely.STRtree(segments), 0
        for start in range(0, len(segments), SEGMENT_BATCH_SIZE):
            batch_indices, other_indices = tree.query(segments[start : start + SEGMENT_BATCH_SIZE], "crosses")
            crossing_count += int(np.count_nonzero(other_indices > start + batch_indices))
            if crossing_count > MAX_SELF_INTERSECTIONS:
                raise LimitError(
                    f"Feature {feature} intersects itself more than the limit of {MAX_SELF_INTERSECTIONS:,} times. "
                    "Its vertices are probably out of order: redraw or delete it."
                )


def _is_true_to_scale(crs: pyproj.CRS, longitude: np.ndarray, latitude: np.ndarray) -> bool:
    if not crs.is_projected:
        return False
    factors = pyproj.Proj(crs).get_factors(longitude, latitude)
    return bool(np.abs(np.array([factors.tissot_semimajor, factors.tissot_semiminor]) - 1).max() <= SCALE_TOLERANCE)
