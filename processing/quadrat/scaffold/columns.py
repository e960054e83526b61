"""Reference candidates, and detection of their label, target and group columns."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import pandas as pd
from odc.geo.geom import Geometry, box

from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_CLASSES
from quadrat.sampling.reference.columns import convert_to_text
from quadrat.sampling.reference.quantities import QUANTITY_NAME, is_quantity
from quadrat.scaffold.entries import RecipeEntry, has_matching_word
from quadrat.sources.dates import parse_datetime_from_name
from quadrat.storage.tables import is_missing_value

LABEL_COLUMN_PATTERN = re.compile(
    r"class\w*|klas\w*|clase|label|\w*cover|\w*use|lulc|lc|clc|species|taxon|scientific|communit\w*|habitat|veg\w*|crop|type|code"
)
NON_LABEL_COLUMN_PATTERN = re.compile(
    r"date|time|year|observer|surveyor|author|notes?|comments?|remarks?|area|radius|source|rank"
)
FILE_NAME_PATTERN = r"(?i).+\.(jpe?g|png|tiff?|jp2|heic|dng|la[sz]|shp|gpkg|geojson|kml|csv|txt|xlsx|pdf)"
GROUP_COLUMN_PATTERN = re.compile(r"group|tree|indvd|individual|field|parcel|stand|site|transect|cluster|block|plot")
NON_TARGET_COLUMN_PATTERN = re.compile(
    r"(f|object|u)?id|no|nr|number|index|[xyz](utm|coord)?|lon|long|longitude|lng|lat|latitude|easting|northing|utm\w?"
    r"|ele|elev|elevation|alt|altitude|[hpv]dop|accuracy|shape|area|perimeter|radius|date|time|timestamp|year"
)
"""Words that name identifiers, positions, plot sizes and dates."""


@dataclass
class ReferenceCandidate:
    """The `features` that the reference `settings` read."""

    settings: dict[str, Any]
    features: gpd.GeoDataFrame
    label_scores: dict[str, float]
    """The score of each possible label column, in descending order."""

    @property
    def extent(self) -> Geometry:
        return box(*self.features.total_bounds, self.features.crs).buffer(1e-6)

    @cached_property
    def target_columns(self) -> list[str]:
        """The possible regression targets. Columns with a name such as `height` or `biomass` come first."""
        columns = [
            column
            for column in self.features.columns.drop("geometry")
            if (has_matching_word(column, "basal") or not has_matching_word(column, NON_TARGET_COLUMN_PATTERN))
            and not GROUP_COLUMN_PATTERN.fullmatch(column.lower())
            and is_quantity(normalize_nonempty_values(self.features[column]), column)
        ]
        return sorted(columns, key=lambda column: not QUANTITY_NAME.search(column))


def format_title(settings: dict[str, Any]) -> str:
    paths = settings["path"] if isinstance(settings["path"], list) else [settings["path"]]
    layer = f", layer {settings['layer']}" if "layer" in settings else ""
    join = f" joined to {os.path.basename(settings['join']['path'])}" if "join" in settings else ""
    return format_list(map(os.path.basename, paths), 3) + layer + join


def score_label_columns(features: gpd.GeoDataFrame) -> dict[str, float]:
    """Return the score of each possible label column, in descending order."""
    scores = {
        column: score
        for column in features.columns.drop("geometry")
        if (score := _score_label_column(column, features[column])) is not None
    }
    return dict(sorted(scores.items(), key=lambda entry: -entry[1]))


def normalize_nonempty_values(values: pd.Series) -> pd.Series:
    """Return the non-missing `values` as text. As in a run, values that differ only in case are merged."""
    texts = convert_to_text(values)
    texts = texts[~texts.map(is_missing_value).astype(bool)]
    return texts.groupby(texts.map(str.casefold)).transform("first")


def _score_label_column(column: str, values: pd.Series) -> float | None:
    """Return None if the classes are too small to validate, or `values` are measurements, dates or identifiers."""
    has_label_name = has_matching_word(column, LABEL_COLUMN_PATTERN)
    has_non_label_name = has_matching_word(column, NON_LABEL_COLUMN_PATTERN) or (
        has_matching_word(column, "id") and has_matching_word(column, GROUP_COLUMN_PATTERN)
    )
    if has_non_label_name and not has_label_name:
        return None
    texts = normalize_nonempty_values(values)
    counts = texts.value_counts()
    if (counts >= 2).sum() < 2 or len(counts) > MAX_CLASSES or 2 * (counts == 1).sum() > len(texts):
        return None
    if (
        counts.index.str.fullmatch(r"-?\d*[.,]\d+").any()
        or all(map(parse_datetime_from_name, counts.index))
        or counts.index.str.fullmatch(FILE_NAME_PATTERN).all()
        or is_quantity(texts, column)
    ):
        return None
    has_text_labels = not counts.index.str.fullmatch(r"-?\d+").all()
    return (
        2 * has_label_name
        - 3 * has_non_label_name
        + has_text_labels
        + len(texts) / len(values)
        - 2 * len(counts) / len(texts)
    )


def add_group_column(entry: RecipeEntry, features: gpd.GeoDataFrame, label: str) -> None:
    """Set `group` to a column whose groups each have one value of `label`. Other group columns are only suggested."""
    labels, comment = (
        normalize_nonempty_values(features[label]),
        "plots with the same value stay on one side of every split",
    )
    for column in features.columns.drop(["geometry", label]):
        if has_matching_word(column, GROUP_COLUMN_PATTERN) and 1 < (
            groups := normalize_nonempty_values(features[column])
        ).nunique() < len(groups):
            if (labels.groupby(groups).nunique() <= 1).mean() > 0.9 and groups.nunique() >= 3 * labels.nunique():
                entry.suggested_settings.pop("group", None)
                entry.settings["group"], entry.key_comments["group"] = column, comment
                return
            if "group" not in entry.suggested_settings:
                entry.suggest_setting("group", column, comment)
