"""Lookup of columns by name, and conversion of their values to normalized text."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

import pandas as pd

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_suggestion
from quadrat.storage.tables import find_column

INVISIBLE_PATTERN = re.compile(r"[\x00-\x08\x0e-\x1b\xad\u200b\ufeff]")


def find_matching_column(columns: Iterable[str], name: str) -> str | None:
    """Return the column that matches `name`, ignoring letter case, spaces and punctuation."""
    return find_column(pd.DataFrame(columns=list(columns)), name)


def require_column(table: pd.DataFrame, name: str, file: str) -> str:
    columns = [column for column in table.columns if column != "geometry"]
    if (column := find_matching_column(columns, name)) is None:
        choices = format_suggestion(name, columns) if columns else "It has no attribute columns."
        raise ReferenceDataError(f"{file} has no column '{name}'. {choices}")
    return column


def convert_to_text(values: pd.Series) -> pd.Series:
    """Apply `clean_text` to each value. Missing values become empty strings."""
    return values.astype(str).where(values.notna(), "").map(cache(clean_text)).astype(object)


def clean_text(text: str) -> str:
    """Collapse whitespace, remove invisible characters, normalize to NFC, and write 311.0 as 311."""
    normalized = " ".join(INVISIBLE_PATTERN.sub("", unicodedata.normalize("NFC", text)).split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", normalized)
