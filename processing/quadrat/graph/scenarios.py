"""Which layers a run samples, and which of their columns each scenario has."""

import math
from collections.abc import Iterable, Mapping, Sequence

from odc.geo.geobox import GeoBox

from quadrat.core.errors import RecipeError
from quadrat.features.dated_bands import find_band_indices, select_named_bands
from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.sampling.table import FeatureColumn


def get_scenario_references(graph: LayerGraph) -> Mapping[str, Sequence[str]]:
    scenarios = graph.recipe.scenarios
    return scenarios if isinstance(scenarios, dict) else {"all": graph.list_raster_names()}


def get_scenario_layers(graph: LayerGraph) -> list[Layer]:
    """Return every layer that a scenario references, in the recipe's order. Raise for an invalid band."""
    references = [
        BandReference.parse(reference)
        for scenario_references in get_scenario_references(graph).values()
        for reference in scenario_references
    ]
    names = {name for name, _ in references}
    layers = {name: graph.get_sampled_layer(name) for name in graph.recipe.layer_names if name in names}
    for name, band in references:
        # Features can read LiDAR elevation models and clear counts, which are not among a layer's bands.
        if band and max(find_band_indices(layers[name], band)) >= len(layers[name].bands):
            hint = (
                f"list it in features.{name}: metrics: [all, {band}]"
                if name in graph.recipe.features
                else f"make it a feature: {{op: expression, formulas: {{{band}: {name}.{band}}}}}"
            )
            raise RecipeError(f"To classify with {name}.{band}, {hint}.")
    return list(layers.values())


def compute_max_support_radius(layers: Iterable[Layer], grid: GeoBox) -> int:
    """Return the largest support radius of `layers` in pixels of `grid`, converting from layers on other grids."""

    def convert_radius(layer: Layer) -> int:
        if layer.grid == grid:
            # Splits know which rows share a coarse pixel (`SampleIndex.coarse_pixels`), so that needs no buffer.
            return 0 if layer.pointwise else layer.support_radius
        return math.ceil(
            (layer.support_radius + 0.5)
            * max(compute_pixel_size_metres(layer.grid))
            / min(compute_pixel_size_metres(grid))
            - 0.5
            - 1e-6
        )

    return max(map(convert_radius, layers), default=0)


def resolve_band_names(layer: Layer, reference: str) -> list[str]:
    """Return the names of the bands that `layer` or `layer.band` selects, with a sensor's aliases (B04) resolved."""
    return select_named_bands(layer, BandReference.parse(reference).band).band_names


def resolve_scenario_columns(graph: LayerGraph, columns: Sequence[FeatureColumn]) -> dict[str, list[int]]:
    """Return each scenario's indices in `columns`, in the order of its references."""
    layers = {layer.name: layer for layer in get_scenario_layers(graph)}
    indices_by_band: dict[tuple[str, str], list[int]] = {}
    for index, column in enumerate(columns):
        indices_by_band.setdefault((column.layer, column.band), []).append(index)

    def find_indices(scenario: str, reference: str) -> list[int]:
        name = BandReference.parse(reference).layer
        indices = [
            index
            for band in resolve_band_names(layers[name], reference)
            for index in indices_by_band.get((name, band), [])
        ]
        if indices or scenario in graph.recipe.unscored_scenarios:
            return indices
        raise RecipeError(
            f"scenarios.{scenario}: {reference} has no column, because `shares` needs a band of classes. "
            "Add another of `statistics`, such as mean."
        )

    return {
        scenario: list(dict.fromkeys(index for reference in references for index in find_indices(scenario, reference)))
        for scenario, references in get_scenario_references(graph).items()
    }
