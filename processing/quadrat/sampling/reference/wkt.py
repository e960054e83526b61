"""Table columns that hold geometry as WKT, or as the EWKT and hexadecimal WKB that PostGIS exports."""

import re
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyproj.exceptions import CRSError

from quadrat.core.errors import ReferenceDataError
from quadrat.storage.tables import find_column, is_missing_value

WKT_COLUMNS = ("wkt", "geometry", "geom", "wkt geom")
GEOMETRY_START = re.compile(
    r"(?i)(SRID=\d+;)?(MULTI|CURVE|COMPOUND)?(POINT|LINESTRING|POLYGON|CURVE|SURFACE|CIRCULARSTRING)"
    r" ?Z?M? ?\(\s*[-\d(C]|010[1-6]0000[02][0-9A-F]{33}"
)
CURVE_TYPE = r"(?i)CURVE|CIRCULARSTRING|SURFACE"


def find_geometry_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns whose first value is a geometry, those with a conventional name first."""
    named_columns = [column for name in WKT_COLUMNS if (column := find_column(table, name))]
    return [
        column
        for column in dict.fromkeys([*named_columns, *table.columns])
        if GEOMETRY_START.match(next((text for text in table[column] if not is_missing_value(text)), ""))
    ]


def parse_geometries(texts: pd.Series, name: str) -> gpd.GeoSeries:
    """Return 2D geometries with curves linearised, in the CRS of their SRID if they have one."""
    parts = texts.str.extract(r"(?is)^(?:SRID=(\d+);)?(.*)$")
    bodies = parts[1].to_numpy(object)
    is_curve = parts[1].str.contains(CURVE_TYPE).to_numpy(bool)
    is_wkb = parts[1].str.fullmatch(r"(?i)[0-9A-F]{18,}").to_numpy(bool)
    is_linear = ~is_curve & ~is_wkb
    shapes = np.full(len(texts), None)
    shapes[is_linear] = shapely.from_wkt(bodies[is_linear], on_invalid="fix")
    shapes[is_wkb] = shapely.from_wkb(bodies[is_wkb], on_invalid="fix")
    if is_curve.any():
        shapes[is_curve] = _linearize_curves(bodies[is_curve])
    if (is_invalid := shapely.is_missing(shapes) & ~texts.map(is_missing_value)).any():
        raise ReferenceDataError(
            f"{name}, line {is_invalid.idxmax()}, column '{texts.name}' is not WKT. Correct the cell."
        )
    srids = {*parts[0].dropna().astype(int), *shapely.get_srid(shapes).tolist()} - {0, -1}
    if len(srids) > 1:
        raise ReferenceDataError(
            f"{name}, column '{texts.name}' mixes the SRIDs {sorted(srids)}. Export it in one CRS."
        )
    geometries = gpd.GeoSeries(shapely.force_2d(shapes), texts.index)
    try:
        return geometries.set_crs(srids.pop()) if srids else geometries
    except CRSError:
        # A custom SRID needs `crs`, as WKT without an SRID does.
        return geometries


def _linearize_curves(texts: np.ndarray) -> np.ndarray:
    """Shapely has no curves. pyogrio has GDAL linearise them, as it does for a GeoPackage's."""
    with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
        file = Path(directory, "curves.csv")
        pd.DataFrame({"WKT": texts, "row": range(len(texts))}).to_csv(file, index=False)
        return pyogrio.read_dataframe(file, columns=[], force_2d=True, on_invalid="fix").geometry.to_numpy()
