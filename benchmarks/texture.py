"""GLCM texture beside Orfeo ToolBox."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rasterio

import quadrat
from benchmarks.harness import Comparison, time_calls
from benchmarks.profile import read_landsat_band
from testkit.rasters import make_array, write_raster
from testkit.texture_reference import quantise_values

LEVELS = 64
TARGETS = {3: 100, 21: 300}
OTB_BANDS = {"second_moment": 1, "entropy": 2, "homogeneity": 4, "contrast": 5}
"""The OTB measures that are defined as ours, except that its entropy is in bits."""


def run_otb(source, target, window):
    radius = window // 2
    parameters = {"xrad": radius, "yrad": radius, "xoff": 1, "yoff": 1, "min": 0, "max": LEVELS - 1, "nbbin": LEVELS}
    command = ["otbcli_HaralickTextureExtraction", "-in", source, "-out", target, "-texture", "simple"]
    command += [text for name, value in parameters.items() for text in (f"-parameters.{name}", str(value))]
    subprocess.run(command, check=True, capture_output=True)


def compute_max_difference(band, window, otb_file):
    """Return the maximum difference relative to each measure's maximum. OTB's pairs are always symmetric."""
    ours = quadrat.texture(band, window, list(OTB_BANDS), symmetric=True).to_dataarray().values
    with rasterio.open(otb_file) as dataset:
        theirs = dataset.read(list(OTB_BANDS.values()))
    theirs[1] *= np.log(2)
    return (abs(ours - theirs) / ours.max(axis=(1, 2), keepdims=True)).max()


def compare_texture(size, window):
    values = read_landsat_band(size)
    band = make_array(values)
    ours = time_calls(partial(quadrat.texture, band, window), repeats=9)
    with tempfile.TemporaryDirectory() as directory:
        grey = quantise_values(values, *np.percentile(values.astype(float), [1, 99]), LEVELS).astype(np.uint8)
        source, target = write_raster(Path(directory, "grey.tif"), grey), Path(directory, "texture.tif")
        theirs = time_calls(partial(run_otb, source, target, window), repeats=1)
        difference = compute_max_difference(band, window, target)
    assert difference < 1e-5, difference
    work = f"GLCM, 8 measures, {window} x {window}, {size} x {size} px"
    agreement = f"with symmetric pairs, the 4 shared measures differ by at most {difference:.0e} of their range"
    return Comparison(work, "Orfeo ToolBox", theirs.best, ours.best, TARGETS[window], agreement, ours.first)


def run():
    return [compare_texture(size, window) for size in (300, 1000) for window in TARGETS]
