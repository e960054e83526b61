"""Conversion between xarray objects and layers, so that the Python API runs the same code as recipes."""

import json
import uuid
from collections import Counter
from collections.abc import Mapping

import numpy as np
import xarray as xr
from odc.geo.xr import xr_coords

from quadrat.core.errors import SourceError
from quadrat.execution.runner import ThreadRunner
from quadrat.raster.arrays.bands import find_band_dimension, get_array_bands, get_variable_bands
from quadrat.raster.arrays.georeference import Raster, SpatialDims, get_georeference
from quadrat.raster.arrays.reading import build_sliceable_cube
from quadrat.raster.arrays.scaling import ScaledLayer, get_nodata_value, get_scaling, restore_attributes
from quadrat.raster.grid import Window
from quadrat.raster.height_units import get_height_unit
from quadrat.raster.layer import ArrayLayer, Layer, choose_tile_size

__all__ = ["ENCODING", "convert_layer_to_dataset", "convert_xarray_to_layer"]

ENCODING = {"grid_mapping": "spatial_ref", "_FillValue": np.nan}


def convert_xarray_to_layer(raster: Raster, name: str = "input") -> ArrayLayer:
    """Convert a band, a (band, y, x) cube or a Dataset of bands to a north-up, scaled layer with NaN for nodata."""
    if not isinstance(raster, xr.DataArray | xr.Dataset):
        raise SourceError(f"Expected an xarray DataArray or Dataset with a CRS, but got {type(raster).__name__}.")
    georeference = get_georeference(raster)
    if isinstance(raster, xr.Dataset):
        variables = _get_spatial_variables(raster, georeference.dims)
        arrays, bands = list(variables.values()), get_variable_bands(variables, georeference.dims)
    else:
        arrays, bands = [raster], get_array_bands(raster, georeference.dims)
    most_frequent_name, name_count = Counter(band.name for band in bands).most_common(1)[0]
    if name_count > 1:
        raise SourceError(f"{name_count} bands are named '{most_frequent_name}'. Give each a unique name.")
    cubes, nodata, scaling = [], [], []
    for array in arrays:
        dim = find_band_dimension(array, georeference.dims)
        singleton_indices = {other: 0 for other in array.dims if other not in (dim, *georeference.dims)}
        cubes.append(
            array.variable.isel(singleton_indices | dict(zip(georeference.dims, georeference.flips, strict=True)))
        )
        nodata += [get_nodata_value(array)] * array.sizes.get(dim, 1)
        scaling += get_scaling(array, dim)
    return ScaledLayer(
        name=name,
        bands=tuple(bands),
        grid=georeference.north_up_grid,
        key=uuid.uuid4().hex,
        height_unit=get_height_unit(georeference.grid.crs.proj),
        values=build_sliceable_cube(cubes, georeference.dims),
        nodata=nodata,
        scaling=scaling,
    )


def convert_layer_to_dataset(layer: Layer, like: Raster | None = None) -> xr.Dataset:
    """Compute `layer` by tile on all cores, as one variable per band, with the coordinates of `like`."""
    windows = layer.list_tiles(min(choose_tile_size([layer.request_all_bands()]), 512))
    shape = (len(layer.bands), *layer.grid.shape)
    pixels = np.empty(shape, np.float32) if layer.footprint is None else np.full(shape, np.nan, np.float32)
    georeference = None if like is None else get_georeference(like)
    north_up = pixels[:, *georeference.flips] if georeference else pixels

    def read_tile(window: Window) -> None:
        north_up[:, *window.slices] = layer.read(window)

    ThreadRunner().map(layer.name, read_tile, windows)
    dims, coords = (
        (georeference.dims, georeference.build_coordinates())
        if georeference
        else (layer.grid.dimensions, xr_coords(layer.grid))
    )
    variables = {
        band.name: xr.Variable(
            dims, values, {} if band.wavelength is None else {"wavelength": band.wavelength}, ENCODING
        )
        for band, values in zip(layer.bands, pixels, strict=True)
    }
    # File formats do not support nested attributes, so these are encoded as JSON.
    details = {key: json.dumps(value) if isinstance(value, Mapping) else value for key, value in layer.details.items()}
    return xr.Dataset(variables, coords, details | ({"notes": " ".join(layer.notes)} if layer.notes else {}))


def _get_spatial_variables(dataset: xr.Dataset, spatial: SpatialDims) -> dict[str, xr.DataArray]:
    variables = {
        str(key): restore_attributes(array, dataset)
        for key, array in dataset.items()
        if set(spatial) <= set(array.dims)
    }
    if not variables:
        raise SourceError(f"The Dataset has no variable with the dimensions {spatial}.")
    return variables
