"""Candidates for the reference that combine files: several files of plots, or plots and a table of labels."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from quadrat.core.errors import QuadratError
from quadrat.recipe.reference import FILE_NAME_COLUMN, JoinSettings, ReferenceSettings
from quadrat.sampling.reference.columns import convert_to_text, find_matching_column
from quadrat.sampling.reference.files import read_features
from quadrat.sampling.reference.join import join_table, match_keys
from quadrat.scaffold.columns import ReferenceCandidate, score_label_columns
from quadrat.scaffold.entries import get_stem, has_matching_word
from quadrat.storage.tables import is_number

NON_TRAINING_PATTERN = re.compile(
    r"aoi|boundar\w+|border|extent|footprints?|outline|study|grid|mask|valid\w*|val|test\w*|check|review|old|backup|copy"
)
JOIN_PENALTY = 1
"""Subtracted from the scores of a table's columns, so that the plots' own classes win a tie."""
FILE_NAME_SCORE = 1.5
"""Below that of a column with class names."""


def combine_files(candidates: Sequence[ReferenceCandidate]) -> Iterator[ReferenceCandidate]:
    """Yield the unions of similar files in one directory, and of all the layers of one file."""
    for members in _group_candidates(candidates):
        if len(members) < 2 or any(map(_is_non_training, members)) or _has_duplicates(members):
            continue
        paths = [plots.settings["path"] for plots in members]
        settings: dict[str, Any] = {"path": paths[0], "layer": "*"} if paths[0] == paths[1] else {"path": paths}
        if crs := next(filter(None, (plots.settings.get("crs") for plots in members)), None):
            settings["crs"] = crs
        with suppress(QuadratError):
            features = read_features(ReferenceSettings(**settings))
            labels = {
                column: score for column, score in score_label_columns(features).items() if _is_shared(column, members)
            }
            if _are_named_by_class(members):
                labels[FILE_NAME_COLUMN] = FILE_NAME_SCORE
            yield ReferenceCandidate(settings, features, dict(sorted(labels.items(), key=lambda entry: -entry[1])))


def join_tables(
    candidates: Sequence[ReferenceCandidate], tables: Sequence[tuple[dict[str, Any], pd.DataFrame]]
) -> Iterator[ReferenceCandidate]:
    """Yield each join that gives plots a column of classes. `tables` pairs `join` settings with their content."""
    for table_settings, table in tables:
        table_keys = {column: keys for column in table.columns if _is_key(keys := convert_to_text(table[column]))}
        for plots in candidates:
            if key_settings := _find_key(plots.features, table_keys):
                settings = plots.settings | {"join": table_settings | key_settings}
                features = join_table(
                    plots.features, table, JoinSettings(**settings["join"]), ReferenceSettings(**settings)
                )
                if scores := score_label_columns(features.drop(columns=plots.features.columns.drop("geometry"))):
                    yield ReferenceCandidate(
                        settings, features, {column: score - JOIN_PENALTY for column, score in scores.items()}
                    )


def _group_candidates(candidates: Sequence[ReferenceCandidate]) -> list[list[ReferenceCandidate]]:
    """Group files by directory, format and dimension, and again by label column to exclude unrelated ones."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, plots in enumerate(candidates):
        path = plots.settings["path"]
        if "layer" in plots.settings:
            groups.setdefault((path,), []).append(index)
        elif not _is_non_training(plots):
            key = os.path.dirname(path), os.path.splitext(path)[1].lower(), _get_dimension(plots)
            label = next(
                (column.casefold() for column, score in plots.label_scores.items() if score >= FILE_NAME_SCORE), ""
            )
            groups.setdefault(key, []).append(index)
            groups.setdefault((*key, label), []).append(index)
    return [[candidates[index] for index in indices] for indices in dict.fromkeys(map(tuple, groups.values()))]


def _get_dimension(plots: ReferenceCandidate) -> int:
    return int(shapely.get_dimensions(plots.features.geometry.to_numpy()).max())


def _is_shared(column: str, members: Sequence[ReferenceCandidate]) -> bool:
    """Return whether every file has the column, and not as a row number, whose values recur from file to file."""
    columns = [plots.features.get(find_matching_column(plots.features.columns, column)) for plots in members]
    return all(values is not None for values in columns) and not all(
        values.is_unique and convert_to_text(values).map(is_number).all() for values in columns
    )


def _is_key(values: pd.Series) -> bool:
    return values.nunique() >= max(0.8 * len(values), 2)


def _find_key(features: gpd.GeoDataFrame, table_keys: dict[str, pd.Series]) -> dict[str, str] | None:
    """Return the columns that match the most features, and at least half. Numbers match only under one name."""
    best_match, best_fraction = None, 0.5
    for column in features.columns.drop("geometry") if table_keys else ():
        keys = convert_to_text(features[column])
        for table_column, values in table_keys.items():
            has_same_name = find_matching_column([table_column], column) is not None
            is_comparable = has_same_name or not any(map(is_number, [*keys.head(20), *values.head(20)]))
            if is_comparable and (fraction := match_keys(keys, values).notna().mean()) > best_fraction:
                best_match = {"key": column} | ({} if has_same_name else {"table_key": table_column})
                best_fraction = fraction
    return best_match


def _get_part_name(plots: ReferenceCandidate) -> str:
    return str(plots.settings.get("layer") or get_stem(plots.settings["path"]))


def _is_non_training(plots: ReferenceCandidate) -> bool:
    return has_matching_word(_get_part_name(plots), NON_TRAINING_PATTERN)


def _are_named_by_class(members: Sequence[ReferenceCandidate]) -> bool:
    """Return whether each file is one class. Files with a label column, or with numbered names, are not."""
    names = {re.sub(r"(?i)(?<!class)(?<!class_)(?<!\d)\d+", "", _get_part_name(plots)) for plots in members}
    return (
        len(names) == len(members)
        and len(set(map(_get_dimension, members))) == 1
        and sum(len(plots.features) > 1 for plots in members) > 1
        and all(score < FILE_NAME_SCORE for plots in members for score in plots.label_scores.values())
    )


def _has_duplicates(members: Sequence[ReferenceCandidate]) -> bool:
    """Return whether a file lies largely on another, as copies and enclosing boundaries do."""
    crs = members[0].features.crs
    shapes = np.concatenate([plots.features.geometry.to_crs(crs).to_numpy() for plots in members])
    member_indices = np.repeat(np.arange(len(members)), [len(plots.features) for plots in members])
    inner, outer = shapely.STRtree(shapes).query(shapely.centroid(shapes), "intersects")
    is_covered = np.isin(np.arange(len(shapes)), inner[member_indices[inner] != member_indices[outer]])
    return bool(pd.Series(is_covered).groupby(member_indices).mean().max() > 0.5)
