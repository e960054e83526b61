import json
from dataclasses import replace

import numpy as np
import pytest
import rioxarray
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import graycomatrix, graycoprops

import quadrat
from quadrat.core.errors import FeatureError, LimitError, RecipeError
from quadrat.features.texture.layer import describe_classes_outside_range
from quadrat.raster.grid import Window
from quadrat.recipe.texture import MEASURES
from testkit.rasters import make_array, make_layer, read_tiled
from testkit.texture_reference import compute_pixel_texture, compute_reference_texture, quantise_values
from tests.features.building import build_feature, make_recording_layer

OFFSETS = st.tuples(st.integers(-3, 3), st.integers(-3, 3)).filter(any)


def make_speckle(*shape, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < missing, np.nan, rng.random(shape)).astype(np.float32)


def test_equals_envi():
    levels = np.array([[28, 1, 24, 10], [8, 6, 29, 15], [11, 5, 6, 19], [18, 21, 20, 15]])
    actual = quadrat.texture(make_array(levels), value_range=(0, 64))
    assert tuple(actual) == MEASURES
    envi = [13.1111, 104.0988, 0.12799, 207.1111, 11.7778, 2.19722, 0.11111, -0.25160]
    np.testing.assert_allclose(actual.to_dataarray()[:, 1, 1], envi, rtol=4e-5)


@given(
    shape=st.tuples(st.integers(2, 9), st.integers(2, 9)),
    window=st.sampled_from([3, 5, 11]),
    levels=st.sampled_from([2, 5, 64, 256]),
    offsets=st.lists(OFFSETS, min_size=1, max_size=3, unique=True),
    symmetric=st.booleans(),
    missing=st.sampled_from([0, 0.2, 0.7]),
    seed=st.integers(0, 99),
)
def test_equals_reference_implementation(shape, window, levels, offsets, symmetric, missing, seed):
    values = make_speckle(*shape, missing=missing, seed=seed)
    actual = quadrat.texture(make_array(values), window, None, levels, offsets, (0.1, 0.9), symmetric)
    expected = compute_reference_texture(quantise_values(values, 0.1, 0.9, levels), window, offsets, symmetric)
    np.testing.assert_allclose(actual.to_dataarray(), expected, rtol=2e-6, atol=1e-6)


def test_sums_stay_exact_at_the_limits():
    values = np.where(make_speckle(258, 258) < 0.02, 0, 255)
    actual = quadrat.texture(make_array(values), 255, levels=256, value_range=(0, 256), symmetric=True)
    expected = compute_pixel_texture(values.astype(float), 128, 128, 255, symmetric=True)
    np.testing.assert_allclose(actual.to_dataarray()[:, 128, 128], expected, rtol=1e-6)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("window", [3, 21])
def test_equals_scikit_image_on_landsat(data, window, symmetric):
    band = rioxarray.open_rasterio(data / "lanjaron_corine/sat.tif")[3]
    actual = quadrat.texture(band, window, symmetric=symmetric).to_dataarray().values
    grey, half = quantise_values(band.values, *np.percentile(band, [1, 99]), 64).astype(np.uint8), window // 2
    names = [name.replace("second_moment", "ASM") for name in MEASURES]
    for row, col in np.random.default_rng(0).integers(20, 370, (60, 2)):
        # One more row and column give scikit-image, which pairs inside its array, the same pairs.
        patch = grey[row - half : row + half + 2, col - half : col + half + 2]
        matrix = graycomatrix(patch, [1], [np.pi / 4], 64, symmetric=symmetric, normed=True)
        expected = [graycoprops(matrix, name).item() for name in names]
        np.testing.assert_allclose(actual[:, row, col], expected, rtol=1e-6, atol=1e-7)


def test_result_is_bit_identical_for_any_tiling_and_band_subset(workspace):
    image = make_layer(make_speckle(2, 45, 70, missing=0.1))
    layer = build_feature(workspace, image, op="texture", window=[3, 9], offset=[[1, 1], [-2, 0]], symmetric=True)
    untiled = layer.read()
    for size in (7, 32):
        np.testing.assert_array_equal(read_tiled(layer, size), untiled)
    for bands in ([5], [0, 31], [6, 7, 9, 20]):
        np.testing.assert_array_equal(layer.read(Window(3, 4, 20, 1), bands), untiled[bands, 3:23, 4:5])


def test_layer_names_bands_and_reads_only_requested_inputs(workspace):
    image = make_recording_layer(make_layer(make_speckle(2, 40, 40), "s2", ["red", "nir"]))
    height = make_layer(make_speckle(40, 40), "chm", ["height"])
    layer = build_feature(workspace, image, height, op="texture", window=[3, 9], measures="Second Moment")
    assert layer.band_names[:3] == ["s2_red_second_moment_3", "s2_red_second_moment_9", "s2_nir_second_moment_3"]
    assert (len(layer.bands), layer.bands[5].family, layer.support_radius) == (6, "second_moment", 5)
    image.reads.clear()
    layer.read(Window(10, 10, 5, 5), [2])
    assert image.reads == [(Window(8, 8, 9, 9), [1])]


def test_the_function_keeps_coordinates_and_names_several_bands_and_windows():
    cube = make_array(make_speckle(2, 8, 8)).assign_coords(band=["red", "nir"])
    actual = quadrat.texture(cube, np.array([3, 5]), ["entropy"])
    assert list(actual) == ["red_entropy_3", "red_entropy_5", "nir_entropy_3", "nir_entropy_5"]
    assert actual.rio.crs == cube.rio.crs and actual.x.equals(cube.x)
    assert json.loads(actual.attrs["value_ranges"])["input.nir"] == pytest.approx(np.percentile(cube[1], [1, 99]))


def test_nodata_and_infinity_are_never_grey_levels():
    values = make_speckle(9, 9)
    values[2, 2], values[6, 6] = -9999, np.inf
    actual = quadrat.texture(make_array(values).assign_attrs(nodata=-9999)).to_dataarray()
    values[2, 2] = values[6, 6] = np.nan
    np.testing.assert_array_equal(actual, quadrat.texture(make_array(values)).to_dataarray())
    assert np.isnan(actual).sum() == 2 * 8


def test_constant_and_empty_bands(workspace):
    values = np.full((3, 30, 30), 7.0)
    values[1], values[2, 10, 10] = np.nan, 8
    layer = build_feature(workspace, make_layer(values), op="texture")
    pixels = layer.read()
    assert pixels[:8, 5, 5].tolist() == [0, 0, 1, 0, 0, 0, 1, 1]
    assert np.isnan(pixels[8:16]).all()
    assert pixels[17, 10, 10] > 0
    assert layer.notes[0].endswith("image.b1, image.b2.")


def test_selects_the_band_of_highest_entropy(workspace):
    values = make_speckle(3, 30, 30) ** np.array([6, 1, 3])[:, None, None]
    layer = build_feature(workspace, make_layer(values), op="texture", pick="highest entropy", measures="mean")
    assert layer.band_names == ["image_b2_mean_3"]
    np.testing.assert_array_equal(layer.read()[0], quadrat.texture(make_array(values[1]))["mean"])


def test_fitted_grey_ranges_are_reused(workspace):
    fitted, values = {}, make_speckle(2, 20, 20)
    first = build_feature(workspace, make_layer(values), op="texture", fitted=fitted)
    reusing_layer = build_feature(workspace, make_layer(values * 2, bands=["b2", "b1"]), op="texture", fitted=fitted)
    assert reusing_layer.ranges == first.ranges[::-1]
    with pytest.raises(FeatureError, match=r"earlier run.*image\.b1.*image\.red"):
        build_feature(workspace, make_layer(values, bands=["red", "nir"]), op="texture", fitted=fitted)


def test_reports_classes_outside_the_grey_range(workspace):
    layer = build_feature(workspace, make_layer(make_speckle(2, 9, 9)), op="texture", value_range=[0, 1])
    values = np.array([[0.5, 0.5, 2, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, -1, -2, np.nan]])
    (note,) = describe_classes_outside_range(layer, values, np.array([0, 0, 0, 1, 1, 1]), ["reed", "water", "absent"])
    assert "'water'" in note and "image.b2" in note and "image.b1" not in note


def test_upsampled_duplicate_and_too_many_inputs_raise(workspace):
    image = make_layer(make_speckle(20, 4, 4))
    with pytest.raises(FeatureError, match="measure the resampling"):
        build_feature(workspace, replace(image, upsampled=True), op="texture")
    with pytest.raises(RecipeError, match=r"image\.b1 twice"):
        build_feature(workspace, image, op="texture", of=["image", "image.b1"])
    with pytest.raises(LimitError, match="20,320 bands"):
        build_feature(workspace, image, op="texture", window=list(range(3, 256, 2)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"window": 4}, "odd. Use 3 or 5"),
        ({"window": 100_001}, "255"),
        ({"levels": 1}, "levels"),
        ({"measures": ["entropie"]}, "entropy"),
        ({"measures": []}, "measures"),
        ({"offset": (0, 0)}, "itself"),
        ({"offset": 1}, "rows, columns"),
        ({"value_range": (5, 5)}, "minimum, maximum"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(arguments, message):
    with pytest.raises(RecipeError, match=message):
        quadrat.texture(make_array(make_speckle(4, 4)), **arguments)


def test_configured_value_range_is_stored_as_fitted_state(workspace):
    fitted, image = {}, make_layer(make_speckle(2, 9, 9))
    first = build_feature(workspace, image, op="texture", value_range=[-5, 5], fitted=fitted)
    assert build_feature(workspace, image, op="texture", fit_from="run", fitted=fitted).ranges == first.ranges
    with pytest.raises(FeatureError, match="has another op"):
        build_feature(workspace, image, op="pca", fit_from="run", fitted=fitted)
