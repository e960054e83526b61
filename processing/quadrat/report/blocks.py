"""The blocks of a report section. templates/blocks.html renders each with the macro named after its class."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from markupsafe import Markup

from quadrat.core.tasks import METRICS
from quadrat.storage.spreadsheet import write_csv_rows

MAX_CSV_ROWS = 5_000
"""Longer tables are complete only in the run's files."""
INTERVAL_HEADINGS = ["95% from", "to"]
METRIC_TITLES = {
    **{name: metric.heading for name, metric in METRICS.items()},
    "users_accuracy": "User's accuracy",
    "producers_accuracy": "Producer's accuracy",
}


class TableCell(NamedTuple):
    value: Any
    """The value in the CSV download."""
    text: str
    style: str = ""
    swatch: str | None = None
    shade: str | None = None


def format_number_cell(value: float | None, number_format: str = ".3f") -> TableCell:
    return TableCell(value, "\N{EN DASH}" if value is None else format(value, number_format), "number")


def format_count_cell(value: float | None) -> TableCell:
    return format_number_cell(value, ",.0f")


def format_percent_cell(fraction: float | None) -> TableCell:
    return format_number_cell(fraction, ".1%")


def format_hectares_cell(area: float | None) -> TableCell:
    return TableCell(area, "< 0.01", "number") if area and area < 0.005 else format_number_cell(area, ",.2f")


def format_p_value_cell(value: float | None) -> TableCell:
    return TableCell(value, "< 0.001", "number") if value is not None and value < 0.001 else format_number_cell(value)


def format_boolean(value: bool) -> str:
    return "yes" if value else "no"


class ReportBlock:
    @property
    def macro(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Paragraph(ReportBlock):
    text: str
    style: str = ""
    """`lead`, `heading`, `note` or `warning`."""


@dataclass(frozen=True)
class Sentences(ReportBlock):
    sentences: Sequence[str]


@dataclass(frozen=True)
class Headlines(ReportBlock):
    figures: Sequence[tuple[str, str, str]]
    """(name, value, remark) tuples."""


@dataclass(frozen=True)
class Listing(ReportBlock):
    text: str


@dataclass(frozen=True)
class Fold(ReportBlock):
    """Blocks that are collapsed until the reader expands them."""

    title: str
    blocks: Sequence[ReportBlock]


@dataclass(frozen=True)
class Figure(ReportBlock):
    title: str
    svg: Markup
    note: str = ""


@dataclass(frozen=True)
class Table(ReportBlock):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[TableCell | str]]
    note: str = ""
    max_displayed_rows: int = 300
    """The row limit of the page. The CSV download has up to MAX_CSV_ROWS."""
    style: str = ""

    @property
    def displayed_rows(self) -> list[list[TableCell]]:
        return [[_to_cell(cell) for cell in row] for row in self.rows[: self.max_displayed_rows]]

    @property
    def csv_row_count(self) -> int:
        return min(len(self.rows), MAX_CSV_ROWS)

    @property
    def csv_base64(self) -> str:
        values = [[_to_cell(cell).value for cell in row] for row in self.rows[:MAX_CSV_ROWS]]
        return base64.b64encode(write_csv_rows(self.csv_headings, values)).decode()

    @property
    def csv_headings(self) -> list[str]:
        """The headings, with each bound of an interval named after the value that precedes it."""
        headings = list(self.headings)
        for index, pair in enumerate(pairwise(self.headings)):
            if list(pair) == INTERVAL_HEADINGS:
                headings[index : index + 2] = [f"{headings[index - 1]} 95% {bound}" for bound in ("from", "to")]
        return headings


@dataclass(frozen=True)
class ReportSection:
    title: str
    blocks: Sequence[ReportBlock]


def slugify(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")[:60]


def _to_cell(cell: TableCell | str) -> TableCell:
    return TableCell(cell, cell) if isinstance(cell, str) else cell
