"""An elevation pyramid, in which each level is smoothed and three times as coarse as the previous one."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.features.terrain.ground_sample_distance import Floats, GroundSampleDistance
from quadrat.features.terrain.surface import ElevationPatch, compute_local_mean
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window

FACTOR = 3
SMOOTHING_HALO = 5
SMOOTHING = np.exp(-((np.arange(-SMOOTHING_HALO, SMOOTHING_HALO + 1) / 3) ** 2))
MAX_BLOCK_SIZE = 256
"""Limits memory, because a block reads nine times its pixel count from the finer level."""


@dataclass(frozen=True)
class PyramidLevel:
    """Cell (row, col) is centred on pixel (first_row + scale * row, scale * col) of the terrain model."""

    heights: StoredLayer
    gsd: GroundSampleDistance
    scale: int = 1
    first_row: int = 0

    def read_patch(self, cells: Window, halo: int) -> ElevationPatch:
        return ElevationPatch(cells, halo, self.heights.read(cells.pad(halo))[0], self.gsd)

    def read_smoothed(self, cells: Window) -> Floats:
        padded = cells.pad(SMOOTHING_HALO)
        mean = compute_local_mean(self.heights.read(padded)[0], SMOOTHING)
        clipped = cells.intersect(Window.from_grid(self.heights.grid))
        smoothed = np.full(cells.shape, np.nan)
        if not clipped.is_empty:
            smoothed[clipped.get_slices_in(cells)] = mean[clipped.get_slices_in(padded)]
        return smoothed

    def compute_pixel_offsets(self, window: Window) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the offsets in pixels of the rows and columns of `window` from the centre of cell (0, 0)."""
        return np.arange(window.height) + window.row - self.first_row, np.arange(window.width) + window.col


def compute_bounding_window(rows: NDArray[np.int64], cols: NDArray[np.int64]) -> Window:
    """Return the smallest window that contains the ascending `rows` and `cols`."""
    return Window(int(rows[0]), int(cols[0]), int(rows[-1] - rows[0] + 1), int(cols[-1] - cols[0] + 1))


def build_pyramid(step_name: str, finest: PyramidLevel, level_count: int, workspace: Workspace) -> list[PyramidLevel]:
    levels = [finest]
    while len(levels) < level_count:
        finer, level = levels[-1], _create_coarser_level(levels[-1])
        workspace.runner.map(step_name, partial(_save_block, finer, level), level.heights.list_unsaved_blocks())
        levels.append(level)
    return levels


def _create_coarser_level(finer: PyramidLevel) -> PyramidLevel:
    """Create the next level, anchored to the lower left pixel and extending past the other edges, as in SAGA."""
    source = finer.heights
    height, width = (2 + (size - 1) // FACTOR for size in source.grid.shape)
    top = source.grid.height - 1 - FACTOR * (height - 1)
    to_finer = Affine(FACTOR, 0, -1, 0, FACTOR, top - 1)
    if (footprint := source.footprint) is not None:
        buffered = footprint.buffer(SMOOTHING_HALO + 1, cap_style="square", join_style="mitre")
        footprint = shapely.transform(buffered, lambda points: (points - (to_finer.c, to_finer.f)) / FACTOR)
    heights = StoredLayer(
        name=source.name,
        bands=source.bands,
        grid=GeoBox((height, width), source.grid.transform * to_finer, source.grid.crs),
        key=compute_digest("coarser", source.key),
        footprint=footprint,
        block_size=min(source.block_size, MAX_BLOCK_SIZE),
        store=source.store,
    )
    return PyramidLevel(
        heights, finer.gsd.coarsen(FACTOR, top), finer.scale * FACTOR, finer.first_row + top * finer.scale
    )


def _save_block(finer: PyramidLevel, level: PyramidLevel, block: Window) -> None:
    top = (level.first_row - finer.first_row) // finer.scale
    cells = Window(top + FACTOR * block.row, FACTOR * block.col, FACTOR * block.height, FACTOR * block.width)
    level.heights.save_block(block, finer.read_smoothed(cells)[None, ::FACTOR, ::FACTOR].astype(np.float32))
