"""The regression target: a quantity, scored by its errors and aggregated by the mean."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from quadrat.core.formatting import format_number
from quadrat.core.tasks import REGRESSION, Task
from quadrat.statistics.arrays import Floats, divide_or_nan
from quadrat.targets.classification import UNLABELED
from quadrat.targets.metrics import AccuracyMetrics

MAX_STRATA = 5
MIN_PLOTS_PER_STRATUM = 6
MOMENT_COUNT = 6

Moments = Floats
"""Shaped (..., 6): the weighted sums of 1, error, |error|, error², y and y², with y centred. They add up over rows."""


@dataclass(frozen=True, eq=False)
class RegressionTarget:
    """Implements `Target`."""

    task: ClassVar[Task] = REGRESSION

    name: str
    y: Floats
    """NaN for a row without a value."""
    edges: Floats
    """The minimum, the lowest value of each further stratum, and the maximum."""

    @classmethod
    def from_plot_values(cls, name: str, values: Floats) -> Self:
        """Return a target with one row for each plot, stratified by the quantiles of `values`."""
        finite = values[np.isfinite(values)]
        if not len(finite):
            return cls(name, values, np.zeros(2))
        count = np.clip(len(finite) // MIN_PLOTS_PER_STRATUM, 1, MAX_STRATA)
        return cls(
            name,
            values,
            np.append(np.unique(np.quantile(finite, np.arange(count) / count, method="higher")), finite.max()),
        )

    @property
    def labeled_mask(self) -> NDArray[np.bool_]:
        return np.isfinite(self.y)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        distinct_count = len(np.unique(self.edges))
        texts = ([format_number(edge, digits) for edge in self.edges] for digits in range(3, 18))
        bounds = next(bounds for bounds in texts if len(set(bounds)) == distinct_count)
        return tuple(low if low == high else f"{low} to {high}" for low, high in pairwise(bounds))

    @cached_property
    def strata(self) -> NDArray[np.uint8]:
        indices = np.searchsorted(self.edges[1:-1], self.y, side="right")
        return np.where(self.labeled_mask, indices, UNLABELED).astype(np.uint8)

    def take_rows(self, rows: NDArray[np.integer]) -> Self:
        return replace(self, y=self.y[rows])

    def compute_moments(self, rows: NDArray[np.integer], predicted: np.ndarray) -> Moments:
        """Return the unweighted moments of each of `rows`. An error is the predicted minus the observed value."""
        error, centred = predicted - self.y[rows], self.y[rows] - self.edges.mean()
        return np.column_stack([np.ones(len(rows)), error, np.abs(error), error**2, centred, centred**2])

    def compute_metrics(self, rows: NDArray[np.integer], predicted: np.ndarray, weight: Floats) -> AccuracyMetrics:
        return compute_error_metrics((self.compute_moments(rows, predicted) * weight[rows, None]).sum(axis=0))

    def aggregate_predictions(self, predictions: Iterable[tuple[NDArray[np.integer], np.ndarray]]) -> Floats:
        """Return the count, mean and standard deviation of each row's predictions, shaped (row, 3)."""
        centre = self.edges.mean()
        count, total, squares = np.zeros((3, len(self.y)))
        for rows, predicted in predictions:
            count[rows] += 1
            total[rows] += predicted - centre
            squares[rows] += (predicted - centre) ** 2
        return np.column_stack([count, *compute_mean_and_std(count, total, squares, centre)])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"name": np.array(self.name), "y": self.y, "edges": self.edges}


def compute_mean_and_std(count: np.ndarray, total: Floats, squares: Floats, centre: float) -> tuple[Floats, Floats]:
    """Return them from the sums of values minus `centre`, and of their squares. One value has a deviation of 0."""
    mean = divide_or_nan(total, count)
    return centre + mean, np.sqrt(np.maximum(squares - total * mean, 0) / np.maximum(count - 1, 1))


def compute_error_metrics(moments: Moments) -> AccuracyMetrics:
    """Return metrics shaped (...). R² is 1 minus the squared error over the variance, and NaN for a constant `y`."""
    _, bias, absolute, squared, mean, second_moment = np.moveaxis(divide_or_nan(moments, moments[..., :1]), -1, 0)
    variance = second_moment - mean**2
    return {
        "rmse": np.sqrt(np.maximum(squared, 0)),
        "mae": np.maximum(absolute, 0),
        "bias": bias,
        # Rounding leaves a constant `y` a tiny variance.
        "r2": 1 - divide_or_nan(squared, np.where(variance > 1e-12 * second_moment, variance, 0)),
    }
