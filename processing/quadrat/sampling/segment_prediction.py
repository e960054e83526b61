"""Prediction for every segment, block by block, so that memory does not grow with the area."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import geopandas as gpd
import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.raster.grid import Window
from quadrat.raster.tiles import MAP_NODATA, MapTiles, OutputLayers
from quadrat.recipe.reference import ZonalSettings
from quadrat.sampling.objects.prediction import (
    ModelInputs,
    ObjectTable,
    build_prediction_columns,
    get_mapped_mask,
    predict_valid_objects,
)
from quadrat.sampling.pixel_spans import PixelSpans
from quadrat.sampling.segmentation import SegmentBlock, Segments
from quadrat.sampling.segmentation.outlines import get_or_trace_outlines, iterate_segment_polygons
from quadrat.sampling.unit import Predictor, UnitPredictions
from quadrat.sampling.zonal import compute_span_statistics
from quadrat.storage.store import Arrays

TILE_SIZE = 512


@dataclass(frozen=True)
class _SegmentMap:
    segments: Segments
    predictor: Predictor
    inputs: ModelInputs
    key: str

    def save_block(self, block: SegmentBlock) -> int:
        """Store the predictions and outlines of a block's segments, and return how many are mapped."""
        get_or_trace_outlines(self.segments, block)
        return int(get_mapped_mask(self._get_outputs(block)).sum())

    def paint_tile(self, tiles: MapTiles, window: Window) -> OutputLayers:
        pixels = {
            name: np.full((count, *window.shape), MAP_NODATA, np.uint8) for name, count in tiles.output_layers.items()
        }
        for block, pixel, segment in self.segments.iterate_pixels(window):
            for name, bands in self._get_outputs(block).items():
                pixels[name].reshape(len(bands), -1)[:, pixel] = bands[:, segment]
        return pixels

    def iterate_batches(self) -> Iterator[gpd.GeoDataFrame]:
        """Yield the rows of polygons.gpkg, one batch for each block."""
        for block, polygons in zip(self.segments.counts, iterate_segment_polygons(self.segments), strict=True):
            yield polygons.join(build_prediction_columns(self._get_outputs(block), self.predictor.classes))

    def _get_outputs(self, block: SegmentBlock) -> OutputLayers:
        path = f"segment-predictions/{self.key}/{block.name}.npz"
        return self.segments.store.get_or_compute_arrays(path, partial(self._predict_block, block))

    def _predict_block(self, block: SegmentBlock) -> Arrays:
        spans, count, step = self.segments.read_spans(block), self.segments.counts[block], self.inputs.max_chunk_size
        chunks = []
        for first in range(0, count, step):
            chunk = spans.take(slice(*np.searchsorted(spans.plot, [first, first + step])))
            chunks.append(self._predict_spans(chunk._replace(plot=chunk.plot - first), min(step, count - first)))
        return {name: np.hstack([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _predict_spans(self, spans: PixelSpans, count: int) -> OutputLayers:
        settings = ZonalSettings(statistics=tuple(self.inputs.statistics))
        results = compute_span_statistics(spans, count, self.inputs.layers, None, settings, ThreadRunner(1))
        values, valid_mask = self.inputs.extract_values(results)
        return predict_valid_objects(partial(self.predictor.predict, values), valid_mask, self.predictor.output_layers)


def predict_segments(
    segments: Segments, predictor: Predictor, inputs: ModelInputs, workspace: Workspace
) -> UnitPredictions:
    key = compute_digest(segments.key, predictor.key, [layer.key for layer in inputs.layers])
    segment_map, windows = _SegmentMap(segments, predictor, inputs, key), tuple(segments.list_tiles(TILE_SIZE))
    mapped_counts = workspace.runner.map("Classify segments", segment_map.save_block, list(segments.counts))
    tiles = MapTiles(workspace.store, key, segments.grid, TILE_SIZE, windows, predictor.output_layers)
    return UnitPredictions(
        tiles.compute_tiles("Paint segments", segment_map.paint_tile, workspace.runner),
        ObjectTable(sum(segments.counts.values()), sum(mapped_counts), segment_map.iterate_batches),
    )
