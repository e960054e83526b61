import pickle
from importlib.metadata import PackageNotFoundError

import numpy as np
import pytest
from scipy import ndimage

from quadrat.core.errors import FeatureError
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.features.embedding import model
from quadrat.raster.blocks import clear_block_cache
from quadrat.raster.chips import create_boxes
from quadrat.raster.grid import Window
from quadrat.storage.store import open_store
from testkit.rasters import make_layer, read_tiled
from testkit.simulations import simulate_embeddings_on_noise
from tests.features.building import build_feature
from tests.features.embedding.fake_model import FakeEncoder

NOISE = np.random.default_rng(0).random((4, 70, 90))
BANDS = ["blue", "green", "red", "nir"]


def build_embedding(workspace, model, values=NOISE, bands=BANDS, grid=None, **settings):
    layer = make_layer(values, bands=bands, grid=grid)
    return build_feature(
        workspace, layer, **{"op": "embedding", "model": model, "chip": 16, "components": 5} | settings
    )


def test_values_equal_a_plain_weighted_mean_of_chips(workspace, fake_model):
    layer = build_embedding(workspace, fake_model)
    ramp = np.array([1, 3, 5, 7, *[8] * 8, 7, 5, 3, 1])
    sums, weights = np.zeros((5, 110, 130)), np.zeros((110, 130))
    for chip in layer.chip_grids[0].list_window_chips(Window(0, 0, 70, 90)):
        tokens = layer.tokens.get_or_compute_tokens(chip) @ layer.axes - layer.offsets
        pixels = ndimage.zoom(tokens.transpose(2, 0, 1), (1, 4, 4), order=1, mode="nearest", grid_mode=True)
        slices = chip.get_slices_in(Window(-20, -20, 110, 130))
        sums[:, *slices] += pixels * np.outer(ramp, ramp)
        weights[slices] += np.outer(ramp, ramp)
    assert layer.band_names == ["e1", "e2", "e3", "e4", "e5"]
    np.testing.assert_allclose(layer.read(), sums[:, 20:90, 20:110] / weights[20:90, 20:110], atol=1e-5)


def test_values_are_equal_at_any_tiling_and_worker_count_and_gaps_are_missing(workspace, fake_model, tmp_path):
    values = NOISE.copy()
    values[1, 20:60, 30:70] = np.nan
    values[3, 0] = np.nan
    expected = build_embedding(workspace, fake_model, values).read()
    assert (np.isnan(expected) == np.isnan(values[1])).all()
    clear_block_cache()
    layer = build_embedding(Workspace(open_store(tmp_path / "other"), ThreadRunner(1)), fake_model, values)
    np.testing.assert_array_equal(read_tiled(pickle.loads(pickle.dumps(layer)), 23), expected)
    np.testing.assert_array_equal(layer.read(bands=[1, 3]), expected[[1, 3]])


def test_chips_are_cached_for_any_component_count(workspace, fake_model):
    expected = build_embedding(workspace, fake_model).read()
    FakeEncoder.chips.clear()
    clear_block_cache()
    np.testing.assert_allclose(build_embedding(workspace, fake_model, components=99).read()[:5], expected, atol=1e-5)
    assert FakeEncoder.chips == []


def test_part_of_the_grid_has_the_same_values_away_from_its_edge(workspace, fake_model):
    fitted = {}
    layer = build_embedding(workspace, fake_model, fitted=fitted)
    part = build_embedding(workspace, fake_model, NOISE[:, 7:, 5:], grid=layer.grid[7:, 5:], fitted=fitted)
    np.testing.assert_array_equal(part.read()[:, 16:, 16:], layer.read()[:, 23:, 21:])


def test_components_show_neither_seams_nor_token_positions(workspace, fake_model):
    values = ndimage.gaussian_filter(np.random.default_rng(1).random((4, 300, 300)), (0, 3, 3))
    layer = build_embedding(workspace, fake_model, values, chip=32)
    pixels = layer.read(Window(6, 6, 288, 288))
    steps_by_phase = np.abs(np.diff(layer.read(Window(6, 6, 288, 289)))).reshape(-1, 24).mean(axis=0)
    # Without blending, the step at a chip's edge is 14 times the median.
    assert steps_by_phase.max() < 3 * np.median(steps_by_phase)
    means_by_phase = pixels.reshape(5, 12, 24, 12, 24).mean(axis=(1, 3))
    assert (means_by_phase.std(axis=(1, 2)) < 0.3 * pixels.std(axis=(1, 2))).all()


@pytest.mark.parametrize("window", [None, 5])
def test_support_is_exactly_the_pixels_that_affect_a_value(workspace, fake_model, window):
    fitted = {}

    def read_pixel(values):
        layer = build_embedding(workspace, fake_model, values, fitted=fitted)
        layer = build_feature(workspace, layer, op="focal", window=window) if window else layer
        return layer.read(Window(33, 41, 1, 1)), layer.chip_grids[0]

    expected, chip_grid = read_pixel(NOISE)
    [[top, left, bottom, right]] = chip_grid.compute_supports(create_boxes(33, 41, 1, 1))
    for inset, is_equal in ((0, True), (1, False)):
        slices = np.s_[:, top + inset : bottom - inset, left + inset : right - inset]
        values = 1 - NOISE
        values[slices] = NOISE[slices]
        assert np.array_equal(read_pixel(values)[0], expected) == is_equal


@pytest.mark.parametrize(
    ("bands", "references", "expected"),
    [
        (BANDS, ["image"], [2, 1, 0]),
        (BANDS, ["image.nir", "image.red", "image.green"], [3, 2, 1]),
        (BANDS, ["image.nir"], [3, 3, 3]),
        (["nir", "red", "green"], ["image"], [0, 1, 2]),
    ],
)
def test_model_sees_the_stretched_bands_in_order(workspace, fake_model, bands, references, expected):
    layer = build_embedding(workspace, fake_model, 3000 * NOISE[: len(bands)], bands, of=references)
    chip = layer.chip_grids[0].list_window_chips(Window(30, 30, 1, 1))[0]
    low, high = np.percentile(NOISE[expected], [1, 99], axis=(1, 2), keepdims=True)
    stretched = np.clip((NOISE[expected][:, *chip.slices] - low) / (high - low), 0, 1)
    assert any(np.allclose(seen, stretched, atol=1e-5) for seen in FakeEncoder.chips)


def test_invalid_inputs_are_refused(workspace, fake_model, tmp_path):
    with pytest.raises(FeatureError, match=r"needs red, green and blue, but reads 4 bands.*of: \[image.b1, image.b2"):
        build_embedding(workspace, fake_model, bands=None)
    with pytest.raises(FeatureError, match=r"image\.red has no data"):
        build_embedding(workspace, fake_model, NOISE * np.nan)
    with pytest.raises(FeatureError, match="reads another embedding"):
        build_feature(workspace, build_embedding(workspace, fake_model), op="embedding", of="f.e1")
    with pytest.raises(FeatureError, match="revision=main needs a Hub model"):
        build_embedding(workspace, fake_model, revision="main")
    with pytest.raises(FeatureError, match=r"directory \S+absent has no config\.json"):
        build_embedding(workspace, str(tmp_path / "absent"))
    (tmp_path / "model/config.json").write_text("[")
    with pytest.raises(FeatureError, match=r"config\.json of the model \S+ is not a JSON object"):
        build_embedding(workspace, fake_model)


def test_missing_extra_is_named(workspace, monkeypatch):
    def raise_not_found(package):
        raise PackageNotFoundError(package)

    monkeypatch.setattr(model, "version", raise_not_found)
    with pytest.raises(FeatureError, match=r"needs the extra quadrat\[embeddings\], but torch is not installed"):
        build_embedding(workspace, "facebook/dinov2-small")


def test_clustered_plots_on_noise_score_chance(fake_model):
    separated, unseparated, shuffled = simulate_embeddings_on_noise(4, model=fake_model, chip=16)
    assert separated.is_within_bounds, separated
    assert shuffled.is_within_bounds, shuffled
    assert unseparated.value > 0.45
