"""`op: temporal` against NumPy, a finely sampled curve and analytic seasons."""

import numpy as np
import pandas as pd
import pytest

import quadrat
from testkit.series import compute_reference_phenology, make_cloudy_series, make_series, split_valid_observations


def compute_metrics_by_pixel(series, metrics, **arguments):
    values = quadrat.temporal_metrics(series, metrics, **arguments).to_dataarray().values
    return values.reshape(len(values), -1).T


def make_season(start, peak_date):
    """Return one year of a sinusoid from 0.2 to 0.8, at 5-day steps."""
    dates = pd.date_range(start, periods=73, freq="5D")
    values = 0.5 + 0.3 * np.cos(2 * np.pi * (dates - pd.Timestamp(peak_date)).days.values / 365)
    return make_series(values[:, None, None] * np.ones((2, 2)), dates)


def test_quantiles_equal_xarray():
    series = make_cloudy_series()
    metrics = quadrat.temporal_metrics(series, "quantiles", [0, 33, 100])
    assert list(metrics) == ["ndvi_p0", "ndvi_p33", "ndvi_p100"]
    np.testing.assert_allclose(metrics.to_dataarray(), series.quantile([0, 0.33, 1], "time"), atol=1e-6)


@pytest.mark.parametrize(("dates", "cycle_days"), [("2022", 365.25), ("2022-03/2022-10", 245)])
def test_harmonics_equal_least_squares(dates, cycle_days):
    series, expected = make_cloudy_series(), []
    for days, values in split_valid_observations(series.sel(time=slice(dates[:7], dates[-7:]))):
        angle = 2 * np.pi * days / cycle_days
        design = np.column_stack([angle**0, np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)])
        terms = np.linalg.lstsq(design, values)[0]
        expected.append([*terms, np.hypot(*terms[1:3]), np.hypot(*terms[3:])])
    metrics = compute_metrics_by_pixel(series, "harmonics", harmonics=2, dates=dates)
    np.testing.assert_allclose(metrics, expected, atol=1e-5)


def test_metrics_are_missing_where_the_observations_cannot_determine_them():
    series = make_season("2022-01-01", "2022-07-01")
    series[:, 0, 0], series[1:, 0, 1], series[12:, 1, 0] = np.nan, np.nan, np.nan
    metrics = quadrat.temporal_metrics(series).notnull()
    assert metrics["ndvi_p50"].values.ravel().tolist() == [False, True, True, True]
    assert metrics["ndvi_cos1"].values.ravel().tolist() == [False, False, False, True]
    for name in ("ndvi_max_rise", "ndvi_season_peak"):
        assert metrics[name].values.ravel().tolist() == [False, False, True, True]


@pytest.mark.parametrize("rate_days", [1, 30])
def test_rates_equal_a_search_over_pairs(rate_days):
    series, expected = make_cloudy_series(), []
    for days, values in split_valid_observations(series):
        pairs = [
            (first, np.argmax(days >= day + rate_days)) for first, day in enumerate(days[days + rate_days <= days[-1]])
        ]
        slopes = [((values[b] - values[a]) / (days[b] - days[a]), (days[a] + days[b]) / 2) for a, b in pairs]
        expected.append([*max(slopes), *min(slopes)])
    np.testing.assert_allclose(compute_metrics_by_pixel(series, "rates", rate_days=rate_days), expected, rtol=1e-5)


@pytest.mark.parametrize(("dates", "is_cyclic", "threshold"), [("2022", True, 0.5), ("2022-03/2022-10", False, 0.2)])
def test_phenology_equals_a_finely_sampled_curve(dates, is_cyclic, threshold):
    series = make_cloudy_series()
    expected = [
        compute_reference_phenology(days, values, threshold, is_cyclic)
        for days, values in split_valid_observations(series.sel(time=slice(dates[:7], dates[-7:])))
    ]
    metrics = compute_metrics_by_pixel(series, "phenology", threshold=threshold, dates=dates)
    np.testing.assert_allclose(metrics, expected, atol=0.025)


@pytest.mark.parametrize(
    ("start", "peak_date", "peak_day"),
    [
        ("2022-01-01", "2022-07-15", 196),
        ("2022-01-01", "2022-01-16", 16),
        ("2022-01-01", "2022-12-12", 346),
        ("2022-07-05", "2023-01-16", 381),
        ("2023-07-05", "2024-01-16", 381),
    ],
)
def test_a_season_has_the_same_length_in_either_hemisphere_and_across_new_year(start, peak_date, peak_day):
    metrics = compute_metrics_by_pixel(make_season(start, peak_date), "phenology")[0]
    integral = 0.5 * 182.5 + 0.3 * 365 / np.pi
    np.testing.assert_allclose(metrics, [peak_day - 91.25, peak_day, peak_day + 91.25, 182.5, 0.6, integral], atol=0.1)


def test_a_constant_series_has_a_season_of_length_zero():
    series = make_season("2022-01-01", "2022-07-01") * 0 + 0.4
    assert compute_metrics_by_pixel(series, "phenology")[0].tolist() == [1, 1, 1, 0, 0, 0]
