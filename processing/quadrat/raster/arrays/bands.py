"""The names and wavelengths of an xarray object's bands."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from quadrat.core.errors import SourceError
from quadrat.raster.arrays.georeference import SpatialDims
from quadrat.raster.layer import Band
from quadrat.raster.wavelengths import convert_to_nanometres
from quadrat.recipe.dates import Period

WAVELENGTH_KEYS = ("wavelength", "center_wavelength")
# The variable names from rioxarray's `band_as_variable`, which ignores band descriptions.
NUMBERED_BAND_PATTERN = re.compile(r"band_\d+")


def find_band_dimension(array: xr.DataArray, spatial: SpatialDims) -> Hashable | None:
    """Return the non-spatial dimension, or None for a single band."""
    other_dims = [dim for dim, size in array.sizes.items() if dim not in spatial and size > 1]
    if len(other_dims) > 1:
        raise SourceError(f"The array has dimensions {array.dims}. Select or stack them so that one holds the bands.")
    return other_dims[0] if other_dims else None


def get_band_numbers(array: xr.DataArray, dim: Hashable | None) -> list[int]:
    """Return the file's band numbers from rioxarray's `band` coordinate, which survives selection, or []."""
    if dim not in (None, "band") or "band" not in array.coords:
        return []
    labels = np.atleast_1d(array.coords.variables["band"].values)
    are_numbers = labels.dtype.kind in "iu" and labels.min() > 0 and len(set(labels)) == len(labels)
    return labels.tolist() if are_numbers else []


def get_array_bands(array: xr.DataArray, spatial: SpatialDims, variable: str | None = None) -> list[Band]:
    dim = find_band_dimension(array, spatial)
    count = array.sizes.get(dim, 1)
    labels = np.atleast_1d(array[dim].values if dim else array.coords.get("band", 1)).tolist()
    descriptions = _get_per_band_attribute(array, dim, "long_name")
    if variable and count == 1:
        names = [variable]
    elif all(isinstance(label, str) for label in labels):
        names = labels
    elif count == 1 and array.name and np.size(array.attrs.get("long_name", [])) != 1:
        names = [str(array.name)]
    elif len(set(descriptions)) == count and all(descriptions):
        names = descriptions
    else:
        names = [f"b{band_number}" for band_number in get_band_numbers(array, dim) or range(1, count + 1)]
    series_variable = variable or str(array.name or "value")
    return [
        Band(name, wavelength, time=time, variable=series_variable if time else None)
        for name, wavelength, time in zip(names, _get_wavelengths(array, dim), _get_times(array, dim), strict=True)
    ]


def _get_times(array: xr.DataArray, dim: Hashable | None) -> list[Period | None]:
    labels = array.indexes.get(dim)
    if isinstance(labels, pd.DatetimeIndex) and not labels.hasnans:
        return [Period(day, day) for day in labels.date]
    return [None] * array.sizes.get(dim, 1)


def get_variable_bands(variables: Mapping[str, xr.DataArray], spatial: SpatialDims) -> list[Band]:
    """Return the bands of all `variables`. Those of several 3D ones are named as `red_2020_06_01`, else `red_b1`."""
    bands = []
    for variable, array in zip(_get_variable_names(variables), variables.values(), strict=True):
        variable_bands = get_array_bands(array, spatial, variable)
        if len(variable_bands) > 1 and len(variables) > 1:
            days = [f"{band.time.start:%Y_%m_%d}" for band in variable_bands if band.time]
            suffixes = days if len(set(days)) == len(variable_bands) else [band.name for band in variable_bands]
            variable_bands = [
                band._replace(name=f"{variable}_{suffix}", family=variable, variable=variable if days else None)
                for band, suffix in zip(variable_bands, suffixes, strict=True)
            ]
        bands += variable_bands
    return bands


def _get_variable_names(variables: Mapping[str, xr.DataArray]) -> list[str]:
    names = [
        name
        for key, array in variables.items()
        if NUMBERED_BAND_PATTERN.fullmatch(key) and (name := array.attrs.get("long_name")) and isinstance(name, str)
    ]
    return names if len(set(names)) == len(variables) else list(variables)


def _get_per_band_attribute(array: xr.DataArray, dim: Hashable | None, attribute: str) -> list[Any]:
    """Return one entry of `attribute` per band, or []. After a selection, it still lists all the file's bands."""
    entries, numbers = np.atleast_1d(array.attrs.get(attribute, [])).tolist(), get_band_numbers(array, dim)
    if len(entries) != array.sizes.get(dim, 1):
        return [entries[band_number - 1] for band_number in numbers] if numbers and max(numbers) <= len(entries) else []
    # If the bands were reordered, the entries may be in either the file's order or the array's.
    return [] if numbers != sorted(numbers) and max(numbers) == len(entries) else entries


def _get_wavelengths(array: xr.DataArray, dim: Hashable | None) -> list[float | None]:
    count = array.sizes.get(dim, 1)
    for key in WAVELENGTH_KEYS:
        if key in array.coords or key in array.attrs:
            declared = (
                np.atleast_1d(array[key].values) if key in array.coords else _get_per_band_attribute(array, dim, key)
            )
            centres = convert_to_nanometres(pd.to_numeric(declared, errors="coerce"))
            if centres and len(centres) == count:
                return [*centres]
    return [None] * count
