"""Linear interpolation in the Delaunay triangulation of points with integer coordinates.

Qhull resolves cocircular points by input order and takes several times as long as the rest of a run. Here predicates
are exact and ties are broken by coordinates, so a point set has the same triangulation in every block.

Triangle t has the edges 3t, 3t + 1 and 3t + 2, anticlockwise. `corners[edge]` is the point where an edge starts,
and `twins[edge]` the same edge in the neighbouring triangle, or -1.
"""

import math
from typing import Any

import numpy as np

from quadrat.features.lidar.frame import argsort_by_key, compute_bin_indices
from quadrat.raster.kernels import inline_kernel, kernel

POINTS_PER_BIN = 6


class Triangulation:
    """Uses the lowest of points with equal (x, y), and no triangle with a circumcircle over `max_circumcircle_size`."""

    def __init__(self, x: np.ndarray, y: np.ndarray, z: np.ndarray, max_circumcircle_size: int) -> None:
        order, count = _compute_serpentine_order(x, y), len(x)
        self._max_circumcircle_size = max_circumcircle_size
        # Enclose the points in four corners that are too distant to be in a usable triangle.
        margin = 2 * max_circumcircle_size
        self._box = left, top, right, bottom = x.min() - margin, y.min() - margin, x.max() + margin, y.max() + margin
        self._xy = np.empty((count + 4, 2), np.int64)
        self._xy[:count, 0], self._xy[:count, 1] = x[order], y[order]
        self._xy[count:] = (left, top), (right, top), (right, bottom), (left, bottom)
        self._z = np.append(z[order], [np.nan] * 4)
        # Linking an edge to -1 writes to the last element, which is unused.
        self._corners, self._twins = np.empty((2, 6 * count + 7), np.int32)
        self._corners[:6], self._twins[:6] = count + np.array([0, 1, 2, 0, 2, 3]), (-1, -1, 3, 2, -1, -1)
        _insert_points(self._xy, self._z, self._corners, self._twins, np.empty(count + 4, np.int32))

    def get_vertices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (x, y) and the z of each distinct point."""
        used = np.flatnonzero(~np.isnan(self._z))
        return self._xy.take(used, axis=0), self._z[used]

    def interpolate(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return z at (x, y), or NaN where there is no usable triangle."""
        left, top, right, bottom = self._box
        x, y, z = np.clip(x, left + 1, right - 1), np.clip(y, top + 1, bottom - 1), np.empty(len(x))
        if len(z):
            _interpolate(
                self._xy,
                self._z,
                self._corners,
                self._twins,
                self._max_circumcircle_size,
                x,
                y,
                _compute_serpentine_order(x, y),
                z,
            )
        return z


def _compute_serpentine_order(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Order points along narrow strips of alternating direction, to shorten the walk between their triangles."""
    width, height = float(np.ptp(x)), float(np.ptp(y))
    side = max(math.sqrt(width * height * POINTS_PER_BIN / len(x)), max(width, height) / len(x), 1)
    bin_indices, shape = compute_bin_indices(x, y, int(side))
    bin_ranks = np.arange(math.prod(shape)).reshape(shape)
    bin_ranks[1::2] = bin_ranks[1::2, ::-1]
    return argsort_by_key(bin_ranks.ravel()[bin_indices], bin_ranks.size)[0]


@inline_kernel
def _is_right_of_edge(ax: int, ay: int, bx: int, by: int) -> bool:
    """Return whether (ε, ε²) is to the right of the line from a to b."""
    orientation = ax * by - ay * bx
    return orientation < 0 if orientation else by > ay if by != ay else bx < ax


@inline_kernel
def _locate_triangle(xy: np.ndarray, corners: np.ndarray, twins: np.ndarray, edge: Any, x: int, y: int) -> int:
    """Walk from the triangle of `edge`, and return the first edge of the triangle that contains (x + ε, y + ε²)."""
    while True:
        # Testing all three edges leaves one unpredictable branch. Unsigned indices skip the check for negative ones.
        a, b, c = _get_index(corners, edge), _get_index(corners, edge + 1), _get_index(corners, edge + 2)
        ax, ay, bx, by, cx, cy = xy[a, 0] - x, xy[a, 1] - y, xy[b, 0] - x, xy[b, 1] - y, xy[c, 0] - x, xy[c, 1] - y
        is_outside_bc, is_outside_ca = _is_right_of_edge(bx, by, cx, cy), _is_right_of_edge(cx, cy, ax, ay)
        if not (_is_right_of_edge(ax, ay, bx, by) | is_outside_bc | is_outside_ca):
            return edge
        edge = np.int64(_get_index(twins, edge + max(int(is_outside_bc), 2 * is_outside_ca)) // np.uint64(3)) * 3


@inline_kernel
def _get_index(indices: np.ndarray, position: int) -> np.uint64:
    return np.uint64(indices[np.uint64(position)])


@kernel
def _should_flip(ax: int, ay: int, bx: int, by: int, cx: int, cy: int) -> bool:
    """Return whether the diagonal from the origin to c must replace the one from a to b."""
    a, b, c = ax * ax + ay * ay, bx * bx + by * by, cx * cx + cy * cy
    bc, ca, ab = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
    approximate = float(a) * bc + float(b) * ca + float(c) * ab
    if abs(approximate) > 4e18:
        return approximate < 0
    # The sum fits in int64, so it is exact even if its terms overflow.
    exact = np.int64(np.uint64(a) * np.uint64(bc) + np.uint64(b) * np.uint64(ca) + np.uint64(c) * np.uint64(ab))
    if exact:
        return bool(exact < 0)
    return min(0, (cx << 31) + cy) < min((ax << 31) + ay, (bx << 31) + by)


@kernel
def _insert_points(xy: np.ndarray, z: np.ndarray, corners: np.ndarray, twins: np.ndarray, pending: np.ndarray) -> None:
    """Apply Lawson's insertion in passes of increasing density. The z of a duplicate point becomes NaN."""
    count, edge_count = len(z) - 4, 6
    edge = 0
    for shift in range(21, -1, -3):
        for point in range(0, count, 1 << shift):
            if shift < 21 and (point >> shift) % 8 == 0:
                continue
            x, y = xy[point, 0], xy[point, 1]
            edge = _locate_triangle(xy, corners, twins, edge, x, y)
            for side in range(3):
                other = corners[edge + side]
                if xy[other, 0] == x and xy[other, 1] == y:
                    z[other], z[point] = min(z[other], z[point]), np.nan
            if math.isnan(z[point]):
                continue

            # Split in three. Each triangle at the new point has it last, and so its outer edge first.
            a, b, c = corners[edge], corners[edge + 1], corners[edge + 2]
            second, third, beyond_b, beyond_c = edge_count, edge_count + 3, twins[edge + 1], twins[edge + 2]
            edge_count += 6
            corners[second], corners[second + 1], corners[third], corners[third + 1] = b, c, c, a
            corners[edge + 2] = corners[second + 2] = corners[third + 2] = point
            twins[second], twins[beyond_b], twins[third], twins[beyond_c] = beyond_b, second, beyond_c, third
            twins[edge + 1], twins[second + 2] = second + 2, edge + 1
            twins[second + 1], twins[third + 2] = third + 2, second + 1
            twins[third + 1], twins[edge + 2] = edge + 2, third + 1

            pending[0], pending[1], pending[2], pending_count = edge, second, third, 3
            while pending_count:
                pending_count -= 1
                near = pending[pending_count]
                twin = twins[near]
                if twin < 0:
                    continue
                far = twin // 3 * 3
                after, before = far + (twin + 1) % 3, far + (twin + 2) % 3
                a, b, c = corners[near], corners[near + 1], corners[before]
                if _should_flip(xy[a, 0] - x, xy[a, 1] - y, xy[b, 0] - x, xy[b, 1] - y, xy[c, 0] - x, xy[c, 1] - y):
                    beyond_a, beyond_c, spoke = twins[after], twins[before], twins[near + 1]
                    corners[near + 1], corners[far], corners[far + 1], corners[far + 2] = c, c, b, point
                    twins[near], twins[beyond_a], twins[far], twins[beyond_c] = beyond_a, near, beyond_c, far
                    twins[far + 1], twins[spoke], twins[near + 1], twins[far + 2] = spoke, far + 1, far + 2, near + 1
                    pending[pending_count], pending[pending_count + 1] = near, far
                    pending_count += 2


@kernel
def _interpolate(
    xy: np.ndarray,
    z: np.ndarray,
    corners: np.ndarray,
    twins: np.ndarray,
    max_circumcircle_size: int,
    xs: np.ndarray,
    ys: np.ndarray,
    order: np.ndarray,
    interpolated: np.ndarray,
) -> None:
    edge = 0
    for query in order:
        x, y = xs[query], ys[query]
        edge = _locate_triangle(xy, corners, twins, edge, x, y)
        # Starting at the nearest corner (then the western one) makes the rounding the same in any block.
        nearest_side, min_distance, min_position = 0, 2**62, 0
        for side in range(3):
            corner = _get_index(corners, edge + side)
            dx, dy = xy[corner, 0] - x, xy[corner, 1] - y
            distance, position = dx * dx + dy * dy, (dx << 31) + dy
            is_nearer = (distance < min_distance) | ((distance == min_distance) & (position < min_position))
            nearest_side += is_nearer * (side - nearest_side)
            min_position += is_nearer * (position - min_position)
            min_distance = min(min_distance, distance)
        first, second = _get_index(corners, edge + nearest_side), _get_index(corners, edge + (nearest_side + 1) % 3)
        third = _get_index(corners, edge + (nearest_side + 2) % 3)
        x, y = x - xy[first, 0], y - xy[first, 1]
        bx, by = xy[second, 0] - xy[first, 0], xy[second, 1] - xy[first, 1]
        cx, cy = xy[third, 0] - xy[first, 0], xy[third, 1] - xy[first, 1]
        area = bx * cy - by * cx
        sides = float(bx * bx + by * by) * (cx * cx + cy * cy) * ((bx - cx) ** 2 + (by - cy) ** 2)
        if x == 0 and y == 0:
            interpolated[query] = z[first]
        elif sides > (float(max_circumcircle_size) * area) ** 2:
            interpolated[query] = np.nan
        else:
            rise = (z[second] - z[first]) * (x * cy - y * cx) + (z[third] - z[first]) * (bx * y - by * x)
            interpolated[query] = z[first] + rise / area
