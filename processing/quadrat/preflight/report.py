"""`quadrat check`: a run's inputs, training data and cost, and every error that would stop it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from quadrat.core.errors import QuadratError
from quadrat.core.formatting import format_list
from quadrat.evaluation.splits import make_splits
from quadrat.execution.runner import Runner, Workspace, create_temporary_workspace
from quadrat.features.context import load_operation
from quadrat.graph.dependencies import list_required_layers, list_required_sources
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import compute_max_support_radius, get_scenario_references
from quadrat.graph.workspace import open_layer_graph
from quadrat.preflight.applied_models import validate_applied_models
from quadrat.preflight.classes import describe_classes, run_trial_sampling
from quadrat.preflight.clouds import MIN_REPORTED_CLOUD_FRACTION, estimate_cloud_fractions
from quadrat.preflight.cost import describe_cost, estimate_cost
from quadrat.preflight.dry_run import DryRunGraph, infer_layer_schemas
from quadrat.preflight.error_collector import ErrorCollector
from quadrat.preflight.experiment import check_experiment, needs_inner_splits
from quadrat.preflight.feature_counts import count_scenario_columns
from quadrat.preflight.io_checks import check_inputs_and_outputs
from quadrat.preflight.objects import describe_objects
from quadrat.preflight.overlap import describe_overlap
from quadrat.preflight.sections import CheckSection, format_percent
from quadrat.preflight.sources import describe_grid, describe_source
from quadrat.raster.layer import Layer
from quadrat.raster.source import RasterSource
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.chip_supports import add_chip_supports
from quadrat.sources.files.source import FileSource
from quadrat.sources.point_cloud import PointCloud

TRIAL_REPEATS = 3


@dataclass
class CheckResult:
    sections: list[CheckSection] = field(default_factory=list)
    error_collector: ErrorCollector = field(default_factory=ErrorCollector)


class _ErrorCachingGraph(LayerGraph):
    """Caches each source's error, so that a source that failed is not opened again."""

    def __init__(self, recipe: Recipe, workspace: Workspace) -> None:
        super().__init__(recipe, workspace)
        self._failures: dict[str, QuadratError] = {}

    def get_source(self, name: str) -> RasterSource | PointCloud:
        if name not in self._failures:
            try:
                return super().get_source(name)
            except QuadratError as error:
                self._failures[name] = error
        raise self._failures[name]


def check_recipe(recipe: Recipe, runner: Runner) -> CheckResult:
    """Check `recipe` without publishing. Cloud statistics of catalog scenes are cached for the run."""
    check = CheckResult()
    with (
        check.error_collector.capture(),
        open_layer_graph(recipe, runner, hash_inputs=False) as source_graph,
        create_temporary_workspace() as scratch,
    ):
        dry_run = DryRunGraph(_ErrorCachingGraph(recipe, source_graph.workspace), scratch)
        check_inputs_and_outputs(dry_run.graph, check.error_collector)
        sources = _check_sources(check, dry_run.graph)
        layers = infer_layer_schemas(dry_run, check.error_collector)
        with check.error_collector.capture():
            check.sections.append(_describe_scenarios(dry_run, layers))
        if not check.error_collector.errors:
            with check.error_collector.capture():
                validate_applied_models(dry_run)
        if sources:
            with check.error_collector.capture():
                check.sections += describe_objects(dry_run.graph)
            _check_reference(check, dry_run, sources, layers, runner.workers)
    return check


def _check_sources(check: CheckResult, graph: LayerGraph) -> list[str]:
    """Add a section for each required source, and return the names of those that could be read."""
    with check.error_collector.capture():
        check.sections.append(describe_grid(graph))
    sections = {}
    for name in list_required_sources(graph.recipe):
        with check.error_collector.capture():
            graph.get_source(name)
            sections[name] = describe_source(graph, name)
    check.sections += sections.values()
    with check.error_collector.capture():
        cloudy = _add_cloud_notes(graph, sections)
        if len(sections) > 1:
            check.sections.append(describe_overlap(graph, list(sections), cloudy))
    return list(sections)


def _add_cloud_notes(graph: LayerGraph, sections: Mapping[str, CheckSection]) -> list[str]:
    """Add a note to the section of each cloudy source, and return their names."""
    files = {name: graph.get_native_layer(name) for name in sections if isinstance(graph.get_source(name), FileSource)}
    cloudy = {
        name: fraction
        for name, fraction in estimate_cloud_fractions(files).items()
        if fraction >= MIN_REPORTED_CLOUD_FRACTION
    }
    for name, fraction in cloudy.items():
        sections[name].notes.append(
            f"{format_percent(fraction)} of it looks like cloud, haze or snow, which the models would take for ground. "
            "Look at it, and leave it out of the scenarios or set a `mask`."
        )
    return list(cloudy)


def _describe_scenarios(dry_run: DryRunGraph, layers: Mapping[str, Layer]) -> CheckSection:
    recipe, column_counts = dry_run.recipe, count_scenario_columns(dry_run, layers)
    section = CheckSection(
        "Scenarios",
        [f"By {recipe.unit}, with {format_list(classifier.title for classifier in recipe.classifiers)}"],
        headings=("Scenario", "Statistics" if recipe.unit_settings.is_zonal else "Bands", "From"),
    )

    def format_row(name: str, qualifier: str, origin: str) -> list[str]:
        return [name, f"{qualifier}{column_counts[name]:,}" if name in column_counts else "?", origin]

    if recipe.scenarios == "auto":
        section.rows.append(["auto", "?", "features that the run picks once it has seen the pixels"])
    for name, references in get_scenario_references(dry_run).items() if recipe.scenarios != "auto" else ():
        is_upper_bound = any(
            load_operation(recipe.features[reference]).may_omit_bands
            for reference in references
            if reference in recipe.features
        )
        qualifier = "about " if any(map(dry_run.has_data_dependent_bands, references)) else "up to " * is_upper_bound
        section.rows.append(format_row(name, qualifier, format_list(references)))
    section.rows += [
        format_row(name, "up to ", f"{selection.method} of {format_list(selection.of)}")
        for name, selection in recipe.selection.items()
    ]
    if unused := [name for name in recipe.layer_names if name not in list_required_layers(recipe)]:
        section.notes.append(f"No scenario uses {format_list(unused)}, so neither this check nor the run looks at it.")
    return section


def _check_reference(
    check: CheckResult, dry_run: DryRunGraph, sources: list[str], layers: Mapping[str, Layer], workers: int
) -> None:
    validation = dry_run.recipe.validation
    sampling, plan = run_trial_sampling(dry_run, sources, layers.keys()), None
    rows = add_chip_supports(sampling.samples.rows, layers.values())
    support_radius = compute_max_support_radius(layers.values(), rows.grid)
    # Any single split can fail to give inner splits, so all splits must then be validated.
    repeats = (
        validation.repeats
        if any(map(needs_inner_splits, dry_run.recipe.selection.values()))
        else min(validation.repeats, TRIAL_REPEATS)
    )
    with check.error_collector.capture():
        plan = make_splits(rows, validation.model_copy(update={"repeats": repeats}), support_radius)
    check.sections.append(describe_classes(dry_run, sampling, plan))
    if plan and not check.error_collector.errors:
        check_experiment(dry_run, layers, rows, plan, support_radius, check.error_collector)
    if not check.error_collector.errors:
        column_counts = count_scenario_columns(dry_run, layers)
        splits = 1 if validation.reference else validation.repeats * (validation.folds or 1)
        check.sections.append(
            describe_cost(estimate_cost(dry_run, layers, column_counts, rows, splits, workers), workers)
        )
