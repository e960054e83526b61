"""Remove unclassified outliers and duplicates, and subsample. Results do not depend on the order of the points."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import ndimage

from quadrat.features.lidar.frame import (
    TICKS_PER_METRE,
    Points,
    argsort_by_key,
    compute_bin_indices,
    filter_points,
    select_ground_points,
)

VOXEL_METRES = 5
OUTLIER_RADIUS = 2 * VOXEL_METRES
"""Metres."""
MAX_ISOLATED_POINTS = 3
MIN_COLUMN_POINTS = 100
MAX_VOXEL_LAYER = 4000


def find_isolated_points(points: Points) -> np.ndarray:
    """Return the mask of points with few others in their 27 voxels, but many in those voxels' 9 columns.

    The second condition protects sparse clouds, in which every point is isolated. Ground points are never flagged.
    """
    if len(points["z"]) < MIN_COLUMN_POINTS:
        return np.zeros(len(points["z"]), bool)
    bin_indices, shape = compute_bin_indices(points["x"], points["y"], VOXEL_METRES * TICKS_PER_METRE)
    layer = np.floor(points["z"] / VOXEL_METRES).clip(-MAX_VOXEL_LAYER, MAX_VOXEL_LAYER).astype(np.int64)
    layer -= layer.min()
    # Collapse consecutive empty layers to one, so that an outlier kilometres high allocates no memory.
    is_occupied = np.bincount(layer) > 0
    renumbered = np.cumsum(is_occupied | np.roll(is_occupied, 1)) - 1
    depth = renumbered[-1] + 1
    voxel = bin_indices * depth + renumbered[layer]
    counts = np.bincount(voxel, minlength=math.prod(shape) * depth).reshape(*shape, depth)
    neighbour_counts, column_counts = _sum_neighbourhood(counts), _sum_neighbourhood(counts.sum(axis=2))
    is_isolated = (neighbour_counts <= MAX_ISOLATED_POINTS) & (column_counts >= MIN_COLUMN_POINTS)[..., None]
    return is_isolated.ravel()[voxel] & ~select_ground_points(points)


def subsample_points(points: Points, max_density: int) -> np.ndarray:
    """Return the mask that retains `max_density` points per square metre, selected by a hash of their coordinates."""
    if not len(points["z"]):
        return np.zeros(0, bool)
    hashes = _hash_points(points)
    # Points with equal coordinates have equal hashes. Break ties by return number, then intensity.
    hash_order = np.lexsort((points["intensity"], points["return_number"], hashes))
    bin_indices, shape = compute_bin_indices(points["x"][hash_order], points["y"][hash_order], TICKS_PER_METRE)
    order, starts = argsort_by_key(bin_indices, math.prod(shape))
    retained_mask = np.empty(len(hashes), bool)
    retained_mask[hash_order[order]] = np.arange(len(hashes)) - starts[bin_indices[order]] < max_density
    return retained_mask


def drop_duplicate_points(files: Sequence[Points]) -> list[Points]:
    """Remove the points that also occur in an earlier file, as in the overlapping buffers of tiles."""
    retained, previous_hashes = list(files), np.zeros(0, np.uint64)
    bounds = [[(points[axis].min(), points[axis].max()) for axis in "xy"] for points in files]
    for index, points in enumerate(files):
        x, y, in_overlap = points["x"], points["y"], np.zeros(len(points["x"]), bool)
        for (west, east), (south, north) in bounds[:index] + bounds[index + 1 :]:
            in_overlap |= (x >= west) & (x <= east) & (y >= south) & (y <= north)
        hashes = _hash_points(filter_points(points, in_overlap), ("return_number", "intensity"))
        is_repeated = np.zeros(len(x), bool)
        is_repeated[in_overlap] = pd.Index(hashes).isin(previous_hashes)
        retained[index], previous_hashes = (
            filter_points(points, ~is_repeated),
            np.concatenate([previous_hashes, hashes]),
        )
    return retained


def _hash_points(points: Points, fields: Sequence[str] = ()) -> np.ndarray:
    """Return a 64-bit hash of each point's coordinates and integer `fields`."""
    hashes = np.zeros(len(points["z"]), np.uint64)
    for values in (
        points["x"],
        points["y"],
        np.rint(points["z"] * TICKS_PER_METRE),
        *(points[name] for name in fields),
    ):
        hashes = (hashes ^ values.astype(np.int64, copy=False).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _sum_neighbourhood(counts: np.ndarray) -> np.ndarray:
    for axis in range(counts.ndim):
        counts = ndimage.correlate1d(counts, [1, 1, 1], axis, mode="constant")
    return counts
