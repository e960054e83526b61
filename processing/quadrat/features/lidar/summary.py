"""Properties of a cloud that its headers lack: populated fields, height normalisation and the covered area."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from quadrat.features.lidar.frame import GROUND, TICKS_PER_METRE, Points, TickFrame
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.storage.store import Arrays

NO_CELL = 2**52
SCAN_LINE_GAP = 2
"""The distance in metres over which a row or column without returns takes the extents of its neighbours."""
ZERO_HEIGHT_TOLERANCE, NEAR_ZERO_HEIGHT_TOLERANCE = 0.1, 0.5
"""Metres. In a normalised cloud, half of the ground is at zero and all but a thousandth of it near zero."""


@dataclass(frozen=True)
class ReturnOutline:
    """The first and last cell with a return in each row and in each column of a window, as (2, line) arrays."""

    window: Window
    in_rows: np.ndarray
    in_cols: np.ndarray

    def crop(self, window: Window) -> ReturnOutline:
        rows, cols = window.get_slices_in(self.window)
        return ReturnOutline(window, self.in_rows[:, rows], self.in_cols[:, cols])

    def compute_enclosed_mask(self) -> np.ndarray:
        """Return the mask of cells between returns in both their row and their column: lakes, but not margins."""
        rows, cols = np.ogrid[self.window.slices]
        (west, east), (north, south) = self.in_rows[..., None], self.in_cols
        return (west <= cols) & (cols <= east) & (north <= rows) & (rows <= south)

    def compute_bounds(self) -> Window | None:
        """Return the bounding window of the enclosed cells, or None if there are none."""
        enclosed = self.compute_enclosed_mask()
        rows, cols = np.flatnonzero(enclosed.any(axis=1)).tolist(), np.flatnonzero(enclosed.any(axis=0)).tolist()
        if not rows:
            return None
        return Window(
            self.window.row + rows[0], self.window.col + cols[0], rows[-1] + 1 - rows[0], cols[-1] + 1 - cols[0]
        )


@dataclass(frozen=True)
class PointCloudSummary:
    """Properties of all points of a cloud, which do not depend on how they are split into files."""

    has_points: bool
    has_intensity: bool
    has_return_numbers: bool
    is_classified: bool
    is_normalised: bool
    ground_by_chunk: np.ndarray
    outline: ReturnOutline

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> PointCloudSummary:
        """Interpret the result of `merge_summaries`."""
        points, with_intensity, with_return_number, ground, at_zero, near_zero = arrays["counts"].tolist()
        in_rows, in_cols = arrays["in_rows"], arrays["in_cols"]
        return cls(
            has_points=points > 0,
            has_intensity=with_intensity > 0,
            has_return_numbers=with_return_number > 0,
            is_classified=ground > 0,
            is_normalised=ground > 0 and at_zero >= 0.5 * ground and near_zero >= 0.999 * ground,
            ground_by_chunk=arrays["ground_by_part"],
            outline=ReturnOutline(Window(0, 0, in_rows.shape[1], in_cols.shape[1]), in_rows, in_cols),
        )


def summarize_points(points: Points, frame: TickFrame) -> Arrays:
    """Summarise one chunk, for `merge_summaries`."""
    ground = np.abs(points["z"][points["classification"] == GROUND])
    counts = [
        len(points["z"]),
        *[np.count_nonzero(points[field]) for field in ("intensity", "return_number")],
        len(ground),
        (ground <= ZERO_HEIGHT_TOLERANCE).sum(),
        (ground <= NEAR_ZERO_HEIGHT_TOLERANCE).sum(),
    ]
    rows, cols = frame.rows.to_cells(points["y"]), frame.cols.to_cells(points["x"])
    return {
        "counts": np.array(counts),
        "in_rows": _compute_line_extents(rows, cols, frame.grid.height),
        "in_cols": _compute_line_extents(cols, rows, frame.grid.width),
    }


def merge_summaries(summaries: Sequence[Arrays], frame: TickFrame) -> Arrays:
    counts = np.array([summary["counts"] for summary in summaries]).reshape(-1, 6)
    combined = {"counts": counts.sum(axis=0), "ground_by_part": counts[:, 3]}
    for name, axis, length in zip(("in_rows", "in_cols"), (frame.rows, frame.cols), frame.grid.shape, strict=True):
        first, last = _create_empty_extents(length)
        for lines, firsts, lasts in (summary[name] for summary in summaries):
            first[lines], last[lines] = np.minimum(first[lines], firsts), np.maximum(last[lines], lasts)
        size = 2 * round(SCAN_LINE_GAP * TICKS_PER_METRE / axis.cell) + 1
        combined[name] = np.array([ndimage.grey_opening(first, size), ndimage.grey_closing(last, size)])
    return combined


def _compute_line_extents(lines: np.ndarray, cell_indices: np.ndarray, length: int) -> np.ndarray:
    """Return the indices of the lines that contain a point, and the first and last cell index in each."""
    first, last = _create_empty_extents(length)
    _extend_extents(first, last, lines, cell_indices)
    occupied = np.flatnonzero(first != NO_CELL)
    return np.array([occupied, first[occupied], last[occupied]])


def _create_empty_extents(length: int) -> np.ndarray:
    return np.full((2, length), [[NO_CELL], [-NO_CELL]])


@kernel
def _extend_extents(first: np.ndarray, last: np.ndarray, lines: np.ndarray, cell_indices: np.ndarray) -> None:
    for point in range(len(lines)):
        line = lines[point]
        if 0 <= line < len(first):
            first[line], last[line] = min(first[line], cell_indices[point]), max(last[line], cell_indices[point])
