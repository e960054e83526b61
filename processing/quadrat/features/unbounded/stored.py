"""Layers that are computed once into the store, with a block size that suits their footprint."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Band, BandRequest, Layer, choose_tile_size, create_missing_pixels, inherit_layer_fields

BLOCK_SIZES = (1024, 256, 64)
BLOCK_OVERHEAD_PIXELS = 96**2
"""The fixed cost of a block, in pixels."""
BANDS_PER_READ = 32


def choose_block_size(layer: Layer) -> int:
    """Choose large blocks for a full scene and small ones for scattered plots. No pixel value depends on it."""
    if layer.footprint is None:
        return BLOCK_SIZES[0]

    def estimate_cost(size: int) -> int:
        return sum(block.height * block.width + BLOCK_OVERHEAD_PIXELS for block in layer.list_tiles(size))

    best_size = BLOCK_SIZES[0]
    for size in BLOCK_SIZES[1:]:
        # Smaller blocks have more borders to exchange, so they must at least halve the work.
        if estimate_cost(best_size) > 2 * layer.footprint.area and 2 * estimate_cost(size) < estimate_cost(best_size):
            best_size = size
    return best_size


def materialize_bands(step_name: str, layer: Layer, block_size: int, workspace: Workspace) -> list[StoredLayer]:
    """Store each band as a separate layer, for cheap repeated reads. Infinity becomes NaN."""
    copies = [
        StoredLayer(
            name=layer.name,
            bands=(band,),
            key=compute_digest("stored", layer.key, index, block_size),
            block_size=block_size,
            store=workspace.store,
            **inherit_layer_fields([layer]),
        )
        for index, band in enumerate(layer.bands)
    ]
    for band_indices in batched(range(len(copies)), BANDS_PER_READ, strict=False):
        group = [copies[index] for index in band_indices]
        unsaved = sorted({block for copy in group for block in copy.list_unsaved_blocks()})
        workspace.runner.map(step_name, partial(_copy_block, BandRequest(layer, band_indices), group), unsaved)
    return copies


def create_stored_layer_like(source: StoredLayer, names: Sequence[str], *depends_on: object) -> StoredLayer:
    """Create an unsaved layer with the grid, blocks and store of `source`."""
    return StoredLayer(
        name=source.name,
        bands=tuple(Band(name) for name in names),
        key=compute_digest(source.key, list(names), depends_on),
        block_size=source.block_size,
        store=source.store,
        **inherit_layer_fields([source]),
    )


def _copy_block(request: BandRequest, copies: Sequence[StoredLayer], block: Window) -> None:
    pixels = create_missing_pixels(len(copies), block)
    for tile in list_intersecting_blocks(block, choose_tile_size([request]), request.layer.grid):
        overlap = tile.intersect(block)
        pixels[:, *overlap.get_slices_in(block)] = request.layer.read(overlap, request.bands)
    pixels[np.isinf(pixels)] = np.nan
    for copy, band_pixels in zip(copies, pixels, strict=True):
        copy.save_block(block, band_pixels[None])
