"""CatBoost: fast default options, and compiled prediction from its symmetric trees."""

import json
import math
import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import ExperimentError
from quadrat.estimators.blocks import (
    TREE_BATCH_SIZE,
    PixelBatch,
    add_leaves,
    allocate_aligned_rows,
    convert_to_score_rows,
    read_block,
)
from quadrat.estimators.protocol import CompiledEstimator, ScorePermuter, TrainingData
from quadrat.estimators.tree_permutation import NODE_DTYPE, permute_tree_scores
from quadrat.raster.kernels import kernel
from quadrat.recipe.classifiers import CatBoostParameters

PIXEL_BATCH_SIZE = 256
LEVEL_BATCH_SIZE = 6
DEFAULT_TREE_COUNTS = {True: 128, False: 1000}
"""By `quick`."""


@dataclass(frozen=True, eq=False)
class BoostedTrees(CompiledEstimator):
    """Symmetric trees: all nodes of a level have the same test, whose results are the bits of the leaf index."""

    stored_type = "BoostedTrees"
    stored_arrays = {"columns": "columns", "thresholds": "thresholds", "leaves": "leaves"}
    predicts_log_odds = True
    is_slow_to_fit = True

    columns: NDArray[np.int32]
    """Shaped (tree, level)."""
    thresholds: NDArray[np.float32]
    """A level's bit is set where the value is above this. Infinite for the levels that a tree lacks."""
    leaves: NDArray[np.float32]
    """Log-odds, shaped (tree, leaf, class)."""

    @classmethod
    def fit(cls, parameters: CatBoostParameters, training: TrainingData) -> tuple[BoostedTrees, NDArray[np.intp]]:
        options = build_catboost_options(parameters, *training.values.shape)
        return export_trees(fit_catboost(options, "MultiClass", training))

    @classmethod
    def estimate_fit_seconds(
        cls, parameters: CatBoostParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        searched_count = math.sqrt(column_count) if parameters.quick else column_count
        return _get_tree_count(parameters) * (1.5e-4 + 1e-8 * row_count * class_count * (5 + searched_count))

    @classmethod
    def estimate_predict_seconds(
        cls, parameters: CatBoostParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return _get_tree_count(parameters) * 8e-10

    @property
    def class_count(self) -> int:
        return self.leaves.shape[2]

    def create_score_permuter(self, column_groups: NDArray[np.intp]) -> ScorePermuter:
        """Expand the trees to a forest's nodes. The root tests the highest bit of the leaf index."""
        tree_count, depth = self.columns.shape
        heap_index, tree = np.arange(1, 2**depth), np.arange(tree_count)[:, None]
        level = depth - np.frexp(heap_index)[1]
        nodes = np.empty((tree_count, len(heap_index)), NODE_DTYPE)
        nodes["column"], nodes["threshold"] = self.columns[:, level], self.thresholds[:, level]
        for side, child in (("low", 2 * heap_index), ("high", 2 * heap_index + 1)):
            nodes[side] = np.where(level > 0, tree * len(heap_index) + child - 1, ~((tree - 1) * 2**depth + child))
        roots = np.arange(tree_count, dtype=np.int32) * len(heap_index)
        return partial(
            permute_tree_scores, roots, nodes.ravel(), self.leaves.reshape(-1, self.class_count), column_groups
        )

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        block, leaf_offsets = (
            allocate_aligned_rows(len(pixels.bands), PIXEL_BATCH_SIZE),
            allocate_aligned_rows(TREE_BATCH_SIZE, PIXEL_BATCH_SIZE).view(np.uint32),
        )
        _add_scores(pixels, *self._padded_arrays, block, leaf_offsets, scores)

    @cached_property
    def _padded_arrays(self) -> tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.float32]]:
        """Padded to full batches of trees and levels. Added trees have zero leaves; added levels never set a bit."""
        trees, levels = self.columns.shape
        padding = (0, -trees % TREE_BATCH_SIZE), (0, -levels % LEVEL_BATCH_SIZE)
        leaves = np.pad(self.leaves, (padding[0], (0, 0), (0, 0))).reshape(-1, self.leaves.shape[2])
        return (
            np.pad(self.columns, padding),
            np.pad(self.thresholds, padding, constant_values=np.inf),
            convert_to_score_rows(leaves),
        )


def fit_catboost(options: dict[str, Any], loss_function: str, training: TrainingData) -> Any:
    # Imported here, since workers that only predict need not wait for it.
    import catboost

    options = {"random_seed": training.seed} | options
    fixed = {
        "loss_function": loss_function,
        "thread_count": 1,
        "allow_writing_files": False,
        "logging_level": "Silent",
    }
    pool = catboost.Pool(training.values.T, training.labels, weight=training.unequal_weights, thread_count=1)
    try:
        return catboost.CatBoost(options | fixed).fit(pool)
    except catboost.CatBoostError as error:
        raise ExperimentError(f"CatBoost could not be fitted with {options}: {error}. Change its params.") from error


def _get_tree_count(parameters: CatBoostParameters) -> int:
    return parameters.iterations or DEFAULT_TREE_COUNTS[parameters.quick]


def build_catboost_options(parameters: CatBoostParameters, n_columns: int, n_rows: int) -> dict[str, Any]:
    """Return CatBoost's options for a table of this size: `parameters`, over the quick defaults if `quick`."""
    user_params = parameters.model_dump(exclude={"quick"}, exclude_none=True)
    if "subsample" in user_params:
        user_params.setdefault("bootstrap_type", "Bernoulli")
    if "bagging_temperature" in user_params:
        user_params.setdefault("bootstrap_type", "Bayesian")
    return _build_quick_options(n_columns, n_rows) | user_params if parameters.quick else user_params


def _build_quick_options(n_columns: int, n_rows: int) -> dict[str, Any]:
    """Return options for few, shallow trees with a high learning rate and a subset of bands per level."""
    # With few rows an uninformative band is often selected by chance, and searching more bands is cheap.
    searched_count = np.sqrt(n_columns) * np.clip(np.sqrt(8000 / n_rows), 1, 3)
    return {
        "iterations": DEFAULT_TREE_COUNTS[True],
        "learning_rate": 0.3,
        "l2_leaf_reg": 0.5,
        "depth": 3 if n_rows <= 200 else 5 if n_rows <= 10_000 else 6,
        "border_count": 64,
        "bootstrap_type": "No",
        "rsm": float(min(1, max(4, min(searched_count, n_columns / 4)) / n_columns)),
    }


def export_trees(fitted: Any) -> tuple[BoostedTrees, NDArray[np.intp]]:
    """Convert a `fitted` CatBoost model to arrays. Also return the columns that it splits on."""
    splits = _read_splits(fitted)
    depth = max(1, *map(len, splits))
    n_classes = len(fitted.get_leaf_values()) // int(fitted.get_tree_leaf_counts().sum())
    columns = np.zeros((len(splits), depth), np.int32)
    thresholds = np.full(columns.shape, np.inf, np.float32)
    for tree, levels in enumerate(splits):
        columns[tree, : len(levels)] = [level["float_feature_index"] for level in levels]
        thresholds[tree, : len(levels)] = [level["border"] for level in levels]
    leaves = np.zeros((len(splits), 2**depth, n_classes), np.float32)
    leaves[np.arange(2**depth) < fitted.get_tree_leaf_counts()[:, None]] = fitted.get_leaf_values().reshape(
        -1, n_classes
    )
    used, input_indices = np.unique(columns, return_inverse=True)
    return BoostedTrees(input_indices.astype(np.int32), thresholds, leaves), used.astype(np.intp)


def _read_splits(fitted: Any) -> list[list[dict[str, Any]]]:
    """Read the JSON export, which alone has exact thresholds. Leaves are zeroed, which is much faster to serialise."""
    leaves = fitted.get_leaf_values()
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "model.json")
        fitted.set_leaf_values(np.zeros_like(leaves))
        fitted.save_model(str(file), format="json")
        fitted.set_leaf_values(leaves)
        return [tree["splits"] or [] for tree in json.loads(file.read_bytes())["oblivious_trees"]]


@kernel
def _add_scores(
    pixels: PixelBatch,
    columns: NDArray[np.int32],
    thresholds: NDArray[np.float32],
    leaves: NDArray[np.float32],
    block: NDArray[np.float32],
    leaf_offsets: NDArray[np.uint32],
    scores: NDArray[np.float32],
) -> None:
    width, tree_size = leaves.shape[1], leaves.size // len(columns)
    for start in range(pixels.start, pixels.stop, PIXEL_BATCH_SIZE):
        size = read_block(pixels, start, block)
        block_scores = scores[start - pixels.start :][:size]
        for tree in range(len(columns)):
            slot = tree % TREE_BATCH_SIZE
            for level in range(0, columns.shape[1], LEVEL_BATCH_SIZE):
                c0, c1, c2, c3, c4, c5 = _read_six_levels(columns, tree, level)
                t0, t1, t2, t3, t4, t5 = _read_six_levels(thresholds, tree, level)
                first, step = np.uint32(tree * tree_size), np.uint32(width << level)
                # Sums truncated to 32 bits become masked vector additions; shifts of bits would be widened to 64.
                for pixel in range(size):
                    leaf = leaf_offsets[slot, pixel] if level else first
                    leaf = np.uint32(leaf + step) if block[c0, pixel] > t0 else leaf
                    leaf = np.uint32(leaf + 2 * step) if block[c1, pixel] > t1 else leaf
                    leaf = np.uint32(leaf + 4 * step) if block[c2, pixel] > t2 else leaf
                    leaf = np.uint32(leaf + 8 * step) if block[c3, pixel] > t3 else leaf
                    leaf = np.uint32(leaf + 16 * step) if block[c4, pixel] > t4 else leaf
                    leaf_offsets[slot, pixel] = np.uint32(leaf + 32 * step) if block[c5, pixel] > t5 else leaf
            if slot == TREE_BATCH_SIZE - 1:
                add_leaves(leaves, leaf_offsets, block_scores)


@kernel
def _read_six_levels(table: np.ndarray, row: int, level: int) -> tuple[Any, ...]:
    return (
        table[row, level],
        table[row, level + 1],
        table[row, level + 2],
        table[row, level + 3],
        table[row, level + 4],
        table[row, level + 5],
    )
