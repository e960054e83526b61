"""LiDAR metrics beside lidR, from a file on disk to rasters in memory, on one core.

Both sides read the same file and compute the same 56 bands at 1 m; R's start-up is not counted. Our side also
looks for outliers and writes the points and the bands through a temporary store. In the last row of each cloud both
sides start from elevations and subtract a triangulated terrain, but lidR still computes only its 56 bands.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import rioxarray

import quadrat
from benchmarks.harness import Comparison, time_calls
from quadrat.raster.blocks import get_or_load_block
from testkit.paths import R_PREFIX, SHARED_DATA_DIRECTORY

TARGET = 50
CLOUDS = {
    "mountain forest": ("chablais_lidar/las_chablais3.laz", None),
    "farmland": ("lidar_clouds/las_with_several_extra_byte_bloc.laz", 600_000),
}


def time_quadrat(file, **options):
    def run_uncached():
        get_or_load_block.cache_clear()
        return quadrat.lidar_metrics(file, 1.0, **options)

    return time_calls(run_uncached)


def check_agreement(dataset, raster):
    theirs = rioxarray.open_rasterio(raster, masked=True)
    expected = theirs.reindex(x=dataset.x, y=dataset.y, method="nearest", tolerance=0.01).values
    actual = dataset[list(theirs.long_name)].to_dataarray().values
    equal = np.isclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=True)[:, dataset.n.notnull()]
    assert equal.mean() > 0.9999
    return f"{(~equal).sum():,} of {equal.size:,} values differ by more than 1e-5"


def compare_cloud(name, file, max_points, directory):
    cloud, raw = laspy.read(SHARED_DATA_DIRECTORY / file), directory / "raw.laz"
    cloud.points = cloud.points[:max_points]
    # lidR cannot write back the extra bytes of this file.
    cloud.remove_extra_dims(list(cloud.point_format.extra_dimension_names))
    cloud.header.vlrs.extract("ExtraBytesVlr")
    cloud.write(raw)
    script, environment = Path(__file__).with_suffix(".R"), os.environ | {"PROJ_DATA": str(R_PREFIX / "share/proj")}
    subprocess.run([R_PREFIX / "bin/Rscript", script, raw, directory], check=True, capture_output=True, env=environment)
    lidr = pd.read_csv(directory / "seconds.csv").iloc[0]

    points, rows = f"{len(cloud.points):,} points of {name}", []
    for extension in ("las", "laz"):
        timing = time_quadrat(directory / f"heights.{extension}", metrics="standard")
        agreement_summary = check_agreement(timing.result, directory / "metrics.tif")
        work, theirs = (
            f"LiDAR, 56 standard metrics, {points}, {extension.upper()}",
            lidr[f"read_{extension}"] + lidr.metrics,
        )
        rows.append(
            Comparison(work, "lidR", theirs, timing.best, TARGET if max_points else 1, agreement_summary, timing.first)
        )
    timing, theirs = time_quadrat(raw), lidr.read_raw + lidr.normalize + lidr.metrics
    work = f"LiDAR, terrain and all {len(timing.result)} bands, {points}, LAZ"
    return [*rows, Comparison(work, "lidR (56 bands)", theirs, timing.best, 1, "see docs/lidar.md", timing.first)]


def run():
    rows = []
    for name, (file, max_points) in CLOUDS.items():
        with tempfile.TemporaryDirectory() as directory:
            rows += compare_cloud(name, file, max_points, Path(directory))
    return rows
