"""Fitting a registered classifier: imputation, class weights and degenerate tables."""

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import ExperimentError
from quadrat.estimators.gaussian import Discriminant
from quadrat.estimators.model import FittedClassifier
from quadrat.estimators.protocol import TrainingData, load_estimator_class
from quadrat.recipe.classifiers import ClassifierSettings


def fit_model(
    settings: ClassifierSettings,
    values: NDArray[np.float32],
    labels: NDArray[np.uint8],
    weights: NDArray[np.float64],
    n_classes: int,
    seed: int,
    groups: NDArray[np.intp] | None = None,
) -> FittedClassifier:
    """Fit on `values` shaped (column, row), in one thread.

    `weights` are the pixels that each row represents. Without `groups`, each row is its own group.
    """
    if not len(labels):
        raise ExperimentError(f"There is no sample to train {settings.title} on. Add reference data.")
    classes, compact_labels = np.unique(labels, return_inverse=True)
    if settings.class_weights == "balanced":
        weights = weights / np.bincount(compact_labels, weights)[compact_labels]
    filled, medians = fill_missing(values)
    varying = np.flatnonzero((filled != filled[:, :1]).any(axis=1))
    groups = np.arange(len(labels)) if groups is None else groups
    is_degenerate = len(classes) == 1 or not len(varying)
    estimator_class = Discriminant if is_degenerate else load_estimator_class(settings.name)
    if estimator_class.keeps_constant_columns:
        varying = np.arange(len(values))
    training = TrainingData(filled[varying], compact_labels, weights / np.mean(weights), int(seed) % 2**32, groups)
    estimator_class.validate_size(len(classes), len(varying))
    estimator, input_indices = estimator_class.fit(settings.parameters, training)
    used = varying[input_indices]
    return FittedClassifier(len(values), int(n_classes), used, medians[used], classes.astype(np.uint8), estimator)


def fill_missing(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return `values` with NaN and infinity replaced by each column's lower median, and those medians."""
    values = np.asarray(values, np.float32)
    finite = np.isfinite(values)
    ordered = np.where(finite, values, np.float32(np.inf))
    ordered.sort(axis=1)
    counts = finite.sum(axis=1)
    medians = np.where(counts > 0, ordered[np.arange(len(values)), (counts - 1) // 2], np.float32(0))
    return np.where(finite, values, medians[:, None]), medians
