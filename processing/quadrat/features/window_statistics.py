"""The mean and standard deviation in a moving window, with equal values at any tiling."""

import numpy as np

from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.recipe.focal import FocalStatistic


def compute_window_statistics(values: np.ndarray, size: int) -> dict[FocalStatistic, np.ndarray]:
    """Compute float64 statistics of the valid pixels in each window of the float32 `values`.

    The result is NaN where the centre is missing, and within `size // 2` pixels of the array's edge.
    """
    means, deviations = np.full((2, *values.shape), np.nan)
    column_sums, window_sums = np.empty((2, 3, values.shape[1]))
    _write_window_statistics(
        np.ascontiguousarray(values, np.float32), size // 2, column_sums, window_sums, means, deviations
    )
    return {"mean": means, "std": deviations}


@kernel
def _write_window_statistics(
    values: np.ndarray,
    radius: int,
    column_sums: np.ndarray,
    window_sums: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
) -> None:
    """The three rows of `column_sums` and `window_sums` are scratch for the count, the sum and the sum of squares."""
    width = values.shape[1] - 2 * radius
    for row in range(radius, len(values) - radius):
        # Sum each window separately: the rounding of a running sum would depend on the tile's origin.
        _sum_columns(values, row, radius, column_sums)
        for moment in range(3):
            source, sums = column_sums[moment], window_sums[moment]
            centres = source[radius:]
            for column in range(width):
                sums[column] = centres[column]
            for distance in range(radius, 0, -1):
                left, right = source[radius - distance :], source[radius + distance :]
                for column in range(width):
                    sums[column] += left[column] + right[column]
        pixels, row_means, row_deviations = values[row, radius:], means[row, radius:], deviations[row, radius:]
        for column in range(width):
            count = window_sums[0, column] if abs(pixels[column]) < np.inf else np.nan
            row_means[column] = mean = window_sums[1, column] / count
            variance = window_sums[2, column] / count - mean * mean
            row_deviations[column] = np.sqrt(0.0 if variance < 0 else variance)


@helper_kernel
def _sum_columns(values: np.ndarray, row: int, radius: int, sums: np.ndarray) -> None:
    """Sum the moments of the rows within `radius` of `row`: the centre, then pairs from the outside in."""
    counts, totals, squares = sums[0], sums[1], sums[2]
    for column in range(values.shape[1]):
        count, value = _read_valid_value(values[row, column])
        counts[column], totals[column], squares[column] = count, value, value * value
    for distance in range(radius, 0, -1):
        above, below = values[row - distance], values[row + distance]
        for column in range(values.shape[1]):
            (count_a, a), (count_b, b) = _read_valid_value(above[column]), _read_valid_value(below[column])
            counts[column] += count_a + count_b
            totals[column] += a + b
            squares[column] += a * a + b * b


@helper_kernel
def _read_valid_value(value: float) -> tuple[float, float]:
    """Return a count of 1 and `value` in double precision, or zeros if it is not finite."""
    return (1.0, float(np.float64(value))) if abs(value) < np.inf else (0.0, 0.0)
