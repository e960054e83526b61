import pickle
from itertools import product

import numpy as np
import pytest

import quadrat
from quadrat.core.errors import FeatureError, RecipeError
from quadrat.raster.layer import ArrayLayer
from quadrat.recipe.focal import FocalSettings
from testkit.rasters import make_array, make_layer, read_tiled
from tests.features.building import build_feature

SETTINGS = {
    "focal": {"op": "focal", "window": [5, 3]},
    "texture": {"op": "texture", "window": [5, 3], "measures": ["mean", "contrast"]},
}


def make_patches(missing=0.0):
    """Return two bands of noisy 7 px patches."""
    rng = np.random.default_rng(0)
    values = np.kron(rng.normal(0, 5, (2, 3, 4)), np.ones((7, 7))) + rng.normal(size=(2, 21, 28))
    return np.where(rng.random(values.shape) < missing, np.nan, values).astype(np.float32)


def find_reference_centre(guide, row, column, radius):
    """Return the centre of the pixel's window, by the definition in docs/features.md."""
    costs = {}
    for r, c in product((row, row - radius, row + radius), (column, column - radius, column + radius)):
        if 0 <= r < guide.shape[1] and 0 <= c < guide.shape[2] and np.isfinite(guide[:, [r, row], [c, column]]).all():
            pixels = guide[:, max(r - radius, 0) : r + radius + 1, max(c - radius, 0) : c + radius + 1]
            differences = np.nanmean((pixels - guide[:, row, column, None, None]) ** 2, axis=(1, 2))
            costs[r, c] = np.exp(np.log(differences + 0.1).mean()) * (2 / 3 if (r, c) == (row, column) else 1)
    return min(costs, key=costs.get, default=(row, column))


@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("op", SETTINGS)
def test_values_equal_the_reference_for_any_tiling(workspace, op, missing):
    image = make_layer(make_patches(missing))
    layer = build_feature(workspace, image, of="image.b1", adaptive=True, **SETTINGS[op])
    centred = build_feature(workspace, image, of="image.b1", **SETTINGS[op])
    guide, centred_values = build_feature(workspace, image, op="mnf").read().astype(float), centred.read()
    expected = centred_values.copy()
    for (row, column), (bands, radius) in product(np.ndindex(guide.shape[1:]), [(slice(2), 2), (slice(2, 4), 1)]):
        shifted = centred_values[bands, *find_reference_centre(guide, row, column, radius)]
        if np.isfinite([shifted, expected[bands, row, column]]).all():
            expected[bands, row, column] = shifted
    assert layer.bands == centred.bands
    assert 0.2 < np.mean(expected != centred_values) < 0.8
    np.testing.assert_array_equal(layer.read(), expected)
    np.testing.assert_array_equal(read_tiled(pickle.loads(pickle.dumps(layer)), 6), expected)
    np.testing.assert_array_equal(layer.read(bands=[3]), expected[[3]])


def test_a_step_edge_stays_sharp(workspace):
    step = np.repeat([0, 10], 15) + np.random.default_rng(0).normal(0, 0.1, (30, 30))
    means = build_feature(workspace, make_layer(step), op="focal", window=9, statistics="mean", adaptive=True).read()
    np.testing.assert_allclose(means[0], step, atol=0.5)
    variance = quadrat.texture(make_array(step), 9, "variance", adaptive=True)["variance"]
    assert variance.max() < 2 < 500 < quadrat.texture(make_array(step), 9, "variance")["variance"].max()


@pytest.mark.parametrize(("op", "expected_radius"), [("focal", 4), ("texture", 5)])
def test_support_radius_is_the_largest_distance_at_which_a_pixel_has_influence(workspace, op, expected_radius):
    values, fitted, distances = make_patches(), {}, []
    layer = build_feature(workspace, make_layer(values), fitted=fitted, adaptive=True, **SETTINGS[op])
    for row, column in product(range(7, 14, 2), repeat=2):
        perturbed = values.copy()
        perturbed[:, row, column] += 3
        other = build_feature(workspace, make_layer(perturbed), fitted=fitted, adaptive=True, **SETTINGS[op])
        distances.append(np.abs(np.argwhere((other.read() != layer.read()).any(axis=0)) - (row, column)).max())
    assert max(distances) == layer.support_radius == expected_radius


def test_the_guide_adds_its_own_support_radius(workspace):
    image = make_layer(make_patches())
    guide = ArrayLayer(**vars(image) | {"name": "other", "support_radius": 3})
    layer = build_feature(workspace, image, guide, of="image", guide="other", adaptive=True, **SETTINGS["focal"])
    assert layer.support_radius == 3 + 4


def test_invalid_guides_raise(workspace):
    with pytest.raises(RecipeError, match="Add adaptive: true"):
        build_feature(workspace, make_layer(make_patches()), op="focal", guide="image")
    with pytest.raises(FeatureError, match=r"Set another `guide`.*are constant"):
        build_feature(workspace, make_layer(np.ones((9, 9))), op="focal", adaptive=True)


def test_centred_settings_serialize_as_in_format_1():
    expected = '{"op":"focal","of":["a"],"fit_from":null,"window":[3],"statistics":["mean","std"]}'
    assert FocalSettings(of="a").model_dump_json() == expected
