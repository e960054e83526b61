"""The stored summary of one selection with one classifier."""

from collections import Counter
from collections.abc import Sequence

from quadrat.core.formatting import format_count
from quadrat.evaluation.selection.context import SelectionResult
from quadrat.evaluation.selection.reuse import (
    compute_test_plot_hashes,
    compute_training_plot_hashes,
    read_inherited_plot_hashes,
)
from quadrat.recipe.selection import SelectionSettings
from quadrat.runs.selection_documents import SelectionEvidence, SelectionSummary
from quadrat.sampling.table import FeatureTable


def summarize_selection(
    settings: SelectionSettings, samples: FeatureTable, per_split: Sequence[SelectionResult], final: SelectionResult
) -> SelectionSummary:
    """Describe `final`, the selection on all training rows, and how often those of `per_split` agree with it."""
    evidence, plot_hashes = final.evidence.copy(), compute_training_plot_hashes(samples.rows)
    notes = _collect_notes(per_split, evidence.pop("notes", []))
    if settings.method == "reuse":
        plot_hashes = read_inherited_plot_hashes(settings, evidence["name"])
        if compute_test_plot_hashes(samples.rows).intersection(plot_hashes):
            notes.append(
                f"The bands were selected in run {evidence['run']} on plots that also test them here, "
                "so this score is optimistic."
            )
    band_counts = Counter(samples.columns[column].name for selected in per_split for column in selected.columns)
    choices = Counter(choice for selected in per_split for choice in _list_choices(selected.evidence))
    if evidence.get("scenarios"):
        scenario, splits = evidence["chosen"], format_count(len(per_split), "split")
        notes.append(f"All the data pick '{scenario}', as did {choices[scenario]} of {splits}.")
    return {
        "method": settings.method,
        "of": list(settings.of),
        "metric": settings.metric,
        "bands": [samples.columns[column].name for column in final.columns],
        "evidence": evidence,
        "bands_per_split": [len(selected.columns) for selected in per_split],
        "kept": [{"name": name, "share": count / len(per_split)} for name, count in band_counts.most_common()],
        "choices": [{"choice": choice, "share": count / len(per_split)} for choice, count in choices.most_common()],
        "notes": notes,
        "plot_marks": plot_hashes,
    }


def _list_choices(evidence: SelectionEvidence) -> list[object]:
    """Return the windows, size or scenario that a split selected."""
    return [*evidence.get("windows", []), *(evidence[key] for key in ("size", "chosen") if key in evidence)]


def _collect_notes(per_split: Sequence[SelectionResult], final_notes: list[str]) -> list[str]:
    note_counts = Counter(note for selected in per_split for note in selected.evidence.get("notes", []))
    return final_notes + [
        f"In {count} of {len(per_split)} splits: {note}"
        for note, count in note_counts.items()
        if note not in final_notes
    ]
