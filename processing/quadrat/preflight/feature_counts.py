"""The column count of each scenario, and the classifiers' limits on it."""

from collections.abc import Mapping

from quadrat.core.errors import RecipeError
from quadrat.estimators import load_estimator_class
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import get_scenario_references, resolve_band_names
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference

DEFAULT_AUTO_BAND_COUNT = 60


def count_scenario_columns(graph: LayerGraph, layers: Mapping[str, Layer]) -> dict[str, int]:
    """Count the columns of each scenario whose layers are in `layers`. A selection counts its candidate columns."""
    recipe = graph.recipe
    if recipe.scenarios == "auto":
        return dict.fromkeys(["auto", *recipe.selection], DEFAULT_AUTO_BAND_COUNT)
    bands = {
        scenario: {
            (name, band)
            for reference in references
            for name in [BandReference.parse(reference).layer]
            for band in _get_band_names(layers[name], reference)
        }
        for scenario, references in get_scenario_references(graph).items()
        if all(BandReference.parse(reference).layer in layers for reference in references)
    }
    for name, selection in recipe.selection.items():
        if all(base in bands for base in selection.of):
            bands[name] = set().union(*(bands[base] for base in selection.of))
    per_band = len(recipe.statistics) if recipe.unit_settings.is_zonal else 1
    return {name: len(scenario_bands) * per_band for name, scenario_bands in bands.items()}


def _get_band_names(layer: Layer, reference: str) -> list[str]:
    try:
        return resolve_band_names(layer, reference)
    except RecipeError:
        # The dry run reports an unknown band, unless the layer's bands depend on its pixels.
        return [reference]


def validate_column_counts(graph: LayerGraph, layers: Mapping[str, Layer]) -> None:
    """Raise if a scenario has too many columns for a classifier. A selection is validated when it is fitted."""
    max_columns = max(
        (count for name, count in count_scenario_columns(graph, layers).items() if name not in graph.recipe.selection),
        default=0,
    )
    for classifier in graph.recipe.classifiers if graph.recipe.reference and not graph.recipe.target else ():
        load_estimator_class(classifier.name).validate_size(len(graph.reference.classes), max_columns)
