"""The two tasks and their metrics, as data that readers of a run import without SciPy or pandas."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    """The key in accuracy.json."""
    title: str
    """As written inside a sentence."""
    value_range: tuple[float, float] = (0, 1)
    sign: Literal[1, -1] = 1
    """1 if higher is better, and -1 if lower is."""

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]


MACRO_F1 = Metric("macro_f1", "macro F1")
OVERALL_ACCURACY = Metric("overall_accuracy", "overall accuracy")
RMSE = Metric("rmse", "RMSE", (0, math.inf), -1)
MAE = Metric("mae", "MAE", (0, math.inf), -1)
BIAS = Metric("bias", "bias", (-math.inf, math.inf))
R2 = Metric("r2", "R²", (-math.inf, 1))
METRICS = {metric.name: metric for metric in (MACRO_F1, OVERALL_ACCURACY, RMSE, MAE, BIAS, R2)}


class Task(NamedTuple):
    name: Literal["classification", "regression"]
    is_categorical: bool
    """Whether a model can predict only the strata that it trained on."""
    compared_metrics: tuple[Metric, ...]
    """Candidates are tested for differences in each. The first ranks them."""
    headline_metrics: tuple[Metric, ...]
    """Those of `map_accuracy`, of the score tables and of the STAC Item."""

    @property
    def ranking_metric(self) -> Metric:
        return self.compared_metrics[0]


CLASSIFICATION = Task("classification", True, (MACRO_F1, OVERALL_ACCURACY), (MACRO_F1, OVERALL_ACCURACY))
REGRESSION = Task("regression", False, (RMSE, MAE), (RMSE, MAE, BIAS, R2))


def get_task(accuracy: Mapping[str, Any]) -> Task:
    """Return the task of an accuracy.json document."""
    return REGRESSION if "target" in accuracy else CLASSIFICATION
