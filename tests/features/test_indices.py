import numpy as np
import pytest
import rioxarray
import spyndex

import quadrat
from quadrat.core.errors import FeatureError, RecipeError
from quadrat.features.context import FeatureContext
from quadrat.features.indices import build_index_layer, list_available_indices
from quadrat.features.indices.catalogue import CATALOGUE, is_scale_dependent, load_spyndex_catalogue
from quadrat.raster.arrays import convert_xarray_to_layer
from quadrat.raster.layer import Band
from quadrat.recipe.formula import parse_formula
from quadrat.recipe.spectral import IndicesSettings
from testkit.rasters import make_array, make_layer
from tests.features.building import build_feature

WAVELENGTHS = np.arange(400, 2500)
SPECTRA = np.random.default_rng(0).uniform(0.05, 0.5, (len(WAVELENGTHS), 3, 4)).astype(np.float32)


def make_hyperspectral_cube(values=SPECTRA, wavelengths=WAVELENGTHS):
    return make_array(values).assign_coords(wavelength=("band", wavelengths))


def make_named_cube(*names):
    return make_array(SPECTRA[: len(names)]).assign_coords(band=list(names))


def test_wetland_study_indices_equal_their_formulas():
    r = dict(zip(WAVELENGTHS, SPECTRA.astype(float), strict=True))
    expected = {
        "ARI2": r[800] * (1 / r[550] - 1 / r[700]),
        "CRI1": 1 / r[510] - 1 / r[550],
        "CM": r[1650] / r[2215],
        "IO": r[660] / r[485],
        "NDNI": (np.log(1 / r[1510]) - np.log(1 / r[1680])) / (np.log(1 / r[1510]) + np.log(1 / r[1680])),
        "RGRI": sum(r[i] for i in range(600, 700)) / sum(r[j] for j in range(500, 600)),
        "WWI": (r[427] - r[950]) / (r[427] + r[950]),
    }
    actual = quadrat.indices(make_hyperspectral_cube(), [name.lower() for name in expected])
    assert list(actual) == list(expected)
    np.testing.assert_allclose(actual.to_dataarray(), list(expected.values()), rtol=1e-6)


def test_ndvi_equals_the_one_shipped_with_leipzig(data):
    cube = rioxarray.open_rasterio(data / "leipzig_s2/leipzig_raster.tif")
    np.testing.assert_allclose(quadrat.indices(cube, "NDVI")["NDVI"], cube[7], atol=1e-6)


def test_finds_the_wavelengths_of_a_file(data):
    cube = rioxarray.open_rasterio(data / "indian_pines/aviris.tif")
    wavelengths = np.array([float(name.removesuffix(" nm")) for name in cube.long_name])
    nearest = [cube.values[abs(wavelengths - centre).argmin()] for centre in (1650, 2215)]
    np.testing.assert_allclose(quadrat.indices(cube, "CM")["CM"], nearest[0] / nearest[1], rtol=1e-6)


def test_exactly_the_indices_that_change_with_scale_need_reflectance():
    unscaled, halved = (
        quadrat.indices(make_hyperspectral_cube(values), list(CATALOGUE)) for values in (SPECTRA, SPECTRA / 2)
    )
    changed = {name for name in CATALOGUE if not np.allclose(unscaled[name], halved[name])}
    assert changed == {name for name, index in CATALOGUE.items() if is_scale_dependent(parse_formula(index.formula))}
    assert {"EVI", "CRI1", "NDNI"} <= changed and not {"NDVI", "ARI2"} & changed


def test_equals_spyndex_on_sentinel_2(data):
    cube = rioxarray.open_rasterio(data / "para_s2_l2a/sen2.tif")[:, ::4, ::4].astype(np.float32)
    codes = {"A": "B1", "B": "B2", "G": "B3", "R": "B4", "RE1": "B5", "RE2": "B6", "RE3": "B7", "N": "B8"}
    codes |= {"N2": "B8A", "S1": "B11", "S2": "B12"}
    bands = {letter: cube.values[cube.long_name.index(code)].astype(float) for letter, code in codes.items()}
    # CATALOGUE defines these names on narrow bands, and its ExG normalises by the sum of the bands.
    name_collisions = {"ARI2", "MCARI", "PSRI", "SIPI", "ExG"}
    names = sorted((load_spyndex_catalogue().keys() | {"EVI", "EVI2", "SAVI"}) - name_collisions)
    actual = quadrat.indices(cube, names)
    assert len(actual) > 150
    for name in names:
        constants = {"g": 2.5, "C1": 6, "C2": 7.5, "L": 0.5 if name == "SAVI" else 1}
        with np.errstate(all="ignore"):
            expected = spyndex.computeIndex(name, bands | constants)
        np.testing.assert_allclose(
            actual[name], np.where(np.isinf(expected), np.nan, expected), 1e-6, 1e-9, err_msg=name
        )


@pytest.mark.parametrize(
    ("cube", "options"),
    [
        (make_named_cube("Red", "NIR"), {}),
        (make_named_cube("red", "nir08").to_dataset("band"), {}),
        (make_named_cube("B04", "B08", "B8A"), {}),
        (make_named_cube("b4", "b5"), {"bands": {"NIR": "B5", "red": "b4"}}),
        (make_hyperspectral_cube(SPECTRA[:3], [0.665, 0.84, 0.89]), {}),
    ],
)
def test_bands_resolve_by_any_supported_name(cube, options):
    red, nir = SPECTRA[:2]
    np.testing.assert_allclose(quadrat.indices(cube, "ndvi", **options)["NDVI"], (nir - red) / (nir + red), atol=1e-6)


def test_integers_do_not_overflow_and_zero_over_zero_is_missing():
    cube = make_array(np.array([[[60_000, 0]] * 2, [[40_000, 0]] * 2], np.uint16)).assign_coords(band=["red", "nir"])
    np.testing.assert_allclose(quadrat.indices(cube, "NDVI")["NDVI"][0], [-0.2, np.nan])


def test_a_band_must_lie_within_the_tolerance():
    cube = make_hyperspectral_cube(SPECTRA[:2], [430, 920])
    with pytest.raises(FeatureError, match=r"WWI needs a band within 20 nm of 950 nm.*b2 \(920 nm\)"):
        quadrat.indices(cube, "WWI")
    assert list(quadrat.indices(cube, "WWI", tolerance=30)) == ["WWI"]
    with pytest.raises(FeatureError, match="a distinct band"):
        quadrat.indices(make_hyperspectral_cube(SPECTRA[:2], [550, 800]), "PRI")


@pytest.mark.parametrize("names", [[f"B{n}" for n in range(1, 12)], [f"B0{n}" for n in range(1, 9)]])
def test_ambiguous_sensor_band_numbers_raise(names):
    with pytest.raises(FeatureError, match="NDVI needs a band named nir"):
        quadrat.indices(make_named_cube(*names), "NDVI")


def test_unknown_names_get_a_suggestion():
    with pytest.raises(RecipeError, match="Did you mean 'NDVI'"):
        quadrat.indices(make_named_cube("red", "nir"), "NDVVI")
    with pytest.raises(RecipeError, match="could be the index BAI or BaI"):
        quadrat.indices(make_named_cube("red", "nir"), "bai")
    with pytest.raises(RecipeError, match="Did you mean 'nir'"):
        quadrat.indices(make_named_cube("red", "nir"), "NDVI", bands={"nirr": "nir"})


def test_digital_numbers_raise_only_for_scale_dependent_indices():
    raw = make_hyperspectral_cube(SPECTRA * 10_000)
    with pytest.raises(FeatureError, match="needed for EVI, NDNI, but 'input' has values around"):
        quadrat.indices(raw, ["NDVI", "EVI", "NDNI"])
    assert list(quadrat.indices(raw, ["NDVI", "ARI2"])) == ["NDVI", "ARI2"]


def test_available_indices_follow_bands_and_units():
    bands = [Band("b1", 660), Band("nir")]
    assert list_available_indices(make_layer(SPECTRA[:2] * 255, bands=bands)) == ["NDVI", "SR"]
    assert {"NDVI", "SAVI", "EVI2"} <= set(list_available_indices(make_layer(SPECTRA[:2], bands=bands)))
    assert list_available_indices(make_layer(SPECTRA[0])) == []


def test_indices_are_computed_per_input_layer(workspace):
    may, july = make_layer(SPECTRA[:2], "may", ["red", "blue"]), make_layer(SPECTRA[2:4], "july", ["red", "blue"])
    layer = build_feature(workspace, may, july, op="indices", names="io")
    assert layer.band_names == ["may_IO", "july_IO"]
    np.testing.assert_allclose(layer.read(), SPECTRA[0:4:2] / SPECTRA[1:4:2], rtol=1e-6)


def test_indices_are_computed_per_date(workspace):
    bands = [Band(f"{name}_{month}", None, name) for month in ("2020-06", "2020-07") for name in ("red", "nir")]
    layer = make_layer(np.reshape([0.1, 0.3, 0.1, 0.4], (4, 1, 1)), "s2", bands)
    context = FeatureContext("vi", layer.grid, workspace, {"s2": layer})
    layer_values = build_index_layer(IndicesSettings(of="s2", names="NDVI"), context)
    assert layer_values.band_names == ["NDVI_2020-06", "NDVI_2020-07"]
    assert layer_values.read().ravel() == pytest.approx([0.5, 0.6])


def test_a_dataset_of_variables_over_time_has_an_index_for_each_date():
    days = np.array(["2020-06-01", "2020-07-01"], "datetime64[ns]")
    red = make_array(np.array([0.1, 0.2]).reshape(2, 1, 1) * np.ones((2, 2))).rename(band="time")
    cube = red.to_dataset(name="red").assign(nir=red * 0 + 0.3)
    assert convert_xarray_to_layer(cube).band_names == ["red_b1", "red_b2", "nir_b1", "nir_b2"]
    actual = quadrat.indices(cube.assign_coords(time=days), "NDVI")
    assert list(actual) == ["NDVI_2020_06_01", "NDVI_2020_07_01"]
    np.testing.assert_allclose(actual.to_dataarray()[:, 0, 0], [0.5, 0.2], rtol=1e-6)
