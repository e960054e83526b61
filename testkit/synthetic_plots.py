"""Synthetic feature tables with a known ground truth."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.table import FeatureColumn, FeatureTable, SampleIndex
from quadrat.targets.classification import ClassificationTarget
from quadrat.targets.regression import RegressionTarget

GRID = GeoBox((100_000, 100_000), Affine(1, 0, 500_000, 0, -1, 5_800_000), "EPSG:32633")


def make_rows(labels, sizes=1, corners=None, groups=None, held_out=False, unit="pixel") -> SampleIndex:
    """Make plots of `sizes` pixels that fill squares from their (row, column) `corners`, far apart by default."""
    labels = np.asarray(labels)
    count = len(labels)
    sizes = np.broadcast_to(sizes, count)
    sides = np.ceil(np.sqrt(sizes)).astype(int)
    corners = np.column_stack(np.divmod(np.arange(count), 330)) * 300 if corners is None else np.asarray(corners)
    west, north = GRID.transform * (corners[:, 1], corners[:, 0])
    ids = np.arange(count).astype(str)
    classes = tuple(f"class {index}" for index in range(labels.max() + 1))
    plots = gpd.GeoDataFrame(
        {
            "id": ids,
            "label": np.array(classes)[labels],
            "group": ids if groups is None else np.asarray(groups).astype(str),
            "held_out": held_out,
        },
        geometry=shapely.box(west, north - sides, west + sides, north),
        crs=str(GRID.crs),
    )
    plot = np.repeat(np.arange(count, dtype=np.int32), sizes if unit == "pixel" else 1)
    index_in_plot = np.arange(len(plot)) - np.searchsorted(plot, plot)
    pixel = corners[plot] + np.column_stack(np.divmod(index_in_plot, sides[plot])) if unit == "pixel" else None
    key = compute_digest(labels, sizes, corners, groups, held_out, unit)
    target = ClassificationTarget(classes, labels[plot].astype(np.uint8))
    return SampleIndex(target, plots, GRID, plot, np.ones(len(plot)), pixel, key)


def make_regression_rows(values, sizes=1, **layout) -> SampleIndex:
    """Make one plot for each of `values`. The other arguments are those of `make_rows`."""
    values = np.asarray(values, float)
    rows = make_rows(np.zeros(len(values), int), sizes, **layout)
    target = RegressionTarget.from_plot_values("height", values).take_rows(rows.plot)
    plots = rows.plots.assign(label=values.astype(str))
    return replace(rows, target=target, plots=plots, key=compute_digest(rows.key, values))


def make_samples(rows: SampleIndex, values) -> FeatureTable:
    """Make a feature table from `values`, which has shape (column, row)."""
    values = np.asarray(values, np.float32)
    columns = tuple(FeatureColumn("image", f"b{index}") for index in range(len(values)))
    return FeatureTable(rows, columns, values, tuple(compute_digest(column) for column in values))


def make_class_signal(rows: SampleIndex, rng, strength: float, pixel_noise: float = 0.5) -> np.ndarray:
    """Make one column per class, raised by `strength` in that class, plus plot noise (std 1) and pixel noise."""
    count = len(rows.classes)
    plot_noise = rng.normal(size=(count, len(rows.plots)))[:, rows.plot]
    return strength * np.eye(count)[:, rows.target.y] + plot_noise + pixel_noise * rng.normal(size=plot_noise.shape)


def make_recipe(scenarios, validation=None, **settings) -> Recipe:
    """Make a fast recipe for `run_experiment`: linear discriminants, and no label audit."""
    site = {"name": "synthetic", "sources": {"image": "image.tif"}, "scenarios": dict.fromkeys(scenarios, "image")}
    defaults = {"classifiers": "lda", "validation": {"audit": False} | (validation or {})}
    return Recipe.model_validate(site | defaults | settings)
