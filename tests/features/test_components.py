import numpy as np
import pytest
import rioxarray
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage
from sklearn.decomposition import PCA

import quadrat
from quadrat.core.errors import FeatureError, RecipeError
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.features.components.axes import count_components
from quadrat.raster.layer import Band
from quadrat.storage.store import open_store
from testkit.rasters import make_array, make_layer, read_tiled
from testkit.spectral_reference import compute_max_difference, compute_reference_mnf
from tests.features.building import build_feature

NURSERY_EIGENVALUES = np.array(
    [9.488, 2.609, 1.983, 1.157, 0.24, 0.195, 0.108, 0.091, 0.045, 0.034, 0.014, 0.013, 0.01, 0.009, 0.003, 0.001]
)


def make_scene(bands=7, height=40, width=50, seed=0):
    """Return three smooth patterns mixed into each band, with noise and a large mean."""
    rng = np.random.default_rng(seed)
    patterns = ndimage.gaussian_filter(rng.normal(size=(3, height, width)), (0, 3, 3))
    mixed = np.tensordot(rng.normal(0, 300, (bands, 3)), patterns, 1)
    return (5000 + mixed + rng.normal(size=mixed.shape)).astype(np.float32)


def test_mnf_equals_spectral_python_on_aviris(data):
    cube = rioxarray.open_rasterio(data / "indian_pines/aviris.tif").load()
    actual = quadrat.mnf(cube)
    eigenvalues, expected = compute_reference_mnf(cube.values, 30)
    assert list(actual) == [f"mnf{number}" for number in range(1, 31)]
    np.testing.assert_allclose(actual.attrs["eigenvalues"], eigenvalues, rtol=1e-8)
    assert compute_max_difference(actual.to_dataarray(), expected) < 1e-4


@pytest.mark.parametrize("matrix", ["covariance", "correlation"])
def test_pca_equals_scikit_learn_on_aviris_with_its_signs(data, matrix):
    cube = rioxarray.open_rasterio(data / "indian_pines/aviris.tif").load()
    rows = cube.values.reshape(200, -1).T.astype(float)
    rows = rows / rows.std(axis=0, ddof=1) if matrix == "correlation" else rows
    peer = PCA(0.99, svd_solver="covariance_eigh").fit(rows)
    actual = quadrat.pca(cube, 0.99, matrix)
    np.testing.assert_allclose(actual.attrs["eigenvalues"][: len(actual)], peer.explained_variance_, rtol=1e-8)
    difference = actual.to_dataarray().values.reshape(len(actual), -1).T - peer.transform(rows)
    assert (abs(difference) / np.sqrt(peer.explained_variance_)).max() < 1e-4


@given(
    st.integers(2, 9), st.sampled_from([(20, 30), (140, 9), (9, 270)]), st.sampled_from([0, 0.02]), st.integers(0, 99)
)
def test_mnf_eigenvalues_follow_the_definition_across_blocks_and_holes(bands, shape, missing, seed):
    cube = make_scene(bands, *shape, seed).astype(float)
    cube[np.random.default_rng(seed).random(cube.shape) < missing] = np.nan
    differences = cube[:, 1:, :-1] - (cube[:, 1:, 1:] + cube[:, :-1, :-1]) / 2
    signal, noise = (np.cov(part[:, np.isfinite(part).all(axis=0)]) for part in (cube, differences))
    actual = quadrat.mnf(make_array(cube), 1)
    np.testing.assert_allclose(actual.attrs["eigenvalues"], linalg.eigvalsh(signal, noise / 1.5)[::-1], rtol=1e-8)
    np.testing.assert_array_equal(np.isnan(actual["mnf1"]), np.isnan(cube).any(axis=0))


def test_white_noise_has_mnf_eigenvalues_of_one():
    noise = np.random.default_rng(0).normal(0, 5, (4, 200, 200))
    assert quadrat.mnf(make_array(noise), 2).attrs["eigenvalues"] == pytest.approx([1] * 4, abs=0.03)


@pytest.mark.parametrize(("rule", "count"), [("kaiser", 4), ("scree", 5), (0.95, 4), (0.96, 5), (7, 7)])
def test_rules_agree_with_the_tree_nursery_study(rule, count):
    assert count_components(NURSERY_EIGENVALUES, rule) == count


@pytest.mark.parametrize("op", ["mnf", "pca"])
def test_result_is_bit_identical_for_any_tiles_workers_and_input_split(op, tmp_path):
    cube = make_scene(7, 400, 390)
    one, three = (Workspace(open_store(tmp_path / str(workers)), ThreadRunner(workers)) for workers in (1, 3))
    untiled = build_feature(one, make_layer(cube), op=op, components=4).read()
    layer = build_feature(three, make_layer(cube[:2], "a"), make_layer(cube[2:], "b"), op=op, components=4)
    np.testing.assert_array_equal(read_tiled(layer, 67), untiled)
    np.testing.assert_array_equal(layer.read(bands=[2]), untiled[2:3])


@pytest.mark.parametrize("function", [quadrat.mnf, quadrat.pca])
def test_signs_do_not_depend_on_the_order_of_bands(function):
    actual, reversed_ = (function(make_array(cube), 3).to_dataarray() for cube in (make_scene(), make_scene()[::-1]))
    np.testing.assert_allclose(actual, reversed_, atol=1e-3)


@pytest.mark.parametrize("settings", [{"op": "mnf"}, {"op": "pca"}, {"op": "pca", "matrix": "correlation"}])
def test_constant_and_empty_bands_are_excluded_and_reported(workspace, settings):
    cube = make_scene()
    degraded = np.concatenate([cube, np.full_like(cube[:1], 0.1), np.full_like(cube[:1], np.nan)])
    layer, clean = (build_feature(workspace, make_layer(given), components=3, **settings) for given in (degraded, cube))
    np.testing.assert_allclose(layer.read(), clean.read(), atol=1e-4)
    assert layer.notes == ("'f' leaves out bands that are constant or missing: image.b8, image.b9.",)


def test_singular_noise_matrix_reduces_rank_with_a_note():
    cube = make_scene()
    actual = quadrat.mnf(make_array(np.concatenate([cube, cube[:1], cube[1:2] / 2])))
    assert compute_max_difference(actual.to_dataarray(), quadrat.mnf(make_array(cube)).to_dataarray().values) < 1e-3
    assert "7 independent directions of its 9 bands" in actual.attrs["notes"]
    assert "7 components, all that its input holds, instead of 30" in actual.attrs["notes"]


def test_fewer_pixels_than_bands():
    actual = quadrat.mnf(make_array(make_scene(20, 4, 4)))
    assert len(actual) == 8 and np.isfinite(actual.to_dataarray()).all()
    assert "too few pixels" in actual.attrs["notes"]


@pytest.mark.parametrize(
    ("cube", "message"),
    [
        (np.full((2, 5, 5), np.nan), "no data"),
        (np.ones((2, 5, 5)), "constant"),
        (np.indices((5, 5)), "no noise"),
        (make_scene(2, 2, 2), "larger area"),
    ],
)
def test_inputs_without_components_raise(cube, message):
    with pytest.raises(FeatureError, match=message):
        quadrat.mnf(make_array(cube))


@pytest.mark.parametrize("components", [0, -1, 2.5, "many", True, "100%", float("nan")])
def test_invalid_component_counts_raise(components):
    with pytest.raises(RecipeError, match="a count, a share"):
        quadrat.pca(make_array(make_scene()), components)


def test_fitted_axes_are_reused_only_if_bands_match(workspace):
    fitted, cube = {}, make_scene(3)
    bands = [Band("green", 560), Band("red", 660), Band("nir", 840)]
    first = build_feature(workspace, make_layer(cube, bands=bands), op="mnf", fitted=fitted)
    part = make_layer(cube[::-1, :10], bands=bands[::-1])
    np.testing.assert_array_equal(build_feature(workspace, part, op="mnf", fitted=fitted).read(), first.read()[:, :10])
    for op, input_bands, message in [
        ("pca", bands, "used mnf"),
        ("mnf", bands[:2], "also read image.nir"),
        ("mnf", [*bands, Band("blue")], "did not read image.blue"),
        ("mnf", [*bands[:2], Band("nir", 950)], "other wavelengths"),
    ]:
        with pytest.raises(FeatureError, match=message):
            build_feature(workspace, make_layer(make_scene(len(input_bands)), bands=input_bands), op=op, fitted=fitted)
