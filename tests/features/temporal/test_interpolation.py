"""`op: interpolate` against NumPy, a dense solver and hidden observations."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import quadrat
from testkit.series import (
    compute_hidden_errors,
    compute_reference_weights,
    compute_reference_whittaker,
    list_date_masks,
    make_cloudy_series,
    make_series,
    read_dated_files,
    split_valid_observations,
)


@pytest.mark.parametrize("step", [1, 16, 45])
def test_linear_interpolation_equals_numpy(step):
    series = make_cloudy_series()
    filled = quadrat.interpolate(series, step=step, max_gap=None, dates="2022")["ndvi"]
    steps = np.arange(0, 365, step)
    assert list(filled.time.dt.dayofyear) == list(steps + 1)
    expected = [np.interp(steps + 1, days, values) for days, values in split_valid_observations(series)]
    np.testing.assert_allclose(filled.values.reshape(len(steps), -1).T, expected, atol=1e-6)
    assert filled.odc.geobox == series.odc.geobox


@pytest.mark.parametrize("method", ["linear", "whittaker"])
@pytest.mark.parametrize("max_gap", [0, 20, 45])
def test_gaps_longer_than_max_gap_stay_missing(method, max_gap):
    series = make_cloudy_series()
    filled = quadrat.interpolate(series, method, step=1, max_gap=max_gap, dates="2022")["ndvi"]
    expected = np.zeros((series[0].size, 365), bool)
    for is_missing, (days, _) in zip(expected, split_valid_observations(series), strict=True):
        for first, last in pairwise([1, *days, 365]):
            is_missing[first - 1 : last] = last - first > max_gap
        is_missing[days - 1] = False
    assert expected.any()
    np.testing.assert_array_equal(filled.isnull().values.reshape(365, -1).T, expected)


@pytest.mark.parametrize(
    ("step", "node_spacing", "outliers", "smoothing"), [(16, 16, "both", 10), (5, 5, "low", 30), (30, 15, "none", 4)]
)
def test_whittaker_equals_dense_least_squares(step, node_spacing, outliers, smoothing):
    series = make_cloudy_series()
    smoothed = quadrat.interpolate(series, "whittaker", step, None, smoothing, outliers, "2022")["ndvi"]
    nodes = np.arange(1, 365 + node_spacing, node_spacing)
    expected = [
        compute_reference_whittaker(days, values, compute_reference_weights(days, values, outliers), nodes, smoothing)
        for days, values in split_valid_observations(series)
    ]
    expected = np.transpose(expected)[:: step // node_spacing][: len(smoothed)]
    np.testing.assert_allclose(smoothed.values.reshape(len(smoothed), -1), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "cloud"), [("ndvi", -0.5), ("red", 0.5), ("nir", -0.5)])
def test_whittaker_ignores_two_consecutive_missed_clouds(name, cloud):
    dates = pd.date_range("2022-01-01", periods=37, freq="10D")
    truth = np.broadcast_to(0.6 + 0.1 * np.sin(np.arange(37) / 6)[:, None, None], (37, 2, 2))
    observed = truth.copy()
    observed[[5, 20, 21]] += cloud
    smoothed = quadrat.interpolate(make_series(observed, dates, name), "whittaker", step=10)[name]
    assert np.abs(smoothed - truth).max() < 0.02


def test_whittaker_preserves_a_harvest_and_a_short_peak_of_a_vegetation_index():
    values = np.full((24, 2, 2), 0.2)
    values[:8], values[16:18] = 0.8, 0.9
    series = make_series(values, pd.date_range("2022-01-01", periods=24, freq="16D"), "EVI")
    smoothed = quadrat.interpolate(series, "whittaker")["EVI"][:, 0, 0]
    assert smoothed[6] > 0.7 > 0.3 > smoothed[9]
    assert smoothed[16] > 0.6


@pytest.mark.parametrize("method", ["linear", "whittaker"])
def test_pixels_with_no_or_one_observation_and_infinities(method):
    values = np.full((3, 2, 2), np.nan)
    values[1, 0, 0], values[:, 1, 0], values[0, 1, 1] = 0.5, (0.25, np.inf, 0.25), -np.inf
    filled = quadrat.interpolate(make_series(values, ["2022-01-01", "2022-01-20", "2022-02-10"]), method)["ndvi"]
    np.testing.assert_allclose(filled, np.broadcast_to([[0.5, np.nan], [0.25, np.nan]], filled.shape))


def test_unsorted_dates_and_repeated_days_use_the_daily_mean():
    values = np.array([9, 1, 3, np.nan])[:, None, None] * np.ones((2, 2))
    series = make_series(values, ["2022-01-11", "2022-01-01 09:00", "2022-01-01 11:00", "2022-01-01 12:00"])
    filled = quadrat.interpolate(xr.Dataset({"red": series, "nir": 2 * series}), step=5)
    assert filled["red"][:, 0, 0].values.tolist() == [2, 5.5, 9]
    assert filled["nir"][:, 0, 0].values.tolist() == [4, 11, 18]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 0}, "step"),
        ({"method": "cubic"}, "whittaker"),
        ({"dates": "2019"}, "no date in 2019-01-01/2019-12-31"),
        ({"dates": "spring"}, "cannot read 'spring'"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(quadrat.QuadratError, match=message):
        quadrat.interpolate(make_cloudy_series(), **arguments)


def test_an_input_without_dates_is_an_error():
    with pytest.raises(quadrat.QuadratError, match="needs a time series"):
        quadrat.interpolate(make_cloudy_series().drop_vars("time"))


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("band_number", [2, 3, 4])
def test_hidden_clear_dates_of_rondonia_have_a_lower_error_than_the_nearest_clear_date(band_number):
    series = read_dated_files("rondonia_20lmr", band_number)[:, ::16, ::16]
    errors = compute_hidden_errors(series, list_date_masks(series), ["linear", "whittaker"])
    assert max(errors["linear"], errors["whittaker"]) < errors["nearest"]


def test_covariance_restores_an_event_that_lies_inside_a_gap():
    rng, dates = np.random.default_rng(0), pd.date_range("2022-01-01", periods=12, freq="16D")
    is_meadow = rng.random((30, 30)) < 0.5
    truth = np.where(is_meadow, 0.6, 0.8) + rng.normal(0, 0.01, (12, 30, 30))
    truth[5] -= 0.4 * is_meadow
    observed = make_series(truth, dates)
    observed[5, :10], observed[8], observed[:, 0, 0] = np.nan, np.nan, np.nan
    filled, linear = (quadrat.interpolate(observed, method)["ndvi"] for method in ("covariance", "linear"))
    assert np.abs(filled[5] - truth[5]).max() < 0.05 < 0.35 < np.abs(linear[5] - truth[5]).max()
    np.testing.assert_array_equal(filled.drop_isel(time=5), linear.drop_isel(time=5))
    assert filled[:, 0, 0].isnull().all()


@pytest.mark.parametrize("series", [make_cloudy_series(), make_cloudy_series().pad(x=20, y=20, mode="edge") * 0])
def test_covariance_is_linear_on_too_few_pixels_or_constant_values(series):
    series = make_series(series.values, series.time.values)
    xr.testing.assert_equal(quadrat.interpolate(series, "covariance"), quadrat.interpolate(series, "linear"))
