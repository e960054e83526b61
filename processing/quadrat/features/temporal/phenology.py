"""Rates of change and phenology, from the polyline through each pixel's valid observations."""

import numpy as np

from quadrat.features.temporal.layer import Days, Observations
from quadrat.raster.kernels import inline_kernel, kernel

RATE_NAMES = ("max_rise", "max_rise_day", "max_fall", "max_fall_day")
PHENOLOGY_NAMES = (
    *("season_start", "season_peak", "season_end"),
    *("season_length", "season_amplitude", "season_integral"),
)
MIN_SEASON_OBSERVATIONS = 3
CYCLE_DAYS = 365


def compute_rates(days: Days, values: Observations, min_days: int) -> np.ndarray:
    """Return the (metric, pixel) values of RATE_NAMES: the highest and lowest slope per day, and their middle days.

    A slope runs from an observation to the first one that is at least `min_days` later.
    """
    results = np.full((len(RATE_NAMES), values.shape[1]), np.nan, np.float32)
    _compute_rates(days, values, min_days, np.empty(len(days)), np.empty(len(days)), results)
    return results


def compute_phenology(days: Days, values: Observations, threshold: float, *, is_cyclic: bool) -> np.ndarray:
    """Return the (metric, pixel) values of PHENOLOGY_NAMES, for the season around the highest observation.

    With `is_cyclic`, the series repeats every year, so a season may extend past either end of `days`.
    """
    results = np.full((len(PHENOLOGY_NAMES), values.shape[1]), np.nan, np.float32)
    _compute_phenology(days, values, threshold, is_cyclic, np.empty(len(days)), np.empty(len(days)), results)
    return results


@inline_kernel
def _gather_valid(days: np.ndarray, values: np.ndarray, pixel: int, x: np.ndarray, y: np.ndarray) -> int:
    """Copy the pixel's valid days and values to the start of `x` and `y`, and return their count."""
    count = 0
    for index in range(len(days)):
        value = values[index, pixel]
        x[count], y[count] = days[index], value
        count += value == value
    return count


@kernel
def _compute_rates(
    days: np.ndarray, values: np.ndarray, min_days: int, x: np.ndarray, y: np.ndarray, results: np.ndarray
) -> None:
    for pixel in range(values.shape[1]):
        count = _gather_valid(days, values, pixel, x, y)
        rise, rise_day, fall, fall_day, last = -np.inf, 0.0, np.inf, 0.0, 0
        for first in range(count):
            while last < count and x[last] - x[first] < min_days:
                last += 1
            if last == count:
                break
            slope, middle = (y[last] - y[first]) / (x[last] - x[first]), (x[last] + x[first]) / 2
            rise_day, fall_day = middle if slope > rise else rise_day, middle if slope < fall else fall_day
            rise, fall = max(rise, slope), min(fall, slope)
        if rise >= fall:
            results[0, pixel], results[1, pixel], results[2, pixel], results[3, pixel] = rise, rise_day, fall, fall_day


@kernel
def _compute_phenology(
    days: np.ndarray,
    values: np.ndarray,
    threshold: float,
    is_cyclic: bool,
    x: np.ndarray,
    y: np.ndarray,
    results: np.ndarray,
) -> None:
    for pixel in range(values.shape[1]):
        count = _gather_valid(days, values, pixel, x, y)
        if count < MIN_SEASON_OBSERVATIONS:
            continue
        peak, peak_value, minimum, left_minimum = 0, y[0], y[0], y[0]
        for index in range(1, count):
            minimum = min(minimum, y[index])
            is_higher = y[index] > peak_value
            peak, left_minimum = index if is_higher else peak, minimum if is_higher else left_minimum
            peak_value = max(peak_value, y[index])
        right_minimum = peak_value
        for index in range(peak + 1, count):
            right_minimum = min(right_minimum, y[index])
        if is_cyclic:
            left_minimum = right_minimum = minimum
        wrap_days = max(CYCLE_DAYS - (x[count - 1] - x[0]), 1.0)
        length, integral = 0.0, 0.0
        for direction in range(-1, 2, 2):
            # Move away from the peak until the polyline crosses `level`, which it does by the side's minimum.
            base = left_minimum if direction < 0 else right_minimum
            level, index, distance = base + threshold * (peak_value - base), peak, 0.0
            while y[index] > level:
                following = index + direction
                is_wrapped = following < 0 or following == count
                following -= direction * count if is_wrapped else 0
                width, end_value = wrap_days if is_wrapped else abs(x[following] - x[index]), y[following]
                if end_value < level:
                    width, end_value = width * (y[index] - level) / (y[index] - end_value), level
                distance += width
                integral += width * (y[index] + end_value) / 2
                index = following
            results[1 + direction, pixel] = x[peak] + direction * distance
            length += distance
        results[1, pixel], results[3, pixel], results[5, pixel] = x[peak], length, integral
        results[4, pixel] = peak_value - (left_minimum + right_minimum) / 2
