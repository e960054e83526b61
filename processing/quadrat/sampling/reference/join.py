"""A left join of the reference's features to a table, by a key column."""

import re

import geopandas as gpd
import pandas as pd

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_count, format_list
from quadrat.recipe.reference import JoinSettings, ReferenceSettings
from quadrat.sampling.reference.archives import extract_datasets
from quadrat.sampling.reference.attributes import read_attributes
from quadrat.sampling.reference.columns import convert_to_text, find_matching_column, require_column
from quadrat.sampling.reference.fetch import open_local_copy
from quadrat.sampling.reference.points import parse_metres
from quadrat.storage.redaction import redact_url
from quadrat.storage.tables import is_missing_value


def read_join_table(join: JoinSettings, label: str | None = None, encoding: str | None = None) -> pd.DataFrame:
    name = redact_url(join.path)
    expected_columns = [[column] for column in (label, join.table_key or join.key) if column]
    with open_local_copy(join.path) as file, extract_datasets(file, name) as datasets:
        if len(datasets) > 1:
            raise ReferenceDataError(
                f"{name} contains {format_list(path.name for path in datasets)}. Extract the table."
            )
        return read_attributes(datasets[0], name, join.layer, expected_columns, encoding)


def join_table(
    features: gpd.GeoDataFrame, table: pd.DataFrame, join: JoinSettings, settings: ReferenceSettings
) -> gpd.GeoDataFrame:
    """Return the same features with the columns of `table`. Those without a row get empty text."""
    name, table_name = settings.display_name, redact_url(join.path)
    key = require_column(features, join.key or _infer_key(features, table, name, table_name), name)
    table_key = require_column(table, join.table_key or key, table_name)
    table_keys = convert_to_text(table[table_key])
    keys = match_keys(convert_to_text(features[key]), table_keys)
    if keys.isna().all():
        raise ReferenceDataError(
            f"No value of '{key}' in {name} ({format_list(convert_to_text(features[key]).unique(), 3)}) occurs in "
            f"'{table_key}' of {table_name} ({format_list(table_keys.unique(), 3)}). Check `join.key`."
        )
    is_matched = table_keys.isin(keys.dropna())
    rows = table[is_matched].drop(columns=[table_key, "geometry"], errors="ignore")
    if settings.column and not find_matching_column(features.columns, settings.column):
        require_column(table, settings.column, table_name)
    if isinstance(settings.radius, str) and (radius := find_matching_column(rows.columns, settings.radius)):
        # Parsed here, where errors can name the table's line and its other columns show the decimal mark.
        rows[radius] = convert_to_text(pd.Series(parse_metres(table[is_matched], radius), rows.index))
    used_columns = [settings.column, settings.group, settings.id, settings.radius]
    strict_columns = {find_matching_column(rows.columns, column) for column in used_columns if isinstance(column, str)}
    notes = list(features.attrs.get("notes", ()))
    joined = features.copy()
    for column in rows.columns:
        values = _merge_duplicate_rows(rows[column], table_keys[is_matched], column in strict_columns, table_name)
        target = find_matching_column(features.columns, column) or column
        if target in features.columns:
            if settings.column and find_matching_column([column], settings.column):
                notes.append(f"Both the plots and the joined table have a column '{column}'. The table's is used.")
            else:
                target = f"table_{column}"
        joined[target] = keys.map(values).fillna("").astype(object)
    if keys.hasnans or not is_matched.all():
        notes.append(
            f"The join on '{key}' found no row for {format_count(keys.isna().sum(), 'plot')}, "
            f"and no plot for {format_count((~is_matched).sum(), 'row')}."
        )
    joined.attrs = {"notes": notes}
    return joined


def match_keys(keys: pd.Series, table_keys: pd.Series) -> pd.Series:
    """Return the table's spelling of each key, or NaN.

    Letter case and the leading zeros that spreadsheets drop are ignored, unless they distinguish keys on either side.
    """
    spellings, table_spellings = _group_spellings(keys), _group_spellings(table_keys)
    matches: dict[str, str] = {}
    for normalized, variants in spellings.items():
        table_variants = table_spellings.get(normalized, set())
        is_unambiguous = len(variants) == len(table_variants) == 1
        matches |= (
            {min(variants): min(table_variants)} if is_unambiguous else {key: key for key in variants & table_variants}
        )
    return keys.map(matches).astype(object)


def _group_spellings(keys: pd.Series) -> dict[str, set[str]]:
    spellings: dict[str, set[str]] = {}
    for key in keys.unique():
        if not is_missing_value(key):
            spellings.setdefault(re.sub(r"^0+(?=\d+$)", "", key.casefold()), set()).add(key)
    return spellings


def _infer_key(features: gpd.GeoDataFrame, table: pd.DataFrame, name: str, table_name: str) -> str:
    shared_columns = [
        column for column in features.columns.drop("geometry") if find_matching_column(table.columns, column)
    ]
    if len(shared_columns) != 1:
        shared = f"the columns {format_list(shared_columns)}" if shared_columns else "no column"
        raise ReferenceDataError(
            f"{name} and {table_name} share {shared}. "
            "Set `join.key`, and `join.table_key` if the table's column has another name."
        )
    return str(shared_columns[0])


def _merge_duplicate_rows(values: pd.Series, keys: pd.Series, is_strict: bool, table_name: str) -> pd.Series:
    """Return one value for each key. Conflicting values raise if `is_strict`, and are otherwise dropped."""
    if keys.is_unique:
        return values.set_axis(pd.Index(keys))
    normalized = convert_to_text(values).str.casefold()
    normalized = normalized.mask(normalized.map(is_missing_value))
    has_conflict = normalized.groupby(keys).transform("nunique") > 1
    if is_strict and has_conflict.any():
        key = keys[has_conflict].iloc[0]
        conflicting = values[keys == key]
        raise ReferenceDataError(
            f"{table_name}, lines {format_list(conflicting.index)}, give the key '{key}' different values of "
            f"'{values.name}': {format_list(conflicting.unique())}. Keep one row for each key."
        )
    order = normalized[~has_conflict].isna().sort_values(kind="stable").index
    return values[order].groupby(keys[order]).first()
