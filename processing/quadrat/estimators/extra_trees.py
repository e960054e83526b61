"""A compiled fit of extremely randomised classification trees (Geurts et al. 2006, doi:10.1007/s10994-006-6226-1).

The ensemble and the label audit fit thousands of small trees, for which scikit-learn takes several times as long, much
of it under the GIL. Each candidate split of a node is one SIMD lane.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.blocks import allocate_aligned_rows
from quadrat.estimators.forest import Forest, assemble_forest
from quadrat.estimators.protocol import FeatureMatrix
from quadrat.estimators.tree_permutation import NODE_DTYPE
from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.raster.simd import (
    LANES,
    broadcast_scalar,
    load_vector,
    multiply_add,
    select_if_greater,
    select_max,
    select_min,
    store_vector,
)
from quadrat.statistics.arrays import Floats

_THRESHOLD, _SCORE = 0, 1
"""The rows of `_Buffers.candidates`."""


class _Table(NamedTuple):
    values: FeatureMatrix
    """Shaped (row, column)."""
    labels: NDArray[np.uint32]
    weights: NDArray[np.float32]


class _Buffers(NamedTuple):
    columns: NDArray[np.uint32]
    """A permutation of the column indices, which starts with the current node's candidates."""
    candidate_values: NDArray[np.float32]
    """Shaped (row of the node, lane)."""
    candidates: NDArray[np.float32]
    side_weights: NDArray[np.float32]
    """Shaped (class * 2, lane): each class's weight below and above each candidate's threshold."""
    stack: NDArray[np.int64]
    """The start, stop, parent index and side of each node that is yet to be grown."""


def fit_extra_trees(
    values: FeatureMatrix,
    labels: np.ndarray,
    weights: Floats,
    class_count: int,
    tree_count: int,
    rng: np.random.Generator,
    sample_size: int | None = None,
) -> tuple[Forest, NDArray[np.intp]]:
    """Grow full trees by Gini impurity on finite `values`, shaped (column, row). Also return the columns they read.

    With `sample_size`, each tree is fitted on that many rows, drawn with replacement in proportion to `weights`.
    A node compares one random split on each of sqrt(column count) random columns.
    """
    if not len(labels):
        raise ValueError("Cannot fit extra trees: `labels` is empty.")
    (column_count, row_count), probabilities = values.shape, weights / weights.sum()
    table = _Table(
        np.ascontiguousarray(values.T, np.float32), labels.astype(np.uint32), probabilities.astype(np.float32)
    )
    buffers = _Buffers(
        columns=np.arange(column_count, dtype=np.uint32),
        candidate_values=allocate_aligned_rows(row_count, LANES),
        candidates=allocate_aligned_rows(2, LANES),
        side_weights=allocate_aligned_rows(2 * class_count, LANES),
        stack=np.empty((row_count + 1, 4), np.int64),
    )
    candidate_count = math.isqrt(column_count)
    samples = rng.choice(row_count, (tree_count, sample_size), p=probabilities) if sample_size else None
    roots, nodes, node_weights, leaves = [], [], [], [np.eye(class_count, dtype=np.float32)]
    first_node, first_leaf = 0, class_count
    for tree in range(tree_count):
        if samples is not None:
            table.weights[:] = np.bincount(samples[tree], minlength=row_count)
        rows = np.flatnonzero(table.weights).astype(np.uint32)
        tree_nodes, tree_weights = np.empty(len(rows), NODE_DTYPE), np.empty(len(rows), np.float32)
        tree_leaves = np.empty((len(rows), class_count), np.float32)
        root, node_count, leaf_count = _grow_tree(
            table, rows, candidate_count, rng, buffers, first_node, first_leaf, tree_nodes, tree_weights, tree_leaves
        )
        roots.append(root)
        nodes.append(tree_nodes[:node_count])
        node_weights.append(tree_weights[:node_count])
        leaves.append(tree_leaves[:leaf_count].copy())
        first_node, first_leaf = first_node + node_count, first_leaf + leaf_count
    return assemble_forest(Forest, roots, nodes, node_weights, np.concatenate(leaves))


@kernel
def _grow_tree(
    table: _Table,
    rows: NDArray[np.uint32],
    candidate_count: int,
    rng: np.random.Generator,
    buffers: _Buffers,
    first_node: int,
    first_leaf: int,
    nodes: np.ndarray,
    node_weights: NDArray[np.float32],
    mixed_leaves: NDArray[np.float32],
) -> tuple[int, int, int]:
    """Fill `nodes`, `node_weights` and `mixed_leaves`, whose links start at `first_node` and `first_leaf`.

    Return the link to the root, the node count and the mixed leaf count. A pure leaf links to its class index.
    """
    stack, root, node_count, leaf_count = buffers.stack, 0, 0, 0
    depth = _push_node(stack, 0, 0, len(rows), -1, 0)
    while depth:
        depth -= 1
        start, stop, parent, is_high = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        node_rows, first_label, is_mixed, total_weight = rows[start:stop], table.labels[rows[start]], False, 0.0
        for row in node_rows:
            is_mixed |= table.labels[row] != first_label
            total_weight += table.weights[row]
        column, threshold = _find_split(table, node_rows, candidate_count, rng, buffers) if is_mixed else (-1, 0.0)
        if column >= 0:
            link, middle = first_node + node_count, start + _partition_rows(table.values, node_rows, column, threshold)
            nodes[node_count].column, nodes[node_count].threshold = column, threshold
            node_weights[node_count] = total_weight
            depth = _push_node(stack, depth, middle, stop, node_count, 1)
            depth = _push_node(stack, depth, start, middle, node_count, 0)
            node_count += 1
        elif is_mixed:
            for label in range(mixed_leaves.shape[1]):
                mixed_leaves[leaf_count, label] = 0
            for row in node_rows:
                mixed_leaves[leaf_count, table.labels[row]] += table.weights[row] / total_weight
            link = ~(first_leaf + leaf_count)
            leaf_count += 1
        else:
            link = -1 - first_label
        if parent < 0:
            root = link
        elif is_high:
            nodes[parent].high = link
        else:
            nodes[parent].low = link
    return root, node_count, leaf_count


@helper_kernel
def _push_node(stack: NDArray[np.int64], depth: int, start: int, stop: int, parent: int, is_high: int) -> int:
    stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = start, stop, parent, is_high
    return depth + 1


@helper_kernel
def _find_split(
    table: _Table, rows: NDArray[np.uint32], candidate_count: int, rng: np.random.Generator, buffers: _Buffers
) -> tuple[int, float]:
    """Return the column and threshold of the best of `candidate_count` random splits.

    More are drawn while every candidate is constant in `rows`. The column is -1 if all the columns are.
    """
    columns, candidates = buffers.columns, buffers.candidates
    best_column, best_threshold, best_score, drawn_count = -1, 0.0, -1.0, 0
    while drawn_count < len(columns) and (drawn_count < candidate_count or best_column < 0):
        lane_count = min(max(candidate_count - drawn_count, 1), len(columns) - drawn_count, LANES)
        for lane in range(lane_count):
            # The integer part selects a column that is not yet drawn, and the fractional part its threshold.
            index = drawn_count + lane
            position = rng.random() * (len(columns) - index)
            other = index + int(position)
            columns[index], columns[other] = columns[other], columns[index]
            candidates[_THRESHOLD, lane] = position - int(position)
        _score_candidates(table, rows, columns[drawn_count : drawn_count + lane_count], buffers)
        for lane in range(lane_count):
            if candidates[_SCORE, lane] > best_score:
                best_column, best_threshold = columns[drawn_count + lane], candidates[_THRESHOLD, lane]
                best_score = candidates[_SCORE, lane]
        drawn_count += lane_count
    return best_column, best_threshold


@helper_kernel
def _score_candidates(table: _Table, rows: NDArray[np.uint32], columns: NDArray[np.uint32], buffers: _Buffers) -> None:
    """Convert each threshold from a fraction of its column's range to a value, and score it. Higher is purer.

    The score of a constant column is NaN.
    """
    candidate_values, candidates, side_weights = buffers.candidate_values, buffers.candidates, buffers.side_weights
    for lane in range(len(columns)):
        column = columns[lane]
        for index in range(len(rows)):
            candidate_values[index, lane] = table.values[rows[index], column]
    low, high = broadcast_scalar(np.inf), broadcast_scalar(-np.inf)
    for index in range(len(rows)):
        values = load_vector(candidate_values, index * LANES)
        low, high = select_min(values, low), select_max(values, high)
    fractions = load_vector(candidates, _THRESHOLD * LANES)
    thresholds = select_max(multiply_add(high, fractions, low * (1 - fractions)), low)
    thresholds = select_if_greater(high, thresholds, thresholds, low)
    store_vector(candidates, _THRESHOLD * LANES, thresholds)

    for index in range(len(rows)):
        offset, weight = table.labels[rows[index]] * 2 * LANES, table.weights[rows[index]]
        high_weights = select_if_greater(load_vector(candidate_values, index * LANES), thresholds, weight, 0)
        store_vector(side_weights, offset, load_vector(side_weights, offset) + (weight - high_weights))
        store_vector(side_weights, offset + LANES, load_vector(side_weights, offset + LANES) + high_weights)
    low_sum = high_sum = low_squares = high_squares = zeros = broadcast_scalar(0)
    for offset in range(0, side_weights.size, 2 * LANES):
        low_weights, high_weights = load_vector(side_weights, offset), load_vector(side_weights, offset + LANES)
        low_sum, low_squares = low_sum + low_weights, multiply_add(low_weights, low_weights, low_squares)
        high_sum, high_squares = high_sum + high_weights, multiply_add(high_weights, high_weights, high_squares)
        store_vector(side_weights, offset, zeros)
        store_vector(side_weights, offset + LANES, zeros)
    store_vector(candidates, _SCORE * LANES, low_squares / low_sum + high_squares / high_sum)


@helper_kernel
def _partition_rows(values: FeatureMatrix, rows: NDArray[np.uint32], column: int, threshold: float) -> np.int64:
    """Move the `rows` whose value is at most `threshold` to the front, without branching. Return their count."""
    low_count = np.uint64(0)
    for index in range(len(rows)):
        row = rows[index]
        rows[index] = rows[low_count]
        rows[low_count] = row
        low_count += np.uint64(values[row, column] <= threshold)
    return np.int64(low_count)
