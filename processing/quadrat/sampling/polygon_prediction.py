"""Prediction for any number of polygons, in chunks of neighbors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj

from quadrat.execution.runner import Runner, ThreadRunner, Workspace
from quadrat.raster.layer import Layer
from quadrat.raster.tiles import OutputLayers
from quadrat.sampling.objects.polygons import PolygonObjects, rename_colliding_columns, shrink_outlines
from quadrat.sampling.objects.prediction import ModelInputs, build_prediction_columns, predict_valid_objects
from quadrat.sampling.pixel_spans import Integers
from quadrat.sampling.unit import Predictor
from quadrat.sampling.zonal import compute_layer_statistics
from quadrat.storage.store import Store

MAX_CHUNK_SIZE = 20_000


@dataclass(frozen=True)
class _ChunkPredictor:
    predictor: Predictor
    inputs: ModelInputs
    masks: Mapping[str, Layer]
    buffer_metres: float
    weighting: str
    hides_plots: bool
    store: Store

    def predict(self, outlines: gpd.GeoSeries, runner: Runner | None = None) -> OutputLayers:
        shapes, workspace = (
            shrink_outlines(outlines, self.buffer_metres),
            Workspace(self.store, runner or ThreadRunner(1)),
        )
        values, valid_mask = self.inputs.extract_values(
            compute_layer_statistics(
                shapes, self.inputs.layers, self.masks, self.inputs.statistics, workspace, self.weighting
            )
        )
        predict = partial(self.predictor.predict_held_out, values, outlines.to_numpy()[valid_mask], self.hides_plots)
        return predict_valid_objects(predict, valid_mask, self.predictor.output_layers)


def predict_polygons(
    objects: PolygonObjects, predictor: Predictor, inputs: ModelInputs, masks: Mapping[str, Layer], workspace: Workspace
) -> OutputLayers:
    """Return each output layer, shaped (band, object). `masks` has the mask on each layer's grid, by layer name."""
    chunk_predictor = _ChunkPredictor(
        predictor, inputs, masks, objects.buffer_metres, objects.weighting, not objects.are_all_plots, workspace.store
    )
    chunks = _split_into_chunks(objects.outlines, min(inputs.max_chunk_size, MAX_CHUNK_SIZE))
    if len(chunks) == 1:
        return chunk_predictor.predict(objects.outlines, workspace.runner)
    results = workspace.runner.map(
        "Classify polygons", chunk_predictor.predict, [objects.outlines.iloc[chunk] for chunk in chunks]
    )
    order = np.argsort(np.concatenate(chunks))
    return {name: np.hstack([result[name] for result in results])[:, order] for name in results[0]}


def iterate_polygon_batches(
    objects: PolygonObjects, outputs: OutputLayers, classes: Sequence[str], crs: pyproj.CRS
) -> Iterator[gpd.GeoDataFrame]:
    """Yield the rows of polygons.gpkg in `crs`: one batch, so that GDAL infers each column's type from all rows."""
    predictions = build_prediction_columns(outputs, classes)
    attributes = rename_colliding_columns(objects.attributes, predictions.columns)
    outlines = objects.outlines if objects.outlines.crs == crs else objects.outlines.to_crs(crs)
    yield gpd.GeoDataFrame(pd.concat([attributes, predictions], axis=1), geometry=outlines)


def _split_into_chunks(outlines: gpd.GeoSeries, max_size: int) -> list[Integers]:
    """Return indices in chunks along a Hilbert curve, so that each chunk reads a compact region."""
    if len(outlines) <= max_size:
        return [np.arange(len(outlines))]
    has_outline = outlines.notna().to_numpy()
    distances = np.zeros(len(outlines), np.uint32)
    distances[has_outline] = outlines[has_outline].hilbert_distance()
    return np.array_split(np.argsort(distances, kind="stable"), -(-len(outlines) // max_size))
