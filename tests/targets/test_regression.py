"""A regression's metrics, strata and splits."""

import numpy as np
import pytest
from sklearn import metrics

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.scores import RegressionScorer
from quadrat.evaluation.splits import make_splits
from quadrat.recipe.validation import ValidationSettings
from quadrat.targets.regression import RegressionTarget
from testkit.regression_simulations import simulate_equal_feature_sets
from testkit.synthetic_plots import make_regression_rows


@pytest.mark.parametrize("offset", [0, 1e7])
def test_metrics_match_scikit_learn(offset):
    rng = np.random.default_rng(0)
    y, weight, rows = offset + rng.normal(size=50), rng.random(50), np.arange(5, 40)
    predicted = y[rows] + rng.normal(0.3, 0.5, len(rows))
    scores = RegressionTarget.from_plot_values("height", y).compute_metrics(rows, predicted, weight)
    peers = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    expected = {name: peer(y[rows], predicted, sample_weight=weight[rows]) for name, peer in peers.items()}
    assert scores == pytest.approx(expected | {"bias": np.average(predicted - y[rows], weights=weight[rows])})


def test_strata_have_distinct_names_and_none_is_empty():
    target = RegressionTarget.from_plot_values("cover", np.r_[np.zeros(30), 1000 + np.arange(30) / 100])
    assert target.classes == ("0 to 1,000.1", "1,000.1 to 1,000.2", "1,000.2 to 1,000.3")
    assert np.bincount(target.strata).tolist() == [36, 12, 12]


def test_splits_keep_groups_together_and_balance_the_quantiles():
    rows = make_regression_rows(np.random.default_rng(0).lognormal(size=60), 3)
    for train, test, _ in make_splits(rows, ValidationSettings(repeats=3), 0).splits:
        assert not set(rows.plot[train]) & set(rows.plot[test])
        assert np.bincount(rows.target.strata[test]).tolist() == [18] * 5


def test_a_group_that_alone_has_the_highest_values_is_tested_too():
    rows = make_regression_rows(np.arange(30), groups=np.arange(30) // 6)
    plan = make_splits(rows, ValidationSettings(folds=5, repeats=1), 0)
    assert sorted(np.concatenate([split.test for split in plan.splits])) == list(range(30))


def test_three_groups_are_refused():
    with pytest.raises(ExperimentError, match=r"at least 4 groups .* there are 3"):
        make_splits(make_regression_rows(np.arange(30), groups=np.arange(30) % 3), ValidationSettings(), 0)


def test_leave_one_out_scores_are_pooled():
    y, errors = np.random.default_rng(0).normal(size=(2, 8))
    rows = make_regression_rows(y)
    plan = make_splits(rows, ValidationSettings(folds=8, repeats=1), 0)
    scores = RegressionScorer(rows, plan, rows.weight).score([(y + errors)[split.test] for split in plan.splits])
    assert scores.overall["rmse"].mean == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores.overall["r2"].mean == pytest.approx(metrics.r2_score(y, y + errors))


def test_equal_feature_sets_are_rarely_called_different_and_intervals_cover_new_plots():
    measurements = simulate_equal_feature_sets(30, 100, is_skewed=True, repeats=10)
    assert [measurement for measurement in measurements if not measurement.is_within_bounds] == []
