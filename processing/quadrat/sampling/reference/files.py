"""Vector files, point tables and label rasters, as one GeoDataFrame."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geom import Geometry

from quadrat.core.errors import ReferenceDataError, SourceError
from quadrat.core.formatting import format_list
from quadrat.recipe.reference import FILE_NAME_COLUMN, RASTER_VALUE_COLUMN, ReferenceSettings, is_raster_path
from quadrat.sampling.reference.archives import extract_datasets
from quadrat.sampling.reference.columns import find_matching_column, require_column
from quadrat.sampling.reference.fetch import expand_paths, open_local_copy
from quadrat.sampling.reference.formats import PARQUET_SUFFIXES, TABLE_SUFFIXES
from quadrat.sampling.reference.geometries import repair_geometries
from quadrat.sampling.reference.join import join_table, read_join_table
from quadrat.sampling.reference.label_raster import (
    merge_regions,
    read_label_raster,
    split_large_regions,
    validate_fill_values,
)
from quadrat.sampling.reference.layers import (
    UnreadableDatasetError,
    list_layers,
    read_layer,
    select_layers,
    validate_feature_count,
)
from quadrat.sampling.reference.merging import concatenate_features, get_part_names
from quadrat.sampling.reference.points import read_points
from quadrat.sources.files.header import read_header
from quadrat.storage.redaction import redact_url


def read_features(source: ReferenceSettings | str, *, prefer_polygons: bool = False) -> gpd.GeoDataFrame:
    """Return every feature and column in file order, with notes for the user in `attrs["notes"]`.

    One file keeps its CRS and is indexed by the feature ids that a GIS shows; for several, see `concatenate_features`.
    A string is the location of vector data, and may name its layer as QGIS does.
    """
    if isinstance(source, str):
        path, _, layer = source.partition("|layername=")
        if is_raster_path(path):
            raise ReferenceDataError(f"{redact_url(path)} is a raster, but a vector file is expected. Polygonize it.")
        source = ReferenceSettings(path=path, layer=layer or None)
    locations = expand_paths(source.paths)
    if (locations[0],) == source.paths and len(locations) == 1:
        features = _read_file(locations[0], source, prefer_polygons)
        if source.label == FILE_NAME_COLUMN and not find_matching_column(features.columns, FILE_NAME_COLUMN):
            features[FILE_NAME_COLUMN] = get_part_names(locations)[0]
    else:
        features = _read_files(locations, source, prefer_polygons)
    if "pixel_size" in features.attrs:
        dropped = [label for key, entry in source.classes.items() if entry.drop for label in entry.labels or [key]]
        features = split_large_regions(features, dropped)
    if source.join:
        features = join_table(
            features, read_join_table(source.join, source.column, source.encoding), source.join, source
        )
    return features


def read_area(location: str) -> Geometry:
    """Return the union of the polygons in the file at `location`."""
    shapes = repair_geometries(read_features(location, prefer_polygons=True).geometry)
    polygons = shapes[shapely.get_dimensions(shapes.to_numpy()) == 2]
    if polygons.is_empty.all():
        raise ReferenceDataError(
            f"{redact_url(location)} holds no polygon, so it cannot be the area. Give a box instead."
        )
    return Geometry(polygons.union_all(), polygons.crs)


def _read_files(locations: Sequence[str], settings: ReferenceSettings, prefer_polygons: bool) -> gpd.GeoDataFrame:
    parts, feature_count = {}, 0
    for part_name, location in zip(get_part_names(locations), locations, strict=True):
        part = _read_file(location, settings, prefer_polygons, override_crs=len(locations) == 1)
        if settings.layer_column:
            require_column(part, settings.layer_column, redact_url(location))
        parts[part_name] = part
        feature_count += len(part)
        validate_feature_count(feature_count, settings.display_name)
    features = concatenate_features(parts)
    if all(map(is_raster_path, locations)) and settings.label != FILE_NAME_COLUMN:
        features = merge_regions(features)
        features.attrs["pixel_size"] = next(iter(parts.values())).attrs["pixel_size"]
        features.attrs["fill_values"] = sorted(
            {value for part in parts.values() for value in part.attrs["fill_values"]}
        )
    return features


def _read_file(
    location: str, settings: ReferenceSettings, prefer_polygons: bool, override_crs: bool = True
) -> gpd.GeoDataFrame:
    name = redact_url(location)
    if is_raster_path(location):
        parts = {name: read_label_raster(location)}
    else:
        try:
            with open_local_copy(location) as file, extract_datasets(file, name) as datasets:
                parts = _read_datasets(datasets, name, settings, prefer_polygons)
        except UnreadableDatasetError:
            if not _is_raster(location):
                raise
            parts = {name: read_label_raster(location)}
    for part_name, part in parts.items():
        validate_feature_count(len(part), name)
        if part.empty:
            raise ReferenceDataError(f"{name} holds no features. Check that the edits were saved.")
        if settings.label and find_matching_column([RASTER_VALUE_COLUMN], settings.label):
            validate_fill_values(part, settings.declared_labels, name)
        if len(parts) > 1 and settings.layer_column:
            require_column(part, settings.layer_column, f"Layer '{part_name}' of {name}")
        parts[part_name] = _assign_crs(part, settings.crs, override_crs and len(parts) == 1, name)
    return concatenate_features(parts) if len(parts) > 1 else next(iter(parts.values()))


def _is_raster(location: str) -> bool:
    try:
        read_header(location)
    except SourceError:
        return False
    return True


def _read_datasets(
    datasets: Sequence[Path], name: str, settings: ReferenceSettings, prefer_polygons: bool
) -> dict[str, gpd.GeoDataFrame]:
    """Return the features of each selected layer."""
    first, suffix = datasets[0], datasets[0].suffix.lower()
    if any(dataset.suffix.lower() in (*TABLE_SUFFIXES, *PARQUET_SUFFIXES) for dataset in datasets):
        # A README often accompanies the data.
        first, *others = [dataset for dataset in datasets if dataset.suffix.lower() != ".txt"] or datasets
        if others:
            raise ReferenceDataError(
                f"{name} contains {format_list(path.name for path in datasets)}. Extract the plots."
            )
        return {
            name: (_read_parquet if first.suffix.lower() in PARQUET_SUFFIXES else read_points)(first, name, settings)
        }
    if not (layers := [layer for layer in list_layers(datasets, name) if layer.geometry_type]):
        return {name: read_points(first, name, settings)}
    if suffix in (".kml", ".kmz") and len(datasets) == 1 and not settings.layer:
        # GDAL reads each KML Folder element as a layer, and users group plots by them.
        frames = [read_layer(layer, name, settings.encoding).assign(folder=layer.name) for layer in layers]
        return {name: pd.concat(frames).set_axis(pd.RangeIndex(1, sum(map(len, frames)) + 1))}
    layers = select_layers(layers, name, settings.layer, settings.layer_column, prefer_polygons)
    part_names = [layer.name for layer in layers]
    if len(set(part_names)) < len(layers):
        part_names = get_part_names([f"{layer.dataset.with_suffix('')}/{layer.name}.layer" for layer in layers])
    return {key: read_layer(layer, name, settings.encoding) for key, layer in zip(part_names, layers, strict=True)}


def _read_parquet(file: Path, name: str, settings: ReferenceSettings) -> gpd.GeoDataFrame:
    try:
        features = gpd.read_parquet(file)
    except ValueError, OSError:
        # Without GeoParquet metadata, it is a table of coordinates.
        return read_points(file, name, settings)
    features = features.reset_index(drop=not any(features.index.names))
    columns = [features.geometry.name, *features.select_dtypes("geometry").columns.drop(features.geometry.name)]
    selected = max(columns, key=lambda column: shapely.get_dimensions(features[column].to_numpy()).max(initial=-1))
    selected = columns[0] if settings.radius else selected
    attributes = pd.DataFrame(features.drop(columns=[*columns, "geometry"], errors="ignore"))
    features = gpd.GeoDataFrame(attributes, geometry=features[selected].rename("geometry"))
    if len(columns) > 1:
        features.attrs["notes"] = [f"Of the geometry columns {format_list(columns)}, '{selected}' is used."]
    return features.set_axis(pd.RangeIndex(1, len(features) + 1))


def _assign_crs(features: gpd.GeoDataFrame, crs: str | None, override_crs: bool, name: str) -> gpd.GeoDataFrame:
    """Set `crs`. Without `override_crs`, it only replaces a CRS that is missing or that the coordinates contradict."""
    out_of_range = (np.abs(features.bounds.to_numpy()) > [360, 90, 360, 90]).any(axis=1)
    # A GeoPackage without a CRS declares an "undefined" one.
    has_crs = not (features.crs is None or features.crs.is_engineering or features.crs.name.startswith("Undefined"))
    if crs and (override_crs or not has_crs or (features.crs.is_geographic and out_of_range.any())):
        features = features.set_crs(crs, allow_override=True)
    elif not has_crs:
        raise ReferenceDataError(f"{name} has no CRS. Set it, such as crs: EPSG:32633.")
    if features.crs.is_geographic and out_of_range.any():
        first = out_of_range.argmax()
        x, y = features.bounds.iloc[first, :2]
        could_be_swapped = abs(x) <= 90 and abs(y) <= 180
        hint = "Are longitude and latitude swapped?" if could_be_swapped else "Correct it, or set the file's `crs`."
        raise ReferenceDataError(
            f"{name} is read as degrees, but feature {features.index[first]} lies at x {x:.10g}, y {y:.10g}. {hint}"
        )
    return features
