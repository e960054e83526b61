"""Nodata, scale and offset of raster files."""

import os
import pickle

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

from quadrat.core.errors import RecipeError, SourceError
from quadrat.raster.grid import Window
from quadrat.sources.files.chunks import StoredRaster
from testkit.rasters import read_tiled, write_raster
from tests.sources.files.support import make_noise, open_file_layer, write_envi


def assert_close(pixels, expected):
    np.testing.assert_allclose(pixels, np.asarray(expected, np.float64), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "layout",
    [{}, {"compress": "lzw"}, {"tiled": True, "compress": "deflate"}, {"interleave": "band", "compress": "deflate"}],
)
def test_every_layout_returns_the_raw_values(tmp_path, layout):
    values = make_noise(3, 400, 600) * 250
    layer = pickle.loads(pickle.dumps(open_file_layer(write_raster(tmp_path / "a.tif", values, **layout))))
    assert np.array_equal(read_tiled(layer, 170), values)
    assert np.array_equal(layer.read(Window(250, 250, 9, 9), [2, 0]), values[[2, 0], 250:259, 250:259])


@pytest.mark.parametrize("layout", [{}, {"tiled": True}, {"endianness": "big"}, {"sparse_ok": True, "tiled": True}])
def test_uncompressed_cube_returns_the_raw_values(tmp_path, layout):
    values = make_noise(40, 300, 280) * 250
    values[:, :256, :256] = 0
    layer = open_file_layer(write_raster(tmp_path / "a.tif", values, nodata=0, **layout))
    expected = np.where(values == 0, np.nan, values)
    np.testing.assert_array_equal(read_tiled(layer, 170), expected)
    np.testing.assert_array_equal(layer.read(Window(250, 250, 9, 9), [32, 0]), expected[[32, 0], 250:259, 250:259])


@pytest.mark.parametrize(
    ("dtype", "tag", "fill"),
    [
        ("uint16", 65535, 65535),
        ("uint32", 4294967295, 4294967295),
        ("float32", -9999.9, -9999.9),
        ("float32", -3.4e38, np.finfo("float32").min),
        ("float64", -1.7e308, -1.7e308),
        ("float32", None, np.inf),
        ("int16", None, -9999),
    ],
)
def test_nodata_is_compared_with_raw_values_per_band(tmp_path, dtype, tag, fill):
    values = make_noise(2, 5, 5, dtype=dtype)
    expected = values * 0.5 - 3
    values[0, 1, 2], expected[0, 1, 2] = fill, np.nan
    assert_close(
        open_file_layer(write_raster(tmp_path / "a.tif", values, nodata=tag), scale=0.5, offset=-3).read(), expected
    )


def test_scale_setting_overrides_the_declared_scale(tmp_path):
    values = make_noise(2, 5, 5)
    file = write_raster(tmp_path / "a.tif", values)
    with rasterio.open(file, "r+") as target:
        target.scales, target.offsets = (0.01, 0.02), (1, 2)
    assert_close(open_file_layer(file).read(), [values[0] * 0.01 + 1, values[1] * 0.02 + 2])
    assert_close(open_file_layer(file, scale=[2, 3]).read(), [values[0] * 2, values[1] * 3])
    with pytest.raises(RecipeError, match=r"`scale` has 3 entries, but .*a\.tif has 2 bands"):
        open_file_layer(file, scale=[1, 2, 3])


def test_nodata_zero_differs_from_false(tmp_path):
    file = write_raster(tmp_path / "a.tif", np.array([[0, 1, -9999]], "int16"))
    assert_close(open_file_layer(file, nodata=0).read()[0, 0], [np.nan, 1, -9999])
    assert_close(open_file_layer(file, nodata=False).read()[0, 0], [0, 1, -9999])


@pytest.mark.parametrize("mask_type", ["mask", "sidecar", "alpha"])
def test_mask_excludes_pixels_and_zero_stays_valid(tmp_path, mask_type):
    values, mask = make_noise(3, 20, 20, dtype="uint8"), np.full((20, 20), 255, "uint8")
    values[:, :3], mask[:, 15:] = 0, 0
    file = write_raster(tmp_path / "a.tif", np.vstack([values, mask[None]]) if mask_type == "alpha" else values)
    if mask_type != "alpha":
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=mask_type == "mask"), rasterio.open(file, "r+") as target:
            target.write_mask(mask)
    layer = open_file_layer(file)
    assert layer.band_names == ["red", "green", "blue"]
    assert_close(layer.read(), np.where(mask, values, np.nan))


def test_near_infrared_that_gdal_tagged_as_alpha_is_a_band(tmp_path):
    values = make_noise(4, 20, 20, dtype="uint8")
    values[3, 5, 5] = 0
    file = write_raster(tmp_path / "a.tif", values)
    assert np.array_equal(open_file_layer(file).read(), values)
    assert np.array_equal(open_file_layer(file, band_names=["r", "g", "b", "nir"]).read(), values)


def test_an_untagged_black_border_is_fill_but_a_black_shadow_is_not(tmp_path):
    values = make_noise(3, 600, 600, dtype="uint8")
    rows, cols = np.indices((600, 600))
    border = (rows + cols < 300) | ((rows > 590) & (abs(cols - 300) < 20))
    values[:, border] = values[:, 400:410, 250:270] = values[0, 599, 0] = 0
    file = write_raster(tmp_path / "a.tif", values, tiled=True, compress="deflate")
    layer = open_file_layer(file)
    assert_close(read_tiled(layer, 97), np.where(border, np.nan, values))
    assert_close(layer.read(bands=[0]), np.where(border, np.nan, values[:1]))
    assert np.array_equal(open_file_layer(file, nodata=False).read(), values)


@pytest.mark.parametrize(("interleave", "dtype"), [("bsq", "<i2"), ("bil", ">i2"), ("bip", ">f4"), ("bil", "<u2")])
def test_envi_header_is_applied(tmp_path, interleave, dtype):
    values = make_noise(4, 300, 500, dtype=dtype)
    values[:, 0, 0] = 999
    fields = {"bbl": [1, 0, 1.0, 1], "reflectance_scale_factor": 10000.0, "data_ignore_value": 999}
    file = write_envi(tmp_path / "a.img", values, interleave, 64, wavelength=[0.45, 0.55, 0.65, 0.85], **fields)
    layer = open_file_layer(file.with_suffix(".hdr"))
    assert [band[:2] for band in layer.bands] == [("b1", 450), ("b3", 650), ("b4", 850)]
    assert "micrometres" in layer.notes[0] and "1 band marked as bad (b2)" in layer.notes[1]
    assert_close(read_tiled(layer, 170), np.where(values == 999, np.nan, values / 10000)[[0, 2, 3]])


def test_a_bad_band_list_of_the_wrong_length_is_refused(tmp_path):
    with pytest.raises(SourceError, match=r"a\.dat needs 3 numbers for 'bbl'"):
        open_file_layer(write_envi(tmp_path / "a.dat", make_noise(3, 5, 5), bbl=[1, 0]))


@pytest.mark.parametrize("name", ["a.dat", "a.tif"])
def test_a_truncated_file_is_refused_on_opening(tmp_path, name):
    file = (write_envi if name == "a.dat" else write_raster)(tmp_path / name, make_noise(3, 200, 200))
    os.truncate(file, file.stat().st_size - 100)
    with pytest.raises(SourceError, match=f"{name} is truncated"):
        open_file_layer(file)


@pytest.mark.parametrize("layout", [{}, {"blockysize": 16}, {"tiled": True}])
def test_uncompressed_cube_truncated_after_opening_raises(tmp_path, layout):
    file = write_raster(tmp_path / "a.tif", make_noise(40, 300, 280), **layout)
    layer = open_file_layer(file)
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(SourceError, match=r"a\.tif: it is damaged or incomplete"):
        layer.read(Window(280, 10, 5, 5))


def test_corrupt_block_raises(tmp_path):
    file = write_raster(tmp_path / "a.tif", make_noise(1, 600, 600), tiled=True, compress="deflate")
    with open(file, "r+b") as target:
        target.seek(file.stat().st_size // 2)
        target.write(bytes(100_000))
    with pytest.raises(SourceError, match=r"a\.tif: it is damaged"):
        open_file_layer(file).read()


@pytest.mark.parametrize(
    ("profile", "settings", "message"),
    [
        ({"crs": None}, {}, r"a\.tif declares no coordinate system. Give `crs`"),
        ({"crs": None}, {"crs": "EPSG:4326"}, "cannot be degrees"),
        ({}, {"crs": "EPSG:2180"}, r"a\.tif is in WGS 84 / UTM zone 33N, but"),
        ({"transform": Affine.identity()}, {}, "has no geotransform"),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_missing_or_conflicting_georeference_raises(tmp_path, profile, settings, message):
    with pytest.raises(SourceError, match=message):
        open_file_layer(write_raster(tmp_path / "a.tif", make_noise(5, 5), **profile), **settings)


def test_crs_setting_applies_to_files_without_one(tmp_path):
    assert open_file_layer(write_raster(tmp_path / "a.tif", make_noise(5, 5), crs=None), crs=2180).grid.crs.epsg == 2180


def test_the_key_changes_with_the_pixels_and_only_with_them(tmp_path):
    file = write_envi(tmp_path / "a.dat", make_noise(2, 5, 5))
    key = open_file_layer(file).key
    assert key == open_file_layer(tmp_path).key == open_file_layer(tmp_path / "*", bands=["b1", "b2"]).key
    other_settings = [{"bands": "b1"}, {"scale": 2}, {"nodata": 7}, {"shift": [1, 0]}, {"resampling": "cubic"}]
    assert len({key, *(open_file_layer(file, **settings).key for settings in other_settings)}) == 6
    header = file.with_suffix(".hdr")
    header.write_text(header.read_text().replace("bil", "bsq") + "\n")
    assert open_file_layer(file).key != key


def test_vrt_key_depends_on_its_source_files(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", make_noise(1, 5, 5)), tmp_path / "a.vrt", driver="VRT")
    before = open_file_layer(tmp_path / "a.vrt")
    before.read()
    write_raster(tmp_path / "a.tif", make_noise(1, 5, 5, seed=1))
    after = open_file_layer(tmp_path / "a.vrt")
    assert after.key != before.key and np.array_equal(after.read(), make_noise(1, 5, 5, seed=1))


def test_edited_envi_header_overrides_its_aux_xml_copy(tmp_path):
    values = make_noise(3, 5, 5)
    file = write_envi(tmp_path / "a.dat", values, bbl=[1, 1, 1], wavelength=[400, 500, 600])
    with rasterio.open(file) as raster:
        raster.stats()
    assert "bbl" in (tmp_path / "a.dat.aux.xml").read_text()
    write_envi(file, values, bbl=[1, 0, 1], wavelength=[450, 550, 650], reflectance_scale_factor=2)
    layer = open_file_layer(file)
    assert [band.wavelength for band in layer.bands] == [450, 650]
    assert np.array_equal(layer.read(), values[::2] / 2)


def test_zeros_at_the_edge_of_a_float_stack_are_data(tmp_path):
    values = make_noise(3, 9, 9)
    values[:, :4] = 0
    floats = open_file_layer(write_raster(tmp_path / "a.tif", values.astype("float32")))
    assert np.array_equal(floats.read(), values) and not floats.notes
    assert "black border" in open_file_layer(write_raster(tmp_path / "b.tif", values)).notes[0]


@pytest.mark.parametrize(
    ("black_pixels", "settings", "expects_note"),
    [
        (np.s_[:0], {}, False),
        (np.s_[:, 3:6, 3:6], {}, False),
        (np.s_[:2, :4], {}, False),
        (np.s_[:, -2:, -2:], {}, True),
        (np.s_[:, -2:, -2:], {"nodata": False}, False),
    ],
    ids=["none", "a shadow", "not in every band", "a corner", "kept"],
)
def test_black_border_is_noted_only_if_pixels_are_masked(tmp_path, black_pixels, settings, expects_note):
    values = make_noise(3, 9, 12)
    values[black_pixels] = 0
    layer = open_file_layer(write_raster(tmp_path / "a.tif", values), **settings)
    assert ("black border" in "".join(layer.notes)) == np.isnan(layer.read()).any() == expects_note


def test_declared_fill_colour_is_nodata(tmp_path):
    values = make_noise(3, 20, 20, dtype="uint8")
    values[:, :5] = values[0, 10] = 255
    file = write_raster(tmp_path / "a.tif", values)
    with rasterio.open(file, "r+") as target:
        target.update_tags(NODATA_VALUES="255 255 255")
    assert_close(open_file_layer(file).read(), np.where((values == 255).all(axis=0), np.nan, values))


@pytest.mark.parametrize("ending", ["B04", "B8A_20m"])
def test_sentinel_2_is_missing_beyond_its_swath(tmp_path, ending):
    values = make_noise(1, 20, 20)
    values[:, :, :8] = 0
    file = write_raster(tmp_path / f"T33TWL_20230815T095031_{ending}.tif", values)
    assert_close(open_file_layer(file, scale=1).read(), np.where(values == 0, np.nan, values))


@pytest.mark.parametrize("driver", ["JPEG", "PNG"])
def test_jpeg_and_png_are_decoded_once_for_several_windows(tmp_path, monkeypatch, driver):
    file = write_raster(tmp_path / f"a.{driver.lower()}", make_noise(1, 900, 900, dtype="uint8"), driver=driver)
    with rasterio.open(file) as dataset:
        values = dataset.read()
    layer, fetched, fetch = open_file_layer(file), [], StoredRaster._fetch
    monkeypatch.setattr(StoredRaster, "_fetch", lambda *call: fetched.append(call) or fetch(*call))
    for window in (Window(800, 5, 9, 9), Window(400, 700, 9, 9), Window(3, 3, 9, 9)):
        assert_close(layer.read(window), values[:, *window.slices])
    assert len(fetched) == 1


def test_compound_crs_setting_gives_the_height_unit(tmp_path):
    layer = open_file_layer(write_raster(tmp_path / "a.tif", make_noise(1, 9, 9), crs=None), crs="EPSG:2263+6360")
    assert layer.grid.crs.proj.to_2d().to_epsg() == 2263
    assert layer.height_unit == pytest.approx(1200 / 3937)
