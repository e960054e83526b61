"""Region merging by Ward's criterion: neighbors merge when each is the other's cheapest partner."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel

COMPACTNESS = 0.05
"""The difference in value, in standard deviations, that costs as much as a distance of one mean segment width."""
MIN_SIZE_FRACTION = 1 / 6
"""Regions below this fraction of the mean size merge at any cost."""
EXTENT_FACTOR = 6
MIN_EXTENT, MAX_EXTENT = 128, 400
COST_JITTER = 0.05
"""Costs vary pseudo-randomly by this fraction. Equal costs, as on flat ground, would allow one merge per round."""


class SparsePixels(NamedTuple):
    """Pixels of a grid, in any order."""

    row: NDArray[np.int32]
    col: NDArray[np.int32]
    values: NDArray[np.float32]
    """Shaped (pixel, component)."""

    @classmethod
    def concatenate(cls, parts: list[SparsePixels]) -> SparsePixels:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, mask: NDArray[np.bool_]) -> SparsePixels:
        return SparsePixels._make(array.compress(mask, axis=0) for array in self)


class MergeResult(NamedTuple):
    regions: NDArray[np.int32]
    """For each pixel, the index of the first pixel of its region."""
    costs: NDArray[np.float32]
    """The costs of the merges that the threshold could have prevented."""


def compute_max_extent(mean_pixels: float) -> int:
    """Return the most rows or columns that a segment may span."""
    return min(max(math.ceil(EXTENT_FACTOR * math.sqrt(mean_pixels)), MIN_EXTENT), MAX_EXTENT)


def merge_pixels(
    pixels: SparsePixels, window: Window, mean_pixels: float, threshold: float, cost_jitter: float = COST_JITTER
) -> MergeResult:
    """Merge the 4-connected `pixels` of `window` while a merge adds less than `threshold` to the sum of squares."""
    row, col = pixels.row - window.row, pixels.col - window.col
    indices = np.arange(len(row), dtype=np.int32)
    index_image = np.full((window.height + 1, window.width + 1), -1, np.int32)
    index_image[row, col] = indices
    neighbors = np.column_stack([index_image[row, col + 1], index_image[row + 1, col]]).ravel()
    first, second = indices.repeat(2)[neighbors >= 0], neighbors[neighbors >= 0]
    scale = np.float32(COMPACTNESS / math.sqrt(mean_pixels))
    means = np.empty((len(row), pixels.values.shape[1] + 2), np.float32)
    means[:, 0], means[:, 1], means[:, 2:] = row * scale, col * scale, pixels.values
    boxes = np.column_stack([row, row, col, col]).astype(np.int16)
    # Hashes of grid coordinates, so that the jitter does not depend on `window`.
    hashes = pixels.row.astype(np.uint32) * np.uint32(0x9E3779B1) ^ pixels.col.astype(np.uint32) * np.uint32(0x85EBCA6B)
    hashes = ((hashes ^ hashes >> 15) * np.uint32(0xC2B2AE35) >> 16).astype(np.uint16)
    costs = np.zeros(len(row), np.float32)
    limits = float(threshold), mean_pixels * MIN_SIZE_FRACTION, compute_max_extent(mean_pixels), float(cost_jitter)
    _merge_regions(means, boxes, hashes, first, second, *limits, indices, costs)
    return MergeResult(indices, costs[costs > 0])


@kernel
def _merge_regions(
    means: np.ndarray,
    boxes: np.ndarray,
    hashes: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    threshold: float,
    min_size: float,
    max_extent: int,
    cost_jitter: float,
    parents: np.ndarray,
    merge_costs: np.ndarray,
) -> None:
    """Merge in rounds along the edges from `first` to `second`. All arrays but `hashes` are overwritten."""
    node_count, edge_count = len(means), len(first)
    sizes = np.empty(node_count, np.float32)
    has_changed = np.empty(node_count, np.bool_)
    best_edges = np.empty(node_count, np.int32)
    last_edges = np.empty(node_count, np.int32)
    edge_costs = np.empty(edge_count, np.float32)
    previous_edges = np.empty(edge_count, np.int32)
    for node in range(node_count):
        sizes[node], has_changed[node], best_edges[node], last_edges[node] = 1, True, -1, -1

    merge_count = 1
    while merge_count:
        # Move each edge to the regions of its ends, drop loops and duplicates, and find each region's cheapest edge.
        retained_count = 0
        for edge in range(edge_count):
            a, b = parents[first[edge]], parents[second[edge]]
            if a == b:
                continue
            if a > b:
                a, b = b, a
            cost = edge_costs[edge]
            if has_changed[a] or has_changed[b]:
                duplicate = last_edges[b]
                while duplicate >= 0 and first[duplicate] != a:
                    duplicate = previous_edges[duplicate]
                height = max(boxes[a, 1], boxes[b, 1]) - min(boxes[a, 0], boxes[b, 0])
                width = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 2], boxes[b, 2])
                if duplicate >= 0 or height >= max_extent or width >= max_extent:
                    continue
                previous_edges[retained_count], last_edges[b] = last_edges[b], retained_count
                distance = np.float32(0)
                for component in range(means.shape[1]):
                    difference = means[a, component] - means[b, component]
                    distance += difference * difference
                jitter = 1 + cost_jitter / 65536 * (hashes[a] ^ hashes[b])
                cost = np.float32(distance * jitter * sizes[a] * sizes[b] / (sizes[a] + sizes[b]))
            first[retained_count], second[retained_count], edge_costs[retained_count] = a, b, cost
            if cost < threshold or sizes[a] < min_size or sizes[b] < min_size:
                if best_edges[a] < 0 or cost < edge_costs[best_edges[a]]:
                    best_edges[a] = retained_count
                if best_edges[b] < 0 or cost < edge_costs[best_edges[b]]:
                    best_edges[b] = retained_count
            retained_count += 1
        edge_count, merge_count = retained_count, 0

        for edge in range(edge_count):
            a, b = first[edge], second[edge]
            if best_edges[a] == edge and best_edges[b] == edge:
                if sizes[a] >= min_size and sizes[b] >= min_size:
                    merge_costs[b] = edge_costs[edge]
                sizes[a] += sizes[b]
                fraction = sizes[b] / sizes[a]
                for component in range(means.shape[1]):
                    means[a, component] += fraction * (means[b, component] - means[a, component])
                boxes[a, 0], boxes[a, 1] = min(boxes[a, 0], boxes[b, 0]), max(boxes[a, 1], boxes[b, 1])
                boxes[a, 2], boxes[a, 3] = min(boxes[a, 2], boxes[b, 2]), max(boxes[a, 3], boxes[b, 3])
                parents[b] = a
                merge_count += 1
        for edge in range(edge_count):
            a, b = first[edge], second[edge]
            best_edges[a] = best_edges[b] = last_edges[b] = -1
            has_changed[a] = has_changed[b] = False
        for edge in range(edge_count):
            if parents[second[edge]] == first[edge]:
                has_changed[first[edge]] = True

    # A parent precedes its children.
    for node in range(node_count):
        parents[node] = parents[parents[node]]
