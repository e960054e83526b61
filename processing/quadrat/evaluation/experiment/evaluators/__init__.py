"""The parts of an experiment that differ between a classification and a regression."""

from quadrat.evaluation.experiment.evaluators.base import TaskEvaluator
from quadrat.evaluation.experiment.evaluators.classification import ClassificationEvaluator
from quadrat.evaluation.experiment.evaluators.regression import RegressionEvaluator

EVALUATORS: dict[str, type[TaskEvaluator]] = {
    "classification": ClassificationEvaluator,
    "regression": RegressionEvaluator,
}
"""By `Task.name`."""

__all__ = ["EVALUATORS", "TaskEvaluator"]
