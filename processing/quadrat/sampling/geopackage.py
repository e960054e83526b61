"""Writing of GeoPackages that are reproducible byte for byte."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from quadrat.core.errors import StoreError
from quadrat.sampling.reference.geometries import reproject_for_geopackage

FIXED_TIMESTAMP = "2000-01-01T00:00:00.000Z"
MAX_GEOPACKAGE_COLUMNS = 1998
"""SQLite's limit of 2,000, minus the feature id and the geometry."""

_config_lock = threading.Lock()


@contextmanager
def _use_fixed_timestamp() -> Iterator[None]:
    """Override the time of writing that GDAL stores in a GeoPackage. The option is process-wide."""
    with _config_lock:
        previous_value = pyogrio.get_gdal_config_option("OGR_CURRENT_DATE")
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": FIXED_TIMESTAMP})
        try:
            yield
        finally:
            pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": previous_value})


def choose_layer_options(features: gpd.GeoDataFrame) -> dict[str, str]:
    """Rename the id or geometry column if `features` has its name: GDAL would use that one, and reorder the rows."""
    default_names = {"FID": "fid", "GEOMETRY_NAME": "geom"}
    return {key: f"gpkg_{name}" for key, name in default_names.items() if name in map(str.lower, features.columns)}


@_use_fixed_timestamp()
def write_geopackage(features: gpd.GeoDataFrame, file: Path) -> None:
    """Add the features to a layer named after the file."""
    try:
        pyogrio.write_dataframe(
            reproject_for_geopackage(features),
            file,
            layer=file.stem,
            append=file.exists(),
            # Version 1.2 opens without a warning in older QGIS.
            dataset_options={} if file.exists() else {"VERSION": "1.2"},
            layer_options={} if file.exists() else choose_layer_options(features),
        )
    except (DataSourceError, DataLayerError) as error:
        raise StoreError(f"Cannot write {file}: {str(error)[-200:]}. Check the disk's free space.") from None
