"""Mapped hectares, patches and edges."""

from collections.abc import Iterator

from quadrat.report.blocks import (
    Figure,
    Paragraph,
    ReportBlock,
    Table,
    TableCell,
    format_count_cell,
    format_hectares_cell,
    format_number_cell,
    format_percent_cell,
)
from quadrat.report.charts import ChartBar, draw_bar_chart
from quadrat.report.report_data import Document, ReportData
from quadrat.report.unmapped import format_unmapped_area

HEADINGS = ["Hectares (pixel count)", "Patches", "Edge density (m/ha)"]
NOT_APPLICABLE_HEADING = "Hectares unlike the field data"


def build_area_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if run.maps and (unmapped_area := format_unmapped_area(run.maps[0])):
        yield Paragraph(unmapped_area)
    if not run.maps or not run.maps[0]["hectares"]:
        return
    main_map = run.maps[0]
    yield Paragraph(
        "These hectares are pixel counts, so they carry the map's mistakes, most of all for rare classes. "
        "For areas with intervals, label a check sample: see the commands “quadrat sample” and “quadrat estimate”."
    )
    ranked_classes = sorted(main_map["classes"], key=lambda row: -row["hectares"])
    bars = [
        ChartBar(
            row["label"], row["hectares"], run.colors[row["label"]], text=format_hectares_cell(row["hectares"]).text
        )
        for row in ranked_classes
    ]
    yield Figure("Mapped hectares", draw_bar_chart(bars, "Hectares (pixel count)"))

    has_applicability = main_map["dissimilarity_threshold"] is not None
    headings = [*HEADINGS, NOT_APPLICABLE_HEADING] if has_applicability else HEADINGS

    def format_metric_cells(row: Document) -> list[TableCell]:
        cells = [
            format_hectares_cell(row["hectares"]),
            format_count_cell(row["patches"]),
            format_number_cell(row["edge_density"], ",.1f"),
        ]
        return [*cells, format_hectares_cell(row["hectares_not_applicable"])] if has_applicability else cells

    labelled_rows: list[tuple[TableCell | str, Document]] = [
        (run.format_class_cell(row["label"]), row) for row in ranked_classes
    ]
    yield Table(
        "Hectares, patches and edges",
        ["Class", "Share", *headings],
        [
            [name, format_percent_cell(row["hectares"] / main_map["hectares"]), *format_metric_cells(row)]
            for name, row in [*labelled_rows, ("Whole map", main_map)]
        ],
        "Many patches and long edges mean a speckled map, or a finely mixed landscape."
        + (" On ground unlike the field data, the map is the least reliable." if has_applicability else ""),
    )
    if len(run.maps) > 1:
        rows = [[entry["scenario"], *format_metric_cells(entry)] for entry in run.maps]
        yield Table("The maps compared", ["Scenario", *headings], rows)
