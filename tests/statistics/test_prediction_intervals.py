"""Prediction intervals, against data with a known noise."""

import numpy as np
import pytest

from quadrat.statistics.prediction_intervals import HeldOutPredictions, calibrate_intervals, cross_validate_intervals


def draw_predictions(rng, count):
    """The noise is skewed, and proportional to the value."""
    mean = rng.uniform(10, 100, count)
    return HeldOutPredictions(
        mean * rng.gamma(9, 1 / 9, count), mean, np.zeros(count), np.ones(count), np.arange(count)
    )


def test_intervals_cover_low_and_high_values_alike():
    rng = np.random.default_rng(0)
    model, new = calibrate_intervals(draw_predictions(rng, 2000), (0, 300)), draw_predictions(rng, 20_000)
    _, lower, upper = model.predict(new.mean, new.std)
    assert [np.mean(new.observed < lower), np.mean(new.observed > upper)] == pytest.approx([0.05, 0.05], abs=0.015)
    covered = (lower <= new.observed) & (new.observed <= upper)
    assert [covered[new.mean < 55].mean(), covered[new.mean > 55].mean()] == pytest.approx([0.9, 0.9], abs=0.03)


def test_values_stay_in_the_observed_range_and_a_positive_quantity_has_no_negative_bound():
    model = calibrate_intervals(draw_predictions(np.random.default_rng(0), 100), (0, 300))
    value, lower, _ = model.predict(np.array([-5.0, 1e4]), np.zeros(2))
    assert (value.tolist(), lower[0]) == ([0, 300], 0)


def test_a_unit_does_not_calibrate_its_own_interval():
    held_out = draw_predictions(np.random.default_rng(0), 50)._replace(unit=np.arange(50) // 10)
    shifted = held_out._replace(observed=held_out.observed + 1000 * (held_out.unit == 0))
    before, after = (cross_validate_intervals(predictions, (0, 300)) for predictions in (held_out, shifted))
    np.testing.assert_array_equal(before[:, :10], after[:, :10])
    assert (after[2, 10:] > before[2, 10:]).all()
