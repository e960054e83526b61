"""The steps of monitoring that follow classification: they compare the new map with the baseline's."""

from dataclasses import replace

from quadrat.change.baseline_comparison import BaselineComparison
from quadrat.change.comparison import CurrentRun, build_change_report, list_method_differences
from quadrat.change.drift import describe_drift
from quadrat.change.evidence import validate_change
from quadrat.change.files import ChangeReport
from quadrat.change.plots import CurrentPlots
from quadrat.change.record import create_metadata
from quadrat.change.transitions import carry_forward_classes
from quadrat.core.formatting import format_list
from quadrat.graph.layers import LayerGraph
from quadrat.graph.method import describe_method
from quadrat.inference.maps import MapResult
from quadrat.inference.smoothing import smooth_map
from quadrat.raster.tiles import ClassMap
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.documents import MonitoringMetadata
from quadrat.runs.map_documents import Drift, RunPeriod

MISSED_CHANGE_HINT = (
    "Relabel the plots whose cover has changed, or choose another monitor.run if the baseline's plots were under "
    "cloud. If this is the season, list the classes in monitor.seasonal_classes."
)


def create_monitored_metadata(
    graph: LayerGraph, comparison: BaselineComparison, plots: CurrentPlots, result: MapResult, *, reuses_models: bool
) -> MonitoringMetadata:
    """Return the run's metadata. `last_full_run_id` is set if only the imagery differs from the baseline's."""
    baseline = comparison.baseline
    updates: dict[str, object] = {
        "outdated_plot_hashes": plots.outdated_hashes,
        "detection_settings": comparison.settings.dump_detection_settings(),
    }
    if reuses_models:
        updates["plot_hashes"] = baseline.metadata.plot_hashes
        updates["training_band_quartiles"] = baseline.metadata.training_band_quartiles
    metadata = create_metadata(graph, comparison.snapshot).model_copy(update=updates)
    method = describe_method(graph.recipe, result.bundle.scenario, result.bundle.classifier)
    if not comparison.evidence or list_method_differences(baseline, metadata, method, result.class_map):
        return metadata
    return metadata.model_copy(update={"last_full_run_id": comparison.last_full_run_id})


def carry_forward_map(recipe: Recipe, evidence: ClassMap, result: MapResult) -> MapResult:
    """Return `result` with the baseline's classes on unchanged pixels, and the minimum mapping unit applied again."""
    assert recipe.map
    merged = carry_forward_classes(evidence, result.class_map, result.runner)
    tiles = smooth_map(merged, MapSettings(minimum_mapping_unit=recipe.map.minimum_mapping_unit), result.runner)
    if tiles is not merged:
        # The sieve recomputes every pixel's agreement from the new models' votes.
        tiles = carry_forward_classes(
            evidence, ClassMap(tiles, result.class_map.labels), result.runner, agreement_only=True
        )
    return replace(result, tiles=tiles)


def measure_drift(
    comparison: BaselineComparison,
    metadata: MonitoringMetadata,
    plots: CurrentPlots,
    *,
    reuses_models: bool,
    is_normalized: bool,
) -> Drift:
    hint = "The models were trained again on this imagery."
    if is_normalized:
        hint = "It was normalised to the imagery that the models were trained on."
    elif reuses_models:
        hint = "The models were not trained on such imagery."
    return describe_drift(
        comparison.baseline.metadata.training_band_quartiles, metadata.band_quartiles, plots.seasonal_classes, hint
    )


def compare_with_baseline(
    recipe: Recipe,
    comparison: BaselineComparison,
    result: MapResult,
    run: RunPeriod,
    metadata: MonitoringMetadata,
    drift: Drift,
) -> ChangeReport:
    """Return the change since the baseline. Raise if the map misses much of the change that the imagery shows."""
    class_map, runner = result.class_map, result.runner
    method = describe_method(recipe, result.bundle.scenario, result.bundle.classifier)
    hectares = {
        label: row["hectares"] for label, row in zip(class_map.labels, result.landscape["classes"], strict=True)
    }
    current = CurrentRun(run["run"], run["period"], class_map, hectares, metadata, method)
    change = build_change_report(comparison.baseline, comparison.baseline_map, current, drift, runner)
    # A polygon has one class, whatever part of it has changed.
    if comparison.evidence and not recipe.unit_settings.is_zonal:
        seasonal_classes = comparison.settings.seasonal_classes
        validate_change(comparison.evidence, class_map, change.tiles, seasonal_classes, MISSED_CHANGE_HINT, runner)
    return change


def format_retraining_note(baseline_id: str, plots: CurrentPlots, *, is_carried_forward: bool) -> str:
    """Describe what the scores of `monitor.method: retrain` do and do not measure."""
    scores = "The scores are those of the retrained models on held-out plots, whose labels are taken to still hold."
    if plots.depleted_classes:
        scores = (
            f"Too few plots of {format_list(plots.depleted_classes)} are clear and unchanged to train on, so the "
            f"models of the run {baseline_id} were reused. Relabel the changed plots to train again."
        )
    if not is_carried_forward:
        return f"{scores} All the ground was classified afresh."
    return (
        f"{scores} Where the imagery has not altered, the map keeps the classes of the run {baseline_id}, "
        "and their errors. `quadrat sample` measures the map itself."
    )
