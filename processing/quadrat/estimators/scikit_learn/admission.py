"""Validation of an estimator object, before any work: its task, its weights, and whether it can be stored."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from quadrat.core.errors import QuadratError, RecipeError
from quadrat.estimators.scikit_learn.adapter import (
    deserialize_estimator,
    find_weight_parameter,
    fit_clone,
    serialize_estimator,
)
from quadrat.estimators.scikit_learn.templates import EstimatorTemplate, register_template
from quadrat.estimators.scikit_learn.trust import get_trusted_types, validate_types

TRIAL_SHAPE = 60, 12


def admit_estimator(estimator: Any) -> EstimatorTemplate:
    """Register a clone of `estimator`. Raise if it contains a type that is not trusted, or that skops cannot store."""
    if isinstance(estimator, type):
        raise RecipeError(f"{estimator.__name__} is a class. Give an instance of it: {estimator.__name__}().")
    name, trusted_types = get_default_title(estimator), get_trusted_types()
    try:
        template = clone(estimator)
        if not (is_classifier(template) or is_regressor(template)):
            raise RecipeError(f"{name} is neither a classifier nor a regressor. Put one at the end of a pipeline.")
        # Fitting adds attributes, whose types must be storable too.
        files = [serialize_estimator(version) for version in (template, *_fit_on_noise(template))]
        validate_types(sorted({name for _, types in files for name in types}), trusted_types, name)
        for content, types in files:
            deserialize_estimator(content, types)
        return register_template(template, trusted_types)
    except QuadratError:
        raise
    except Exception as error:
        raise RecipeError(
            f"{name} cannot be cloned and stored without pickle: {error}. Use subclasses of scikit-learn's "
            "BaseEstimator, and functions that are defined at the top level of a module."
        ) from error


def validate_estimator_use(template: EstimatorTemplate, *, is_regression: bool, needs_weights: bool) -> None:
    name = get_default_title(template.estimator)
    if is_regressor(template.estimator) != is_regression:
        expected, key = ("regressor", "target") if is_regression else ("classifier", "label")
        raise RecipeError(f"{name} is not a {expected}, which reference.{key} needs.")
    if needs_weights and not find_weight_parameter(template.estimator):
        raise RecipeError(f"The fit method of {name} has no sample_weight, which class_weights needs. Remove that.")


def get_default_title(estimator: Any) -> str:
    return get_default_title(estimator[-1]) if isinstance(estimator, Pipeline) else type(estimator).__name__


def _fit_on_noise(template: Any) -> list[Any]:
    """Return a fitted clone, or none if its parameters need another table. Its types are then validated when saved."""
    rows, y = np.random.default_rng(0).random(TRIAL_SHAPE), np.arange(TRIAL_SHAPE[0]) % 3
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return [fit_clone(template, rows, y, None, seed=0)]
    return []
