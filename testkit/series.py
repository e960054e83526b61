"""Builders of time series, and plain per-pixel versions of the temporal features."""

import numpy as np
import pandas as pd
import rasterio

import quadrat
from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_array


def make_series(values, dates, name="ndvi"):
    """Return a georeferenced (time, y, x) DataArray."""
    array = make_array(np.asarray(values, np.float32)).rename(band="time")
    return array.assign_coords(time=pd.DatetimeIndex(dates)).rename(name)


def make_cloudy_series():
    """Return 5 x 6 pixels on 60 irregular dates of 2022: noisy seasons that peak in any month, with 35% missing."""
    rng = np.random.default_rng(0)
    offsets = np.sort(rng.choice(np.arange(2, 360), 60, replace=False))
    values = 0.5 + 0.3 * np.cos(2 * np.pi * (offsets[:, None, None] / 365 - rng.random((5, 6))))
    values += 0.03 * rng.standard_t(2, values.shape)
    values[rng.random(values.shape) < 0.35] = np.nan
    return make_series(values, pd.Timestamp("2022-01-01") + pd.to_timedelta(offsets, "D"))


def split_valid_observations(series):
    """Return the valid days of the year and values of each pixel of a series within one calendar year."""
    days, columns = series.time.dt.dayofyear.values, series.values.reshape(len(series), -1).T.astype(float)
    return [(days[~np.isnan(values)], values[~np.isnan(values)]) for values in columns]


def compute_hidden_errors(series, hidden_masks, methods, cloud_fraction=0.0):
    """Hide each of `hidden_masks` of a 16-day series in turn. Return the RMSE there of `nearest` and of `methods`.

    `cloud_fraction` of the visible observations are mixed with 30% to 100% of a cloud of value 6,000.
    """
    rng, residuals = np.random.default_rng(0), {method: [] for method in ("nearest", *methods)}
    opacity = (rng.random(series.shape) < cloud_fraction) * rng.uniform(0.3, 1, series.shape)
    step_distances = np.abs(np.subtract.outer(range(len(series)), range(len(series))))
    for hidden in hidden_masks:
        visible = series.copy(data=np.where(hidden, np.nan, series.values + opacity * (6000 - series.values)))
        dates, rows, cols = np.nonzero(np.broadcast_to(hidden, series.shape))
        distances = np.where(np.isnan(visible.values[:, rows, cols]), np.inf, step_distances[:, dates])
        estimates = {"nearest": visible.values[distances.argmin(axis=0), rows, cols]}
        estimates |= {name: quadrat.interpolate(visible, name)["value"].values[dates, rows, cols] for name in methods}
        for method, estimate in estimates.items():
            residuals[method].append(estimate - series.values[dates, rows, cols])
    values = np.array([np.concatenate(parts) for parts in residuals.values()])
    return dict(
        zip(residuals, np.sqrt(np.square(values[:, np.isfinite(values).all(axis=0)]).mean(axis=1)), strict=True)
    )


def list_date_masks(series):
    """Return a mask for each date of `series`, which hides that date."""
    return np.eye(len(series), dtype=bool)[:, :, None, None]


def read_dated_files(directory_name, band_number):
    """Return one band of the shared files `<name>_<date>.tif` as a series, with NaN for nodata."""
    files = sorted((SHARED_DATA_DIRECTORY / directory_name).glob("*_????-??-??.tif"))
    values = []
    for file in files:
        with rasterio.open(file) as dataset:
            values.append(dataset.read(band_number, masked=True, out_dtype=np.float32).filled(np.nan))
    return make_series(values, [file.stem[-10:] for file in files], "value")


def compute_reference_weights(days, values, direction):
    """Return the outlier weights of one pixel's valid observations."""
    medians = []
    for index, day in enumerate(days):
        window = slice(max(index - 2, 0), index + 3)
        medians.append(np.median(values[window][np.abs(days[window] - day) <= 64]))
    bounds = {"low": (None, 0), "high": (0, None), "both": (None, None), "none": (0, 0)}[direction]
    scaled = np.clip(values - medians, *bounds) / (4 * np.median(np.abs(np.diff(values))))
    return np.maximum(np.maximum(1 - scaled**2, 0) ** 2, 1e-6)


def compute_reference_whittaker(days, values, weights, nodes, smoothing):
    """Return one pixel's smoothed values at `nodes`, by dense least squares."""
    identity, ratio = np.eye(len(nodes)), smoothing / (nodes[1] - nodes[0])
    basis = np.column_stack([np.interp(days, nodes, unit_vector) for unit_vector in identity])
    penalties = np.vstack([ratio**0.5 * np.diff(identity, 1, axis=0), ratio**1.5 * np.diff(identity, 2, axis=0)])
    design = np.vstack([basis * weights[:, None] ** 0.5, penalties])
    solution = np.linalg.lstsq(design, np.r_[values * weights**0.5, np.zeros(len(penalties))])[0]
    return np.clip(solution, values.min(), values.max())


def compute_reference_phenology(days, values, threshold, is_cyclic):
    """Return one pixel's start, peak, end, length, amplitude and integral, from a curve sampled 100 times a day."""
    peak_day = days[values.argmax()]
    first, last = (peak_day - 365, peak_day + 365) if is_cyclic else (days[0], days[-1])
    x = np.arange(first * 100, last * 100 + 1) / 100
    curve = np.interp(x, days, values, period=365 if is_cyclic else None)
    before, after = curve[x <= peak_day][::-1], curve[x >= peak_day]
    rise_days, fall_days = (
        np.argmax(side <= side.min() + threshold * (values.max() - side.min())) / 100 for side in (before, after)
    )
    start, end = peak_day - rise_days, peak_day + fall_days
    in_season = (x >= start - 1e-6) & (x <= end + 1e-6)
    amplitude = values.max() - (before.min() + after.min()) / 2
    return start, peak_day, end, end - start, amplitude, np.trapezoid(curve[in_season], x[in_season])
