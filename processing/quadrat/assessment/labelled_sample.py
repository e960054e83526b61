"""Reading and validation of a check sample that a user has labelled."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd

from quadrat.assessment.stratified_sampling import format_run_tag
from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_count, format_list, format_suggestion
from quadrat.inference.published_map import TILE_SIZE, PublishedMap
from quadrat.raster.grid import Window, compute_pixel_size_metres, to_pixels
from quadrat.raster.tiles import MAP_NODATA
from quadrat.runs.history import get_history
from quadrat.sampling.reference import read_features, require_column
from quadrat.sampling.reference.columns import clean_text, convert_to_text, find_matching_column
from quadrat.storage.redaction import redact_url
from quadrat.storage.tables import MISSING_VALUE_TOKENS

# Spreadsheets round coordinates.
POSITION_TOLERANCE_METRES = 2
MISSING_LABEL_VALUES = MISSING_VALUE_TOKENS | {"?"}


class LabelledSample(NamedTuple):
    points: pd.DataFrame
    """`mapped` and `reference` labels. The latter is empty for a point without one."""
    notes: list[str]


def is_check_sample(features: pd.DataFrame) -> bool:
    return all(find_matching_column(features.columns, column) for column in ("point", "pixel", "run"))


def read_labelled_sample(run: PublishedMap, location: str, column: str, extra_labels: Sequence[str]) -> LabelledSample:
    """Read the labels in `column`, matching points to the map by `pixel`. `extra_labels` are classes that it lacks."""
    name, features = redact_url(location), read_features(location)
    if not is_check_sample(features):
        raise ReferenceDataError(
            f"{name} lacks the columns point, pixel and run that `quadrat sample` writes. Intervals hold only for "
            "a sample that was drawn at random from the map: draw one, and keep its columns."
        )
    if not find_matching_column(features.columns, column):
        suggestion = format_suggestion(column, features.columns.drop("geometry"))
        raise ReferenceDataError(f"{name} has no column '{column}'. Name the one with labels by --column. {suggestion}")
    table = pd.DataFrame(
        {
            key: convert_to_text(features[require_column(features, source_column, name)])
            for key, source_column in {"point": "point", "pixel": "pixel", "run": "run", "raw_label": column}.items()
        }
    )
    table["pixel"] = table["pixel"].str.lower()
    table["mapped"] = _read_mapped_labels(run, _parse_pixel_indices(run, table, features.geometry, name), name)
    table["reference"] = _resolve_reference_labels(table, _read_labels_by_code(run), extra_labels, name)

    label_counts = table[table["reference"] != ""].groupby("pixel")["reference"].nunique()
    if len(conflicting := table[table["pixel"].isin(label_counts.index[label_counts > 1])]):
        raise ReferenceDataError(
            f"{name} has point {format_list(conflicting['point'].unique())} twice, with different labels."
        )
    unique_points = table.sort_values("reference", ascending=False).drop_duplicates("pixel")
    notes = (
        [f"Ignored {format_count(len(table) - len(unique_points), 'repeated row')}."]
        if len(unique_points) < len(table)
        else []
    )
    if (deleted_count := pd.to_numeric(unique_points["point"], errors="coerce").max() - len(unique_points)) > 0:
        notes.append(
            f"The numbering lacks {format_count(int(deleted_count), 'point')}. Deleting the hard ones flatters the map."
        )
    return LabelledSample(unique_points[["mapped", "reference"]], notes)


def _parse_pixel_indices(run: PublishedMap, table: pd.DataFrame, geometries: gpd.GeoSeries, name: str) -> np.ndarray:
    """Return each point's (row, column), after validating that it was drawn from `run` and has not been moved."""
    run_tags = table["run"].str.lower()
    if foreign_tags := sorted(set(run_tags) - {format_run_tag(run), ""}):
        raise ReferenceDataError(
            f"{name} was drawn from the run {format_list(tag.removeprefix('run-') for tag in foreign_tags)}, "
            f"not {run.id}. "
            "Give that run's directory, or draw a sample of this one."
        )
    pixels = table["pixel"].str.extract(r"^r(\d{1,9})c(\d{1,9})$").astype(float).to_numpy()
    if (is_added := np.isnan(pixels).any(axis=1) | (run_tags == "")).any():
        raise ReferenceDataError(
            f"Feature {format_list(table.index[is_added])} of {name} lacks the pixel or run that `quadrat sample` "
            "writes. Points that were added are not random: remove them."
        )
    centres = gpd.GeoSeries(to_pixels(geometries.to_crs(run.grid.crs.proj).to_numpy(), run.grid)).centroid
    offsets = np.abs(np.column_stack([centres.y, centres.x]) - pixels - 0.5)
    max_offsets = 0.5 + POSITION_TOLERANCE_METRES / np.array(compute_pixel_size_metres(run.grid))
    if (is_moved := (offsets > max_offsets).any(axis=1)).any():
        raise ReferenceDataError(
            f"Point {format_list(table['point'][is_moved])} of {name} is no longer on the pixel that was drawn. "
            "Put it back or delete it, and save coordinates with all their decimals."
        )
    return pixels.astype(np.int64)


def _read_mapped_labels(run: PublishedMap, pixels: np.ndarray, name: str) -> np.ndarray:
    indices = np.full(len(pixels), MAP_NODATA)
    inside_indices = np.flatnonzero((pixels < tuple(run.grid.shape)).all(axis=1))
    for _, group in pd.Series(inside_indices).groupby(list(pixels[inside_indices].T // TILE_SIZE)):
        tile_pixels = pixels[group]
        corner = tile_pixels.min(axis=0)
        window = Window(*corner.tolist(), *(tile_pixels.max(axis=0) - corner + 1).tolist())
        indices[group] = run.read_class_indices(window)[0][*(tile_pixels - corner).T]
    if unmapped_count := int(np.count_nonzero(indices == MAP_NODATA)):
        raise ReferenceDataError(
            f"{name} has {format_count(unmapped_count, 'point')} where this map is empty. Draw a new sample."
        )
    return np.array(run.labels)[indices]


def _read_labels_by_code(run: PublishedMap) -> dict[str, str]:
    """Return the label of each code, in `run` or any other run of the same name."""
    labels_by_code = {str(entry.code): entry.label for entry in get_history(run.run).read_legend().entries}
    return labels_by_code | {str(entry["code"]): entry["label"] for entry in run.classes}


def _index_by_number_prefix(labels: Sequence[str]) -> dict[str, str]:
    """Return the labels that have a unique numeric prefix, such as CORINE's '31 Forests', by that prefix."""
    prefixes = {label: match[1] for label in labels if (match := re.match(r"(\d+) ", label))}
    prefix_counts = Counter(prefixes.values())
    return {prefix: label for label, prefix in prefixes.items() if prefix_counts[prefix] == 1}


def _resolve_reference_labels(
    table: pd.DataFrame, codes: Mapping[str, str], extra_labels: Sequence[str], name: str
) -> pd.Series:
    """Resolve each raw value as a label (in any case) or its numeric prefix, else a code, else a missing value."""
    labels = [*codes.values(), *map(clean_text, extra_labels)]
    labels_by_alias = (
        _index_by_number_prefix(labels)
        | {label.casefold(): label for label in reversed(labels)}
        | {label: label for label in labels}
    )
    labels_by_value, code_values, prefix_values = {}, [], []
    for raw_value in table["raw_label"].unique():
        # An apostrophe is how spreadsheets, and our CSV files, mark text.
        text = raw_value if raw_value in labels_by_alias else raw_value.removeprefix("'")
        if label := labels_by_alias.get(text) or labels_by_alias.get(text.casefold()):
            labels_by_value[raw_value] = label
            if text.isdigit() and codes.get(text) != label:
                prefix_values.append(raw_value)
        elif text.lstrip("0") in codes:
            labels_by_value[raw_value] = codes[text.lstrip("0")]
            code_values.append(raw_value)
        elif text.casefold() in MISSING_LABEL_VALUES:
            labels_by_value[raw_value] = ""
        else:
            raise ReferenceDataError(
                f"{name} has '{raw_value}' at point {format_list(table['point'][table['raw_label'] == raw_value], 5)}, "
                f"but that is not a class of the map. {format_suggestion(raw_value, labels)} "
                "If it is a further class, name it with --other."
            )
    if code_values and prefix_values:
        raise ReferenceDataError(
            f"{name} mixes the map's codes, such as {code_values[0]}, with numeric label prefixes, such as "
            f"{prefix_values[0]}. Use labels throughout: {format_list(labels)}."
        )
    return table["raw_label"].map(labels_by_value)
