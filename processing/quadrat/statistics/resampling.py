"""Intervals and tests for scores from splits that share their polygons."""

import gc
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from quadrat.statistics.arrays import Floats
from quadrat.statistics.results import PairedTest, ScoreSummary

ALPHA = 0.05
_EPSILON = 1e-12
_MAX_LOG_FACTOR = 10
_MIN_UNITS = 6
"""Below this, every unit favouring the same side happens by chance more than 5% of the time."""


@dataclass(frozen=True, eq=False)
class ResampledScore:
    """One metric of one scenario and classifier, or the difference of two. NaN is undefined."""

    splits: Floats
    """Its value in each split."""
    pooled: float
    """Its value over the test predictions of all the splits together."""
    jackknife: Floats
    """The pooled value with each unit left out in turn."""
    units: float
    """The effective number of independent units, which is below their count if their weights are unequal."""
    test_to_train: float
    sparse: bool = False
    """Whether some split tests none of a class. Its value then averages other classes, and `pooled` is the mean."""
    value_range: tuple[float, float] = (-1, 1)
    """The possible values, to which intervals are clipped."""

    def __sub__(self, other: ResampledScore) -> ResampledScore:
        limit = max(map(abs, self.value_range))
        return replace(
            self,
            value_range=(-limit, limit),
            splits=self.splits - other.splits,
            pooled=self.pooled - other.pooled,
            jackknife=self.jackknife - other.jackknife,
        )

    @property
    def values(self) -> Floats:
        return self.splits[np.isfinite(self.splits)]

    @property
    def mean(self) -> float:
        return float(self.pooled if self.sparse or not len(self.values) else self.values.mean())

    @property
    def sd(self) -> float:
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else np.nan

    @property
    def corrected_error(self) -> float:
        """Nadeau and Bengio's standard error, which does not tend to 0 with more splits of the same polygons."""
        return self.sd * np.sqrt(1 / max(len(self.values), 1) + self.test_to_train)

    @property
    def jackknife_error(self) -> float:
        values = self.jackknife[np.isfinite(self.jackknife)]
        return float(np.sqrt((len(values) - 1) * values.var())) if len(values) > 1 else np.nan

    @property
    def bias(self) -> float:
        """The mean over splits, minus the jackknife estimate of the value on infinite test data."""
        values = self.jackknife[np.isfinite(self.jackknife)]
        unbiased = self.pooled + (len(values) - 1) * (self.pooled - values.mean()) if len(values) else self.pooled
        return self.mean - float(np.clip(unbiased, *self.value_range))


def summarize_score(score: ResampledScore, *, is_proportion: bool = True) -> ScoreSummary:
    """Return the mean, standard deviation, 95% interval and values. `is_proportion` bounds the interval by 0 and 1."""
    return {
        "mean": score.mean,
        "sd": score.sd,
        "ci95": compute_confidence_interval(score, is_proportion=is_proportion),
        "values": score.splits.tolist(),
    }


def compute_confidence_interval(score: ResampledScore, *, is_proportion: bool = True) -> list[float]:
    """Return the 95% interval of the score expected on new polygons.

    It uses the larger of the two standard errors, and is widened by the bias of a ratio on small test sets.
    """
    quantile = _compute_t_quantile(max(score.units - 1, 1))
    error = np.fmax(score.corrected_error, score.jackknife_error) + abs(score.bias) / quantile
    if np.isnan(error) or score.units <= 1:
        return [np.nan, np.nan]
    if score.value_range == (0, np.inf) and score.mean > 0:
        return _compute_error_size_interval(score, error)
    if not is_proportion:
        return np.clip([score.mean - quantile * error, score.mean + quantile * error], *score.value_range).tolist()
    return _compute_wilson_interval(score.mean, error, quantile, score.units)


def run_paired_test(difference: ResampledScore) -> PairedTest:
    """Test whether `difference.mean` is 0, and give its 95% interval within its `value_range`.

    The mean over splits has the corrected standard error, and the pooled value has the jackknife's. The jackknife
    misses the variance of training, and a few splits can agree by chance, so the larger p-value decides.
    """
    count, mean = len(difference.values), difference.mean
    errors = [(difference.corrected_error, count - 1.0), (difference.jackknife_error, max(difference.units - 1, 1))]
    errors = [(error, degrees_of_freedom) for error, degrees_of_freedom in errors if np.isfinite(error)]
    p_value, bounds = np.nan, np.full(2, np.nan)
    if errors and np.isfinite(mean) and len(difference.jackknife) >= _MIN_UNITS:
        # The sign test with every unit on one side bounds the p-value from below, even where the errors are 0.
        min_p_value = min(1, 2 ** (1 - difference.units))
        p_value = max(
            min_p_value, *(_compute_p_value(mean, error, degrees_of_freedom) for error, degrees_of_freedom in errors)
        )
        margin = max(_compute_t_quantile(degrees_of_freedom) * error for error, degrees_of_freedom in errors)
        if p_value >= ALPHA:
            margin = max(margin, abs(mean))
        bounds = np.clip([mean - margin, mean + margin], *difference.value_range)
    return {
        "difference": mean,
        "ci95": bounds.tolist(),
        "p_value": p_value,
        "p_value_plain": _compute_p_value(
            replace(difference, sparse=False).mean, difference.sd / np.sqrt(max(count, 1)), count - 1
        ),
        "p_value_normality": run_normality_test(difference.values)["p_value"],
    }


def adjust_p_values_holm(p_values: Floats, untested_count: int = 0) -> Floats:
    """Return Holm's adjusted `p_values`. NaN stays NaN and does not count. `untested_count` more count as p = 1."""
    adjusted, finite = np.array(p_values, float), np.isfinite(p_values)
    if finite.sum() + untested_count > 1:
        # Imported here, since it takes half a second that a run without multiple comparisons need not wait.
        from statsmodels.stats.multitest import multipletests

        family = np.append(adjusted[finite], np.ones(untested_count))
        # `multipletests` calls `gc.collect()`, which would take 0.1 s for each class. It skips frozen objects.
        gc.freeze()
        adjusted[finite] = multipletests(family, method="holm")[1][: finite.sum()]
        gc.unfreeze()
    return adjusted


def run_normality_test(values: Floats) -> dict[str, float]:
    """Run the Shapiro-Wilk test. Its p-value holds for up to 5,000 values, so more are reduced to their quantiles."""
    if len(values) < 3 or np.ptp(values) < _EPSILON:
        return {"w": np.nan, "p_value": np.nan}
    if len(values) > 5000:
        values = np.quantile(values, (np.arange(5000) + 0.5) / 5000)
    # Imported here, since it takes a third of a second that exports need not wait.
    from scipy.stats import shapiro

    w, p_value = shapiro(values)
    return {"w": float(w), "p_value": float(p_value)}


def _compute_error_size_interval(score: ResampledScore, error: float) -> list[float]:
    """Return the interval of an RMSE or MAE, which is symmetric on a log scale.

    Where a few units hold most of the error, its standard error is itself uncertain. Satterthwaite's degrees of
    freedom, from the kurtosis of the jackknife values, allow for that.
    """
    values = score.jackknife[np.isfinite(score.jackknife)]
    squares = (values - values.mean()) ** 2
    degrees_of_freedom = 2 * len(values) * squares.mean() ** 2 / squares.var() if squares.var() > 0 else np.inf
    quantile = _compute_t_quantile(max(min(degrees_of_freedom, score.units - 1), 1))
    factor = np.exp(min(quantile * error / score.mean, _MAX_LOG_FACTOR))
    return [float(score.mean / factor), float(score.mean * factor)]


def _compute_wilson_interval(proportion: float, error: float, quantile: float, units: float) -> list[float]:
    """Return Wilson's interval at the sample size that `error` implies. A score of 1 has a lower bound below 1."""
    variance = proportion * (1 - proportion)
    shrinkage = quantile**2 * (error**2 / variance if variance > _EPSILON else 1 / units)
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    margin = np.sqrt(shrinkage * max(variance, 0) + shrinkage**2 / 4) / (1 + shrinkage)
    return [float(np.clip(centre - margin, 0, proportion)), float(np.clip(centre + margin, proportion, 1))]


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    return float(special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


def _compute_p_value(mean: float, error: float, degrees_of_freedom: float) -> float:
    if np.isnan(mean + error):
        return np.nan
    if error < _EPSILON:
        return float(abs(mean) < _EPSILON)
    return float(2 * special.stdtr(degrees_of_freedom, -abs(mean) / error))
