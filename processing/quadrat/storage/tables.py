"""Parsing of user-supplied tables: CSV with any common separator, or xlsx, with optional title rows."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quadrat.core.errors import LimitError, QuadratError, RecipeError, StoreError
from quadrat.storage.store import open_parent_store
from quadrat.storage.workbooks import SheetRows, read_sheets, validate_cell_count

SEPARATORS = ("\t", ";", ",", "|")
SAMPLED_LINES = 200
MISSING_VALUE_TOKENS = {
    "",
    "na",
    "n/a",
    "nan",
    "null",
    "none",
    "-",
    "<na>",
    "<null>",
    "#n/a",
    "#value!",
    "#ref!",
    "#div/0!",
}
"""What R, Python, databases, spreadsheets and people write for a missing value, in lower case."""
DECIMAL_POINT_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|[1-9]\d{0,2}(,\d{3})+(\.\d*)?)(e[+-]?\d+)?")
DECIMAL_COMMA_PATTERN = re.compile(r"[+-]?(\d+,?\d*|,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)(e[+-]?\d+)?")
INVISIBLE_PATTERN = re.compile(r"[\x00\x1a\ufeff\u200b]|^```\w*$")
UNIT_PATTERN = re.compile(r"(?i)\(.*\)|\[.*\]|[cnkuµμ]?m2?|met(re|er)s|ha|dd|deg(rees)?|°|%|-|units?|")
TOTAL_ROW_PATTERN = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?")


def read_table(
    location: str,
    *,
    sheet: str | None = None,
    expected_columns: Sequence[Sequence[str]] = (),
    error: type[QuadratError] = RecipeError,
    header: bool = True,
    keep_totals: bool = False,
) -> pd.DataFrame:
    """Return every cell as trimmed text ('' where empty), indexed by its line number in the file.

    Title rows, empty rows and columns, and a row of units or totals are dropped. Invalid input raises `error`.
    Without `sheet`, each list in `expected_columns` narrows a workbook to the sheets with one of those columns.
    Without `header`, the first row is data too and the columns are numbered.
    With `keep_totals`, the rows that `count_trailing_total_rows` counts are retained.
    """
    try:
        store, name = open_parent_store(location)
        content = store.read(name)
    except FileNotFoundError:
        raise error(f"There is no file {location}. Check the path.") from None
    except StoreError as cause:
        raise error(str(cause)) from None
    try:
        if content.startswith(b"PK\x03\x04"):
            rows, separator = _select_sheet(read_sheets(content), sheet, expected_columns), None
        else:
            rows, separator = _parse_csv_rows(content)
        table = _build_table(rows, header)
    except LimitError as cause:
        raise LimitError(f"Cannot read {location}: {cause}.") from None
    except (ValueError, csv.Error) as cause:
        raise error(f"Cannot read {location}: {cause}.") from None
    if header and not keep_totals:
        table = table.iloc[: len(table) - count_trailing_total_rows(table)]
    table.attrs = {"location": location, "separator": separator}
    return table


def count_trailing_total_rows(table: pd.DataFrame) -> int:
    """Count the last rows that hold a word such as `Total` or `Mean`, followed only by numbers."""
    count = 0
    while count < len(table) - 1:
        first, *others = filter(None, table.iloc[-1 - count])
        if not (TOTAL_ROW_PATTERN.fullmatch(first) and all(map(is_number, others))):
            break
        count += 1
    return count


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """Return the column that matches the earliest of `names`, ignoring case, spaces and punctuation."""
    columns_by_key = {re.sub(r"[\W_]", "", column.casefold()): column for column in reversed(table.columns)}
    matches = (
        name if name in table.columns else columns_by_key.get(re.sub(r"[\W_]", "", name.casefold())) for name in names
    )
    return next(filter(None, matches), None)


def parse_numbers(table: pd.DataFrame, column: str, *, error: type[QuadratError] = RecipeError) -> np.ndarray:
    """Return `column` as float64, NaN where it is empty. Accepts decimal commas and thousands separators.

    An ambiguous value such as `1,234` follows the column's other values, then the table's, or else raises `error`.
    """
    texts = [_normalize_number(text) for text in table[column]]
    separators = _find_decimal_separators(texts)

    def build_error(index: int, reason: str) -> QuadratError:
        cell = f"{table.attrs.get('location', 'The table')}, line {table.index[index]}, column '{column}'"
        return error(f"{cell}: '{table[column].iloc[index]}' {reason}.")

    for index, text in enumerate(texts):
        if text and not (DECIMAL_POINT_PATTERN.fullmatch(text) or DECIMAL_COMMA_PATTERN.fullmatch(text)):
            raise build_error(index, "is not a number. Correct it, or leave the cell empty")
    if len(separators) == 2:
        raise build_error(max(separators.values()), "has another decimal mark than the lines above. Use one throughout")
    if not separators and (
        ambiguous_indices := [index for index, text in enumerate(texts) if "," in text or "." in text]
    ):
        separators = _find_decimal_separators(
            [_normalize_number(text) for text in table.head(SAMPLED_LINES).to_numpy().ravel()]
        )
        # A point is a decimal point, except in the semicolon files that decimal-comma spreadsheets save.
        is_ambiguous = table.attrs.get("separator") == ";" or any("," in texts[index] for index in ambiguous_indices)
        if len(separators) != 1 and is_ambiguous:
            raise build_error(
                ambiguous_indices[0], "may have decimals or thousands. Write it with another number of decimals"
            )
    translation = str.maketrans(",", ".", ".") if list(separators) == [","] else str.maketrans("", "", ",")
    return np.array([text.translate(translation) or "nan" for text in texts], dtype=np.float64)


def is_missing_value(text: str) -> bool:
    return text.casefold() in MISSING_VALUE_TOKENS


def is_number(text: str) -> bool:
    normalized = _normalize_number(text)
    return bool(DECIMAL_POINT_PATTERN.fullmatch(normalized) or DECIMAL_COMMA_PATTERN.fullmatch(normalized))


def _normalize_number(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower().replace("\N{MINUS SIGN}", "-")
    return (
        ""
        if is_missing_value(text)
        else re.sub(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(\D|$))", "", text)
    )


def _find_decimal_separators(texts: Sequence[str]) -> dict[str, int]:
    """Return each decimal separator that some value requires, with the index of the first such value."""
    separators: dict[str, int] = {}
    for index, text in enumerate(texts):
        matches_point = bool(DECIMAL_POINT_PATTERN.fullmatch(text))
        if matches_point != bool(DECIMAL_COMMA_PATTERN.fullmatch(text)):
            separators.setdefault("." if matches_point else ",", index)
    return separators


def _select_sheet(
    sheets: dict[str, SheetRows], sheet: str | None, expected_columns: Sequence[Sequence[str]]
) -> SheetRows:
    def has_column(name: str, columns: Sequence[str]) -> bool:
        rows = [cells for _, cells in sheets[name][:SAMPLED_LINES]]
        return bool(find_column(pd.DataFrame(columns=rows[_find_header_index(rows)]), *columns))

    names = list(sheets)
    if sheet:
        names = list(filter(None, [find_column(pd.DataFrame(columns=names), sheet)]))
    for columns in expected_columns:
        names = [name for name in names if has_column(name, columns)] or names
    if len(names) > 1 or (sheet and not names):
        raise ValueError(f"its sheets are {', '.join(names or sheets)}. Name one as the layer, or save it on its own")
    return sheets[names[0]] if names else []


def _parse_csv_rows(content: bytes) -> tuple[SheetRows, str]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx") from None
    lines = list(io.StringIO(text, newline=""))
    # Skip Excel's sep= directive and leading comment lines.
    for index, line in enumerate(lines):
        if not re.match(r"(?i)sep=.\s*$|# |\s*$", line):
            break
        lines[index] = "\n"
    separator = max(SEPARATORS, key=lambda candidate: _score_separator(lines[:SAMPLED_LINES], candidate))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=False)
    rows = [(reader.line_num, row) for row in reader]
    if rows and rows[-1][1] and rows[-1][1][-1].count("\n") > 1 and text.count('"') % 2:
        raise ValueError(f"a quotation mark on line {rows[-2][0] + 1 if rows[1:] else 1} is never closed. Remove it")
    return rows, separator


def _score_separator(lines: list[str], separator: str) -> int:
    """Count the lines that `separator` splits into the modal number of cells. One line must be a header."""
    rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if len(row) > 1]
    # A column of decimal commas splits evenly too, but its header does not.
    if separator == "," and all(re.fullmatch(r"[+-]?\d+,\d+", ",".join(row)) for row in rows):
        return 0
    return max(Counter(len(row) for row in rows).values(), default=0)


def _build_table(rows: SheetRows, header: bool) -> pd.DataFrame:
    trimmed = ((line, [INVISIBLE_PATTERN.sub("", cell).strip() for cell in cells]) for line, cells in rows)
    rows = [(line, cells) for line, cells in trimmed if any(cells)]
    if not rows:
        raise ValueError("it is empty")
    header_index = _find_header_index([cells for _, cells in rows[:SAMPLED_LINES]])
    width = len(rows[header_index][1])
    validate_cell_count(width * len(rows))
    for line, cells in rows[header_index:]:
        if any(cells[width:]):
            raise ValueError(f"line {line} has more cells than the header. Quote values that hold the separator")
    body = [(cells + [""] * width)[:width] for _, cells in rows[header_index:]]
    table = pd.DataFrame(body, index=[line for line, _ in rows[header_index:]], dtype=object)
    table = table.loc[:, (table != "").any()]
    if not header:
        return table.set_axis([str(number + 1) for number in range(table.shape[1])], axis=1)
    names = [" ".join(name.split()) or f"column {number}" for number, name in enumerate(table.iloc[0], 1)]
    if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named '{duplicate_names[0]}'. Rename one")
    table = table[(table != table.iloc[0]).any(axis=1)].set_axis(names, axis=1)
    if len(table) > 1 and all(map(UNIT_PATTERN.fullmatch, table.iloc[0])) and any(map(is_number, table.iloc[1])):
        table = table.iloc[1:]
    return table


def _find_header_index(rows: list[list[str]]) -> int:
    """Return the index of the header. A title fills fewer cells than a data row; a header may lack one name."""
    cell_counts = [sum(map(bool, cells)) for cells in rows]
    modal_count = Counter(reversed(cell_counts)).most_common(1)[0][0]
    start = next(
        index for index, count in enumerate(cell_counts) if count >= max(modal_count - 1, min(max(cell_counts), 2))
    )
    has_number = [any(map(is_number, cells)) for cells in rows]
    is_next_row_header = (
        any(has_number[start + 2 :]) and cell_counts[start + 1] > cell_counts[start] and not has_number[start + 1]
    )
    return start + is_next_row_header
