"""Estimator objects predict as scikit-learn does, before and after they are stored."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from quadrat.core.errors import ExperimentError
from quadrat.estimators import fit_model, load_model
from quadrat.estimators.scikit_learn.templates import register_template
from quadrat.estimators.scikit_learn.trust import is_safe_type
from quadrat.recipe.classifiers import ESTIMATOR_OBJECT, ClassifierSettings

LABELS = (np.arange(80) % 2).astype(np.uint8)
VALUES = np.vstack([np.zeros(80), np.random.default_rng(0).normal(LABELS, 1, (3, 80))]).astype(np.float32)
"""Shaped (column, row). The first column is constant."""


def fit_object(estimator, weights=None):
    template = register_template(estimator, frozenset())
    settings = ClassifierSettings(name=ESTIMATOR_OBJECT, params={"digest": template.digest})
    return fit_model(settings, VALUES, LABELS, np.ones(80) if weights is None else weights, 2, seed=7)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(3, max_depth=2, random_state=1),
        HistGradientBoostingClassifier(max_iter=2),
        KNeighborsClassifier(),
        CalibratedClassifierCV(SVC(), cv=2),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2, scoring="f1_macro"),
        make_pipeline(ColumnTransformer([("last", SelectKBest(k=1), [2, 3])]), SVC()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_stored_models_predict_as_scikit_learn_does(estimator):
    rows = VALUES.T.astype(float)
    expected = clone(estimator).fit(rows, LABELS).predict(rows)
    np.testing.assert_array_equal(load_model(fit_object(estimator).to_arrays()).predict(VALUES), expected)


def test_a_pipeline_gets_the_seed_and_the_weights():
    weights, rows = np.where(LABELS, 1.8, 0.2), VALUES.T.astype(float)
    model = fit_object(make_pipeline(RandomForestClassifier(3, max_depth=2)), weights)
    expected = RandomForestClassifier(3, max_depth=2, random_state=7).fit(rows, LABELS, weights).predict_proba(rows)
    np.testing.assert_allclose(model.predict_probabilities(VALUES).T, expected, atol=1e-6)


def test_a_model_that_no_longer_gives_its_scores_is_refused():
    arrays = fit_object(LogisticRegression()).to_arrays()
    with pytest.raises(ExperimentError, match=r"predictions differ.*trained with scikit-learn"):
        load_model(arrays | {"probe_scores": 1 - arrays["probe_scores"]})


def test_what_a_safe_module_imports_is_not_safe():
    assert is_safe_type("sklearn.metrics._classification.f1_score")
    assert not any(map(is_safe_type, ("sklearn.metrics._scorer.partial", "sklearn.metrics._scorer.np", "os.getcwd")))
