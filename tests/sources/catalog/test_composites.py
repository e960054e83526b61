"""Cloud masks, day selection, composites and grids."""

import pickle
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio.warp
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from quadrat.core.errors import NoClearScenes, RecipeError, SourceError
from quadrat.execution.runner import Workspace
from quadrat.features import expression
from quadrat.features.context import FeatureContext
from quadrat.raster.grid import Window
from quadrat.raster.layer import BandRequest, read_together
from quadrat.raster.percentiles import compute_percentiles
from quadrat.recipe.spectral import build_mask_settings
from quadrat.sampling.result import _index_coarse_pixels
from quadrat.sources.masks import OBSCURED, CloudMaskRule
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, read_tiled
from testkit.scenes import (
    CLOUD,
    GRID,
    SHADOW,
    SNOW,
    VEGETATION,
    open_layer,
    open_source,
    rebase_asset_hrefs,
    write_asset,
    write_catalog,
    write_landsat_scene,
    write_sentinel_scene,
)

MASK_SHAPE = (20, 24)


def make_cloud_mask(columns, scl_class=CLOUD):
    """Return an SCL mask whose first `columns` columns have `scl_class`."""
    return np.where(np.arange(MASK_SHAPE[1]) < columns, scl_class, VEGETATION)[None]


def upsample_by_two(values):
    return values.repeat(2, -2).repeat(2, -1)


def compute_reference_percentile(stack, percent):
    with warnings.catch_warnings(action="ignore"):
        return np.nanpercentile(np.asarray(stack, float), percent, axis=0)


@pytest.fixture
def season(site):
    """Write five days of random reflectance and clouds. Return the masked (day, band, row, column) reflectance."""
    rng, days = np.random.default_rng(1), []
    for day in ["2020-05-30", "2020-06-04", "2020-06-09", "2020-06-14", "2020-07-04"]:
        red, nir = rng.integers(1, 5000, (2, *GRID.shape))
        scl = rng.choice([VEGETATION, CLOUD, SHADOW, 0], MASK_SHAPE, p=[0.94, 0.02, 0.02, 0.02])
        write_sentinel_scene(site, day, red, nir, scl)
        buffered = scipy.ndimage.distance_transform_edt(~np.isin(scl, [CLOUD, SHADOW]), sampling=20) <= 60
        days.append(np.where(upsample_by_two(buffered | (scl == 0)), np.nan, np.array([red, nir]) / 1e4))
    return np.array(days)


@given(st.integers(1, 70), st.integers(0, 100), st.integers(0, 99))
def test_percentiles_equal_numpys(days, percent, seed):
    rng = np.random.default_rng(seed)
    stack = rng.normal(size=(days, 3, 97)).astype(np.float32)
    stack[rng.random(stack.shape) < rng.random(97)] = np.nan
    np.testing.assert_allclose(
        compute_percentiles(stack, [percent, 50]), compute_reference_percentile(stack, [percent, 50]), atol=1e-6
    )


@given(st.integers(0, 400), st.sampled_from([(20, 20), (30, 30), (23, 41)]), st.integers(0, 99))
def test_the_buffer_is_a_disk(metres, pixel, seed):
    clouds = np.random.default_rng(seed).random((17, 31)) < 0.01
    clouds[3, 4] = True
    states = CloudMaskRule(("cloud",), metres).classify_pixels("scl", np.where(clouds, CLOUD, VEGETATION), pixel)
    assert ((states == OBSCURED) == (scipy.ndimage.distance_transform_edt(~clouds, sampling=pixel) <= metres)).all()


def test_median_equals_numpy(season, site, workspace):
    np.testing.assert_allclose(open_layer(site, workspace).read(), compute_reference_percentile(season, 50), atol=1e-7)


@pytest.mark.parametrize("loader", ["odc-stac", "stackstac"])
def test_reprojected_median_equals_numpy(loader, season, site, workspace):
    grid = GRID.to_crs("EPSG:32634")[10:-10, 10:-10]
    rows, cols = np.indices(grid.shape).reshape(2, -1) + 0.5
    x, y = rasterio.warp.transform(str(grid.crs), str(GRID.crs), *grid.transform * (cols, rows))
    expected = compute_reference_percentile(season, 50)[:, *rasterio.transform.rowcol(GRID.transform, x, y)]
    actual = open_layer(site, workspace, grid, loader=loader).read()
    np.testing.assert_allclose(actual.reshape(2, -1), expected, atol=1e-7)


def test_each_file_is_opened_once_and_coarse_bands_have_larger_blocks(site, workspace, monkeypatch):
    grid, rng = make_grid(8, 1100), np.random.default_rng(0)
    red, nir = rng.integers(1, 5000, (3, *grid.shape)), rng.integers(1, 5000, (3, 4, 550))
    for index in range(3):
        item = write_sentinel_scene(site, f"2020-06-0{index + 1}", red[index], grid=grid)
        write_asset(site, item["id"], "nir", nir[index], grid.zoom_out(2), nodata=0)
    monkeypatch.setattr(rasterio, "open", open_spy := Mock(wraps=rasterio.open))

    layer = open_layer(site, workspace, grid)

    expected = np.median([red, upsample_by_two(nir)], axis=1) / 1e4
    np.testing.assert_allclose(read_tiled(layer, 300), expected, rtol=1e-6)
    assert [layer.layouts_by_output[output].size for output in layer.outputs[:2]] == [512, 1024]
    assert open_spy.call_count == 9


@pytest.mark.parametrize(("window", "block_count"), [(Window(0, 700, 2, 2), 1), (Window(0, 412, 8, 512), 4)])
def test_only_a_wide_window_composes_a_strip_of_remote_blocks(window, block_count, site, server, workspace):
    grid = make_grid(8, 2200)
    red = np.random.default_rng(0).integers(1, 5000, grid.shape)
    server.items = [rebase_asset_hrefs(write_sentinel_scene(site, "2020-06-01", red, grid=grid), f"{server.url}/files")]
    layer = open_layer(server.url, workspace, grid[:, 100:], bands="red")
    expected = red[:, 100:] / 1e4

    np.testing.assert_allclose(layer.read(window)[0], expected[window.slices], rtol=1e-6)

    assert len(workspace.store.list_names("blocks")) == block_count
    np.testing.assert_allclose(layer.read()[0], expected, rtol=1e-6)


def test_greenest_and_least_cloudy_take_all_bands_from_one_day(season, site, workspace):
    layer = open_layer(site, workspace, composite=["greenest", "least cloudy"])
    assert layer.band_names == ["red_greenest", "red_least_cloudy", "nir_greenest", "nir_least_cloudy"]
    ndvi = np.nan_to_num((season[:, 1] - season[:, 0]) / season.sum(axis=1), nan=-9)
    ranked = season[np.argsort([-scene["clear_percent"] for scene in layer.details["scenes"]], kind="stable")]
    pixels = layer.read()
    np.testing.assert_allclose(pixels[::2], np.take_along_axis(season, ndvi.argmax(0)[None, None], 0)[0], atol=1e-7)
    np.testing.assert_allclose(
        pixels[1::2], np.take_along_axis(ranked, np.isnan(ranked).argmin(0)[None], 0)[0], atol=1e-7
    )


def test_per_creates_bands_for_each_interval(season, site, workspace):
    dates = open_layer(site, workspace, bands="red", per="date")
    assert dates.band_names[:2] == ["red_2020_05_30", "red_2020_06_04"]
    assert {(band.family, band.wavelength) for band in dates.bands} == {("red", None)}
    np.testing.assert_allclose(dates.read(), season[:, 0], atol=1e-7)
    months = open_layer(site, workspace, bands="red", per="month", dates="2020-05/2020-08")
    assert months.band_names == ["red_2020_05", "red_2020_06", "red_2020_07"]
    np.testing.assert_allclose(months.read()[1], compute_reference_percentile(season[1:4, 0], 50), atol=1e-7)
    assert "no bands for 2020_08" in months.notes[0]
    assert open_layer(site, workspace, bands="red", per="season").band_names == ["red_2020_mam", "red_2020_jja"]


def test_clear_count_is_selectable_but_not_a_default_band(season, site, workspace):
    layer = open_layer(site, workspace)
    expected, count = np.isfinite(season[:, 0]).sum(axis=0), layer.get_band_index("clear_count")
    assert layer.band_names == ["red", "nir"]
    assert layer.get_band_index("B08") == 1
    np.testing.assert_array_equal(np.nan_to_num(layer.select_bands([count]).read()[0]), expected)
    np.testing.assert_array_equal(
        read_together([BandRequest(layer, [count])], Window.from_grid(GRID))[0], layer.select_bands([count]).read()
    )
    assert layer.details["observations"]["median"] == np.median(expected)
    assert open_layer(site, workspace, bands=["nir", "clear_count"]).band_names == ["nir", "clear_count"]


@pytest.mark.parametrize("grid", [GRID, GRID.to_crs("EPSG:32632")])
def test_pixels_are_independent_of_block_and_window_size(grid, season, site, workspace, tmp_path, monkeypatch):
    settings = {"bands": "red", "dates": "2020-06-04/2020-06-09"}
    expected = open_layer(site, workspace, grid, **settings).read()
    monkeypatch.setattr("quadrat.sources.catalog.source.MAX_STACK_BYTES", 2 * 4 * 32**2)
    layer = open_layer(site, Workspace(open_store(tmp_path / "other"), workspace.runner), grid, **settings)
    assert {layout.size for layout in layer.layouts_by_output.values()} == {32}
    np.testing.assert_array_equal(read_tiled(pickle.loads(pickle.dumps(layer)), 13), expected)


def test_same_day_scenes_merge_into_one_observation(site, workspace):
    """A reprocessed copy covers the right half and calls part of it cloud; the old one has the whole tile."""
    day, scl = "2020-06-01", np.full(MASK_SHAPE, VEGETATION)
    scl[:, :12], scl[:, 20:] = 0, CLOUD
    red = np.full(GRID.shape, 200)
    red[0] = 0
    write_sentinel_scene(site, day, red=100, name="S2A_z_L2A", properties={"s2:processing_baseline": "02.14"})
    write_sentinel_scene(site, day, red=red, scl=scl, name="S2A_a_L2A")
    values, count = open_layer(site, workspace, bands=["red", "clear_count"], cloud_buffer=0).read()
    np.testing.assert_allclose(values[1, [0, 30, 45]], [0.01, 0.02, np.nan], rtol=1e-6)
    assert values[0, 30] == pytest.approx(0.01)
    assert np.nanmax(count) == 1


def test_pass_across_midnight_utc_is_one_day(site, workspace):
    grid = make_grid(8, 8, crs="EPSG:32656", corner=(500_000, -3_000_000))
    write_landsat_scene(site, "2023-06-07T23:59:50Z", grid=grid)
    write_landsat_scene(site, "2023-06-08T00:00:14Z", grid=grid)
    assert open_layer(site, workspace, grid, bands="red", per="date").band_names == ["red_2023_06_08"]


@pytest.mark.parametrize(
    "grid", [make_grid(30, 30, corner=(500_070, 5_799_950)), GRID.to_crs("EPSG:32634"), GRID.to_crs("EPSG:4326")]
)
def test_resampling_preserves_pixel_coordinates(grid, site, workspace):
    red = np.arange(1, 40 * 48 + 1).reshape(GRID.shape)
    write_sentinel_scene(site, "2020-06-01", red=red)
    values = open_layer(site, workspace, grid, bands="red").read()[0]
    rows, cols = np.nonzero(np.isfinite(values))
    x, y = rasterio.warp.transform(str(grid.crs), str(GRID.crs), *grid.transform * (cols + 0.5, rows + 0.5))
    assert len(rows) >= 900
    np.testing.assert_allclose(
        values[rows, cols], red[rasterio.transform.rowcol(GRID.transform, x, y)] / 1e4, rtol=1e-6
    )


def test_a_shift_moves_bands_and_mask_together(site, workspace):
    write_sentinel_scene(site, "2020-06-01", red=np.arange(1, 49)[None], scl=make_cloud_mask(3))
    unshifted, shifted = (open_layer(site, workspace, shift=shift).read() for shift in (None, [20, 0]))
    np.testing.assert_array_equal(shifted[..., 2:], unshifted[..., :-2])


def test_native_grid_follows_the_scene_with_largest_coverage(site, workspace):
    corner = GRID[:8, :8].extent.to_crs("EPSG:32634").boundingbox
    write_sentinel_scene(
        site, "2020-06-01", red=100, grid=GeoBox.from_bbox(corner, resolution=20).zoom_to(resolution=10)
    )
    write_sentinel_scene(site, "2020-06-02", red=300)
    source = open_source(site, workspace)
    assert source.native_grid == GRID
    np.testing.assert_allclose(source.build_layer(GRID).read()[0, [3, 30], 3], [0.02, 0.03], rtol=1e-6)


@pytest.mark.parametrize("resampling", ["average", "bilinear"])
def test_clouds_and_fill_are_never_averaged_in(resampling, site, workspace):
    scl = np.random.default_rng(0).choice([VEGETATION, CLOUD, 0], MASK_SHAPE, p=[0.8, 0.1, 0.1])
    write_sentinel_scene(
        site, "2020-06-01", red=upsample_by_two(np.select([scl == CLOUD, scl == 0], [9000, 0], 400)), scl=scl
    )
    values = open_layer(site, workspace, GRID.zoom_out(8), bands="red", resampling=resampling, cloud_buffer=0).read()
    assert np.isfinite(values).mean() > 0.5
    np.testing.assert_allclose(values[np.isfinite(values)], 0.04, rtol=1e-6)


def test_mask_setting_selects_the_masked_classes(site, workspace):
    scl = np.full(MASK_SHAPE, VEGETATION)
    scl[0, 0], scl[0, 10] = CLOUD, SNOW
    write_sentinel_scene(site, "2020-06-01", scl=scl)
    for mask, expected in [(True, [1, 0]), (False, [0, 0]), (["cloud", "snow"], [1, 1])]:
        assert np.isnan(open_layer(site, workspace, mask=mask).read()[0, 0, [0, 20]]).tolist() == expected


def test_landsat_shadow_is_masked_although_its_clear_bit_is_set(site, workspace):
    qa = np.full(GRID.shape, 21824)
    qa[0, :6] = [21824, 21826, 54596, 22280, 23888, 21952]
    write_landsat_scene(site, "2020-06-01", qa=qa)
    assert np.isnan(open_layer(site, workspace, cloud_buffer=0).read()[0, 0, :6]).tolist() == [0, 1, 1, 1, 1, 0]


def test_scenes_are_selected_by_cloud_cover_over_the_area(site, workspace):
    write_sentinel_scene(site, "2020-06-01", red=100, scl=make_cloud_mask(12), properties={"eo:cloud_cover": 1})
    write_sentinel_scene(site, "2020-06-06", red=300, properties={"eo:cloud_cover": 95})
    for choice in ({"max_cloud": "20%"}, {"max_days": 1}):
        layer = open_layer(site, workspace, bands="red", cloud_buffer=0, **choice)
        np.testing.assert_allclose(layer.read(), 0.03, rtol=1e-6)
        assert [scene["used"] for scene in layer.details["scenes"]] == [False, True]
    assert layer.details["scenes"][0]["cloud_percent"] == pytest.approx(50, abs=2)


def test_insufficient_clear_coverage_raises(site, workspace):
    write_sentinel_scene(site, "2020-06-01", scl=make_cloud_mask(18))
    catalog = write_catalog(site)
    with pytest.raises(NoClearScenes, match=r"only 1\d\.?\d?% of the area is clear.*min_clear"):
        open_layer(catalog, workspace)
    assert "only part of the area" in open_layer(catalog, workspace, min_clear=10).notes[0]
    with pytest.raises(NoClearScenes, match="on 2 days"):
        open_layer(catalog, workspace, min_clear=10, min_observations=2)
    with pytest.raises(NoClearScenes, match="date from 2020-06-01"):
        open_layer(catalog, workspace, dates="2021")


def test_landsat_7_and_tier_2_are_only_fallbacks(site, workspace):
    write_landsat_scene(site, "2020-06-01")
    write_landsat_scene(site, "2020-06-09", name="LE07_L2SP_1", platform="landsat-7")
    write_landsat_scene(site, "2020-06-17", name="LC08_L2SP_2", **{"landsat:collection_category": "T2"})
    assert [scene["id"] for scene in open_layer(site, workspace).details["left_out"]] == ["LC08_L2SP_2", "LE07_L2SP_1"]
    assert open_layer(site, workspace, where={"platform": "LANDSAT_7"}).details["sensor"] == "Landsat 4-7 C2 L2"


def test_invalid_settings_raise_with_a_hint(site, workspace):
    write_sentinel_scene(site, "2020-06-01")
    with pytest.raises(RecipeError, match="Did you mean 'nir'"):
        open_layer(site, workspace, bands="nirr")
    with pytest.raises(SourceError, match="no asset for 'blue'"):
        open_layer(site, workspace, bands="blue")
    with pytest.raises(SourceError, match="lie elsewhere"):
        open_layer(site, workspace, make_grid(4, 4, corner=(300_000, 5_000_000)))
    with pytest.raises(RecipeError, match="use `per`"):
        open_layer(site, workspace, composite="monthly")
    write_landsat_scene(site, "2020-06-02")
    with pytest.raises(SourceError, match=r"mixes Sentinel-2 L2A .* Landsat"):
        open_layer(site, workspace)


def test_a_mask_can_count_clear_days(site, workspace):
    write_sentinel_scene(site, "2020-06-01")
    write_sentinel_scene(site, "2020-06-11")
    context = FeatureContext("mask", GRID, workspace, {"s2": open_layer(site, workspace)})
    masks = [
        expression.build_expression_layer(build_mask_settings(f"s2.clear_count >= {days}"), context).read() == 1
        for days in (2, 3)
    ]
    assert masks[0].all() and not masks[1].any()


def test_coarse_grids_are_tracked_per_band(tmp_path, workspace):
    write_sentinel_scene(tmp_path, "2020-06-01", name="scene")
    write_asset(tmp_path, "scene", "nir", 3000, GRID.zoom_out(4), nodata=0)
    layer = open_layer(write_catalog(tmp_path), workspace, bands=["red", "nir"])
    red, nir = (layer.select_bands([layer.get_band_index(name)]) for name in ("red", "nir"))
    assert layer.coarse_grids == nir.coarse_grids == (GRID.zoom_out(4),)
    assert (red.coarse_grids, red.support_radius, nir.support_radius) == ((), 0, 2)
    x, y = GRID.transform * (np.arange(8) + 0.5, np.full(8, 0.5))
    (pixel_index,) = _index_coarse_pixels(x, y, GRID, [layer])
    assert pixel_index.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
