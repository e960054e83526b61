"""The stored models that vote on a map."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Literal

import cachetools
import numpy as np
from numpy.typing import NDArray

from quadrat.estimators import count_votes
from quadrat.estimators.model import FittedModel
from quadrat.estimators.tasks import load_fitted_model
from quadrat.execution.keys import compute_digest
from quadrat.inference.gaps import PermittedGaps, fit_permitted_gaps
from quadrat.inference.holdout import Holdout
from quadrat.sampling.table import FeatureColumn, FeatureTable
from quadrat.statistics.arrays import Floats
from quadrat.statistics.prediction_intervals import IntervalModel
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Store
from quadrat.targets.regression import compute_mean_and_std

type VoterMask = NDArray[np.bool_] | None
"""Shaped (model, row): which models vote on each row. None stands for all."""


@dataclass(frozen=True)
class Ensemble:
    """Pickles as the models' paths, and loads the models once per process."""

    store: Store
    paths: tuple[str, ...]
    """One for each model. They are content hashes, so cache keys can use them."""
    columns: tuple[FeatureColumn, ...]
    """Every column that some model uses, in the order that `predict_votes` expects."""
    model_columns: tuple[tuple[int, ...], ...]
    """Each model's indices in `columns`."""
    classes: tuple[str, ...]
    """A regression has one, named after its target."""
    tie_break: Literal["mean_probability", "first_class"]
    permitted_gaps: PermittedGaps | None
    """None permits every gap."""
    holdout: Holdout | None
    """For the polygon unit. None lets every model vote on every polygon."""
    intervals: IntervalModel | None = None
    """Set for a regression."""

    @cached_property
    def key(self) -> str:
        """Without `holdout`, because polygon maps are keyed by their predictions."""
        rules = self.tie_break, self.permitted_gaps, self.intervals and astuple(self.intervals)
        return compute_digest(self.paths, self.columns, self.model_columns, self.classes, rules)

    def load_models(self) -> list[Any]:
        """Return a `FittedClassifier` for each path, or a `FittedRegressor` in a regression."""
        return _load_models(self.store, self.paths)

    def predict_votes(self, values: NDArray[np.float32], voter_mask: VoterMask = None) -> NDArray[np.uint16]:
        """Return vote counts shaped (class, row), for `values` shaped (column, row)."""
        if voter_mask is None:
            return count_votes(self.load_models(), self.model_columns, values)
        votes = np.zeros((len(self.classes), values.shape[1]), np.uint16)
        for model, rows, inputs in self._iterate_inputs(values, voter_mask):
            votes[model.predict(inputs), rows] += 1
        return votes

    def predict_votes_and_probabilities(
        self, values: NDArray[np.float32], voter_mask: VoterMask = None
    ) -> tuple[NDArray[np.uint16], NDArray[np.float32]]:
        """Return the result of `predict_votes`, and the voters' mean probabilities in the same shape."""
        votes = np.zeros((len(self.classes), values.shape[1]), np.uint16)
        total, row_indices = np.zeros(votes.shape, np.float32), np.arange(values.shape[1])
        for model, rows, inputs in self._iterate_inputs(values, voter_mask):
            predicted, probabilities = model.predict_with_probabilities(inputs)
            votes[predicted, row_indices[rows]] += 1
            total[:, rows] += probabilities
        total /= len(self.paths) if voter_mask is None else voter_mask.sum(axis=0)
        return votes, total

    def predict_values(self, values: NDArray[np.float32], voter_mask: VoterMask = None) -> Floats:
        """Return the voters' mean and the bounds of its prediction interval, shaped (3, row)."""
        assert self.intervals
        centre = sum(self.intervals.observed_range) / 2
        count, total, squares = np.zeros((3, values.shape[1]))
        for model, rows, inputs in self._iterate_inputs(values, voter_mask):
            centred = model.predict(inputs).astype(np.float64) - centre
            count[rows] += 1
            total[rows] += centred
            squares[rows] += centred**2
        return self.intervals.predict(*compute_mean_and_std(count, total, squares, centre))

    def _iterate_inputs(
        self, values: NDArray[np.float32], voter_mask: VoterMask
    ) -> Iterator[tuple[Any, slice | NDArray[np.intp], NDArray[np.float32]]]:
        """Yield each model, the rows that it votes on, and its columns of those rows."""
        for index, (model, columns) in enumerate(zip(self.load_models(), self.model_columns, strict=True)):
            if voter_mask is None:
                yield model, slice(None), values if columns == tuple(range(len(values))) else values[list(columns)]
            elif len(rows := np.flatnonzero(voter_mask[index])):
                yield model, rows, values[np.ix_(np.array(columns), rows)]


def build_ensemble(
    samples: FeatureTable, models: Sequence[tuple[str, Sequence[int]]], store: Store, holdout: Holdout | None = None
) -> tuple[Ensemble, list[int]]:
    """Return an ensemble and the indices of its columns in `samples`. Each of `models` is (path, column indices)."""
    rows, indices = samples.rows, sorted({index for _, columns in models for index in columns})
    input_columns = tuple(samples.columns[index] for index in indices)
    spread_columns = [index for index, column in enumerate(input_columns) if column.statistic == "std"]
    training_mask = ~rows.plots["held_out"].to_numpy()[rows.plot]
    ensemble = Ensemble(
        store=store,
        paths=tuple(path for path, _ in models),
        columns=input_columns,
        model_columns=tuple(tuple(np.searchsorted(indices, columns).tolist()) for _, columns in models),
        classes=rows.classes,
        tie_break="mean_probability",
        permitted_gaps=fit_permitted_gaps(samples.values[indices], rows, training_mask, spread_columns),
        holdout=holdout,
    )
    return ensemble, indices


@cachetools.cached(cachetools.LRUCache(2), condition=threading.Condition())
def _load_models(store: Store, paths: tuple[str, ...]) -> list[FittedModel]:
    return [load_fitted_model(arrays) for arrays in map_ordered(store.read_arrays, paths)]
