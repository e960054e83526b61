"""Fitting and loading a model for either task."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from quadrat.core.tasks import Task
from quadrat.estimators.fitting import fit_model
from quadrat.estimators.model import FittedModel, load_model
from quadrat.estimators.protocol import Estimator, load_estimator_class
from quadrat.estimators.regression.fitting import fit_regressor
from quadrat.estimators.regression.model import FittedRegressor, load_regressor_class
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.arrays import Floats


def fit_rows(
    settings: ClassifierSettings,
    values: NDArray[np.float32],
    rows: SampleIndex,
    row_indices: NDArray[np.integer],
    weight: Floats,
    seed: int,
) -> FittedModel:
    """Fit on the target of `row_indices`, which are the rows of `values`. `weight` has one entry for each of `rows`."""
    y, weights = rows.target.y[row_indices], weight[row_indices]
    groups = rows.groups[row_indices]
    if rows.target.task.is_categorical:
        return fit_model(settings, values, y, weights, len(rows.classes), seed, groups)
    return fit_regressor(settings, values, y, weights, seed, groups)


def load_fitted_model(arrays: Mapping[str, np.ndarray]) -> FittedModel:
    """Restore a model from the arrays of `FittedModel.to_arrays`."""
    return load_model(arrays) if "classes" in arrays else FittedRegressor.load(arrays)


def load_task_estimator_class(classifier_name: str, task: Task) -> type[Estimator]:
    return (load_estimator_class if task.is_categorical else load_regressor_class)(classifier_name)
