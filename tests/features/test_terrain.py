import math
import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import rioxarray
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from odc.geo.geobox import GeoBox
from pyproj import CRS, Geod, Transformer
from scipy.ndimage import gaussian_filter

import quadrat
from quadrat.core.errors import FeatureError, LimitError, RecipeError
from quadrat.execution.runner import create_temporary_workspace
from quadrat.features.context import FeatureContext
from quadrat.features.terrain.insolation import compute_solar_position
from quadrat.features.terrain.layer import build_terrain_layer
from quadrat.features.unbounded import stored
from quadrat.raster.arrays import convert_xarray_to_layer
from quadrat.raster.grid import Window
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.terrain import TerrainSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sources.files import open_files
from testkit.rasters import make_array, make_grid, make_layer, read_tiled, write_raster
from testkit.saga import read_saga, run_saga
from tests.features import saga_terrain
from tests.support import skip_or_fail

WETNESS = ["modified_catchment_area", "twi"]


def compute_terrain(layer, workspace, block_sizes=stored.BLOCK_SIZES, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "BLOCK_SIZES", block_sizes)
        context = FeatureContext("topo", layer.grid, workspace, {layer.name: layer})
        return build_terrain_layer(TerrainSettings(**{"of": layer.name} | options), context)


def make_hills(shape, seed=0):
    return (300 + 150 * gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)).astype(np.float32)


def compute_differences(actual, saga):
    """Return absolute differences by band, as ratios for catchment areas and as angles for aspects."""
    results = {}
    for name, expected in saga.items():
        assert_array_equal(np.isnan(actual[name]), np.isnan(expected), err_msg=name)
        results[name] = np.nan_to_num(np.abs(actual[name].values - expected))
    results["aspect"] = np.minimum(results["aspect"], 360 - results["aspect"])
    results["modified_catchment_area"] /= np.nan_to_num(saga["modified_catchment_area"], nan=1)
    return results


def assert_agrees_with_saga(results, inside=...):
    for name in ("slope", "aspect", "tpi", *WETNESS):
        assert results[name].max() < 1e-4, name
    for name in ("mrvbf", "mrrtf"):
        assert results[name][inside].max() < 1e-3, name
    assert results["diffuse_insolation"].max() < 0.003
    # Shadow tracing differs from SAGA's, so a pixel may differ by one solar position.
    for name in ("direct_insolation", "total_insolation"):
        assert results[name].mean() < 0.02, name
    assert results["insolation_duration"].mean() < 0.15


def test_agrees_with_saga_on_a_synthetic_landscape():
    dem = make_array(saga_terrain.make_terrain(), saga_terrain.GRID)
    actual = quadrat.terrain(dem, latitude=saga_terrain.LATITUDE, insolation_start=saga_terrain.DAY)
    with np.load(saga_terrain.EXPECTED_PATH) as saga:
        assert set(actual) == set(saga)
        assert_agrees_with_saga(compute_differences(actual, saga))


@pytest.mark.integration
def test_agrees_with_saga_on_lanjaron(data, tmp_path):
    if not shutil.which("saga_cmd"):
        skip_or_fail("SAGA")
    file = data / "lanjaron_corine/mdt.tif"
    # Before noon SAGA takes the sun of the day before, which makes no difference at a solstice.
    run_saga(file, tmp_path, latitude=36.958, day="2021-06-21")
    # The file's CRS puts northing first, and the latitude has to come from it.
    actual = quadrat.terrain(rioxarray.open_rasterio(file), insolation_start="2021-06-21")
    assert_agrees_with_saga(compute_differences(actual, read_saga(tmp_path)), inside=np.s_[20:-20, 20:-20])


@pytest.mark.integration
def test_lanjaron_is_the_same_for_any_blocks_and_tiles(data, workspace):
    layer = convert_xarray_to_layer(rioxarray.open_rasterio(data / "lanjaron_corine/mdt.tif"))
    assert_array_equal(
        read_tiled(compute_terrain(layer, workspace, (100,)), 173), compute_terrain(layer, workspace).read()
    )


def test_every_band_is_the_same_for_any_blocks_and_tiles(workspace):
    layer = make_layer(saga_terrain.make_terrain(), grid=make_grid(40, 46, 0.0003, "EPSG:4326", (15, 52)))
    untiled = compute_terrain(layer, workspace).read()
    assert_array_equal(read_tiled(compute_terrain(layer, workspace, (16,)), 27), untiled)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), holes=st.sampled_from([0, 0.2]), decimals=st.sampled_from([-1, 3]))
def test_flow_accumulation_is_exact_across_blocks(seed, holes, decimals):
    heights = make_hills((19, 23), seed).round(decimals)
    heights[np.random.default_rng(seed).random(heights.shape) < holes] = np.nan
    with create_temporary_workspace() as workspace:
        untiled, blocked = (
            compute_terrain(make_layer(heights), workspace, (size,), names=WETNESS).read() for size in (64, 9)
        )
    assert_array_equal(blocked, untiled)
    assert_array_equal(np.isfinite(untiled[1]), np.isfinite(heights))


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (9, 8)])
def test_level_ground_has_every_band_but_aspect(shape):
    level = quadrat.terrain(make_array(np.full(shape, 12.0)))
    assert level.aspect.isnull().all()
    assert np.isfinite(level.drop_vars("aspect").to_dataarray()).all()
    assert_array_equal(level[["slope", "tpi"]].to_dataarray(), 0)
    assert_allclose(level.twi, math.log(10 / math.tan(math.radians(0.1))), rtol=1e-6)


def test_a_model_without_heights_gives_no_values():
    assert quadrat.terrain(make_array(np.full((4, 4), np.nan))).to_dataarray().isnull().all()


def make_planar_slope(grid, slope, aspect):
    """Return a planar slope, from geodesic distances."""
    rows, cols = np.indices(grid.shape) + 0.5
    coordinates = np.einsum("ij,jkl->ikl", np.reshape(grid.transform, (3, 3))[:2], [cols, rows, np.ones(grid.shape)])
    lon, lat = Transformer.from_crs(grid.crs.proj, "EPSG:4326", always_xy=True).transform(*coordinates)
    bearing, _, distance = Geod(ellps="WGS84").inv(np.full_like(lon, lon[4, 4]), np.full_like(lat, lat[4, 4]), lon, lat)
    return 500 - math.tan(math.radians(slope)) * distance * np.cos(np.radians(bearing - aspect)), lat[4, 4]


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", Affine(10, 0, 500_000, 0, -25, 5_800_000)),
        ("EPSG:32733", Affine(10, 0, 500_000, 0, 10, 6_000_000)),
        ("EPSG:32633", Affine(8, 6, 500_000, 6, -8, 5_800_000)),
        ("EPSG:4326", Affine(0.0003, 0, 15, 0, -0.0003, 61)),
        ("EPSG:3857", Affine(20, 0, 1_600_000, 0, -20, 8_000_000)),
        ("EPSG:2180", Affine(10, 0, 500_000, 0, -10, 480_000)),
        ("EPSG:2263", Affine(30, 0, 984_250, 0, -30, 200_000)),
        ("EPSG:3413", Affine(10, 0, 1_500_000, 0, -10, -1_500_000)),
    ],
    ids=["oblong", "south-up", "rotated", "degrees", "mercator", "northing-first", "feet", "polar"],
)
def test_planar_slope_is_the_same_on_any_grid(workspace, crs, transform):
    names, grid = ["slope", "aspect", "direct_insolation"], GeoBox((9, 9), transform, crs)
    heights, latitude = make_planar_slope(grid, 20, 110)
    results = compute_terrain(make_layer(heights, grid=grid), workspace, names=names, height_unit="metre").read()[
        :, 4, 4
    ]
    baseline = quadrat.terrain(make_array(make_planar_slope(make_grid(9, 9), 20, 110)[0]), names[2], latitude=latitude)
    assert_allclose(results, [20, 110, baseline.direct_insolation[4, 4]], rtol=0.005)


def test_pixels_in_degrees_narrow_towards_the_pole():
    grid = make_grid(61, 3, 1, "EPSG:4326", (0, 60.5))
    slope = quadrat.terrain(make_array(np.tile([0.0, 1000, 2000], (61, 1)), grid), "slope").slope
    assert_allclose(np.tan(np.radians(slope[[0, -1], 1])), [1000 / 55_800, 1000 / 111_319], rtol=1e-3)


def test_solar_position_equals_the_almanac():
    assert math.degrees(compute_solar_position(date(2021, 6, 21), 12).declination) == pytest.approx(23.44, abs=0.01)
    # In early November the sun is 16.4 minutes ahead of the clock.
    assert 4 * math.degrees(
        math.remainder(compute_solar_position(date(2021, 11, 3), 12).hour_angle, math.tau)
    ) == pytest.approx(16.4, abs=0.1)


def test_planar_slope_does_not_shade_itself():
    # At an equinox, a slope of 30 degrees that faces the pole at 45 degrees has the sun all day.
    dem = make_array(make_planar_slope(make_grid(15, 15), 30, 0)[0])
    assert_array_equal(quadrat.terrain(dem, "insolation_duration", latitude=45).insolation_duration, 12)


@pytest.mark.parametrize("distance", [100, 600, 1200])
def test_a_ridge_casts_its_shadow_from_any_distance(workspace, distance):
    heights = np.zeros((3, 1600), np.float32)
    heights[:, distance:] = distance * math.tan(math.radians(30))
    heights = np.repeat(heights, 10, axis=0)
    layer = make_layer(heights, grid=make_grid(*heights.shape, resolution=1))
    duration = compute_terrain(layer, workspace, names="insolation_duration", latitude=0, insolation_hour_step=0.1)
    # On the equator the sun rises straight up in the east, and needs two hours to clear 30 degrees.
    assert duration.read(Window(15, 0, 1, 1)).item() == pytest.approx(10, abs=0.15)


def test_a_season_is_the_mean_of_its_days():
    def compute_total(**days):
        return quadrat.terrain(make_array(make_hills((6, 6))), "total_insolation", **days).total_insolation

    season = compute_total(insolation_start="2021-05-01", insolation_end="2021-06-05", insolation_day_step=30)
    assert_allclose(
        season,
        (compute_total(insolation_start="2021-05-01") + compute_total(insolation_start="2021-05-31")) / 2,
        rtol=1e-6,
    )


def test_polar_night_and_day():
    def compute_duration(day):
        dem = make_array(np.zeros((3, 3)), make_grid(3, 3, corner=(500_000, 8_700_000)))
        return quadrat.terrain(dem, "insolation_duration", insolation_start=day).insolation_duration[1, 1]

    assert (compute_duration("2021-12-21"), compute_duration("2021-06-21")) == (0, 24)


def test_tpi_neighbourhood_is_circular_in_metres():
    heights, grid = make_hills((15, 21)), GeoBox((15, 21), Affine(5, 0, 500_000, 0, -10, 5_800_000), "EPSG:32633")
    rows, cols = np.indices(heights.shape)
    circle = np.hypot(10 * (rows - 7), 5 * (cols - 2)) <= 40
    tpi = quadrat.terrain(make_array(heights, grid), "tpi", tpi_radius=40).tpi
    assert tpi[7, 2] == pytest.approx(heights[7, 2] - heights[circle].mean(dtype=float), abs=1e-5)


def test_only_the_named_bands_are_computed(workspace):
    layer = compute_terrain(make_layer(make_hills((9, 9))), workspace, names=["TPI", "slope", "diffuse insolation"])
    assert layer.band_names == ["tpi", "slope", "diffuse_insolation"]
    assert np.isfinite(layer.read()).all()
    assert not workspace.store.list_names()


def test_cost_of_scattered_plots_scales_with_their_area(workspace):
    class Plots:
        """Supports slicing like a mosaic 20 km wide."""

        def __getitem__(self, index):
            rows, cols = (np.arange(subset.start, subset.stop) for subset in index[1:])
            pixels = np.full((1, len(rows), len(cols)), np.nan)
            for window in windows:
                inside = [(at >= 0) & (at < 20) for at in (rows - window.row, cols - window.col)]
                pixels[0][np.ix_(*inside)] = plot[np.ix_(rows[inside[0]] - window.row, cols[inside[1]] - window.col)]
            return pixels

    plot, windows = make_hills((20, 20)), [Window(64, 108, 20, 20), Window(19_000, 15_350, 20, 20)]
    footprint = shapely.union_all([window.box for window in windows])
    mosaic = replace(make_layer(plot), values=Plots(), grid=make_grid(20_000, 20_000, 1), footprint=footprint)
    layer = compute_terrain(mosaic, workspace)
    assert sum(entry.size for entry in workspace.store.list_entries()) < 1_000_000
    single_band = compute_terrain(make_layer(plot, grid=make_grid(20, 20, 1)), workspace)
    local = [layer.get_band_index(name) for name in ("slope", "tpi", *WETNESS)]
    for window in windows:
        assert np.isfinite(layer.read(window)).all()
        assert_array_equal(layer.read(window, local), single_band.read(bands=local))


def test_heights_in_feet():
    def compute_slope(crs, **options):
        dem = make_array(np.array([[0.0, 10, 20]] * 2), make_grid(2, 3, 10, crs, (984_250, 200_000)))
        return quadrat.terrain(dem, "slope", **options).slope.values[0, 1]

    assert compute_slope("EPSG:2263", height_unit="us foot") == pytest.approx(45)
    assert compute_slope(CRS("EPSG:2263+6360").to_wkt()) == pytest.approx(45)
    with pytest.raises(FeatureError, match="height_unit"):
        compute_slope("EPSG:2263")


def build_from_recipe(file, grid, workspace):
    features = {"topo": {"op": "terrain", "of": "dtm", "names": "slope"}}
    recipe = validate_settings(Recipe, {"name": "site", "sources": {"dtm": str(file)}, "features": features})
    model = open_files("dtm", recipe.sources["dtm"]).build_layer(grid)
    return build_terrain_layer(recipe.features["topo"], FeatureContext("topo", grid, workspace, {"dtm": model}))


def test_coarse_model_is_interpolated_on_a_finer_grid(workspace, tmp_path):
    coarse = make_grid(9, 9, 25)
    file = write_raster(tmp_path / "dtm.tif", make_planar_slope(coarse, 20, 110)[0], coarse)
    assert_allclose(build_from_recipe(file, make_grid(20, 20), workspace).read()[0, 3:-3, 3:-3], 20, atol=0.05)


def test_a_file_in_feet_needs_its_unit_on_a_grid_in_metres(workspace, tmp_path):
    feet = make_grid(9, 9, 30, "EPSG:2263", (984_250, 200_000))
    with pytest.raises(FeatureError, match="height_unit"):
        build_from_recipe(
            write_raster(tmp_path / "dtm.tif", make_hills((9, 9)), feet), feet.to_crs("EPSG:32618"), workspace
        )


def test_elevation_band_is_detected_or_required(workspace):
    cube = make_hills((2, 5, 5))
    expected = compute_terrain(make_layer(cube[1]), workspace, names="slope").read()
    assert_array_equal(
        compute_terrain(make_layer(cube, bands=["dsm", "dtm"]), workspace, names="slope").read(), expected
    )
    assert_array_equal(compute_terrain(make_layer(cube), workspace, of="image.b2", names="slope").read(), expected)
    with pytest.raises(FeatureError, match=r"image\.b1"):
        compute_terrain(make_layer(cube), workspace)


def test_undeclared_nodata_value_raises():
    with pytest.raises(FeatureError, match=r"-9999.*nodata"):
        quadrat.terrain(make_array(np.array([[1.0, -9999]])))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"names": "wetness"}, RecipeError, "twi"),
        ({"names": []}, RecipeError, "at least one"),
        ({"tpi_radius": 3}, FeatureError, "less than a pixel"),
        ({"tpi_radius": 50_000}, LimitError, "5,000 pixels"),
        ({"insolation_end": "2024-06-01"}, RecipeError, "within a year"),
        ({"radius": 3}, RecipeError, "unknown key"),
    ],
)
def test_invalid_settings_raise(options, error, message):
    with pytest.raises(error, match=message):
        quadrat.terrain(make_array(make_hills((4, 4))), **options)


def test_coordinates_outside_the_crs_raise():
    with pytest.raises(FeatureError, match="outside its CRS"):
        quadrat.terrain(make_array(make_hills((4, 4)), make_grid(4, 4, crs="EPSG:4326")))
