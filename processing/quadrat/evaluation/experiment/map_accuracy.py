"""The accuracy of the map: after post-processing, and corrected for selection bias."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.core.tasks import BIAS
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.scores import EvaluationScores
from quadrat.evaluation.splits import SplitPlan, make_inner_splits
from quadrat.runs.accuracy import MapScore
from quadrat.statistics.resampling import compute_confidence_interval

_MAX_OUTER_SPLITS = 10
_INNER_FIT_COUNT = 20
"""The number of splits that repeat the selection, and the total number of inner fits per candidate."""


def select_nested_candidates(
    tied_candidates: Sequence[Candidate], plan: SplitPlan, fitter: CandidateFitter
) -> list[Candidate]:
    """Return, for each of the first splits, the candidate that scores best within its training rows."""
    rows, outer = fitter.samples.rows, plan.splits[:_MAX_OUTER_SPLITS]
    count = min(5, math.ceil(_INNER_FIT_COUNT / len(outer)))
    inner = [
        inner_split
        for split_index, split in enumerate(outer)
        for inner_split in make_inner_splits(
            rows, split.train, fitter.support_radius, count=count, train_fraction=2 / 3, seed=fitter.seed + split_index
        )
    ]
    fits = fitter.fit("Repeat the choice inside splits", tied_candidates, inner)
    metric = rows.target.task.ranking_metric
    scores = metric.sign * np.array(
        [
            rows.target.compute_metrics(split.test, fit.predicted, rows.weight)[metric.name]
            for candidate in tied_candidates
            for split, fit in zip(inner, fits[candidate], strict=True)
        ]
    )
    return [
        tied_candidates[index]
        for index in scores.reshape(len(tied_candidates), len(outer), -1).mean(axis=2).argmax(axis=0)
    ]


def estimate_map_scores(
    selected: Candidate,
    final_scores: EvaluationScores,
    tied_candidates: Sequence[Candidate],
    scores: Mapping[Candidate, EvaluationScores],
    plan: SplitPlan,
    fitter: CandidateFitter,
) -> dict[str, MapScore]:
    """Return the headline metrics of `final_scores`, minus the bias of selecting among `tied_candidates`."""
    nested_choices: list[Sequence[Candidate]] = [[selected]]
    if len(tied_candidates) > 1:
        try:
            nested_choices = [[choice] for choice in select_nested_candidates(tied_candidates, plan, fitter)]
        except ExperimentError:
            # Too few polygons for nested splits, so average over all tied candidates.
            nested_choices = [tied_candidates] * len(plan.splits)
    summary: dict[str, MapScore] = {}
    task = fitter.samples.target.task
    for metric in task.headline_metrics:
        score = scores[selected].overall[metric.name]
        nested_scores = [
            np.mean([scores[candidate].overall[metric.name].splits[i] for candidate in choice])
            for i, choice in enumerate(nested_choices)
        ]
        final = final_scores.overall[metric.name]
        # Bias has no better direction, and R² is undefined in a split that tests one value.
        gain = metric.sign * np.nan_to_num(np.mean(score.splits[: len(nested_choices)] - nested_scores))
        worst = metric.value_range[metric.sign < 0]
        optimism = 0.0 if metric is BIAS else float(np.clip(gain, 0, np.fmin(abs(final.mean - worst), np.inf)))
        interval = compute_confidence_interval(final, is_proportion=task.is_categorical)
        mean, *bounds = np.clip(
            np.array([final.mean, *interval]) - metric.sign * optimism, *metric.value_range
        ).tolist()
        summary[metric.name] = {"mean": mean, "ci95": bounds, "optimism": optimism}
    return summary
