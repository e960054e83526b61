"""The JSON forms of a grid: the `grid` of run.json and of the cache, and the fields of STAC's projection extension."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from affine import Affine
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox

if TYPE_CHECKING:
    from rasterio.io import DatasetReader


def serialize_shape_and_transform(grid: GeoBox | DatasetReader, key_prefix: str = "") -> dict[str, Any]:
    """Return `shape` as (height, width) and `transform` as six affine coefficients."""
    return {f"{key_prefix}shape": list(grid.shape), f"{key_prefix}transform": list(grid.transform)[:6]}


def serialize_grid(grid: GeoBox, *, exact_crs: bool = False) -> dict[str, Any]:
    """Return `crs`, `shape` and `transform`. `crs` is an EPSG code if one matches, else WKT.

    `exact_crs` keeps the CRS as it was defined, so that the deserialized grid has the same content key.
    """
    crs = str(grid.crs) if exact_crs else build_crs_fields(grid.crs)["proj:code"] or grid.crs.wkt
    return {"crs": crs, **serialize_shape_and_transform(grid)}


def deserialize_grid(document: Mapping[str, Any]) -> GeoBox:
    """Invert `serialize_grid`. The values may be NumPy arrays."""
    return GeoBox(tuple(map(int, document["shape"])), Affine(*map(float, document["transform"])), str(document["crs"]))


def build_crs_fields(crs: CRS) -> dict[str, Any]:
    return {"proj:code": f"EPSG:{crs.epsg}"} if crs.epsg else {"proj:code": None, "proj:wkt2": crs.wkt}


def build_projection_fields(grid: GeoBox) -> dict[str, Any]:
    return serialize_shape_and_transform(grid, "proj:") | build_crs_fields(grid.crs)
