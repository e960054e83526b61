"""Nodata, scale and offset of xarray objects. Arithmetic keeps stale attributes, but drops the encoding."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from quadrat.core.errors import SourceError
from quadrat.raster.arrays.bands import get_band_numbers
from quadrat.raster.grid import Window
from quadrat.raster.layer import ArrayLayer, Pixels

NODATA_KEYS = ("_FillValue", "missing_value", "nodata")
SCALE_KEYS = ("scale_factor", "add_offset", "scales", "offsets")
UNSCALED = (1.0, 0.0)
AMBIGUOUS_SCALE_MESSAGE = (
    "The array's attributes declare a scale or an offset, but its values may have been scaled already. Open the file "
    "with mask_and_scale=True, or scale it yourself and delete scale_factor and add_offset (or scales and offsets) "
    "from its attrs."
)


@dataclass(eq=False, kw_only=True)
class ScaledLayer(ArrayLayer):
    nodata: Sequence[float]
    """Each band's nodata value, or NaN."""
    scaling: Sequence[tuple[float, float]]
    """Each band's scale and offset."""

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        stored = self.read_raw(window, bands)
        nodata_by_index = [
            (index, self.nodata[band]) for index, band in enumerate(bands) if not math.isnan(self.nodata[band])
        ]
        scaling_by_index = [
            (index, *self.scaling[band]) for index, band in enumerate(bands) if self.scaling[band] != UNSCALED
        ]
        pixels = stored.astype(np.float32, copy=bool(nodata_by_index or scaling_by_index))
        for index, fill in nodata_by_index:
            np.copyto(pixels[index], np.nan, where=stored[index] == fill)
        for index, scale, offset in scaling_by_index:
            # Arithmetic in place keeps the encoding too, but leaves fractions.
            if (np.floor(pixels[index]) < pixels[index]).any():
                raise SourceError(AMBIGUOUS_SCALE_MESSAGE)
            pixels[index] = pixels[index] * np.float32(scale) + np.float32(offset)
        return pixels


def has_stored_values(array: xr.DataArray) -> bool:
    """Return whether `array` was read from a file with no arithmetic applied since."""
    return "dtype" in array.encoding or "rasterio_dtype" in array.encoding


def restore_attributes(variable: xr.DataArray, dataset: xr.Dataset) -> xr.DataArray:
    """Undo `to_dataset("band")`, which moves nodata and scale to the Dataset and band numbers into the names."""
    dataset_attributes = {key: dataset.attrs[key] for key in (*NODATA_KEYS, *SCALE_KEYS) if key in dataset.attrs}
    if variable.attrs or not dataset_attributes or not has_stored_values(variable):
        return variable
    return variable.assign_attrs(dataset_attributes).assign_coords(band=variable.name)


def get_nodata_value(array: xr.DataArray) -> float:
    """Return the nodata value, ignoring the encoding's: that is NaN already, and a scaled value may equal it."""
    declared = [float(array.attrs[key]) for key in NODATA_KEYS if array.attrs.get(key) is not None]
    fill = next((fill for fill in declared if not np.isnan(fill) and fill != array.encoding.get("_FillValue")), np.nan)
    if array.dtype.kind == "f":
        return float(array.dtype.type(fill))
    # A comparison inherits its input's nodata, but False is not a missing value.
    is_representable = fill.is_integer() and array.dtype.kind != "b"
    # As a float, it would turn every integer into a float64 to be compared.
    return int(fill) if is_representable else np.nan


def get_scaling(array: xr.DataArray, dim: Hashable | None) -> list[tuple[float, float]]:
    """Return each band's unapplied scale and offset. Readers move them to the encoding when they apply them."""
    count, attrs = array.sizes.get(dim, 1), array.attrs
    scales, offsets = np.broadcast_arrays(
        np.array(attrs.get("scales", attrs.get("scale_factor", 1)), float, ndmin=1),
        np.array(attrs.get("offsets", attrs.get("add_offset", 0)), float, ndmin=1),
    )
    declared = list(zip(scales.tolist(), offsets.tolist(), strict=True))
    if array.dtype.kind == "b" or set(declared) == {UNSCALED}:
        return [UNSCALED] * count
    numbers = [1] * count if len(declared) == 1 else get_band_numbers(array, dim)
    if not (has_stored_values(array) and numbers and max(numbers) <= len(declared)):
        raise SourceError(AMBIGUOUS_SCALE_MESSAGE)
    return [declared[band_number - 1] for band_number in numbers]
