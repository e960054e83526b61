"""Which plots train a monitored run, and what happens when too few are left."""

import numpy as np
import pytest

from quadrat.change.comparison import compare_runs
from quadrat.core.errors import ExperimentError, RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.inference.published_map import open_map
from quadrat.storage.store import open_store
from tests.change.simulation import SPECTRA, run_baseline, run_scene
from tests.change.sites import read_change_summary
from tests.change.test_clouds import SCENES, render_scene
from tests.sites import read_map

pytestmark = pytest.mark.integration
CLASSES = SCENES.baseline_classes
FOREST, GRASS, SAND, WATER = range(4)


def get_excluded_labels(run):
    return [plot["label"] for plot in run.accuracy["left_out"]]


def test_most_plots_of_a_class_can_be_cleared(tmp_path):
    run_baseline(tmp_path, SCENES)
    classes = CLASSES.copy()
    classes[:64][classes[:64] == FOREST] = SAND
    cleared_count = (classes != CLASSES).sum() // 256
    assert 13 / 2 < cleared_count < 12
    run = run_scene(tmp_path, render_scene(1, classes), SCENES.band_names)
    assert get_excluded_labels(run) == ["forest"] * cleared_count
    assert run.accuracy["map_accuracy"]["overall_accuracy"]["mean"] > 0.99
    assert (read_map(run) == classes + 1).mean() > 0.999


def test_a_class_without_valid_plots_reuses_the_models_until_it_returns(tmp_path):
    run_baseline(tmp_path, SCENES)
    flooded = np.where(CLASSES == GRASS, WATER, CLASSES)
    runs = []
    for seed, classes in enumerate([flooded, flooded, CLASSES, CLASSES], 1):
        runs.append(run_scene(tmp_path, (1 + seed / 10) * render_scene(seed, classes), SCENES.band_names))
        assert (read_map(runs[-1]) == classes + 1).mean() > 0.999
    assert [read_change_summary(run)["hectares"]["changed"] for run in runs] == pytest.approx(
        [28.16, 0, 28.16, 0], abs=0.1
    )
    assert ["measured_in" in run.accuracy["map_accuracy"] for run in runs] == [True, True, True, False]
    assert any("Too few plots of grass" in note for note in runs[0].accuracy["notes"])


def test_models_of_other_settings_are_not_reused(tmp_path):
    run_baseline(tmp_path, SCENES)
    flooded = render_scene(1, np.where(CLASSES == GRASS, WATER, CLASSES))
    with pytest.raises(ExperimentError, match="Too few plots of grass"):
        run_scene(tmp_path, flooded, SCENES.band_names, classifiers=["minimum_distance"])


def test_the_season_of_one_class_is_not_change(tmp_path):
    run_baseline(tmp_path, SCENES)
    spectra = SPECTRA.copy()
    spectra[:4, GRASS] = 0.05, 0.14, 0.06, 0.6
    run = run_scene(tmp_path, render_scene(1, spectra=spectra), SCENES.band_names)
    assert (get_excluded_labels(run), read_change_summary(run)["hectares"]["changed"]) == ([], 0)
    assert read_change_summary(run)["drift"]["shifted_classes"] == ["grass"]


def test_a_declared_season_may_resemble_another_class(tmp_path):
    run_baseline(tmp_path, SCENES)
    spectra = SPECTRA.copy()
    spectra[:4, GRASS] = 0.12, 0.17, 0.19, 0.33
    scene = render_scene(1, spectra=spectra)
    run = run_scene(tmp_path, scene, SCENES.band_names, {"seasonal_classes": "grass"})
    assert get_excluded_labels(run) == []
    assert read_change_summary(run)["hectares"]["changed"] < 0.1
    with pytest.raises(RecipeError, match="seasonal_classes has meadow"):
        run_scene(tmp_path, render_scene(2), SCENES.band_names, {"seasonal_classes": "meadow"})


def test_a_later_run_trained_on_outdated_plots_is_not_compared(tmp_path):
    baseline = run_baseline(tmp_path, SCENES)
    flooded = render_scene(1, np.where(CLASSES == GRASS, WATER, CLASSES))
    current = run_scene(tmp_path, flooded, SCENES.band_names, monitor=False)
    with pytest.raises(ExperimentError, match="trained on plots whose cover has changed"):
        compare_runs(open_map(baseline.folder), open_map(current.folder), open_store(tmp_path / "to"), ThreadRunner(1))


def test_carried_pixels_keep_their_agreement_under_a_minimum_mapping_unit(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.04, SCENES.baseline.shape).astype(np.float32)
    settings = {"map": {"minimum_mapping_unit": 300}}
    baseline = run_baseline(tmp_path, SCENES._replace(baseline=render_scene(0) + noise), **settings)
    run = run_scene(tmp_path, render_scene(1) + noise, SCENES.band_names, **settings)
    expected = read_map(baseline, "agreement.tif")
    assert (expected < 100).mean() > 0.02
    assert (read_map(run, "agreement.tif") != expected).mean() < 0.001


def test_apply_reproduces_the_map_of_its_own_imagery(tmp_path):
    noisy = render_scene(0) + np.random.default_rng(0).normal(0, 0.04, SCENES.baseline.shape).astype(np.float32)
    baseline = run_baseline(tmp_path, SCENES._replace(baseline=noisy))
    run = run_scene(tmp_path, noisy, SCENES.band_names, {"run": baseline.folder, "method": "apply"}, name="other")
    assert run.accuracy["map_accuracy"]["measured_in"] == baseline.id
    assert np.array_equal(read_map(run), read_map(baseline))
