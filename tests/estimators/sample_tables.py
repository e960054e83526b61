"""Synthetic samples for the tests of classifiers and selection."""

import geopandas as gpd
import numpy as np
import shapely

from quadrat.estimators import fit_model
from quadrat.evaluation.selection import select_columns
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.recipe.selection import SelectionSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sampling.table import FeatureColumn, FeatureTable, SampleIndex
from quadrat.targets.classification import ClassificationTarget
from testkit.rasters import make_grid

FAST_CLASSIFIER_PARAMS = {
    "catboost": {"iterations": 21},
    "random_forest": {"n_estimators": 11},
    "extra_trees": {"n_estimators": 11},
}


def make_classifier_settings(name, **params):
    return validate_settings(
        ClassifierSettings, {"name": name, "params": FAST_CLASSIFIER_PARAMS.get(name, {}) | params}
    )


def fit_classifier(settings, values, labels, weights=None, n_classes=None, seed=0):
    weights = np.ones(len(labels)) if weights is None else weights
    return fit_model(settings, values, labels, weights, n_classes or int(labels.max()) + 1, seed)


def make_blobs(n_rows, n_columns=6, n_classes=4, seed=0, noise=1.0):
    """Return values and labels. The class means do not depend on `seed`, so each seed draws new rows."""
    means = np.random.default_rng(99).normal(size=(n_columns, n_classes))
    labels = (np.arange(n_rows) % n_classes).astype(np.uint8)
    scatter = np.random.default_rng(seed).normal(size=(n_columns, n_rows)) * noise * (1 + labels / n_classes)
    return (means[:, labels] + scatter).astype(np.float32), labels


def make_square_plots(n_plots, side=1, n_classes=3, corner=(500_000, 5_800_000)):
    """Return the rows of well-separated square plots, with the classes in rotation."""
    pitch = side + 30
    grid = make_grid(pitch * (n_plots // 20 + 1), pitch * 20, corner=corner)
    origins = np.stack(np.divmod(np.arange(n_plots), 20), axis=1) * pitch
    pixel = (origins[:, None] + np.argwhere(np.ones((side, side)))).reshape(-1, 2)
    x, y = corner[0] + origins[:, 1] * 10, corner[1] - origins[:, 0] * 10
    ids, labels = np.arange(n_plots).astype(str), (np.arange(n_plots) % n_classes).astype(np.uint8)
    classes = tuple(f"class {index}" for index in range(n_classes))
    plots = gpd.GeoDataFrame(
        {"id": ids, "label": np.take(classes, labels), "group": ids, "held_out": False},
        geometry=shapely.box(x, y - side * 10, x + side * 10, y),
        crs=str(grid.crs),
    )
    plot = np.repeat(np.arange(n_plots, dtype=np.int32), side * side)
    return SampleIndex(
        ClassificationTarget(classes, labels[plot]), plots, grid, plot, np.ones(len(plot)), pixel, "rows"
    )


def build_samples_from_rows(rows, values, columns=None):
    columns = tuple(columns or (FeatureColumn("image", f"b{index}") for index in range(len(values))))
    return FeatureTable(rows, columns, np.array(values, np.float32), tuple(column.name for column in columns))


def make_signal_and_noise_samples(rows, n_noise, seed=0, strength=2.5):
    """Return one informative band per class in layer `signal`, then noise correlated within plots in layer `noise`."""
    rng, n_signal = np.random.default_rng(seed), len(rows.classes)
    count = n_signal + n_noise
    values = rng.normal(size=(count, len(rows.plots)))[:, rows.plot]
    values += 0.3 * rng.normal(size=values.shape)
    values[:n_signal] += strength * (rows.target.y == np.arange(n_signal)[:, None])
    columns = [FeatureColumn("signal" if index < n_signal else "noise", f"b{index}") for index in range(count)]
    return build_samples_from_rows(rows, values, columns)


def make_selection_settings(method, **options):
    return validate_settings(SelectionSettings, {"of": "all", "method": method} | options)


def run_selection(settings, samples, train=None, name="lda", candidates=None, seed=0):
    train = np.arange(len(samples.rows.plot)) if train is None else train
    candidates = candidates or {"all": range(len(samples.columns))}
    return select_columns(settings, samples, candidates, train, make_classifier_settings(name), 0, seed)
