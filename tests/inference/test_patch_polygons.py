"""Patch polygons against GDAL's polygons of the entire map."""

import numpy as np
import pandas as pd
import pytest
import rasterio.features
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import ThreadRunner
from quadrat.inference import patch_polygons
from quadrat.inference.legend import MapClass
from quadrat.raster.grid import list_tiles
from quadrat.raster.tiles import MAP_NODATA, MapTiles
from quadrat.storage.store import LocalStore

LEGEND = [MapClass(3, "forest", "#008000"), MapClass(7, "meadow", "#ffff00")]
# Across the antimeridian.
TRANSFORM, CRS = Affine(10, 0, 819_700, 0, -10, 8_140_000), "EPSG:32760"


def compute_batches(directory, classes, tile_size):
    grid = GeoBox(classes.shape, TRANSFORM, CRS)
    windows = tuple(tile for tile in list_tiles(grid, tile_size) if (classes[tile.slices] != MAP_NODATA).any())
    tiles = MapTiles(
        LocalStore(str(directory)), compute_digest(str(directory)), grid, tile_size, windows, {"classes": 1}
    )
    for window in windows:
        tiles.save(window, {"classes": classes[window.slices][None]})
    return list(patch_polygons.iterate_patch_polygons(tiles, LEGEND, ThreadRunner(1)))


@pytest.mark.parametrize("shape", [(1, 1), (33, 41)])
def test_polygons_equal_those_of_gdal_at_any_tile_size(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(patch_polygons, "BLOCK_SIZE", 16)
    classes = np.random.default_rng(2).choice(np.uint8([0, 1, MAP_NODATA]), shape, p=[0.65, 0.3, 0.05])
    classes[16:32, 16:32] = MAP_NODATA
    patches, retiled = (
        pd.concat(compute_batches(tmp_path / str(size), classes, size), ignore_index=True) for size in (8, 64)
    )
    expected = [
        (LEGEND[int(index)].code, LEGEND[int(index)].label, shapely.geometry.shape(outline).normalize().wkt)
        for outline, index in rasterio.features.shapes(classes, classes != MAP_NODATA, transform=TRANSFORM)
    ]
    outlines = patches.simplify(0).normalize().to_wkt()
    assert sorted(zip(patches["code"], patches["label"], outlines, strict=True)) == sorted(expected)
    assert patches.is_valid.all()
    np.testing.assert_allclose(patches["hectares"], patches.area / 10_000, rtol=0.005)
    pd.testing.assert_frame_equal(patches.to_wkb(), retiled.to_wkb())


def test_map_without_data_has_no_patches(tmp_path):
    assert compute_batches(tmp_path, np.full((4, 4), MAP_NODATA, np.uint8), 4) == []
