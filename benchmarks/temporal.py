"""Gap filling and temporal metrics beside xarray, on a Sentinel-2 band with real cloud gaps."""

import warnings
from functools import partial

import numpy as np

import quadrat
from benchmarks.harness import Comparison, time_calls
from testkit.series import read_dated_files

TARGET = 20
SIDE = 256
PERCENTILES = (0, 10, 25, 50, 75, 90, 100)
POLYNOMIAL_DEGREE = 6
"""Has as many coefficients as three harmonics."""


def compare_interpolation(series, size_text):
    theirs = time_calls(partial(series.interpolate_na, "time"), repeats=2)
    ours = time_calls(partial(quadrat.interpolate, series, max_gap=None))
    difference = float(np.abs(ours.result["value"] / theirs.result - 1).max())
    assert difference < 1e-5, difference
    peer, agreement = "xarray `interpolate_na`", f"relative differences of at most {difference:.0e}"
    yield Comparison(f"linear gap filling, {size_text}", peer, theirs.best, ours.best, TARGET, agreement, ours.first)
    for method in ("whittaker", "covariance"):
        ours = time_calls(partial(quadrat.interpolate, series, method, max_gap=None))
        assert not (ours.result["value"].isnull() & theirs.result.notnull()).any()
        agreement = "the same gaps are filled; the peer is only linear"
        yield Comparison(f"`{method}`, {size_text}", peer, theirs.best, ours.best, TARGET, agreement, ours.first)


def run_xarray_metrics(series):
    with warnings.catch_warnings(action="ignore"):
        series.polyfit("time", POLYNOMIAL_DEGREE)
        return series.quantile(np.divide(PERCENTILES, 100), "time")


def compare_metrics(series, size_text):
    theirs = time_calls(partial(run_xarray_metrics, series), repeats=1)
    ours = time_calls(partial(quadrat.temporal_metrics, series, percentiles=PERCENTILES))
    quantiles = ours.result[[f"value_p{percent}" for percent in PERCENTILES]].to_dataarray()
    np.testing.assert_allclose(quantiles, theirs.result, rtol=1e-6)
    work, agreement = f"all temporal metrics, {size_text}", "equal quantiles; the peer has no rates or phenology"
    return Comparison(work, "xarray `quantile`, `polyfit`", theirs.best, ours.best, TARGET, agreement, ours.first)


def run():
    series = read_dated_files("rondonia_20lmr", 3)[:, :SIDE, :SIDE].copy()
    size_text = f"{len(series)} dates, {SIDE} x {SIDE} px"
    return [*compare_interpolation(series, size_text), compare_metrics(series, size_text)]
