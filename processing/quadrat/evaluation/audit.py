"""The label audit: polygons whose out-of-fold predictions disagree with their labels."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
from numpy.typing import NDArray

from quadrat.estimators import FittedClassifier
from quadrat.estimators.extra_trees import fit_extra_trees
from quadrat.estimators.fitting import fill_missing
from quadrat.evaluation.splits import Split, make_inner_folds
from quadrat.sampling.table import FeatureTable, SampleIndex

_TREE_COUNT = 40
_FOLDS, _REPEATS = 5, 2
_MAX_PIXELS_PER_PLOT = 15
_MAX_TRAINING_ROWS = 3000


def make_audit_splits(rows: SampleIndex, support_radius: int, seed: int) -> list[Split]:
    """Return folds over a few pixels of each polygon, since the audit ranks polygons."""
    rng = np.random.default_rng(seed)
    per_plot = np.clip(2 * _MAX_TRAINING_ROWS // len(rows.plots), 3, _MAX_PIXELS_PER_PLOT)
    shuffled = np.lexsort((rng.random(len(rows.plot)), rows.plot))
    row_indices = np.sort(shuffled[np.arange(len(shuffled)) - np.searchsorted(rows.plot, rows.plot) < per_plot])
    return [
        split._replace(train=_subsample_training_rows(split.train, rows.target.y, rng))
        for split in make_inner_folds(rows, row_indices, support_radius, folds=_FOLDS, repeats=_REPEATS, seed=seed)
    ]


def predict_out_of_fold_probabilities(
    samples: FeatureTable, columns: Sequence[int], split: Split, seed: int
) -> NDArray[np.float32]:
    """Return the test rows' probabilities, shaped (class, row), from extra trees with equal weight per polygon."""
    # A forest whatever the recipe's classifiers are: wrong labels bias a linear model's class means.
    rows, table = samples.rows, samples.values[np.ix_(np.array(columns), split.train)]
    (values, medians), plot = fill_missing(table), rows.plot[split.train]
    forest, used_columns = fit_extra_trees(
        values,
        rows.target.y[split.train],
        1 / np.bincount(plot)[plot],
        len(rows.classes),
        _TREE_COUNT,
        np.random.default_rng(seed),
        sample_size=len(plot),
    )
    classes = np.arange(len(rows.classes), dtype=np.uint8)
    model = FittedClassifier(len(columns), len(classes), used_columns, medians[used_columns], classes, forest)
    return model.predict_probabilities(samples.values[np.ix_(np.array(columns), split.test)])


def rank_plots(
    rows: SampleIndex, splits: Sequence[Split], probabilities: Sequence[NDArray[np.float32]]
) -> gpd.GeoDataFrame:
    """Return the polygons by descending `evidence` of a wrong label.

    `evidence` is the probability of the likeliest other class minus that of the label, from -1 to 1.
    It is NaN for a class's only polygon.
    """
    plot_probabilities = np.zeros((len(rows.plots), len(rows.classes)))
    for split, split_probabilities in zip(splits, probabilities, strict=True):
        np.add.at(plot_probabilities, rows.plot[split.test], split_probabilities.T)
    tested = plot_probabilities.any(axis=1)
    plot_probabilities[tested] /= plot_probabilities[tested].sum(axis=1, keepdims=True)
    classes = np.array(rows.classes)
    is_label = rows.plots["label"].to_numpy()[:, None] == classes
    review = rows.plots.assign(
        likely_class=np.where(tested, classes[plot_probabilities.argmax(axis=1)], ""),
        evidence=np.where(
            tested, np.where(is_label, 0, plot_probabilities).max(axis=1) - plot_probabilities[is_label], np.nan
        ).round(4),
    ).sort_values("evidence", ascending=False, kind="stable", ignore_index=True)
    return review.assign(rank=review.index + 1, verdict="")[
        ["id", "label", "likely_class", "evidence", "rank", "verdict", "geometry"]
    ]


def _subsample_training_rows(
    train: NDArray[np.int32], label: NDArray[np.uint8], rng: np.random.Generator
) -> NDArray[np.int32]:
    """Subsample `train` to about `_MAX_TRAINING_ROWS`, but no class below about 20 rows."""
    counts = np.bincount(label[train])[label[train]]
    return train[rng.random(len(train)) < np.maximum(_MAX_TRAINING_ROWS / len(train), 20 / counts)]
