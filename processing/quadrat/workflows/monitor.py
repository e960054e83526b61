"""The `monitor` workflow: `train` or `predict` on new imagery, then a comparison with the baseline run."""

from dataclasses import replace

from quadrat.change.baseline_comparison import (
    compare_imagery,
    correct_layers,
    fit_source_normalizations,
    match_series_to_models,
    select_training_plots,
    validate_baseline,
)
from quadrat.change.evidence import validate_reused_models
from quadrat.change.monitored_map import (
    carry_forward_map,
    compare_with_baseline,
    create_monitored_metadata,
    format_retraining_note,
    measure_drift,
)
from quadrat.change.record import MapRecord
from quadrat.graph.layers import LayerGraph
from quadrat.inference.published_map import PublishedMap
from quadrat.inference.resolution import resolve_recipe
from quadrat.recipe.monitor import MonitorSettings
from quadrat.runs.map_documents import RunPeriod
from quadrat.workflows.predict import apply_models
from quadrat.workflows.results import RunResults
from quadrat.workflows.train import train


def monitor(graph: LayerGraph, baseline: PublishedMap, settings: MonitorSettings, run: RunPeriod) -> RunResults:
    """Map the layers of `graph`, and report the change since `baseline`. `run` identifies the new run."""
    validate_baseline(graph, baseline, settings)
    graph = graph.derive_graph(resolve_recipe(graph, baseline.run))
    comparison = compare_imagery(graph, baseline, settings)
    plots = select_training_plots(graph, comparison)

    # `retrain` falls back to the baseline's models if too few plots are still valid.
    is_retrain = settings.method == "retrain"
    reuses_models = not is_retrain or bool(plots.depleted_classes)
    normalizations = fit_source_normalizations(comparison) if reuses_models else None
    corrected_graph = correct_layers(graph, comparison, normalizations)
    if reuses_models:
        fitted_recipe = resolve_recipe(corrected_graph, baseline.run, reuse_fits=True)
        results = apply_models(
            match_series_to_models(corrected_graph.derive_graph(fitted_recipe), comparison), baseline
        )
    else:
        results = train(corrected_graph, plots.reference)

    recipe, evidence = results.graph.recipe, comparison.evidence
    main_map, *other_maps = results.maps
    metadata = create_monitored_metadata(results.graph, comparison, plots, main_map, reuses_models=reuses_models)
    if evidence and reuses_models:
        validate_reused_models(evidence, main_map.class_map, graph.workspace.runner)
    is_carried_forward = is_retrain and bool(metadata.last_full_run_id) and not recipe.unit_settings.is_zonal
    if evidence and is_carried_forward:
        main_map = carry_forward_map(recipe, evidence, main_map)

    is_normalized = bool(normalizations) or any(series.correction for series in results.graph.stored_series.values())
    drift = measure_drift(comparison, metadata, plots, reuses_models=reuses_models, is_normalized=is_normalized)
    change = compare_with_baseline(recipe, comparison, main_map, run, metadata, drift)
    notes = [format_retraining_note(baseline.id, plots, is_carried_forward=is_carried_forward)] if is_retrain else []
    return replace(
        results, maps=[main_map, *other_maps], record=MapRecord(metadata, comparison.snapshot, change, notes)
    )
