"""Suppliers' deliveries, and unmodified real files from ../shared/data."""

import math

import numpy as np
import pytest
import rasterio
from scipy.ndimage import distance_transform_edt

from quadrat.core.errors import RecipeError, SourceError
from testkit.rasters import write_raster
from tests.sources.files.support import make_noise, open_file_layer, open_file_source

IMD = """radiometricEnhancement = "Off";
{bands}
BEGIN_GROUP = IMAGE_1
\tsatId = "WV02";
\tfirstLineTime = 2020-07-04T10:11:12.123456Z;
\tmeanSunEl = 30.0;
END_GROUP = IMAGE_1
"""
IMD_BAND = "BEGIN_GROUP = BAND_{0}\n\tabsCalFactor = 1.2e-02;\n\teffectiveBandwidth = 6.0e-02;\nEND_GROUP = BAND_{0}"


def test_planetscope_surface_reflectance_with_udm2(tmp_path):
    values, udm2 = make_noise(8, 6, 6), np.ones((8, 6, 6), "uint8")
    udm2[0, :2] = 0
    write_raster(tmp_path / "20230601_091500_12_2483_3B_AnalyticMS_SR_8b_clip.tif", values)
    mask = write_raster(tmp_path / "20230601_091500_12_2483_3B_udm2_clip.tif", udm2)
    layer = open_file_layer(tmp_path / "*.tif", bands="red")
    np.testing.assert_allclose(layer.read()[0], np.where(udm2[0], values[5] / 1e4, np.nan), rtol=1e-6)
    assert np.isfinite(open_file_layer(tmp_path, mask_clouds=False).read()).all()
    write_raster(mask, np.ones_like(udm2))
    assert open_file_layer(tmp_path, bands="red").key != layer.key
    write_raster(mask, udm2[:, :3])
    with pytest.raises(SourceError, match="does not cover the grid of"):
        open_file_layer(tmp_path)


def test_worldview_is_calibrated_by_its_metadata(tmp_path):
    values = make_noise(4, 6, 6)
    write_raster(tmp_path / "20JUL04101112-M2AS_R1C1-012345678010_01_P001.TIF", values)
    text = IMD.format(bands="\n".join(map(IMD_BAND.format, "BGRN")))
    (tmp_path / "20JUL04101112-M2AS-012345678010_01_P001.IMD").write_text(text)
    # The sun is 1.0167 astronomical units away on 4 July.
    expected = values[2] * 0.2 * math.pi * 1.0167**2 / (1538.85 * 0.5)
    np.testing.assert_allclose(open_file_layer(tmp_path, bands="red").read()[0], expected, rtol=1e-4)


def test_real_planetscope_ignores_incorrect_colour_tags(data):
    stem = data / "planetscope_harvey/20170831_172754_101c_3B_AnalyticMS"
    with rasterio.open(f"{stem}.tif") as image, rasterio.open(f"{stem}_DN_udm.tif") as udm:
        expected = np.where((udm.read(1) == 0) & (image.read(3) > 0), image.read(3) * 2.14155262585e-05, np.nan)
    np.testing.assert_allclose(open_file_layer(stem.parent, bands="red").read()[0], expected, rtol=1e-6)


def test_real_landsat_directory_is_scaled_and_masked(data):
    directory = data / "landsat8_c2_l2"
    with (
        rasterio.open(next(directory.glob("*B5.TIF"))) as nir,
        rasterio.open(next(directory.glob("*PIXEL.TIF"))) as quality,
    ):
        flags = quality.read(1)
        is_clear = (distance_transform_edt(flags & 0b11110 == 0, sampling=quality.res) > 60) & (flags & 1 == 0)
        expected = np.where(is_clear & (nir.read(1) > 0), nir.read(1) * 2.75e-5 - 0.2, np.nan)
    layer = open_file_layer(directory)
    assert layer.band_names == ["coastal", "blue", "green", "red", "nir", "swir16", "swir22"]
    np.testing.assert_allclose(layer.read()[4], expected, atol=1e-6)


@pytest.mark.parametrize(
    "pattern",
    [
        "indian_pines/*.tif",
        "lanjaron_corine/*.tif",
        "slovenia_s2/*.tif",
        "para_s2_l2a/*.tif",
        "leipzig_s2/*.tif",
        "kootenay_uas/*CHM.tif",
        "neon_mlbs/*/MLBS_1.tif",
    ],
)
def test_real_files_match_rasterio(data, pattern):
    files = sorted(data.glob(pattern))
    assert files
    for file in files:
        layer = open_file_layer(file)
        with rasterio.open(file) as raster:
            expected = raster.read(masked=True).astype("float64").filled(np.nan).astype("float32")
            assert layer.grid.transform.almost_equals(raster.transform, 1e-9)
        assert np.array_equal(layer.read(), expected, equal_nan=True)


def test_real_orthophoto_black_corner_is_nodata(data):
    layer = open_file_layer(data / "kootenay_uas/kootenayOrtho.tif")
    pixels = layer.read()
    assert layer.band_names == ["red", "green", "blue"]
    assert np.isnan(pixels[0]).sum() > 3000 and (pixels.sum(axis=0) == 0).sum() < 10


def test_sparse_mosaic_lists_only_tiles_with_data(data):
    layer = open_file_layer(data / "neon_mlbs/HSI", wavelengths=data / "neon_mlbs/wavelengths.csv", scale=1e-4)
    assert layer.footprint.area == pytest.approx(46 * 400, rel=1e-3)
    assert len(layer.list_tiles(64)) < 46 * 3
    assert layer.bands[0].wavelength == 382.7
    assert sum(np.isfinite(layer.read(tile, [50])).sum() for tile in layer.list_tiles(64)) == 46 * 400


def test_point_cloud_path_opens_a_point_cloud(data):
    cloud = data / "lidar_clouds/Topography.laz"
    assert open_file_source(cloud).point_count == 73_403
    with pytest.raises(RecipeError, match="shift is for rasters"):
        open_file_source(cloud, shift=[1, 1])
    with pytest.raises(SourceError, match="mixes point clouds"):
        open_file_source([cloud, data / "slovenia_s2/dem.tif"])
