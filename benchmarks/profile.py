"""Morphological profiles beside scikit-image."""

from functools import partial

import numpy as np
import rioxarray
from skimage.morphology import dilation, disk, erosion, reconstruction

import quadrat
from benchmarks.harness import Comparison, time_calls
from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_array

RADII = (2, 4, 6, 8, 10)
TARGET = 6


def read_landsat_band(size):
    """Read Landsat's near infrared over Lanjarón, mirrored to `size` x `size` pixels."""
    band = rioxarray.open_rasterio(SHARED_DATA_DIRECTORY / "lanjaron_corine/sat.tif", masked=True)[3].values.astype(
        np.float32
    )
    band = np.nan_to_num(band, nan=np.nanmedian(band))
    return np.pad(band, ((0, size), (0, size)), mode="symmetric")[:size, :size].copy()


def run_scikit_image(image):
    openings = [reconstruction(erosion(image, disk(radius)), image) for radius in RADII]
    closings = [reconstruction(dilation(image, disk(radius)), image, method="erosion") for radius in RADII]
    return openings + closings


def compare_at_size(size):
    image = read_landsat_band(size)
    ours = time_calls(partial(quadrat.morphological_profile, make_array(image), RADII), repeats=3)
    theirs = time_calls(partial(run_scikit_image, image), repeats=1)
    np.testing.assert_array_equal(ours.result.to_dataarray(), theirs.result)
    work = f"Morphological profile, 10 layers, {size} x {size} px"
    return Comparison(work, "scikit-image", theirs.best, ours.best, TARGET, "every pixel equal", ours.first)


def run():
    return [compare_at_size(size) for size in (300, 1000, 2200)]
