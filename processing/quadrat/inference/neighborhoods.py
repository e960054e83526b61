"""The neighborhoods of scattered pixels, packed into a few dense rasters so that filters run once on each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import Window
from quadrat.sampling.pixel_spans import Integers, PixelSpans, compute_block_indices, group_indices

MIN_BLOCK_SIZE = 64
MAX_BLOCK_SIZE = 512


class NeighborhoodAtlas(NamedTuple):
    """Windows of a grid, stacked vertically with empty rows between them."""

    windows: tuple[Window, ...]
    offsets: tuple[int, ...]
    """The atlas row at which each window starts."""
    centers: Integers
    """The indices of the pixels whose neighborhoods the windows cover."""
    center_pixels: Integers
    """Their (row, column) in the atlas, shaped (2, n)."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.offsets[-1] + self.windows[-1].height, max(window.width for window in self.windows)

    def assemble(self, arrays: Sequence[NDArray[np.integer]]) -> Integers:
        """Stack one (band, row, column) array for each window. Cells outside the windows are -1."""
        result = np.full((len(arrays[0]), *self.shape), -1)
        for window, offset, array in zip(self.windows, self.offsets, arrays, strict=True):
            result[:, offset : offset + window.height, : window.width] = array
        return result

    def compute_grid_pixels(self) -> Integers:
        """Return each cell's (row, column) on the grid, shaped (2, *shape)."""
        return self.assemble([np.mgrid[window.slices] for window in self.windows])


def pack_neighborhoods(
    pixels: Integers, radius: int, spacing: int, grid: GeoBox, max_size: int
) -> Iterator[NeighborhoodAtlas]:
    """Cover all within `radius` of the (n, 2) `pixels`, in windows that lie `spacing` rows apart.

    An atlas has at most `max_size` cells, unless it is a single window.
    """
    # Nearby pixels share a window, and blocks grow with `radius` so that the windows' overlap stays bounded.
    block_size = max(MIN_BLOCK_SIZE, min(4 * radius, MAX_BLOCK_SIZE), radius)
    blocks = []
    for indices in group_indices(compute_block_indices(pixels[:, 0], pixels[:, 1], block_size)):
        bounds = PixelSpans.from_full_pixels(indices, pixels[indices, 0], pixels[indices, 1]).window
        blocks.append((bounds.pad(radius).intersect(Window.from_grid(grid)), indices))
    batch: list[tuple[Window, Integers, int]] = []
    height = 0

    def build_atlas() -> NeighborhoodAtlas:
        windows, centers, offsets = zip(*batch, strict=True)
        moved = [pixels[indices] + (offset - window.row, -window.col) for window, indices, offset in batch]
        return NeighborhoodAtlas(windows, offsets, np.concatenate(centers), np.concatenate(moved).T)

    for window, indices in sorted(blocks, key=lambda block: block[0].width):
        if batch and (height + window.height) * window.width > max_size:
            yield build_atlas()
            batch, height = [], 0
        batch.append((window, indices, height))
        height += window.height + spacing
    if batch:
        yield build_atlas()
