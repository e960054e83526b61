"""Segmentation beside Orfeo ToolBox's LargeScaleMeanShift, from a GeoTIFF to a GeoTIFF of as many segments."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from scipy import ndimage

from benchmarks.harness import Comparison, time_calls
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.sampling.segmentation import fit_segmentation, segment_layer
from quadrat.storage.store import open_store
from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_layer, write_raster

SIZE = 1000
OFFSET = 700
TARGET = 5


def run_otb(source, target):
    """Run with OTB's default radii and minimum size."""
    command = ["otbcli_LargeScaleMeanShift", "-in", source, "-mode", "raster", "-mode.raster.out", target, "uint32"]
    subprocess.run(command, check=True, capture_output=True, cwd=target.parent)


def run_ours(source, target, mean_pixels):
    with rasterio.open(source) as dataset, tempfile.TemporaryDirectory() as directory:
        layer = make_layer(dataset.read(), grid=GeoBox.from_rio(dataset))
        workspace = Workspace(open_store(directory), ThreadRunner(1))
        model = fit_segmentation(layer, mean_pixels, workspace.runner)
        block, index = segment_layer(layer, model, workspace).read().astype(np.uint32)
        write_raster(target, block << 20 | index, layer.grid)


def measure_segments(values, file):
    """Return the segment count, and the fraction of the bands' variance that the segments' means explain."""
    with rasterio.open(file) as dataset:
        ids, labels = np.unique(dataset.read(1), return_inverse=True)
    residuals = [band - ndimage.mean(band, labels, np.arange(len(ids)))[labels] for band in values]
    return len(ids), 1 - np.var(residuals, axis=(1, 2)).sum() / values.var(axis=(1, 2)).sum()


def run():
    window = np.s_[OFFSET : OFFSET + SIZE, OFFSET : OFFSET + SIZE]
    with rasterio.open(SHARED_DATA_DIRECTORY / "potsdam_aerial/aerial.tif") as dataset:
        values, grid = dataset.read()[:, *window], GeoBox.from_rio(dataset)[window]
    with tempfile.TemporaryDirectory() as directory:
        source = write_raster(Path(directory, "aerial.tif"), values, grid)
        their_file, our_file = Path(directory, "otb.tif"), Path(directory, "ours.tif")
        theirs = time_calls(partial(run_otb, source, their_file), repeats=1)
        their_count, their_fraction = measure_segments(values, their_file)
        ours = time_calls(partial(run_ours, source, our_file, SIZE**2 / their_count), repeats=3)
        our_count, our_fraction = measure_segments(values, our_file)
    assert abs(our_count / their_count - 1) < 0.1, (our_count, their_count)
    agreement = (
        f"{our_count:,} segments explain {our_fraction:.1%} of the variance, and the peer's {their_count:,} "
        f"explain {their_fraction:.1%}"
    )
    work = f"segmentation, 4 bands, {SIZE} x {SIZE} px"
    return [Comparison(work, "Orfeo ToolBox", theirs.best, ours.best, TARGET, agreement, ours.first)]
