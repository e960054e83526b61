"""The principal axes of each cell's points."""

import math

import numpy as np

from quadrat.features.lidar.frame import TICKS_PER_METRE
from quadrat.raster.kernels import inline_kernel, kernel

JACOBI_SWEEPS = 5
"""Convergence is quadratic, and a 3 x 3 matrix reaches rounding error in four sweeps."""
BATCH_SIZE = 256


def compute_principal_axes(x: np.ndarray, y: np.ndarray, z: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return, as (4, cell), the descending eigenvalues of the covariance and the last eigenvector's absolute z.

    `x` and `y` are in ticks, and `z` in metres. Cells with fewer than three points are NaN.
    """
    axes = np.empty((4, len(starts) - 1))
    _compute_principal_axes(x, y, z, starts, axes, np.zeros(9 * BATCH_SIZE))
    axes[:, np.diff(starts) < 3] = np.nan
    return axes


@kernel
def _compute_principal_axes(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, starts: np.ndarray, axes: np.ndarray, state: np.ndarray
) -> None:
    """`state` has 9 rows of BATCH_SIZE cells: the diagonal, the element opposite each, and each eigenvector's z."""
    for batch_start in range(0, axes.shape[1], BATCH_SIZE):
        cell_count = min(BATCH_SIZE, axes.shape[1] - batch_start)
        for index in range(cell_count):
            covariance = _compute_covariance(x, y, z, starts[batch_start + index], starts[batch_start + index + 1])
            for row, value in enumerate((*covariance, 0.0, 0.0, 1.0)):
                state[row * BATCH_SIZE + index] = value
        for _ in range(3 * JACOBI_SWEEPS):
            _apply_jacobi_rotation(state)
        for index in range(cell_count):
            a, b, c = state[index], state[BATCH_SIZE + index], state[2 * BATCH_SIZE + index]
            smallest, cell = min(a, b, c), batch_start + index
            axes[0, cell], axes[1, cell], axes[2, cell] = max(a, b, c), max(min(a, b), min(max(a, b), c)), smallest
            axes[3, cell] = abs(state[(6 if a == smallest else 7 if b == smallest else 8) * BATCH_SIZE + index])


@inline_kernel
def _compute_covariance(x: np.ndarray, y: np.ndarray, z: np.ndarray, first: int, end: int) -> tuple[float, ...]:
    """Return xx, yy, zz, yz, zx and xy. Sums of small integers are exact, and so independent of point order."""
    if first == end:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    points = range(np.uint64(first), np.uint64(end))
    min_x, min_y, min_z = x[first], y[first], z[first]
    for point in points:
        min_x, min_y, min_z = min(min_x, x[point]), min(min_y, y[point]), min(min_z, z[point])
    sum_x = sum_y = sum_z = xx = yy = zz = yz = zx = xy = 0.0
    for point in points:
        dx, dy = float(x[point] - min_x), float(y[point] - min_y)
        dz = np.rint(z[point] * TICKS_PER_METRE) - np.rint(min_z * TICKS_PER_METRE)
        sum_x, sum_y, sum_z = sum_x + dx, sum_y + dy, sum_z + dz
        xx, yy, zz, yz, zx, xy = xx + dx * dx, yy + dy * dy, zz + dz * dz, yz + dy * dz, zx + dz * dx, xy + dx * dy
    count = end - first
    scale = 1 / (float(count) * (count - 1) * TICKS_PER_METRE**2)
    return (
        (count * xx - sum_x * sum_x) * scale,
        (count * yy - sum_y * sum_y) * scale,
        (count * zz - sum_z * sum_z) * scale,
        (count * yz - sum_y * sum_z) * scale,
        (count * zx - sum_z * sum_x) * scale,
        (count * xy - sum_x * sum_y) * scale,
    )


@inline_kernel
def _apply_jacobi_rotation(state: np.ndarray) -> None:
    """Zero the element between axes a and b in every cell, then relabel (a, b, c) as (c, a, b) for the next call."""
    for index in range(BATCH_SIZE):
        aa, bb, cc = state[index], state[BATCH_SIZE + index], state[2 * BATCH_SIZE + index]
        bc, ca, ab = state[3 * BATCH_SIZE + index], state[4 * BATCH_SIZE + index], state[5 * BATCH_SIZE + index]
        a_z, b_z, c_z = state[6 * BATCH_SIZE + index], state[7 * BATCH_SIZE + index], state[8 * BATCH_SIZE + index]
        # Flushing a converged element to 0 avoids subnormal numbers, which are slow.
        ab = ab if abs(ab) > 1e-20 * (aa + bb + cc) else 0.0
        half_difference = (bb - aa) / 2
        denominator = half_difference + math.copysign(math.sqrt(half_difference**2 + ab * ab), half_difference)
        tangent = ab / (denominator if denominator != 0 else 1.0)
        cosine = 1 / math.sqrt(1 + tangent * tangent)
        sine = tangent * cosine
        state[index], state[BATCH_SIZE + index], state[2 * BATCH_SIZE + index] = (
            bb + tangent * ab,
            cc,
            aa - tangent * ab,
        )
        state[3 * BATCH_SIZE + index], state[4 * BATCH_SIZE + index] = cosine * ca - sine * bc, 0.0
        state[5 * BATCH_SIZE + index] = sine * ca + cosine * bc
        state[6 * BATCH_SIZE + index], state[7 * BATCH_SIZE + index] = sine * a_z + cosine * b_z, c_z
        state[8 * BATCH_SIZE + index] = cosine * a_z - sine * b_z
