"""Trial sampling of the plots from the sources and the cheap features, and the counts for each class."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.core.formatting import format_count, format_list
from quadrat.evaluation.experiment.summaries import format_buffer_violations, format_calibration_notes
from quadrat.evaluation.splits import SplitPlan
from quadrat.graph.dependencies import list_mask_inputs, list_required_layers, resolve_dependencies
from quadrat.graph.extent import restrict_mask_to_area
from quadrat.preflight.coverage import build_footprint_layer, subsample_bands
from quadrat.preflight.dry_run import DryRunGraph
from quadrat.preflight.sections import CheckSection
from quadrat.raster.grid import to_pixels
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.units import DEFAULT_UNIT
from quadrat.sampling.reference import Reference
from quadrat.sampling.result import SamplingResult
from quadrat.sampling.unit import create_unit

MAX_READ_VALUES = 10**8
BLOCK_SIZE = 128
MIN_RECOMMENDED_PLOTS = 5


def estimate_plot_read_pixels(dry_run: DryRunGraph, grid: GeoBox) -> float:
    """Estimate the pixels of `grid` that sampling reads: those of the blocks that the plots' bounding boxes touch."""
    shapes = dry_run.graph.reference.features.geometry.to_crs(grid.crs.proj)
    corners = shapely.bounds(to_pixels(shapes.set_crs(None, allow_override=True).envelope.to_numpy(), grid))
    first, last = np.hsplit(np.nan_to_num(corners).clip(0, [grid.width, grid.height] * 2) // BLOCK_SIZE, 2)
    blocks = np.unique(np.column_stack([first, last - first + 1]), axis=0)[:, 2:].prod(axis=1).sum()
    return float(min(blocks * BLOCK_SIZE**2, grid.width * grid.height))


def run_trial_sampling(dry_run: DryRunGraph, sources: Sequence[str], layer_names: Collection[str]) -> SamplingResult:
    """Sample the layers that are cheap to read, and the footprints of other sources, which a note lists.

    `layer_names` are the layers that could be built.
    """
    graph, recipe, workspace = dry_run.graph, dry_run.recipe, dry_run.workspace
    required_names = list_required_layers(recipe.model_copy(update={"mask": None}))
    readable_names = [name for name in list_required_layers(recipe) if is_within_read_limit(dry_run, name)]
    is_mask_readable = set(list_mask_inputs(recipe)) <= set(readable_names)
    names = [name for name in sources if name in required_names]
    names += [name for name in _get_scenario_features(dry_run) if name in readable_names and name in layer_names]
    # The default unit subsamples large plots, where a zonal unit reads every pixel, and it needs no segmentation.
    uses_pixels = recipe.unit == "segment" or (
        recipe.unit_settings.is_zonal and estimate_plot_read_pixels(dry_run, graph.grid) > MAX_READ_VALUES
    )
    trial = recipe.model_copy(update={"unit": DEFAULT_UNIT if uses_pixels else recipe.unit, "statistics": ("mean",)})

    def get_layer(name: str) -> Layer:
        if name not in readable_names:
            return build_footprint_layer(graph, name, graph.grid)
        return subsample_bands(graph.get_layer(name) if uses_pixels else graph.get_sampled_layer(name))

    def get_mask(grid: GeoBox) -> Layer | None:
        if is_mask_readable:
            return graph.get_mask(grid)
        return None if recipe.area is None else restrict_mask_to_area(None, graph.area, grid)

    sampling = create_unit(trial, graph.grid, get_mask, workspace, graph).extract_features(
        graph.reference, [get_layer(name) for name in names]
    )
    unchecked = [f"gaps in {name}" for name in names if name not in readable_names] + ["the mask"] * (
        not is_mask_readable
    )
    notes = [f"Not counted here, and so the run may have fewer pixels: {format_list(unchecked)}."] if unchecked else []
    return replace(sampling, notes=(*sampling.notes, *notes))


def _get_scenario_features(dry_run: DryRunGraph) -> list[str]:
    recipe = dry_run.recipe
    if not isinstance(recipe.scenarios, dict):
        return list(recipe.features)
    names = {
        BandReference.parse(reference).layer for references in recipe.scenarios.values() for reference in references
    }
    return [name for name in recipe.features if name in names]


def is_within_read_limit(dry_run: DryRunGraph, name: str) -> bool:
    return dry_run.is_pointwise_file_layer(name) and all(
        estimate_read_values(dry_run, dependency) <= MAX_READ_VALUES
        for dependency in resolve_dependencies(dry_run.recipe, [name])
        if dependency in dry_run.recipe.sources
    )


def estimate_read_values(dry_run: DryRunGraph, source: str) -> float:
    """Estimate the values of `source`, on its native grid, in the blocks that the plots touch."""
    layer = dry_run.graph.get_native_layer(source)
    covered = np.inf if layer.footprint is None else layer.footprint.area
    return min(estimate_plot_read_pixels(dry_run, layer.grid), covered) * len(layer.bands)


def describe_classes(dry_run: DryRunGraph, sampling: SamplingResult, plan: SplitPlan | None) -> CheckSection:
    reference, rows = dry_run.graph.reference, sampling.samples.rows
    total = len(reference.features) + len(reference.excluded_plots)
    section = CheckSection("Reference", notes=list(sampling.notes))
    excluded_ids = defaultdict(list)
    for plot in sampling.excluded_plots:
        excluded_ids[plot.reason].append(plot.id)
    section.lines = [
        f"{reference.name}: {len(rows.plots):,} of {format_count(total, 'plot')} can be used",
        *(f"Left out, {reason}: {len(ids):,} ({format_list(ids, 5)})" for reason, ids in excluded_ids.items()),
    ]
    (_add_range_rows if reference.target_name else _add_class_rows)(section, reference, sampling, plan)
    if plan and plan.violates_buffer.any():
        section.notes.append(
            f"Plots of {format_buffer_violations(rows, plan)} lie within a window of test plots, so scores will be "
            "optimistic."
        )
    return section


def _add_range_rows(
    section: CheckSection, reference: Reference, sampling: SamplingResult, plan: SplitPlan | None
) -> None:
    rows = sampling.samples.rows
    strata = rows.target.strata[np.unique(rows.plot, return_index=True)[1]]
    counts = zip(rows.classes, np.bincount(strata), np.bincount(strata, sampling.pixel_counts), strict=True)
    section.headings = (str(reference.target_name), "Usable", "Pixels")
    section.rows += [[name, f"{plot_count:,}", f"{pixel_count:,.0f}"] for name, plot_count, pixel_count in counts]
    section.notes += format_calibration_notes(rows, plan) if plan else []


def _add_class_rows(
    section: CheckSection, reference: Reference, sampling: SamplingResult, plan: SplitPlan | None
) -> None:
    rows = sampling.samples.rows
    section.headings = ("Class", "Plots", "Usable", "Pixels", "")
    plot_counts, usable_counts = reference.features["label"].value_counts(), rows.plots["label"].value_counts()
    pixels = rows.plots.assign(pixels=sampling.pixel_counts).groupby("label")["pixels"].sum()
    unscored = [label for label, scored in zip(rows.classes, plan.scored, strict=True) if not scored] if plan else []
    for label in reference.classes:
        count = usable_counts.get(label, 0)
        remark = (
            "trains, but cannot be scored"
            if label in unscored
            else "few plots" * int(0 < count < MIN_RECOMMENDED_PLOTS)
        )
        section.rows.append([label, f"{plot_counts[label]:,}", f"{count:,}", f"{pixels.get(label, 0):,}", remark])
    if unscored:
        section.notes.append(
            f"Too few separate plots to score {format_list(unscored)}. "
            "Add plots, or merge classes with reference.classes."
        )
