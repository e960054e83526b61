"""The expansion of `scenarios: auto` that a monitored run takes from its baseline, so that both have one method."""

from quadrat.core.errors import FeatureError, RecipeError
from quadrat.evaluation.auto.features import AUTO_PREFIX, scan_bands
from quadrat.graph.layers import LayerGraph
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.spectral import MnfSettings


def inherit_expansion(graph: LayerGraph, baseline: Recipe) -> Recipe | None:
    """Return the recipe of `graph` with the features, candidates and selection `auto` of `baseline`.

    Return None if `baseline` did not use `auto`, had other sources, features or unit, or does not suit the imagery.
    """
    recipe = graph.recipe
    stored = {name: _clear_fit_from(settings) for name, settings in baseline.features.items()}
    proposed = {name: stored[name] for name in stored if name.startswith(AUTO_PREFIX) and name not in recipe.features}
    if (
        not baseline.unscored_scenarios
        or (baseline.sources.keys(), baseline.unit) != (recipe.sources.keys(), recipe.unit)
        or stored.keys() - proposed.keys() != recipe.features.keys()
    ):
        return None
    inherited = recipe.model_copy(
        update={
            "features": recipe.features | proposed,
            "scenarios": baseline.scenarios,
            "selection": {"auto": baseline.selection["auto"]},
        }
    )
    return inherited if _supports_features(graph.fork_graph(inherited), proposed) else None


def _clear_fit_from(settings: FeatureSettings) -> FeatureSettings:
    return settings.model_copy(update={"fit_from": None})


def _supports_features(graph: LayerGraph, features: dict[str, FeatureSettings]) -> bool:
    # Components of a source whose bands now have different gaps would leave holes in the map.
    component_inputs = [settings.of[0] for settings in features.values() if isinstance(settings, MnfSettings)]
    sources = [graph.get_sampled_layer(name) for name in component_inputs if name in graph.recipe.sources]
    if any(scan_bands(graph, source).has_gaps for source in sources):
        return False
    try:
        for name in features:
            graph.get_sampled_layer(name)
    except FeatureError, RecipeError:
        return False
    return True
