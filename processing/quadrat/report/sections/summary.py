"""The first section: the map's accuracy, and the best candidate."""

from collections.abc import Iterator

import numpy as np

from quadrat.core.formatting import format_count
from quadrat.report.blocks import Fold, Headlines, Paragraph, ReportBlock, Sentences
from quadrat.report.report_data import Document, ReportData, is_same_candidate
from quadrat.report.scores import format_boundary_sentence, format_estimate, has_untested_boundaries
from quadrat.report.sections.classes import get_map_result
from quadrat.report.sections.errors import build_error_figures, describe_errors

MAX_DISPLAYED_COMPARISONS = 4
MIN_GOOD_F1, MIN_RELIABLE_F1 = 0.9, 0.5


def build_summary_blocks(run: ReportData) -> Iterator[ReportBlock]:
    validation = run.accuracy["validation"]
    # The last verdict is the estimate for the map.
    *comparisons, estimate = (text for text in run.accuracy["verdicts"] if text != run.change.get("verdict"))
    yield Paragraph(estimate if run.scored_run_id else " ".join(_build_lead_sentences(run)), "lead")
    if run.change:
        yield Paragraph(_describe_change(run.change), "lead")
        if warning := run.change["drift"]["warning"]:
            yield Paragraph(warning, "warning")
    if validation["optimistic"]:
        yield Paragraph(
            "These scores are optimistic, because training and test data were not independent. The notes say why.",
            "warning",
        )
    if run.scored_run_id:
        return
    yield Headlines(build_error_figures(run) if run.target else _build_class_figures(run))
    if significant := [text for text in comparisons if not text.startswith("We cannot tell")][
        :MAX_DISPLAYED_COMPARISONS
    ]:
        yield Sentences(significant)
    other_comparisons = [text for text in comparisons if text not in significant]
    title = "The estimate in full" + (", and the other comparisons" if other_comparisons else "")
    yield Fold(title, [Sentences([estimate, *other_comparisons])])


def _build_class_figures(run: ReportData) -> list[tuple[str, str, str]]:
    validation, map_accuracy = run.accuracy["validation"], run.accuracy["map_accuracy"]
    unscored_count = len(validation["not_scored"])
    majority_class, baseline = _get_majority_baseline(run)
    figures = [
        ("Overall accuracy on plots", *format_estimate(map_accuracy["overall_accuracy"], ".1%")),
        ("Macro F1 (1 is perfect)", *format_estimate(map_accuracy["macro_f1"], ".2f")),
        ("Majority-class baseline", f"{baseline:.1%}", f"all {majority_class}"),
        ("Plots scored", f"{validation['polygons']:,}", f"in {format_count(validation['splits'], 'split')}"),
        ("Classes", f"{len(run.colors)}", f"{unscored_count} could not be scored" if unscored_count else "all scored"),
    ]
    if has_untested_boundaries(map_accuracy, validation):
        distance = format_count(map_accuracy["boundary_distance_pixels"], "pixel")
        figures.insert(
            3, ("Map near boundaries", f"{map_accuracy['near_boundary_fraction']:.0%}", f"within {distance}")
        )
    return figures


def _build_lead_sentences(run: ReportData) -> Iterator[str]:
    source = "From tests" if run.accuracy["validation"]["optimistic"] else "From plots that the models had not seen"
    yield from (describe_errors if run.target else _describe_accuracy)(run, source)
    if len(run.results) > 1:
        yield from _describe_best_candidate(run)
    if run.task.is_categorical:
        yield from _describe_weak_classes(run)


def _describe_accuracy(run: ReportData, source: str) -> Iterator[str]:
    estimate, validation = run.accuracy["map_accuracy"], run.accuracy["validation"]
    if (accuracy := estimate["overall_accuracy"]["mean"]) is not None:
        yield (
            f"{source}, we estimate that {accuracy:.1%} of the {run.unit_label} "
            f"{'like them' if run.unit_label == 'polygons' else 'inside such plots'} are given the right class"
            f"{' after smoothing' * bool(estimate.get('post_processed'))}."
        )
        majority_class, baseline = _get_majority_baseline(run)
        if baseline >= accuracy:
            yield f"That is no more than calling them all {majority_class} would score ({baseline:.1%})."
        else:
            yield f"Calling them all {majority_class} would score {baseline:.1%}."
        if has_untested_boundaries(estimate, validation):
            yield format_boundary_sentence(estimate)


def _get_majority_baseline(run: ReportData) -> tuple[str, float]:
    """Return the majority class and its overall accuracy, which format 1 has only in the confusion matrix."""
    if baseline := run.accuracy["map_accuracy"].get("majority_baseline"):
        return baseline["class"], baseline["overall_accuracy"]
    totals = np.array(run.selected_result["confusion"]).sum(axis=0)
    return list(run.colors)[totals.argmax()], totals.max() / max(totals.sum(), 1)


def _describe_best_candidate(run: ReportData) -> Iterator[str]:
    best = run.ranked_results[0]
    outperformed_count = sum(
        pair["significant"] and any(is_same_candidate(best, pair[side]) for side in ("a", "b"))
        for pair in run.accuracy["comparisons"]
        if pair["metric"] == run.task.ranking_metric.name
    )
    opening, tied_count = (
        f"Of the {len(run.results)} approaches tried, {run.format_candidate_name(best)}",
        len(run.results) - 1 - outperformed_count,
    )
    if tied_count:
        tied_text = (
            "the other"
            if len(run.results) == 2
            else f"{tied_count} of the others"
            if outperformed_count
            else "the others"
        )
        rank = "highest" if run.task.is_categorical else "best"
        yield f"{opening} scored {rank}, but we cannot tell whether it is better than {tied_text}."
    else:
        yield f"{opening} is the best."
    if best is not run.selected_result:
        name = run.format_candidate_name(run.selected_result)
        yield f"The recipe asks for {name}, and the figures here are for that."


def _describe_weak_classes(run: ReportData) -> Iterator[str]:
    result = get_map_result(run)
    scores = {
        label: f1
        for label, class_scores in result["per_class"].items()
        if (f1 := class_scores["f1"]["mean"]) is not None
    }
    unreliable_count = sum(f1 < MIN_RELIABLE_F1 for f1 in scores.values())
    if unreliable_count > 1:
        yield (
            f"The F1 of {unreliable_count} of the {len(scores)} scored classes is under {MIN_RELIABLE_F1}, "
            "so they are unreliable."
        )
    elif scores and min(scores.values()) < MIN_GOOD_F1:
        weakest = min(scores, key=lambda label: scores[label])
        labels, confusion = list(run.colors), np.array(result["confusion"])
        weakest_index = labels.index(weakest)
        error_counts = np.where(
            np.arange(len(labels)) == weakest_index, 0, confusion[weakest_index] + confusion[:, weakest_index]
        )
        confusion_text = f", most often confused with {labels[error_counts.argmax()]}" if error_counts.any() else ""
        yield f"The least reliable class is {weakest}{confusion_text}."


def _describe_change(change: Document) -> str:
    """Describe the change in fractions, because hectares from pixel counts are biased."""
    areas = change["hectares"]
    if not (total := sum(areas.values())):
        return change["verdict"]
    return (
        f"Since the earlier map, {areas['changed'] / total:.1%} of the ground has changed, and "
        f"{areas['uncertain'] / total:.1%} is uncertain."
        + (" See the cautions under Change." if change.get("caveats") else "")
    )
