"""Distances in metres are ground distances, whatever the scale factor of the grid's projection."""

import math

import geopandas as gpd
import numpy as np
import pytest

import quadrat
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.pixel_area import compute_pixel_square_metres
from quadrat.recipe.loading import load_recipe
from quadrat.sampling.geopackage import write_geopackage
from quadrat.storage.store import open_store
from testkit.rasters import make_grid
from tests.sites import GRID, read_map, write_small_site

pytestmark = pytest.mark.integration


def test_web_mercator_pixel_size_decreases_with_latitude():
    northing = 6_378_137 * math.log(math.tan(math.radians(45 + 60 / 2)))
    assert compute_pixel_size_metres(make_grid(2, 2, 10, "EPSG:3857", (0, northing))) == pytest.approx(
        (5, 5), rel=0.005
    )
    assert compute_pixel_size_metres(GRID) == (10, 10)


def test_a_map_in_web_mercator_has_the_pixels_and_edges_of_one_in_utm(tmp_path):
    recipe = write_small_site(tmp_path, features={}, scenarios={"raw": ["img"]}, map={"minimum_mapping_unit": 20_000})
    runs = [quadrat.run(recipe, changes=changes) for changes in ({}, {"grid.crs": "EPSG:3857"})]
    utm, mercator = (open_store(run.folder).read_json("maps.json")["maps"][0] for run in runs)
    for total in ("pixels", "hectares", "edge_metres"):
        assert mercator[total] == pytest.approx(utm[total], rel=0.05)


@pytest.mark.parametrize("area", ["15, 52, 15.5, 52.5", [15, 52, 15.5, 52.5], np.array([15, 52, 15.5, 52.5])])
def test_area_accepts_a_string_or_numbers(tmp_path, area):
    box = load_recipe(write_small_site(tmp_path), area=area).area
    assert (box.west, box.south, box.east, box.north) == (15, 52, 15.5, 52.5)


def test_a_pixel_of_an_equal_area_projection_keeps_its_area_however_it_is_sheared():
    assert compute_pixel_square_metres(make_grid(2, 2, 10, "ESRI:54008", (8e6, 5e6))) == 100


def test_geopackage_coordinates_survive_a_crs_in_feet_without_an_epsg_code(tmp_path):
    feet = GRID.crs.proj.to_wkt("WKT1_GDAL").replace(',AUTHORITY["EPSG","32633"]', "")
    feet = feet.replace('"metre",1,AUTHORITY["EPSG","9001"]', '"foot",0.3048').replace("500000", str(500_000 / 0.3048))
    plot = gpd.GeoDataFrame(geometry=[GRID.extent.geom.centroid], crs=GRID.crs.proj)
    write_geopackage(plot.to_crs(feet), tmp_path / "plots.gpkg")
    assert gpd.read_file(tmp_path / "plots.gpkg").to_crs(plot.crs).distance(plot).item() < 0.01


def test_grid_accepts_a_compound_crs(tmp_path):
    recipe = write_small_site(tmp_path, features={}, scenarios={"raw": ["img"]}, grid={"crs": "EPSG:32633+5782"})
    assert read_map(quadrat.run(recipe)).shape == GRID.shape
