"""The `predict` workflow: map with a stored run's models and fitted features."""

from dataclasses import replace

from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import get_scenario_layers
from quadrat.inference.baseline_scores import read_baseline_scores
from quadrat.inference.bundle import ModelBundle, validate_input_columns
from quadrat.inference.maps import predict_map
from quadrat.inference.published_map import PublishedMap
from quadrat.workflows.results import RunResults


def apply_models(graph: LayerGraph, source: PublishedMap) -> RunResults:
    """Map the layers of `graph`, whose features have the fitted state of `source`, with the models of `source`.

    The scores are those of `source`. A monitored recipe has a reference, which is sampled for the report.
    """
    assert graph.recipe.map
    layers = get_scenario_layers(graph)
    validate_input_columns(layers, graph.recipe, source.run)
    bundle = ModelBundle.load(source.run, graph.workspace.store)

    # The new run also stores the fitted state of the features that the map does not use.
    applicability = bundle.applicability if graph.recipe.map.applicability else None
    bundle = replace(bundle, fitted_states={**bundle.fitted_states, **graph.fitted_states}, applicability=applicability)
    sampling = graph.unit.extract_features(graph.reference, layers) if graph.recipe.reference else None
    return RunResults(graph, sampling, read_baseline_scores(source), [predict_map(graph, bundle)])
