"""Flow accumulation by multiple flow directions, within one padded block.

Each pixel sums the inflow from its higher neighbours in a fixed order, so the result does not depend on the blocks.
Flow ends in pits and flats.
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from quadrat.features.terrain.ground_sample_distance import Floats
from quadrat.features.terrain.pyramid import PyramidLevel
from quadrat.features.unbounded.propagation import BandArray, get_inner_border_indices
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.raster.layer import Layer, Pixels

CONVERGENCE = 1.1
NEIGHBOUR_OFFSETS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


@dataclass(frozen=True)
class CatchmentSolver:
    """Two bands: the area that drains through a pixel, and the sum over that area of its slope in radians."""

    terrain: PyramidLevel
    slopes: Layer
    """In radians."""

    def start(self, block: Window, padded: Pixels) -> None:
        heights = np.nan_to_num(self.terrain.read_patch(block, 0).padded, nan=-np.inf)
        summits = (heights == maximum_filter(heights, 3)) & np.isfinite(heights)
        self._accumulate_block(block, padded, np.flatnonzero(np.pad(summits, 1)))

    def resume(self, block: Window, padded: Pixels) -> None:
        self._accumulate_block(block, padded, get_inner_border_indices(padded.shape[1:]))

    def _accumulate_block(self, block: Window, padded: Pixels, seeds: NDArray[np.int64]) -> None:
        patch = self.terrain.read_patch(block, 2)
        pixel_heights, pixel_widths = patch.gsd.get_pixel_sizes(block.pad(1))
        distances = np.hypot(
            pixel_heights * np.array(NEIGHBOUR_OFFSETS)[:, 0], pixel_widths * np.array(NEIGHBOUR_OFFSETS)[:, 1]
        )
        pixel_areas = (pixel_heights * pixel_widths).ravel()
        _accumulate_flow(
            np.array(patch.padded), np.array(self.slopes.read(block)[0]), distances, pixel_areas, seeds, padded
        )


@kernel
def _compute_flow_weight(drop: float, distance: float) -> float:
    """Return the unnormalised weight of the flow to a neighbour that is `drop` lower at `distance`."""
    return math.atan(drop / distance) ** CONVERGENCE


@kernel
def _sum_flow_weights(heights: BandArray, distances: Floats, row: int, col: int) -> float:
    total = 0.0
    for direction, (row_offset, col_offset) in enumerate(NEIGHBOUR_OFFSETS):
        drop = heights[row + 1, col + 1] - heights[row + 1 + row_offset, col + 1 + col_offset]
        if drop > 0:
            total += _compute_flow_weight(drop, distances[row, direction])
    return total


@kernel
def _accumulate_flow(
    heights: BandArray,
    slopes: BandArray,
    distances: Floats,
    pixel_areas: Floats,
    seeds: NDArray[np.int64],
    padded: Pixels,
) -> None:
    """Recompute `seeds` and every changed pixel downstream of them, by descending height.

    Rows and columns index `padded`. `heights` has one more pixel of padding, and `slopes` one less.
    """
    height, width = padded.shape[1:]
    weight_sums = np.zeros((height, width))
    visited = np.ones((height, width), np.bool_)
    visited[1:-1, 1:-1] = False
    heap = [(np.float32(0), 0) for _ in range(0)]
    for seed in seeds:
        row, col = divmod(seed, width)
        if not visited[row, col] and not np.isnan(heights[row + 1, col + 1]):
            visited[row, col] = True
            heapq.heappush(heap, (-heights[row + 1, col + 1], seed))
    while heap:
        row, col = divmod(heapq.heappop(heap)[1], width)
        centre_height = heights[row + 1, col + 1]
        area = pixel_areas[row]
        slope_sum = area * slopes[row - 1, col - 1]
        for direction, (row_offset, col_offset) in enumerate(NEIGHBOUR_OFFSETS):
            neighbour = row + row_offset, col + col_offset
            drop = heights[neighbour[0] + 1, neighbour[1] + 1] - centre_height
            if drop > 0 and padded[0][neighbour] > 0:
                if weight_sums[neighbour] == 0:
                    weight_sums[neighbour] = _sum_flow_weights(heights, distances, neighbour[0], neighbour[1])
                fraction = _compute_flow_weight(drop, distances[neighbour[0], direction]) / weight_sums[neighbour]
                area += fraction * padded[0][neighbour]
                slope_sum += fraction * padded[1][neighbour]
        if np.float32(area) == padded[0, row, col] and np.float32(slope_sum) == padded[1, row, col]:
            continue
        padded[0, row, col], padded[1, row, col] = area, slope_sum
        for row_offset, col_offset in NEIGHBOUR_OFFSETS:
            neighbour_height = heights[row + 1 + row_offset, col + 1 + col_offset]
            if neighbour_height < centre_height and not visited[row + row_offset, col + col_offset]:
                visited[row + row_offset, col + col_offset] = True
                heapq.heappush(heap, (-neighbour_height, (row + row_offset) * width + col + col_offset))
