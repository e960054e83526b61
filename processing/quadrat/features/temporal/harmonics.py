"""Harmonic regression: a least-squares fit of sines and cosines to each pixel's valid observations."""

import numpy as np

from quadrat.features.temporal.layer import Days, Observations
from quadrat.features.temporal.least_squares import solve_least_squares

MIN_PIVOT = 1e-3
"""Per observation. A term of evenly spaced dates has 0.5. Below this, the dates leave a coefficient undetermined."""


def list_harmonic_names(frequency_count: int) -> list[str]:
    frequencies = range(1, frequency_count + 1)
    coefficients = [f"{function}{frequency}" for frequency in frequencies for function in ("cos", "sin")]
    return ["intercept", *coefficients, *(f"amplitude{frequency}" for frequency in frequencies)]


def fit_harmonics(days: Days, values: Observations, cycle_days: float, frequency_count: int) -> np.ndarray:
    """Return the (metric, pixel) values of `list_harmonic_names`. NaN where the valid dates cannot determine them."""
    angles = np.outer(days.astype(float), np.arange(1, frequency_count + 1)) * (2 * np.pi / cycle_days)
    design = np.ones((len(days), 2 * frequency_count + 1))
    design[:, 1::2], design[:, 2::2] = np.cos(angles), np.sin(angles)
    coefficients = solve_least_squares(design, values, min_pivot=MIN_PIVOT)
    return np.concatenate([coefficients, np.sqrt(np.square(coefficients[1::2]) + np.square(coefficients[2::2]))])
