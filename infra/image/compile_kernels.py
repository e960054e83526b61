"""Run every kernel on a small generated site to populate numba's cache. Fail if a kernel is not compiled."""

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import laspy
import numpy as np
import pyproj
import xarray as xr
from numba.core.dispatcher import Dispatcher
from odc.geo.xr import xr_coords

import quadrat
from quadrat.estimators import count_votes, fit_model
from quadrat.estimators.regression.log_link import LogLink
from quadrat.estimators.regression.members import RegressionTable, fit_kernel_member
from quadrat.raster.grid import Window
from quadrat.raster.stored_cog.overviews import downsample_pixels
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.scaffold.demo import create_demo
from quadrat.scaffold.demo.landscape import GRID

FAST_OVERRIDES = {"validation": {"repeats": 2, "max_pixels": 1500, "audit": False}, "grid.resolution": 10}
FEATURE_OVERRIDES = {
    "sources.air.resampling": "average",
    "sources.als": {"path": "cloud.laz"},
    "features": {
        "mnf": {"op": "mnf", "of": "air", "components": 2},
        "tex": {"op": "texture", "of": "air.nir", "window": [3, 9], "offset": [[1, 1], [0, 1]]},
        "context": {"op": "focal", "of": "air.nir", "adaptive": True},
        "emp": {"op": "profile", "of": "air.nir", "radii": [2]},
        "canopy": {"op": "lidar", "of": "als"},
        "relief": {"op": "terrain", "of": "canopy.dtm"},
    },
    "scenarios": {"all": ["air", "s2", "mnf", "tex", "context", "emp", "canopy", "relief"]},
}
CLASSIFIER_OVERRIDES = {
    "classifiers": ["ensemble", "catboost", "random_forest", "maximum_likelihood"],
    "scenarios": {"few": ["air"]},
    "selection": {"kept": {"of": "few", "method": "importance", "splits": 2}},
    "map": {"probabilities": True},
}


def write_cloud(file: Path) -> None:
    rng, box = np.random.default_rng(0), GRID.boundingbox
    x, y = rng.uniform(box.left, box.right, 150_000), rng.uniform(box.bottom, box.top, 150_000)
    is_ground = rng.random(len(x)) < 0.3
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.add_crs(pyproj.CRS(str(GRID.crs)))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y = x, y
    cloud.z = 100 + 30 * np.sin(x / 200) + np.where(is_ground, 0, rng.uniform(0, 20, len(x)))
    cloud.classification = np.where(is_ground, 2, 1)
    cloud.intensity = rng.integers(1, 900, len(x))
    cloud.return_number = cloud.number_of_returns = np.ones(len(x), np.uint8)
    cloud.write(file)


def run_temporal_features() -> None:
    values = np.random.default_rng(0).random((12, *GRID.shape), np.float32)
    coords = {"time": np.datetime64("2022-01-01", "ns") + np.arange(12) * np.timedelta64(30, "D"), **xr_coords(GRID)}
    quadrat.temporal_metrics(quadrat.interpolate(xr.DataArray(values, coords, ("time", *GRID.dimensions)), "whittaker"))


def run_series_smoothing() -> None:
    coords = {"time": np.datetime64("2022-01-01", "ns") + np.arange(7) * np.timedelta64(30, "D"), **xr_coords(GRID)}
    quadrat.savgol(xr.DataArray(np.zeros((7, *GRID.shape), np.float32), coords, ("time", *GRID.dimensions)))


def run_overview_downsampling() -> None:
    downsample_pixels(np.zeros((1, 2, 2), np.uint8), Window(0, 0, 1, 1), (1, 1), (2, 2), 0, use_mode=True)


def run_vote_counting() -> None:
    """Count votes as a map without probabilities does. Both runs of the demo compute probabilities."""
    values, labels = np.random.default_rng(0).random((2, 20), np.float32), np.arange(20, dtype=np.uint8) % 2
    model = fit_model(ClassifierSettings(name="lda"), values, labels, np.ones(20), n_classes=2, seed=0)
    count_votes([model], [[0, 1]], values)


def run_regression() -> None:
    values = np.random.default_rng(0).random((2, 40), np.float32)
    table = RegressionTable(values, values[0].astype(float), np.ones(40), np.arange(40), is_reduced=False)
    fit_kernel_member(table, LogLink(1), 10, np.random.default_rng(0))


def list_uncompiled_kernels() -> list[str]:
    uncompiled = set()
    for module_info in pkgutil.walk_packages(quadrat.__path__, "quadrat."):
        # It has no kernel, and needs the embeddings extra.
        if module_info.name == "quadrat.features.embedding.encoder":
            continue
        for value in vars(importlib.import_module(module_info.name)).values():
            if isinstance(value, Dispatcher) and not value.signatures and value.targetoptions.get("inline") != "always":
                uncompiled.add(f"{value.py_func.__module__}.{value.__name__}")
    return sorted(uncompiled)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        recipe = create_demo(Path(directory))
        write_cloud(Path(directory, "cloud.laz"))
        quadrat.run(recipe, changes=FAST_OVERRIDES | FEATURE_OVERRIDES | {"classifiers": ["lda"]})
        quadrat.run(recipe, changes=FAST_OVERRIDES | CLASSIFIER_OVERRIDES | {"objects": {"segment": "air"}})
    run_temporal_features()
    run_series_smoothing()
    run_vote_counting()
    run_regression()
    run_overview_downsampling()
    if uncompiled := list_uncompiled_kernels():
        sys.exit(f"This script does not reach {', '.join(uncompiled)}. Add a step that does.")
