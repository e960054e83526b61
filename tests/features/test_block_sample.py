import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from quadrat.execution.runner import ThreadRunner
from quadrat.features.block_sample import BLOCK_SIZE, compute_sorted_percentile, sample_values
from testkit.rasters import make_grid, make_layer
from tests.features.building import make_recording_layer


def make_index_layer(height, width):
    return np.arange(height * width, dtype=np.float32).reshape(height, width)


def sample_first_band(layer, workers=1, **options):
    return next(sample_values("Fit", layer, ThreadRunner(workers), **options))


def test_small_scene_is_sampled_completely():
    values = make_index_layer(300, 1200)
    values[5], values[7, 7] = np.nan, -np.inf
    np.testing.assert_array_equal(sample_first_band(make_layer(values)), values[np.isfinite(values)])


def test_large_scene_sample_is_dispersed_and_independent_of_workers_and_tile_size(monkeypatch):
    layer, budget = make_layer(make_index_layer(1280, 1280)), 20 * BLOCK_SIZE**2
    sampled = sample_first_band(layer, pixels=budget)
    assert len(np.unique(sampled)) == budget
    assert np.histogram(sampled, 4, (0, 1280**2))[0].min() > 0
    monkeypatch.setattr("quadrat.raster.layer.TILE_BYTES", 1)
    np.testing.assert_array_equal(sample_first_band(layer, 3, pixels=budget), sampled)


def test_sampling_continues_until_it_has_valid_pixels():
    values = np.full((1280, 1280), np.nan)
    values[700:710, 300:310] = 1
    assert len(sample_first_band(make_layer(values), pixels=BLOCK_SIZE**2)) == 100


def test_sparse_mosaic_reads_only_its_footprint():
    side = 300_000
    plots = shapely.union_all([shapely.box(at, at, at + 20, at + 20) for at in range(120, side, 10_000)])
    full_layer = np.broadcast_to(np.float32(1), (1, side, side))
    layer = make_recording_layer(make_layer([[0]]), values=full_layer, grid=make_grid(side, side), footprint=plots)
    assert len(sample_first_band(layer)) == sum(window.height * window.width for window, _ in layer.reads) == 30 * 400


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=50), st.floats(0, 100))
def test_percentile_equals_numpy(values, percent):
    assert compute_sorted_percentile(np.sort(values), percent) == pytest.approx(
        np.percentile(values, percent), abs=1e-6
    )
