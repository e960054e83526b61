"""The peer of stac_study.py: a study from STAC Items to a map, with odc-stac, xarray and scikit-learn.

It masks clouds with a 60 m buffer, computes monthly medians and three indices once, and keeps them in memory. For each
of 50 stratified half splits of the plots, it fits and scores a default random forest. The map is the majority vote of
these forests, with their agreement. Every step uses all cores.

Usage: python benchmarks/stac_study_script.py ITEMS.json PLOTS.gpkg OUTPUT_DIRECTORY BAND...
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas as gpd
import numpy as np
import odc.stac
import pystac
import xarray as xr
from odc.geo.xr import wrap_xr
from rasterio.features import rasterize
from scipy.ndimage import binary_dilation
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedShuffleSplit

CLOUD_CLASSES, FILL_CLASSES = [3, 8, 9, 10], [0, 1]
BUFFER_DISK = np.hypot(*np.ogrid[-6:7, -6:7]) <= 6
INDEX_BANDS = {"ndvi": ("nir", "red"), "ndmi": ("nir", "swir16"), "nbr": ("nir", "swir22")}
SPLIT_COUNT = 50
CHUNK_PIXELS = 2**15


def compute_features(items_path, bands):
    """Return the (row, column, feature) monthly medians and indices, and their grid."""
    items = pystac.ItemCollection.from_file(items_path)
    grid = odc.stac.output_geobox(list(odc.stac.parse_items(items)), resolution=10)
    scenes = odc.stac.load(items, [*bands, "scl"], geobox=grid, groupby="solar_day", chunks={"x": 1024, "y": 1024})
    clouds = scenes.scl.isin(CLOUD_CLASSES)
    clouds.data = clouds.data.map_overlap(binary_dilation, (0, 6, 6), "none", structure=BUFFER_DISK[None], dtype=bool)
    values = scenes[list(bands)]
    clear = values.astype("float32").where((values > 0) & ~clouds & ~scenes.scl.isin(FILL_CLASSES))
    monthly = (clear.resample(time="MS").median() * np.float32(0.0001) - np.float32(0.1)).compute()
    for name, (first, second) in INDEX_BANDS.items():
        monthly[name] = (monthly[first] - monthly[second]) / (monthly[first] + monthly[second])
    features = monthly.to_dataarray().transpose("y", "x", ...)
    return xr.where(np.isfinite(features), features, np.nan).values.reshape(*grid.shape, -1), grid


def fit_forests(features, grid, plots):
    """Return a forest and its macro F1 for each split. The forests handle missing values themselves."""
    labels = plots["cover"].astype("category").cat.codes.to_numpy()
    shapes = zip(plots.geometry, plots.index, strict=True)
    plot_raster = rasterize(shapes, grid.shape, fill=-1, transform=grid.transform, dtype="int32")
    samples, sample_plots = features[plot_raster >= 0], plot_raster[plot_raster >= 0]
    sample_labels = labels[sample_plots]

    def fit_forest(split):
        is_train = np.isin(sample_plots, split[0])
        forest = RandomForestClassifier(random_state=0).fit(samples[is_train], sample_labels[is_train])
        return forest, f1_score(sample_labels[~is_train], forest.predict(samples[~is_train]), average="macro")

    splits = StratifiedShuffleSplit(SPLIT_COUNT, train_size=0.5, random_state=0).split(labels, labels)
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return zip(*pool.map(fit_forest, splits), strict=True)


def predict_map(features, forests):
    """Return each pixel's majority class code, from 1, and the percentage of `forests` that predict it."""

    def predict_chunk(pixels):
        votes = np.zeros((len(pixels), forests[0].n_classes_), np.uint8)
        for forest in forests:
            votes[np.arange(len(pixels)), forest.predict(pixels)] += 1
        return np.array([votes.argmax(axis=1) + 1, votes.max(axis=1) / len(forests) * 100], np.uint8)

    pixels = features.reshape(-1, features.shape[-1])
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        chunks = pool.map(predict_chunk, np.array_split(pixels, 2 * (len(pixels) // CHUNK_PIXELS // 2 + 1)))
        return np.concatenate(list(chunks), axis=1).reshape(2, *features.shape[:2])


def run_step(name, function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    print(f"{name}: done in {time.perf_counter() - start:.1f} s", file=sys.stderr)
    return result


def main(items_path, plots_path, output_directory, *bands):
    features, grid = run_step("Composite", compute_features, items_path, bands)
    forests, scores = run_step("Fit", fit_forests, features, grid, gpd.read_file(plots_path))
    maps = run_step("Vote", predict_map, features, forests)
    for name, raster in zip(("map.tif", "agreement.tif"), maps, strict=True):
        wrap_xr(raster, grid).odc.write_cog(Path(output_directory, name))
    Path(output_directory, "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
