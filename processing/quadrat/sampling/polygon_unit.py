"""`unit: polygon`. A row is the statistics of one polygon, and each object gets one held-out prediction."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from quadrat.core.formatting import format_count
from quadrat.execution.runner import Workspace
from quadrat.raster.layer import Layer
from quadrat.sampling.objects.matching import PlotMatches, match_plots
from quadrat.sampling.objects.polygons import PolygonObjects
from quadrat.sampling.objects.prediction import ModelInputs, ObjectTable, get_mapped_mask
from quadrat.sampling.objects.training_rows import build_statistics_table, exclude_rows_without_data
from quadrat.sampling.overlaps import find_overlaps
from quadrat.sampling.polygon_prediction import iterate_polygon_batches, predict_polygons
from quadrat.sampling.polygon_tiles import rasterize_predictions
from quadrat.sampling.rasterize import rasterize
from quadrat.sampling.reference import Reference
from quadrat.sampling.result import ExclusionLog, SamplingResult, build_sample_index
from quadrat.sampling.unit import Predictor, Unit, UnitPredictions
from quadrat.sampling.zonal import compute_layer_statistics


class PolygonUnit(Unit):
    def extract_features(self, reference: Reference, layers: Sequence[Layer]) -> SamplingResult:
        objects = self.object_source.polygon_objects if self.recipe.objects else None
        masks = self._get_masks(layers)
        return sample_polygons(reference, layers, masks, self.grid, self.recipe.statistics, self.workspace, objects)

    def rasterize_predictions(self, predictor: Predictor, layers: Mapping[str, Layer]) -> UnitPredictions:
        objects, inputs = self.object_source.polygon_objects, ModelInputs.from_columns(predictor.columns, layers)
        outputs = predict_polygons(objects, predictor, inputs, self._get_masks(inputs.layers), self.workspace)
        crs = objects.outlines.crs if self.recipe.objects else self.grid.crs.proj
        table = ObjectTable(
            len(objects.outlines),
            int(get_mapped_mask(outputs).sum()),
            partial(iterate_polygon_batches, objects, outputs, predictor.classes, crs),
        )
        # Polygons without data are rasterized as nodata, so that their area is measured.
        return UnitPredictions(rasterize_predictions(objects.outlines, outputs, self.grid, self.workspace), table)

    def _get_masks(self, layers: Sequence[Layer]) -> dict[str, Layer]:
        mask_by_grid = {grid: self.get_mask(grid) for grid in {layer.grid for layer in layers}}
        return {layer.name: mask for layer in layers if (mask := mask_by_grid[layer.grid])}


def sample_polygons(
    reference: Reference,
    layers: Sequence[Layer],
    masks: Mapping[str, Layer],
    grid: GeoBox,
    statistics: Sequence[str],
    workspace: Workspace,
    objects: PolygonObjects | None = None,
) -> SamplingResult:
    """Sample the plots that have an unmasked value in every layer, from all their pixels on each layer's grid.

    With `objects`, measure the objects that the plots label.
    """
    exclusions, shapes = ExclusionLog(reference), reference.features.geometry
    matches = match_plots(shapes, objects) if objects else PlotMatches(np.arange(len(shapes)), None, shapes)
    exclusions.record_emptied(matches.plot, "lies in no object")
    weighting = (objects or reference).weighting
    results = compute_layer_statistics(matches.shapes, layers, masks, statistics, workspace, weighting)
    valid_mask = exclude_rows_without_data(matches.plot, layers, results, masks.keys(), exclusions)
    groups, notes = _merge_overlapping_groups(reference, grid, exclusions)
    exclusions.validate_plots_remain(grid)

    indices = np.flatnonzero(valid_mask & exclusions.retained_mask[matches.plot])
    row_objects = None if matches.objects is None else matches.objects[indices]
    rows = build_sample_index(
        reference,
        grid,
        matches.plot[indices],
        np.ones(len(indices)),
        groups=groups,
        layers=layers,
        objects=row_objects,
        shapes=matches.shapes.iloc[indices],
    )
    excluded_plots = [plot for plot in exclusions.list_excluded_plots() if not plot.is_unlabeled]
    if unlabeled_count := sum(plot.is_unlabeled for plot in reference.excluded_plots):
        notes.append(f"The reference has {format_count(unlabeled_count, 'feature')} without a label.")
    return SamplingResult(
        build_statistics_table(rows, layers, results, indices),
        excluded_plots,
        (*exclusions.build_notes(), *notes),
        pixel_counts=np.ceil(np.bincount(rows.plot, results[0].usable[indices])).astype(np.int64),
    )


def _merge_overlapping_groups(
    reference: Reference, grid: GeoBox, exclusions: ExclusionLog
) -> tuple[dict[str, str], list[str]]:
    """Return group renames that put plots of one class that share a pixel on one side of every split, and notes."""
    features, labels = reference.features, reference.class_indices
    spans, is_sliver = rasterize(features.geometry, grid)
    overlaps = find_overlaps(spans.take(exclusions.retained_mask[spans.plot])).select_shared()
    polygon_overlaps = overlaps.take(~is_sliver[overlaps.spans.plot])
    conflict_count = len(np.unique(polygon_overlaps.spans.plot[polygon_overlaps.find_label_conflicts(labels)]))
    notes = (
        [f"{format_count(conflict_count, 'plot')} overlap another class. Each is measured whole."]
        if conflict_count
        else []
    )

    class_overlaps, training_mask = overlaps.split_by_class(labels), ~features["held_out"].to_numpy()
    overlaps_validation = (
        class_overlaps.spans.take(~class_overlaps.compute_min_over_plots(training_mask)).count_pixels_per_plot(
            len(features)
        )
        > 0
    )
    exclusions.record(training_mask & overlaps_validation, "shares pixels with a validation plot")
    group_indices, names = pd.factorize(features["group"])
    linked = class_overlaps.take(exclusions.retained_mask[class_overlaps.spans.plot]).merge_linked_groups(group_indices)
    return dict(
        zip(names[group_indices[linked != group_indices]], names[linked[linked != group_indices]], strict=True)
    ), notes
