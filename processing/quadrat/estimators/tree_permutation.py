"""Fast permutation for tree models: a row's leaf changes only if its path tests a column of the permuted group."""

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.protocol import FeatureMatrix
from quadrat.raster.kernels import kernel

NODE_DTYPE = np.dtype([("column", np.uint32), ("threshold", np.float32), ("low", np.int32), ("high", np.int32)])
"""A value above the threshold goes to `high`. A link indexes `nodes`, or its complement indexes `leaves`."""


@kernel
def permute_tree_scores(
    roots: NDArray[np.int32],
    nodes: np.ndarray,
    leaves: FeatureMatrix,
    column_groups: NDArray[np.intp],
    values: FeatureMatrix,
    donor_values: FeatureMatrix,
    scores: FeatureMatrix,
) -> None:
    """Act as a `ScorePermuter`, once the first four arguments are bound."""
    last_path_by_group = np.full(scores.shape[1], -1)
    changed_groups, changed_leaves = np.empty(scores.shape[1], np.intp), np.empty(scores.shape[1], np.int32)
    for tree in range(len(roots)):
        for row in range(len(values)):
            path_id, count, link = tree * len(values) + row, 0, roots[tree]
            while link >= 0:
                node = nodes[link]
                above, group = values[row, node.column] > node.threshold, column_groups[node.column]
                # A group's permuted path branches off at the first node where the donor's value goes the other way.
                if above != (donor_values[row, node.column] > node.threshold) and last_path_by_group[group] != path_id:
                    permuted_link = node.low if above else node.high
                    while permuted_link >= 0:
                        permuted_node = nodes[permuted_link]
                        is_permuted = column_groups[permuted_node.column] == group
                        value = (
                            donor_values[row, permuted_node.column]
                            if is_permuted
                            else values[row, permuted_node.column]
                        )
                        permuted_link = permuted_node.high if value > permuted_node.threshold else permuted_node.low
                    last_path_by_group[group], changed_groups[count], changed_leaves[count] = (
                        path_id,
                        group,
                        ~permuted_link,
                    )
                    count += 1
                link = node.high if above else node.low
            original_leaf = leaves[~link]
            for index in range(count):
                target, permuted_leaf = scores[row, changed_groups[index]], leaves[changed_leaves[index]]
                for label in range(len(original_leaf)):
                    target[label] += permuted_leaf[label] - original_leaf[label]
