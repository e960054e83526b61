"""Edge-preserving smoothing: a bilateral filter on class probabilities.

A neighbor's weight is the overlap of its probabilities with the pixel's, the sum over classes of their minimum. A
confident pixel therefore ignores the other side of an edge, however thin its patch, and an uncertain one follows its
neighbors. The sums are integers, so the result is independent of the tiling.
"""

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.kernels import kernel
from quadrat.raster.tiles import MAP_NODATA


def select_by_similar_neighbors(padded: NDArray[np.uint8], width: int, classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the class with the largest weighted sum in each `width` x `width` window. A tie favours `classes`.

    `padded` (class, row, column) holds percentages with a halo of `width // 2` pixels, and 0 for nodata.
    """
    selected = np.array(classes, order="C")
    scores = np.empty((len(padded), selected.shape[1]), np.int32)
    _update_classes(np.ascontiguousarray(padded, np.uint8), width, scores, np.empty_like(scores[0]), selected)
    return selected


@kernel
def _update_classes(
    padded: np.ndarray, width: int, scores: np.ndarray, weights: np.ndarray, classes: np.ndarray
) -> None:
    class_count, column_count, radius = len(padded), len(weights), width // 2
    for row in range(len(classes)):
        scores[:] = 0
        for neighbor_row in range(row, row + width):
            for shift in range(width):
                weights[:] = 0
                for index in range(class_count):
                    centers, neighbors = padded[index, row + radius, radius:], padded[index, neighbor_row, shift:]
                    for column in range(column_count):
                        weights[column] += min(centers[column], neighbors[column])
                for index in range(class_count):
                    class_scores, neighbors = scores[index], padded[index, neighbor_row, shift:]
                    for column in range(column_count):
                        class_scores[column] += weights[column] * neighbors[column]
        for column in range(column_count):
            if classes[row, column] != MAP_NODATA:
                for index in range(class_count):
                    if scores[index, column] > scores[classes[row, column], column]:
                        classes[row, column] = index
