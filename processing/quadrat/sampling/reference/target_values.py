"""The values of `reference.target`."""

import geopandas as gpd
import numpy as np
import pandas as pd

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_count, format_list
from quadrat.sampling.reference.columns import convert_to_text
from quadrat.storage.tables import is_missing_value, is_number, parse_numbers

MISSING_TARGET_REASON = "has no target value"
NODATA_VALUES = (-999, -9999, -99999, -32767, -32768)
"""Read as missing if every other value is above a tenth of them."""
MAX_MAGNITUDE = 1e30
"""Above it lie infinity and the nodata values of floating-point rasters, such as -3.4e38."""


def read_target_labels(features: gpd.GeoDataFrame, column: str, ids: pd.Series, file_name: str) -> pd.Series:
    """Return each value as the shortest text that parses to it, or "" if it is missing. Raise for any text."""
    raw_values = features[column]
    if pd.api.types.is_any_real_numeric_dtype(raw_values):
        values = raw_values.to_numpy(float, na_value=np.nan)
    else:
        values = _parse_texts(features, column, ids, file_name)
    values = np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)
    is_nodata = np.isin(values, NODATA_VALUES)
    is_nodata &= values < 10 * np.nanmin(values[~is_nodata], initial=0)
    texts = [np.format_float_positional(value + 0.0, trim="-") for value in values]
    return pd.Series(texts, features.index, object).mask(is_nodata | np.isnan(values), "")


def parse_target_column(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Parse `column` of a text table, whose separator and other columns show the decimal mark.

    A column with text is left to `read_target_labels`, which knows the plots' ids.
    """
    if pd.api.types.is_numeric_dtype(table[column]) or _find_text_cells(table[column]).any():
        return table
    texts = table.select_dtypes(exclude="number")
    return table.assign(**{column: parse_numbers(texts, column, error=ReferenceDataError)})


def validate_target_varies(labels: pd.Series, column: str, file_name: str) -> None:
    if labels.nunique() == 1:
        raise ReferenceDataError(
            f"Column '{column}' of {file_name} has the same value, {labels.iloc[0]}, in every usable plot. "
            "Set `target` to a quantity that varies."
        )


def _parse_texts(features: gpd.GeoDataFrame, column: str, ids: pd.Series, file_name: str) -> np.ndarray:
    texts = convert_to_text(features[column])
    is_text = _find_text_cells(texts)
    if is_text.any():
        examples = (f"'{text}' (plot {plot_id})" for text, plot_id in zip(texts[is_text], ids[is_text], strict=True))
        hint = "Correct them, or leave those cells empty" if texts.map(is_number).any() else "For classes, use `label`"
        raise ReferenceDataError(
            f"reference.target needs numbers, but column '{column}' of {file_name} has text in "
            f"{format_count(int(is_text.sum()), 'plot')}: {format_list(examples, 5)}. {hint}."
        )
    table = texts.to_frame(column)
    table.attrs["location"] = file_name
    return parse_numbers(table, column, error=ReferenceDataError)


def _find_text_cells(texts: pd.Series) -> np.ndarray:
    return ~texts.map(lambda text: is_missing_value(text) or is_number(text)).to_numpy(bool)
