"""The steps of monitoring that precede classification: they compare the current imagery with the baseline's."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from quadrat.change.comparison import has_spatial_overlap, read_class_history, read_method
from quadrat.change.corrections import CorrectedLayerGraph, Normalization, fit_normalizations
from quadrat.change.evidence import EvidenceBuilder
from quadrat.change.plots import ComparedImagery, CurrentPlots, select_current_plots
from quadrat.change.record import create_imagery_snapshot, hash_plots
from quadrat.change.series_normalization import normalize_series
from quadrat.change.snapshot import ImagerySnapshot
from quadrat.core.errors import ExperimentError, RecipeError
from quadrat.core.formatting import format_list
from quadrat.graph.layers import LayerGraph
from quadrat.graph.method import describe_method
from quadrat.inference.published_map import PublishedMap
from quadrat.inference.resolution import resolve_recipe
from quadrat.raster.tiles import ClassMap
from quadrat.recipe.monitor import MonitorSettings
from quadrat.runs import layout
from quadrat.runs.history import get_history
from quadrat.runs.reader import DamagedRunError

MAX_OLDER_RUNS = 5
"""The maximum number of runs before the baseline that may fill its gaps."""


class BaselineComparison(NamedTuple):
    baseline: PublishedMap
    settings: MonitorSettings
    snapshot: ImagerySnapshot | None
    """Of the current imagery."""
    builder: EvidenceBuilder | None
    evidence: ClassMap | None
    """None if the imagery could not be compared."""
    baseline_map: ClassMap
    """`evidence`, or else the baseline's map alone."""
    last_full_run_id: str


def validate_baseline(graph: LayerGraph, baseline: PublishedMap, settings: MonitorSettings) -> None:
    """Raise before any pixel is read if `baseline` does not suit the recipe."""
    if not has_spatial_overlap(baseline, graph.grid):
        raise RecipeError(
            f"The baseline run {baseline.run.uri} does not intersect this run's grid. "
            "Give the recipe a new name, choose another monitor.run, or set monitor: false."
        )
    if unknown := [label for label in settings.seasonal_classes if label not in baseline.labels]:
        raise RecipeError(
            f"monitor.seasonal_classes has {format_list(unknown)}; the classes are {format_list(baseline.labels)}."
        )
    baseline.run.require_file(layout.MONITORING_METADATA)
    resolve_recipe(graph, baseline.run, reuse_fits=settings.method == "apply")


def compare_imagery(graph: LayerGraph, baseline: PublishedMap, settings: MonitorSettings) -> BaselineComparison:
    """Detect change and cloud in the imagery of `graph`, against `baseline` and the runs before it."""
    assert graph.recipe.map
    snapshot = create_imagery_snapshot(graph, graph.recipe.map.scenario)
    builder = snapshot and EvidenceBuilder(snapshot, settings.mask_clouds, graph.workspace)
    last_full_run = _open_run(baseline, baseline.metadata.last_full_run_id)
    evidence = builder.build_evidence(baseline, _iterate_older_runs(baseline), last_full_run) if builder else None
    baseline_map = evidence or baseline.load(graph.grid, graph.workspace)
    return BaselineComparison(
        baseline, settings, snapshot, builder, evidence, baseline_map, (last_full_run or baseline).id
    )


def select_training_plots(graph: LayerGraph, comparison: BaselineComparison) -> CurrentPlots:
    """Return the plots whose labels still hold. Raise if too few remain and the baseline's models cannot be reused."""
    baseline, snapshot, settings = comparison.baseline, comparison.snapshot, comparison.settings
    if settings.method == "apply":
        return CurrentPlots(graph.reference, baseline.metadata.outdated_plot_hashes, [], [])
    detection = comparison.builder and comparison.builder.detect_change_since(baseline)
    imagery = ComparedImagery(snapshot.tiles, detection.model) if snapshot and detection else None
    plots = select_current_plots(graph, baseline.metadata, comparison.baseline_map, imagery, settings.seasonal_classes)
    if plots.depleted_classes and not _has_equivalent_models(graph, baseline):
        raise ExperimentError(
            f"Too few plots of {format_list(plots.depleted_classes)} are clear and unchanged to train on, and the "
            f"models of the run {baseline.id} cannot be reused, because the plots or map settings differ or "
            "map.also is set. Add plots of these classes, or relabel those that have changed."
        )
    return plots


def fit_source_normalizations(comparison: BaselineComparison) -> dict[str, Normalization]:
    """Fit, by source name, the normalisation to the imagery that the baseline's models were trained on."""
    snapshot, training_run = comparison.snapshot, _open_training_run(comparison.baseline)
    # Format 1 does not store its scales, and an estimate is too coarse to correct imagery with.
    if not (comparison.builder and snapshot and list(training_run.metadata.band_scales) == list(snapshot.scales)):
        return {}
    detection = comparison.builder.detect_change_since(training_run)
    return fit_normalizations(detection, snapshot.scales) if detection else {}


def match_series_to_models(graph: LayerGraph, comparison: BaselineComparison) -> LayerGraph:
    """Return `graph` with the dates of the baseline's models, and its series normalised to their training year."""
    run, builder = comparison.baseline.run, comparison.builder
    detection = builder and builder.detect_change_since(_open_training_run(comparison.baseline))
    return normalize_series(graph, run, detection.tiles, regress_dates=True) if detection else graph.match_dates(run)


def correct_layers(
    graph: LayerGraph, comparison: BaselineComparison, normalizations: dict[str, Normalization] | None
) -> LayerGraph:
    """Return `graph` with the detected cloud masked, and its sources normalised."""
    builder, evidence = comparison.builder, comparison.evidence
    return CorrectedLayerGraph(
        graph, evidence.tiles if builder and evidence and builder.has_cloud else None, normalizations
    )


def _has_equivalent_models(graph: LayerGraph, baseline: PublishedMap) -> bool:
    """Return whether the baseline's models are those that the recipe would train on unchanged plots."""
    settings, run = graph.recipe.map, baseline.run
    assert settings
    return (
        not settings.also
        and (settings.scenario, settings.classifier) == (run.scenario, run.classifier)
        and sorted(hash_plots(graph.reference)) == baseline.metadata.plot_hashes
        and describe_method(graph.recipe, run.scenario, run.classifier) == read_method(baseline)
    )


def _open_training_run(baseline: PublishedMap) -> PublishedMap:
    return _open_run(baseline, baseline.run.accuracy["map_accuracy"].get("measured_in")) or baseline


def _open_run(baseline: PublishedMap, run_id: str | None) -> PublishedMap | None:
    history = get_history(baseline.run)
    return PublishedMap(history.get_run(run_id)) if run_id and history.has_run(run_id) else None


def _iterate_older_runs(baseline: PublishedMap) -> Iterator[PublishedMap]:
    """Yield the runs before `baseline`, newest first, while they have its plots and method."""
    expected = baseline.metadata.plot_hashes, read_method(baseline)
    with suppress(DamagedRunError):
        for entry in read_class_history(baseline)[-2::-1][:MAX_OLDER_RUNS]:
            run = _open_run(baseline, entry["run"])
            if not run or (run.metadata.plot_hashes, read_method(run)) != expected:
                return
            yield run
