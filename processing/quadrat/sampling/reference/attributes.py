"""Tables without geometry, in any format, as text."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from quadrat.core.errors import QuadratError, ReferenceDataError
from quadrat.sampling.reference.columns import convert_to_text
from quadrat.sampling.reference.formats import PARQUET_SUFFIXES, TABLE_SUFFIXES
from quadrat.sampling.reference.layers import list_layers, read_layer, select_layers
from quadrat.storage.tables import read_table


def read_attributes(
    file: Path, name: str, layer: str | None, expected_columns: Sequence[Sequence[str]], encoding: str | None = None
) -> pd.DataFrame:
    """Return every cell as text, with any rows of totals. `expected_columns` is as for `read_table`."""
    if file.suffix.lower() in TABLE_SUFFIXES:
        try:
            table = read_table(
                str(file), sheet=layer, expected_columns=expected_columns, error=ReferenceDataError, keep_totals=True
            )
        except QuadratError as error:
            # `file` may be a temporary copy.
            raise type(error)(str(error).replace(str(file), name)) from None
    else:
        if file.suffix.lower() in PARQUET_SUFFIXES:
            table = _read_parquet(file, name)
        else:
            column = next((column for columns in expected_columns[:1] for column in columns), None)
            table = read_layer(select_layers(list_layers([file], name), name, layer, column)[0], name, encoding)
        table = pd.DataFrame(
            {column: convert_to_text(table[column]) for column in table.columns if column != "geometry"}
        )
        table.index = pd.RangeIndex(1, len(table) + 1)
    table.attrs["location"] = name
    return table


def _read_parquet(file: Path, name: str) -> pd.DataFrame:
    try:
        table = pd.read_parquet(file)
    except ValueError, OSError:
        raise ReferenceDataError(f"Cannot read {name}: it is damaged, or not a Parquet file.") from None
    return table.reset_index(drop=not any(table.index.names))
