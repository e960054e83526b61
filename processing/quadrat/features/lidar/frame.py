"""Point coordinates in integer ticks along a grid's axes, so that geometry is exact in any block and point order."""

from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import Window, compute_nominal_pixel_size_metres
from quadrat.raster.kernels import kernel

TICKS_PER_METRE = 20_000
"""The common LAS precisions, from 0.1 mm up, are integer multiples of a tick."""
GROUND, WATER = 2, 9

Points = dict[str, np.ndarray]
"""Columns by name: x and y in ticks, z in metres, and the fields of the files."""


def take_points(points: Points, indices: np.ndarray) -> Points:
    return {name: column.take(indices) for name, column in points.items()}


def filter_points(points: Points, mask: np.ndarray) -> Points:
    return points if mask.all() else take_points(points, np.flatnonzero(mask))


def select_ground_points(points: Points) -> np.ndarray:
    """Return the mask of the points that define the terrain model."""
    return (points["classification"] == GROUND) | (points["classification"] == WATER)


@dataclass(frozen=True)
class TickAxis:
    """The rows or the columns of a grid, in ticks from the origin of its CRS."""

    start: int
    cell: float
    first: int
    last: int
    """`first` and `last` bound the cloud. Points on its southern edge would otherwise form an extra row."""

    def to_cells(self, ticks: np.ndarray) -> np.ndarray:
        return _compute_axis_cells(ticks, self.start, self.cell, self.first, self.last)

    def to_ticks(self, cells: np.ndarray | float) -> np.ndarray:
        return np.rint(self.start + np.multiply(cells, self.cell)).astype(np.int64)

    def is_in_range(self, ticks: np.ndarray, cell: int, count: int, margin: np.ndarray | float) -> np.ndarray:
        return (ticks >= self.to_ticks(cell) - margin) & (ticks <= self.to_ticks(cell + count) + margin)


@dataclass(frozen=True)
class TickFrame:
    """x runs along the columns and y down the rows."""

    grid: GeoBox
    to_ticks: Affine
    rows: TickAxis
    cols: TickAxis

    @classmethod
    def from_grid(cls, grid: GeoBox, extent: shapely.Geometry) -> TickFrame:
        """Create the frame of `grid`. `extent` is that of the cloud, in pixel coordinates."""
        height, width = (
            round(side_ticks * TICKS_PER_METRE, 6) for side_ticks in compute_nominal_pixel_size_metres(grid)
        )
        a, b, corner_x, d, e, corner_y = grid.transform[:6]
        to_ticks = Affine.scale(width, height) * ~Affine(a, b, 0, d, e, 0)
        left, top = (round(ticks) for ticks in to_ticks * (corner_x, corner_y))
        west, north, east, south = extent.bounds
        return cls(
            grid,
            to_ticks,
            TickAxis(top, height, top + round(north * height), top + round(south * height) - 1),
            TickAxis(left, width, left + round(west * width), left + round(east * width)),
        )

    @property
    def cell_area(self) -> float:
        """In square metres."""
        return self.rows.cell * self.cols.cell / TICKS_PER_METRE**2

    def project_to_ticks(self, x: np.ndarray, y: np.ndarray, crs: CRS) -> tuple[np.ndarray, np.ndarray]:
        """Convert coordinates in `crs` to ticks."""
        if crs != self.grid.crs:
            x, y = crs.transformer_to_crs(self.grid.crs)(x, y)
        a, b, _, d, e, _ = self.to_ticks[:6]
        return _convert_to_ticks(x, y, a, b), _convert_to_ticks(x, y, d, e)

    def is_near_window(self, points: Points, window: Window, metres: np.ndarray | float) -> np.ndarray:
        across = self.cols.is_in_range(points["x"], window.col, window.width, metres * TICKS_PER_METRE)
        return across & self.rows.is_in_range(points["y"], window.row, window.height, metres * TICKS_PER_METRE)

    def compute_cell_indices(self, points: Points, window: Window) -> np.ndarray:
        """Return each point's row-major cell index in `window`, or the cell count for points outside it."""
        rows, cols = self.rows.to_cells(points["y"]) - window.row, self.cols.to_cells(points["x"]) - window.col
        inside = (rows >= 0) & (rows < window.height) & (cols >= 0) & (cols < window.width)
        return np.where(inside, rows * window.width + cols, window.height * window.width)

    def compute_centres(self, cells: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
        rows, cols = np.divmod(cells, window.width)
        return self.cols.to_ticks(cols + window.col + 0.5), self.rows.to_ticks(rows + window.row + 0.5)


def compute_bin_indices(x: np.ndarray, y: np.ndarray, side_ticks: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Return each point's row-major index in square bins anchored at the origin, and the shape of the bins.

    The shape includes a border of empty bins, so that every occupied bin has eight neighbours.
    """
    rows, cols = y // side_ticks, x // side_ticks
    rows -= rows.min() - 1
    cols -= cols.min() - 1
    shape = int(rows.max()) + 2, int(cols.max()) + 2
    rows *= shape[1]
    rows += cols
    return rows, shape


def argsort_by_key(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Counting-sort `keys`, which are below `count`. Return the order and the `count` + 1 offsets of the keys."""
    starts = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(keys, minlength=count), out=starts[1:])
    order = np.empty(len(keys), np.int64)
    _fill_sort_order(keys, starts.copy(), order)
    return order, starts


def _convert_to_ticks(x: np.ndarray, y: np.ndarray, per_x: float, per_y: float) -> np.ndarray:
    ticks = x * per_x + y * per_y if per_x and per_y else x * per_x if per_x else y * per_y
    # Flooring keeps a point in its cell. The tolerance absorbs the rounding error of integer coordinates.
    ticks += 1e-3
    return np.floor(ticks, out=ticks).astype(np.int64)


@kernel
def _compute_axis_cells(ticks: np.ndarray, start: int, cell: float, first: int, last: int) -> np.ndarray:
    cells = np.empty_like(ticks)
    for point in range(len(ticks)):
        cells[point] = np.floor((max(min(ticks[point], last), first) - start) / cell)
    return cells


@kernel
def _fill_sort_order(keys: np.ndarray, next_indices: np.ndarray, order: np.ndarray) -> None:
    for point in range(len(keys)):
        order[next_indices[keys[point]]] = point
        next_indices[keys[point]] += 1
