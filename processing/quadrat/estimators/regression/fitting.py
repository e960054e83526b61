"""Fitting a registered regressor: imputation and degenerate tables."""

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import ExperimentError
from quadrat.estimators.fitting import fill_missing
from quadrat.estimators.protocol import TrainingData
from quadrat.estimators.regression.model import FittedRegressor, load_regressor_class
from quadrat.estimators.regression.trees import ForestRegressor
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.statistics.arrays import Floats


def fit_regressor(
    settings: ClassifierSettings,
    values: NDArray[np.float32],
    y: Floats,
    weights: Floats,
    seed: int,
    groups: NDArray[np.intp] | None = None,
) -> FittedRegressor:
    """Fit on `values` shaped (column, row), in one thread. `weights` are the pixels that each row represents."""
    if not len(y):
        raise ExperimentError(f"There is no sample to train {settings.title} on. Add reference data.")
    filled, medians = fill_missing(values)
    varying = np.flatnonzero((filled != filled[:, :1]).any(axis=1))
    if not len(varying) or not np.ptp(y):
        constant = ForestRegressor.from_constant(float(np.average(y, weights=weights)))
        return FittedRegressor(len(values), varying[:0], medians[:0], constant)
    estimator_class = load_regressor_class(settings.name)
    if estimator_class.keeps_constant_columns:
        varying = np.arange(len(values))
    groups = np.arange(len(y)) if groups is None else groups
    training = TrainingData(filled[varying], y, weights / np.mean(weights), int(seed) % 2**32, groups)
    estimator, input_indices = estimator_class.fit(settings.parameters, training)
    used = varying[input_indices]
    return FittedRegressor(len(values), used, medians[used], estimator)
