"""Analyses of variance of the splits' scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from quadrat.evaluation.experiment.fitting import Candidate
from quadrat.evaluation.scores import EvaluationScores
from quadrat.recipe.validation import AnalysisSettings
from quadrat.statistics.anova import analyse_cells
from quadrat.statistics.arrays import Floats
from quadrat.statistics.tukey import run_tukey_test, summarize_distribution

DEPENDENT_SPLITS_WARNING = (
    "Splits of one reference set share polygons, and these tests treat their scores as independent, so the p-values "
    "are too small. To decide between scenarios, use the comparisons in accuracy.json."
)
CLASS_METRICS = ("users_accuracy", "producers_accuracy")


def analyse_scores(settings: AnalysisSettings, scores: Mapping[Candidate, EvaluationScores]) -> dict[str, Any]:
    document: dict[str, Any] = {"caution": DEPENDENT_SPLITS_WARNING}
    for metric in ("overall_accuracy", "macro_f1"):
        values = {candidate: candidate_scores.overall[metric].splits for candidate, candidate_scores in scores.items()}
        crossed = {
            candidate: (*levels, candidate.classifier.title)
            for candidate in scores
            if (levels := settings.get_factor_levels(candidate.scenario))
        }
        factors = [*(settings.factors or ["scenario"]), "classifier"]
        document[metric] = {
            **analyse_cells([(levels, values[candidate]) for candidate, levels in crossed.items()], factors),
            "tukey": run_tukey_test(
                {"{} ({})".format(*candidate.name): splits for candidate, splits in values.items()}
            ),
        }
    for class_metric in CLASS_METRICS:
        by_classifier: dict[str, dict[tuple[str, str], Floats]] = {}
        for candidate, candidate_scores in scores.items():
            by_classifier.setdefault(candidate.classifier.title, {}).update(
                {
                    (label, candidate.scenario): metrics[class_metric].splits
                    for label, metrics in candidate_scores.per_class.items()
                }
            )
        document[class_metric] = {title: analyse_classes(values) for title, values in by_classifier.items()}
    return document


def analyse_classes(values: Mapping[tuple[str, str], Floats]) -> dict[str, Any]:
    """Return the ranges and two-way ANOVA of a class metric. `values` is keyed by (class, scenario)."""
    undefined = dict.fromkeys(
        label for (label, _), class_values in values.items() if np.isfinite(class_values).sum() < 2
    )
    return {
        "ranges": [
            {"class": label, "scenario": name, **summarize_distribution(class_values)}
            for (label, name), class_values in values.items()
        ],
        "left_out": list(undefined),
        **analyse_cells(
            [(key, class_values) for key, class_values in values.items() if key[0] not in undefined],
            ["class", "scenario"],
        ),
    }
