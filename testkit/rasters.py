"""Builders of grids, layers, arrays and raster files."""

import numpy as np
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from xarray import DataArray

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.raster.layer import ArrayLayer, Band


def make_grid(height, width, resolution=10, crs="EPSG:32633", corner=(500_000, 5_800_000)):
    return GeoBox((height, width), Affine(resolution, 0, corner[0], 0, -resolution, corner[1]), crs)


def make_layer(values, name="image", bands=None, grid=None):
    """Return a layer over a (band, row, column) or (row, column) array. `bands` contains names or `Band` values."""
    values = np.asarray(values, np.float32).reshape(-1, *np.shape(values)[-2:])
    bands = bands or [f"b{index + 1}" for index in range(len(values))]
    bands = tuple(Band(band) if isinstance(band, str) else band for band in bands)
    grid = grid or make_grid(*values.shape[1:])
    return ArrayLayer(name=name, bands=bands, grid=grid, key=compute_digest(values, bands, grid), values=values)


def make_array(values, grid=None):
    """Return a georeferenced DataArray, like those of rioxarray and odc-geo."""
    grid = grid or make_grid(*values.shape[-2:])
    return DataArray(values, xr_coords(grid), dims=("band", *grid.dimensions)[-values.ndim :])


def read_tiled(layer, size):
    """Read the full extent of `layer` in tiles of `size` pixels."""
    full_window = Window.from_grid(layer.grid)
    pixels = np.full((len(layer.bands), *full_window.shape), np.nan, np.float32)
    for window in layer.list_tiles(size):
        pixels[:, *window.get_slices_in(full_window)] = layer.read(window)
    return pixels


def write_raster(file, values, grid=None, names=(), **profile):
    values = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    count, height, width = values.shape
    grid = grid or make_grid(height, width)
    profile = {"driver": "GTiff", "crs": str(grid.crs), "transform": grid.transform} | profile
    with rasterio.open(file, "w", count=count, height=height, width=width, dtype=values.dtype, **profile) as target:
        target.write(values)
        for band_number, name in enumerate(names, 1):
            target.set_band_description(band_number, name)
    return file
