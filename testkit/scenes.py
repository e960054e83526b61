"""Write small scenes with Items in each provider's format, and open them as a catalogue source."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np

from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.dates import resolve_period
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sources.catalog import open_catalog
from testkit.rasters import make_grid, write_raster

GRID = make_grid(40, 48)
VEGETATION, SHADOW, CLOUD, SNOW = 4, 3, 9, 11
COLLECTION = "sentinel-2-l2a"


def write_item(directory, name, day, assets, grid=GRID, collection=COLLECTION, **properties):
    footprint = grid.extent.to_crs("EPSG:4326")
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "geometry": footprint.json,
        "bbox": list(footprint.boundingbox),
        "properties": {"datetime": day if "T" in day else f"{day}T10:00:00Z", **properties},
        "assets": assets,
        "links": [],
    }
    (directory / name).mkdir(parents=True, exist_ok=True)
    (directory / name / "item.json").write_text(json.dumps(item))
    return item


def write_asset(directory, name, key, values, grid=GRID, dtype="uint16", fields=None, **profile):
    (directory / name).mkdir(parents=True, exist_ok=True)
    shape = (*np.shape(values)[:-2], *grid.shape)
    write_raster(directory / name / f"{key}.tif", np.broadcast_to(values, shape).astype(dtype), grid, **profile)
    return {"href": f"{key}.tif", "type": "image/tiff; application=geotiff", "roles": ["data"], **(fields or {})}


def write_sentinel_scene(
    directory, day, red=400, nir=3000, scl=VEGETATION, grid=GRID, name=None, properties=None, **profile
):
    """Write a scene in Earth Search's format: the offset already applied, and the mask at twice the pixel size."""
    name = name or f"S2A_33UWT_{day[:10].replace('-', '')}_0_L2A"
    band_metadata = {"raster:bands": [{"nodata": 0, "scale": 0.0001, "offset": -0.1}]}
    assets = {
        key: write_asset(directory, name, key, values, grid, fields=band_metadata, nodata=0, **profile)
        for key, values in {"red": red, "nir": nir}.items()
    }
    assets["scl"] = write_asset(directory, name, "scl", scl, grid.zoom_out(2), "uint8", nodata=0, **profile)
    default_properties = {
        "platform": "sentinel-2a",
        "s2:processing_baseline": "05.09",
        "earthsearch:boa_offset_applied": True,
    }
    return write_item(directory, name, day, assets, grid, **default_properties | (properties or {}))


def write_landsat_scene(directory, day, red=8000, qa=21824, grid=GRID, name=None, **properties):
    """Write a scene in the USGS's format, which declares no scale or nodata."""
    name = name or f"LC08_L2SP_190024_{day[:10].replace('-', '')}_02_T1_SR"
    values = {"red": red, "nir08": 20000, "qa_pixel": qa, "qa": 8}
    assets = {key: write_asset(directory, name, key, band_values, grid) for key, band_values in values.items()}
    return write_item(directory, name, day, assets, grid, "landsat-c2l2-sr", **{"platform": "LANDSAT_8"} | properties)


def write_catalog(directory):
    """Write a static catalogue of the Items in `directory`, with one file per collection."""
    collections = {}
    for file in sorted(directory.glob("*/item.json")):
        link = {"rel": "item", "href": f"./{file.parent.name}/item.json"}
        collections.setdefault(json.loads(file.read_text())["collection"], []).append(link)
    for name, links in collections.items():
        (directory / f"{name}.json").write_text(json.dumps({"type": "Collection", "id": name, "links": links}))
    children = [{"rel": "child", "href": f"./{name}.json"} for name in collections]
    (directory / "catalog.json").write_text(json.dumps({"type": "Catalog", "id": "site", "links": children}))
    return directory / "catalog.json"


def rebase_asset_hrefs(item, base):
    """Return `item` with its assets under `base`/<id>/."""
    assets = {key: asset | {"href": f"{base}/{item['id']}/{asset['href']}"} for key, asset in item["assets"].items()}
    return item | {"assets": assets}


def open_source(catalog, workspace, area=GRID.extent, **settings):
    if "dates" in settings:
        settings["dates"] = str(resolve_period(settings["dates"], datetime(2030, 1, 1)))
    catalog = str(catalog) if isinstance(catalog, Path) else catalog
    return open_catalog("scenes", validate_settings(CatalogSettings, {"catalog": catalog, **settings}), area, workspace)


def open_layer(catalog, workspace, grid=GRID, **settings):
    return open_source(catalog, workspace, grid.extent, **settings).build_layer(grid)
