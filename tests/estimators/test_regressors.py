"""Regressors, against the libraries that fit them and against known functions."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from quadrat.estimators import TrainingData
from quadrat.estimators.boosting import fit_catboost
from quadrat.estimators.regression.fitting import fit_regressor
from quadrat.estimators.regression.trees import BoostedRegressor, ForestRegressor
from quadrat.estimators.tasks import load_fitted_model
from quadrat.evaluation.selection.permutation import RegressionPermutationEvaluator
from quadrat.recipe.classifiers import CatBoostParameters, ClassifierSettings

VALUES, NEW_VALUES = np.random.default_rng(0).normal(size=(2, 3, 200)).astype(np.float32)
Y = 1000 + 5 * VALUES[0] + 3 * np.abs(VALUES[1]) + np.random.default_rng(1).normal(0, 0.5, 200)


def fit(name, values=VALUES, y=Y, **params):
    return fit_regressor(ClassifierSettings(name=name, params=params), values, y, np.ones(len(y)), 0)


def test_a_forest_predicts_as_scikit_learn_does():
    peer = RandomForestRegressor(5, random_state=0).fit(VALUES.T, Y)
    forest, used = ForestRegressor.export(peer.estimators_)
    np.testing.assert_allclose(forest.predict(NEW_VALUES[used])[:, 0], peer.predict(NEW_VALUES.T), atol=Y.std() / 1000)


def test_boosted_trees_predict_as_catboost_does():
    training = TrainingData(VALUES, Y, np.ones(200), 0, np.arange(200))
    trees, used = BoostedRegressor.fit(CatBoostParameters(quick=False, iterations=20), training)
    expected = fit_catboost({"iterations": 20}, "RMSE", training).predict(NEW_VALUES.T)
    np.testing.assert_allclose(trees.predict(NEW_VALUES[used])[:, 0], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["ensemble", "extra_trees"])
def test_a_stored_model_predicts_each_pixel_alike_in_any_batch(name):
    model = fit(name, trees=8)
    predicted = model.predict(NEW_VALUES)
    assert np.std(predicted - (1000 + 5 * NEW_VALUES[0] + 3 * np.abs(NEW_VALUES[1]))) < 2
    np.testing.assert_array_equal(load_fitted_model(model.to_arrays()).predict(NEW_VALUES[:, 37:58]), predicted[37:58])


@pytest.mark.parametrize("name", ["ensemble", "random_forest"])
def test_permutation_importance_matches_predicting_again(name):
    model, donor_rows = fit(name, trees=4), np.random.default_rng(0).permutation(200)
    permuted = [np.where(np.arange(3)[:, None] == column, VALUES[:, donor_rows], VALUES) for column in range(3)]
    baseline, *errors = (np.mean((model.predict(values) - Y) ** 2) for values in (VALUES, *permuted))
    evaluator = RegressionPermutationEvaluator(model, VALUES, Y, np.full(200, 1 / 200))
    np.testing.assert_allclose(
        evaluator.compute_ranking_drops(np.arange(3), [donor_rows]), errors - baseline, atol=1e-2
    )


@pytest.mark.parametrize(("values", "y"), [(np.ones((2, 200)), Y), (VALUES, np.full(200, Y.mean()))])
def test_constant_columns_or_targets_predict_the_mean(values, y):
    model = load_fitted_model(fit("ensemble", values, y).to_arrays())
    np.testing.assert_allclose(model.predict(values), Y.mean(), rtol=1e-6)


@pytest.mark.parametrize("y", [[0, 1], [-3, 0, 0], [0, 0, 0, 0, 1e9]])
def test_the_ensemble_fits_a_few_rows(y):
    predicted = fit("ensemble", VALUES[:, : len(y)], np.array(y, float), trees=2).predict(NEW_VALUES)
    assert min(y) <= predicted.min() <= predicted.max() <= max(y)


def test_the_ensemble_beats_a_forest_on_a_curve_in_many_correlated_bands():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3, 400))
    values, y = (rng.normal(size=(600, 3)) @ factors + rng.normal(size=(600, 400))).astype(np.float32), factors[0] ** 2
    predicted = fit("ensemble", values[:, :200], y[:200], trees=4).predict(values[:, 200:])
    peer = RandomForestRegressor(10, random_state=0).fit(values.T[:200], y[:200]).predict(values.T[200:])
    assert np.std(predicted - y[200:]) < 0.8 * np.std(peer - y[200:])
