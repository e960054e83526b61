"""lidR as the reference implementation. `python -m tests.features.lidar.lidr` regenerates the expected tables."""

import os
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from testkit.paths import R_PREFIX
from tests.features.lidar.clouds import SOUTH, WEST, compute_slope_elevation, make_forest_points, write_point_cloud
from tests.support import skip_or_fail

TEST_DIRECTORY = Path(__file__).parent
CASES = {
    # Few points to a cell, so that many metrics are undefined.
    "heights": (lambda: make_forest_points(7, 6, density=4, terrain=None), 1, "raw"),
    "elevations": (
        lambda: make_forest_points(24, 24, density=3, seed=1, terrain=_compute_rolling_elevation),
        4,
        "normalize",
    ),
}


def _compute_rolling_elevation(x, y):
    return compute_slope_elevation(x, y) + 0.004 * (x - WEST - 10) ** 2 - 0.005 * (y - SOUTH - 15) ** 2


def run_lidr(cloud, table, resolution, mode):
    if not (R_PREFIX / "bin/Rscript").exists():
        skip_or_fail("lidR: see benchmarks/install-peers.sh")
    command = [R_PREFIX / "bin/Rscript", TEST_DIRECTORY / "lidr.R", cloud, table, str(resolution), mode]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PROJ_DATA": f"{R_PREFIX}/share/proj"})
    return table


def align_with_lidr(dataset, table):
    """Return the bands of `dataset` and lidR's `table` as tables with the same cells and columns."""
    expected = pd.read_csv(table, dtype=float).set_index(["y", "x"])
    assert len(expected) == dataset.n.count()
    return dataset.to_dataframe().loc[expected.index, expected.columns].astype(float), expected


def exclude_edge_cells(table, metres):
    y, x = (table.index.get_level_values(axis) for axis in "yx")
    return table[(x >= x.min() + metres) & (x <= x.max() - metres) & (y >= y.min() + metres) & (y <= y.max() - metres)]


if __name__ == "__main__":
    for name, (points, resolution, mode) in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            cloud = write_point_cloud(f"{directory}/cloud.las", points(), version="1.2")
            run_lidr(cloud, TEST_DIRECTORY / f"expected/{name}.csv", resolution, mode)
