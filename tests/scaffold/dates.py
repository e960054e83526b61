"""The small site on dates that are green, bare or cloudy."""

import numpy as np

from testkit.rasters import write_raster
from tests.sites import GRID, TRUE_CLASSES

VEGETATION_SPECTRUM, BARE_SOIL_SPECTRUM, CLOUD_SPECTRUM = [0.04, 0.04, 0.35], [0.11, 0.19, 0.28], [0.35, 0.35, 0.45]


def write_dated_image(file, surface, scale=1):
    values = np.reshape(BARE_SOIL_SPECTRUM if surface == "bare" else VEGETATION_SPECTRUM, (3, 1, 1)) * (
        1 + TRUE_CLASSES / 10
    )
    if surface in ("cloudy", "overcast"):
        values[:, : 80 if surface == "cloudy" else None] = np.reshape(CLOUD_SPECTRUM, (3, 1, 1))
    values += np.random.default_rng(0).normal(0, 0.003, values.shape)
    write_raster(file, (values * scale).astype("float32"), GRID, ["blue", "red", "nir"])
