"""Seeded simulations of regressions with a known truth, on the product's splits, scores, tests and intervals.

The models are least-squares fits, which are cheap enough to repeat a study hundreds of times.
"""

import numpy as np

from quadrat.evaluation.experiment.evaluators.regression import RegressionEvaluator
from quadrat.evaluation.splits import make_splits
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.validation import ValidationSettings
from quadrat.statistics.resampling import ALPHA, compute_confidence_interval, run_paired_test
from testkit.simulations import Measurement
from testkit.synthetic_plots import make_regression_rows

BAND_COUNT = 4
POPULATION_SIZE = 2000


def draw_plots(rng, plot_count, is_skewed, group_size=1):
    """Return a target, two equally informative feature sets shaped (set, plot, band), and each plot's group."""
    groups = np.arange(plot_count) // group_size
    own, shared = rng.normal(size=(2, 2 * BAND_COUNT + 1, plot_count))
    *bands, noise = (own + shared[:, groups]) / 2**0.5
    y = np.sum(bands, axis=0) / BAND_COUNT**0.5 + noise
    feature_sets = np.reshape(bands, (2, BAND_COUNT, plot_count)).transpose(0, 2, 1)
    return np.exp(y / 3) if is_skewed else y, feature_sets, groups


def simulate_equal_feature_sets(studies, plot_count, is_skewed=False, group_size=1, **validation) -> list[Measurement]:
    """Measure the false positive rate, and the coverage of the RMSE's interval and of the prediction intervals."""
    rng, tests, is_rmse_covered, coverages = np.random.default_rng(21), [], [], []
    for seed in range(studies):
        y, feature_sets, groups = draw_plots(rng, plot_count, is_skewed, group_size)
        rows = make_regression_rows(y, groups=groups)
        plan = make_splits(rows, ValidationSettings(seed=seed, **validation), 0)
        evaluator = RegressionEvaluator(rows, plan, MapSettings())
        (models, predictions), (_, other_predictions) = (_cross_validate(plan, values, y) for values in feature_sets)
        a, b = (evaluator.by_pixel.score(predicted).overall for predicted in (predictions, other_predictions))
        tests.append({metric: run_paired_test(b[metric] - a[metric]) for metric in ("rmse", "mae")})

        new_y, (new_values, _), _ = draw_plots(rng, POPULATION_SIZE, is_skewed)
        by_model = models @ _add_intercept(new_values).T
        low, high = compute_confidence_interval(a["rmse"], is_proportion=False)
        is_rmse_covered.append(low <= np.sqrt(np.mean((by_model - new_y) ** 2, axis=1)).mean() <= high)
        intervals = evaluator.calibrate_intervals(predictions, len(predictions))
        _, lower, upper = intervals.predict(by_model.mean(axis=0), by_model.std(axis=0, ddof=1))
        coverages.append(np.mean((lower <= new_y) & (new_y <= upper)))

    def compute_rejection_rate(metric, key):
        return np.mean([test[metric][key] < ALPHA for test in tests])

    return [
        Measurement("significant, RMSE", compute_rejection_rate("rmse", "p_value"), upper_bound=0.07),
        Measurement("significant, MAE", compute_rejection_rate("mae", "p_value"), upper_bound=0.07),
        Measurement("significant by the plain t-test, RMSE", compute_rejection_rate("rmse", "p_value_plain")),
        Measurement("true RMSE inside its 95% interval", np.mean(is_rmse_covered)),
        Measurement("new plots inside their 90% interval", np.mean(coverages), 0.86, 0.95),
    ]


def _add_intercept(values):
    return np.column_stack([values, np.ones(len(values))])


def _cross_validate(plan, values, y):
    """Return each split's coefficients and test predictions."""
    design = _add_intercept(values)
    models = np.array([np.linalg.lstsq(design[split.train], y[split.train])[0] for split in plan.splits])
    return models, [design[split.test] @ model for split, model in zip(plan.splits, models, strict=True)]


REGRESSION_SIMULATIONS = {
    "Regression, 120 plots, 400 studies": lambda: simulate_equal_feature_sets(400, 120),
    "A skewed target, 400 studies": lambda: simulate_equal_feature_sets(400, 120, is_skewed=True),
    "A skewed target in 24 groups of 4, 400 studies": lambda: simulate_equal_feature_sets(400, 96, True, 4),
    "Regression with 5 folds x 10, 400 studies": lambda: simulate_equal_feature_sets(400, 120, folds=5),
}
