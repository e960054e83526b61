"""The errors of a regression, and the values of its map."""

from collections.abc import Iterator

import numpy as np

from quadrat.core.formatting import format_count
from quadrat.core.tasks import BIAS, R2, RMSE
from quadrat.recipe.units import UNITS
from quadrat.report.blocks import (
    Figure,
    Paragraph,
    ReportBlock,
    Table,
    TableCell,
    format_count_cell,
    format_hectares_cell,
    format_percent_cell,
)
from quadrat.report.charts import draw_scatter_chart
from quadrat.report.report_data import ReportData
from quadrat.report.scores import choose_score_format, format_estimate
from quadrat.report.sections.areas import NOT_APPLICABLE_HEADING
from quadrat.report.unmapped import format_unmapped_area
from quadrat.runs.accuracy import get_score

PERCENTILE_HEADINGS = {"0": "Minimum", "25": "Lower quartile", "50": "Median", "75": "Upper quartile", "100": "Maximum"}


def describe_errors(run: ReportData, source: str) -> Iterator[str]:
    """Yield the first sentences of the verdict. `source` opens the first."""
    assert run.target
    estimate, number_format = run.accuracy["map_accuracy"], choose_score_format(run.accuracy, RMSE)
    rmse, baseline, interval = estimate["rmse"]["mean"] or 0, estimate["mean_baseline"]["rmse"], estimate["interval"]
    subject = "polygons like them" if UNITS[run.accuracy["unit"]].classifies_polygons else "pixels inside such plots"
    yield f"{source}, we estimate an error (RMSE) of {rmse:{number_format}} in {run.target['name']} for {subject}."
    if rmse < baseline:
        yield f"Predicting the mean everywhere would have an error of {baseline:{number_format}}."
    else:
        yield f"That is no better than predicting the mean everywhere ({baseline:{number_format}})."
    if interval["coverage"] is not None:
        yield f"The {interval['level']:.0%} prediction intervals cover {interval['coverage']:.0%} of held-out plots."


def build_error_figures(run: ReportData) -> list[tuple[str, str, str]]:
    estimate, validation = run.accuracy["map_accuracy"], run.accuracy["validation"]
    interval = estimate["interval"]
    figures = [
        (
            title,
            *format_estimate(
                get_score(estimate, metric), "z.2f" if metric is R2 else choose_score_format(run.accuracy, metric)
            ),
        )
        for title, metric in (("RMSE on plots", RMSE), ("R² (1 is perfect)", R2), ("Bias", BIAS))
    ]
    if interval["coverage"] is not None:
        width = run.format_value_cell(interval["mean_width"]).text
        figures.append(
            (f"{interval['level']:.0%} interval width", width, f"covers {interval['coverage']:.0%} of plots")
        )
    figures.append(("Plots scored", f"{validation['polygons']:,}", f"in {format_count(validation['splits'], 'split')}"))
    return figures


def build_error_blocks(run: ReportData) -> Iterator[ReportBlock]:
    assert run.target
    estimate, name = run.accuracy["map_accuracy"], run.target["name"]
    histogram = estimate["histogram"]
    *bins, counts = np.transpose(histogram["cells"])
    observed, predicted = histogram["start"] + histogram["bin_width"] * (np.array(bins) + 0.5)
    yield Figure(
        "Observed against predicted",
        draw_scatter_chart(predicted, observed, counts, f"Predicted {name}", f"Observed {name}", is_diagonal=True),
        "Each plot is predicted by the mean of the models that did not train on it. Values are rounded, and a dot's "
        "area counts its plots. Exact predictions lie on the dashed line.",
    )
    yield Figure(
        "Residuals",
        draw_scatter_chart(predicted, observed - predicted, counts, f"Predicted {name}", "Observed minus predicted"),
        "A slope or curve is a systematic error. A funnel means that errors depend on the value, which the prediction "
        "intervals allow for.",
    )
    rows = [
        [
            run.format_class_cell(row["range"]),
            format_count_cell(row["polygons"]),
            *(run.format_value_cell(row[key]) for key in ("rmse", "bias", "mean_width")),
            format_percent_cell(row["coverage"]),
        ]
        for row in estimate["by_range"]
    ]
    yield Table(
        "Errors by observed value",
        [name, "Plots", "RMSE", "Bias", "Interval width", "Coverage"],
        rows,
        "Predictions tend towards the mean: too high for the lowest plots, and too low for the highest.",
    )


def build_value_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if run.maps and (unmapped_area := format_unmapped_area(run.maps[0])):
        yield Paragraph(unmapped_area)
    rows: list[list[TableCell | str]] = [
        [
            entry["scenario"],
            format_hectares_cell(entry["hectares"]),
            run.format_value_cell(values["mean"]),
            *(run.format_value_cell(values["percentiles"][percent]) for percent in PERCENTILE_HEADINGS),
            format_hectares_cell(entry.get("hectares_not_applicable")),
        ]
        for entry in run.maps
        if (values := entry["values"])
    ]
    if rows:
        yield Table(
            "Values of the map",
            ["Scenario", "Hectares", "Mean", *PERCENTILE_HEADINGS.values(), NOT_APPLICABLE_HEADING],
            rows,
            "These are statistics of predictions. They vary less than the ground does, and never leave the range of "
            "the training plots.",
        )
