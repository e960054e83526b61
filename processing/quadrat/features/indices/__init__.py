"""Spectral indices, whose bands are resolved by name or wavelength."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from quadrat.core.errors import FeatureError, RecipeError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import ThreadRunner
from quadrat.features.band_lookup import REGIONS, describe_term, find_bands, find_bands_by_name, is_term
from quadrat.features.band_maths import BoundFormula, build_formula_layer
from quadrat.features.block_sample import compute_sorted_percentile, sample_values
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.dated_bands import DateView, split_by_date
from quadrat.features.indices.catalogue import CATALOGUE, SpectralIndex, find_index, is_scale_dependent
from quadrat.features.standalone import compute_standalone_dataset
from quadrat.raster.layer import BandRequest, Layer
from quadrat.recipe.formula import list_formula_names, parse_formula
from quadrat.recipe.spectral import WAVELENGTH_TOLERANCE, IndicesSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


# Snow and cloud reflect up to about 1.6; percentages and digital numbers are far higher.
MAX_REFLECTANCE = 2.0
SCALE_SAMPLE_PIXELS = 2**16
MAX_SCALE_CHECKED_DATES = 12


def indices(
    cube: Raster,
    names: str | Sequence[str],
    bands: Mapping[str, str] | None = None,
    tolerance: float = WAVELENGTH_TOLERANCE,
) -> xr.Dataset:
    """Compute spectral indices by name.

    The bands of a formula are resolved by name (`red`, `nir`), or else by the `wavelength` coordinate.

    Args:
        cube: A raster. Indices that are not ratios, such as EVI, need reflectance from 0 to 1.
        names: The indices, case-insensitive, such as "NDVI".
        bands: The band name for a term of the formulas, such as {"nir": "b5"}.
        tolerance: The maximum distance in nanometres from a band's centre to a wavelength in a formula.

    Returns:
        One float32 variable for each index, NaN where it is undefined.

    Example:
        >>> list(quadrat.indices(cube, ["NDVI", "evi"]))
        ['NDVI', 'EVI']
    """
    return compute_standalone_dataset(
        cube, build_index_layer, IndicesSettings, names=names, bands=bands, tolerance=tolerance
    )


def build_index_layer(settings: IndicesSettings, context: FeatureContext) -> Layer:
    requested = dict(map(find_index, settings.names))
    if unknown := [term for term in settings.bands if not is_term(term)]:
        raise RecipeError(
            f"'{context.name}': `bands` has '{unknown[0]}', which no formula uses. "
            f"{format_suggestion(unknown[0], [*REGIONS, 'R550'])}"
        )
    layers = context.get_layers(settings.of)
    formulas: dict[str, BoundFormula] = {}
    for layer in layers:
        prefix = f"{layer.name}_" if len(layers) > 1 else ""
        # `bands` may name the bands of one date.
        names_dated_band = any(band.variable and band.name in settings.bands.values() for band in layer.bands)
        views = {"": DateView(layer, None)} if names_dated_band else _split_by_date(layer)
        for view_index, (suffix, (date_layer, variable_suffix)) in enumerate(views.items()):
            bound = {
                name: _bind_formula(name, requested[name], date_layer, settings.bands, settings.tolerance)
                for name in requested
            }
            if view_index % math.ceil(len(views) / MAX_SCALE_CHECKED_DATES) == 0:
                _require_reflectance(date_layer, bound, context)
            # Without the prefix, the variables of several sensors form one series.
            formulas |= {
                prefix + name + suffix: formula._replace(
                    variable=None if variable_suffix is None else name + variable_suffix
                )
                for name, formula in bound.items()
            }
    return build_formula_layer(context.name, formulas)


def list_available_indices(layer: Layer) -> list[str]:
    """List the `CATALOGUE` indices that the bands and scale of `layer` allow. Reads a few blocks for the scale."""
    layer, bound = next(iter(_split_by_date(layer).values())).layer, {}
    for name, index in CATALOGUE.items():
        with suppress(FeatureError):
            bound[name] = _bind_formula(name, index, layer, {}, WAVELENGTH_TOLERANCE)
    dependent, bands = _list_scale_dependent(bound)
    is_unscaled = bool(dependent) and _compute_peak_percentile(layer, bands) > MAX_REFLECTANCE
    return [name for name in bound if not (is_unscaled and name in dependent)]


def _split_by_date(layer: Layer) -> dict[str, DateView]:
    # Skip single-band groups, such as a monthly count of clear days.
    views = {suffix: view for suffix, view in split_by_date(layer).items() if len(view.layer.bands) > 1}
    return views or {"": DateView(layer, None)}


def _bind_formula(
    name: str, index: SpectralIndex, layer: Layer, band_overrides: Mapping[str, str], tolerance: float
) -> BoundFormula:
    """Bind the formula of `index`, or else its broadband form, to the bands of `layer`."""
    errors = []
    for text in filter(None, (index.formula, index.broadband)):
        steps = parse_formula(text)
        bands_by_term = {
            term: _resolve_term(term, layer, band_overrides, tolerance) for term in list_formula_names(steps)
        }
        if missing := [term for term, bands in bands_by_term.items() if not bands]:
            errors.append(_describe_missing_term(missing[0], layer, tolerance))
        elif len({tuple(bands) for bands in bands_by_term.values()}) < len(bands_by_term):
            errors.append(
                f"a distinct band for each of {format_list(bands_by_term)}, "
                f"but '{layer.name}' has one band that matches several."
            )
        else:
            return BoundFormula(steps, {term: BandRequest(layer, bands) for term, bands in bands_by_term.items()})
    raise FeatureError(f"{name} needs {errors[0]}")


def _resolve_term(term: str, layer: Layer, band_overrides: Mapping[str, str], tolerance: float) -> list[int]:
    if band := band_overrides.get(term.lower()):
        return find_bands_by_name(band, layer.bands)[:1] or [layer.get_band_index(band)]
    return find_bands(term, layer.bands, tolerance)


def _describe_missing_term(term: str, layer: Layer, tolerance: float) -> str:
    descriptions = [f"{band.name} ({band.wavelength:g} nm)" if band.wavelength else band.name for band in layer.bands]
    return (
        f"{describe_term(term, tolerance)}, but '{layer.name}' has {format_list(descriptions)}. "
        f"Set the source's band names or wavelengths, or select the band, as in bands: {{{term}: BAND}}."
    )


def _require_reflectance(layer: Layer, bound: Mapping[str, BoundFormula], context: FeatureContext) -> None:
    dependent, bands = _list_scale_dependent(bound)
    if not dependent:
        return
    path = f"fitted/{compute_digest('upper quantile', layer.key, bands)}.json"
    peak = context.workspace.store.get_or_compute_json(path, lambda: _compute_peak_percentile(layer, bands))
    if peak > MAX_REFLECTANCE:
        raise FeatureError(
            f"Reflectance from 0 to 1 is needed for {format_list(dependent)}, but "
            f"'{layer.name}' has values around {peak:,.0f}. Scale it (scale: 0.0001 on a source that stores "
            "reflectance x 10,000), or use indices that are ratios, such as NDVI."
        )


def _list_scale_dependent(bound: Mapping[str, BoundFormula]) -> tuple[list[str], list[int]]:
    """Return the names of the indices that need reflectance, and the band indices that they read."""
    names = [name for name, formula in bound.items() if is_scale_dependent(formula.steps)]
    return names, sorted({band for name in names for term in bound[name].terms.values() for band in term.bands})


def _compute_peak_percentile(layer: Layer, bands: Sequence[int]) -> float:
    """Return the maximum of the bands' 90th percentiles. Zeros are excluded, as they are often undeclared nodata."""
    sample = sample_values("Check reflectance", layer.select_bands(bands), ThreadRunner(), pixels=SCALE_SAMPLE_PIXELS)
    return max(
        (compute_sorted_percentile(positive, 90) for values in sample if len(positive := values[values > 0])),
        default=0.0,
    )


OPERATION = FeatureOperation(build_index_layer, is_pointwise=True, is_continuous=True)
