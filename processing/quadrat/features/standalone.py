"""Compute a feature of an xarray object without a recipe, for the public Python functions.

Every feature module imports this one, and recipes need no xarray, so the functions here import it when called.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from quadrat.execution.runner import create_temporary_workspace
from quadrat.features.context import FeatureContext, LayerBuilder
from quadrat.raster.layer import Band
from quadrat.raster.wavelengths import convert_to_nanometres
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sources.files.header import HEIGHT_UNIT_TAG, METRES_PER_BAND_UNIT
from quadrat.sources.files.wavelengths import WAVELENGTH_IN_NAME_PATTERN
from quadrat.storage.store import Arrays

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


INPUT_LAYER_NAME = "input"


class _UncachedContext(FeatureContext):
    def fit(self, label: str, depends_on: object, compute: Callable[[], Arrays], fit_from: str | None = None) -> Arrays:
        """Compute without storing, because the workspace is temporary."""
        return compute()


def compute_standalone_dataset(
    raster: Raster, build_layer: LayerBuilder, settings_class: type[FeatureSettings], **arguments: Any
) -> xr.Dataset:
    """Compute a feature of `raster` in a temporary workspace. `arguments` that are None take their defaults."""
    from quadrat.raster.arrays import convert_layer_to_dataset, convert_xarray_to_layer

    values = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in arguments.items()
        if value is not None
    }
    settings = validate_settings(settings_class, {"of": INPUT_LAYER_NAME, **values})
    source = convert_xarray_to_layer(raster, INPUT_LAYER_NAME)
    source.bands = tuple(map(_fill_wavelength, source.bands))
    source.height_unit = _resolve_height_unit(raster, source.height_unit)
    with create_temporary_workspace() as workspace:
        layer = build_layer(settings, _UncachedContext(settings.op, source.grid, workspace, {INPUT_LAYER_NAME: source}))
        return convert_layer_to_dataset(layer, like=raster)


def _fill_wavelength(band: Band) -> Band:
    """Parse a missing wavelength from a name such as `550 nm`. rioxarray keeps names, but drops band tags."""
    match = None if band.wavelength else WAVELENGTH_IN_NAME_PATTERN.search(band.name)
    centres = convert_to_nanometres([float(match[1])]) if match else None
    return band._replace(wavelength=centres[0]) if centres else band


def _resolve_height_unit(raster: Raster, crs_unit: float | None) -> float | None:
    """Return metres per height unit, preferring the band's unit to `crs_unit`.

    Return None for a band in feet that is the result of arithmetic, which may have converted it to metres.
    """
    import xarray as xr

    from quadrat.raster.arrays.scaling import has_stored_values

    band = raster.get("dtm", next(iter(raster.values()))) if isinstance(raster, xr.Dataset) else raster
    if (tag := (raster.attrs | band.attrs).get(HEIGHT_UNIT_TAG)) is not None:
        unit = None if isinstance(tag, str) else float(tag)
    elif (unit := METRES_PER_BAND_UNIT.get(str(band.attrs.get("units")).lower())) is None:
        return crs_unit
    return unit if unit == 1 or has_stored_values(band) else None
