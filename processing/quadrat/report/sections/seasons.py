"""Each class's seasonal curve."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from dateutil.relativedelta import relativedelta

from quadrat.report.blocks import Figure, Fold, ReportBlock
from quadrat.report.charts import LineSeries, draw_line_chart
from quadrat.report.report_data import Document, ReportData
from quadrat.report.sections.signatures import MAX_EXPANDED_FIGURES, MAX_SHADED_CLASSES
from quadrat.report.svg_canvas import MUTED_COLOR
from quadrat.runs import layout

MAX_DATE_TICKS = 7
MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def build_season_blocks(run: ReportData) -> Iterator[ReportBlock]:
    document = run.read(layout.SIGNATURES)
    colors = {label: run.colors.get(label, MUTED_COLOR) for label in document.get("classes", [])}
    figures = [
        _build_figure(colors, curve, run.target["name"] if run.target else None)
        for curve in document.get("series", [])
        if any(value is not None for means in curve["mean"] for value in means)
    ]
    yield from figures[:MAX_EXPANDED_FIGURES]
    if figures[MAX_EXPANDED_FIGURES:]:
        yield Fold("More variables", figures[MAX_EXPANDED_FIGURES:])


def _build_figure(colors: Mapping[str, str], curve: Document, target_name: str | None) -> Figure:
    dates = [date.fromisoformat(text) for text in curve["dates"]]
    has_std_bands, lines = len(colors) <= MAX_SHADED_CLASSES, []
    for (label, color), means, stds in zip(colors.items(), curve["mean"], curve["sd"], strict=True):
        # A line continues across the dates on which cloud covers the whole class.
        points = [point for point in zip(map(date.toordinal, dates), means, stds, strict=True) if point[1] is not None]
        if points:
            days, class_means, class_stds = zip(*points, strict=True)
            lines.append(LineSeries(label, color, days, class_means, class_stds if has_std_bands else None))
    chart = draw_line_chart(lines, "Date", f"Mean {curve['variable']}", x_ticks=_list_month_ticks(dates))
    subject = f"The mean of each range of {target_name}" if target_name else "Each class's mean"
    note = f"{subject} in the field data" + (", shaded to one standard deviation." if has_std_bands else ".")
    title = f"Seasonal curves of {curve['variable']} in {curve['layer']}"
    return Figure(title, chart, f"{note} The most informative dates are those on which the lines diverge.")


def _list_month_ticks(dates: Sequence[date]) -> list[tuple[float, str]]:
    """Return the ordinals and labels of evenly spaced first days of months, and an unlabelled tick at the last date."""
    first, last = dates[0].replace(day=1), dates[-1]
    month_count = 12 * (last.year - first.year) + last.month - first.month + 1
    min_step = month_count / MAX_DATE_TICKS
    step = next((months for months in (1, 2, 3, 6) if months >= min_step), 12 * math.ceil(min_step / 12))
    ticks = [first + relativedelta(months=months) for months in range(0, month_count, step)]
    # A label at the end of the axis would overlap the legend.
    ticks = [tick for tick in ticks if last - tick > (last - first) / 30]
    return [
        *((tick.toordinal(), f"{MONTH_NAMES[tick.month - 1]} {tick.year}") for tick in ticks),
        (last.toordinal(), ""),
    ]
