"""Path expansion, and the naming and selection of bands."""

import numpy as np
import pytest
import rasterio

from quadrat.core.errors import QuadratError, RecipeError, SourceError
from testkit.rasters import make_grid, write_raster
from tests.sources.files.support import make_noise, open_file_layer, write_envi

EAST = make_grid(5, 5, corner=(500_050, 5_800_000))


@pytest.mark.parametrize(
    ("names", "dtype", "expected"),
    [
        ([], "uint16", ["b1", "b2", "b3"]),
        ([], "uint8", ["red", "green", "blue"]),
        (["Band 1", "Band 2", "Band 3"], "uint8", ["red", "green", "blue"]),
        (["nir", "red", "green"], "uint8", ["nir", "red", "green"]),
        (["ndvi", "ndvi", ""], "uint16", ["ndvi_1", "ndvi_2", "b3"]),
    ],
)
def test_band_names_default_to_descriptions_then_colours(tmp_path, names, dtype, expected):
    assert (
        open_file_layer(write_raster(tmp_path / "a.tif", make_noise(3, 5, 5, dtype=dtype), names=names)).band_names
        == expected
    )


def test_bands_are_selected_by_name_number_or_alias(tmp_path):
    values = make_noise(3, 5, 5)
    file = write_raster(tmp_path / "a.tif", values, names=["B2", "b04", "SR_B8"])
    layer = open_file_layer(file, sensor="Sentinel-2", bands=["NIR", 1, "B04"])
    assert [band[:2] for band in layer.bands] == [("nir", 842), ("blue", 490), ("red", 665)]
    assert np.array_equal(layer.read(), values[[2, 0, 1]])
    with pytest.raises(RecipeError, match="has no band 'b3'"):
        open_file_layer(file, bands="b3")


@pytest.mark.parametrize(
    ("sensor", "count", "red", "nir"),
    [("PlanetScope", 4, 3, 4), ("planetscope", 8, 6, 8), ("WorldView-2", 8, 5, 7), ("worldview", 4, 3, 4)],
)
def test_commercial_band_orders(tmp_path, sensor, count, red, nir):
    values = make_noise(count, 5, 5)
    layer = open_file_layer(write_raster(tmp_path / "a.tif", values), sensor=sensor, bands=["red", "nir"])
    assert np.array_equal(layer.read(), values[[red - 1, nir - 1]])


def test_band_names_setting_overrides_unless_it_lists_band_codes(tmp_path):
    file = write_raster(tmp_path / "a.tif", make_noise(4, 5, 5))
    assert open_file_layer(file, sensor="planetscope", band_names=list("bgrn")).bands[3][:2] == ("n", 865)
    assert open_file_layer(file, sensor="landsat", band_names=["B2", "B3", "B4", "B5"]).bands[3][:2] == ("nir", 865)


def test_sensor_with_another_band_count_raises(tmp_path):
    with pytest.raises(SourceError, match=r"which worldview bands the 5 in .*a\.tif"):
        open_file_layer(write_raster(tmp_path / "a.tif", make_noise(5, 5, 5)), sensor="worldview")


@pytest.mark.parametrize(
    "table",
    [
        "band,wavelength_nm,fwhm\n1,450.5,5\n2,550,5\n3,850,5\n",
        "HySpex VNIR\n\nBand;Wavelength (µm)\n3;0,85\n1;0,4505\n2;0,55\n",
        "450.5\n550\n850\n",
        "450,5\n550\n850,0\n",
        "1\t450.5\n2\t550\n3\t850\n",
        "450.5, 550, 850",
    ],
)
def test_wavelength_table_formats_are_parsed(tmp_path, table):
    (tmp_path / "centres.csv").write_text(table)
    layer = open_file_layer(write_raster(tmp_path / "a.tif", make_noise(3, 5, 5)), wavelengths=tmp_path / "centres.csv")
    assert [band.wavelength for band in layer.bands] == [450.5, 550, 850]


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [([500, 700], ["b2", "b3"]), ("0.5-0.7", ["b2", "b3"]), ([[400, 450], "800 - 900 nm"], ["b1", "b4"])],
)
def test_selection_by_wavelength(tmp_path, ranges, expected):
    file = write_raster(tmp_path / "a.tif", make_noise(4, 5, 5))
    assert open_file_layer(file, wavelengths=[0.45, 0.55, 0.65, 0.85], wavelength_range=ranges).band_names == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wavelengths": [450, 550]}, r"2 entries, but .*a\.tif has 3 bands"),
        ({"wavelengths": [0.45, 550, 650]}, "all be nanometres"),
        ({"wavelength_range": [400, 500]}, "has no wavelengths"),
        ({"wavelengths": [450, 550, 650], "wavelength_range": [900, 950]}, "span 450 to 650 nm"),
        ({"band_names": ["a", "a", "b"]}, "'a' is listed twice"),
        ({"scale": 0}, "other than 0"),
        ({"nodata": "black"}, "must be a number or false"),
        ({"crs": "Poland"}, "'Poland' is not known"),
    ],
)
def test_invalid_settings_raise_with_their_cause(tmp_path, settings, message):
    with pytest.raises(RecipeError, match=message):
        open_file_layer(write_raster(tmp_path / "a.tif", make_noise(3, 5, 5)), **settings)


def test_wavenumbers_are_not_parsed_as_nanometres(tmp_path):
    file = write_envi(tmp_path / "a.dat", make_noise(2, 5, 5), wavelength=[4000, 5000], wavelength_units="Wavenumber")
    assert [band.wavelength for band in open_file_layer(file).bands] == [None, None]


def test_all_nodata_bands_are_excluded(tmp_path):
    values = make_noise(6, 5, 5)
    values[2] = values[4, :4] = 0
    layer = open_file_layer(write_raster(tmp_path / "a.tif", values, nodata=0))
    assert layer.band_names == ["b1", "b2", "b4", "b5", "b6"]
    assert "1 band without data (b3)" in layer.notes[0]


def test_files_are_matched_by_band_name(tmp_path):
    values = make_noise(2, 5, 10)
    write_raster(tmp_path / "a.tif", values[..., :5], names=["red", "nir"])
    write_raster(tmp_path / "b.tif", values[::-1, :, 5:], EAST, names=["nir", "red"])
    assert np.array_equal(open_file_layer(tmp_path).read(), values)


@pytest.mark.parametrize(
    ("first", "second"), [(["red", "nir"], ["red"]), (["red", "nir"], ["red", "swir"]), (["450 nm"], ["550 nm"])]
)
def test_files_with_other_bands_are_not_mosaicked(tmp_path, first, second):
    write_raster(tmp_path / "a.tif", make_noise(len(first), 5, 5), names=first)
    write_raster(tmp_path / "b.tif", make_noise(len(second), 5, 5), EAST, names=second)
    with pytest.raises(SourceError, match=r"a\.tif and .*b\.tif cannot be mosaicked"):
        open_file_layer(tmp_path)


def test_band_files_use_the_finest_grid(tmp_path):
    red, swir = make_noise(4, 4), make_noise(2, 2, seed=1)
    files = {
        "swir": write_raster(tmp_path / "T33_B11.tif", swir, make_grid(2, 2, 20)),
        "red": write_raster(tmp_path / "T33_B04.tif", red),
    }
    layer = open_file_layer(files, wavelengths=[1610, 665], scale=[1, 2])
    assert [band[:2] for band in layer.bands] == [("swir", 1610), ("red", 665)]
    assert np.array_equal(layer.read(), [swir.repeat(2, 0).repeat(2, 1), red * 2])
    assert layer.upsampled and not open_file_layer(files, bands="red").upsampled
    assert open_file_layer(tmp_path).band_names == ["B04", "B11"]
    assert open_file_layer(tmp_path, sensor="sentinel-2").band_names == ["red", "swir16"]


def test_different_products_are_stacked_or_rejected(tmp_path):
    for name in ("field_nir.tif", "field_red.tif"):
        write_raster(tmp_path / name, make_noise(5, 5))
    assert open_file_layer(tmp_path).band_names == ["nir", "red"]
    write_raster(tmp_path / "SCL.tif", make_noise(5, 5))
    with pytest.raises(SourceError, match=r"field_nir\.tif .* are different products"):
        open_file_layer(tmp_path)


def test_map_sheets_named_like_bands_are_mosaicked(tmp_path):
    write_raster(tmp_path / "B1.tif", make_noise(5, 5))
    write_raster(tmp_path / "B2.tif", make_noise(5, 5), EAST)
    assert open_file_layer(tmp_path).read().shape == (1, 5, 10)


def test_class_codes_are_not_interpolated(tmp_path):
    file = write_raster(tmp_path / "a.tif", make_noise(5, 5, dtype="uint8"))
    with rasterio.open(file, "r+") as target:
        target.write_colormap(1, {1: (9, 9, 9, 255)})
    with pytest.raises(RecipeError, match="holds class codes"):
        open_file_layer(file, resampling="bilinear")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gone.tif", "There is no file"),
        ("*.TIFF", "No file matches"),
        ("", "holds no raster"),
        ("notes.txt", "is not a raster"),
        ("sub/lonely.hdr", "header without its data file"),
    ],
)
def test_path_without_a_raster_raises(tmp_path, path, message):
    (tmp_path / "notes.txt").write_text("flown in June")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/lonely.hdr").write_text("ENVI")
    with pytest.raises(QuadratError, match=message):
        open_file_layer(tmp_path / path)


def test_brackets_in_a_name_are_not_a_glob(tmp_path):
    directory = tmp_path / "flight [2024]"
    directory.mkdir()
    file = write_raster(directory / "a [1].tif", make_noise(5, 5))
    assert open_file_layer(file).key == open_file_layer(directory).key == open_file_layer(directory / "*.tif").key
