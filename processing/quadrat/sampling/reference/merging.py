"""Concatenation of the features of several files or layers."""

import os
from collections.abc import Mapping, Sequence

import geopandas as gpd
import pandas as pd

from quadrat.recipe.reference import FILE_NAME_COLUMN
from quadrat.sampling.reference.columns import convert_to_text, find_matching_column
from quadrat.storage.redaction import redact_url
from quadrat.storage.urls import is_url


def get_part_names(locations: Sequence[str]) -> list[str]:
    """Return a unique name for each file: its stem, or its relative path where stems repeat."""
    paths = [redact_url(location) for location in locations]
    root = os.path.commonpath([os.path.dirname(path) for path in paths if not is_url(path)] or [""])
    relative_paths = [path.removeprefix(root + os.sep) if root else path for path in paths]
    stems = [os.path.splitext(os.path.basename(path))[0] for path in paths]
    candidates = stems, [os.path.splitext(path)[0] for path in relative_paths], relative_paths
    numbered = [f"{stem} {index}" for index, stem in enumerate(stems, 1)]
    return next((names for names in candidates if len(set(names)) == len(names)), numbered)


def concatenate_features(parts: Mapping[str, gpd.GeoDataFrame]) -> gpd.GeoDataFrame:
    """Return all features in the first part's CRS, indexed as `<part>:<index>`, with the part in `file_name`."""
    crs = next(iter(parts.values())).crs
    columns: list[str] = []
    frames = []
    for part_name, part in parts.items():
        renames = {column: find_matching_column(columns, column) or column for column in part.columns}
        frame = part.rename(columns={old: new for old, new in renames.items() if new not in part.columns}).to_crs(crs)
        columns += [column for column in frame.columns if column not in columns]
        if not find_matching_column(frame.columns, FILE_NAME_COLUMN):
            frame[FILE_NAME_COLUMN] = part_name
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("integer").columns, "Int64"))
        frames.append(frame.set_axis([f"{part_name}:{index}" for index in frame.index]))
    features = pd.concat(frames)
    # `select_dtypes` has no argument that selects both text dtypes in pandas 2 and 3.
    for column in [column for column, dtype in features.dtypes.items() if dtype in ("object", "str")]:
        # Parquet and GeoPackage need one type for each column.
        if len({frame[column].dtype for frame in frames if column in frame}) > 1:
            features[column] = convert_to_text(features[column])
    features.attrs = {
        "notes": list(dict.fromkeys(note for part in parts.values() for note in part.attrs.get("notes", ())))
    }
    return features
