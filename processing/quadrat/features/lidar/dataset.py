"""The lidar feature as a Python function."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from pydantic import Field

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_GRID_PIXELS
from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.features.context import FeatureContext
from quadrat.features.lidar.layer import build_lidar_layer
from quadrat.raster.arrays import ENCODING, convert_layer_to_dataset
from quadrat.raster.grid import Window
from quadrat.raster.layer import Layer
from quadrat.recipe.base import Location, OneOrMany
from quadrat.recipe.lidar import LidarSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sources.files.paths import find_files
from quadrat.sources.point_cloud import open_point_cloud
from quadrat.storage.store import open_store

MAX_IN_MEMORY_BYTES = 2**30
LAZY_CHUNK_SIZE = 2048

Path = str | os.PathLike[str]


class _LidarMetricsArguments(LidarSettings):
    paths: OneOrMany[Location] = Field(min_length=1)
    resolution: Annotated[float, Field(ge=0.01)]
    crs: str | None


@use_process_settings()
def lidar_metrics(
    paths: Path | Iterable[Path],
    resolution: float = 1.0,
    metrics: str | Sequence[str] | None = None,
    *,
    crs: object = None,
    normalize: bool | Literal["auto"] = "auto",
    remove_outliers: bool = True,
    max_density: int | None = None,
    ground_threshold: float = 0.15,
    crown_threshold: float = 2.0,
    echo_radius: float = 1.0,
) -> xr.Dataset:
    """Rasterise LAS or LAZ tiles to per-cell metrics.

    Args:
        paths: Files, directories, globs or URIs.
        resolution: The cell size in metres.
        metrics: Band names, or the sets "standard" (lidR's 56), "shape", "wetland" and "all". Default: every band
            whose fields the files have, including `dtm` and `dsm`.
        crs: Overrides the CRS of the files. If neither has one, the result has no CRS.
        normalize: Whether to subtract the terrain from z. "auto" does, unless the ground points are already at 0.
        remove_outliers: Whether to drop isolated points far above or below the others.
        max_density: The maximum number of points to retain per square metre.
        ground_threshold: The height in metres below which `n_below_ground_threshold` counts returns.
        crown_threshold: The height in metres above which a return is from a tree.
        echo_radius: The radius in metres of the echo ratio's sphere and cylinder.

    Returns:
        One variable for each metric. Heights are metres above the ground, whatever the files' units.
        `attrs["notes"]` lists omitted metrics. A result over 1 GiB is lazy, and backed by a temporary directory.

    Example:
        >>> list(quadrat.lidar_metrics("cloud.laz", resolution=2, metrics=["chm", "zq95"]))
        ['chm', 'zq95']
    """
    arguments = validate_settings(
        _LidarMetricsArguments,
        {
            "of": "cloud",
            "paths": paths if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else list(paths),
            "resolution": resolution,
            "metrics": metrics,
            "crs": None if crs is None else str(crs),
            "normalize": normalize,
            "remove_outliers": remove_outliers,
            "max_density": max_density,
            "ground_threshold": ground_threshold,
            "crown_threshold": crown_threshold,
            "echo_radius": echo_radius,
        },
    )
    cloud = open_point_cloud("cloud", find_files(arguments.paths), arguments.crs, allow_local_crs=True)
    grid = cloud.build_grid(arguments.resolution)
    if (cell_count := grid.height * grid.width) > MAX_GRID_PIXELS:
        raise LimitError(f"The files span {cell_count:,} cells; the limit is {MAX_GRID_PIXELS:,}. Pass fewer files.")

    directory = _TemporaryDirectory()
    stored = build_lidar_layer(
        arguments,
        FeatureContext("lidar", grid, Workspace(open_store(directory.name), ThreadRunner()), {"cloud": cloud}),
    )
    layer = stored.layer_with_hidden_bands if metrics is None else stored
    if grid.crs.proj.is_engineering:
        layer = replace(layer, grid=GeoBox(grid.shape, grid.transform, None))
    fits_in_memory = 4 * cell_count * len(layer.bands) <= MAX_IN_MEMORY_BYTES
    dataset = convert_layer_to_dataset(layer) if fits_in_memory else _create_lazy_dataset(layer, directory)
    # `terrain` needs the unit if the CRS is in feet.
    for model in {"dtm", "dsm", "chm"}.intersection(dataset):
        dataset[model].attrs["units"] = "m"
    # A single string, so that the Dataset can be saved as netCDF or GeoTIFF.
    return dataset.drop_attrs(deep=False).assign_attrs(notes=" ".join(layer.notes))


class _TemporaryDirectory:
    """A directory that is deleted when this object is garbage-collected."""

    def __init__(self) -> None:
        self.name = tempfile.mkdtemp(prefix="quadrat-")
        weakref.finalize(self, shutil.rmtree, self.name, ignore_errors=True)


def _read_chunk(layer: Layer, band: int, _directory: _TemporaryDirectory, block_info: dict) -> np.ndarray:
    """Read one Dask chunk. The task graph's reference to `_directory` keeps the stored blocks from deletion."""
    (top, bottom), (left, right) = block_info[None]["array-location"]
    return layer.read(Window(top, left, bottom - top, right - left), [band])[0]


def _create_lazy_dataset(layer: Layer, directory: _TemporaryDirectory) -> xr.Dataset:
    import dask.array

    chunks = dask.array.core.normalize_chunks(LAZY_CHUNK_SIZE, tuple(layer.grid.shape))
    variables = {
        name: xr.Variable(
            layer.grid.dimensions,
            dask.array.map_blocks(
                partial(_read_chunk, layer, band, directory),
                chunks=chunks,
                meta=np.empty((0, 0), np.float32),
                name=f"{name}-{uuid.uuid4()}",
            ),
            encoding=ENCODING,
        )
        for band, name in enumerate(layer.band_names)
    }
    return xr.Dataset(variables, xr_coords(layer.grid))
