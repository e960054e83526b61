"""Box plots, and bar, line and scatter charts."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from quadrat.report.svg_canvas import (
    ACCENT_COLOR,
    GRIDLINE_COLOR,
    LINE_HEIGHT,
    MAX_LABEL_WIDTH,
    MUTED_COLOR,
    SECONDARY_COLOR,
    TEXT_COLOR,
    ChartAxis,
    SvgCanvas,
    compute_edge_color,
    estimate_text_width,
    wrap_text,
)

PLOT_WIDTH, PLOT_HEIGHT = 540, 270
MARGIN, AXIS_HEIGHT, LEGEND_ROW_HEIGHT = 12, 48, 19
MAX_BOX_POINTS = 60
MAX_LINE_MARKERS = 30
SCATTER_HEIGHT = 360
MIN_DOT_RADIUS, MAX_DOT_RADIUS = 1.6, 7


class BoxSeries(NamedTuple):
    name: str
    values: Sequence[float]
    is_highlighted: bool


class ChartBar(NamedTuple):
    name: str
    value: float
    color: str = ACCENT_COLOR
    std: float = 0
    text: str = ""


class LineSeries(NamedTuple):
    name: str
    color: str
    x: Sequence[float]
    y: Sequence[float | None]
    """None is a gap in the line."""
    std: Sequence[float | None] | None = None


def draw_box_plot(boxes: Sequence[BoxSeries], axis_title: str) -> Markup:
    """Draw quartile boxes with whiskers to the extremes, and the values if there are at most MAX_BOX_POINTS."""
    values = [value for box in boxes for value in box.values]
    canvas, x, row_centres = _create_row_canvas([box.name for box in boxes], values, axis_title, row_height=34)
    for box, y in zip(boxes, row_centres, strict=True):
        low, lower_quartile, median, upper_quartile, high = map(x, np.quantile(box.values, np.linspace(0, 1, 5)))
        color, fill = (ACCENT_COLOR, "#cfe5d9") if box.is_highlighted else (SECONDARY_COLOR, "#eceeec")
        canvas.draw_line(low, y, high, y, color)
        tooltip = f"{box.name}: median {np.median(box.values):.3f}"
        canvas.add_element(
            "rect",
            tooltip,
            x=lower_quartile,
            y=y - 10,
            width=upper_quartile - lower_quartile,
            height=20,
            fill=fill,
            stroke=color,
        )
        canvas.draw_line(median, y - 10, median, y + 10, color, stroke_width=2.5)
        for index, value in enumerate(box.values if len(box.values) <= MAX_BOX_POINTS else ()):
            canvas.add_element(
                "circle", cx=x(value), cy=y + index * 0.618 % 1 * 12 - 6, r=1.8, fill=color, opacity=0.55
            )
    return canvas.to_svg()


def draw_bar_chart(
    bars: Sequence[ChartBar], axis_title: str, threshold: float | None = None, max_value: float = math.inf
) -> Markup:
    """Draw horizontal bars, with error bars clipped at `max_value` and a dashed line at `threshold`."""
    ends = [min(bar.value + side * bar.std, max_value) for bar in bars for side in (-1, 1)]
    canvas, x, row_centres = _create_row_canvas(
        [bar.name for bar in bars], [0, threshold or 0, *ends], axis_title, row_height=24
    )
    for bar, y in zip(bars, row_centres, strict=True):
        left, right = sorted((x(0), x(bar.value)))
        canvas.add_element(
            "rect",
            f"{bar.value:,.4g}",
            x=left,
            y=y - 8,
            width=right - left,
            height=16,
            fill=bar.color,
            stroke=TEXT_COLOR,
            stroke_opacity="0.2",
        )
        if bar.std:
            canvas.draw_line(x(bar.value - bar.std), y, x(min(bar.value + bar.std, max_value)), y, TEXT_COLOR)
        if bar.text:
            canvas.draw_text(right + 6, y, bar.text, fill=SECONDARY_COLOR)
    if threshold is not None:
        canvas.draw_line(x(threshold), MARGIN, x(threshold), row_centres[-1] + 12, "#b5452f", stroke_dasharray="4 3")
    return canvas.to_svg()


def draw_line_chart(
    lines: Sequence[LineSeries],
    x_title: str,
    y_title: str,
    *,
    tick_labels: Sequence[str] = (),
    x_ticks: Sequence[tuple[float, str]] = (),
    highlighted_x: Sequence[float] = (),
    max_value: float = math.inf,
) -> Markup:
    """Draw lines, of which at least one has a value. With `tick_labels`, x values are indices into them.

    `x_ticks` are ascending (x value, label) pairs that span the x axis.
    """
    left, bottom = 76, MARGIN + PLOT_HEIGHT
    legend_lines = [line for line in lines if line.name]
    legend_width = min(max((estimate_text_width(line.name) for line in legend_lines), default=0), MAX_LABEL_WIDTH)
    legend_labels = [wrap_text(line.name, MAX_LABEL_WIDTH) for line in legend_lines]
    legend_centres, legend_bottom = _lay_out_rows(legend_labels, LEGEND_ROW_HEIGHT)
    canvas = SvgCanvas(left + PLOT_WIDTH + 56 + legend_width, max(bottom + AXIS_HEIGHT, legend_bottom))
    segments_by_line = [_split_at_gaps(line, max_value) for line in lines]
    points = np.concatenate([segment for segments in segments_by_line for segment in segments])
    y = ChartAxis.from_values([points[:, 2].min(), points[:, 3].max()], bottom, MARGIN)
    _draw_y_axis(canvas, y, left, y_title)

    if tick_labels:
        x = ChartAxis([-0.5, len(tick_labels) - 0.5], left, left + PLOT_WIDTH)
        label_width = min(max(map(estimate_text_width, tick_labels)), 170) + 8
        tick_step = math.ceil(len(tick_labels) * label_width / PLOT_WIDTH)
        ticks = [(x(index), tick_labels[index]) for index in range(0, len(tick_labels), tick_step)]
    elif x_ticks:
        x = ChartAxis([value for value, _ in x_ticks], left, left + PLOT_WIDTH)
        ticks = [(x(value), label) for value, label in x_ticks]
    else:
        x = ChartAxis.from_values([points[:, 0].min(), points[:, 0].max()], left, left + PLOT_WIDTH, integer_ticks=True)
        ticks = x.get_tick_labels()
    _draw_x_axis(canvas, x, ticks, bottom, x_title)
    for value in highlighted_x:
        canvas.draw_line(x(value), MARGIN, x(value), bottom, MUTED_COLOR, stroke_dasharray="4 3", stroke_width=1.5)
    # All standard deviation bands are drawn below all lines.
    for draw in (_draw_std_band, _draw_line):
        for line, segments in zip(lines, segments_by_line, strict=True):
            for segment in segments:
                draw(canvas, line, segment, x, y)
    for line, label, centre in zip(legend_lines, legend_labels, legend_centres, strict=True):
        edge_color = compute_edge_color(line.color)
        canvas.add_element("rect", x=x.end + 24, y=centre - 2, width=16, height=4, fill=line.color, stroke=edge_color)
        canvas.draw_lines(x.end + 46, centre, label)
    return canvas.to_svg()


def draw_scatter_chart(
    xs: np.ndarray, ys: np.ndarray, counts: np.ndarray, x_title: str, y_title: str, *, is_diagonal: bool = False
) -> Markup:
    """Draw dots whose areas follow `counts`, and a dashed line at y = x if `is_diagonal`, else at y = 0."""
    left, bottom = 96, MARGIN + SCATTER_HEIGHT
    canvas = SvgCanvas(left + PLOT_WIDTH + 40, bottom + AXIS_HEIGHT)
    x = ChartAxis.from_values([*xs, *ys] if is_diagonal else [*xs], left, left + PLOT_WIDTH)
    y = ChartAxis.from_values([*xs, *ys] if is_diagonal else [0, *ys], bottom, MARGIN)
    _draw_y_axis(canvas, y, left, y_title)
    _draw_x_axis(canvas, x, x.get_tick_labels(), bottom, x_title)
    radii = np.sqrt(counts * min(MIN_DOT_RADIUS**2 * 4, MAX_DOT_RADIUS**2 / counts.max())).clip(MIN_DOT_RADIUS)
    for dot_x, dot_y, count, radius in zip(xs, ys, counts, radii, strict=True):
        canvas.add_element("circle", f"{count:,}", cx=x(dot_x), cy=y(dot_y), r=radius, fill=ACCENT_COLOR, opacity=0.55)
    start, end = (y.start, y.end) if is_diagonal else (y(0), y(0))
    canvas.draw_line(x.start, start, x.end, end, TEXT_COLOR, stroke_dasharray="4 3")
    return canvas.to_svg()


def _draw_y_axis(canvas: SvgCanvas, y: ChartAxis, left: float, title: str) -> None:
    for height, label in y.get_tick_labels():
        canvas.draw_line(left, height, left + PLOT_WIDTH, height, GRIDLINE_COLOR)
        canvas.draw_text(left - 8, height, label, "end", fill=SECONDARY_COLOR)
    canvas.draw_text(
        -(y.start + y.end) / 2, 10, title, "middle", y.start - y.end, transform="rotate(-90)", fill=SECONDARY_COLOR
    )


def _create_row_canvas(
    names: Sequence[str], values: Sequence[float], axis_title: str, row_height: int
) -> tuple[SvgCanvas, ChartAxis, list[float]]:
    """Return a canvas with one labelled row for each name, its x axis, and the y coordinate of each row."""
    left = min(max(map(estimate_text_width, names)), MAX_LABEL_WIDTH) + MARGIN
    labels = [wrap_text(name, MAX_LABEL_WIDTH) for name in names]
    row_centres, bottom = _lay_out_rows(labels, row_height)
    canvas, x = (
        SvgCanvas(left + PLOT_WIDTH + 70, bottom + AXIS_HEIGHT),
        ChartAxis.from_values(values, left, left + PLOT_WIDTH),
    )
    for tick_x, _ in x.get_tick_labels():
        canvas.draw_line(tick_x, MARGIN, tick_x, bottom, GRIDLINE_COLOR)
    _draw_x_axis(canvas, x, x.get_tick_labels(), bottom, axis_title)
    for lines, y in zip(labels, row_centres, strict=True):
        canvas.draw_lines(left - 10, y, lines, "end")
    return canvas, x, row_centres


def _lay_out_rows(labels: Sequence[Sequence[str]], row_height: int) -> tuple[list[float], float]:
    """Return the centre of each label's row and the bottom of the last. A row grows with its label's lines."""
    edges = list(accumulate((row_height + LINE_HEIGHT * (len(lines) - 1) for lines in labels), initial=MARGIN))
    return [(top + bottom) / 2 for top, bottom in pairwise(edges)], edges[-1]


def _draw_x_axis(
    canvas: SvgCanvas, x: ChartAxis, ticks: Sequence[tuple[float, str]], bottom: float, title: str
) -> None:
    canvas.draw_line(x.start, bottom, x.end, bottom, MUTED_COLOR)
    for tick_x, label in ticks:
        canvas.draw_text(tick_x, bottom + 14, label, "middle", 170, fill=SECONDARY_COLOR)
    canvas.draw_text((x.start + x.end) / 2, bottom + 35, title, "middle", PLOT_WIDTH, fill=SECONDARY_COLOR)


def _split_at_gaps(line: LineSeries, max_value: float) -> list[np.ndarray]:
    """Return the gap-free segments of `line`, as rows of (x, y, low, high)."""
    x, y, std = np.array([line.x, line.y, line.std or [0] * len(line.x)], float)
    points = np.column_stack([x, y, y - std, np.minimum(y + std, max_value)])
    chunks = np.split(points, np.flatnonzero(np.isnan(y)))
    return [finite_points for chunk in chunks if len(finite_points := chunk[~np.isnan(chunk[:, 1])])]


def _draw_std_band(canvas: SvgCanvas, line: LineSeries, segment: np.ndarray, x: Callable, y: Callable) -> None:
    if line.std:
        xs, _, low, high = segment.T
        outline = f"{_format_points(x(xs), y(high))} {_format_points(x(xs[::-1]), y(low[::-1]))}"
        canvas.add_element("polygon", points=outline, fill=line.color, opacity=0.13)


def _draw_line(canvas: SvgCanvas, line: LineSeries, segment: np.ndarray, x: Callable, y: Callable) -> None:
    """Draw one segment. A light colour gets a darker outline, so that it still matches the map's legend."""
    points, edge_color = _format_points(x(segment[:, 0]), y(segment[:, 1])), compute_edge_color(line.color)
    style = {"points": points, "fill": "none", "stroke_linejoin": "round"}
    if edge_color != line.color:
        canvas.add_element("polyline", "", **style, stroke=edge_color, stroke_width=3.6)
    canvas.add_element("polyline", line.name, **style, stroke=line.color, stroke_width=2)
    for point_x, point_y in segment[:, :2] if len(segment) == 1 or len(line.x) <= MAX_LINE_MARKERS else ():
        canvas.add_element(
            "circle",
            f"{line.name} {point_y:,.4g}".strip(),
            cx=x(point_x),
            cy=y(point_y),
            r=3,
            fill=line.color,
            stroke=edge_color,
        )


def _format_points(xs: np.ndarray, ys: np.ndarray) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
