"""User-defined band formulas, which also implement the recipe's `mask`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from quadrat.core.errors import FeatureError, RecipeError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.features.band_lookup import find_bands, find_bands_by_name
from quadrat.features.band_maths import BoundFormula, build_formula_layer
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.dated_bands import DateView, find_band_indices, split_by_date
from quadrat.raster.layer import BandRequest, Layer
from quadrat.raster.series import get_variable, group_by_variable, is_series
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.dates import span_periods
from quadrat.recipe.formula import list_formula_names, parse_formula
from quadrat.recipe.spectral import WAVELENGTH_TOLERANCE, ExpressionSettings


class _SeriesTerm(NamedTuple):
    """A term that names a variable of a series."""

    requests: Mapping[str, BandRequest]
    """By the date suffix of the band names."""
    variable_suffixes: Mapping[str, str | None]


def build_expression_layer(settings: ExpressionSettings, context: FeatureContext) -> Layer:
    input_layers, split_layer = context.get_layers(settings.of), cache(split_by_date)
    formulas: dict[str, BoundFormula] = {}
    notes = []
    for band, text in settings.formulas.items():
        steps = parse_formula(text)
        terms = {name: _resolve_term(name, input_layers, context, split_layer) for name in list_formula_names(steps)}
        series = {name: term for name, term in terms.items() if isinstance(term, _SeriesTerm)}
        suffixes = _list_common_suffixes(context.name, series) if series else [""]
        if any(len(term.requests) > len(suffixes) for term in series.values()):
            notes.append(f"'{context.name}' computes {band} only on the {len(suffixes)} dates that all its terms have.")
        for suffix in suffixes:
            requests = {
                name: term.requests[suffix] if isinstance(term, _SeriesTerm) else term for name, term in terms.items()
            }
            formula = BoundFormula(steps, requests)
            if series and (variable_suffix := next(iter(series.values())).variable_suffixes[suffix]) is not None:
                time = span_periods(requests[name].layer.bands[requests[name].bands[0]].time for name in series)
                formula = BoundFormula(steps, requests, band + variable_suffix, time)
            formulas[band + suffix] = formula
    layer = build_formula_layer(context.name, formulas)
    layer.notes = tuple(notes)
    return layer


def _list_common_suffixes(feature: str, series: Mapping[str, _SeriesTerm]) -> list[str]:
    first, *others = series.values()
    if not (suffixes := [suffix for suffix in first.requests if all(suffix in term.requests for term in others)]):
        raise FeatureError(
            f"'{feature}' combines the series {format_list(series)}, which have no date in common. "
            "Give their sources the same `per`, or use op: interpolate on each first."
        )
    return suffixes


def _resolve_term(
    name: str,
    input_layers: Sequence[Layer],
    context: FeatureContext,
    split_layer: Callable[[Layer], Mapping[str, DateView]],
) -> BandRequest | _SeriesTerm:
    layer_name, band = BandReference.parse(name)
    if band:
        return _resolve_band([context.get_layer(layer_name)], band, context.name, split_layer)
    named_layers = (
        [layer for layer in input_layers if layer.name == name] if input_layers else [context.get_layer(name)]
    )
    if not named_layers:
        return _resolve_band(input_layers, name, context.name, split_layer)
    names = [band for layer in named_layers for band in layer.band_names]
    if len(names) == 1:
        return named_layers[0].request_all_bands()
    variables = list(dict.fromkeys(get_variable(band) for layer in named_layers for band in layer.bands))
    if len(variables) == 1 or (name in variables and is_series(named_layers[0].bands)):
        return _resolve_band(named_layers, name if name in variables else variables[0], context.name, split_layer)
    raise FeatureError(
        f"'{context.name}' uses '{name}' as one band, but it has {len(variables)}: {format_list(variables)}. "
        f"Name one, as in {name}.{variables[0]}."
    )


def _find_series_term(views: Mapping[str, DateView], band: str) -> _SeriesTerm | None:
    requests = {
        suffix: BandRequest(view.layer, bands)
        for suffix, view in views.items()
        if (bands := find_bands(band, view.layer.bands, WAVELENGTH_TOLERANCE))
    }
    return _SeriesTerm(requests, {suffix: views[suffix].variable_suffix for suffix in requests}) if requests else None


def _find_unlisted_band(layer: Layer, band: str) -> BandRequest | None:
    """Find a band that is not in `layer.bands`, such as `s2.clear_count`, `alsf.dtm` or one of another year."""
    with suppress(RecipeError):
        if len(indices := find_band_indices(layer, band)) == 1:
            return layer.select_bands(indices).request_all_bands()
    return None


def _resolve_band(
    layers: Sequence[Layer], band: str, feature: str, split_layer: Callable[[Layer], Mapping[str, DateView]]
) -> BandRequest | _SeriesTerm:
    def find_listed_band(layer: Layer) -> BandRequest | None:
        # In a series, a wavelength would match an arbitrary date.
        if is_series(layer.bands):
            return BandRequest(layer, bands[:1]) if (bands := find_bands_by_name(band, layer.bands)) else None
        return BandRequest(layer, bands) if (bands := find_bands(band, layer.bands, WAVELENGTH_TOLERANCE)) else None

    def find_variable(layer: Layer) -> _SeriesTerm | None:
        if not is_series(layer.bands):
            return None
        indices = group_by_variable(layer.bands).get(band)
        if indices and band != layer.bands[indices[0]].family:
            # A variable such as `red_p25`, whose dates must not include the method.
            return _find_series_term(split_by_date(layer.select_bands(indices), ignore_family=True), band)
        return _find_series_term(split_layer(layer), band)

    finders = find_listed_band, find_variable, partial(_find_unlisted_band, band=band)
    matches_by_finder = ([(layer, term) for layer in layers if (term := find_term(layer))] for find_term in finders)
    matches: list[tuple[Layer, BandRequest | _SeriesTerm]] = next(filter(None, matches_by_finder), [])
    if not matches:
        raise FeatureError(
            f"'{feature}' reads '{band}', which is not a band of {format_list(layer.name for layer in layers)}. "
            f"{format_suggestion(band, [name for layer in layers for name in layer.band_names])} "
            "A band of another layer is written layer.band."
        )
    if len(matches) > 1:
        raise FeatureError(
            f"'{feature}' reads '{band}', which matches a band in each of "
            f"{format_list(layer.name for layer, _ in matches)}. "
            f"Qualify it, as in {matches[0][0].name}.{band}."
        )
    return matches[0][1]


OPERATION = FeatureOperation(build_expression_layer, is_pointwise=True)
