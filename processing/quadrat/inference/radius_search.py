"""Whether a pixel has any training row within a radius: an exact search, pruned by bounding spheres.

The rows are partitioned into leaves of `LANES` rows, as in a k-d tree. A projection to principal axes never increases a
distance, so a leaf whose projected sphere is out of reach has no match.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.affine import AffineMatrix, Block, apply_affine_map, build_affine_matrix
from quadrat.estimators.blocks import allocate_aligned_rows
from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.raster.simd import (
    LANES,
    broadcast_scalar,
    find_greater_lanes,
    load_vector,
    multiply_add,
    select_if_greater,
    select_min,
    store_vector,
)

AXIS_COUNT = 12
BAND_BATCH_SIZE = 4
NEAREST_LEAF_COUNT = 3
"""The leaves that a pixel tests by increasing distance, before it tests the others in index order."""
_RELATIVE_TOLERANCE = 1e-4
"""Exceeds the rounding error of a float32 projection."""


class RadiusIndex(NamedTuple):
    squared_radius: np.float32
    axes: AffineMatrix
    leaf_rows: NDArray[np.float32]
    """Shaped (leaf, band, lane), padded with zero bands and repeated rows."""
    leaf_centres: NDArray[np.float32]
    """Shaped (leaf, axis)."""
    squared_reaches: NDArray[np.float32]
    """The squared distance from each leaf's centre from which a projected pixel cannot match its rows."""

    def find_matches(
        self, values: NDArray[np.float32], bands: np.ndarray, centre: np.ndarray, scale: np.ndarray
    ) -> NDArray[np.uint8]:
        """Return 1 for each pixel of `(values[bands] - centre) * scale` with a match. A missing value counts as 0."""
        matches, (leaf_count, band_count, _) = np.empty(values.shape[1], np.uint8), self.leaf_rows.shape
        strip, projected, distances, nearest = (
            allocate_aligned_rows(count, LANES) for count in (band_count, len(self.axes), leaf_count, 1)
        )
        _mark_matches(self, values, bands, centre, scale, strip, projected, distances, nearest, matches)
        return matches


def build_radius_index(training: NDArray[np.float32], squared_radius: np.float32) -> RadiusIndex:
    """Index `training`, shaped (band, row), whose bands should be centred and ordered by decreasing variance."""
    rows = np.pad(training, ((0, 0), (0, -training.shape[1] % LANES)), "edge").astype(np.float64)
    slopes = np.linalg.eigh(rows @ rows.T)[1].T[::-1][:AXIS_COUNT]
    projected = slopes @ rows
    leaves = np.array(_partition_rows(projected, np.arange(rows.shape[1])))
    centres = projected[:, leaves].mean(axis=2, keepdims=True)
    reaches = np.linalg.norm(projected[:, leaves] - centres, axis=0).max(axis=1) + np.sqrt(squared_radius)
    reaches += _RELATIVE_TOLERANCE * (reaches + np.linalg.norm(rows, axis=0).max()) + 1e-15
    leaf_rows = allocate_aligned_rows(len(leaves) * (len(rows) + -len(rows) % BAND_BATCH_SIZE), LANES)
    leaf_rows = leaf_rows.reshape(len(leaves), -1, LANES)
    leaf_rows[:, : len(rows)] = rows[:, leaves].swapaxes(0, 1)
    return RadiusIndex(
        squared_radius=squared_radius,
        axes=build_affine_matrix(slopes, np.zeros(len(slopes))),
        leaf_rows=leaf_rows,
        leaf_centres=np.ascontiguousarray(centres[:, :, 0].T, np.float32),
        squared_reaches=np.square(reaches).astype(np.float32),
    )


def _partition_rows(points: np.ndarray, indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Halve `indices` along the axis of `points` with the greatest variance, down to leaves of `LANES` rows."""
    if len(indices) == LANES:
        return [indices]
    ordered = indices[np.argsort(points[points[:, indices].var(axis=1).argmax(), indices])]
    middle = len(indices) // LANES // 2 * LANES
    return _partition_rows(points, ordered[:middle]) + _partition_rows(points, ordered[middle:])


@kernel
def _mark_matches(
    index: RadiusIndex,
    values: NDArray[np.float32],
    bands: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    strip: Block,
    projected: Block,
    distances: Block,
    nearest_leaves: Block,
    matches: NDArray[np.uint8],
) -> None:
    leaf_count = len(index.leaf_rows)
    for start in range(0, values.shape[1], LANES):
        size = min(LANES, values.shape[1] - start)
        for band in range(len(bands)):
            source_row = np.uint64(bands[band])
            for lane in range(size):
                value = (values[source_row, np.uint64(start + lane)] - centre[band]) * scale[band]
                strip[band, lane] = value if abs(value) < np.inf else 0
        apply_affine_map(index.axes, strip, projected)
        _measure_leaf_distances(index, projected, distances)
        unmatched_lanes = (1 << size) - 1
        for attempt in range(NEAREST_LEAF_COUNT + leaf_count):
            if attempt < NEAREST_LEAF_COUNT:
                candidate_lanes = _find_nearest_leaves(distances, nearest_leaves)
            else:
                leaf = attempt - NEAREST_LEAF_COUNT
                candidate_lanes = find_greater_lanes(np.inf, load_vector(distances, leaf * LANES))
                store_vector(nearest_leaves, 0, broadcast_scalar(leaf))
            candidate_lanes &= unmatched_lanes
            for lane in range(size if candidate_lanes else 0):
                if candidate_lanes >> lane & 1:
                    leaf = int(nearest_leaves[0, lane])
                    distances[leaf, lane] = np.inf
                    unmatched_lanes ^= _has_match(index.leaf_rows, leaf, strip, lane, index.squared_radius) << lane
            if not unmatched_lanes:
                break
        for lane in range(size):
            matches[start + lane] = ~unmatched_lanes >> lane & 1


@helper_kernel
def _measure_leaf_distances(index: RadiusIndex, projected: Block, distances: Block) -> None:
    """Write the squared `distances` to each leaf's centre, or infinity where the leaf is out of reach."""
    for leaf in range(len(distances)):
        total = broadcast_scalar(0)
        for axis in range(len(projected)):
            difference = load_vector(projected, axis * LANES) - index.leaf_centres[leaf, axis]
            total = multiply_add(difference, difference, total)
        store_vector(distances, leaf * LANES, select_if_greater(index.squared_reaches[leaf], total, total, np.inf))


@helper_kernel
def _find_nearest_leaves(distances: Block, nearest_leaves: Block) -> int:
    """Write each lane's argmin of `distances`, and return a bit mask of the lanes where the minimum is finite."""
    minimum, argmin = broadcast_scalar(np.inf), broadcast_scalar(0)
    for leaf in range(len(distances)):
        distance = load_vector(distances, leaf * LANES)
        argmin, minimum = select_if_greater(minimum, distance, leaf, argmin), select_min(distance, minimum)
    store_vector(nearest_leaves, 0, argmin)
    return find_greater_lanes(np.inf, minimum)


@helper_kernel
def _has_match(leaf_rows: NDArray[np.float32], leaf: int, strip: Block, lane: int, squared_radius: np.float32) -> bool:
    """Return whether a row of `leaf` is within the radius of the pixel in `lane`. Stops once all rows are beyond it."""
    total = broadcast_scalar(0)
    for band in range(0, len(strip), BAND_BATCH_SIZE):
        offset, row = (leaf * len(strip) + band) * LANES, np.uint64(band)
        p = load_vector(leaf_rows, offset) - strip[row, lane]
        q = load_vector(leaf_rows, offset + LANES) - strip[row + np.uint64(1), lane]
        r = load_vector(leaf_rows, offset + 2 * LANES) - strip[row + np.uint64(2), lane]
        s = load_vector(leaf_rows, offset + 3 * LANES) - strip[row + np.uint64(3), lane]
        total += (p * p + q * q) + (r * r + s * s)
        if find_greater_lanes(total, squared_radius) == 2**LANES - 1:
            return False
    return True
