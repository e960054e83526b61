"""MNF beside Spectral Python."""

from functools import partial

import numpy as np
import rasterio
import spectral

import quadrat
from benchmarks.harness import Comparison, time_calls
from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_array
from testkit.spectral_reference import compute_max_difference, compute_reference_mnf

COMPONENTS = 30
TARGET = 3


def read_aviris_cube(size):
    """Read Indian Pines, mirrored to `size` x `size` pixels."""
    with rasterio.open(SHARED_DATA_DIRECTORY / "indian_pines/aviris.tif") as dataset:
        cube = dataset.read(out_dtype=np.float32)
    return np.pad(cube, ((0, 0), *[(0, size - side) for side in cube.shape[1:]]), mode="symmetric")


def run_spectral_python(image):
    """Run its standard steps. Its noise estimate uses one neighbour where ours uses two, so it does no more work."""
    return spectral.mnf(spectral.calc_stats(image), spectral.noise_from_diffs(image)).reduce(image, num=COMPONENTS)


def compare_at_size(size):
    cube = read_aviris_cube(size)
    ours = time_calls(partial(quadrat.mnf, make_array(cube), COMPONENTS))
    theirs = time_calls(partial(run_spectral_python, np.ascontiguousarray(np.moveaxis(cube, 0, -1))), repeats=3)
    difference = compute_max_difference(ours.result.to_dataarray(), compute_reference_mnf(cube, COMPONENTS)[1])
    assert difference < 1e-4, difference
    work = f"MNF, {len(cube)} bands to {COMPONENTS}, {size} x {size} px"
    agreement = f"given the same noise estimate, components differ by at most {difference:.0e} standard deviations"
    return Comparison(work, "Spectral Python", theirs.best, ours.best, TARGET, agreement, ours.first)


def run():
    return [compare_at_size(size) for size in (145, 512, 900)]
