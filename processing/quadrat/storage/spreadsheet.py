"""CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from quadrat.storage.tables import is_number

# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell after those too.
FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def write_csv(frame: pd.DataFrame) -> bytes:
    """Serialize `frame` without its index, prefixing an apostrophe to text that would run as a formula."""
    escaped = frame.copy(deep=False)
    for column_index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(column_index, frame.iloc[:, column_index].astype(object).map(_escape_formula))
    return _serialize_frame(escaped)


def write_csv_rows(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Serialize `rows` as `write_csv` does a frame, without pandas' overhead for each column."""
    escaped_rows = [list(map(_escape_formula, row)) for row in rows]
    return _serialize_frame(pd.DataFrame(escaped_rows, columns=pd.Index(headings, object), dtype=object))


def _serialize_frame(frame: pd.DataFrame) -> bytes:
    text = frame.to_csv(
        index=False, header=[_escape_formula(str(name)) for name in frame.columns], lineterminator="\r\n"
    )
    # Excel detects UTF-8 only by the byte order mark.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _escape_formula(cell: object) -> object:
    return FORMULA_START.sub(r"\1'", cell) if isinstance(cell, str) and not is_number(cell) else cell
