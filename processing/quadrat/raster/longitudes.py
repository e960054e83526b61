"""Longitudes are periodic: 260 and -100 are one meridian, and a grid may extend past 180."""

import numpy as np
import shapely
import shapely.affinity
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

PERIOD = 360.0
MAX_SEGMENT_DEGREES = 90.0


def compute_longitude_offset(longitudes: np.ndarray | float, centre: np.ndarray | float) -> np.ndarray:
    """Return the multiple of 360 that brings each longitude within 180 of `centre`, or 0 if it is not finite."""
    periods = np.nan_to_num(np.subtract(centre, longitudes) / PERIOD, posinf=0, neginf=0)
    # The edges of a global grid, 180 degrees from its centre up to rounding, are not shifted.
    return PERIOD * np.round(periods * (1 - 1e-9))


def get_centre_longitude(grid: GeoBox) -> float:
    return (grid.transform * (grid.width / 2, grid.height / 2))[0]


def shift_longitude(grid: GeoBox, offset: float) -> GeoBox:
    return GeoBox(grid.shape, Affine.translation(offset, 0) * grid.transform, grid.crs) if offset else grid


def align_grid(grid: GeoBox, centre: float = 0.0) -> GeoBox:
    """Shift a geographic grid by a multiple of 360 degrees, to lie nearest to the longitude `centre`."""
    if not grid.crs.geographic:
        return grid
    return shift_longitude(grid, float(compute_longitude_offset(get_centre_longitude(grid), centre)))


def align_geometries[Shapes: (shapely.Geometry, np.ndarray)](geometries: Shapes, centre: float) -> Shapes:
    """Shift each geometry by a multiple of 360 degrees towards `centre`, unwrapping it across the antimeridian.

    A geometry is unwrapped if its vertices then span under 180 degrees, so a wider one needs intermediate vertices.
    """
    shapes = np.array(geometries, dtype=object, ndmin=1)
    points, indexes = shapely.get_coordinates(shapes, return_index=True)
    longitudes = points[:, 0]
    if not len(points) or np.abs(longitudes - centre).max() <= PERIOD / 4:
        return geometries
    _, starts, counts = np.unique(indexes, return_index=True, return_counts=True)

    def reduce_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        west, east = (function.reduceat(values, starts).repeat(counts) for function in (np.minimum, np.maximum))
        return (west + east) / 2, east - west

    with np.errstate(invalid="ignore"):
        unwrapped = longitudes + compute_longitude_offset(longitudes, longitudes[starts].repeat(counts))
        longitudes = np.where(reduce_range(unwrapped)[1] < PERIOD / 2, unwrapped, longitudes)
        points[:, 0] = longitudes + compute_longitude_offset(reduce_range(longitudes)[0], centre)
    shapes = shapely.set_coordinates(shapely.force_2d(shapes), points)
    return shapes if isinstance(geometries, np.ndarray) else shapes[0]


def repeat_within(geometry: shapely.Geometry, west: float, east: float) -> list[shapely.Geometry]:
    """Return the parts of the polygonal `geometry`, and of its copies 360 degrees away, from `west` to `east`."""
    strip = shapely.box(west, -PERIOD, east, PERIOD)
    copies = (shapely.affinity.translate(geometry, offset) for offset in (-PERIOD, 0, PERIOD))
    parts = shapely.get_parts([shapely.make_valid(copy) & strip for copy in copies])
    return list(parts[shapely.area(parts) > 0])


def normalize_longitudes(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return `geometry` within -180 to 180, split at the antimeridian, as GeoJSON and STAC require."""
    west, _, east, _ = geometry.bounds
    if not (west < -180 or east > 180):
        return geometry
    if not geometry.area:
        return align_geometries(geometry, 0.0)
    return shapely.union_all(repeat_within(geometry, -180, 180))


def compute_segment_length(extent: Geometry) -> float | str:
    """Return a `resolution` for `to_crs`. "auto" follows the area alone, and gives a sliver millions of vertices."""
    return max(extent.area**0.5 / 25, extent.geom.length / 10_000) if extent.area else "auto"


def compute_geojson_outline(extent: Geometry, resolution: float | str = "auto") -> shapely.Geometry:
    """Return `extent` in EPSG:4326, with normalised longitudes. `resolution` is the segment length before that."""
    if not extent.crs.geographic:
        resolution = compute_segment_length(extent) if resolution == "auto" else resolution
        return extent.to_crs("EPSG:4326", resolution=resolution, wrapdateline=True).geom
    return Geometry(normalize_longitudes(extent.geom), extent.crs).to_crs("EPSG:4326").geom
