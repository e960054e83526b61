"""Time series: `scenarios: auto` with the default classifier, beside a random forest on the dated bands.

The two tables of sample series become dated files with one pixel for each sample, in random order. They are split as
their published scores were: a random 80% of the samples train. lem_cbers is split in halves by field.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from scipy import ndimage

from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.scoring import METRICS, score_baseline, score_run
from benchmarks.accuracy.sites import DEFAULT_REPEATS, build_site_recipe
from benchmarks.commands import create_temp_directory
from testkit.paths import SHARED_DATA_DIRECTORY
from testkit.rasters import make_grid, write_raster

PUBLISHED_SCORES = {"rondonia_s2": "0.939 (TempCNN)", "matogrosso_modis": "0.978 (LightTAE)"}
"""Overall accuracies from the sits book. Each is the best of 40 or 50 tuning trials on the data that score it."""
CLOUD_RADII = {"lem_cbers": None, "lem_cbers_masked_pixels": 0, "lem_cbers_masked_clouds": 12}
"""The standard deviation in pixels of the Gaussian filter that shapes each date's mask. None masks nothing."""
MASKED_FRACTION = 0.35


def write_sample_series(name: str, directory: Path) -> dict[str, Any]:
    """Write a table of sample series as files and points, and return a recipe's `sources` and `reference`.

    Every sample gets the dates of the first, since those of matogrosso_modis are from several years.
    """
    table = pd.read_parquet(SHARED_DATA_DIRECTORY / name / "series.parquet").sort_values(["id", "date"])
    band_names, sample_count = list(table.columns[5:]), table["id"].nunique()
    dates, side = table["date"][: len(table) // sample_count], int(np.ceil(np.sqrt(sample_count)))
    grid, pixel_indices = make_grid(side, side), np.random.default_rng(0).permutation(sample_count)
    cube = np.full((side * side, len(dates), len(band_names)), np.nan, np.float32)
    cube[pixel_indices] = table[band_names].to_numpy().reshape(sample_count, len(dates), -1)
    for index, day in enumerate(dates):
        write_raster(directory / f"image_{day}.tif", cube[:, index].T.reshape(-1, side, side), grid, band_names)
    points = gpd.points_from_xy(*(grid.transform * (pixel_indices % side + 0.5, pixel_indices // side + 0.5)))
    labels = table["label"].to_numpy()[:: len(dates)]
    gpd.GeoDataFrame({"label": labels}, geometry=points, crs=str(grid.crs)).to_file(directory / "samples.gpkg")
    return {
        "sources": {"series": {"path": str(directory / "image_*.tif"), "per": "date"}},
        "reference": {"path": str(directory / "samples.gpkg"), "label": "label"},
    }


def write_masked_series(cloud_radius: float, seed: int, directory: Path) -> dict[str, Any]:
    """Write lem_cbers with MASKED_FRACTION of each date set to nodata, and return a recipe's `sources`."""
    rng = np.random.default_rng(seed)
    for file in sorted(SHARED_DATA_DIRECTORY.glob("lem_cbers/cbers_*.tif")):
        with rasterio.open(file) as source, rasterio.open(directory / file.name, "w", **source.profile) as target:
            noise = ndimage.gaussian_filter(rng.normal(size=source.shape), cloud_radius)
            target.write(np.where(noise < np.quantile(noise, MASKED_FRACTION), int(source.nodata), source.read()))
            target.descriptions = source.descriptions
    return {"sources": {"image1": {"path": str(directory / "cbers_*.tif"), "per": "date"}}}


def build_recipe(site: str, seed: int, options: AccuracyOptions, directory: Path) -> dict[str, Any]:
    if site in PUBLISHED_SCORES:
        validation = {"train": 0.8, "repeats": options.repeats or DEFAULT_REPEATS, "seed": seed, "audit": False}
        return write_sample_series(site, directory) | {"name": site, "validation": validation, "map": False}
    recipe, cloud_radius = build_site_recipe("lem_cbers", seed, options), CLOUD_RADII[site]
    return recipe if cloud_radius is None else recipe | write_masked_series(cloud_radius, seed, directory)


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    for site in options.select_sites([*PUBLISHED_SCORES, *CLOUD_RADII]):
        metric, scores = "overall_accuracy" if site in PUBLISHED_SCORES else "macro_f1", []
        for seed in options.seeds:
            with create_temp_directory() as directory:
                recipe = build_recipe(site, seed, options, directory)
                auto_scores = score_run(recipe | {"scenarios": "auto"}, options.workers)
                scores.append([score_baseline(recipe, options.workers), auto_scores])
        forest, auto = np.mean(scores, axis=0)[:, list(METRICS).index(metric)]
        yield {
            "site": site,
            "metric": METRICS[metric],
            "forest": f"{forest:.3f}",
            "auto": f"{auto:.4f}",
            "published": PUBLISHED_SCORES.get(site, ""),
        }
