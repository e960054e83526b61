"""Random forest: fitted by scikit-learn, and predicted from flat arrays of its nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.blocks import (
    BLOCK_WIDTH,
    TREE_BATCH_SIZE,
    PixelBatch,
    add_leaves,
    convert_to_score_rows,
    read_block,
)
from quadrat.estimators.protocol import CompiledEstimator, ScorePermuter, TrainingData
from quadrat.estimators.tree_permutation import NODE_DTYPE, permute_tree_scores
from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.recipe.classifiers import ForestParameters

HOT_NODE_FRACTION = 0.04
"""If this fraction of the pixels passes a node, a vectorised test of all pixels is faster than traversal."""
SMALL_TREE_SIZE = 32
"""In a tree with fewer nodes, all are hot, so it needs no traversal."""
LEVEL_BATCH_SIZE = 3
_WORDS_PER_NODE = 4
Words = NDArray[np.uint32]


class _ForestLayout(NamedTuple):
    """A forest as the kernels read it. A node is identified by the offset of its first word."""

    words: Words
    """Four per node, with the column as an offset in a block. Leaves come first, as nodes that link to themselves."""
    thresholds: NDArray[np.float32]
    """A float32 view of `words`."""
    roots: Words
    hot_nodes: Words
    hot_node_bounds: NDArray[np.int64]
    leaves: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Forest(CompiledEstimator):
    stored_type = "Forest"
    stored_arrays = {
        "roots": "roots",
        "nodes": "nodes",
        "leaves": "leaves",
        "hot_nodes": "busy",
        "hot_node_counts": "busy_counts",
    }
    is_slow_to_fit = True

    roots: NDArray[np.int32]
    """A link to each tree."""
    nodes: np.ndarray
    leaves: NDArray[np.float32]
    """Class probabilities, shaped (leaf, class). All the pure leaves of a class share one row."""
    hot_nodes: NDArray[np.int32]
    """The nodes that many pixels pass, tree after tree, with parents before their children."""
    hot_node_counts: NDArray[np.int64]

    @classmethod
    def fit(cls, parameters: ForestParameters, training: TrainingData) -> tuple[Forest, NDArray[np.intp]]:
        """Fit the trees of scikit-learn's forest one by one.

        `RandomForestClassifier.fit` resets and restores the process's warning filters around each tree. Two threads
        can then leave the filters empty, so that every library's suppressed warnings are printed.
        """
        # Imported here, since workers that only predict need not wait for it.
        from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

        tree_class = ExtraTreeClassifier if parameters.extra_trees else DecisionTreeClassifier
        return export_forest(fit_trees(tree_class, parameters, training))

    @classmethod
    def estimate_fit_seconds(
        cls, parameters: ForestParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return parameters.n_estimators * (1e-3 + 5e-7 * row_count * math.sqrt(column_count))

    @classmethod
    def estimate_predict_seconds(
        cls, parameters: ForestParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return parameters.n_estimators * 2e-10 * math.sqrt(row_count)

    @property
    def class_count(self) -> int:
        return self.leaves.shape[1]

    def create_score_permuter(self, column_groups: NDArray[np.intp]) -> ScorePermuter:
        return partial(permute_tree_scores, self.roots, self.nodes, self.leaves, column_groups)

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        _add_scores(pixels, self._layout, np.empty((len(pixels.bands), BLOCK_WIDTH), np.float32), scores)

    def add_block_scores(self, block: NDArray[np.float32], scores: NDArray[np.float32]) -> None:
        """Add the scores of the first `len(scores)` pixels of a finite `block`, shaped (column, `BLOCK_WIDTH`)."""
        # A batch without bands leaves `block` as it is.
        pixels = PixelBatch(block, np.empty(0, np.int64), np.empty(0, np.float32), 0, len(scores))
        _add_scores(pixels, self._layout, block, scores)

    @cached_property
    def _layout(self) -> _ForestLayout:
        # The trees that pad the last batch consist of one extra leaf of zeros.
        leaves, padding_count = (
            convert_to_score_rows(np.pad(self.leaves, ((0, 1), (0, 0)))),
            -len(self.roots) % TREE_BATCH_SIZE,
        )
        roots = np.pad(self.roots, (0, padding_count), constant_values=~len(self.leaves))

        def get_offsets(links: NDArray[np.int32]) -> Words:
            return (np.where(links < 0, ~links, len(leaves) + links) * _WORDS_PER_NODE).astype(np.uint32)

        nodes = np.concatenate([np.zeros(len(leaves), NODE_DTYPE), self.nodes])
        nodes["column"] *= BLOCK_WIDTH
        for side in ("low", "high"):
            nodes[side][: len(leaves)] = ~np.arange(len(leaves))
            nodes[side] = get_offsets(nodes[side])
        return _ForestLayout(
            words=nodes.view(np.uint32),
            thresholds=nodes.view(np.float32),
            roots=get_offsets(roots),
            hot_nodes=get_offsets(self.hot_nodes),
            hot_node_bounds=np.cumsum(np.pad(self.hot_node_counts, (1, padding_count))),
            leaves=leaves,
        )


def fit_trees(tree_class: Any, parameters: ForestParameters, training: TrainingData, **overrides: Any) -> list[Any]:
    """Fit scikit-learn's `tree_class` once for each tree. `overrides` replace options from `parameters`."""
    from sklearn import config_context

    options = parameters.model_dump(exclude={"n_estimators", "extra_trees", "bootstrap", "max_samples", "random_state"})
    seeds = np.random.RandomState(training.seed if parameters.random_state is None else parameters.random_state)
    # The recipe has validated the options, and scikit-learn's validation is slow beside the fit of a small tree.
    with config_context(skip_parameter_validation=True):
        return [
            tree_class(**options | overrides, random_state=seed).fit(
                training.values.T,
                training.labels,
                _draw_bootstrap_counts(training, parameters.max_samples, seed)
                if parameters.bootstrap
                else training.unequal_weights,
                check_input=False,
            )
            for seed in seeds.randint(np.iinfo(np.int32).max, size=parameters.n_estimators)
        ]


def _draw_bootstrap_counts(training: TrainingData, sample_fraction: float | None, seed: int) -> NDArray[np.intp]:
    """Return each row's count in a tree's bootstrap sample, drawn with probability proportional to its weight."""
    rows, weights = len(training.labels), training.unequal_weights
    total = rows if weights is None else weights.sum()
    size = max(int(sample_fraction * total), 1) if sample_fraction else rows
    sampled_rows = np.random.RandomState(seed).choice(rows, size, p=None if weights is None else weights / total)
    return np.bincount(sampled_rows, minlength=rows)


def export_forest(trees: Sequence[Any]) -> tuple[Forest, NDArray[np.intp]]:
    """Convert fitted scikit-learn `trees`, or a forest, to arrays. Also return the columns that they split on."""
    n_classes = int(trees[0].n_classes_)
    leaves, leaf_rows, n_leaves = [np.eye(n_classes, dtype=np.float32)], [], n_classes
    for estimator in trees:
        tree = estimator.tree_
        probabilities, is_split = tree.value[:, 0], tree.children_left >= 0
        is_mixed_leaf = ~is_split & (np.count_nonzero(probabilities, axis=1) > 1)
        leaf_rows.append(np.where(is_mixed_leaf, n_leaves + np.cumsum(is_mixed_leaf) - 1, probabilities.argmax(axis=1)))
        leaves.append(probabilities[is_mixed_leaf].astype(np.float32))
        n_leaves += len(leaves[-1])
    return link_trees(Forest, trees, leaf_rows, np.concatenate(leaves))


def link_trees[ForestType: Forest](
    forest_class: type[ForestType], trees: Sequence[Any], leaf_rows: Sequence[np.ndarray], leaves: NDArray[np.float32]
) -> tuple[ForestType, NDArray[np.intp]]:
    """Return what `export_forest` does. `leaf_rows` has, for each node of each tree, its row in `leaves`."""
    roots, nodes, node_weights, n_nodes = [], [], [], 0
    for estimator, tree_leaf_rows in zip(trees, leaf_rows, strict=True):
        tree = estimator.tree_
        is_split = tree.children_left >= 0
        links = np.where(is_split, n_nodes + np.cumsum(is_split) - 1, ~tree_leaf_rows)
        tree_nodes = np.empty(np.count_nonzero(is_split), NODE_DTYPE)
        tree_nodes["column"], tree_nodes["threshold"] = (
            tree.feature[is_split],
            _round_down_thresholds(tree.threshold[is_split]),
        )
        tree_nodes["low"], tree_nodes["high"] = (
            links[tree.children_left[is_split]],
            links[tree.children_right[is_split]],
        )
        node_weights.append(tree.weighted_n_node_samples[is_split])
        roots.append(links[0])
        nodes.append(tree_nodes)
        n_nodes += len(tree_nodes)
    return assemble_forest(forest_class, roots, nodes, node_weights, leaves)


def assemble_forest[ForestType: Forest](
    forest_class: type[ForestType],
    roots: Sequence[int],
    nodes: Sequence[np.ndarray],
    node_weights: Sequence[np.ndarray],
    leaves: NDArray[np.float32],
) -> tuple[ForestType, NDArray[np.intp]]:
    """Return what `export_forest` does, from each tree's linked `nodes` and the training weight that passes each.

    A tree's nodes start with its root, and parents precede their children.
    """
    hot_nodes = [
        root + np.flatnonzero((weights >= HOT_NODE_FRACTION * weights[:1]) | (len(weights) < SMALL_TREE_SIZE))
        for root, weights in zip(roots, node_weights, strict=True)
    ]
    all_nodes = np.concatenate(nodes)
    used, all_nodes["column"] = np.unique(all_nodes["column"], return_inverse=True)
    return forest_class(
        roots=np.array(roots, np.int32),
        nodes=all_nodes,
        leaves=leaves,
        hot_nodes=np.concatenate(hot_nodes).astype(np.int32),
        hot_node_counts=np.array([len(tree_nodes) for tree_nodes in hot_nodes], np.int64),
    ), used.astype(np.intp)


def _round_down_thresholds(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return float32 thresholds that split float32 values exactly as the float64 `thresholds` do."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@kernel
def _add_scores(
    pixels: PixelBatch, forest: _ForestLayout, block: NDArray[np.float32], scores: NDArray[np.float32]
) -> None:
    leaf_offsets, active_pixels = (
        np.empty((TREE_BATCH_SIZE, BLOCK_WIDTH), np.uint32),
        np.empty(BLOCK_WIDTH, np.uint32),
    )
    flat, to_leaf_row = block.ravel(), np.uint32(forest.leaves.shape[1] // _WORDS_PER_NODE)
    for start in range(pixels.start, pixels.stop, BLOCK_WIDTH):
        size = read_block(pixels, start, block)
        for tree in range(len(forest.roots)):
            node_offsets, root = leaf_offsets[tree % TREE_BATCH_SIZE][:size], forest.roots[tree]
            for pixel in range(size):
                node_offsets[pixel] = root
            _apply_hot_nodes(
                forest,
                forest.hot_nodes[forest.hot_node_bounds[tree] : forest.hot_node_bounds[tree + 1]],
                flat,
                node_offsets,
            )
            _walk_to_leaves(forest, flat, node_offsets, active_pixels)
            for pixel in range(size):
                node_offsets[pixel] *= to_leaf_row
            if tree % TREE_BATCH_SIZE == TREE_BATCH_SIZE - 1:
                add_leaves(forest.leaves, leaf_offsets, scores[start - pixels.start :][:size])


@helper_kernel
def _apply_hot_nodes(forest: _ForestLayout, hot_nodes: Words, block: NDArray[np.float32], node_offsets: Words) -> None:
    """Test two hot nodes at a time on every pixel, and advance the pixels that are at them."""
    words, thresholds = forest.words, forest.thresholds
    for index in range(0, len(hot_nodes), 2):
        a, b = hot_nodes[index], hot_nodes[min(index + 1, len(hot_nodes) - 1)]
        a_column, a_threshold, a_low, a_high = np.uint64(words[a]), thresholds[a + 1], words[a + 2], words[a + 3]
        b_column, b_threshold, b_low, b_high = np.uint64(words[b]), thresholds[b + 1], words[b + 2], words[b + 3]
        for pixel in range(np.uint64(len(node_offsets))):
            after_a = a_high if block[a_column + pixel] > a_threshold else a_low
            after_b = b_high if block[b_column + pixel] > b_threshold else b_low
            node = node_offsets[pixel]
            node = after_a if node == a else node
            node_offsets[pixel] = after_b if node == b else node


@helper_kernel
def _walk_to_leaves(
    forest: _ForestLayout, block: NDArray[np.float32], node_offsets: Words, active_pixels: Words
) -> None:
    """Advance all active pixels by `LEVEL_BATCH_SIZE` levels without branching, then drop those at a leaf."""
    words, thresholds, first_split_offset = (
        forest.words,
        forest.thresholds,
        np.uint32(len(forest.leaves) * _WORDS_PER_NODE),
    )
    count, max_offset = np.uint64(0), np.uint32(0)
    for pixel in range(len(node_offsets)):
        max_offset = max(max_offset, node_offsets[pixel])
    for pixel in range(len(node_offsets) if max_offset >= first_split_offset else 0):
        active_pixels[count] = pixel
        count += np.uint64(node_offsets[pixel] >= first_split_offset)
    while count:
        for index in range(count):
            pixel_index = active_pixels[index]
            node = node_offsets[pixel_index]
            for _ in range(LEVEL_BATCH_SIZE):
                above = block[words[node] + pixel_index] > thresholds[node + np.uint64(1)]
                node = words[node + np.uint64(2) + np.uint64(above)]
            node_offsets[pixel_index] = node
        active_count = np.uint64(0)
        for index in range(count):
            active_pixels[active_count] = pixel_index = active_pixels[index]
            active_count += np.uint64(node_offsets[pixel_index] >= first_split_offset)
        count = active_count
