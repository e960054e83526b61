"""The geometry of chips: overlapping squares of pixels, each of which a model processes as a whole."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import Window

Boxes = NDArray[np.int64]
"""Rectangles of pixels as (top, left, bottom, right), shaped (n, 4). `bottom` and `right` are exclusive."""

_OUTWARD = np.array([-1, -1, 1, 1])


class ChipGrid(NamedTuple):
    """Chips of `size` pixels at intervals of `stride`. A pixel's value depends on every chip that contains it."""

    size: int
    stride: int
    origin: tuple[int, int]
    """The (row, column) of the top left pixel of one chip."""
    input_radius: int = 0
    """The support radius of the layer that the chips are cut from."""
    halo: int = 0
    """The cumulative window radius of the features that are computed from the chips' output."""

    @classmethod
    def from_grid(cls, grid: GeoBox, size: int, stride: int, input_radius: int = 0) -> ChipGrid:
        """Anchor the chips to the origin of the CRS, so that grids which differ only in extent have the same chips."""
        # The 1e-3 absorbs rounding in grids that are aligned to the origin.
        column, row = (math.floor(index + 1e-3) % stride for index in ~grid.transform * (0, 0))
        return cls(size, stride, (row, column), input_radius)

    def list_chips(self, boxes: Boxes) -> list[Window]:
        """Return the distinct chips that the pixels of `boxes` depend on, in row-major order."""
        corners = {
            (row, column)
            for top, left, bottom, right in np.unique(self._compute_chip_bounds(boxes), axis=0).tolist()
            for row in range(top, bottom - self.size + 1, self.stride)
            for column in range(left, right - self.size + 1, self.stride)
        }
        return [Window(row, column, self.size, self.size) for row, column in sorted(corners)]

    def list_window_chips(self, window: Window) -> list[Window]:
        return self.list_chips(create_boxes(*window))

    def compute_supports(self, boxes: Boxes) -> Boxes:
        """Return, for each of `boxes`, the box of the source pixels that its values depend on."""
        return self._compute_chip_bounds(boxes) + self.input_radius * _OUTWARD

    def _compute_chip_bounds(self, boxes: Boxes) -> Boxes:
        start, stop = np.hsplit(boxes + self.halo * _OUTWARD - np.tile(self.origin, 2), 2)
        first, last = (start - self.size) // self.stride + 1, (stop - 1) // self.stride
        return np.hstack([first * self.stride, last * self.stride + self.size]) + np.tile(self.origin, 2)


def create_boxes(
    row: np.ndarray | int, column: np.ndarray | int, height: np.ndarray | int, width: np.ndarray | int
) -> Boxes:
    return np.column_stack([row, column, row + height, column + width]).astype(np.int64)


def compute_bounding_boxes(bounds: NDArray[np.float64]) -> Boxes:
    """Return the pixels that each (left, top, right, bottom) in pixel coordinates touches."""
    return np.floor(bounds[:, [1, 0, 3, 2]]).astype(np.int64) + np.array([0, 0, 1, 1])
