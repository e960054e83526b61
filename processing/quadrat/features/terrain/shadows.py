"""Cast shadows from terrain at any distance: near terrain at full resolution, distant terrain from the pyramid."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.features.terrain.pyramid import FACTOR, PyramidLevel, compute_bounding_window
from quadrat.features.terrain.surface import ElevationPatch
from quadrat.raster.kernels import kernel

RAY_STEPS = 255
"""The length of a ray on one level, in cells. Its first cell on the next level subtends under 0.7 degrees."""


def count_shadow_levels(grid: GeoBox) -> int:
    """Return the number of pyramid levels that a ray needs to cross `grid`."""
    return 1 + math.ceil(math.log(max(max(grid.shape) / RAY_STEPS, 1), FACTOR))


class Horizon:
    """The terrain around a patch, read once for many solar positions."""

    def __init__(self, levels: Sequence[PyramidLevel], patch: ElevationPatch) -> None:
        self._heights = np.ascontiguousarray(patch.get_heights())
        self._min_height = float(np.nanmin(self._heights))
        self._pixel_size = patch.gsd.pixel_size
        self._level_patches = []
        for level in levels:
            rows, cols = (
                (offsets + level.scale // 2) // level.scale for offsets in level.compute_pixel_offsets(patch.window)
            )
            padded_heights = np.array(level.read_patch(compute_bounding_window(rows, cols), RAY_STEPS).padded)
            # The margin covers the rounding of interpolated heights.
            row_maxima = np.fmax.reduce(padded_heights, axis=1) + np.float32(0.01)
            self._level_patches.append((level.scale, padded_heights, row_maxima, rows - rows[0], cols - cols[0]))

    def compute_sunlit_mask(self, down: float, across: float, up: float) -> NDArray[np.bool_]:
        """Return the mask of unshaded pixels for a solar direction along the grid's axes."""
        heading = np.array([down, across]) / self._pixel_size
        major_component = max(np.abs(heading).max(), 1e-12)
        is_sunlit = np.ones(self._heights.shape, np.bool_)
        for scale, padded_heights, row_maxima, rows, cols in self._level_patches:
            steps = np.arange(1 if scale == 1 else RAY_STEPS // FACTOR + 1, RAY_STEPS + 1)
            ray = RAY_STEPS + steps[:, None] * (heading / major_component)
            rises = (steps * (scale * max(up, 0) / major_component)).astype(np.float32)
            shadow_heights = np.full(np.subtract(padded_heights.shape, 2 * RAY_STEPS), -np.inf, np.float32)
            if _compute_shadow_heights(padded_heights, row_maxima, ray, rises, self._min_height, shadow_heights):
                is_sunlit &= self._heights >= (shadow_heights if scale == 1 else shadow_heights[:, cols][rows])
        return is_sunlit


@kernel
def _compute_shadow_heights(
    padded_heights: NDArray[np.float32],
    row_maxima: NDArray[np.float32],
    ray: NDArray[np.float64],
    rises: NDArray[np.float32],
    min_height: float,
    shadow_heights: NDArray[np.float32],
) -> bool:
    """Compute each cell's shadow height where it may exceed `min_height`, and return whether it may anywhere.

    Heights along the ray are interpolated. With nearest-neighbour sampling, a planar slope would shade itself.
    """
    has_shadow = False
    for row in range(len(shadow_heights)):
        shadow_row = shadow_heights[row]
        for step in range(len(rises)):
            down, across, rise = ray[step, 0], ray[step, 1], rises[step]
            upper, lower = row + math.floor(down), row + math.ceil(down)
            if max(row_maxima[upper], row_maxima[lower]) - rise > min_height:
                has_shadow = True
                first, second = padded_heights[upper, math.floor(across) :], padded_heights[lower, math.ceil(across) :]
                # The ray advances exactly one cell along one of the axes.
                fraction = np.float32(down % 1 + across % 1)
                for col in range(len(shadow_row)):
                    height = first[col] + fraction * (second[col] - first[col]) - rise
                    shadow_row[col] = height if height > shadow_row[col] else shadow_row[col]
    return has_shadow
