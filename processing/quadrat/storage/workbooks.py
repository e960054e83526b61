"""The non-empty cells of an xlsx workbook, read without allocating the empty ones."""

import io
import warnings
import zipfile
import zlib
from contextlib import closing
from typing import Any
from xml.etree.ElementTree import ParseError

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_TABLE_CELLS

SheetRows = list[tuple[int, list[str]]]
"""Cells, by line number."""


def read_sheets(content: bytes) -> dict[str, SheetRows]:
    """Return the rows of each sheet that has a value, without its empty rows and columns."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            # These concern styles and validation rules that saving would lose.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
                return {sheet.title: rows for sheet in workbook.worksheets if (rows := _read_rows(sheet))}
    except zipfile.BadZipFile, zlib.error, ParseError, KeyError, OSError:
        raise ValueError("it is not an xlsx workbook. Save it as xlsx or CSV") from None


def validate_cell_count(cell_count: int) -> None:
    if cell_count > MAX_TABLE_CELLS:
        raise LimitError(f"it spans more than the limit of {MAX_TABLE_CELLS:,} cells. Delete unused rows and columns")


def _read_rows(sheet: Any) -> SheetRows:
    from openpyxl.cell.cell import ERROR_CODES

    # Otherwise every row is padded to the declared dimensions, which one stray cell makes 1,048,576 x 16,384.
    sheet.reset_dimensions()
    sparse_rows, cell_count = {}, 0
    for line, row in enumerate(sheet.values, 1):
        cell_count += len(row) or 1
        validate_cell_count(cell_count)
        if cells := {
            index: "#N/A" if value in ERROR_CODES else text
            for index, value in enumerate(row)
            if value is not None and (text := _format_cell(value))
        }:
            sparse_rows[line] = cells
    column_indices = sorted(set().union(*sparse_rows.values()))
    validate_cell_count(len(sparse_rows) * len(column_indices))
    return [(line, [cells.get(index, "") for index in column_indices]) for line, cells in sparse_rows.items()]


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
