"""Least squares with one design matrix for all pixels, of which each uses the rows of its valid observations."""

import numpy as np

from quadrat.features.temporal.layer import Observations
from quadrat.raster.kernels import kernel

SOLVER_BATCH_SIZE = 256


def solve_least_squares(design: np.ndarray, values: Observations, ridge: float = 0, min_pivot: float = 0) -> np.ndarray:
    """Return the (term, pixel) coefficients of the (day, term) `design`, with `ridge` times their squares as a penalty.

    They are NaN if a pivot is at most `min_pivot` times the first term's sum of squares.
    """
    term_count = design.shape[1]
    coefficients, scratch = np.empty((term_count, values.shape[1])), np.empty((3, SOLVER_BATCH_SIZE))
    system = np.empty((term_count, term_count + 1, SOLVER_BATCH_SIZE))
    design = np.array(design, float, order="C")
    _solve_normal_equations(design, values, float(ridge), float(min_pivot), system, scratch, coefficients)
    return coefficients


@kernel
def _solve_normal_equations(
    design: np.ndarray,
    values: np.ndarray,
    ridge: float,
    min_pivot: float,
    system: np.ndarray,
    scratch: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Solve the normal equations by Gaussian elimination. `system` is their upper triangle and right-hand side."""
    term_count, weights, observed, factors = design.shape[1], scratch[0], scratch[1], scratch[2]
    for start in range(0, values.shape[1], SOLVER_BATCH_SIZE):
        pixel_count = min(SOLVER_BATCH_SIZE, values.shape[1] - start)
        system.fill(0.0)
        for index in range(len(design)):
            day_values = values[index, start:]
            for pixel in range(pixel_count):
                value = day_values[pixel]
                weights[pixel], observed[pixel] = value == value, value if value == value else 0
            for row in range(term_count):
                for column in range(row, term_count + 1):
                    is_right_side = column == term_count
                    product = design[index, row] * (1.0 if is_right_side else design[index, column])
                    terms = observed if is_right_side else weights
                    for pixel in range(pixel_count):
                        system[row, column, pixel] += product * terms[pixel]
        for pixel in range(pixel_count):
            weights[pixel] = min_pivot * system[0, 0, pixel]
        for pivot in range(term_count):
            for pixel in range(pixel_count):
                value = system[pivot, pivot, pixel] + ridge
                system[pivot, pivot, pixel] = 1 / value if value > weights[pixel] else np.nan
            for row in range(pivot + 1, term_count):
                for pixel in range(pixel_count):
                    factors[pixel] = system[pivot, row, pixel] * system[pivot, pivot, pixel]
                for column in range(row, term_count + 1):
                    for pixel in range(pixel_count):
                        system[row, column, pixel] -= factors[pixel] * system[pivot, column, pixel]
        for row in range(term_count - 1, -1, -1):
            results = coefficients[row, start:]
            for pixel in range(pixel_count):
                results[pixel] = system[row, term_count, pixel] * system[row, row, pixel]
            for above in range(row):
                for pixel in range(pixel_count):
                    system[above, term_count, pixel] -= system[above, row, pixel] * results[pixel]
