"""The change since the baseline run."""

from collections.abc import Iterator, Sequence

from quadrat.report.blocks import Figure, Headlines, Paragraph, ReportBlock, Table, format_hectares_cell
from quadrat.report.charts import LineSeries, draw_line_chart
from quadrat.report.report_data import Document, ReportData
from quadrat.report.svg_canvas import MUTED_COLOR


def build_change_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if not (change := run.change):
        return
    yield Paragraph(change["verdict"])
    yield Paragraph("To see where, choose Change beside the map. Hectares are pixel counts.", "note")
    areas = {status: change["hectares"][status] for status in ("changed", "uncertain", "unchanged")}
    total = sum(areas.values()) or 1
    yield Headlines(
        [
            (status.capitalize(), f"{format_hectares_cell(area).text} ha", f"{area / total:.1%} of the ground compared")
            for status, area in areas.items()
        ]
    )
    if transitions := change["transitions"]:
        yield Table(
            "Transitions",
            ["From", "To", "Changed hectares", "Uncertain hectares"],
            [
                [run.format_class_cell(transition[side]) for side in ("from", "to")]
                + [format_hectares_cell(transition[key]) for key in ("hectares", "uncertain_hectares")]
                for transition in transitions
            ],
            "Uncertain ground has another class than before, but the models' votes do not support a change.",
            max_displayed_rows=15,
        )
    if len(change["history"]) > 1:
        yield from _build_history_blocks(run, change["history"])


def _build_history_blocks(run: ReportData, history: Sequence[Document]) -> Iterator[ReportBlock]:
    labels = list(dict.fromkeys(label for entry in history for label in entry["hectares"]))
    series = {label: [entry["hectares"].get(label) for entry in history] for label in labels}
    lines = [
        LineSeries(label, run.colors.get(label, MUTED_COLOR), range(len(history)), areas)
        for label, areas in series.items()
    ]
    period_ends = [(entry["period"] or entry["run"]).rpartition("/")[2] for entry in history]
    note = "Pixel counts also move with the map's mistakes, so a small difference is no sign of change."
    yield Figure(
        "Hectares over time",
        draw_line_chart(lines, "End of the period", "Hectares (pixel count)", tick_labels=period_ends),
        note,
    )
    rows = [[run.format_class_cell(label), *map(format_hectares_cell, areas)] for label, areas in series.items()]
    yield Table("Hectares in each run", ["Class", *period_ends], rows)
