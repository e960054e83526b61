"""The small site in later years."""

import numpy as np

from quadrat.storage.store import open_store
from testkit.rasters import write_raster
from tests.sites import GRID, TRUE_CLASSES, write_small_site

SPECTRA = np.array([[0.03, 0.08, 0.04], [0.30, 0.45, 0.05]])
FELLED_MASK = np.zeros(TRUE_CLASSES.shape, bool)
FELLED_MASK[40:80, 80:120] = True
"""A square of forest, with its plot, that becomes meadow."""
CLASSES_AFTER_FELLING = np.where(FELLED_MASK, 1, TRUE_CLASSES)
FAST_RECIPE_OVERRIDES = {"features": {}, "scenarios": None, "validation": {"repeats": 3, "audit": False}}


def write_monitored_site(directory, **changes):
    recipe = write_small_site(directory, **{"monitor": True} | FAST_RECIPE_OVERRIDES | changes)
    write_annual_image(directory, TRUE_CLASSES, seed=0)
    return recipe


def write_annual_image(directory, cover, seed, brightness=1.0, grid=GRID, name="image.tif"):
    """Write an image whose spatial texture is the same every year, and whose sensor noise depends on `seed`."""
    shape = (2, *cover.shape)
    reflectance = SPECTRA[:, cover] + np.random.default_rng(99).normal(0, 0.012, shape)
    values = brightness * reflectance + np.random.default_rng(seed).normal(0, 0.004, shape)
    write_raster(directory / name, values.astype(np.float32), grid, ["red", "nir"], nodata=np.nan, tiled=True)


def read_change_summary(directory):
    return open_store(str(directory)).read_json("change.json")
