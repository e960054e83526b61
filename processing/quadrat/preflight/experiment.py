"""Validation of what the experiment needs from the plots and columns: inner splits, balanced draws and class bands."""

from collections.abc import Mapping

import numpy as np

from quadrat.core.errors import ExperimentError, RecipeError
from quadrat.core.formatting import format_list
from quadrat.evaluation.experiment.analysis.representativeness import create_balanced_draws
from quadrat.evaluation.experiment.analysis.separability import find_shared_bands
from quadrat.evaluation.selection.semivariogram import compute_class_semivariograms
from quadrat.evaluation.splits import SplitPlan, make_inner_splits
from quadrat.features.context import load_operation
from quadrat.graph.dependencies import list_mask_inputs
from quadrat.graph.scenarios import get_scenario_references, resolve_band_names
from quadrat.preflight.classes import is_within_read_limit
from quadrat.preflight.dry_run import DryRunGraph
from quadrat.preflight.error_collector import ErrorCollector
from quadrat.preflight.selections import infer_columns
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.selection import SelectionSettings
from quadrat.sampling.table import SampleIndex
from quadrat.sampling.zonal import compute_layer_statistics


def check_experiment(
    dry_run: DryRunGraph,
    layers: Mapping[str, Layer],
    rows: SampleIndex,
    plan: SplitPlan,
    support_radius: int,
    errors: ErrorCollector,
) -> None:
    """Add to `errors` what would stop the experiment."""
    recipe = dry_run.recipe
    for name, selection in recipe.selection.items():
        with errors.capture(name):
            _check_selection_rows(selection, rows, plan, support_radius)
    references = [reference for scenario in get_scenario_references(dry_run).values() for reference in scenario]
    names = list(dict.fromkeys(BandReference.parse(reference).layer for reference in references))
    # A layer is absent if the bands of its inputs depend on pixel values.
    if not set(names) <= layers.keys():
        return
    if recipe.unit_settings.is_zonal and "shares" in recipe.statistics:
        with errors.capture():
            _check_shares(dry_run, layers, references)
    if recipe.analysis:
        with errors.capture():
            create_balanced_draws(recipe.analysis, rows, support_radius, recipe.validation.seed)
        if separability := recipe.analysis.separability:
            columns = [column for name in names for column in infer_columns(recipe, name, layers[name], [name])]
            for statistic in separability.statistics:
                with errors.capture():
                    find_shared_bands(separability, columns, statistic)


def needs_inner_splits(selection: SelectionSettings) -> bool:
    return selection.method not in ("best_scenario", "reuse") and selection.rule != "semivariogram"


def _check_selection_rows(
    selection: SelectionSettings, rows: SampleIndex, plan: SplitPlan, support_radius: int
) -> None:
    if needs_inner_splits(selection):
        for split in plan.splits:
            make_inner_splits(rows, split.train, 0, count=1, train_fraction=selection.train, seed=0)
    elif selection.rule == "semivariogram":
        train = plan.splits[0].train
        noise = np.random.default_rng(0).random((1, len(train)), np.float32)
        if not compute_class_semivariograms(rows, train, noise, 2 * support_radius + 1):
            raise ExperimentError("The plots are too small for rule: semivariogram. Use rule: bend.")


def _check_shares(dry_run: DryRunGraph, layers: Mapping[str, Layer], references: list[str]) -> None:
    continuous_references = [
        reference
        for reference in dict.fromkeys(references)
        if not _may_contain_classes(dry_run, layers[BandReference.parse(reference).layer], reference)
    ]
    if set(dry_run.recipe.statistics) == {"shares"} and continuous_references:
        raise RecipeError(
            f"`shares` needs a band of classes, and {format_list(continuous_references)} has none. Add to `statistics`."
        )
    # All bands of a layer are measured, whichever of their bands the scenarios name.
    names = {BandReference.parse(reference).layer for reference in references}
    if not any(_may_contain_classes(dry_run, layers[name], name) for name in names):
        raise RecipeError("`shares` needs a band of classes, and no scenario has one. Remove it from `statistics`.")


def _may_contain_classes(dry_run: DryRunGraph, layer: Layer, reference: str) -> bool:
    """Test a cheap layer's values in the plots. Accept a costly one unless it is reflectance or continuous."""
    graph, name = dry_run.graph, BandReference.parse(reference).layer
    if not is_within_read_limit(dry_run, name):
        settings = graph.recipe.features.get(name)
        return not (settings and load_operation(settings).is_continuous) and not getattr(layer, "sensor", None)
    layer = graph.get_native_layer(name)
    masks = (
        graph.get_masks([layer])
        if all(is_within_read_limit(dry_run, mask_input) for mask_input in list_mask_inputs(graph.recipe))
        else {}
    )
    shapes, weighting = graph.reference.features.geometry, graph.reference.weighting
    try:
        (statistics,) = compute_layer_statistics(shapes, [layer], masks, ["shares"], dry_run.workspace, weighting)
    except RecipeError:
        return False
    band_names = resolve_band_names(layer, reference)
    return any(column.band in band_names for column in statistics.build_columns(layer))
