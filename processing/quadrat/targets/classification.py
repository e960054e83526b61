"""The classification target: labels as class indices, scored by confusion matrix and aggregated by vote."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quadrat.core.tasks import CLASSIFICATION, Task
from quadrat.statistics.arrays import Floats
from quadrat.targets.metrics import AccuracyMetrics, compute_margins, compute_overall_metrics, cross_tabulate

UNLABELED = 255
"""The class index of a row without a label. It is above `limits.MAX_CLASSES`."""


@dataclass(frozen=True, eq=False)
class ClassificationTarget:
    """Implements `Target`."""

    task: ClassVar[Task] = CLASSIFICATION

    classes: tuple[str, ...]
    y: NDArray[np.uint8]
    """Each row's index into `classes`, or `UNLABELED`."""

    @classmethod
    def encode_labels(cls, classes: tuple[str, ...], labels: pd.Series) -> Self:
        """Encode one label for each row. A label that is missing or not in `classes` becomes `UNLABELED`."""
        indices = pd.Index(classes).get_indexer(labels)
        return cls(classes, np.where(indices < 0, UNLABELED, indices).astype(np.uint8))

    @property
    def labeled_mask(self) -> NDArray[np.bool_]:
        return self.y != UNLABELED

    @property
    def strata(self) -> NDArray[np.uint8]:
        return self.y

    def take_rows(self, rows: NDArray[np.integer]) -> Self:
        return replace(self, y=self.y[rows])

    def compute_confusion(self, rows: NDArray[np.integer], predicted: np.ndarray, weight: Floats) -> Floats:
        """Return the weighted confusion matrix, shaped (map, reference). The parameters are `compute_metrics`'s."""
        return cross_tabulate(predicted, self.y[rows], weight[rows], (len(self.classes), len(self.classes)))

    def compute_metrics(self, rows: NDArray[np.integer], predicted: np.ndarray, weight: Floats) -> AccuracyMetrics:
        return compute_overall_metrics(compute_margins(self.compute_confusion(rows, predicted, weight)))

    def aggregate_predictions(self, predictions: Iterable[tuple[NDArray[np.integer], np.ndarray]]) -> Floats:
        """Count the votes, shaped (row, class)."""
        votes = np.zeros((len(self.y), len(self.classes)))
        for rows, predicted in predictions:
            votes[rows, predicted] += 1
        return votes

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"classes": np.array(self.classes, str), "y": self.y}
