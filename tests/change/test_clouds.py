"""Cloud, bright surfaces and gaps in monitored runs."""

import numpy as np
import pytest

from quadrat.core.errors import NoClearScenes
from tests.change.simulation import (
    CLOUD_SPECTRUM,
    SPECTRA,
    SimulationCase,
    detect_in_memory,
    run_baseline,
    run_scene,
    simulate_scenes,
)
from tests.change.sites import read_change_summary
from tests.sites import read_map

SCENES = simulate_scenes(SimulationCase(0.05, texture=0))._replace(current=None, current_classes=None)
PATCH = np.s_[30:62, 30:62]
SNOW_SPECTRUM = np.array([0.85, 0.85, 0.83, 0.75])


def render_scene(seed, classes=SCENES.baseline_classes, cloud=None, spectra=SPECTRA):
    values = spectra[:4, classes]
    if cloud is not None:
        values[:, *cloud] = CLOUD_SPECTRUM[:4, None, None]
    return (values + np.random.default_rng(seed).normal(0, 0.006, values.shape)).astype(np.float32)


def detect(workspace, baseline, current, classes=SCENES.baseline_classes, **changes):
    return detect_in_memory(
        workspace, SCENES._replace(baseline=baseline, current=current, current_classes=classes, **changes)
    )


@pytest.mark.parametrize("band_names", [SCENES.band_names, ["b1", "b2", "b3", "b4"]])
@pytest.mark.parametrize("cloud", [PATCH, np.s_[20:27, 20:27]])
def test_cloud_in_either_scene_is_not_compared(workspace, cloud, band_names):
    expected = np.ones(SCENES.obscured.shape, np.uint8)
    expected[cloud] = 0
    scenes = render_scene(0), render_scene(1, cloud=cloud)
    for pair in (scenes, scenes[::-1]):
        status = detect(workspace, *pair, band_names=band_names)
        assert not status[cloud].any()
        assert (status != expected).sum() <= 3


def test_a_snow_class_is_not_cloud_when_it_grows(workspace):
    spectra = SPECTRA.copy()
    spectra[:4, 2] = SNOW_SPECTRUM
    classes = SCENES.baseline_classes.copy()
    classes[PATCH] = 2
    status = detect(workspace, render_scene(0, spectra=spectra), render_scene(1, classes, spectra=spectra), classes)
    assert status.all()
    assert ((status == 2) != (classes != SCENES.baseline_classes)).sum() <= 3


@pytest.mark.integration
def test_run_masks_cloud_unless_mask_clouds_is_false(tmp_path):
    baseline = run_baseline(tmp_path, SCENES)
    cloudy = render_scene(1, cloud=PATCH)
    run = run_scene(tmp_path, cloudy, SCENES.band_names)
    assert not read_map(run)[PATCH].any()
    assert read_change_summary(run)["hectares"]["changed"] == 0
    assert "10.2" in read_change_summary(run)["caveats"][0]
    unmasked = run_scene(tmp_path, cloudy, SCENES.band_names, {"mask_clouds": False})
    assert read_change_summary(unmasked)["before"]["run"] == baseline.id
    assert read_map(unmasked).all()
    assert read_change_summary(unmasked)["hectares"]["changed"] > 2


@pytest.mark.integration
@pytest.mark.parametrize(("rows", "message"), [(80, "mask_clouds: false"), (96, "No part of the imagery")])
def test_an_overcast_scene_stops_the_run(tmp_path, rows, message):
    run_baseline(tmp_path, SCENES)
    with pytest.raises(NoClearScenes, match=message):
        run_scene(tmp_path, render_scene(1, cloud=np.s_[:rows, :]), SCENES.band_names)


@pytest.mark.integration
def test_an_overcast_baseline_gives_no_change(tmp_path):
    run_baseline(tmp_path, SCENES._replace(baseline=render_scene(0, cloud=np.s_[:, :])))
    run = run_scene(tmp_path, render_scene(1), SCENES.band_names)
    assert not read_map(run, "change.tif").any()
    assert (read_map(run) == SCENES.baseline_classes + 1).mean() > 0.999


@pytest.mark.integration
@pytest.mark.parametrize("method", ["retrain", "apply"])
def test_change_under_cloud_is_reported_by_the_next_clear_run(tmp_path, method):
    classes = SCENES.baseline_classes.copy()
    classes[PATCH] = 3
    run_baseline(tmp_path, SCENES)
    gap = render_scene(2, classes)
    gap[:, *PATCH] = np.nan
    scenes = [render_scene(1, classes, cloud=PATCH), gap, render_scene(3, classes), render_scene(4, classes)]
    runs = [run_scene(tmp_path, scene, SCENES.band_names, {"method": method}) for scene in scenes]
    expected = [0, 0, (classes != SCENES.baseline_classes).sum() / 100, 0]
    assert [read_change_summary(run)["hectares"]["changed"] for run in runs] == pytest.approx(expected, abs=0.1)


@pytest.mark.integration
def test_polygons_under_cloud_do_not_change(tmp_path):
    settings = {"unit": "polygon", "statistics": ["mean"], "grid": {"resolution": 5}}
    run_baseline(tmp_path, SCENES, **settings)
    run = run_scene(tmp_path, render_scene(1, cloud=PATCH), SCENES.band_names, **settings)
    assert read_change_summary(run)["hectares"]["changed"] == 0
    assert len(run.accuracy["left_out"]) == 4
