"""LAS and LAZ tiles as one point cloud. Headers are read on opening, and points on demand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import laspy
import numpy as np
import pyproj
import shapely
from affine import Affine
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.core.errors import SourceError
from quadrat.execution.keys import compute_digest
from quadrat.sources.fingerprint import get_file_state
from quadrat.sources.las_crs import LasGeoreference, parse_georeference, read_declared_georeference
from quadrat.sources.las_file import open_las
from quadrat.storage.prefetch import map_hrefs
from quadrat.storage.redaction import redact_url

HEIGHT_BOUNDS_TOLERANCE = 10_000
"""Nothing depends on a header's z range, so only the extreme values that a corrupt LAZ decodes to are rejected."""
NOISE_CLASSES = (7, 18)
EXTRA_FIELDS = ("reflectance", "deviation")
"""The extra byte fields that are read, matched case-insensitively."""


@dataclass(frozen=True)
class PointCloudFile:
    href: str
    fingerprint: str
    point_count: int
    crs: CRS
    height_unit: float
    """In metres."""
    height_precision: float
    """In metres."""
    bounds: tuple[float, float, float, float]
    """West, south, east and north, in `crs`."""
    extra_fields: tuple[str, ...]

    @property
    def extent(self) -> Geometry:
        west, south, east, north = self.bounds
        # Collinear points still need a box with a nonzero area.
        min_size = 1e-4 / _get_unit_metres(self.crs)
        return Geometry(shapely.box(west, south, max(east, west + min_size), max(north, south + min_size)), self.crs)


@dataclass(frozen=True)
class PointCloud:
    name: str
    files: tuple[PointCloudFile, ...]

    @property
    def key(self) -> str:
        return compute_digest([(file.fingerprint, file.bounds, str(file.crs), file.height_unit) for file in self.files])

    @property
    def point_count(self) -> int:
        return sum(file.point_count for file in self.files)

    @property
    def crs(self) -> CRS:
        """The first file's CRS, or its UTM zone if that CRS is geographic."""
        first = self.files[0]
        return CRS.utm(first.extent) if first.crs.geographic else first.crs

    @property
    def extent(self) -> Geometry:
        """One box per file."""
        crs = self.crs
        return Geometry(shapely.union_all([file.extent.to_crs(crs).geom for file in self.files]), crs)

    @property
    def native_grid(self) -> GeoBox:
        return self.build_grid(1.0)

    @property
    def details(self) -> dict[str, Any]:
        return {
            "files": [redact_url(file.href) for file in self.files],
            "points": self.point_count,
            "crs": str(self.crs),
        }

    def build_grid(self, resolution: float) -> GeoBox:
        """Build a grid aligned to multiples of `resolution` (metres). A cell includes its west and north edges."""
        size = resolution / _get_unit_metres(self.crs)
        west, south, east, north = (round(edge / size, 6) for edge in self.extent.geom.bounds)
        left, top = math.floor(west), math.ceil(north)
        shape = max(top - math.floor(south), 1), math.floor(east) + 1 - left
        return GeoBox(shape, Affine(size, 0, left * size, 0, -size, top * size), self.crs)


class LidarReturns(NamedTuple):
    """Points in their file's horizontal CRS, with z in metres."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    intensity: np.ndarray
    return_number: np.ndarray
    classification: np.ndarray
    extra_fields: Mapping[str, np.ndarray]
    """The file's `extra_fields`, NaN where a point has no value."""


def open_point_cloud(
    name: str, hrefs: Sequence[str], crs: str | None = None, *, allow_local_crs: bool = False
) -> PointCloud:
    """Read the headers of `hrefs`. `crs` overrides the declared CRS.

    With `allow_local_crs`, files without a CRS keep their coordinates.
    """
    override = parse_georeference(crs or "", pyproj.CRS.from_user_input)
    if crs and override.crs is None:
        raise SourceError(
            f"'{name}' has crs '{crs}', which is not a projected or geographic CRS. Give one such as EPSG:32633."
        )
    files = tuple(
        file
        for file in map_hrefs(
            partial(_read_file_metadata, override=override, allow_local_crs=allow_local_crs), list(dict.fromkeys(hrefs))
        )
        if file is not None
    )
    if not files:
        raise SourceError(f"The files of '{name}' contain no points. Check the path.")
    local_files = [file for file in files if file.crs.proj.is_engineering]
    if 0 < len(local_files) < len(files):
        raise _build_missing_crs_error(local_files[0].href)
    return PointCloud(name, files)


def read_returns(file: PointCloudFile, start: int = 0, count: int | None = None) -> LidarReturns:
    """Read `count` points from index `start`, excluding those that the file marks as noise or withheld."""
    count = file.point_count - start if count is None else count
    with open_las(file.href) as las:
        header, points = las.reader.header, las.read_points(start, count)
    if len(points) < count:
        raise _build_truncation_error(file.href, start + len(points), file.point_count)
    classes = np.asarray(points.classification)
    noise = np.isin(classes, NOISE_CLASSES, kind="sort") | np.asarray(points.withheld, dtype=bool)
    selection = ~noise if noise.any() else slice(None)
    x, y, z = (
        _scale_coordinates(points[axis][selection], *scaling)
        for axis, *scaling in zip("XYZ", header.scales, header.offsets, strict=True)
    )
    _validate_bounds(file.href, header, (x, y, z))
    return LidarReturns(
        x=x,
        y=y,
        z=z * file.height_unit,
        intensity=points.intensity[selection],
        return_number=np.asarray(points.return_number)[selection],
        classification=classes[selection],
        extra_fields={
            name: _read_extra_field(points, field)[selection] for name, field in _find_extra_fields(header).items()
        },
    )


def _read_file_metadata(href: str, override: LasGeoreference, allow_local_crs: bool) -> PointCloudFile | None:
    state = get_file_state(href)
    with open_las(href) as las:
        header = las.reader.header
        if header.point_count == 0:
            return None
        if header.are_points_compressed:
            las.validate_chunk_table()
        elif state.size is not None:
            stored_count = max(state.size - header.offset_to_point_data, 0) // header.point_format.size
            if stored_count < header.point_count:
                raise _build_truncation_error(href, stored_count, header.point_count)
    declared = read_declared_georeference(header)
    resolved_crs = override.crs or declared.crs
    if resolved_crs is None and not allow_local_crs:
        raise _build_missing_crs_error(href)
    crs = CRS(
        resolved_crs or f'LOCAL_CS["Unknown",UNIT["unit",{declared.length_unit or 1}],AXIS["X",EAST],AXIS["Y",NORTH]]'
    )
    west, south, east, north = bounds = (*header.mins[:2].tolist(), *header.maxs[:2].tolist())
    if not (np.isfinite(bounds).all() and west <= east and south <= north):
        raise _build_bounds_error(href)
    if crs.geographic and max(abs(south), abs(north)) > 90:
        raise SourceError(
            f"{redact_url(href)} has coordinates too large for the degrees of {crs}. Set the source's crs."
        )
    height_unit = override.height_unit or declared.height_unit or (1.0 if crs.geographic else _get_unit_metres(crs))
    return PointCloudFile(
        href=href,
        fingerprint=state.fingerprint,
        point_count=header.point_count,
        crs=crs,
        height_unit=height_unit,
        height_precision=float(header.scales[2]) * height_unit,
        bounds=bounds,
        extra_fields=tuple(_find_extra_fields(header)),
    )


def _scale_coordinates(raw_values: np.ndarray, scale: float, offset: float) -> np.ndarray:
    """Add the integer multiple of `scale` in `offset` before scaling, so that a point has equal floats in any file."""
    steps = round(offset / scale)
    remainder = offset - steps * scale
    values = (raw_values + float(steps)) * scale
    return values + remainder if abs(remainder) > 1e-4 * scale else values


def _find_extra_fields(header: laspy.LasHeader) -> dict[str, Any]:
    by_name = {
        field.format_name().strip().lower(): field
        for record in header.vlrs.get("ExtraBytesVlr")[:1]
        for field in record.extra_bytes_structs
        if field.num_elements() == 1
    }
    return {name: by_name[name] for name in EXTRA_FIELDS if name in by_name}


def _read_extra_field(points: laspy.ScaleAwarePointRecord, field: Any) -> np.ndarray:
    values = np.array(points[field.format_name()], np.float32)
    if field.no_data is not None:
        values[points.array[field.format_name()] == field.no_data[0]] = np.nan
    return values


def _validate_bounds(href: str, header: laspy.LasHeader, coordinates: Sequence[np.ndarray]) -> None:
    """Raise if points lie outside the header's bounds: the grid is built from the headers, so they would be lost."""
    tolerances = (*(2 * header.scales[:2]), HEIGHT_BOUNDS_TOLERANCE)
    for values, low, high, tolerance in zip(coordinates, header.mins, header.maxs, tolerances, strict=True):
        if len(values) and max(low - values.min(), values.max() - high) > tolerance:
            raise _build_bounds_error(href)


def _get_unit_metres(crs: CRS) -> float:
    factor = crs.proj.axis_info[0].unit_conversion_factor
    return factor * 6_378_137 if crs.geographic else factor


def _build_missing_crs_error(href: str) -> SourceError:
    return SourceError(f"{redact_url(href)} has no CRS. Set one on the source, such as crs: EPSG:32633.")


def _build_truncation_error(href: str, actual_count: int, expected_count: int) -> SourceError:
    return SourceError(
        f"{redact_url(href)} is truncated: it has {actual_count:,} of {expected_count:,} points. Copy it again."
    )


def _build_bounds_error(href: str) -> SourceError:
    return SourceError(
        f"The bounds in the header of {redact_url(href)} do not cover its points, so one or the other is damaged. "
        "Export it again, or rewrite the header with `pdal translate` or `lasinfo -repair`."
    )
