"""The summary of a prediction, which has no scores, and the drift of its imagery."""

from collections.abc import Iterator

from quadrat.change.drift import MAX_MEDIAN_SHIFT
from quadrat.report.blocks import (
    Headlines,
    Paragraph,
    ReportBlock,
    Table,
    format_boolean,
    format_hectares_cell,
    format_number_cell,
)
from quadrat.report.report_data import ReportData


def build_prediction_blocks(run: ReportData) -> Iterator[ReportBlock]:
    for verdict in run.accuracy["verdicts"]:
        yield Paragraph(verdict, "lead")
    main_map = run.maps[0]
    figures = [
        ("Accuracy", "not measured", "no plot tested this map"),
        ("Mapped area", f"{format_hectares_cell(main_map['hectares']).text} ha", "pixel count"),
    ]
    if main_map["hectares"] and "hectares_not_applicable" in main_map:
        fraction = main_map["hectares_not_applicable"] / main_map["hectares"]
        figures.append(("Unlike the training data", f"{fraction:.1%}", "of the mapped area"))
    if (drift := run.accuracy.get("drift")) and drift["bands"]:
        drifted_count = sum(abs(band["shift"]) > MAX_MEDIAN_SHIFT for band in drift["bands"].values())
        figures.append(("Bands that drifted", f"{drifted_count}", f"of {len(drift['bands'])} compared"))
    yield Headlines(figures)
    if drift and drift["warning"]:
        yield Paragraph(drift["warning"], "warning")


def build_drift_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if not ((drift := run.accuracy.get("drift")) and drift["bands"]):
        return
    yield Table(
        "Band medians",
        ["Band", "Training imagery", "This imagery", "Shift", "Drifted"],
        [
            [
                name,
                *(format_number_cell(band[key], ".4g") for key in ("before", "after")),
                format_number_cell(band["shift"], "+.2f"),
                format_boolean(abs(band["shift"]) > MAX_MEDIAN_SHIFT),
            ]
            for name, band in drift["bands"].items()
        ],
        f"The shift is in interquartile ranges of the training imagery, and counts as drift above {MAX_MEDIAN_SHIFT}. "
        "Another mix of land cover moves a median too.",
    )
