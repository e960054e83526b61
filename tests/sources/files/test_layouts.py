"""Deliveries as directories and archives, through `path` and `ingest`."""

import shutil
from pathlib import Path

import numpy as np
import pystac
import pytest
import rasterio

from quadrat.core.errors import SourceError
from quadrat.sources.ingest import ingest
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, read_tiled, write_raster
from tests.sources.files import deliveries
from tests.sources.files.deliveries import DELIVERIES, get_cloud_mask, get_reflectance, pack_directory, write_delivery
from tests.sources.files.support import make_noise, open_file_layer, open_file_source, write_envi


def assert_reflectance(layer, resolution):
    mask_name = layer.details["files"][0]["mask"] or ""
    buffer_metres = 60 * any(name in mask_name for name in ("_SCL_", "QA_PIXEL", "Fmask"))
    assert layer.grid.transform.a == resolution
    pixels = layer.read()
    for name in ("blue", "red", "nir"):
        expected = np.where(get_cloud_mask(resolution, buffer_metres), np.nan, get_reflectance(name, resolution))
        np.testing.assert_allclose(pixels[layer.get_band_index(name)], expected, atol=2e-5)


@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize("name", DELIVERIES)
def test_a_delivery_gives_masked_reflectance_and_its_date(tmp_path, name, is_archive):
    path = write_delivery(name, tmp_path, is_archive)
    source = open_file_source(path)
    assert_reflectance(source.build_layer(source.native_grid), DELIVERIES[name][1])
    assert {f"{scene.acquisition_time:%F}" for scene in source.scenes} == {"2023-06-01"}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["sentinel_2_l2a", "landsat_l2", "hls", "planet", "pix4d", "odm"])
def test_an_ingested_archive_is_one_dated_item_with_the_same_values(tmp_path, name):
    archive = write_delivery(name, tmp_path, is_archive=True)
    (href,) = ingest(archive, tmp_path / "catalog", "scenes")
    item = pystac.Item.from_file(href)
    original, copy = open_file_layer(archive), open_file_layer(item.assets["data"].get_absolute_href())
    assert f"{item.datetime:%F}" == "2023-06-01"
    assert sorted(copy.band_names) == sorted(original.band_names)
    indices = [copy.get_band_index(band_name) for band_name in original.band_names]
    np.testing.assert_array_equal(copy.read()[indices], original.read())


def test_each_sentinel_2_band_comes_from_its_finest_file_at_any_tiling(tmp_path):
    deliveries.write_safe(tmp_path)
    for path in (tmp_path, tmp_path / "*.SAFE", tmp_path / "**/*.jp2"):
        layer = open_file_layer(path)
        assert len(layer.bands) == layer.details["file_count"] == 12
    pixels = read_tiled(layer, 37)
    for name, size in {"B01": 60, "B8A": 20, "B12": 20}.items():
        expected = np.kron(
            np.where(get_cloud_mask(size, 60), np.nan, get_reflectance(name, size)), np.ones((size // 10,) * 2)
        )
        np.testing.assert_allclose(pixels[layer.get_band_index(name)], expected, atol=1e-6)
    assert [layer.select_bands([layer.get_band_index(name)]).upsampled for name in ("nir", "swir16")] == [
        False,
        True,
    ]
    assert open_file_layer(tmp_path, bands=["B04", "b8a"]).band_names == ["red", "nir08"]
    assert_reflectance(open_file_layer(tmp_path, scale=0.0001), 10)


def test_an_old_level_1c_product_has_no_offset_and_a_vector_mask(tmp_path):
    assert_reflectance(open_file_layer(deliveries.write_safe(tmp_path, "1C", "20190601", "0207")), 10)


def test_unknown_offset_requires_the_offset_setting(tmp_path):
    path = write_raster(tmp_path / "T33UWT_20190601T100559_B04_10m.tif", np.full((4, 4), 1400, "uint16"))
    with pytest.raises(SourceError, match=r"MTD_MSI\*\.xml is missing.*`offset`"):
        open_file_layer(path)
    np.testing.assert_allclose(open_file_layer(path, scale=1e-4, offset=-0.1).read(), 0.04, atol=1e-6)
    (tmp_path / "MTD_MSIL2A.xml").write_text("<Product><BOA_ADD_OFF")
    with pytest.raises(SourceError, match="not valid XML"):
        open_file_layer(path)


def test_hls_band_numbers_follow_the_sensor(tmp_path):
    layer = open_file_layer(deliveries.write_hls(tmp_path, "S30"))
    assert layer.band_names == ["blue", "green", "red", "rededge1", "nir"]
    assert_reflectance(layer, 30)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("3B_AnalyticMS_SR", "3B_udm2"),
        ("3B_AnalyticMS_SR_harmonized_clip_reproject", "3B_udm2_clip_reproject"),
        ("3B_AnalyticMS_toar_clip", "3B_udm2_clip"),
        ("3B_AnalyticMS_SR_clip_coreg", "3B_udm2_clip_coreg"),
        ("composite_file_format", "composite_udm2_file_format"),
    ],
)
def test_planet_tool_suffixes(tmp_path, image, mask):
    assert_reflectance(open_file_layer(deliveries.write_planet(tmp_path, image, mask)), 12)


def test_planet_surface_reflectance_supersedes_radiance_and_band_math_is_unscaled(tmp_path):
    order = deliveries.write_planet(tmp_path, "3B_AnalyticMS_SR_clip_bandmath", "3B_udm2_clip")
    layer = open_file_layer(order)
    assert layer.band_names == ["b1", "b2", "b3", "b4"]
    assert np.nanmin(layer.read()) >= 100 and np.isnan(layer.read()[:, 0]).all()
    for image in ("3B_AnalyticMS_clip", "3B_Visual_clip", "3B_AnalyticMS_SR_clip"):
        deliveries.write_planet(tmp_path, image, "3B_udm2_clip")
    assert_reflectance(open_file_layer(order / "PSScene"), 12)


def test_planet_radiance_without_its_coefficients_is_refused(tmp_path):
    order = deliveries.write_planet(tmp_path, "3B_AnalyticMS_clip_reproject", "3B_udm2_clip_reproject")
    with pytest.raises(SourceError, match="no metadata XML"):
        open_file_layer(order)
    metadata = order / "PSScene/20230601_093015_12_2478_3B_AnalyticMS_metadata_clip.xml"
    metadata.write_text("<ps:reflectanceCoefficient>1e-04</ps:reflectanceCoefficient>" * 4)
    assert_reflectance(open_file_layer(order), 12)


def test_pix4d_orthomosaics_with_alpha_are_bands(tmp_path):
    layer = open_file_layer(deliveries.write_pix4d(tmp_path) / "3_dsm_ortho/2_mosaic")
    assert layer.band_names == ["blue", "green", "nir", "rededge", "red"]
    np.testing.assert_allclose(
        layer.read()[3], np.where(get_cloud_mask(12), np.nan, get_reflectance("rededge", 12) * 5e4)
    )


def test_different_dates_and_products_are_refused(tmp_path):
    first = deliveries.write_landsat(tmp_path / "dates")
    second = deliveries.write_landsat(tmp_path / "dates", day="20230617")
    with pytest.raises(SourceError, match="2023-06-01 and 2023-06-17"):
        open_file_layer(tmp_path / "dates")
    with pytest.raises(SourceError, match="differ in their dates"):
        open_file_layer([first / "*_B4.TIF", second / "*_B5.TIF"])
    with pytest.raises(SourceError, match="different products"):
        open_file_layer([first, deliveries.write_landsat(tmp_path, "L1TP")])


def test_archive_members_are_selected_by_path_directory_or_glob(tmp_path):
    values = make_noise(40, 6, 6, dtype="int16")
    (tmp_path / "strips/june").mkdir(parents=True)
    write_envi(tmp_path / "strips/june/cube.dat", values)
    archive = pack_directory(tmp_path / "strips", "zip")
    for path in (archive, archive / "june", archive / "june/cube.hdr", archive / "*/*.dat", tmp_path / "*.zip"):
        np.testing.assert_array_equal(open_file_layer(path).read(), values)
    with pytest.raises(SourceError, match=r"holds no raster.*june/cube\.dat"):
        open_file_layer(archive / "july")


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_a_replaced_archive_is_read_again_and_a_truncated_one_is_refused(tmp_path, archive_format):
    for seed in range(2):
        (tmp_path / "tiles").mkdir()
        values = make_noise(1, 300 + seed, 300, seed=seed)
        write_raster(tmp_path / "tiles/a.tif", values)
        archive = pack_directory(tmp_path / "tiles", archive_format)
        np.testing.assert_array_equal(open_file_layer(archive).read(), values)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    with pytest.raises(SourceError, match="truncated or damaged"):
        open_file_layer(archive)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_a_corrupt_member_is_refused(tmp_path, archive_format):
    (tmp_path / "tiles").mkdir()
    write_raster(tmp_path / "tiles/a.tif", make_noise(1, 900, 900, dtype="uint8"), make_grid(900, 900))
    archive = pack_directory(tmp_path / "tiles", archive_format)
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 0x10
    archive.write_bytes(content)
    with pytest.raises(SourceError, match="damaged"):
        open_file_layer(archive).read()


def test_real_earth_search_tiles_of_one_day_are_scaled_masked_and_mosaicked(data):
    directory = data / "s2_l2a_tiles/S2A_33TWL_20230818_0_L2A"
    with rasterio.open(directory / "B04.tif") as red, rasterio.open(directory / "SCL.tif") as scl:
        is_clear = ~np.isin(scl.read(1), [0, 1, 3, 8, 9, 10]) & (red.read(1) > 0)
        expected = np.where(is_clear, red.read(1) / 1e4, np.nan)
    np.testing.assert_allclose(open_file_layer(directory, bands="red").read()[0], expected, rtol=1e-6)
    assert open_file_source(data / "s2_l2a_tiles/*20230815*").details["file_count"] == 8
    with pytest.raises(SourceError, match="2023-08-15 and 2023-08-18"):
        open_file_layer(data / "s2_l2a_tiles")


def test_a_real_landsat_tar_equals_its_directory(data, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "scene"), "tar", data / "landsat8_c2_l2")
    np.testing.assert_array_equal(open_file_layer(archive).read(), open_file_layer(data / "landsat8_c2_l2").read())


@pytest.mark.integration
@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize("name", ["sentinel_2_l2a", "landsat_l2"])
def test_a_delivery_on_s3(tmp_path, bucket, name, is_archive):
    path = write_delivery(name, tmp_path, is_archive)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        open_store(bucket).upload(str(file.relative_to(tmp_path)), file)
    assert_reflectance(open_file_layer(f"{bucket}/{path.name}"), DELIVERIES[name][1])
