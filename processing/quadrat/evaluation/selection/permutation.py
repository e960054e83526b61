"""Permutation importance: the drop in a model's score when a group of columns is shuffled among the test rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators import FittedClassifier
from quadrat.estimators.model import FittedModel
from quadrat.statistics.arrays import Floats
from quadrat.targets.metrics import Margins, compute_overall_metrics, cross_tabulate

Indices = NDArray[np.intp]
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class PermutationEvaluator:
    """A model and held-out rows.

    `column_groups` has each column's group index. Each of `shuffles` is a permutation of the rows. The results have
    one value for each group: the mean over the shuffles.
    """

    model: FittedClassifier
    values: NDArray[np.float32]
    labels: NDArray[np.uint8]
    weights: Floats

    def compute_score_drops(self, metric: str, column_groups: Indices, shuffles: Iterable[Indices]) -> Floats:
        """Return the drop in `metric`: macro F1 or overall accuracy."""
        unpermuted = self.model.predict(self.values)
        baseline = compute_overall_metrics(self._compute_margins(unpermuted[:, None]))[metric]
        drops = []
        for donor_rows in shuffles:
            predicted = np.repeat(unpermuted[:, None], column_groups.max() + 1, axis=1)
            for rows, groups, scores in self.model.iterate_permuted_scores(self.values, column_groups, donor_rows):
                predicted[rows, groups] = self.model.predict_classes(scores)
            drops.append(baseline - compute_overall_metrics(self._compute_margins(predicted))[metric])
        mean = np.mean(drops, axis=0)
        return np.where(np.abs(mean) < _EPSILON, 0, mean)

    def compute_ranking_drops(self, column_groups: Indices, shuffles: Iterable[Indices]) -> Floats:
        """Return the drop in the true class's probability, averaged over classes. For forests, Breiman's measure.

        It also ranks weak bands, most of which tie at 0 under a score that counts only changed classes.
        """
        totals = np.bincount(self.labels, self.weights)
        weights = self.weights / totals[self.labels] / np.count_nonzero(totals)
        truth = (self.labels[:, None] == self.model.classes) * weights[:, None]
        unpermuted = self.model.convert_to_probabilities(self.model.predict_scores(self.values))
        drops = []
        for donor_rows in shuffles:
            drops.append(np.zeros(column_groups.max() + 1))
            for rows, groups, scores in self.model.iterate_permuted_scores(self.values, column_groups, donor_rows):
                drops[-1][groups] += np.einsum(
                    "rgk,rk->g", unpermuted[rows, None] - self.model.convert_to_probabilities(scores), truth[rows]
                )
        return np.mean(drops, axis=0)

    def _compute_margins(self, predicted: NDArray[np.uint8]) -> Margins:
        """Tabulate `predicted`, shaped (row, group). Only rows that differ from the first group are recounted."""
        shape, first = (predicted.shape[1], self.model.n_classes), predicted[:, 0]

        def tabulate_margins(rows: Indices, groups: Indices, classes: NDArray[np.uint8]) -> Floats:
            weights = self.weights[rows]
            amounts = weights * (classes == self.labels[rows]), weights
            return np.stack([cross_tabulate(groups, classes, amount, shape) for amount in amounts], axis=1)

        rows, groups = np.nonzero(predicted != first[:, None])
        changes = tabulate_margins(rows, groups, predicted[rows, groups]) - tabulate_margins(rows, groups, first[rows])
        common = tabulate_margins(np.arange(len(first)), np.zeros(len(first), np.intp), first)[0]
        reference = np.broadcast_to(np.bincount(self.labels, self.weights, shape[1]), (shape[0], 1, shape[1]))
        return np.concatenate([common + changes, reference], axis=1)


@dataclass(frozen=True, eq=False)
class RegressionPermutationEvaluator:
    """As `PermutationEvaluator`. Both drops are the rise in the weighted sum of squared errors."""

    model: FittedModel
    values: NDArray[np.float32]
    observed: Floats
    weights: Floats
    """Scaled so that the sum of squared errors is 1 - R²."""

    def compute_score_drops(self, metric: str, column_groups: Indices, shuffles: Iterable[Indices]) -> Floats:
        return self.compute_ranking_drops(column_groups, shuffles)

    def compute_ranking_drops(self, column_groups: Indices, shuffles: Iterable[Indices]) -> Floats:
        unpermuted, drops = (self.model.predict(self.values) - self.observed) ** 2, []
        for donor_rows in shuffles:
            drops.append(np.zeros(column_groups.max() + 1))
            for rows, groups, scores in self.model.iterate_permuted_scores(self.values, column_groups, donor_rows):
                rise = (scores[..., 0] - self.observed[rows, None]) ** 2 - unpermuted[rows, None]
                drops[-1][groups] += np.einsum("rg,r->g", rise, self.weights[rows])
        return np.mean(drops, axis=0)
