import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadrat.statistics.areas import Z_95, allocate_sample, compute_stratified_sample_size, estimate_areas
from testkit.area_simulations import (
    OLOFSSON_COUNTS,
    OLOFSSON_HECTARES,
    simulate_olofsson_coverage,
    simulate_random_map_coverage,
)


@pytest.mark.parametrize(
    ("metric", "values", "margins", "digits"),
    [
        ("area", [21_158, 11_686, 285_770, 581_386], [6_158, 3_756, 15_510, 16_282], 0),
        ("users_accuracy", [0.880, 0.733, 0.927, 0.963], [0.074, 0.101, 0.040, 0.021], 3),
        ("producers_accuracy", [0.749, 0.847, 0.935, 0.962], [0.213, 0.254, 0.034, 0.018], 3),
        ("overall_accuracy", 0.9465, 0.0185, 4),
    ],
)
def test_the_olofsson_example_is_reproduced(metric, values, margins, digits):
    result = getattr(estimate_areas(OLOFSSON_COUNTS, OLOFSSON_HECTARES), metric)
    assert result.value.round(digits).tolist() == values
    assert (Z_95 * result.standard_error).round(digits).tolist() == margins
    assert np.all((result.low < result.value) & (result.value < result.high))


def test_interval_width_is_within_a_fifth_of_olofssons_for_large_classes():
    area = estimate_areas(OLOFSSON_COUNTS, OLOFSSON_HECTARES).area
    assert (area.high - area.low)[2:] == pytest.approx(2 * Z_95 * area.standard_error[2:], rel=0.2)


@pytest.mark.parametrize("per_stratum", [None, 50])
def test_intervals_cover_every_true_area(per_stratum):
    result = simulate_olofsson_coverage(per_stratum, samples=300, draws=400)
    assert result.published.min() >= 0.9
    assert result.accuracies.min() >= 0.9
    assert result.wald.min() < 0.8


def test_intervals_cover_small_classes_among_many_large_ones():
    assert simulate_random_map_coverage(10, seed=0, samples=200, draws=300).published.min() >= 0.9


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(0, 2))
def test_areas_add_up_and_lie_within_their_bounds(seed, strata, extra_classes):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(rng.integers(1, 30, strata), rng.dirichlet([0.3] * (strata + extra_classes), strata))
    mapped = rng.lognormal(0, 2, strata)
    result = estimate_areas(counts, mapped, draws=200)
    assert result.area.value.sum() == pytest.approx(mapped.sum())
    for estimate, upper_limit in zip(result, (1, 1, 1, mapped.sum()), strict=True):
        defined = ~np.isnan(estimate.value)
        assert np.all(
            (estimate.low >= 0) & (estimate.low <= estimate.value) & (estimate.value <= estimate.high), where=defined
        )
        assert np.all(estimate.high <= upper_limit * (1 + 1e-9), where=defined)


def test_error_free_sample_has_nonzero_interval_width():
    result = estimate_areas(50 * np.eye(2, dtype=int), np.array([10.0, 1000.0]))
    assert result.area.high[0] > 40
    assert result.overall_accuracy.low < 0.97


def test_the_size_is_that_of_the_olofsson_example():
    assert compute_stratified_sample_size(OLOFSSON_HECTARES, np.array([0.7, 0.6, 0.9, 0.95]), Z_95 * 0.01) == 641


def test_points_follow_area_between_the_bounds():
    counts = allocate_sample(400, np.array([1.0, 1, 100, 200]), np.full(4, 50), np.array([7, 900, 900, 900]))
    assert counts.tolist() == [7, 50, 114, 229]
