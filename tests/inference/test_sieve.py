"""The tiled sieve against GDAL's on the entire map."""

import numpy as np
import pytest
import rasterio.features
from scipy import ndimage

from quadrat.execution.keys import compute_digest
from quadrat.inference.sieve import sieve_map
from quadrat.raster.grid import Window, list_tiles
from quadrat.raster.tiles import MAP_NODATA, MapTiles
from testkit.rasters import make_grid


@pytest.mark.parametrize("seed", range(24))
def test_tiled_sieve_equals_gdal(workspace, seed):
    """Noisy maps have ties, cycles of small patches, and chains that cross several tiles."""
    rng = np.random.default_rng(seed)
    class_count, tile_size = rng.integers(2, 7), int(rng.choice([2, 5, 16, 40]))
    grid = make_grid(*rng.integers(2, 4 * tile_size + 2, 2).tolist())
    scores = ndimage.gaussian_filter(rng.random((class_count, *grid.shape)), (0, *[rng.choice([0, 0.6, 2])] * 2))
    classes = np.where(rng.random(grid.shape) < rng.choice([0, 0.2]), MAP_NODATA, scores.argmax(0)).astype(np.uint8)
    windows = list_tiles(grid, tile_size)
    if len(windows) > 4:
        classes[windows.pop(3).slices] = MAP_NODATA
    layers = {"classes": 1, "agreement": 1, "votes": class_count}
    tiles = MapTiles(workspace.store, compute_digest("sieve", seed), grid, tile_size, tuple(windows), layers)
    for window in windows:
        tiles.save(window, {name: classes[None, *window.slices].repeat(count, 0) for name, count in layers.items()})
    min_patch_size = min(int(rng.choice([2, 4, 9, 40])), classes.size - 1)
    np.testing.assert_array_equal(
        sieve_map(tiles, min_patch_size, workspace.runner).read("classes", Window.from_grid(grid))[0],
        rasterio.features.sieve(classes, min_patch_size, mask=classes != MAP_NODATA),
    )
