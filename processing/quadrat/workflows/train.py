"""The `train` workflow: sample the plots, compare the scenarios, and map with the selected one."""

from quadrat.change.series_normalization import record_series_samples
from quadrat.evaluation.experiment import run_experiment
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import compute_max_support_radius, get_scenario_layers, resolve_scenario_columns
from quadrat.inference.bundle import build_bundles
from quadrat.inference.maps import predict_map
from quadrat.inference.split_postprocessing import create_split_postprocessor
from quadrat.sampling.reference import Reference
from quadrat.workflows.results import RunResults


def train(graph: LayerGraph, training_plots: Reference | None = None) -> RunResults:
    """Train and score models on `training_plots`, by default the recipe's reference, and map with them."""
    recipe, layers = graph.recipe, get_scenario_layers(graph)
    sampling = graph.unit.extract_features(training_plots or graph.reference, layers)

    samples = sampling.samples.drop_unlabeled_rows()
    scenarios = resolve_scenario_columns(graph, samples.columns)
    support_radius = compute_max_support_radius(layers, graph.grid)
    postprocess = create_split_postprocessor(
        recipe,
        graph.grid,
        {layer.name: layer for layer in layers},
        None if recipe.unit_settings.is_zonal else graph.get_mask(),
        graph.workspace,
    )
    experiment = run_experiment(recipe, samples, scenarios, support_radius, graph.workspace, postprocess)
    bundles = build_bundles(graph, samples, experiment)
    maps = [predict_map(graph, bundle) for bundle in bundles]
    if bundles:
        record_series_samples(graph, bundles[0].scenario)
    return RunResults(graph, sampling, experiment, maps)
