"""Accuracy by class, and the confusion matrix."""

from collections.abc import Iterator

import numpy as np

from quadrat.report.blocks import (
    INTERVAL_HEADINGS,
    MAX_CSV_ROWS,
    Fold,
    ReportBlock,
    Table,
    TableCell,
    format_count_cell,
    format_number_cell,
    format_percent_cell,
)
from quadrat.report.report_data import ReportData, is_same_candidate
from quadrat.report.sections.scenarios import (
    build_comparison_table,
    build_reused_scores_warning,
    get_mean_and_interval,
)
from quadrat.runs.accuracy import ClassScores

MAX_HORIZONTAL_HEADING_LENGTH = 100
"""The total character count of a matrix's headings above which they are rotated."""


def build_class_blocks(run: ReportData) -> Iterator[ReportBlock]:
    yield from build_reused_scores_warning(run)
    yield _build_class_accuracy_table(run)
    if len(run.results) > 1:
        yield _build_f1_table(run)
    if pairs := [pair for pair in run.accuracy["comparisons"] if pair["class"] is not None and pair["significant"]]:
        title = "Significant differences by class (exploratory)"
        yield Fold(title, [build_comparison_table(run, title, pairs[:MAX_CSV_ROWS])])
    yield _build_confusion_table(run)
    if levels := run.accuracy["map_accuracy"]["by_agreement"]:
        yield Table(
            "Accuracy by level of agreement",
            ["Models that agree", f"Share of the tested {run.unit_label}", "Accuracy"],
            [
                [
                    "{} to {}%".format(*level["agreement"]),
                    format_percent_cell(level["share"]),
                    format_percent_cell(level["accuracy"]),
                ]
                for level in reversed(levels)
            ],
            "How often the vote was right on plots that the voting models had not seen.",
        )


def get_map_result(run: ReportData) -> ClassScores:
    """Return the `per_class` and `confusion` of the map, after post-processing if it has any."""
    return run.accuracy["map_accuracy"].get("post_processed") or run.selected_result


def _build_class_accuracy_table(run: ReportData) -> Table:
    validation = run.accuracy["validation"]
    sample_sizes, scores = validation["per_class"], get_map_result(run)["per_class"]
    is_averaged = validation["splits"] > 1 and not validation["pooled"]
    return Table(
        "Accuracy by class",
        ["Class", "Plots", "User's accuracy", "Producer's accuracy", "F1", *INTERVAL_HEADINGS],
        [
            [run.format_class_cell(label), format_count_cell(sample_sizes[label]["polygons"])]
            + [
                format_percent_cell(scores[label][measure]["mean"])
                for measure in ("users_accuracy", "producers_accuracy")
            ]
            + [format_number_cell(value, ".2f") for value in get_mean_and_interval(scores[label]["f1"])]
            for label in run.colors
        ],
        f"Scenario: {run.selected_result['scenario']}. Classifier: {run.selected_result['classifier']}. "
        f"{'Scored after smoothing. ' * (get_map_result(run) is not run.selected_result)}"
        "User's accuracy: where the map shows the class, how often it is right. "
        "Producer's accuracy: how much of the class the map finds. F1 combines the two, and 1 is perfect."
        + (" These are means over the splits, so they differ from shares of the summed matrix." if is_averaged else "")
        + (" A dash marks a class that could not be scored." if validation["not_scored"] else ""),
    )


def _build_f1_table(run: ReportData) -> Table:
    markers = {
        (pair["class"], run.format_candidate_name(other)): "▲ " if sign * pair["difference"] > 0 else "▼ "
        for pair in run.accuracy["comparisons"]
        for candidate, other, sign in ((pair["a"], pair["b"], 1), (pair["b"], pair["a"], -1))
        if pair["significant"] and is_same_candidate(candidate, run.selected_result)
    }
    results = [run.selected_result, *(result for result in run.results if result is not run.selected_result)]
    names = [run.format_candidate_name(result) for result in results]
    rows = []
    for label in run.colors:
        scores = [format_number_cell(result["per_class"][label]["f1"]["mean"], ".2f") for result in results]
        cells = [
            cell._replace(text=markers[label, name] + cell.text, style="number strong")
            if (label, name) in markers
            else cell
            for cell, name in zip(scores, names, strict=True)
        ]
        rows.append([run.format_class_cell(label), *cells])
    note = (
        f"▲ and ▼ mark an F1 significantly above or below that of {names[0]}. "
        "These tests are exploratory: among many classes, some marks come by chance."
        f"{' These scores are before smoothing.' * (get_map_result(run) is not run.selected_result)}"
    )
    return Table("F1 by class and approach", ["Class", *names], rows, note)


def _build_confusion_table(run: ReportData) -> Table:
    labels, matrix = list(run.colors), np.array(get_map_result(run)["confusion"])
    fractions = matrix / np.maximum(matrix.sum(axis=0), 1)

    def format_cell(row: int, column: int) -> TableCell:
        if not matrix[row, column]:
            return TableCell(0, "0", "number faint")
        color = "#3f9a72" if row == column else "#d9822b"
        return format_count_cell(int(matrix[row, column]))._replace(
            shade=f"{color}{round(150 * fractions[row, column] ** 0.6):02x}"
        )

    return Table(
        "Confusion matrix",
        ["Mapped as", *labels],
        [
            [run.format_class_cell(label), *(format_cell(row, column) for column in range(len(labels)))]
            for row, label in enumerate(labels)
        ],
        f"Rows are the map, and columns the field data. Tested {run.unit_label}, summed over the splits. "
        "The shade is the share of the column: green is right, and orange wrong.",
        style="matrix crowded" if sum(len(label) + 3 for label in labels) > MAX_HORIZONTAL_HEADING_LENGTH else "matrix",
    )
