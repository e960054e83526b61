"""The interface between a table's `y` and the code that splits, fits, scores and combines models."""

from collections.abc import Iterable
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from quadrat.core.tasks import Task
from quadrat.statistics.arrays import Floats
from quadrat.targets.metrics import AccuracyMetrics


class Target(Protocol):
    """The values to predict, one for each row of a table. `rows` are always indices into `y`."""

    task: ClassVar[Task]

    @property
    def y(self) -> np.ndarray:
        """The encoded value of each row. It is meaningless outside `labeled_mask`."""

    @property
    def labeled_mask(self) -> NDArray[np.bool_]:
        """Whether each row has a label."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each stratum: the classes, or ranges of a quantity that hold similar numbers of plots."""

    @property
    def strata(self) -> NDArray[np.uint8]:
        """Each row's index in `classes`. Splits are stratified by it, and samples are summarised by it."""

    def take_rows(self, rows: NDArray[np.integer]) -> Self: ...

    def compute_metrics(self, rows: NDArray[np.integer], predicted: np.ndarray, weight: Floats) -> AccuracyMetrics:
        """Score `predicted`, which has one value for each of `rows`. `weight` has one for each row of the table."""

    def aggregate_predictions(self, predictions: Iterable[tuple[NDArray[np.integer], np.ndarray]]) -> Floats:
        """Combine several models' (rows, predicted values) into one entry for each row of the table."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays from which `serialization.load_target` restores the target."""
