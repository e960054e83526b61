"""The interface that every classifier implements, and the lookup of the registered ones."""

import pkgutil
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.blocks import PixelBatch, allocate_aligned_rows
from quadrat.recipe.classifiers import get_registration

PERMUTED_VALUE_BATCH_SIZE = 2**20

FeatureMatrix = NDArray[np.float32]
type ScorePermuter = Callable[[FeatureMatrix, FeatureMatrix, NDArray[np.float32]], None]
"""Takes `values` and `donor_values`, shaped (row, column), and the unpermuted `scores`, shaped (row, group, class).

Updates `scores[:, group]` in place to the scores of `values` with that group's columns from `donor_values`.
"""


@dataclass(frozen=True, eq=False)
class TrainingData:
    values: FeatureMatrix
    """Shaped (column, row). All are finite, and no column is constant unless the estimator keeps those."""
    labels: np.ndarray
    """Class indices from 0, with no class absent. For a regressor, the float64 target values."""
    weights: NDArray[np.float64]
    """Row weights with mean 1."""
    seed: int
    groups: NDArray[np.intp]
    """Each row's group index. Cross-validation inside a fit must keep a group's rows together."""

    @property
    def n_classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def unequal_weights(self) -> NDArray[np.float64] | None:
        """`weights`, or None if all are equal, for libraries that then take a faster path."""
        return self.weights if np.ptp(self.weights) else None


class Estimator(Protocol):
    """A fitted model. Subclass it, implement the four abstract methods, and call `register_classifier`.

    The other members are optional capabilities. `parameters` is an instance of the registered parameters class.
    """

    stored_type: ClassVar[str]
    """Identifies the class whose `load` reads the arrays of `save`. It is part of the run format."""
    predicts_log_odds: ClassVar[bool] = False
    """Whether scores are log-odds. Otherwise they are proportional to the probabilities."""
    is_slow_to_fit: ClassVar[bool] = False
    """Whether `scenarios: auto` compares its candidates with a small forest instead."""
    keeps_constant_columns: ClassVar[bool] = False
    """Whether `fit` receives the constant columns too, so that the indices of the others do not shift."""

    @classmethod
    @abstractmethod
    def fit(cls, parameters: Any, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        """Fit in one thread. Return the estimator, and the indices of the training columns that it reads."""

    @abstractmethod
    def predict(self, values: FeatureMatrix) -> NDArray[np.floating]:
        """Return scores shaped (row, class), for finite `values` of the columns that it reads, shaped (column, row).

        The scores of a row must not depend on the other rows.
        """

    @abstractmethod
    def save(self) -> dict[str, np.ndarray]:
        """Return the fitted state as named arrays that need no pickling."""

    @classmethod
    @abstractmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Restore an estimator from `arrays`, which include those of `save`."""

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        """Add the scores of `pixels` to zeroed `scores`, whose class axis is padded. Override to compile it."""
        predicted = self.predict(pixels.impute())
        scores[:, : predicted.shape[1]] += predicted

    def add_argmax_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        """Add any scores with the same argmax as those of `add_scores`. Override to skip work that cannot change it."""
        self.add_scores(pixels, scores)

    def create_score_permuter(self, column_groups: NDArray[np.intp]) -> ScorePermuter:
        """Return a function that predicts again for each group of columns. Override for fast permutation."""

        def permute_scores(values: FeatureMatrix, donor_values: FeatureMatrix, scores: NDArray[np.float32]) -> None:
            columns, donor_columns = (np.ascontiguousarray(table.T)[:, None] for table in (values, donor_values))
            all_groups = np.arange(scores.shape[1])
            for groups in np.array_split(
                all_groups, min(len(all_groups), 1 + values.size * len(all_groups) // PERMUTED_VALUE_BATCH_SIZE)
            ):
                permuted = np.where((column_groups[:, None] == groups)[:, :, None], donor_columns, columns)
                predicted = self.predict(permuted.reshape(len(columns), -1))
                scores[:, groups] = predicted.reshape(len(groups), len(values), -1).swapaxes(0, 1)

        return permute_scores

    @classmethod
    def validate_size(cls, class_count: int, column_count: int) -> None:
        """Raise `LimitError` for a table that is too large. Called before a run starts, and before each fit."""
        return

    @classmethod
    def estimate_fit_seconds(cls, parameters: Any, row_count: float, column_count: int, class_count: int) -> float:
        """Return the processor time of one fit. The default is that of a linear model."""
        return 1e-3 + row_count * column_count * (1.5e-8 + 1e-10 * column_count)

    @classmethod
    def estimate_predict_seconds(cls, parameters: Any, row_count: float, column_count: int, class_count: int) -> float:
        """Return the processor time per pixel of a model that was fitted on `row_count` rows."""
        return 1.5e-8 + 1.3e-10 * column_count * class_count


class CompiledEstimator(Estimator):
    """The base of estimators whose state is arrays, from which a kernel predicts in `add_scores`."""

    stored_arrays: ClassVar[Mapping[str, str]]
    """The stored name of each field. These names are part of the run format."""

    @property
    @abstractmethod
    def class_count(self) -> int: ...

    def predict(self, values: FeatureMatrix) -> NDArray[np.float32]:
        column_count, row_count = values.shape
        scores = allocate_aligned_rows(row_count, self.class_count)
        self.add_scores(
            PixelBatch(values.copy(), np.arange(column_count), np.zeros(column_count, np.float32), 0, row_count), scores
        )
        return scores[:, : self.class_count]

    def save(self) -> dict[str, np.ndarray]:
        return {stored_name: getattr(self, field) for field, stored_name in self.stored_arrays.items()}

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{field: arrays[stored_name] for field, stored_name in cls.stored_arrays.items()})


def load_estimator_class(classifier_name: str) -> type[Estimator]:
    """Import the class that is registered for `classifier_name`."""
    return pkgutil.resolve_name(get_registration(classifier_name).estimator_path)
