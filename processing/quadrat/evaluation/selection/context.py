"""The input of a selection method: the candidate columns and the training rows of one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.core.tasks import R2, RMSE
from quadrat.estimators import FittedClassifier
from quadrat.estimators.model import FittedModel
from quadrat.estimators.tasks import fit_rows
from quadrat.evaluation.selection.candidates import CandidateFeatures
from quadrat.evaluation.selection.permutation import PermutationEvaluator, RegressionPermutationEvaluator
from quadrat.evaluation.splits import Split, make_inner_splits
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.runs.selection_documents import InnerScores, SelectionEvidence
from quadrat.sampling.subsampling import compute_first_draw_sizes
from quadrat.sampling.table import FeatureTable
from quadrat.statistics.arrays import Floats

RowIndices = NDArray[np.integer]
FeatureMatrix = NDArray[np.float32]


class SelectionResult(NamedTuple):
    columns: list[int]
    """Column indices in the samples. Never empty."""
    evidence: SelectionEvidence
    """The scores behind the selection, as docs/selection.md describes."""


@dataclass(frozen=True, eq=False)
class SelectionContext(CandidateFeatures):
    samples: FeatureTable
    train: RowIndices
    classifier: ClassifierSettings
    support_radius: int
    seed: int

    @cached_property
    def subsampled_rows(self) -> RowIndices:
        """At most about `max_pixels` of the training rows."""
        shuffled = np.random.default_rng(self.seed).permutation(self.train)
        by_plot = shuffled[np.argsort(self.samples.rows.plot[shuffled], kind="stable")]
        _, starts, sizes = np.unique(self.samples.rows.plot[by_plot], return_index=True, return_counts=True)
        ends = starts + compute_first_draw_sizes(sizes, self.settings.max_pixels)
        return np.sort(by_plot[np.arange(len(by_plot)) < np.repeat(ends, sizes)])

    @cached_property
    def weight(self) -> Floats:
        """For each row of the samples. Subsampled polygons keep their total weight, and other rows have 0."""
        rows, weight = self.samples.rows, np.zeros(len(self.samples.rows.plot))
        plots = rows.plot[self.subsampled_rows]
        before, after = (
            np.bincount(rows.plot[indices], rows.weight[indices]) for indices in (self.train, self.subsampled_rows)
        )
        weight[self.subsampled_rows] = rows.weight[self.subsampled_rows] * (before[plots] / after[plots])
        return weight

    @cached_property
    def splits(self) -> list[Split]:
        return self.make_splits(self.subsampled_rows, self.settings.splits, self.settings.train)

    def make_splits(self, row_indices: RowIndices, count: int, train_fraction: float) -> list[Split]:
        return make_inner_splits(
            self.samples.rows,
            row_indices,
            self.support_radius,
            count=count,
            train_fraction=train_fraction,
            seed=self.seed,
        )

    def get_values(self, columns: Sequence[int], rows: RowIndices) -> FeatureMatrix:
        return self.samples.values[np.ix_(np.asarray(columns), rows)]

    def fit(self, values: FeatureMatrix, rows: RowIndices) -> FittedModel:
        classifier = self.settings.classifier or self.classifier
        return fit_rows(classifier, values, self.samples.rows, rows, self.weight, self.seed)

    @cached_property
    def target_variance(self) -> float:
        """The denominator of a regression's R². That of a small inner test set would be mostly noise."""
        y, weight = self.samples.target.y[self.subsampled_rows], self.weight[self.subsampled_rows]
        return float(np.average((y - np.average(y, weights=weight)) ** 2, weights=weight)) or 1.0

    def create_permutation_evaluator(
        self, model: FittedModel, values: FeatureMatrix, rows: RowIndices
    ) -> PermutationEvaluator | RegressionPermutationEvaluator:
        """Return the evaluator of `model` on `rows`, whose columns are `values`."""
        y, weights = self.samples.target.y[rows], self.weight[rows]
        if isinstance(model, FittedClassifier):
            return PermutationEvaluator(model, values, y, weights)
        return RegressionPermutationEvaluator(model, values, y, weights / weights.sum() / self.target_variance)

    def score_split(self, columns: Sequence[int], split: Split) -> float:
        model = self.fit(self.get_values(columns, split.train), split.train)
        predicted = model.predict(self.get_values(columns, split.test))
        metrics = self.samples.target.compute_metrics(split.test, predicted, self.weight)
        if self.settings.metric == R2.name:
            return float(1 - metrics[RMSE.name] ** 2 / self.target_variance)
        return float(metrics[self.settings.metric])

    def score_all_splits(self, columns: Sequence[int]) -> Floats:
        """Return the score of `columns` in each inner split."""
        return np.array([self.score_split(columns, split) for split in self.splits])

    def build_result(self, selected_columns: Sequence[int], evidence: SelectionEvidence) -> SelectionResult:
        """Return `selected_columns` and those that `keep` names, in the scenario's order."""
        retained_columns = {*selected_columns, *self.fixed_columns}
        return SelectionResult([column for column in self.candidate_columns if column in retained_columns], evidence)


def summarize_inner_scores(scores: Floats) -> InnerScores:
    """Return the mean and standard deviation of the inner splits' `scores`."""
    return {"mean": float(scores.mean()), "sd": float(scores.std(ddof=1)) if len(scores) > 1 else 0.0}
