"""Detection of the files and layers that hold the reference plots."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from odc.geo.geom import Geometry

from quadrat.assessment.labelled_sample import is_check_sample
from quadrat.core.errors import NoCoordinates, QuadratError, ReferenceDataError
from quadrat.core.formatting import format_count, format_list
from quadrat.recipe.reference import RASTER_VALUE_COLUMN, JoinSettings, ReferenceSettings
from quadrat.sampling.reference import read_reference
from quadrat.sampling.reference.archives import extract_datasets
from quadrat.sampling.reference.files import read_features
from quadrat.sampling.reference.formats import TABLE_SUFFIXES
from quadrat.sampling.reference.join import read_join_table
from quadrat.sampling.reference.layers import list_layers
from quadrat.scaffold.columns import (
    ReferenceCandidate,
    add_group_column,
    format_title,
    normalize_nonempty_values,
    score_label_columns,
)
from quadrat.scaffold.entries import AbsolutePath, RecipeEntry, SourceEntry, get_stem, has_matching_word
from quadrat.scaffold.reference_merging import combine_files, join_tables
from quadrat.sources.catalog.items import convert_to_wgs84
from quadrat.storage.workbooks import read_sheets

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
LABEL_RASTER_PATTERN = re.compile(r"labels?|gt|(ground)?truth|class(es)?|train(ing)?|reference|rois?")
MAX_INFERRED_RASTER_CLASSES = 64
"""A raster with more values may be an 8-bit image."""


def find_reference_candidates(
    vectors: Sequence[str], tables: Sequence[str], sources: Sequence[SourceEntry], skip_reasons: list[str]
) -> list[ReferenceCandidate]:
    """Return the candidates: those on a source first, then by their best column's score and their feature count."""
    extents = [source.extent for source in sources if source.extent is not None]
    candidates: list[ReferenceCandidate] = []
    attribute_tables: list[tuple[dict[str, Any], pd.DataFrame]] = []
    errors: list[QuadratError] = []
    for path in [*vectors, *tables]:
        for layer in _list_layer_names(path):
            settings: dict[str, Any] = {"path": AbsolutePath(path)} | ({"layer": layer} if layer else {})
            try:
                candidates.append(_read_plots(settings, extents))
            except QuadratError as error:
                errors.append(error)
                if isinstance(error, NoCoordinates):
                    with suppress(QuadratError):
                        attribute_tables.append((settings, read_join_table(JoinSettings(**settings))))
    unions = list(combine_files(candidates))
    candidates += [
        *(union for union in unions if union.label_scores),
        *join_tables(candidates + unions, attribute_tables),
        *_find_label_rasters(sources),
    ]
    # Most tables are not plots, so missing coordinates are reported only if no file has classes.
    has_classes = any(plots.label_scores for plots in candidates)
    skip_reasons += [str(error) for error in errors if not (has_classes and isinstance(error, NoCoordinates))]

    def get_rank(plots: ReferenceCandidate) -> tuple[bool, float]:
        is_covered = any(has_overlap(plots.extent, extent) for extent in extents)
        # A file with only regression targets ranks below every file with classes.
        score = max(plots.label_scores.values()) if plots.label_scores else -50 if plots.target_columns else -99
        return is_covered, score + math.log10(len(plots.features))

    return sorted(candidates, key=get_rank, reverse=True)


def _find_label_rasters(sources: Sequence[SourceEntry]) -> Iterator[ReferenceCandidate]:
    """Yield the rasters that are named as labels and hold codes, and remove them from the features."""
    for source in sources:
        path = source.settings.get("path")
        is_named_as_labels = has_matching_word(
            f"{source.name} {get_stem(path) if isinstance(path, str) else ''}", LABEL_RASTER_PATTERN
        )
        if source.source_type in ("mask", "image") and isinstance(path, str | list) and is_named_as_labels:
            with suppress(QuadratError):
                features = read_features(ReferenceSettings(path=path, label=None))
                fill_values = features.attrs.get("fill_values", [])
                settings = {"path": path} | ({"classes": dict.fromkeys(fill_values, "drop")} if fill_values else {})
                features = features[~features[RASTER_VALUE_COLUMN].astype(str).isin(fill_values)]
                if 2 <= features[RASTER_VALUE_COLUMN].nunique() <= MAX_INFERRED_RASTER_CLASSES:
                    source.disable("A label raster: as a feature, it would leak the classes into the model.")
                    # Any vector file with classes ranks higher.
                    yield ReferenceCandidate(settings, features, {RASTER_VALUE_COLUMN: -9})


def has_overlap(first: Geometry, second: Geometry) -> bool:
    return bool(convert_to_wgs84(first).intersects(convert_to_wgs84(second)))


def _list_layer_names(path: str) -> Sequence[str | None]:
    """Return the names of a file's layers or sheets, or [None] if it has one or cannot be opened."""
    names: list[str] = []
    with suppress(QuadratError, ValueError, OSError):
        if path.lower().endswith(WORKBOOK_SUFFIXES):
            names = list(read_sheets(Path(path).read_bytes()))
        elif not path.lower().endswith((*TABLE_SUFFIXES, ".kml", ".kmz")):
            with extract_datasets(Path(path), path) as datasets:
                layers = list_layers(datasets, path)
            names = [layer.name for layer in layers if layer.geometry_type] or [layer.name for layer in layers]
    return names if len(names) > 1 else [None]


def _read_plots(settings: dict[str, Any], extents: Sequence[Geometry]) -> ReferenceCandidate:
    try:
        features = read_features(ReferenceSettings(**settings))
    except QuadratError as error:
        if not extents or isinstance(error, NoCoordinates):
            raise
        # A file without a CRS is assumed to have the imagery's CRS, if it then overlaps the imagery.
        settings = settings | {"crs": str(extents[0].crs)}
        try:
            features = read_features(ReferenceSettings(**settings))
        except QuadratError:
            raise error from None
        if not has_overlap(ReferenceCandidate(settings, features, {}).extent, extents[0]):
            raise
    if is_check_sample(features):
        raise ReferenceDataError(
            f"{settings['path']} is a check sample, which must stay independent of the training data."
        )
    return ReferenceCandidate(settings, features, score_label_columns(features))


def build_reference_entry(candidates: Sequence[ReferenceCandidate]) -> RecipeEntry:
    plots = candidates[0]
    entry = RecipeEntry(dict(plots.settings), f"{format_count(len(plots.features), 'feature')}.")
    if len(candidates) > 1:
        entry.key_comments["path"] = (
            f"also found: {format_list((format_title(other.settings) for other in candidates[1:]), 5)}"
        )
    if "crs" in plots.settings:
        entry.key_comments["crs"] = "the file declares none; with the imagery's, its plots lie on the imagery"
    if "classes" in plots.settings:
        entry.key_comments["classes"] = (
            "the raster has no nodata, so this is taken as unlabelled; name it if it is a class"
        )
    if plots.label_scores:
        _add_label_column(entry, plots)
    elif plots.target_columns:
        target, *other_targets = plots.target_columns
        entry.settings["target"] = target
        entry.key_comments["target"] = f"the quantity to map by regression{_format_alternatives(other_targets)}"
        add_group_column(entry, plots.features, target)
    else:
        columns = format_list(plots.features.columns.drop("geometry")) or "none"
        entry.suggest_setting(
            "label", "class", f"or `target` for a quantity; no column has classes with two plots or more: {columns}"
        )
        return entry
    if (plots.features.geom_type == "Point").all():
        entry.suggest_setting(
            "radius", 5, "metres, or a column: makes circles of the points, which otherwise take one pixel"
        )
    else:
        entry.suggest_setting("buffer", 2, "metres off every edge, against mixed pixels")
    return entry


def _format_alternatives(columns: Sequence[str]) -> str:
    return f"; other candidate columns: {format_list(columns, 6)}" if columns else ""


def _add_label_column(entry: RecipeEntry, plots: ReferenceCandidate) -> None:
    label, *other_labels = plots.label_scores
    classes = normalize_nonempty_values(plots.features[label]).value_counts().index
    entry.settings["label"] = label
    entry.key_comments["label"] = (
        f"{format_count(len(classes), 'class', 'classes')} ({format_list(classes, 4)})"
        + _format_alternatives(other_labels)
    )
    add_group_column(entry, plots.features, label)
    if re.match(r"(?i)code_?\d\d$|clc", label):
        with suppress(QuadratError):
            read_reference(ReferenceSettings(**entry.settings, legend="corine_3"))
            entry.settings["legend"], entry.key_comments["legend"] = "corine_3", "or the broader corine_2 or corine_1"
    if plots.target_columns:
        target, *other_targets = plots.target_columns
        entry.suggest_setting(
            "target", target, f"for a regression, replaces `label` and `map`{_format_alternatives(other_targets)}"
        )
