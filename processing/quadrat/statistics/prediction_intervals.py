"""Prediction intervals by normalised conformal prediction (Lei et al. 2018, doi:10.1080/01621459.2017.1307116).

Held-out residuals are divided by a scale that follows the predicted value and the models' disagreement. Their
quantiles, times the scale at a new pixel, give its bounds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from quadrat.statistics.arrays import Floats
from quadrat.statistics.sample_size import compute_effective_sample_size

LEVEL = 0.9
SHRINKAGE_UNITS = 20
"""With this many independent units, half of the scale is constant."""
MIN_CONSTANT_FRACTION = 0.1
COVERAGE_FOLDS = 10


class HeldOutPredictions(NamedTuple):
    """One entry for each row that some model held out."""

    observed: Floats
    mean: Floats
    std: Floats
    """Between the models. 0 if too few held each row out to measure it."""
    weight: Floats
    unit: NDArray[np.intp]
    """The independent unit: a plot, group or block."""

    def take(self, mask: NDArray[np.bool_]) -> HeldOutPredictions:
        return HeldOutPredictions(*(column[mask] for column in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class IntervalModel:
    observed_range: tuple[float, float]
    """Predictions are clipped to it. A quantity that was never negative has no negative bound."""
    knots: tuple[float, float]
    """The lowest and the highest held-out prediction."""
    scales: tuple[float, float]
    """The scale at each knot. It is linear between them, and constant outside."""
    std_factor: float
    """Times the models' standard deviation, it is added to the scale."""
    quantiles: tuple[float, float]
    """Of the residuals over their scale. The first is at most 0, and the second at least 0."""

    def compute_scale(self, mean: Floats, std: Floats) -> Floats:
        return np.interp(mean, self.knots, self.scales) + self.std_factor * std

    def predict(self, mean: Floats, std: Floats) -> Floats:
        """Return the value, lower bound and upper bound, shaped (3, row), from the models' `mean` and `std`."""
        value = mean.clip(*self.observed_range)
        lower, upper = value + np.outer(self.quantiles, self.compute_scale(value, std))
        return np.array([value, lower.clip(0 if self.observed_range[0] >= 0 else -np.inf), upper])


def calibrate_intervals(held_out: HeldOutPredictions, observed_range: tuple[float, float]) -> IntervalModel:
    """Return intervals that cover `LEVEL` of the weight of new units."""
    value, weight = held_out.mean.clip(*observed_range), held_out.weight
    residual, knots = held_out.observed - value, (float(value.min()), float(value.max()))
    unit_count = compute_effective_sample_size(np.bincount(held_out.unit, weight))
    position = np.interp(value, knots, (0, 1))
    design = np.column_stack([1 - position, position, held_out.std])
    coefficients = scipy.optimize.nnls(design * np.sqrt(weight)[:, None], np.abs(residual) * np.sqrt(weight))[0]
    constant_fraction = max(SHRINKAGE_UNITS / (SHRINKAGE_UNITS + unit_count), MIN_CONSTANT_FRACTION)
    constant = constant_fraction * (np.average(np.abs(residual), weights=weight) or 1)
    low, high, std_factor = ((1 - constant_fraction) * coefficients + (constant, constant, 0)).tolist()
    model = IntervalModel(observed_range, knots, (low, high), std_factor, (0, 0))
    # A new unit is one of `unit_count` + 1 exchangeable ones, so a finite sample needs a higher level.
    tail = max(1 - LEVEL * (1 + 1 / unit_count), 0) / 2
    scores = residual / model.compute_scale(value, held_out.std)
    lower, upper = np.quantile(scores, [tail, 1 - tail], weights=weight, method="inverted_cdf").tolist()
    return replace(model, quantiles=(min(lower, 0), max(upper, 0)))


def cross_validate_intervals(held_out: HeldOutPredictions, observed_range: tuple[float, float]) -> Floats:
    """Return `IntervalModel.predict` for each row, calibrated on other units. NaN if there is only one unit."""
    fold = np.unique(held_out.unit, return_inverse=True)[1] % COVERAGE_FOLDS
    predictions = np.full((3, len(fold)), np.nan)
    predictions[0] = held_out.mean.clip(*observed_range)
    for is_test in (fold == index for index in np.unique(fold) if fold.any()):
        model = calibrate_intervals(held_out.take(~is_test), observed_range)
        predictions[:, is_test] = model.predict(held_out.mean[is_test], held_out.std[is_test])
    return predictions
