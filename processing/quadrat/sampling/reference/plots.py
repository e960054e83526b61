"""One file's features as plots: their ids, groups and geometries, and the reasons for excluding some."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_count, format_list, format_suggestion
from quadrat.core.limits import MAX_PLOT_RADIUS
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.reference.columns import convert_to_text, find_matching_column, require_column
from quadrat.sampling.reference.files import read_features
from quadrat.sampling.reference.geometries import buffer_geometries, repair_geometries
from quadrat.sampling.reference.points import parse_metres
from quadrat.sampling.reference.quantities import validate_categorical
from quadrat.sampling.reference.target_values import MISSING_TARGET_REASON, read_target_labels
from quadrat.storage.tables import is_missing_value

ID_COLUMNS = ("id", "plot_id", "plot")
NO_LABEL_REASON = "has no label"


class ExcludedPlot(NamedTuple):
    id: str
    label: str
    reason: str

    @property
    def is_unlabeled(self) -> bool:
        return self.reason in (NO_LABEL_REASON, MISSING_TARGET_REASON)


def format_no_usable_plots_message(name: str, reasons: Iterable[str]) -> str:
    counts = [f"{reason} ({format_count(count, 'plot')})" for reason, count in Counter(reasons).most_common()]
    return f"No plot of {name} can be used: {'; '.join(counts)}."


def read_plots(settings: ReferenceSettings) -> tuple[gpd.GeoDataFrame, pd.DataFrame, list[str]]:
    """Return every feature's `id`, `label`, `group` and `problem` (each can be empty), its columns by id, and notes."""
    name = settings.display_name
    features = read_features(settings)
    if settings.column is None:
        raise ReferenceDataError(
            f"Set `label` to the column of {name} that holds the class, or `target` to that of a quantity. "
            f"{format_suggestion('', features.columns.drop('geometry'))}"
        )
    column, ids = require_column(features, settings.column, name), read_ids(features, settings)
    if settings.target:
        labels = read_target_labels(features, column, ids, name)
    else:
        labels = _read_text_column(features, column, settings)
        validate_categorical(labels, settings)
    shapes, problems = build_plot_geometries(features, settings)
    columns = {
        "id": ids,
        "label": labels,
        "group": _read_text_column(features, settings.group, settings) if settings.group else "",
        "problem": problems,
    }
    plots = gpd.GeoDataFrame(columns, geometry=shapes).reset_index(drop=True)
    repaired_ids = plots["id"][~features.is_valid.to_numpy() & (problems == "")]
    notes = (
        [f"Repaired {format_count(len(repaired_ids), 'invalid shape')} in {name}: {format_list(repaired_ids)}."]
        if len(repaired_ids)
        else []
    )
    if settings.label and "none" in set(convert_to_text(features[column][labels == ""]).str.lower()):
        notes.append("The label 'None' is read as a missing value. If it is a class, list it under `classes`.")
    attributes = pd.DataFrame(features.drop(columns=features.geometry.name)).set_axis(plots["id"].to_numpy())
    return plots, attributes, [*notes, *features.attrs.get("notes", ())]


def build_plot_geometries(features: gpd.GeoDataFrame, settings: ReferenceSettings) -> tuple[gpd.GeoSeries, np.ndarray]:
    """Return the geometries after repair, `radius` and `buffer`, and each one's reason for exclusion.

    The reason is empty for a usable geometry. An excluded geometry is None.
    """
    shapes = repair_geometries(features.geometry)
    is_polygon = shapely.get_dimensions(shapes.to_numpy()) == 2
    if settings.radius and is_polygon.all():
        raise ReferenceDataError(f"`radius` is for points and lines, but {settings.display_name} holds only polygons.")
    if settings.buffer and not is_polygon.any():
        raise ReferenceDataError(f"`buffer` shrinks polygons, but {settings.display_name} has none. Use `radius`.")
    metres = np.where(is_polygon, -settings.buffer, _read_radii(features, settings))
    buffered = buffer_geometries(shapes, np.nan_to_num(metres))
    problems = np.select(
        [features.geometry.isna() | features.is_empty, shapes.is_empty, np.isnan(metres), buffered.is_empty],
        ["has no position", "has no area", "has no radius", f"vanishes under the buffer of {settings.buffer:g} m"],
        "",
    )
    return buffered.where(problems == "", None), problems.astype(object)


def _read_text_column(features: gpd.GeoDataFrame, column: str, settings: ReferenceSettings) -> pd.Series:
    texts = convert_to_text(features[require_column(features, column, settings.display_name)])
    declared_labels = settings.declared_labels
    missing_values = [
        text for text in texts.unique() if is_missing_value(text) and text.casefold() not in declared_labels
    ]
    return texts.mask(texts.isin(missing_values), "")


def _read_radii(features: gpd.GeoDataFrame, settings: ReferenceSettings) -> np.ndarray:
    name = settings.display_name
    if isinstance(settings.radius, str):
        radii = _convert_to_metres(features[require_column(features, settings.radius, name)], name)
    else:
        radii = np.full(len(features), settings.radius or 0.0)
    if (out_of_range := (radii < 0) | (radii > MAX_PLOT_RADIUS)).any():
        raise ReferenceDataError(
            f"Feature {features.index[out_of_range][0]} of {name} has a radius of {radii[out_of_range][0]:g}. "
            f"Give metres, from 0 to {MAX_PLOT_RADIUS:,}."
        )
    return radii


def _convert_to_metres(values: pd.Series, name: str) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(float, na_value=np.nan)
    table = convert_to_text(values).to_frame()
    table.attrs["location"] = name
    return parse_metres(table, values.name)


def read_ids(features: gpd.GeoDataFrame, settings: ReferenceSettings) -> pd.Series:
    name = settings.display_name
    if settings.id:
        if settings.id.lower() == "fid" and find_matching_column(features.columns, "fid") is None:
            return convert_to_text(features.index.to_series())
        ids = convert_to_text(features[require_column(features, settings.id, name)])
        if (ids == "").any():
            raise ReferenceDataError(f"{name} has no '{settings.id}' for features {format_list(ids.index[ids == ''])}.")
        if not ids.is_unique:
            raise ReferenceDataError(
                f"Column '{settings.id}' of {name} repeats {format_list(ids[ids.duplicated()].unique())}. "
                "An `id` names one plot. For plots that belong together, use `group`."
            )
        return ids
    candidates = [
        convert_to_text(features[column])
        for id_column in ID_COLUMNS
        if (column := find_matching_column(features.columns, id_column))
    ]
    complete = [ids for ids in candidates if ids.is_unique and (ids != "").all()]
    return complete[0] if complete else convert_to_text(features.index.to_series())
