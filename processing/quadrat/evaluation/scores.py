"""Scores of the splits' test predictions, with their uncertainty."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from quadrat.core.tasks import METRICS
from quadrat.evaluation.splits import SplitPlan
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.arrays import Floats, divide_or_nan
from quadrat.statistics.resampling import ResampledScore
from quadrat.statistics.sample_size import compute_effective_sample_size
from quadrat.targets.classification import ClassificationTarget
from quadrat.targets.metrics import (
    AccuracyMetrics,
    Margins,
    compute_class_metrics,
    compute_margins,
    compute_overall_metrics,
    cross_tabulate,
)
from quadrat.targets.protocol import Target
from quadrat.targets.regression import MOMENT_COUNT, RegressionTarget, compute_error_metrics

Predictions = Sequence[np.ndarray]
"""For each split, the class or value predicted for each of its test rows."""

_MIN_TESTED_VALUES = 5
_MAX_JACKKNIFE_GROUPS = 2000
"""With more units, the jackknife leaves out several at a time."""


@dataclass(frozen=True, eq=False)
class EvaluationScores:
    overall: dict[str, ResampledScore]
    per_class: dict[str, dict[str, ResampledScore]] = field(default_factory=dict)
    """By label, then by metric. Unscored classes have NaN."""
    confusion: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """Summed over the splits, shaped (map, reference)."""


@dataclass(frozen=True, eq=False)
class PredictionScorer[TargetType: Target](ABC):
    rows: SampleIndex
    plan: SplitPlan
    weight: Floats

    @property
    def target(self) -> TargetType:
        return cast("TargetType", self.rows.target)

    @abstractmethod
    def score(self, predictions: Predictions) -> EvaluationScores: ...

    def _build_scores(
        self, splits: AccuracyMetrics, pooled: AccuracyMetrics, jackknife: AccuracyMetrics
    ) -> dict[str, ResampledScore]:
        units = compute_effective_sample_size(np.bincount(self.plan.unit, self.weight * (self._test_counts > 0)))
        return {
            name: ResampledScore(splits[name], float(pooled[name]), jackknife[name], units, *self._design)
            for name in splits
        }

    @cached_property
    def _test_counts(self) -> NDArray[np.intp]:
        return np.bincount(np.concatenate([split.test for split in self.plan.splits]), minlength=len(self.weight))

    @cached_property
    def _jackknife_groups(self) -> NDArray[np.intp]:
        tested = self._test_counts > 0
        unit = np.zeros(len(tested), np.intp)
        unit[tested] = np.unique(self.plan.unit[tested], return_inverse=True)[1] % _MAX_JACKKNIFE_GROUPS
        return unit

    @cached_property
    def _design(self) -> tuple[float, bool]:
        return self.plan.test_to_train, is_sparse(self.rows, self.plan)


@dataclass(frozen=True, eq=False)
class ClassificationScorer(PredictionScorer[ClassificationTarget]):
    def score(self, predictions: Predictions) -> EvaluationScores:
        class_count = len(self.rows.classes)
        confusion, by_split = np.zeros((class_count, class_count)), []
        by_unit = np.zeros((self._jackknife_groups.max() + 1, 3, class_count))
        for split, predicted in zip(self.plan.splits, predictions, strict=True):
            matrix = self.target.compute_confusion(split.test, predicted, self.weight)
            confusion += matrix
            by_split.append(compute_margins(matrix))
            by_unit += self._compute_unit_margins(split.test, predicted, len(by_unit))
        total = by_unit.sum(axis=0)
        # Subtraction alone could leave a rounding error in a class that has just lost its last unit.
        leave_one_out = np.where((by_unit > 0).sum(axis=0) > (by_unit > 0), total - by_unit, 0)
        tables = (np.array(by_split), total, leave_one_out)
        overall = self._build_scores(*map(compute_overall_metrics, tables))
        return EvaluationScores(overall, self._compute_class_scores(tables), confusion)

    def _compute_unit_margins(self, test: NDArray[np.int32], predicted: NDArray[np.uint8], units: int) -> Margins:
        unit, label, shape = self._jackknife_groups[test], self.target.y[test], (units, len(self.rows.classes))
        # Each row counts once in all, however often it happened to be tested.
        weight = self.weight[test] / self._test_counts[test]
        tables = [(label, weight * (predicted == label)), (predicted, weight), (label, weight)]
        return np.stack([cross_tabulate(unit, index, amount, shape) for index, amount in tables], axis=1)

    def _compute_class_scores(self, tables: tuple[Margins, ...]) -> dict[str, dict[str, ResampledScore]]:
        unscored = np.where(self.plan.scored, 0, np.nan)
        splits, pooled, jackknife = (
            {k: v + unscored for k, v in compute_class_metrics(table).items()} for table in tables
        )
        return {
            label: {
                name: ResampledScore(splits[name][:, i], pooled[name][i], jackknife[name][:, i], units, *self._design)
                for name in splits
            }
            for i, (label, units) in enumerate(zip(self.rows.classes, self._class_unit_counts, strict=True))
        }

    @cached_property
    def _class_unit_counts(self) -> list[int]:
        tested = self._test_counts > 0
        return [len(np.unique(self.plan.unit[tested & (self.target.y == i)])) for i in range(len(self.rows.classes))]


@dataclass(frozen=True, eq=False)
class RegressionScorer(PredictionScorer[RegressionTarget]):
    def score(self, predictions: Predictions) -> EvaluationScores:
        by_split, by_row = [], np.zeros((len(self.weight), MOMENT_COUNT))
        for split, predicted in zip(self.plan.splits, predictions, strict=True):
            moments = self.target.compute_moments(split.test, predicted) * self.weight[split.test, None]
            by_split.append(moments.sum(axis=0))
            by_row[split.test] += moments / self._test_counts[split.test, None]
        by_unit = np.column_stack([np.bincount(self._jackknife_groups, column) for column in by_row.T])
        total = by_unit.sum(axis=0)
        scores = self._build_scores(*map(compute_error_metrics, (np.array(by_split), total, total - by_unit)))
        return EvaluationScores(
            {name: replace(score, value_range=METRICS[name].value_range) for name, score in scores.items()}
        )


def is_sparse(rows: SampleIndex, plan: SplitPlan) -> bool:
    """Return whether some split tests no row of a scored class, as with more folds than the class has polygons.

    A regression is also sparse if some split tests too few values to give an RMSE and an R².
    """
    if not rows.target.task.is_categorical and any(
        len(np.unique(rows.target.y[split.test])) < _MIN_TESTED_VALUES for split in plan.splits
    ):
        return True
    return any(
        np.count_nonzero(np.bincount(rows.target.strata[split.test])) < plan.scored.sum() for split in plan.splits
    )


def compute_plot_weights(rows: SampleIndex) -> Floats:
    """Return row weights that sum to 1 in every plot."""
    return divide_or_nan(rows.weight, np.bincount(rows.plot, rows.weight)[rows.plot])
