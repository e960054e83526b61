"""The interface through which an experiment scores and describes predictions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import geopandas as gpd

from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.scores import EvaluationScores, Predictions, PredictionScorer, compute_plot_weights
from quadrat.evaluation.splits import SplitPlan
from quadrat.recipe.mapping import MapSettings
from quadrat.runs.accuracy import MapAccuracy, TargetKeys
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.arrays import Floats
from quadrat.statistics.prediction_intervals import IntervalModel


@dataclass(frozen=True, eq=False)
class TaskEvaluator(ABC):
    scorer_class: ClassVar[type[PredictionScorer]]

    rows: SampleIndex
    plan: SplitPlan
    map_settings: MapSettings

    @cached_property
    def by_pixel(self) -> PredictionScorer:
        return self.scorer_class(self.rows, self.plan, self.rows.weight)

    @cached_property
    def by_polygon(self) -> PredictionScorer:
        return self.scorer_class(self.rows, self.plan, compute_plot_weights(self.rows))

    @property
    def compared_labels(self) -> Iterable[str]:
        """The classes whose own scores are compared between candidates."""
        return ()

    def aggregate(self, predictions: Predictions) -> Floats:
        test_rows = (split.test for split in self.plan.splits)
        return self.rows.target.aggregate_predictions(zip(test_rows, predictions, strict=False))

    def describe_target(self) -> TargetKeys:
        """Return any top-level keys that the task adds to accuracy.json."""
        return {}

    def calibrate_intervals(self, predictions: Predictions, voter_count: int) -> IntervalModel | None:
        """Return the prediction intervals of a map by the first `voter_count` splits' models, if the task has any."""
        return None

    @abstractmethod
    def describe_scores(self, scores: EvaluationScores, predictions: Predictions) -> dict[str, Any]:
        """Return the task's keys of one entry of `results`."""

    @abstractmethod
    def describe_map(
        self, predictions: Predictions, postprocessed: Predictions | None, voter_count: int
    ) -> dict[str, Any]:
        """Return the task's keys of `map_accuracy`, apart from the headline metrics.

        The models of the first `voter_count` splits make the map.
        """

    @abstractmethod
    def format_scores(self, estimate: MapAccuracy) -> tuple[str, str]:
        """Return the map's scores as a phrase, and a sentence on the baseline."""

    @abstractmethod
    def audit_plots(
        self, selected: Candidate, predictions: Predictions, fitter: CandidateFitter
    ) -> gpd.GeoDataFrame | None:
        """Return the content of review.gpkg."""
