"""Each pixel of the test rasters stores its own longitude, modulo 360, so the expected values need no reader."""

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from odc.geo.geom import box

import quadrat
from quadrat.graph.extent import build_grid
from quadrat.raster.grid import Window, project_footprint
from quadrat.raster.longitudes import compute_geojson_outline
from quadrat.recipe.extent import GridSettings
from quadrat.runs.history import compute_footprint
from testkit.rasters import make_array, make_grid, read_tiled, write_raster
from testkit.scenes import open_layer, write_asset, write_catalog, write_item
from tests.sources.files.support import open_file_layer, open_file_source


def make_geographic_grid(west, width, height=4, resolution=1):
    return make_grid(height, width, resolution, "EPSG:4326", (west, 52))


def compute_longitudes(grid):
    cols, rows = np.meshgrid(np.arange(grid.width) + 0.5, np.arange(grid.height) + 0.5)
    transformer = pyproj.Transformer.from_crs(grid.crs.proj, "EPSG:4326", always_xy=True)
    return transformer.transform(*grid.transform * (cols, rows))[0] % 360


def write_longitudes(path, grid):
    return write_raster(path, compute_longitudes(grid).astype("float32"), grid)


@pytest.mark.parametrize(
    ("source_west", "source_width", "target"),
    [
        (250, 20, make_geographic_grid(-105, 10)),
        (-110, 20, make_geographic_grid(255, 10)),
        (0, 360, make_geographic_grid(-5, 10)),
        (0, 360, make_geographic_grid(-180, 360)),
        (0, 360, make_geographic_grid(-5, 40, resolution=0.25)),
        (-180, 360, make_geographic_grid(175, 10)),
        (250, 20, make_grid(20, 20, 10_000, "EPSG:32614", (400_000, 5_700_000))),
        (0, 360, make_grid(20, 40, 10_000, "EPSG:32630", (500_000, 5_700_000))),
        (-180, 360, make_grid(20, 40, 10_000, "EPSG:32660", (500_000, 5_700_000))),
    ],
)
def test_a_file_is_read_in_any_longitude_range(tmp_path, source_west, source_width, target):
    path = write_longitudes(tmp_path / "longitudes.tif", make_geographic_grid(source_west, source_width))
    expected = compute_longitudes(target)
    np.testing.assert_array_equal(read_tiled(open_file_layer(path, target), 7)[0], np.floor(expected) + 0.5)
    interpolated = open_file_layer(path, target, resampling="bilinear").read(Window.from_grid(target))[0]
    assert np.isfinite(interpolated).all()
    # The stored values jump at 0, where interpolation rightly gives neither.
    is_continuous = np.abs(expected - 180) < 179.3
    np.testing.assert_allclose(interpolated[is_continuous], expected[is_continuous], atol=0.02)


def test_a_projected_file_is_read_on_a_grid_beyond_180(tmp_path):
    path = write_longitudes(tmp_path / "utm.tif", make_grid(60, 200, 2000, "EPSG:32660", (500_000, 5_800_000)))
    target = make_geographic_grid(179.5, 10, resolution=0.1)
    np.testing.assert_allclose(read_tiled(open_file_layer(path, target), 3)[0], compute_longitudes(target), atol=0.03)


def test_tiles_on_both_sides_of_the_antimeridian_are_neighbours(tmp_path):
    for west in (177, -180):
        write_longitudes(tmp_path / f"tile{west}.tif", make_geographic_grid(west, 3))
    layer = open_file_layer(tmp_path / "*.tif")
    assert layer.read(Window.from_grid(layer.grid))[0, 0].tolist() == [177.5, 178.5, 179.5, 180.5, 181.5, 182.5]


def test_an_area_selects_both_ends_of_a_global_raster(tmp_path):
    source = open_file_source(write_longitudes(tmp_path / "global.tif", make_geographic_grid(0, 360)))
    grid = build_grid(box(-2, 49, 2, 51, "EPSG:4326"), source.native_grid, GridSettings())
    assert tuple(grid.boundingbox) == (-2, 49, 2, 51)
    assert project_footprint(source.extent, grid).covers(Window.from_grid(grid).box)
    assert source.build_layer(grid).read(Window.from_grid(grid))[0, 0].tolist() == [358.5, 359.5, 0.5, 1.5]


@pytest.mark.parametrize("resampling", ["nearest", "bilinear"])
@pytest.mark.parametrize(("source_west", "target_west"), [(250, -105), (-110, 255)])
def test_a_catalogue_is_read_in_any_longitude_range(tmp_path, workspace, source_west, target_west, resampling):
    grid, target = make_geographic_grid(source_west, 20), make_geographic_grid(target_west, 10)
    values = compute_longitudes(grid)
    assets = {key: write_asset(tmp_path, "scene", key, values, grid, "float32") for key in ("east", "west")}
    write_item(tmp_path, "scene", "2024-06-01", assets, grid, collection="climate")
    layer = open_layer(write_catalog(tmp_path), workspace, target, collection="climate", resampling=resampling)
    np.testing.assert_allclose(layer.read(Window.from_grid(target))[0], compute_longitudes(target), atol=1e-3)


def test_zonal_stats_takes_arrays_and_polygons_in_any_longitude_range():
    grid = make_geographic_grid(0, 360)
    array = make_array(compute_longitudes(grid), grid)
    polygons = gpd.GeoSeries([shapely.box(west, 49, west + 2, 51) for west in (-100, 260, 10, 179, -3)], crs=4326)
    assert quadrat.zonal_stats(array, polygons, "mean").iloc[:, 0].tolist() == [261, 261, 11, 180, 358]
    across_greenwich = array.isel(longitude=np.arange(-5, 15))
    assert quadrat.zonal_stats(across_greenwich, polygons[[2, 4]], "mean").iloc[:, 0].tolist() == [11, 358]


def test_a_projected_polygon_across_the_antimeridian_stays_in_one_piece():
    grid = make_geographic_grid(170, 20)
    polygon = gpd.GeoSeries([shapely.box(179, 49, 181, 51)], crs=4326).to_crs(32660)
    assert quadrat.zonal_stats(make_array(compute_longitudes(grid), grid), polygon, "count").iloc[0, 0] == 4


def test_a_geojson_outline_lies_within_180_degrees():
    assert compute_geojson_outline(box(260, 0, 261, 1, "EPSG:4326")).equals(shapely.box(-100, 0, -99, 1))
    expected = shapely.box(179, 0, 180, 1) | shapely.box(-180, 0, -179, 1)
    assert compute_geojson_outline(box(179, 0, 181, 1, "EPSG:4326")).equals(expected)
    assert compute_footprint(make_grid(1, 2, 1, "EPSG:4326", (179, 1))).equals(expected)
