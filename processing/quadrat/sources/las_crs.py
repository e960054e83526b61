"""Parse the CRS and height unit that a LAS header declares as GeoTIFF keys or as WKT."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import laspy
import numpy as np
import pyproj
import rasterio
from PIL import Image
from pyproj.database import get_units_map

WKT_RECORD_ID, GEO_KEY_DIRECTORY_TAG, GEO_DOUBLE_PARAMS_TAG, GEO_ASCII_PARAMS_TAG = 2112, 34735, 34736, 34737
LINEAR_UNIT_KEY, VERTICAL_UNIT_KEY = 3076, 4099


class LasGeoreference(NamedTuple):
    crs: pyproj.CRS | None = None
    """Horizontal only."""
    height_unit: float | None = None
    """In metres."""
    length_unit: float | None = None
    """In metres. Some files declare this but no CRS."""


def read_declared_georeference(header: laspy.LasHeader) -> LasGeoreference:
    """Read each field from the record that `header.global_encoding` marks as authoritative, or else from the other."""
    records = {
        record.record_id: bytes(record.record_data_bytes())
        for record in [*header.vlrs, *(header.evlrs or [])]
        if record.user_id == "LASF_Projection"
    }
    from_keys = _parse_geo_keys(
        *(records.get(tag, b"") for tag in (GEO_KEY_DIRECTORY_TAG, GEO_DOUBLE_PARAMS_TAG, GEO_ASCII_PARAMS_TAG))
    )
    from_wkt = parse_georeference(records.get(WKT_RECORD_ID, b"").decode(errors="replace").strip("\0 "))
    primary, fallback = (from_wkt, from_keys) if header.global_encoding.wkt else (from_keys, from_wkt)
    return LasGeoreference(
        primary.crs or fallback.crs, primary.height_unit or fallback.height_unit, from_keys.length_unit
    )


@lru_cache(64)
def parse_georeference(text: str, parse_crs: Callable[[str], pyproj.CRS] = pyproj.CRS.from_wkt) -> LasGeoreference:
    """Return the horizontal CRS of `text` (by EPSG code if it has one) and the unit of its vertical axis.

    Every field is None if `parse_crs` rejects `text`.
    """
    try:
        crs = parse_crs(text)
        height_unit = next((axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"), None)
        horizontal = crs.to_2d() if height_unit else crs
        horizontal = horizontal.source_crs if horizontal.is_bound else horizontal
        if not (horizontal.is_projected or horizontal.is_geographic):
            return LasGeoreference(None, height_unit)
        return LasGeoreference(
            pyproj.CRS.from_epsg(code) if (code := horizontal.to_epsg()) else horizontal, height_unit
        )
    except pyproj.exceptions.CRSError:
        return LasGeoreference()


@lru_cache(64)
def _parse_geo_keys(keys: bytes, double_params: bytes, ascii_params: bytes) -> LasGeoreference:
    """Parse the keys with GDAL, through a one-pixel TIFF. laspy reads only EPSG codes and ignores unit overrides."""
    directory = np.frombuffer(keys, "<u2", len(keys) // 8 * 4).reshape(-1, 4)
    if not (entries := [entry for entry in directory[1:].tolist() if entry[0]]):
        return LasGeoreference()
    tags = {
        GEO_KEY_DIRECTORY_TAG: (1, 1, 0, len(entries), *np.ravel(entries).tolist()),
        GEO_DOUBLE_PARAMS_TAG: tuple(np.frombuffer(double_params, "<f8", len(double_params) // 8).tolist()) or (0.0,),
        GEO_ASCII_PARAMS_TAG: ascii_params.rstrip(b"\0").replace(b"\0", b"|").decode("ascii", "replace"),
        33550: (1.0, 1.0, 0.0),  # Pixel scale.
        33922: (0.0, 0.0, 0.0, 1.0, 1.0, 0.0),  # Tie point.
    }
    tiff = io.BytesIO()
    Image.new("L", (1, 1)).save(tiff, "TIFF", tiffinfo=tags)
    with rasterio.Env(GTIFF_REPORT_COMPD_CS=True), rasterio.MemoryFile(tiff.getvalue()) as file, file.open() as image:
        georeference = parse_georeference(image.crs.to_wkt()) if image.crs else LasGeoreference()

    metres_by_unit_code = {unit.code: unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}
    units = {key: metres_by_unit_code.get(str(value)) for key, _, _, value in entries}
    return LasGeoreference(
        georeference.crs, units.get(VERTICAL_UNIT_KEY) or georeference.height_unit, units.get(LINEAR_UNIT_KEY)
    )
