"""The scores of a classification, as accuracy.json has them."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import geopandas as gpd
import numpy as np

from quadrat.evaluation.experiment.evaluators.base import TaskEvaluator
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.experiment.label_audit import audit_labels
from quadrat.evaluation.experiment.summaries import format_score
from quadrat.evaluation.scores import ClassificationScorer, EvaluationScores, Predictions, PredictionScorer
from quadrat.runs.accuracy import ClassScores, MajorityBaseline, MapAccuracy
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.arrays import Floats, divide_or_nan
from quadrat.statistics.resampling import summarize_score
from quadrat.targets.metrics import cross_tabulate

_AGREEMENT_LEVELS = (0, 50, 70, 90, 100)


class ClassificationEvaluator(TaskEvaluator):
    scorer_class = ClassificationScorer

    @property
    def compared_labels(self) -> Iterable[str]:
        return compress(self.rows.classes, self.plan.scored)

    def describe_scores(self, scores: EvaluationScores, predictions: Predictions) -> dict[str, Any]:
        by_polygon = self.by_polygon.score(predictions).overall
        return {
            **{name: summarize_score(score, is_proportion=name != "kappa") for name, score in scores.overall.items()},
            "by_polygon": {name: summarize_score(by_polygon[name]) for name in ("overall_accuracy", "macro_f1")},
            **describe_class_scores(scores),
        }

    def describe_map(
        self, predictions: Predictions, postprocessed: Predictions | None, voter_count: int
    ) -> dict[str, Any]:
        votes = (self.aggregate(predicted[:voter_count]) for predicted in (predictions, postprocessed or predictions))
        is_vote = self.map_settings.method == "vote"
        return {
            "post_processed": describe_class_scores(self.by_pixel.score(postprocessed)) if postprocessed else None,
            "majority_baseline": score_majority_baseline(self.by_pixel),
            "by_agreement": compute_accuracy_by_agreement(self.rows, *votes) if is_vote else [],
        }

    def format_scores(self, estimate: MapAccuracy) -> tuple[str, str]:
        baseline = estimate["majority_baseline"]
        accuracy, macro_f1 = format_score(estimate["overall_accuracy"]), format_score(estimate["macro_f1"])
        return (
            f"overall accuracy {accuracy} and macro F1 {macro_f1}",
            f"Always predicting the majority class ({baseline['class']}) scores {baseline['overall_accuracy']:.2f} "
            f"and {baseline['macro_f1']:.2f}.",
        )

    def audit_plots(
        self, selected: Candidate, predictions: Predictions, fitter: CandidateFitter
    ) -> gpd.GeoDataFrame | None:
        return audit_labels(selected, fitter)


def describe_class_scores(scores: EvaluationScores) -> ClassScores:
    return {
        "per_class": {
            label: {name: summarize_score(score) for name, score in metrics.items()}
            for label, metrics in scores.per_class.items()
        },
        "confusion": scores.confusion.round().astype(int).tolist(),
    }


def score_majority_baseline(scorer: PredictionScorer) -> MajorityBaseline:
    """Score a constant prediction of the class with the largest weight among the testable rows."""
    rows, plan = scorer.rows, scorer.plan
    majority = np.bincount(rows.target.y, scorer.weight * plan.testable).argmax()
    scores = scorer.score([np.full(len(split.test), majority, np.uint8) for split in plan.splits]).overall
    return {
        "class": rows.classes[majority],
        "overall_accuracy": scores["overall_accuracy"].mean,
        "macro_f1": scores["macro_f1"].mean,
    }


def compute_accuracy_by_agreement(rows: SampleIndex, votes: Floats, final_votes: Floats) -> list[dict[str, Any]]:
    """Return the accuracy of the held-out vote, binned by the fraction of votes for the mapped class.

    `votes` and `final_votes` are shaped (row, class), before and after post-processing.
    """
    voter_counts = votes.sum(axis=1)
    voted = voter_counts > 1
    if not voted.any():
        return []
    mapped = final_votes[voted].argmax(axis=1)
    level = np.digitize(100 * votes[voted, mapped] / voter_counts[voted], _AGREEMENT_LEVELS[1:-1])
    table = cross_tabulate(level, mapped == rows.target.y[voted], rows.weight[voted], (len(_AGREEMENT_LEVELS) - 1, 2))
    fractions, accuracies = table.sum(axis=1) / table.sum(), divide_or_nan(table[:, 1], table.sum(axis=1))
    return [
        {"agreement": list(_AGREEMENT_LEVELS[i : i + 2]), "share": fractions[i], "accuracy": accuracies[i]}
        for i in range(len(table))
    ]
