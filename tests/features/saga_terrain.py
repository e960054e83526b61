"""A synthetic landscape and SAGA 8.5's indices of it. To regenerate them: python -m tests.features.saga_terrain"""

import tempfile
from pathlib import Path

import numpy as np

from testkit.rasters import make_grid, write_raster
from testkit.saga import read_saga, run_saga

EXPECTED_PATH = Path(__file__).parent / "expected" / "saga_terrain.npz"
GRID = make_grid(40, 46, resolution=25)
LATITUDE, DAY = 52, "2021-06-21"


def make_terrain():
    """A gentle valley beside a steep hill, with a level lake, a pit and a hole."""
    row, col = np.indices(GRID.shape, dtype=float)
    valley = 0.03 * (col - 28 - 4 * np.sin(row / 6)) ** 2 + 0.3 * row
    hill = 120 * np.exp(-((row - 14) ** 2 + (col - 10) ** 2) / 40)
    heights = np.maximum(300 + valley + hill + 0.4 * np.sin(1.7 * row + col) * np.cos(0.9 * col), 302.5)
    heights[30, 12] -= 6
    heights[24:27, 36:40] = np.nan
    return heights.round(3).astype(np.float32)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        dem = write_raster(directory / "dem.tif", np.nan_to_num(make_terrain(), nan=-99999), GRID, nodata=-99999)
        run_saga(dem, directory, LATITUDE, DAY)
        np.savez_compressed(EXPECTED_PATH, **read_saga(directory))
