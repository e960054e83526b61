"""The wetland study's nine terrain indices beside SAGA, each from a GeoTIFF to files."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rioxarray

import quadrat
from benchmarks.harness import Comparison, time_calls
from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_grid, write_raster
from testkit.saga import WETLAND_INDICES, read_saga, run_saga

TARGET = 2
LATITUDE = 37


def run_quadrat(file, directory):
    indices = quadrat.terrain(rioxarray.open_rasterio(file, masked=True).load(), WETLAND_INDICES, latitude=LATITUDE)
    write_raster(directory / "indices.tif", indices.to_dataarray().values, indices.odc.geobox, WETLAND_INDICES)
    return indices


def compare_terrain(heights):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        file = write_raster(directory / "dem.tif", heights, make_grid(*heights.shape, resolution=25))
        ours = time_calls(partial(run_quadrat, file, directory), repeats=3)
        theirs = time_calls(partial(run_saga, file, directory, LATITUDE, names=WETLAND_INDICES), repeats=1)
        expected = read_saga(directory, WETLAND_INDICES)
    min_correlation = min(
        np.corrcoef(ours.result[name].values.ravel(), expected[name].ravel())[0, 1] for name in WETLAND_INDICES
    )
    assert min_correlation > 0.97, min_correlation
    work = f"Nine terrain indices, {heights.shape[0]} x {heights.shape[1]} px"
    return Comparison(
        work, "SAGA", theirs.best, ours.best, TARGET, f"least correlation {min_correlation:.3f}", ours.first
    )


def run():
    """Compare on the Lanjarón terrain model: a corner, its full extent, and mirrored to span several blocks."""
    heights = rioxarray.open_rasterio(SHARED_DATA_DIRECTORY / "lanjaron_corine/mdt.tif").values[0]
    return [
        compare_terrain(part)
        for part in (heights[-200:, :200], heights, np.pad(heights, ((0, 500), (0, 771)), "reflect"))
    ]
