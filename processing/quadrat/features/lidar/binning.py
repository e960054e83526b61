"""The first pass: read every file once, and store its points by block, including each block's buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.features.lidar.cleaning import OUTLIER_RADIUS, drop_duplicate_points
from quadrat.features.lidar.frame import (
    GROUND,
    TICKS_PER_METRE,
    Points,
    TickAxis,
    TickFrame,
    filter_points,
    select_ground_points,
    take_points,
)
from quadrat.features.lidar.ground import GROUND_SEARCH_RADIUS, SEED_RADIUS
from quadrat.features.lidar.summary import summarize_points
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.sources.point_cloud import PointCloudFile, read_returns
from quadrat.storage.store import Arrays, Store

MAX_SUPPORT_RADIUS = GROUND_SEARCH_RADIUS + SEED_RADIUS + OUTLIER_RADIUS
"""The maximum distance in metres at which one point can affect the height of another."""
FIELDS = ("z", "intensity", "return_number", "classification")
CHUNK_POINTS = 1_000_000
"""A multiple of the 50,000 points that LAZ compresses together, so that none is decompressed twice."""


class PointChunk(NamedTuple):
    chunk_index: int
    file: PointCloudFile
    start: int
    point_count: int


def split_files(files: Sequence[PointCloudFile]) -> list[PointChunk]:
    spans = [(file, start) for file in files for start in range(0, file.point_count, CHUNK_POINTS)]
    return [
        PointChunk(index, file, start, min(CHUNK_POINTS, file.point_count - start))
        for index, (file, start) in enumerate(spans)
    ]


@dataclass(frozen=True)
class PointBins:
    """Stores one file of points for each pair of a LAS chunk and a block that it affects."""

    store: Store
    frame: TickFrame
    block_size: int
    margin: float
    """The buffer in metres around a block in which its metrics need points with heights."""
    extra_fields: tuple[str, ...]

    def fill(self, chunks: Sequence[PointChunk], runner: Runner) -> list[Arrays]:
        """Bin `chunks`, and return each one's summary with the `blocks` (row, column) that it affects."""
        return runner.map("Sort points into blocks", self._get_or_bin_chunk, chunks)

    def read(self, block: tuple[int, int], chunk_indices: Sequence[int]) -> Points:
        arrays_by_file: dict[int, list[Points]] = {}
        for chunk_index in chunk_indices:
            chunk_points = dict(self.store.read_arrays(_get_points_path(block, chunk_index)))
            arrays_by_file.setdefault(int(chunk_points.pop("file_id")), []).append(chunk_points)
        files = [_concatenate_points(point_arrays) for point_arrays in arrays_by_file.values()]
        if not files:
            return {name: np.zeros(0, np.int64) for name in ("x", "y", *FIELDS, *self.extra_fields)}
        return files[0] if len(files) == 1 else _concatenate_points(drop_duplicate_points(files))

    def clear(self) -> None:
        # Delete summaries first, because a summary marks its chunk's points as complete.
        for name in sorted(self.store.list_names(), key=lambda name: not name.startswith("summary")):
            self.store.delete(name)

    def _get_or_bin_chunk(self, chunk: PointChunk) -> Arrays:
        return self.store.get_or_compute_arrays(f"summary_{chunk.chunk_index}.npz", partial(self._bin_chunk, chunk))

    def _bin_chunk(self, chunk: PointChunk) -> Arrays:
        points = self._read_chunk(chunk)
        summary = summarize_points(points, self.frame)
        radii = self._compute_support_radii(points)
        points, radii = (
            filter_points(
                points, is_near := self.frame.is_near_window(points, Window.from_grid(self.frame.grid), radii)
            ),
            radii[is_near],
        )
        # A file is identified by the index of its first chunk.
        blocks, file_id = [], np.array(chunk.chunk_index - chunk.start // CHUNK_POINTS)
        for block, point_indices in self._assign_to_blocks(points, radii):
            self.store.write_arrays(
                _get_points_path(block, chunk.chunk_index), take_points(points, point_indices) | {"file_id": file_id}
            )
            blocks.append(block)
        return {**summary, "blocks": np.array(blocks, np.int64).reshape(-1, 2)}

    def _read_chunk(self, chunk: PointChunk) -> Points:
        returns = read_returns(chunk.file, chunk.start, chunk.point_count)
        x, y = self.frame.project_to_ticks(returns.x, returns.y, chunk.file.crs)
        return {
            "x": x,
            "y": y,
            **{name: getattr(returns, name) for name in FIELDS},
            **{name: returns.extra_fields[name] for name in self.extra_fields},
        }

    def _compute_support_radii(self, points: Points) -> np.ndarray:
        """Return the maximum distance in metres from a block at which each point affects it."""
        if (points["classification"] == GROUND).any():
            return np.where(
                select_ground_points(points), self.margin + GROUND_SEARCH_RADIUS, self.margin + OUTLIER_RADIUS
            )
        # If the entire cloud is unclassified, any point can be selected as ground.
        return np.full(len(points["z"]), self.margin + MAX_SUPPORT_RADIUS)

    def _assign_to_blocks(self, points: Points, radii: np.ndarray) -> list[tuple[tuple[int, int], np.ndarray]]:
        """Return each affected block with the indices of the points that affect it."""
        if not len(radii):
            return []
        ticks, (height, width) = (radii * TICKS_PER_METRE).astype(np.int64), self.frame.grid.shape
        top, extra_rows = self._compute_block_span(self.frame.rows, points["y"], ticks, height)
        left, extra_cols = self._compute_block_span(self.frame.cols, points["x"], ticks, width)
        first_row, first_col = int(top.min()), int(left.min())
        block_col_count = int(left.max() + extra_cols.max()) + 1 - first_col
        first_block = (top - first_row) * block_col_count + (left - first_col)
        spans = first_block, extra_rows, extra_cols, block_col_count
        # The first call only counts each block's points.
        starts = np.zeros((int(top.max() + extra_rows.max()) + 1 - first_row) * block_col_count + 1, np.int64)
        _fill_block_indices(*spans, starts[1:], np.empty(0, np.int64))
        point_indices = np.empty(np.cumsum(starts, out=starts)[-1], np.int64)
        _fill_block_indices(*spans, starts.copy(), point_indices)
        return [
            (
                (first_row + key // block_col_count, first_col + key % block_col_count),
                point_indices[starts[key] : starts[key + 1]],
            )
            for key in np.flatnonzero(np.diff(starts)).tolist()
        ]

    def _compute_block_span(
        self, axis: TickAxis, ticks: np.ndarray, radii: np.ndarray, cells: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first block along `axis` that each point affects, and the number of further blocks."""
        blocks = TickAxis(
            axis.start, axis.cell * self.block_size, axis.start, axis.start + math.ceil(cells * axis.cell) - 1
        )
        first = blocks.to_cells(ticks - radii)
        return first, (blocks.to_cells(ticks + radii) - first).astype(np.int16)


def _concatenate_points(point_arrays: Sequence[Points]) -> Points:
    return (
        point_arrays[0]
        if len(point_arrays) == 1
        else {name: np.concatenate([chunk_points[name] for chunk_points in point_arrays]) for name in point_arrays[0]}
    )


def _get_points_path(block: tuple[int, int], chunk_index: int) -> str:
    return f"points_{block[0]}_{block[1]}_{chunk_index}.npz"


@kernel
def _fill_block_indices(
    first_blocks: np.ndarray,
    extra_rows: np.ndarray,
    extra_cols: np.ndarray,
    block_col_count: int,
    cursors: np.ndarray,
    point_indices: np.ndarray,
) -> None:
    """Advance the cursor of each block that a point affects, and write the point's index unless there is no array."""
    for point in range(len(first_blocks)):
        for row in range(extra_rows[point] + 1):
            for col in range(extra_cols[point] + 1):
                block = first_blocks[point] + row * block_col_count + col
                if len(point_indices):
                    point_indices[cursors[block]] = point
                cursors[block] += 1
