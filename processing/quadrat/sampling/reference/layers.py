"""The layers of vector datasets: listing, selection and reading."""

import fnmatch
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from quadrat.core.errors import LimitError, ReferenceDataError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.core.limits import MAX_REFERENCE_FEATURES
from quadrat.sampling.reference.columns import find_matching_column
from quadrat.sampling.reference.truncation import validate_complete, validate_mif_count


class UnreadableDatasetError(ReferenceDataError):
    """No vector driver of GDAL reads the file."""


class VectorLayer(NamedTuple):
    dataset: Path
    name: str
    columns: dict[str, str]
    """The dtype of each column, by name."""
    geometry_type: str | None


@contextmanager
def translate_gdal_errors(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # Measures are unused, and invalid geometry is repaired later.
            warnings.filterwarnings("ignore", "Measured|Non closed ring|.*winding order|Several features with id")
            yield
    except UnicodeError, LookupError:
        raise ReferenceDataError(f"Cannot decode the text in {name}. Set its encoding, such as cp1250.") from None
    except DataSourceError, DataLayerError:
        raise UnreadableDatasetError(
            f"Cannot read {name}: it is damaged, or in no vector, table or raster format that GDAL reads."
        ) from None


def list_layers(datasets: Sequence[Path], name: str) -> list[VectorLayer]:
    """Return the non-empty layers, including tables without geometry."""
    layers = []
    for dataset in datasets:
        for file in sorted(dataset.iterdir()) if dataset.is_dir() else [dataset]:
            validate_complete(file, name)
        with translate_gdal_errors(name):
            for layer_name, geometry_type in pyogrio.list_layers(dataset):
                info = pyogrio.read_info(dataset, layer_name, force_feature_count=True)
                validate_feature_count(info["features"], name)
                if dataset.suffix.lower() == ".mif":
                    validate_mif_count(dataset, info["features"], name)
                if info["features"]:
                    columns = dict(zip(info["fields"], info["dtypes"], strict=True))
                    layers.append(VectorLayer(dataset, layer_name, columns, geometry_type))
    if not layers:
        raise ReferenceDataError(f"{name} holds no features. Check that the edits were saved.")
    return layers


def select_layers(
    layers: list[VectorLayer], name: str, pattern: str | None, column: str | None, prefer_polygons: bool = False
) -> list[VectorLayer]:
    """Return the layer named `pattern` or all that match it as a glob, or else the only layer with `column`."""
    names = [layer.name for layer in layers]
    if pattern:
        is_glob = pattern not in names and any(character in pattern for character in "*?")
        if is_glob and (matches := [layer for layer in layers if fnmatch.fnmatch(layer.name.lower(), pattern.lower())]):
            return matches
        if (match := find_matching_column(names, pattern)) is None:
            raise ReferenceDataError(f"{name} has no layer '{pattern}'. {format_suggestion(pattern, names)}")
        layers = [layer for layer in layers if layer.name == match]
    elif column and len(layers) > 1:
        columns = [column for layer in layers for column in layer.columns]
        layers = [layer for layer in layers if find_matching_column(layer.columns, column)]
        if not layers:
            raise ReferenceDataError(f"{name} has no column '{column}'. {format_suggestion(column, columns)}")
    elif prefer_polygons:
        layers = [layer for layer in layers if "Polygon" in (layer.geometry_type or "")] or layers
    if len(layers) > 1:
        hint = "Add |layername=NAME to its path." if prefer_polygons else 'Choose one with `layer`, or all with "*".'
        raise ReferenceDataError(f"{name} has several layers ({format_list(layer.name for layer in layers)}). {hint}")
    return layers


def read_layer(layer: VectorLayer, name: str, encoding: str | None) -> gpd.GeoDataFrame:
    with translate_gdal_errors(name):
        features = pyogrio.read_dataframe(
            layer.dataset, layer.name, encoding=encoding, force_2d=True, fid_as_index=True, on_invalid="fix"
        )
    # One empty cell would otherwise turn a column of integers into floats.
    nullable = [key for key, dtype in layer.columns.items() if dtype.startswith("int") and features[key].hasnans]
    return features.astype(dict.fromkeys(nullable, "Int64")).rename_axis(None)


def validate_feature_count(count: int, name: str) -> None:
    if count > MAX_REFERENCE_FEATURES:
        raise LimitError(f"{name} has {count:,} features; the limit is {MAX_REFERENCE_FEATURES:,}. Clip it first.")
