"""A stratified random sample of a published map's pixels."""

import tempfile
from functools import partial
from itertools import batched
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from quadrat.core.errors import LimitError, RecipeError, StoreError
from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_CHECK_POINTS
from quadrat.execution.runner import Runner
from quadrat.inference.published_map import TILE_SIZE, PublishedMap, validate_outside_run
from quadrat.raster.grid import Window, list_tiles
from quadrat.raster.pixel_area import compute_pixel_area_units
from quadrat.raster.tiles import MAP_NODATA
from quadrat.sampling.geopackage import write_geopackage
from quadrat.statistics.areas import allocate_sample, compute_stratified_sample_size
from quadrat.storage.spreadsheet import write_csv
from quadrat.storage.store import Store, open_parent_store

DEFAULT_PRECISION = 0.04
DEFAULT_MIN_POINTS_PER_CLASS = 50
MIN_POINTS_PER_CLASS = 2
# Plots are purer than the mapped area, so their accuracy is clipped to this range.
EXPECTED_ACCURACY_RANGE = (0.5, 0.9)
TILE_BATCH_SIZE = 1024


def format_run_tag(run: PublishedMap) -> str:
    """Return the tag that links a sample to `run`. Its prefix stops a spreadsheet from parsing the id as a number."""
    return f"run-{run.id}"


def plan_sample(
    run: PublishedMap, size: int | None = None, precision: float | None = None, minimum: int | None = None
) -> np.ndarray:
    """Return the point count of each class: `size` in total, or enough for overall accuracy +- `precision`."""
    if size and precision:
        raise RecipeError("Give --size or --precision, not both: each determines the other.")
    pixels, hectares = (np.array([entry[key] for entry in run.classes]) for key in ("pixels", "hectares"))
    if not pixels.any():
        raise RecipeError(f"The map of {run.run.uri} is empty, so there is nothing to sample.")
    if size:
        affordable_minimum = min(DEFAULT_MIN_POINTS_PER_CLASS, size // int(np.count_nonzero(pixels)))
        min_counts = np.minimum(minimum or max(affordable_minimum, MIN_POINTS_PER_CLASS), pixels)
        if min_counts.sum() > size:
            raise RecipeError(
                f"--size {size} cannot give each class {min_counts.max()} points. Ask for {min_counts.sum():,}."
            )
    else:
        required_size = compute_stratified_sample_size(
            hectares, _get_expected_accuracy(run), precision or DEFAULT_PRECISION
        )
        proportional_counts = np.ceil(required_size * hectares / hectares.sum()).clip(
            minimum or DEFAULT_MIN_POINTS_PER_CLASS
        )
        min_counts = np.minimum(proportional_counts, pixels).astype(np.int64)
        size = int(min_counts.sum())
    if size > MAX_CHECK_POINTS:
        raise LimitError(f"The sample would have {size:,} points; the limit is {MAX_CHECK_POINTS:,}. Ask for less.")
    return allocate_sample(size, hectares, min_counts, pixels)


def draw_sample(run: PublishedMap, counts: np.ndarray, seed: int, runner: Runner) -> gpd.GeoDataFrame:
    """Draw `counts` pixel centres per class, in random order. Inclusion probability is proportional to pixel area."""
    windows, sample = list_tiles(run.grid, TILE_SIZE), np.zeros((4, 0))
    for batch in batched(windows, TILE_BATCH_SIZE, strict=False):
        tile_samples = runner.map("Draw the sample", partial(_draw_in_tile, run, counts, seed), batch)
        sample = np.concatenate([sample, *tile_samples], axis=1)
        sample = sample[:, _select_smallest_keys(sample[0], sample[1], counts)]
    classes, rows, cols = np.random.default_rng(seed).permutation(sample[1:], axis=1).astype(np.int64)
    table = {
        "point": np.arange(1, len(rows) + 1),
        "reference": pd.array([None] * len(rows), "string"),
        "mapped": np.array(run.labels)[classes],
        "pixel": [f"r{row}c{col}" for row, col in zip(rows, cols, strict=True)],
        "run": format_run_tag(run),
    }
    return gpd.GeoDataFrame(
        table, geometry=gpd.points_from_xy(*(run.grid.transform * (cols + 0.5, rows + 0.5)), crs=run.grid.crs.proj)
    )


def resolve_output_file(location: str, suffixes: tuple[str, ...]) -> tuple[Store, str]:
    """Return the store and file name of `location`, which must have one of `suffixes` and be outside any run."""
    store, name = open_parent_store(location)
    if not name.lower().endswith(suffixes):
        raise RecipeError(f"Cannot write {location}. End its name with one of {format_list(suffixes)}.")
    validate_outside_run(store)
    return store, name


def resolve_sample_path(location: str) -> tuple[Store, str]:
    store, name = resolve_output_file(location, (".gpkg", ".csv"))
    if store.exists(name):
        raise StoreError(f"{location} exists already, and may hold labels. Give another name, or delete it first.")
    return store, name


def write_sample(points: gpd.GeoDataFrame, store: Store, name: str) -> None:
    if name.lower().endswith(".csv"):
        degrees = points.geometry.to_crs("EPSG:4326")
        table = points.drop(columns="geometry").assign(longitude=degrees.x.round(8), latitude=degrees.y.round(8))
        store.write(name, write_csv(table))
        return
    with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
        write_geopackage(points, temp_path := Path(directory, f"{Path(name).stem}.gpkg"))
        store.upload(name, temp_path)


def _get_expected_accuracy(run: PublishedMap) -> np.ndarray:
    """Return each class's user's accuracy. An unscored class, as all are in a prediction, gets the lower bound."""
    results = {(result["scenario"], result["classifier"]): result for result in run.run.accuracy["results"]}
    scores = results[run.run.scenario, run.run.classifier]["per_class"] if results else {}
    users_accuracies = [scores[label]["users_accuracy"]["mean"] if label in scores else None for label in run.labels]
    return np.clip([accuracy or 0 for accuracy in users_accuracies], *EXPECTED_ACCURACY_RANGE)


def _draw_in_tile(run: PublishedMap, counts: np.ndarray, seed: int, window: Window) -> np.ndarray:
    """Return rows of key, class, row and column. Keys are exponential variates divided by the pixel's area."""
    classes = run.read_class_indices(window)[0]
    rows, cols = np.nonzero(classes != MAP_NODATA)
    if not len(rows):
        return np.zeros((4, 0))
    rng, classes = np.random.default_rng([seed, window.row, window.col]), classes[rows, cols]
    keys = rng.standard_exponential(len(rows)) / compute_pixel_area_units(run.grid, window)[rows, cols]
    selected = _select_smallest_keys(keys, classes, counts)
    return np.array([keys[selected], classes[selected], rows[selected] + window.row, cols[selected] + window.col])


def _select_smallest_keys(keys: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the indices of the `counts[c]` smallest `keys` of each class `c`."""
    indices_by_class = (np.flatnonzero(classes == index) for index in range(len(counts)))
    return np.concatenate(
        [
            indices if len(indices) <= count else np.sort(indices[np.argpartition(keys[indices], count)[:count]])
            for indices, count in zip(indices_by_class, counts, strict=True)
        ]
    )
