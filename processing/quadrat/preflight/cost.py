"""Estimates of time, memory and download size. Rates are CPU seconds, measured on one core of a cloud machine."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from quadrat.core.formatting import format_count, format_number
from quadrat.estimators.tasks import load_task_estimator_class
from quadrat.evaluation.experiment.fitting import count_voters
from quadrat.features.context import load_operation
from quadrat.graph.dependencies import list_required_layers, list_required_sources
from quadrat.preflight.classes import estimate_plot_read_pixels
from quadrat.preflight.coverage import compute_area_footprint, compute_common_footprint
from quadrat.preflight.dry_run import DryRunGraph
from quadrat.preflight.objects import estimate_object_count
from quadrat.preflight.sections import CheckSection
from quadrat.raster.blocks import BLOCK_CACHE_BYTES
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.layer import TILE_BYTES, Layer
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.recipe.selection import SelectionSettings
from quadrat.sampling.table import SampleIndex
from quadrat.sources.point_cloud import PointCloud
from quadrat.storage.urls import is_remote
from quadrat.targets.protocol import Target

STARTUP_SECONDS = 6
"""Imports, the report and publishing."""
SECONDS_PER_FILE = 0.01
SECONDS_PER_FILE_VALUE = 1.5e-8
SECONDS_PER_SCENE_VALUE = 5e-8
SECONDS_PER_POINT = 6e-6
SECONDS_PER_MAP_PIXEL = 2e-6
"""Applicability, patches and writing."""
SECONDS_PER_SEGMENTED_PIXEL = 1.2e-6
SECONDS_PER_OBJECT = 8e-5
"""Reading or tracing, rasterizing and writing."""
SECONDS_PER_STATISTIC = 2e-7
AUDIT_SECONDS_PER_ROOT_COLUMN = 0.05
AUTO_SECONDS_PER_SPLIT = {True: 1.5, False: 0.1}
"""By `Estimator.is_slow_to_fit`."""
NESTED_FITS_PER_CANDIDATE = 12
"""The mean number of extra fits for each candidate in nested model selection."""
MAX_AUDITED_ROWS = 4000

STARTUP_BYTES = 550 * 2**20
SEGMENTATION_BYTES = 100 * 2**20
BYTES_PER_POLYGON = 1500
BYTES_PER_DOWNLOADED_VALUE = 1.5
BYTES_PER_DOWNLOADED_POINT = 8


@dataclass(frozen=True)
class CostEstimate:
    seconds: Mapping[str, float]
    """Processor time, by step."""
    memory_bytes: float
    download_bytes: float


def estimate_cost(
    dry_run: DryRunGraph,
    layers: Mapping[str, Layer],
    column_counts: Mapping[str, int],
    rows: SampleIndex,
    split_count: int,
    workers: int,
) -> CostEstimate:
    """Estimate a run with an empty cache. `column_counts` has the column count of each scenario."""
    graph, recipe = dry_run.graph, dry_run.recipe
    area = (
        compute_common_footprint(graph, list_required_sources(recipe), graph.grid)
        & compute_area_footprint(graph, graph.grid)
    ).area
    map_count = 0 if not recipe.map else len(column_counts) if "every" in recipe.map.also else 1 + len(recipe.map.also)
    sampled = min(estimate_plot_read_pixels(dry_run, graph.grid), area)
    row_count, object_count = (
        len(rows.plots if recipe.unit_settings.is_zonal else rows.plot),
        estimate_object_count(graph, area),
    )
    is_segmented = recipe.unit == "segment"
    if recipe.trains_segments_on_pixels:
        row_count = len(rows.plot)
    elif is_segmented:
        row_count = min(len(rows.plot), len(rows.plots) + round(rows.weight.sum() * object_count / area))
    max_columns = max(column_counts.values())

    layer_seconds, download, fixed_bytes = 0.0, 0.0, float(STARTUP_BYTES)
    for name in list_required_layers(recipe):
        if name in recipe.sources:
            read_seconds, download_bytes = _estimate_source_cost(dry_run, name, area if map_count else sampled)
            layer_seconds, download = (
                layer_seconds + read_seconds * (1 + sampled / area * bool(map_count)),
                download + download_bytes,
            )
        elif name in layers:
            operation = load_operation(recipe.features[name])
            pixels = area if operation.computes_full_extent else sampled + area * map_count
            layer_seconds += pixels * len(layers[name].bands) * operation.seconds_per_value
            extra_cost = operation.estimate_extra_cost(layers[name])
            layer_seconds += (area if map_count else sampled) * extra_cost.seconds_per_pixel
            fixed_bytes += extra_cost.memory_bytes
    seconds = {
        "start and report": STARTUP_SECONDS,
        "layers": layer_seconds,
        "models": _estimate_experiment_seconds(dry_run, column_counts, row_count, rows.target, split_count),
    }
    if recipe.map:
        model_count = split_count if recipe.map.method == "vote" else 1
        predict_seconds = max(
            count_voters(classifier, rows, model_count)
            * estimate_predict_seconds(classifier, row_count / 2, max_columns, rows.target)
            for classifier in recipe.classifiers
        )
        pixel_seconds = SECONDS_PER_MAP_PIXEL + (0 if recipe.unit_settings.is_zonal else predict_seconds)
        object_seconds = SECONDS_PER_OBJECT + predict_seconds + max_columns * SECONDS_PER_STATISTIC
        seconds["map"] = map_count * (area * pixel_seconds + object_count * object_seconds)
    if is_segmented:
        seconds["segments"] = area * SECONDS_PER_SEGMENTED_PIXEL
    fixed_bytes += workers * SEGMENTATION_BYTES if is_segmented else object_count * BYTES_PER_POLYGON

    band_count = sum(len(layer.bands) for layer in layers.values())
    stack_bytes = 4 * area * band_count
    tile_bytes = min(2 * stack_bytes, BLOCK_CACHE_BYTES + workers * TILE_BYTES)
    return CostEstimate(
        seconds, fixed_bytes + tile_bytes + 4 * row_count * (2 * band_count + 3 * workers * max_columns), download
    )


def _estimate_source_cost(dry_run: DryRunGraph, name: str, pixels: float) -> tuple[float, float]:
    """Return the seconds and the downloaded bytes to read source `name` for `pixels` pixels of the grid."""
    graph = dry_run.graph
    source = graph.get_source(name)
    if isinstance(source, PointCloud):
        remote = sum(file.point_count for file in source.files if is_remote(file.href))
        return source.point_count * SECONDS_PER_POINT, remote * BYTES_PER_DOWNLOADED_POINT
    layer = graph.get_layer(name)
    native_pixels = (
        pixels
        * math.prod(compute_pixel_size_metres(graph.grid))
        / math.prod(compute_pixel_size_metres(source.native_grid))
    )
    if scenes := [scene for scene in layer.details.get("scenes", ()) if scene["used"] and "assets" in scene]:
        values = [
            (native_pixels * scene["covered_percent"] / 100, is_remote(asset["href"]))
            for scene in scenes
            for asset in scene["assets"].values()
        ]
        rate, count = SECONDS_PER_SCENE_VALUE, len(values)
    else:
        values = [
            (native_pixels * len(layer.bands), any(is_remote(file["href"]) for file in layer.details.get("files", ())))
        ]
        rate, count = SECONDS_PER_FILE_VALUE, layer.details.get("file_count", 1)
    seconds = count * SECONDS_PER_FILE + rate * sum(size for size, _ in values)
    return seconds, BYTES_PER_DOWNLOADED_VALUE * sum(size for size, remote in values if remote)


def _estimate_experiment_seconds(
    dry_run: DryRunGraph, column_counts: Mapping[str, int], rows: int, target: Target, splits: int
) -> float:
    recipe, validation = dry_run.recipe, dry_run.recipe.validation
    training_rows = rows * (1 - 1 / validation.folds if validation.folds else validation.train)
    has_several_candidates = len(column_counts) * len(recipe.classifiers) > 1
    fits, seconds = splits + has_several_candidates * min(NESTED_FITS_PER_CANDIDATE, 3 * splits), 0.0
    for classifier in recipe.classifiers:
        for name, column_count in column_counts.items():
            scoring = (rows - training_rows) * estimate_predict_seconds(classifier, training_rows, column_count, target)
            seconds += fits * (estimate_fit_seconds(classifier, training_rows, column_count, target) + scoring)
            if selection := recipe.selection.get(name):
                inner = min(training_rows, selection.max_pixels) * selection.train
                fit_seconds = estimate_fit_seconds(selection.classifier or classifier, inner, column_count, target)
                seconds += (splits + 1) * _count_inner_fits(selection, column_count) * fit_seconds
    if recipe.scenarios == "auto":
        seconds += splits * sum(
            AUTO_SECONDS_PER_SPLIT[load_task_estimator_class(classifier.name, target.task).is_slow_to_fit]
            for classifier in recipe.classifiers
        )
    audit = AUDIT_SECONDS_PER_ROOT_COLUMN * math.sqrt(max(column_counts.values())) * min(rows / MAX_AUDITED_ROWS, 1)
    return seconds + audit * (validation.audit and target.task.is_categorical)


def _count_inner_fits(selection: SelectionSettings, column_count: int) -> float:
    fit_counts = {"reuse": 0, "importance": 2, "best_scenario": len(selection.of)}
    return selection.splits * fit_counts.get(selection.method, math.log2(column_count + 1))


def estimate_fit_seconds(classifier: ClassifierSettings, row_count: float, column_count: int, target: Target) -> float:
    return load_task_estimator_class(classifier.name, target.task).estimate_fit_seconds(
        classifier.parameters, row_count, column_count, len(target.classes) if target.task.is_categorical else 1
    )


def estimate_predict_seconds(
    classifier: ClassifierSettings, row_count: float, column_count: int, target: Target
) -> float:
    return load_task_estimator_class(classifier.name, target.task).estimate_predict_seconds(
        classifier.parameters, row_count, column_count, len(target.classes) if target.task.is_categorical else 1
    )


def describe_cost(cost: CostEstimate, workers: int) -> CheckSection:
    total = sum(cost.seconds.values())
    wall_seconds = STARTUP_SECONDS + (total - STARTUP_SECONDS) / workers
    parts = ", ".join(f"{step} {_format_duration(seconds)}" for step, seconds in cost.seconds.items())
    return CheckSection(
        "Estimates, for an empty cache; they can be out by a factor of 3",
        [
            f"Time: about {_format_duration(wall_seconds)} with {format_count(workers, 'worker')}, "
            "besides any download",
            f"Processor time: about {_format_duration(total)} ({parts})",
            f"Memory: about {_format_bytes(cost.memory_bytes)}",
            f"Download: about {_format_bytes(cost.download_bytes)}" if cost.download_bytes else "Download: none",
        ],
    )


def _format_duration(seconds: float) -> str:
    units = ((172_800, 86_400, "days"), (5_400, 3_600, "h"), (90, 60, "min"), (0, 1, "s"))
    size, unit = next((size, unit) for min_seconds, size, unit in units if seconds >= min_seconds)
    return f"{format_number(seconds / size, 2)} {unit}" if seconds >= 1 else "under 1 s"


def _format_bytes(size: float) -> str:
    return f"{format_number(size / 1e9, 2)} GB" if size >= 1e9 else f"{format_number(size / 1e6, 2)} MB"
