"""The `results` and `validation` of the accuracy document."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from quadrat.evaluation.experiment.fitting import Candidate, FitResult
from quadrat.evaluation.scores import is_sparse
from quadrat.evaluation.splits import SplitPlan
from quadrat.recipe.validation import ValidationSettings
from quadrat.runs.accuracy import CandidateResult, ValidationSummary
from quadrat.sampling.table import SampleIndex
from quadrat.statistics.sample_size import compute_effective_sample_size


def describe_result(candidate: Candidate, fits: Sequence[FitResult], scores: Mapping[str, Any]) -> CandidateResult:
    """`scores` come from `TaskEvaluator.describe_scores`."""
    bands = round(np.median([len(fit.columns) for fit in fits]))
    return cast("CandidateResult", {**candidate.to_json(), "bands": bands, **scores})


def describe_validation(
    rows: SampleIndex, plan: SplitPlan, settings: ValidationSettings, unit: str
) -> ValidationSummary:
    class_count = len(rows.classes)
    plot_label = rows.target.strata[np.unique(rows.plot, return_index=True)[1]]
    polygons, pixels = (
        np.bincount(plot_label, minlength=class_count),
        np.bincount(rows.target.strata, rows.weight, minlength=class_count),
    )
    tested = np.flatnonzero(plan.testable)
    sizes = np.bincount(rows.plot[tested], rows.weight[tested])
    return {
        "method": plan.method,
        "unit": unit,
        "split": settings.split,
        "splits": len(plan.splits),
        "folds": settings.folds,
        "train": settings.train if plan.method == "repeated_splits" else None,
        "blocks": settings.blocks,
        "seed": settings.seed,
        "gap_pixels": plan.buffer_pixels,
        "training_dropped": plan.dropped_fraction,
        "test_to_train": plan.test_to_train,
        "pooled": is_sparse(rows, plan),
        "optimistic": bool(settings.split == "pixel" or plan.violates_buffer.any() or plan.shared_groups),
        "polygons": int(np.count_nonzero(sizes)),
        "independent_units": len(np.unique(plan.unit[tested])),
        "effective_polygons": compute_effective_sample_size(sizes),
        "not_scored": [label for i, label in enumerate(rows.classes) if not plan.scored[i]],
        "per_class": {
            label: {
                "polygons": int(polygons[i]),
                "pixels": None if rows.is_zonal else round(pixels[i]),
                "scored": bool(plan.scored[i]),
            }
            for i, label in enumerate(rows.classes)
        },
    }
