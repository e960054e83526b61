"""A run's files as other programs read them."""

import json
import shutil
import subprocess
from importlib.resources import files

import geopandas as gpd
import numpy as np
import pyproj
import pystac
import pytest
import rasterio
import rasterio.features
import shapely.geometry
from odc.geo.geobox import GeoBox
from pystac.validation import JsonSchemaSTACValidator

from quadrat.storage.store import open_store
from quadrat.workflows.item import build_run_item
from testkit.rasters import make_grid
from tests.report.runs import read_legend_by_code
from tests.sites import GRID, read_map
from tests.support import skip_or_fail


def assert_valid_stac(document):
    validator = JsonSchemaSTACValidator()
    for uri in document.get("stac_extensions", []):
        *_, name, version, _ = uri.split("/")
        schema = files("pystac.extensions") / "json-schema" / name / f"{version}.json"
        validator.schema_cache[uri] = json.loads(schema.read_bytes())
    object_type = pystac.STACObjectType(document["type"])
    schema_uris = validator.validate(
        document, object_type, document["stac_version"], document.get("stac_extensions", [])
    )
    assert len(schema_uris) == 1 + len(document.get("stac_extensions", []))


def test_the_catalogue_is_valid_with_its_extensions(published):
    item = json.loads((published / "item.json").read_bytes())
    assert {uri.split("/")[3] for uri in item["stac_extensions"]} == {"classification", "projection", "raster"}
    for file in (published / "item.json", published.parent / "collection.json", published.parents[1] / "catalog.json"):
        assert_valid_stac(json.loads(file.read_bytes()))
    item["assets"]["map"]["classification:classes"][0]["color_hint"] = "green"
    with pytest.raises(pystac.STACValidationError):
        assert_valid_stac(item)


def test_the_item_says_where_each_raster_lies_and_what_it_holds(published):
    (item,) = pystac.Catalog.from_file(published.parents[1] / "catalog.json").get_items(recursive=True)
    assert item.properties["proj:code"] == "EPSG:32633"
    assert "proj:wkt2" not in item.properties
    rasters = item.get_assets(media_type=pystac.MediaType.COG)
    assert {"map", "map-3857", "agreement", "probabilities", "imagery"} < set(rasters)
    for asset in rasters.values():
        with rasterio.open(asset.get_absolute_href()) as raster:
            projection = asset.ext.proj
            assert (projection.epsg, tuple(projection.shape)) == (raster.crs.to_epsg(), raster.shape)
            assert projection.transform == list(raster.transform)[:6]
            assert [band.nodata for band in asset.ext.raster.bands] == list(raster.nodatavals)
    classes = {
        class_entry["value"]: class_entry["title"]
        for class_entry in rasters["map"].extra_fields["classification:classes"]
    }
    assert classes == {code: entry["label"] for code, entry in read_legend_by_code(published).items()}


@pytest.mark.parametrize(
    ("grid", "parts"),
    [
        (make_grid(50, 50, crs="+proj=laea +lat_0=47 +lon_0=9 +datum=WGS84", corner=(0, 0)), 1),
        (make_grid(50, 50, 0.001, "EPSG:4326", (-55, -3)), 1),
        (make_grid(500, 500, 100, "EPSG:32760", (800_000, 8_150_000)), 2),
    ],
    ids=["no code", "degrees", "across the antimeridian"],
)
def test_an_item_without_a_map_is_valid_in_any_crs(tmp_path, grid: GeoBox, parts):
    staging = open_store(tmp_path)
    staging.write_json("accuracy.json", {})
    item = json.loads(json.dumps(build_run_item("run", staging, grid, None, [], {}).to_dict(include_self_link=False)))
    assert_valid_stac(item)
    assert pyproj.CRS(item["properties"]["proj:code"] or item["properties"]["proj:wkt2"]) == grid.crs.proj
    outline = shapely.geometry.shape(item["geometry"])
    assert shapely.get_num_geometries(outline) == parts
    assert outline.contains(grid.extent.centroid.to_crs("EPSG:4326").geom)
    assert outline.area < 1


@pytest.mark.parametrize("name", ["map.tif", "map-3857.tif"])
def test_gdal_reads_class_names_and_colours(published, name):
    """QGIS builds its legend from these two."""
    gdalinfo = shutil.which("gdalinfo") or skip_or_fail("gdalinfo")
    report = subprocess.run([gdalinfo, "-json", published / name], capture_output=True, check=True)
    (band,) = json.loads(report.stdout)["bands"]
    assert (band["colorInterpretation"], band["noDataValue"]) == ("Palette", 0)
    assert band["colorTable"]["count"] == 1 + len(read_legend_by_code(published))
    for code, entry in read_legend_by_code(published).items():
        assert band["categories"][code] == entry["label"]
        assert bytes(band["colorTable"]["entries"][code]).hex() == entry["color"][1:] + "ff"


def test_the_web_mercator_copy_has_the_maps_class_at_each_pixel_centre(published):
    rows, cols = np.random.default_rng(0).integers(0, GRID.shape, (2000, 2)).T
    to_mercator = pyproj.Transformer.from_crs(GRID.crs.proj, "EPSG:3857", always_xy=True).transform
    coordinates = to_mercator(*(GRID.transform * (cols + 0.5, rows + 0.5)))
    with rasterio.open(published / "map-3857.tif") as copy, rasterio.open(published / "map.tif") as original:
        assert (copy.crs.to_epsg(), copy.count, copy.nodata) == (3857, 1, 0)
        assert copy.colormap(1) == original.colormap(1)
        actual = copy.read(1)[rasterio.transform.rowcol(copy.transform, *coordinates)]
    assert (actual == read_map(published)[rows, cols]).all()


def test_the_patches_burn_back_into_the_map(published):
    patches = gpd.read_file(published / "patches.gpkg")
    burnt = rasterio.features.rasterize(
        zip(patches.geometry, patches["code"], strict=True), GRID.shape, transform=GRID.transform
    )
    assert (burnt == read_map(published)).all()
    assert patches.crs.to_epsg() == 32633
    by_label = patches.groupby("label")["hectares"].agg(["size", "sum"])
    for row in json.loads((published / "maps.json").read_bytes())["maps"][0]["classes"]:
        assert by_label.loc[row["label"]].tolist() == [row["patches"], pytest.approx(row["hectares"], rel=1e-4)]


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_titiler_serves_tiles_in_the_classes_colours(published):
    try:
        from fastapi import FastAPI
        from fastapi.testclient import TestClient
        from morecantile import tms
        from titiler.core.factory import TilerFactory
    except ImportError:
        skip_or_fail("titiler-core")
    app = FastAPI()
    app.include_router(TilerFactory().router)
    client, source, legend = TestClient(app), {"url": str(published / "map.tif")}, read_legend_by_code(published)
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(*(GRID.transform * (100.5, 60.5)))
    assert client.get(f"/point/{lon},{lat}", params=source).json()["values"] == [read_map(published)[60, 100]]
    x, y, zoom = tms.get("WebMercatorQuad").tile(lon, lat, 14)
    answer = client.get(f"/tiles/WebMercatorQuad/{zoom}/{x}/{y}.png", params=source)
    with rasterio.MemoryFile(answer.content) as file, file.open() as tile:
        pixels = tile.read().reshape(4, -1).T
    colors = {"#" + bytes(color[:3]).hex() for color in np.unique(pixels[pixels[:, 3] > 0], axis=0)}
    assert colors == {entry["color"] for entry in legend.values()}
