"""Whether accuracy depends on which polygons were surveyed: balanced draws, each cross-validated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.core.formatting import format_list
from quadrat.evaluation.experiment.analysis.scores import CLASS_METRICS, DEPENDENT_SPLITS_WARNING, analyse_classes
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.splits import Split, make_inner_folds
from quadrat.recipe.validation import AnalysisSettings, RepresentativenessSettings
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.anova import analyse_cells
from quadrat.statistics.sample_size import compute_foody_sample_size
from quadrat.statistics.tukey import run_tukey_test
from quadrat.targets.classification import ClassificationTarget
from quadrat.targets.metrics import compute_class_metrics, compute_margins, compute_overall_metrics


@dataclass(frozen=True)
class BalancedDraws:
    settings: RepresentativenessSettings
    plots_per_class: int
    classes: list[int]
    splits: list[Split]
    draw_numbers: list[int]
    """Each split's draw, from 1."""


def create_balanced_draws(
    analysis: AnalysisSettings, rows: SampleIndex, support_radius: int, seed: int
) -> BalancedDraws | None:
    if (settings := analysis.representativeness) is None:
        return None
    plots = [np.unique(rows.plot[rows.target.y == index]) for index in range(len(rows.classes))]
    counts = np.array([len(class_plots) for class_plots in plots])
    per_class = settings.per_class or _compute_plots_per_class(
        compute_foody_sample_size(analysis.expected_accuracy, analysis.margin), counts
    )
    classes = np.flatnonzero(counts >= per_class).tolist()
    if len(classes) < 2:
        class_counts = format_list(f"{label}: {count}" for label, count in zip(rows.classes, counts, strict=True))
        raise ExperimentError(
            f"analysis.representativeness needs two classes of at least {per_class} polygons, "
            f"and they have {class_counts}. Lower its per_class."
        )
    rng, splits, draw = np.random.default_rng(seed), [], []
    for draw_number in range(1, settings.draws + 1):
        sampled_plots = np.concatenate([rng.choice(plots[index], per_class, replace=False) for index in classes])
        row_indices = np.flatnonzero(np.isin(rows.plot, sampled_plots))
        folds = make_inner_folds(
            rows, row_indices, support_radius, folds=settings.folds, repeats=settings.repeats, seed=seed + draw_number
        )
        splits += folds
        draw += [draw_number] * len(folds)
    return BalancedDraws(settings, per_class, classes, splits, draw)


def analyse_draws(
    draws: BalancedDraws, candidates: Sequence[Candidate], selected: Candidate, fitter: CandidateFitter
) -> dict[str, Any]:
    rows, settings, draw = fitter.samples.rows, draws.settings, np.array(draws.draw_numbers)
    classifier = settings.classifier or selected.classifier.title
    names = (
        settings.scenarios
        or [candidate.scenario for candidate in candidates if not candidate.selection]
        or [selected.scenario]
    )
    tested = [
        candidate
        for candidate in candidates
        if candidate.scenario in names and candidate.classifier.title == classifier
    ]
    assert isinstance(rows.target, ClassificationTarget)
    scenarios, by_class = {}, {}
    for candidate, fits in fitter.fit("Test representativeness", tested, draws.splits).items():
        margins = np.array(
            [
                compute_margins(rows.target.compute_confusion(split.test, fit.predicted, rows.weight))
                for split, fit in zip(draws.splits, fits, strict=True)
            ]
        )
        accuracy = compute_overall_metrics(margins)["overall_accuracy"]
        by_draw = {f"draw {draw_number}": accuracy[draw == draw_number] for draw_number in np.unique(draw)}
        scenarios[candidate.scenario] = {
            **analyse_cells([((name,), values) for name, values in by_draw.items()], ["draw"]),
            "tukey": run_tukey_test(by_draw),
        }
        pooled = np.array([margins[draw == draw_number].sum(axis=0) for draw_number in np.unique(draw)])
        by_class[candidate.scenario] = compute_class_metrics(pooled)
    return {
        "caution": DEPENDENT_SPLITS_WARNING,
        "classifier": classifier,
        "draws": settings.draws,
        "per_class": draws.plots_per_class,
        "left_out": [label for index, label in enumerate(rows.classes) if index not in draws.classes],
        "overall_accuracy": scenarios,
        **{
            metric: analyse_classes(
                {
                    (rows.classes[i], name): metrics[metric][:, i]
                    for name, metrics in by_class.items()
                    for i in draws.classes
                }
            )
            for metric in CLASS_METRICS
        },
    }


def _compute_plots_per_class(sample_size: int, counts: np.ndarray) -> int:
    """Return the polygons per class that total `sample_size`, with as many classes as have enough polygons."""
    sizes = [max(2, math.ceil(sample_size / classes)) for classes in range(len(counts), 1, -1)]
    return next((size for size, count in zip(sizes, sorted(counts), strict=False) if count >= size), sizes[-1])
