"""The `Estimator` protocol and its implementations. A fitted model is a set of arrays, from which kernels predict."""

from quadrat.estimators.fitting import fit_model
from quadrat.estimators.model import FittedClassifier, count_votes, load_model
from quadrat.estimators.protocol import Estimator, TrainingData, load_estimator_class

__all__ = [
    "Estimator",
    "FittedClassifier",
    "TrainingData",
    "count_votes",
    "fit_model",
    "load_estimator_class",
    "load_model",
]
