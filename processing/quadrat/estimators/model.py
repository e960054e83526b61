"""A fitted classifier with its imputation and class indices, and the vote count of several."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import ExperimentError
from quadrat.estimators.blocks import PixelBatch, allocate_aligned_rows
from quadrat.estimators.protocol import Estimator, load_estimator_class
from quadrat.raster.kernels import kernel
from quadrat.recipe.classifiers import CLASSIFIER_REGISTRY, ESTIMATOR_OBJECT

PERMUTED_SCORE_BATCH_SIZE = 200_000
PIXEL_BATCH_SIZE = 8192
"""Pixels that pass through every voting model before the next are read, so that they stay in the CPU cache."""


class FittedModel(ABC):
    """Takes `values` shaped (column, pixel). A pixel's result does not depend on the other pixels."""

    n_columns: int
    used_columns: NDArray[np.int64]
    """The indices of the columns that `estimator` reads."""
    fill_values: NDArray[np.float32]
    """Their training medians, which replace NaN and infinity."""
    estimator: Estimator

    @property
    @abstractmethod
    def score_count(self) -> int:
        """The number of scores that `estimator` gives for each pixel."""

    @abstractmethod
    def predict(self, values: NDArray[np.float32]) -> np.ndarray:
        """Return each pixel's prediction, encoded as `Target.y` is."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]: ...

    def predict_scores(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return scores shaped (pixel, score_count). See `Estimator.predicts_log_odds`."""
        values = _require_contiguous(values)
        bands = self._get_input_rows(range(len(values)), values)
        return self._compute_scores(values, bands, slice(0, values.shape[1]))[:, : self.score_count]

    def iterate_permuted_scores(
        self, values: NDArray[np.float32], column_groups: NDArray[np.intp], donor_rows: NDArray[np.intp]
    ) -> Iterator[tuple[slice, NDArray[np.intp], NDArray[np.float32]]]:
        """Score `values` with one group of columns at a time taken from `donor_rows`.

        Yield batches of (rows, groups, scores), with scores shaped (row, group, class). `groups` are those that the
        estimator reads, since permuting another changes nothing.
        """
        if not len(self.used_columns):
            return
        groups, group_indices = np.unique(column_groups[self.used_columns], return_inverse=True)
        pixels = PixelBatch(_require_contiguous(values), self.used_columns, self.fill_values, 0, values.shape[1])
        baseline_scores = self.predict_scores(values)
        table = np.ascontiguousarray(pixels.impute().T)
        permute_scores = self.estimator.create_score_permuter(group_indices)
        step = max(16, PERMUTED_SCORE_BATCH_SIZE // (len(groups) * self.score_count))
        for start in range(0, len(table), step):
            rows = slice(start, start + step)
            scores = np.repeat(baseline_scores[rows, None], len(groups), axis=1)
            permute_scores(table[rows], table[donor_rows[rows]], scores)
            yield rows, groups, scores

    def _iterate_scores(self, values: NDArray[np.float32]) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """Yield each chunk of pixels with its padded scores."""
        values = _require_contiguous(values)
        bands = self._get_input_rows(range(len(values)), values)
        for chunk in _iterate_chunks(values.shape[1]):
            yield chunk, self._compute_scores(values, bands, chunk)

    def _get_input_rows(self, columns: Sequence[int], values: NDArray[np.float32]) -> NDArray[np.int64]:
        """Return the rows of `values` that the estimator reads, bounds-checked because kernels do not check indices."""
        if len(columns) != self.n_columns:
            raise ValueError(f"The model was fitted on {self.n_columns} columns, but was given {len(columns)}.")
        return np.arange(len(values))[np.asarray(columns, np.int64)][self.used_columns]

    def _compute_scores(
        self, values: NDArray[np.float32], bands: NDArray[np.int64], chunk: slice
    ) -> NDArray[np.float32]:
        scores = allocate_aligned_rows(chunk.stop - chunk.start, self.score_count)
        self.estimator.add_scores(PixelBatch(values, bands, self.fill_values, chunk.start, chunk.stop), scores)
        return scores


@dataclass(frozen=True, eq=False)
class FittedClassifier(FittedModel):
    n_columns: int
    n_classes: int
    used_columns: NDArray[np.int64]
    fill_values: NDArray[np.float32]
    classes: NDArray[np.uint8]
    """The classes that had training rows, in the order of the estimator's scores."""
    estimator: Estimator

    @property
    def score_count(self) -> int:
        return len(self.classes)

    def predict(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return each pixel's class index. A tie goes to the lowest index."""
        values, predicted = _require_contiguous(values), np.empty(values.shape[1], np.uint8)
        bands = self._get_input_rows(range(len(values)), values)
        for chunk in _iterate_chunks(values.shape[1]):
            predicted[chunk] = self._predict_chunk(values, bands, chunk)
        return predicted

    def _predict_chunk(self, values: NDArray[np.float32], bands: NDArray[np.int64], chunk: slice) -> NDArray[np.uint8]:
        scores = allocate_aligned_rows(chunk.stop - chunk.start, self.score_count)
        self.estimator.add_argmax_scores(PixelBatch(values, bands, self.fill_values, chunk.start, chunk.stop), scores)
        return _find_argmax_classes(scores, self.classes)

    def predict_probabilities(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return probabilities shaped (n_classes, pixel). A class without training rows has 0."""
        return self.predict_with_probabilities(values)[1]

    def predict_with_probabilities(self, values: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Return the results of `predict` and `predict_probabilities`, from one pass."""
        predicted = np.empty(values.shape[1], np.uint8)
        probabilities = np.zeros((self.n_classes, values.shape[1]), np.float32)
        for chunk, scores in self._iterate_scores(values):
            predicted[chunk] = _find_argmax_classes(scores, self.classes)
            probabilities[self.classes, chunk] = self.convert_to_probabilities(scores[:, : self.score_count]).T
        return predicted, probabilities

    def predict_classes(self, scores: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return the class indices for `scores` shaped (..., class)."""
        return _find_argmax_classes(_require_contiguous(scores.reshape(-1, scores.shape[-1])), self.classes).reshape(
            scores.shape[:-1]
        )

    def convert_to_probabilities(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """Normalise `scores`, shaped (..., class), to sum to 1."""
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True)) if self.estimator.predicts_log_odds else scores
        return np.divide(odds, odds.sum(axis=-1, keepdims=True), dtype=np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        # Unlike a literal, the call raises if the estimator reuses one of these names.
        return dict(
            n_columns=np.asarray(self.n_columns),
            n_classes=np.asarray(self.n_classes),
            used=self.used_columns,
            fill=self.fill_values,
            classes=self.classes,
            **self.estimator.save(),
            kind=np.array(self.estimator.stored_type),
        )


def load_model(arrays: Mapping[str, np.ndarray]) -> FittedClassifier:
    """Restore a model from the arrays of `FittedClassifier.to_arrays`."""
    return FittedClassifier(
        n_columns=int(arrays["n_columns"]),
        n_classes=int(arrays["n_classes"]),
        used_columns=arrays["used"],
        fill_values=arrays["fill"],
        classes=arrays["classes"],
        estimator=find_estimator_class(
            map(load_estimator_class, [*CLASSIFIER_REGISTRY, ESTIMATOR_OBJECT]), arrays
        ).load(arrays),
    )


def find_estimator_class(candidates: Iterable[type[Estimator]], arrays: Mapping[str, np.ndarray]) -> type[Estimator]:
    """Return the first of `candidates` that reads a stored model's `arrays`."""
    for estimator_class in candidates:
        if estimator_class.stored_type == str(arrays["kind"]):
            return estimator_class
    raise ExperimentError(
        f"No registered classifier reads stored models of type '{arrays['kind']}'. "
        "Use the version of Quadrat that wrote them."
    )


def count_votes(
    models: Sequence[FittedClassifier], columns: Sequence[Sequence[int]], values: NDArray[np.float32]
) -> NDArray[np.uint16]:
    """Count the votes, shaped (n_classes, pixel). `columns[i]` are the rows of `values` that model i reads."""
    values = _require_contiguous(values)
    bands = [model._get_input_rows(input_rows, values) for model, input_rows in zip(models, columns, strict=True)]
    votes = np.zeros((max(model.n_classes for model in models), values.shape[1]), np.uint16)
    for chunk in _iterate_chunks(values.shape[1]):
        for model, input_rows in zip(models, bands, strict=True):
            _add_votes(model._predict_chunk(values, input_rows, chunk), chunk.start, votes)
    return votes


def _require_contiguous(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert `values` to one memory layout, since every other layout would compile the kernels again."""
    return np.require(values, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])


def _iterate_chunks(pixel_count: int) -> Iterator[slice]:
    return (
        slice(start, min(start + PIXEL_BATCH_SIZE, pixel_count)) for start in range(0, pixel_count, PIXEL_BATCH_SIZE)
    )


@kernel
def _find_argmax_classes(scores: NDArray[np.float32], classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    predicted = np.empty(len(scores), np.uint8)
    for pixel in range(len(scores)):
        best_index, max_score = 0, scores[pixel, 0]
        for index in range(1, len(classes)):
            score = scores[pixel, index]
            best_index = index if score > max_score else best_index
            max_score = score if score > max_score else max_score
        predicted[pixel] = classes[best_index]
    return predicted


@kernel
def _add_votes(predicted: NDArray[np.uint8], start: int, votes: NDArray[np.uint16]) -> None:
    for pixel in range(len(predicted)):
        votes[predicted[pixel], start + pixel] += 1
