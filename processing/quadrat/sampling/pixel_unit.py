"""`unit: pixel`. Feature tiles stream through the predictor, so the full stack is never written."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.grid import Window
from quadrat.raster.layer import BandRequest, Layer, choose_tile_size, read_together
from quadrat.raster.tiles import CAUSE_LAYER, MAP_NODATA, MASKED, MapTiles, OutputLayers, encode_causes
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.reference import Reference
from quadrat.sampling.result import SamplingResult
from quadrat.sampling.unit import Predictor, Unit, UnitPredictions

MAX_TILE_SIZE = 512
MIN_TILE_SIZE = 128
# Enough tiles to keep workers evenly busy. Independent of the worker count, so that a rerun reuses cached tiles.
MIN_TILE_COUNT = 12


class PixelUnit(Unit):
    def extract_features(self, reference: Reference, layers: Sequence[Layer]) -> SamplingResult:
        settings = self.recipe.validation
        return sample_pixels(
            reference,
            layers,
            self.get_mask(self.grid),
            self.grid,
            max_pixels=settings.max_pixels,
            seed=settings.seed,
            workspace=self.workspace,
        )

    def rasterize_predictions(self, predictor: Predictor, layers: Mapping[str, Layer]) -> UnitPredictions:
        return UnitPredictions(classify_pixels(predictor, layers, self.get_mask(self.grid), self.workspace))


def classify_pixels(
    predictor: Predictor, layers: Mapping[str, Layer], mask: Layer | None, workspace: Workspace
) -> MapTiles:
    """Predict every pixel where `mask` is 1, each layer has a value, and any gap is permitted."""
    requests = [
        BandRequest(layers[name], [layers[name].get_band_index(column.band) for column in columns])
        for name, columns in groupby(predictor.columns, key=lambda column: column.layer)
    ]
    required_layers = [request.layer for request in requests] + ([mask] if mask else [])
    size = min(
        choose_tile_size(requests, extra_bands=len(predictor.columns) + len(predictor.classes)),
        MAX_TILE_SIZE,
    )
    while len(windows := _list_common_tiles(required_layers, size)) < MIN_TILE_COUNT and size > MIN_TILE_SIZE:
        size //= 2
    key = compute_digest(predictor.key, [layer.key for layer in required_layers])
    tiles = MapTiles(workspace.store, key, required_layers[0].grid, size, windows, predictor.output_layers)
    return tiles.compute_tiles("Classify tiles", partial(_classify_tile, predictor, requests, mask), workspace.runner)


def _list_common_tiles(layers: Sequence[Layer], size: int) -> tuple[Window, ...]:
    smallest = min(layers, key=lambda layer: np.inf if layer.footprint is None else layer.footprint.area)
    return tuple(tile for tile in smallest.list_tiles(size) if all(layer.has_data(tile) for layer in layers))


def _classify_tile(
    predictor: Predictor, requests: list[BandRequest], mask: Layer | None, tiles: MapTiles, window: Window
) -> OutputLayers:
    layer_values = read_together(requests + ([mask.request_all_bands()] if mask else []), window)
    mask_values = layer_values.pop()[0] if mask else None
    valid = np.ones(window.shape, bool)
    for pixels in layer_values:
        finite = np.isfinite(pixels[0])
        valid &= finite if finite.all() else np.isfinite(pixels).any(axis=0)
    outputs = {
        name: np.full((bands, *window.shape), MAP_NODATA, np.uint8) for name, bands in tiles.output_layers.items()
    }
    if mask_values is not None:
        outputs[CAUSE_LAYER][:, valid & (mask_values == 0)] = encode_causes(np.array([MASKED]))
        valid &= mask_values == 1
    if valid.any():
        is_fully_valid = valid.all()
        values = np.empty((len(predictor.columns), int(valid.sum())), np.float32)
        for row, band_values in zip(
            values, (band_values for pixels in layer_values for band_values in pixels), strict=True
        ):
            if is_fully_valid:
                row.reshape(window.shape)[:] = band_values
            else:
                row[:] = band_values[valid]
        del layer_values
        for name, predictions in predictor.predict(values).items():
            for band_values, band in zip(outputs[name], predictions, strict=True):
                band_values[valid] = band
    return outputs
