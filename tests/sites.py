"""A small synthetic site that runs in a second or two, and helpers to inspect a run's outputs."""

import json
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely

from quadrat.storage.store import open_store
from testkit.rasters import make_grid, write_raster

GRID = make_grid(200, 280)
LABELS = ("forest", "meadow", "water")
TRUE_CLASSES = (np.add.outer(np.arange(200) // 40, np.arange(280) // 40) % 3).astype(np.uint8)


def write_small_site(directory, **changes):
    """Write a checkerboard of three classes with a plot in each square, and return the recipe's path."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    write_image(directory / "image.tif")
    write_plots(directory / "plots.gpkg")
    recipe = {
        "name": "site",
        "sources": {"img": {"path": "image.tif"}},
        "reference": {"path": "plots.gpkg", "label": "cover"},
        "features": {"tex": {"op": "texture", "of": "img.nir", "window": 5, "measures": ["mean", "entropy"]}},
        "scenarios": {"raw": ["img"], "textured": ["img", "tex"]},
        "classifiers": ["lda"],
        # The label audit would take half of each run.
        "validation": {"repeats": 4, "audit": False},
    }
    (directory / "recipe.yaml").write_text(json.dumps(recipe | changes, indent=1))
    return directory / "recipe.yaml"


def write_regression_site(directory, **changes):
    """Write the small site with plots whose `height` is 50 times their NIR plus noise. Return the recipe's path."""
    recipe = {
        "reference": {"path": "heights.gpkg", "target": "height"},
        "features": {},
        "scenarios": {"red": ["img.red"], "both": ["img"]},
        "classifiers": ["ensemble"],
        "validation": {"repeats": 4},
    }
    path, rng = write_small_site(directory, **recipe | changes), np.random.default_rng(1)
    rows, cols = np.mgrid[10:200:20, 10:280:20].reshape(2, -1)
    heights = 50 * read_map_band(path.parent / "image.tif", 2)[rows, cols] + rng.normal(0, 1, len(rows))
    plots = {"id": [f"site-{index}" for index in range(len(rows))], "height": heights.astype(float)}
    plots["height"][-1] = np.nan
    squares = shapely.buffer(shapely.points(*GRID.transform * (cols + 0.5, rows + 0.5)), 4, cap_style="square")
    gpd.GeoDataFrame(plots, geometry=squares, crs=str(GRID.crs)).to_file(path.parent / "heights.gpkg")
    return path


def read_map_band(file, band):
    with rasterio.open(file) as raster:
        return raster.read(band)


def write_image(file, seed=0):
    spectra = np.array([[0.03, 0.06, 0.03], [0.30, 0.40, 0.20]])
    values = spectra[:, TRUE_CLASSES] + np.random.default_rng(seed).normal(
        0, [[[0.02]], [[0.05]]], (2, *TRUE_CLASSES.shape)
    )
    values[:, :6, :9] = np.nan
    write_raster(file, values.astype(np.float32), GRID, ["red", "nir"], nodata=np.nan, tiled=True)


def write_plots(file, labels=LABELS):
    centres = [(row, col) for row in range(20, 200, 40) for col in range(20, 280, 40)]
    circles = [shapely.Point(GRID.transform * (col, row)).buffer(45) for row, col in centres]
    covers = [labels[TRUE_CLASSES[centre]] for centre in centres]
    gpd.GeoDataFrame({"cover": covers}, geometry=circles, crs=str(GRID.crs)).to_file(file)


def read_map(run, name="map.tif"):
    with rasterio.MemoryFile(open_store(str(run)).read(name)) as file, file.open() as raster:
        return raster.read(1)


def assert_latest_is_complete(runs):
    """Assert that every asset of the run in latest.json is readable, and return that run's store."""
    runs = open_store(runs)
    latest = runs.read_json("latest.json")
    run = runs.get_child(latest["run"])
    assert all(run.read(asset["href"].removeprefix("./")) for asset in run.read_json("item.json")["assets"].values())
    assert runs.read_json(latest["accuracy"])["results"]
    assert read_map(runs.uri, latest["map"]).any()
    assert any(latest["run"] in link["href"] for link in runs.read_json("collection.json")["links"])
    return run


def get_modification_times(store):
    return {entry.path: entry.modified for entry in open_store(store).list_entries()}


def run_quadrat_command(*arguments, **options):
    command = [sys.executable, "-m", "quadrat_flows", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
