"""The lidar feature as a layer, computed once into the store."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import shapely

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.lidar.binning import MAX_SUPPORT_RADIUS, PointBins, PointChunk, split_files
from quadrat.features.lidar.coverage import PointCloudCoverage
from quadrat.features.lidar.ground import GROUND_SEARCH_RADIUS, SEED_BIN_METRES
from quadrat.features.lidar.metrics import (
    CLASSES,
    ELEVATION_MODELS,
    ELEVATIONS,
    INTENSITY,
    METRICS,
    RETURN_NUMBERS,
    select_metrics,
)
from quadrat.features.lidar.rasterise import Rasteriser, compute_buffer_metres
from quadrat.features.lidar.summary import PointCloudSummary, ReturnOutline, merge_summaries
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer
from quadrat.recipe.lidar import LidarSettings
from quadrat.sources.point_cloud import EXTRA_FIELDS, PointCloud
from quadrat.storage.redaction import redact_url
from quadrat.storage.store import Arrays


@dataclass(eq=False, kw_only=True)
class LidarLayer(StoredLayer):
    """Elevation would leak a plot's location to a classifier, so `dtm` and `dsm` are hidden unless requested."""

    hidden_bands: tuple[Band, ...]
    """Stored after the `bands`, for `layer.band` references."""

    @property
    def layer_with_hidden_bands(self) -> LidarLayer:
        return replace(self, bands=self.bands + self.hidden_bands, hidden_bands=())

    def get_band_index(self, name: str) -> int:
        if name in ELEVATION_MODELS and name not in self.layer_with_hidden_bands.band_names:
            raise FeatureError(f"'{self.name}' has no {name}: its points hold heights above ground, not elevations.")
        return Layer.get_band_index(self.layer_with_hidden_bands, name)

    def select_bands(self, bands: Sequence[int]) -> Layer:
        return Layer.select_bands(self.layer_with_hidden_bands, bands)

    def trim_block(self, block: Window) -> Window:
        covered = shapely.intersection(self.footprint, block.box)
        return block.intersect(Window.from_bounds(covered.bounds)) if covered.area else block._replace(height=0)


class LidarBlockJob(NamedTuple):
    outline: ReturnOutline
    block: tuple[int, int]
    chunk_indices: list[int]


def infer_schema(settings: LidarSettings, context: FeatureContext) -> LidarLayer:
    """Return the layer's bands according to the file headers. Fields that prove empty may remove some."""
    cloud = _get_point_cloud(settings, context)
    names, _ = select_metrics(settings.metrics or ("all",), _list_missing_fields(cloud), cloud.name)
    _compute_coverage(cloud, settings, context)
    return LidarLayer(
        name=context.name,
        bands=_create_bands(names),
        hidden_bands=_create_bands([name for name in ELEVATION_MODELS if settings.normalize and name not in names]),
        grid=context.grid,
        key=compute_digest("dry run", context.name),
        footprint=shapely.Polygon(),
        store=context.workspace.store,
    )


def build_lidar_layer(settings: LidarSettings, context: FeatureContext) -> LidarLayer:
    cloud, store, runner = _get_point_cloud(settings, context), context.workspace.store, context.workspace.runner
    requested, missing_fields = settings.metrics or ("all",), _list_missing_fields(cloud)
    # Reject metrics whose fields the headers lack before reading any point.
    required_fields = {
        field
        for name in select_metrics(requested, missing_fields, cloud.name)[0]
        for field in METRICS[name].required_fields
    }
    coverage = _compute_coverage(cloud, settings, context)

    frame, size, chunks = coverage.frame, coverage.block_size, split_files(list(coverage.files))
    key = compute_digest("lidar", cloud.key, context.grid, size, settings.model_dump(exclude={"of", "fit_from"}))
    extra_fields = tuple(field for field in EXTRA_FIELDS if field in required_fields)
    bins = PointBins(store.get_child(f"points/{key}"), frame, size, compute_buffer_metres(settings), extra_fields)
    bin_points = cache(partial(bins.fill, chunks, runner))
    cloud_summary = PointCloudSummary.from_arrays(
        store.get_or_compute_arrays(f"surveys/{key}.npz", lambda: merge_summaries(bin_points(), frame))
    )
    if not cloud_summary.has_points:
        raise FeatureError(f"Every point of '{cloud.name}' is marked as noise or withheld. Check its classification.")

    normalize = not cloud_summary.is_normalised if settings.normalize == "auto" else settings.normalize
    names, notes = select_metrics(requested, missing_fields | _list_empty_fields(cloud_summary, normalize), cloud.name)
    hidden_names = [name for name in ELEVATION_MODELS if normalize and name not in names]
    has_neighbours = any(METRICS[name].family == "echo ratio" for name in names)
    layer = LidarLayer(
        name=context.name,
        bands=_create_bands(names),
        hidden_bands=_create_bands(hidden_names),
        grid=context.grid,
        key=key,
        footprint=coverage.clip_footprint(cloud_summary.outline),
        support_radius=math.ceil(settings.echo_radius / coverage.cell - 1e-6) if has_neighbours else 0,
        notes=(*notes, *_list_ground_notes(cloud.name, cloud_summary, chunks, settings)),
        details=cloud.details
        | {"normalized": normalize, "ground": "classified" if cloud_summary.is_classified else "estimated"},
        block_size=size,
        store=store,
    )
    if blocks := layer.list_unsaved_blocks():
        step = min(file.height_precision for file in cloud.files) if normalize else None
        rasteriser = Rasteriser(frame, settings, (*names, *hidden_names), cloud_summary.is_classified, step)
        runner.map(
            "Measure points",
            partial(_save_block, layer, bins, rasteriser),
            _create_block_jobs(blocks, size, cloud_summary, bin_points()),
        )
    bins.clear()
    return layer


def _save_block(layer: LidarLayer, bins: PointBins, rasteriser: Rasteriser, job: LidarBlockJob) -> None:
    window = job.outline.window
    try:
        points = bins.read(job.block, job.chunk_indices)
    except FileNotFoundError:
        # Another run of the same layer clears the points only once it has saved every block.
        if window in layer.list_unsaved_blocks():
            # Stale summaries would prevent a retry from binning the missing points again.
            bins.clear()
            raise
        return
    coverage_mask = job.outline.compute_enclosed_mask()
    if not shapely.covers(layer.footprint, window.box):
        rows, cols = np.nonzero(coverage_mask)
        coverage_mask[rows, cols] = shapely.intersects_xy(
            layer.footprint, cols + window.col + 0.5, rows + window.row + 0.5
        )
    layer.save_block(window, rasteriser.compute_bands(points, window, coverage_mask))


def _create_block_jobs(
    windows: Sequence[Window], size: int, cloud_summary: PointCloudSummary, summaries: Sequence[Arrays]
) -> list[LidarBlockJob]:
    chunks_by_block = defaultdict(list)
    for chunk_index, summary in enumerate(summaries):
        for row, col in summary["blocks"].tolist():
            chunks_by_block[row, col].append(chunk_index)
    blocks = [(window.row // size, window.col // size) for window in windows]
    return [
        LidarBlockJob(cloud_summary.outline.crop(window), block, chunks_by_block[block])
        for window, block in zip(windows, blocks, strict=True)
    ]


def _get_point_cloud(settings: LidarSettings, context: FeatureContext) -> PointCloud:
    cloud = context.inputs.get(settings.of[0])
    if not isinstance(cloud, PointCloud):
        raise FeatureError(f"'{context.name}' needs a source of LAS or LAZ files, which '{settings.of[0]}' is not.")
    return cloud


def _list_missing_fields(cloud: PointCloud) -> set[str]:
    return {field for field in EXTRA_FIELDS for file in cloud.files if field not in file.extra_fields}


def _compute_coverage(cloud: PointCloud, settings: LidarSettings, context: FeatureContext) -> PointCloudCoverage:
    coverage = PointCloudCoverage.from_point_cloud(
        cloud, context.grid, compute_buffer_metres(settings) + MAX_SUPPORT_RADIUS
    )
    if not coverage.footprint.intersects(Window.from_grid(context.grid).box):
        raise FeatureError(f"No file of '{cloud.name}' overlaps the area being mapped. Check the area and their CRS.")
    return coverage


def _list_empty_fields(cloud_summary: PointCloudSummary, normalize: bool) -> set[str]:
    filled = {
        INTENSITY: cloud_summary.has_intensity,
        RETURN_NUMBERS: cloud_summary.has_return_numbers,
        CLASSES: cloud_summary.is_classified,
        ELEVATIONS: normalize,
    }
    return {field for field, is_filled in filled.items() if not is_filled}


def _create_bands(names: Sequence[str]) -> tuple[Band, ...]:
    return tuple(Band(name, family=METRICS[name].family) for name in names)


def _list_ground_notes(
    cloud: str, cloud_summary: PointCloudSummary, chunks: Sequence[PointChunk], settings: LidarSettings
) -> list[str]:
    if settings.normalize is False:
        return []
    if settings.normalize == "auto" and cloud_summary.is_normalised:
        return [f"The ground points of '{cloud}' lie at zero, so its z is taken as height above the ground."]
    if not cloud_summary.is_classified:
        return [
            f"'{cloud}' has no ground points (class 2), so its terrain is estimated from the lowest return of each "
            f"{SEED_BIN_METRES} m square. If its z is height above the ground already, set normalize: false."
        ]
    files_with_ground = {
        chunk.file.href for chunk, ground in zip(chunks, cloud_summary.ground_by_chunk, strict=True) if ground
    }
    files_without_ground = dict.fromkeys(
        redact_url(chunk.file.href) for chunk in chunks if chunk.file.href not in files_with_ground
    )
    return (
        [
            f"These files of '{cloud}' have no ground points (class 2): {format_list(files_without_ground, 3)}. "
            f"Points over {GROUND_SEARCH_RADIUS} m from any ground point have no height."
        ]
        if files_without_ground
        else []
    )


OPERATION = FeatureOperation(
    build_lidar_layer,
    infer_schema,
    seconds_per_value=5e-8,
    computes_full_extent=True,
    may_omit_bands=True,
    reads_point_cloud=True,
)
