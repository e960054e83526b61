"""The echo ratio: the percentage of the points in a vertical cylinder that are also in a sphere of that radius."""

import math

import numpy as np

from quadrat.features.lidar.frame import TICKS_PER_METRE, Points, argsort_by_key, compute_bin_indices
from quadrat.raster.kernels import kernel

MIN_BIN_TICKS = TICKS_PER_METRE // 2


def compute_echo_ratios(points: Points, query_mask: np.ndarray, radius: float) -> np.ndarray:
    """Return the echo ratio for `radius` metres, counting the centre point. NaN outside `query_mask`."""
    radius_ticks = round(radius * TICKS_PER_METRE)
    bin_index, shape = compute_bin_indices(points["x"], points["y"], max(radius_ticks, MIN_BIN_TICKS))
    order, starts = argsort_by_key(bin_index, math.prod(shape))
    x, y, z = (
        points["x"][order].astype(float),
        points["y"][order].astype(float),
        np.rint(points["z"][order] * TICKS_PER_METRE),
    )
    ratios = np.full(len(order), np.nan)
    _count_neighbours(x, y, z, order, query_mask, starts, shape[1], float(radius_ticks) ** 2, ratios)
    return ratios


@kernel
def _count_neighbours(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    order: np.ndarray,
    query_mask: np.ndarray,
    starts: np.ndarray,
    width: int,
    squared_radius: float,
    ratios: np.ndarray,
) -> None:
    for bin_index in range(len(starts) - 1):
        for point in range(starts[bin_index], starts[bin_index + 1]):
            if not query_mask[order[point]]:
                continue
            in_sphere = in_cylinder = 0
            for row in range(-1, 2):
                centre_bin = bin_index + row * width
                # Unsigned indices skip the check for negative indices, which would prevent vectorisation.
                for other in range(np.uint64(starts[centre_bin - 1]), np.uint64(starts[centre_bin + 2])):
                    squared_distance = (x[other] - x[point]) ** 2 + (y[other] - y[point]) ** 2
                    in_cylinder += squared_distance <= squared_radius
                    in_sphere += squared_distance + (z[other] - z[point]) ** 2 <= squared_radius
            ratios[order[point]] = 100 * in_sphere / in_cylinder
