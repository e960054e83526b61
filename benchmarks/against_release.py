"""Startup, ingest and LiDAR beside the released version, each as a fresh process with an empty cache."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.commands import QUADRAT, Usage, create_temp_directory, measure_command, run_quadrat
from benchmarks.harness import Comparison, scale_count
from benchmarks.inputs import get_point_cloud
from benchmarks.release import RELEASE_ENVIRONMENT, install_release
from benchmarks.wide import CUBE, SMALL, TEXTURE

PEER = "the release"
POINT_COUNT, WARMUP_POINT_COUNT = scale_count(50_000_000, minimum=50_000), 50_000
SAMPLE_SIZE = 256

type Job = Callable[[Path, bool], Usage]
"""Takes an empty directory, and whether to run the released version."""


def run() -> Iterator[Comparison]:
    yield compare_imports()
    yield compare_export(f"features: texture, {SMALL.side}² px", SMALL.get_scene(), TEXTURE, target=1, repeat_count=3)
    yield compare_ingest(CUBE.get_scene("striped"))
    yield compare_lidar(POINT_COUNT)


def compare_imports() -> Comparison:
    def import_modules(directory: Path, released: bool) -> Usage:
        python, environment = (install_release() / "python", RELEASE_ENVIRONMENT) if released else (sys.executable, {})
        return measure_command(python, "-c", "from quadrat import run", env=environment)

    return _compare_jobs("`from quadrat import run`", import_modules, target=2, repeat_count=4)


def compare_ingest(path: Path) -> Comparison:
    def ingest_cube(directory: Path, released: bool) -> Usage:
        executable, environment = (install_release() / "quadrat", RELEASE_ENVIRONMENT) if released else (QUADRAT, {})
        options = "--catalog", directory / "catalog", "--collection", "flights", "--date", "2022-06-01"
        return measure_command(executable, "ingest", path, *options, env=environment)

    return _compare_jobs(f"ingest: {CUBE.side:,}² px, {CUBE.bands} bands", ingest_cube, target=3, repeat_count=1)


def compare_lidar(point_count: int) -> Comparison:
    feature = {"op": "lidar", "of": "image"}
    compare_export("kernel compilation", get_point_cloud(WARMUP_POINT_COUNT), feature, target=0, repeat_count=1)
    work = f"features: LiDAR, {point_count:,} points"
    return compare_export(work, get_point_cloud(point_count), feature, target=2, repeat_count=1)


def compare_export(work: str, path: Path, feature: dict, target: float, repeat_count: int) -> Comparison:
    def export_feature(directory: Path, released: bool) -> Usage:
        recipe = {"sources": {"image": {"path": path}}, "features": {"result": feature}}
        return run_quadrat(directory, "features", recipe, "result", "--to", directory / "result.tif", released=released)

    return _compare_jobs(work, export_feature, target, repeat_count)


def _compare_jobs(work: str, job: Job, target: float, repeat_count: int) -> Comparison:
    """Alternate the versions, and compare their shortest times and the GeoTIFFs that they write."""
    usages, samples = {True: [], False: []}, {}
    for released in (True, False) * repeat_count:
        with create_temp_directory() as directory:
            usages[released].append(job(directory, released))
            paths = [path for path in directory.rglob("*.tif") if ".quadrat" not in path.parts]
            samples[released] = list(map(_read_sample, paths))
    peer, ours = (min(usages[released], key=lambda usage: usage.seconds) for released in (True, False))
    remarks = [_compare_samples(*pair) for pair in zip(samples[True], samples[False], strict=True)]
    remarks.append(f"processor time {peer.cpu_seconds:.1f} s against {ours.cpu_seconds:.1f} s")
    remarks.append(f"{peer.peak_gigabytes:.2f} GB against {ours.peak_gigabytes:.2f} GB")
    return Comparison(work, PEER, peer.seconds, ours.seconds, target, "; ".join(remarks))


def _read_sample(path: Path) -> np.ndarray:
    """Return all bands of a window that crosses block borders."""
    with rasterio.open(path) as raster:
        return raster.read(window=tuple((side // 3, min(side // 3 + SAMPLE_SIZE, side)) for side in raster.shape))


def _compare_samples(expected: np.ndarray, actual: np.ndarray) -> str:
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    return f"{actual.size:,} sampled values are equal within 1e-5"
