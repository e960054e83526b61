"""`objects: {segment}`. Each row lies in one plot and one segment, and is tested on the whole segment's statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.raster.layer import Layer
from quadrat.recipe.reference import ZonalSettings
from quadrat.sampling.objects.prediction import ModelInputs
from quadrat.sampling.objects.training_rows import build_statistics_table, exclude_rows_without_data
from quadrat.sampling.pixel_spans import Integers, PixelSpans, expand_ranges
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.reference import Reference
from quadrat.sampling.result import ExclusionLog, SamplingResult, build_sample_index
from quadrat.sampling.segment_prediction import predict_segments
from quadrat.sampling.segmentation import Segments
from quadrat.sampling.unit import Predictor, Unit, UnitPredictions
from quadrat.sampling.zonal import Zones, compute_zone_statistics

BLOCK_ID_SHIFT = 32


class SegmentUnit(Unit):
    def extract_features(self, reference: Reference, layers: Sequence[Layer]) -> SamplingResult:
        """Sample the pixels that the pixel unit would.

        With `Recipe.trains_segments_on_pixels`, each pixel is a row. Otherwise the pixels of one plot and segment form
        one weighted row.
        """
        segments, settings = self.object_source.get_segments(), self.recipe.validation
        trains_on_pixels = self.recipe.trains_segments_on_pixels
        pixels = sample_pixels(
            reference,
            [segments, *layers] if trains_on_pixels else [segments],
            self.get_mask(self.grid),
            self.grid,
            max_pixels=settings.max_pixels,
            seed=settings.seed,
            workspace=self.workspace,
        )
        pixel_rows = pixels.samples.rows
        block_indices, segment_indices = pixels.samples.values[: len(segments.bands)].astype(np.int64)
        ids, pixel_zones = np.unique(block_indices << BLOCK_ID_SHIFT | segment_indices, return_inverse=True)
        pixel_plots = np.flatnonzero(reference.features["id"].isin(pixel_rows.plots["id"]))[pixel_rows.plot]
        row_keys = np.arange(len(pixel_plots)) if trains_on_pixels else pixel_plots * len(ids) + pixel_zones
        _, first_pixels, inverse, counts = np.unique_all(row_keys)
        plot, zone = pixel_plots[first_pixels], pixel_zones[first_pixels]
        weight = np.bincount(inverse, pixel_rows.weight)
        assert pixel_rows.pixel is not None
        middle_pixel = pixel_rows.pixel[np.argsort(inverse, kind="stable")[counts.cumsum() - (counts + 1) // 2]]

        spans = _gather_spans(segments, ids)
        zones = Zones(compute_digest(segments.key, ids), len(ids), lambda _: spans)
        zonal_settings = ZonalSettings(statistics=self.recipe.statistics)
        results = [
            result.take_zones(zone)
            for result in compute_zone_statistics(zones, layers, {}, zonal_settings, self.workspace)
        ]
        exclusions = ExclusionLog(reference)
        reasons = {excluded.id: excluded.reason for excluded in pixels.excluded_plots}
        exclusions.reasons[:] = [reasons.get(plot_id, "") for plot_id in reference.features["id"]]
        indices = np.flatnonzero(exclude_rows_without_data(plot, layers, results, (), exclusions))
        exclusions.validate_plots_remain(self.grid)

        rows = build_sample_index(
            reference,
            self.grid,
            plot[indices],
            weight[indices],
            middle_pixel[indices],
            layers=layers,
            objects=ids[zone[indices]],
            shapes=_compute_bounding_boxes(spans, self.grid).iloc[zone[indices]],
        )
        table = build_statistics_table(rows, layers, results, indices)
        if trains_on_pixels:
            pixel_keys = pixels.samples.column_keys[len(segments.bands) :]
            table = replace(
                table,
                rows=replace(rows, trains_on_pixels=True),
                values=pixels.samples.values[len(segments.bands) :].take(indices, axis=1),
                object_values=table.values,
                column_keys=tuple(map(compute_digest, table.column_keys, pixel_keys, strict=True)),
            )
        return SamplingResult(
            table,
            exclusions.list_excluded_plots(),
            tuple(dict.fromkeys([*pixels.notes, *exclusions.build_notes()])),
            pixel_counts=np.rint(np.bincount(rows.plot, rows.weight)).astype(np.int64),
        )

    def rasterize_predictions(self, predictor: Predictor, layers: Mapping[str, Layer]) -> UnitPredictions:
        inputs = ModelInputs.from_columns(predictor.columns, layers)
        return predict_segments(self.object_source.get_segments(), predictor, inputs, self.workspace)


def _compute_bounding_boxes(spans: PixelSpans, grid: GeoBox) -> gpd.GeoSeries:
    """Return the box around the pixel centers of each zone of `spans`, in the CRS of `grid`."""
    starts = np.flatnonzero(np.diff(spans.plot, prepend=-1))
    low = (np.minimum.reduceat(edge, starts) + 0.25 for edge in (spans.col, spans.row))
    high = (np.maximum.reduceat(edge, starts) - 0.25 for edge in (spans.col + spans.length, spans.row + 1))
    return gpd.GeoSeries(shapely.box(*low, *high), crs=grid.crs.proj).affine_transform(grid.transform.to_shapely())


def _gather_spans(segments: Segments, ids: Integers) -> PixelSpans:
    """Return the pixels of the segments with the ascending `ids`. A span's `plot` is an index in `ids`."""
    blocks, parts = list(segments.counts), []
    block_indices, segment_indices = np.divmod(ids, 1 << BLOCK_ID_SHIFT)
    for block_index in np.unique(block_indices):
        zones, spans = np.flatnonzero(block_indices == block_index), segments.read_spans(blocks[block_index])
        starts, stops = (np.searchsorted(spans.plot, segment_indices[zones], side) for side in ("left", "right"))
        zone_index, span_index = expand_ranges(starts, stops)
        parts.append(spans.take(span_index)._replace(plot=zones[zone_index]))
    return PixelSpans.concatenate(parts)
