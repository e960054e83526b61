"""A run's STAC Item."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, time
from pathlib import PurePosixPath
from typing import Any

import pystac
import rasterio
import shapely.geometry
from odc.geo.geobox import GeoBox

from quadrat.change.files import CHANGE_STATUSES
from quadrat.inference.legend import MapClass
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.grid_serialization import build_projection_fields
from quadrat.recipe.dates import Period
from quadrat.runs import layout
from quadrat.runs.history import compute_footprint
from quadrat.storage.store import Store

PROJECTION_EXTENSION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
CLASSIFICATION_EXTENSION = "https://stac-extensions.github.io/classification/v2.0.0/schema.json"
MAP_EXTENSIONS = [
    CLASSIFICATION_EXTENSION,
    "https://stac-extensions.github.io/raster/v1.1.0/schema.json",
]
ASSET_TYPES = {
    ".tif": (pystac.MediaType.COG, "data"),
    ".gpkg": (pystac.MediaType.GEOPACKAGE, "data"),
    ".geojson": (pystac.MediaType.GEOJSON, "metadata"),
    ".json": (pystac.MediaType.JSON, "metadata"),
    ".yaml": ("application/yaml", "metadata"),
    ".csv": ("text/csv", "metadata"),
    ".html": (pystac.MediaType.HTML, "metadata"),
    ".png": (pystac.MediaType.PNG, "overview"),
}
"""The media type and role of each file extension that is listed."""
CODE_NAMES = {
    layout.APPLICABILITY_MAP: {0: "unlike_training", 1: "like_training"},
    layout.CHANGE_MAP: {status.code: status.label for status in CHANGE_STATUSES},
}


def build_run_item(
    run_id: str,
    staging: Store,
    grid: GeoBox,
    period: Period | None,
    legend: Sequence[MapClass],
    properties: Mapping[str, Any],
) -> pystac.Item:
    """Return an Item with an asset for each top-level file and each raster, keyed by its path without extension."""
    now = datetime.now(UTC).replace(microsecond=0)
    outline = compute_footprint(grid)
    item = pystac.Item(
        run_id,
        shapely.geometry.mapping(outline),
        list(outline.bounds),
        datetime=None if period else now,
        start_datetime=datetime.combine(period.start, time.min, UTC) if period else None,
        end_datetime=datetime.combine(period.end, time(23, 59, 59), UTC) if period else None,
        properties={
            "created": now.isoformat(),
            "quadrat:period": period and str(period),
            **build_projection_fields(grid),
            **properties,
        },
        stac_extensions=[PROJECTION_EXTENSION, *(MAP_EXTENSIONS if staging.exists(layout.CLASS_MAP) else ())],
    )
    for path in map(PurePosixPath, staging.list_names()):
        is_raster = path.suffix == ".tif"
        if path.suffix not in ASSET_TYPES or (len(path.parts) > 1 and not is_raster):
            continue
        key, (media_type, role) = str(path.with_suffix("")), ASSET_TYPES[path.suffix]
        fields = (
            _build_raster_fields(staging.get_href(str(path)), grid) | _build_class_fields(path.name, legend)
            if is_raster
            else {}
        )
        item.assets[str(path) if key in item.assets else key] = pystac.Asset(
            f"./{path}", media_type=media_type, roles=["visual" if key == "imagery" else role], extra_fields=fields
        )
    if not any("classification:classes" in asset.extra_fields for asset in item.assets.values()):
        item.stac_extensions = [uri for uri in item.stac_extensions if uri != CLASSIFICATION_EXTENSION]
    return item


def _build_raster_fields(href: str, run_grid: GeoBox) -> dict[str, Any]:
    """Return a raster's band fields, and its projection fields if its grid is not `run_grid`."""
    with rasterio.open(href) as raster:
        grid = GeoBox(raster.shape, raster.transform, raster.crs.to_wkt())
        band = {
            "data_type": raster.dtypes[0],
            "nodata": "nan" if math.isnan(raster.nodata) else int(raster.nodata),
            "spatial_resolution": round(min(compute_pixel_size_metres(grid)), 3),
        }
        if href.endswith((layout.AGREEMENT_MAP, layout.PROBABILITY_MAP)):
            band["unit"] = "percent"
        is_on_run_grid = (grid.shape, grid.transform) == (run_grid.shape, run_grid.transform)
        return {"raster:bands": [band] * raster.count} | ({} if is_on_run_grid else build_projection_fields(grid))


def _build_class_fields(file_name: str, legend: Sequence[MapClass]) -> dict[str, Any]:
    classes = [{"value": value, "name": name} for value, name in CODE_NAMES.get(file_name, {}).items()]
    if legend and file_name in (layout.CLASS_MAP, layout.WEB_MERCATOR_MAP):
        # The extension's `name` allows few characters, so the user's label is the title.
        classes = [
            {"value": code, "name": f"class_{code}", "title": label, "color_hint": color[1:].upper()}
            for code, label, color in legend
        ]
    return {"classification:classes": classes} if classes else {}
