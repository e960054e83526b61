"""The table of `quadrat stats`: a reference file's features and columns, with zonal statistics added."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import geopandas as gpd
import pandas as pd

from quadrat.core.errors import LimitError, RecipeError
from quadrat.execution.runner import Workspace
from quadrat.raster.layer import Layer
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.geopackage import MAX_GEOPACKAGE_COLUMNS, choose_layer_options
from quadrat.sampling.reading import count_bands
from quadrat.sampling.reference import read_features
from quadrat.sampling.reference.geometries import reproject_for_geopackage
from quadrat.sampling.reference.plots import build_plot_geometries
from quadrat.sampling.zonal import build_polygon_table
from quadrat.storage.spreadsheet import write_csv
from quadrat.storage.store import open_parent_store

SUFFIXES = (".csv", ".gpkg", ".parquet")


def write_polygon_statistics(
    reference: ReferenceSettings,
    layers: Sequence[Layer],
    masks: Mapping[str, Layer],
    statistics: Sequence[str],
    file: str | Path,
    workspace: Workspace,
) -> None:
    """Write every feature in the file's order, measured after `radius` and `buffer`, to a local file or to S3."""
    validate_table_suffix(file)
    features = read_features(reference)
    shapes, _ = build_plot_geometries(features, reference)
    write_statistics(features, shapes, layers, masks, statistics, file, workspace, reference.weighting)


def write_statistics(
    features: gpd.GeoDataFrame,
    shapes: gpd.GeoSeries,
    layers: Sequence[Layer],
    masks: Mapping[str, Layer],
    statistics: Sequence[str],
    file: str | Path,
    workspace: Workspace,
    weighting: str = "centre",
) -> None:
    """Write `features` with the statistics in `shapes`, which has the same index."""
    (store, name), suffix = open_parent_store(file), validate_table_suffix(file)
    _validate_column_count(suffix, features.shape[1] - 1 + count_bands(layers) * len(set(statistics) - {"shares"}))
    statistics_table = build_polygon_table(shapes, layers, masks, statistics, workspace, weighting)
    # The reference may be an earlier output of this function, whose statistics are replaced.
    attributes = features.drop(columns=["geometry", *statistics_table.columns], errors="ignore")
    table = pd.concat([attributes, statistics_table], axis=1).reset_index(drop=True)
    _validate_column_count(suffix, table.shape[1])
    if suffix == ".csv":
        store.write(name, write_csv(table))
    else:
        with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
            temp_path = Path(directory, f"statistics{suffix}")
            _write_with_geometry(gpd.GeoDataFrame(table, geometry=features.geometry.values), temp_path, Path(name).stem)
            store.upload(name, temp_path)


def validate_table_suffix(file: str | Path) -> str:
    """Return the suffix of `file`, or raise if no table format has it."""
    if (suffix := Path(open_parent_store(file)[1]).suffix.lower()) not in SUFFIXES:
        raise RecipeError(f"Cannot write a table to {file}. End its name with .csv, .gpkg or .parquet.")
    return suffix


def _write_with_geometry(table: gpd.GeoDataFrame, file: Path, layer: str) -> None:
    if file.suffix == ".parquet":
        table.to_parquet(file)
    else:
        reproject_for_geopackage(table).to_file(file, layer=layer, layer_options=choose_layer_options(table))


def _validate_column_count(suffix: str, column_count: int) -> None:
    if suffix == ".gpkg" and column_count > MAX_GEOPACKAGE_COLUMNS:
        raise LimitError(
            f"The table has {column_count:,} columns, and a GeoPackage holds {MAX_GEOPACKAGE_COLUMNS:,}. "
            "Write .parquet or .csv."
        )
