"""Items whose data is one multi-band file or point cloud."""

import tracemalloc

import numpy as np
import pytest
from odc.geo.geom import box

from quadrat.core.errors import RecipeError, SourceError
from quadrat.raster.layer import Band
from quadrat.sources.catalog import multi_date
from testkit.rasters import make_grid
from testkit.scenes import GRID, open_layer, open_source, write_asset, write_item

BAND_METADATA = {"eo:bands": [{"name": "red", "center_wavelength": 0.66}, {"name": "nir", "center_wavelength": 0.83}]}


def write_single_file_item(site, day, values, grid=GRID, fields=BAND_METADATA, **profile):
    asset = write_asset(site, day, "data", np.reshape(values, (-1, 1, 1)), grid, fields=fields, **profile)
    return write_item(site, day, day, {"data": asset, "thumbnail": {"href": "small.png"}}, grid, "flights")


def test_item_metadata_fills_in_missing_file_metadata(site, workspace):
    write_single_file_item(
        site, "2020-06-01", [100, 300], fields=BAND_METADATA | {"raster:bands": [{"scale": 0.001}] * 2}
    )
    layer = open_layer(site, workspace)
    assert layer.bands == (Band("red", 660), Band("nir", 830))
    np.testing.assert_allclose(layer.read()[:, 0, 0], [0.1, 0.3], rtol=1e-6)


def test_file_metadata_overrides_item_metadata(site, workspace):
    write_single_file_item(site, "2020-06-01", [1, 2], names=["left", "right"])
    assert open_layer(site, workspace).band_names == ["left", "right"]
    write_single_file_item(site, "2020-06-01", [1, 2, 3, 4, 5], fields={})
    assert open_layer(site, workspace).read()[:, 0, 0].tolist() == [1, 2, 3, 4, 5]


def test_strips_of_two_days_are_mosaicked_and_filtered(site, workspace):
    write_single_file_item(site, "2020-06-01", [1, 1], GRID[:, :28])
    write_single_file_item(site, "2020-06-02", [3, 3], GRID[:, 20:])
    write_single_file_item(site, "2020-06-03", [9, 9], make_grid(4, 4, corner=(300_000, 5_000_000)))
    write_single_file_item(site, "2021-06-01", [7, 7])
    layer = open_layer(site, workspace, dates="2020")
    assert layer.read()[0, 20].tolist() == [1] * 24 + [3] * 24
    assert [scene["id"] for scene in layer.details["scenes"]] == ["2020-06-01", "2020-06-02"]


def test_revisits_are_composited(site, workspace):
    for day, values in {"2020-06-01": [1, 2], "2020-06-11": [2, 9], "2020-07-01": [8, 4]}.items():
        write_single_file_item(site, day, values)
    for settings, expected in [({}, [2, 4]), ({"composite": "greenest"}, [2, 9]), ({"per": "month"}, [1.5, 5.5, 8, 4])]:
        assert open_layer(site, workspace, **settings).read()[:, 5, 5].tolist() == expected
    assert "median of 3 dates" in open_layer(site, workspace).notes[-1]
    with pytest.raises(RecipeError, match="no cloud masks"):
        open_layer(site, workspace, composite="least_cloudy")


def test_several_data_assets_require_the_asset_setting(site, workspace):
    assets = {
        key: write_asset(site, "a", key, np.full((2, 1, 1), len(key)), fields=BAND_METADATA) for key in ("raw", "refl")
    }
    write_item(site, "a", "2020-06-01", assets)
    with pytest.raises(RecipeError, match="Give `asset`: raw, refl"):
        open_layer(site, workspace)
    assert (open_layer(site, workspace, asset="refl").read() == 4).all()


def test_strips_with_different_item_scales_are_rejected(site, workspace):
    write_single_file_item(site, "2020-06-01", [1, 1], GRID[:, :24], BAND_METADATA | {"raster:scale": 0.1})
    write_single_file_item(site, "2020-06-02", [1, 1], GRID[:, 24:], BAND_METADATA | {"raster:scale": 0.2})
    with pytest.raises(SourceError, match="differ in scale"):
        open_layer(site, workspace)


def test_real_planetscope_item_opens_as_reflectance(data, workspace):
    source = open_source(data / "planetscope_harvey", workspace, box(-96.1, 29.5, -95.7, 29.7, "EPSG:4326"))
    layer = source.build_layer(source.native_grid)
    assert layer.band_names == ["blue", "green", "red", "nir"]
    assert 0.1 < np.nanmedian(layer.read()[3]) < 0.4


def test_point_cloud_item_opens(data, site, workspace):
    cloud = {"href": str(data / "lidar_clouds" / "Megaplot.laz"), "roles": ["data"]}
    write_item(site, "cloud", "2020-06-01", {"data": cloud})
    assert open_source(site, workspace).point_count == 81_590


def test_mixed_scaled_and_unscaled_dates_are_rejected(site, workspace):
    write_single_file_item(site, "2020-06-01", [1, 1], fields=BAND_METADATA | {"raster:scale": 0.1})
    write_single_file_item(site, "2020-07-01", [1, 1])
    with pytest.raises(SourceError, match=r"has a scale and .* has none"):
        open_layer(site, workspace)


def test_point_clouds_of_two_surveys_need_dates(data, site, workspace):
    cloud = {"data": {"href": str(data / "lidar_clouds" / "Megaplot.laz"), "roles": ["data"]}}
    for day in ("2015-12-30", "2016-01-02", "2023-06-01"):
        write_item(site, day, day, cloud)
    for settings in ({}, {"dates": "2015/2023"}):
        with pytest.raises(RecipeError, match=r"2 surveys \(2015-12-30/2016-01-02, 2023-06-01/.*`dates`"):
            open_source(site, workspace, **settings)
    assert open_source(site, workspace, dates="2015/2016").point_count == 81_590
    with pytest.raises(RecipeError, match="per, shift is for rasters"):
        open_source(site, workspace, dates="2023", per="year", shift=[5, 5])


def test_composite_memory_is_bounded_at_any_date_count(site, workspace, monkeypatch):
    monkeypatch.setattr(multi_date, "MAX_STACK_BYTES", 2**20)
    grid = make_grid(150, 130)
    values = np.random.default_rng(0).integers(1, 5000, (40, 2, *grid.shape))
    for index, scene in enumerate(values):
        day = str(np.datetime64("2020-01-01") + index)
        write_item(
            site, day, day, {"data": write_asset(site, day, "data", scene, grid, fields=BAND_METADATA)}, grid, "flights"
        )
    layer = open_layer(site, workspace, grid)
    np.testing.assert_array_equal(layer.read(), np.median(values, axis=0))
    tracemalloc.start()
    layer.read()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * multi_date.MAX_STACK_BYTES < 4 * values.size / 2


def test_same_day_images_are_mosaicked_only_if_equal(site, workspace):
    write_single_file_item(site, "2020-06-01T09:00:00Z", [1, 2])
    write_single_file_item(site, "2020-06-01T11:00:00Z", [1, 2])
    assert open_layer(site, workspace).read()[:, 5, 5].tolist() == [1, 2]
    write_single_file_item(site, "2020-06-01T11:00:00Z", [7, 8])
    for settings in ({}, {"composite": "median"}):
        with pytest.raises(SourceError, match=r"not parts of one image.*`where`"):
            open_layer(site, workspace, **settings)
