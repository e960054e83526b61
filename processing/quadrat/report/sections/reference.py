"""The plots with suspect labels, and the excluded plots."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyogrio

from quadrat.core.formatting import format_count
from quadrat.execution.keys import compute_digest
from quadrat.report.blocks import (
    MAX_CSV_ROWS,
    Fold,
    Paragraph,
    ReportBlock,
    Table,
    TableCell,
    format_count_cell,
    format_number_cell,
)
from quadrat.report.report_data import Document, ReportData
from quadrat.report.web_map import project_plots
from quadrat.runs import layout

MAX_DISPLAYED_PLOTS = 15


@dataclass(frozen=True)
class LabelReview(ReportBlock):
    rows: list[tuple[str, str, str]]
    """Each plot's id, label and the reason to check it."""
    data: dict[str, Any]
    """For the page's script, web/src/review.js."""


def build_reference_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if (run.path / layout.REVIEW).exists():
        table = (_build_residual_block if run.target else _build_review_block)(run)
        if run.read(layout.REVIEW_LIST).get("features"):
            yield from _build_interactive_review(run)
            yield Fold("The plots to check, as a table", [table])
        else:
            yield table
    if excluded_plots := run.accuracy["left_out"]:
        reasons = Counter(plot["reason"] for plot in excluded_plots).most_common()
        title = f"{format_count(len(excluded_plots), 'plot')} left out"
        yield Table(
            title,
            ["Reason", "Plots"],
            [[reason, format_count_cell(plot_count)] for reason, plot_count in reasons],
            max_displayed_rows=MAX_DISPLAYED_PLOTS,
        )
        if "id" not in excluded_plots[0]:
            return
        rows: list[list[TableCell | str]] = [
            [plot["id"], run.format_class_cell(plot["label"]), plot["reason"]] for plot in excluded_plots[:MAX_CSV_ROWS]
        ]
        note = "accuracy.json lists them all." if len(rows) < len(excluded_plots) else ""
        yield Fold(
            "Which plots", [Table("Plots left out", ["Plot", "Label", "Reason"], rows, note, max_displayed_rows=100)]
        )


def _build_interactive_review(run: ReportData) -> Iterator[ReportBlock]:
    document = run.read(layout.REVIEW_LIST)
    plots = [feature["properties"] for feature in document["features"]]
    indexed_features = [
        feature | {"properties": {"index": index}} for index, feature in enumerate(document["features"])
    ]
    yield Paragraph("Plots to check", "heading")
    yield Paragraph(
        "Models that had not seen these plots disagree with their labels, the strongest evidence first. Select one to "
        "see it, and give a verdict. Then save the verdicts, and name that file in the recipe's reference.review.",
        "note",
    )
    yield LabelReview(
        [(plot["id"], plot["label"], _describe_evidence(run, plot)) for plot in plots],
        {
            "features": document["features"],
            "signatures": document.get("signatures"),
            "projectedPlots": project_plots(run, indexed_features) if run.maps else None,
            "colors": {} if run.target else run.colors,
            "storageKey": f"quadrat-review-{compute_digest(run.accuracy['name'], plots)}",
        },
    )


def _describe_evidence(run: ReportData, plot: Document) -> str:
    parts = [f"{plot['hectares']:,.4g} ha"] if plot["hectares"] else []
    if plot["original_label"] != plot["label"]:
        parts.append(f"was {plot['original_label']}")
    if plot.get("predicted") is not None:
        parts.append(f"predicted {run.format_value_cell(plot['predicted']).text}")
    elif (plot["evidence"] or 0) > 0:
        parts.append(f"looks like {plot['likely_class']}, with evidence {plot['evidence']:.2f}")
    return "; ".join(parts)


def _build_review_block(run: ReportData) -> ReportBlock:
    suspect_plots = pyogrio.read_dataframe(run.path / layout.REVIEW, read_geometry=False, where="evidence > 0")
    if suspect_plots.empty:
        return Paragraph("No plot looks more like another class than its own. review.gpkg ranks them all.")
    rows = [
        [
            plot.id,
            run.format_class_cell(plot.label),
            run.format_class_cell(plot.likely_class),
            format_number_cell(plot.evidence, ".2f"),
        ]
        for plot in suspect_plots.head(MAX_CSV_ROWS).itertuples()
    ]
    note = (
        f"Models that had not seen them took {format_count(len(suspect_plots), 'plot')} for another class. "
        "Evidence near 1 suggests a wrong label or a change on the ground. Type keep, drop or a class as the verdict "
        "in a copy of review.gpkg, and name that copy in the recipe's reference.review."
    )
    return Table("Plots to check", ["Plot", "Label", "Looks like", "Evidence"], rows, note, MAX_DISPLAYED_PLOTS)


def _build_residual_block(run: ReportData) -> ReportBlock:
    outliers = pyogrio.read_dataframe(run.path / layout.REVIEW, read_geometry=False, where="evidence > 1")
    if outliers.empty:
        return Paragraph("No plot lies outside its prediction interval. review.gpkg has every plot's residual.")
    rows = [
        [plot.id, *map(run.format_value_cell, (plot.observed, plot.predicted, plot.lower, plot.upper))]
        for plot in outliers.head(MAX_CSV_ROWS).itertuples()
    ]
    note = (
        "These plots lie outside their held-out prediction interval, the farthest first. One in ten does so by "
        "chance. If one is wrong, type drop as its verdict in a copy of review.gpkg, and name that copy in the "
        "recipe's reference.review."
    )
    return Table(
        "Plots to check", ["Plot", "Observed", "Predicted", "Interval from", "to"], rows, note, MAX_DISPLAYED_PLOTS
    )
