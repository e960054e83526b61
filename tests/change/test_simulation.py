"""The changed area at any changed fraction, with and without cloud and a brightness shift."""

import itertools

import numpy as np
import pytest

from quadrat.core.errors import ExperimentError
from tests.change.simulation import (
    detect_in_memory,
    detect_simulated_change,
    draw_case,
    measure_errors,
    run_baseline,
    simulate_scenes,
)

SEED = 100
TRAINED_ON_CLOUD = 0.6, True, False
"""The one case that stops: the flood leaves too few plots, and the baseline's models had trained on cloud."""


def assert_area_is_accurate(scenes, status):
    relative_error, uncompared_fraction = measure_errors(scenes, status)
    assert abs(relative_error) <= 0.1
    assert uncompared_fraction <= 0.05


@pytest.mark.parametrize(("fraction", "has_cloud"), list(itertools.product([0.01, 0.25, 0.6, 0.9], [False, True])))
def test_change_detection_finds_the_planted_area(workspace, fraction, has_cloud):
    scenes = simulate_scenes(draw_case(SEED, fraction, has_cloud, True))
    assert_area_is_accurate(scenes, detect_in_memory(workspace, scenes))


def test_the_cloud_mask_does_not_depend_on_the_tiling(workspace):
    scenes = simulate_scenes(draw_case(SEED, 0.25, True, True))
    status = detect_in_memory(workspace, scenes)
    assert (status[scenes.obscured] == 0).mean() > 0.8
    assert np.array_equal(status, detect_in_memory(workspace, scenes, tile_size=32))


@pytest.mark.integration
@pytest.mark.parametrize("has_shift", [False, True])
@pytest.mark.parametrize("has_cloud", [False, True])
@pytest.mark.parametrize("fraction", [0.01, 0.3, 0.6, 0.9])
def test_every_method_publishes_the_planted_area(tmp_path, fraction, has_cloud, has_shift):
    case = draw_case(SEED + 1, fraction, has_cloud, has_shift)
    scenes = simulate_scenes(case)
    baseline = run_baseline(tmp_path, scenes)
    for method in ("retrain", "apply", "change"):
        if (fraction, has_cloud, has_shift) == TRAINED_ON_CLOUD and method != "change":
            assert case.cloud == "baseline"
            with pytest.raises(ExperimentError, match="plots were under cloud"):
                detect_simulated_change(tmp_path, scenes, baseline, method)
        else:
            assert_area_is_accurate(scenes, detect_simulated_change(tmp_path, scenes, baseline, method))
