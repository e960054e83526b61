"""The experiment's verdicts and notes, as sentences."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from quadrat.core.formatting import format_count, format_interval, format_list
from quadrat.core.tasks import METRICS
from quadrat.evaluation.experiment.comparisons import PairwiseComparisons
from quadrat.evaluation.experiment.fitting import Candidate
from quadrat.evaluation.scores import EvaluationScores
from quadrat.evaluation.splits import SplitPlan
from quadrat.recipe.units import UNITS
from quadrat.runs.accuracy import (
    Comparison,
    MapAccuracy,
    MapScore,
    ValidationSummary,
    choose_difference_format,
    select_name_pattern,
)
from quadrat.runs.selection_documents import SelectionDocument
from quadrat.sampling.table import SampleIndex

MIN_REPORTED_F1_LOSS = 0.1
MIN_CALIBRATION_UNITS = 20

INTERVAL_TEMPLATE = " (95% interval {})"


def format_comparisons(ranked: Sequence[Candidate], first: Candidate, comparisons: PairwiseComparisons) -> list[str]:
    """Compare the best of `ranked` (best first) with every other, and those with `first`, the recipe's first.

    Several comparisons that are not significant share one sentence, which comes last.
    """
    best, pattern = ranked[0], select_name_pattern([candidate.to_json() for candidate in ranked])
    names = {candidate: pattern.format_map(candidate.to_json()) for candidate in ranked}
    pairs = [(best, other) for other in ranked[1:]]
    if first is not best:
        rank = ranked.index(first)
        pairs += [(other, first) for other in ranked[1:rank] if other.classifier == first.classifier]
        pairs += [(first, other) for other in ranked[rank + 1 :] if other.classifier == first.classifier]
    tied_pairs = [pair for pair in pairs if not comparisons.get_comparison(*pair)["significant"]]
    sentences = [
        _format_comparison(names[high], names[low], comparisons.get_comparison(high, low))
        for high, low in pairs
        if len(tied_pairs) == 1 or (high, low) not in tied_pairs
    ]
    if len(tied_pairs) > 1:
        tied_names = [names[low] for high, low in tied_pairs if high is best]
        clauses = [f"whether {names[best]} is better than {format_list(tied_names)}"] if tied_names else []
        other_names = [names[low if high is first else high] for high, low in tied_pairs if high is not best]
        clauses += [f"whether {names[first]} differs from {format_list(other_names)}"] if other_names else []
        sentences.append(f"We cannot tell {', nor '.join(clauses)}.")
    return sentences


def format_map_accuracy(estimate: MapAccuracy, validation: ValidationSummary, scores: str, baseline: str) -> str:
    """`scores` and `baseline` come from `TaskEvaluator.format_scores`."""
    plots = format_count(validation["polygons"], "plot" if validation["optimistic"] else "held-out plot")
    return (
        f"Scored on {'the pixels of ' * (not UNITS[validation['unit']].classifies_polygons)}{plots}"
        f"{' after smoothing' * bool(estimate.get('post_processed'))}, "
        f"{estimate['scenario']} ({estimate['classifier']}) has {scores}"
        + (", allowing for its having been picked as the best." if estimate["nested"] else ".")
        + (" The splits make it optimistic: see the notes." if validation["optimistic"] else "")
        + f" {baseline}"
    )


def format_smoothing_notes(before: EvaluationScores, after: EvaluationScores) -> list[str]:
    """Name the classes whose F1 falls by at least `MIN_REPORTED_F1_LOSS` in post-processing."""
    losses = [
        f"{label} ({metrics['f1'].mean:.2f} to {after.per_class[label]['f1'].mean:.2f})"
        for label, metrics in before.per_class.items()
        if metrics["f1"].mean - after.per_class[label]["f1"].mean >= MIN_REPORTED_F1_LOSS
    ]
    hint = "Reduce map.minimum_mapping_unit, map.majority_filter or map.probability_smoothing to keep small patches."
    return [f"Smoothing lowers the F1 of {format_list(losses)}. {hint}"] if losses else []


def format_validation_notes(rows: SampleIndex, plan: SplitPlan, validation: ValidationSummary) -> list[str]:
    """Return the notes on the splits that affect the interpretation of the scores."""
    classes, notes = np.array(rows.classes), []
    if validation["split"] == "pixel":
        notes.append(
            "The scores are optimistic: validation.split is pixel, so models were tested on the polygons that "
            "trained them. Leave it out to measure accuracy on new polygons."
        )
    if plan.violates_buffer.any():
        notes.append(
            f"The scores are optimistic: {format_buffer_violations(rows, plan)} kept training pixels within "
            f"{format_count(plan.buffer_pixels, 'pixel')} of test pixels"
            f"{' or in the same pixel of a coarser source' * bool(rows.coarse_pixels)}, since too few lie farther "
            "away. That gap is set by the widest window of any feature (texture, profile, terrain), by sources coarser "
            "than the grid, or by validation.buffer. Less of these, or reference.buffer on plots that touch, would "
            "avoid it."
        )
    if plan.shared_groups:
        notes.append(
            f"The scores are optimistic: both reference and validation.reference have plots of "
            f"{format_count(len(plan.shared_groups), 'group')} of reference.group. Keep each group in one file."
        )
    if plan.dropped_fraction >= 0.005:
        conditions = [] if rows.chip_supports is None else ["had embedding chips that overlap those"]
        conditions += [] if rows.objects is None else ["lay in the objects"]
        if plan.buffer_pixels or not conditions:
            conditions.append(f"lay within {format_count(plan.buffer_pixels, 'pixel')}")
        notes.append(
            f"{plan.dropped_fraction:.0%} of the training data {' or '.join(conditions)} of test data, "
            "and was left out of those splits."
        )
    if validation["independent_units"] < validation["polygons"]:
        notes.append(
            f"Plots that lie close, or share a group{', object' * (rows.objects is not None)} or block, "
            f"stay on one side of each split: the {validation['polygons']:,} "
            f"scored plots form {validation['independent_units']:,} independent units."
        )
    if validation["not_scored"] and rows.target.task.is_categorical:
        reason = "the validation file has none" if plan.method == "validation_file" else "too few separate plots"
        notes.append(
            f"Trained on and mapped, but not scored or in macro F1 ({reason}): "
            f"{format_list(validation['not_scored'], 254)}."
        )
    untrained = plan.scored & ~np.isin(np.arange(len(classes)), rows.target.strata[plan.splits[0].train])
    if plan.method == "validation_file" and untrained.any():
        values = "" if rows.target.task.is_categorical else "values of "
        notes.append(
            f"Only the validation file has {values}{format_list(classes[untrained])}, so the map is always wrong there."
        )
    if validation["effective_polygons"] < validation["polygons"] / 4:
        notes.append(
            f"A few large polygons dominate: the {validation['polygons']:,} scored polygons weigh like "
            f"{validation['effective_polygons']:,.0f} equal ones. See also the accuracy by polygon."
        )
    return notes + format_calibration_notes(rows, plan)


def format_calibration_notes(rows: SampleIndex, plan: SplitPlan) -> list[str]:
    """Return a note if a regression has too few units to calibrate its intervals."""
    unit_count = len(np.unique(plan.unit[plan.testable]))
    if rows.target.task.is_categorical or unit_count >= MIN_CALIBRATION_UNITS:
        return []
    return [
        f"The prediction intervals are calibrated on only {format_count(unit_count, 'independent unit')}, so their "
        f"coverage is uncertain. They need at least {MIN_CALIBRATION_UNITS}."
    ]


def format_buffer_violations(rows: SampleIndex, plan: SplitPlan) -> str:
    """Name what retains training pixels inside the spatial buffer."""
    return (
        format_list(compress(rows.classes, plan.violates_buffer)) if rows.target.task.is_categorical else "some splits"
    )


def format_selection_notes(selections: SelectionDocument) -> list[str]:
    """Return the distinct notes of `selections`."""
    summaries = [(name, summary) for name, by_classifier in selections.items() for summary in by_classifier.values()]
    return list(dict.fromkeys(f"Selection {name}: {note}" for name, summary in summaries for note in summary["notes"]))


def _format_comparison(best: str, other: str, comparison: Comparison) -> str:
    metric, difference = METRICS[comparison["metric"]], comparison["difference"]
    number_format = choose_difference_format(comparison)
    interval = format_interval(comparison["ci95"], number_format, INTERVAL_TEMPLATE)
    text = f"{metric.title} {difference:{number_format}}{interval}"
    if comparison["significant"]:
        return f"{best} is better than {other}: {text}."
    if comparison["p_value"] < 0.05:
        text += ", which chance could give among this many comparisons"
    return f"We cannot tell whether {best} is better than {other}: {text}."


def format_score(summary: MapScore, number_format: str = "z.2f") -> str:
    return f"{summary['mean']:{number_format}}{format_interval(summary['ci95'], number_format, INTERVAL_TEMPLATE)}"
