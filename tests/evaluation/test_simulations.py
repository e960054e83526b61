"""Quick versions of testkit/simulations.py, with the same bounds."""

import pytest

from testkit import simulations

QUICK_SIMULATIONS = {
    "equal feature sets": lambda: simulations.simulate_equal_feature_sets(60, repeats=10),
    "real gain": lambda: simulations.simulate_real_gain(5),
    "coverage": lambda: simulations.simulate_coverage(simulations.UNEQUAL, 60, repeats=10),
    "selection among noise": lambda: simulations.simulate_selection_among_noise(10, 2),
    "clusters apart": lambda: simulations.simulate_wide_window_on_noise(3, chained=False),
    "clusters chained": lambda: simulations.simulate_wide_window_on_noise(3, chained=True),
    "adaptive window": lambda: simulations.simulate_adaptive_window_on_noise(4),
    "best of six": lambda: simulations.simulate_best_of_six(8, 10),
}
MIN_NAIVE_VALUES = {
    "equal feature sets": 0.25,
    "selection among noise": 0.7,
    "clusters apart": 0.5,
    "clusters chained": 0.35,
    "adaptive window": 0.35,
    "best of six": 0.05,
}
"""The minimum error of the naive method, below which the simulation would not discriminate."""


@pytest.mark.parametrize(
    "name", [*list(QUICK_SIMULATIONS)[:-1], pytest.param("best of six", marks=pytest.mark.integration)]
)
def test_simulation_is_within_bounds(name):
    figures = QUICK_SIMULATIONS[name]()
    assert [figure for figure in figures if not figure.is_within_bounds] == []
    if name in MIN_NAIVE_VALUES:
        (naive,) = (figure for figure in figures if figure.lower_bound is figure.upper_bound is None)
        assert naive.value > MIN_NAIVE_VALUES[name]
