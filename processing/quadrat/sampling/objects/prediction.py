"""Prediction for objects from their zonal statistics, and the table of the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quadrat.raster.layer import Layer
from quadrat.raster.tiles import (
    CAUSE_LAYER,
    MAP_NODATA,
    NO_DATA,
    VALUE_LAYER,
    OutputLayers,
    decode_floats,
    encode_causes,
)
from quadrat.sampling.table import FeatureColumn
from quadrat.sampling.zonal import LayerStatistics

MAX_CHUNK_VALUES = 2**22
"""The most statistics (objects times columns) that one job holds."""


class ObjectTable(NamedTuple):
    """The content of polygons.gpkg."""

    object_count: int
    mapped_count: int
    iterate_batches: Callable[[], Iterator[gpd.GeoDataFrame]]


class ModelInputs(NamedTuple):
    """What to measure for a model's input columns."""

    columns: tuple[FeatureColumn, ...]
    layers: list[Layer]
    statistics: list[str]

    @classmethod
    def from_columns(cls, columns: tuple[FeatureColumn, ...], layers: Mapping[str, Layer]) -> ModelInputs:
        selected_layers = []
        for name in dict.fromkeys(column.layer for column in columns):
            layer = layers[name]
            bands = sorted({layer.get_band_index(column.band) for column in columns if column.layer == name})
            # A complete layer keeps its key, so that the statistics cached for training are reused.
            selected_layers.append(layer if len(bands) == len(layer.bands) else layer.select_bands(bands))
        return cls(columns, selected_layers, list(dict.fromkeys(str(column.statistic) for column in columns)))

    @property
    def max_chunk_size(self) -> int:
        """The most objects to measure at once."""
        return max(MAX_CHUNK_VALUES // (sum(len(layer.bands) for layer in self.layers) * len(self.statistics)), 1)

    def extract_values(self, results: Sequence[LayerStatistics]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return the (column, object) values of the objects that have data in every layer, and a mask of those."""
        valid_mask = np.all([result.usable > 0 for result in results], axis=0)
        values_by_column = {
            column[:3]: values
            for layer, result in zip(self.layers, results, strict=True)
            for column, values in zip(result.build_columns(layer), result.values, strict=True)
        }
        return np.array([values_by_column[column[:3]][valid_mask] for column in self.columns], np.float32), valid_mask


def predict_valid_objects(
    predict: Callable[[], OutputLayers], valid_mask: NDArray[np.bool_], band_counts: Mapping[str, int]
) -> dict[str, NDArray[np.uint8]]:
    """Return (band, object) outputs: those of `predict` for `valid_mask`, and nodata with its cause for the rest."""
    outputs = {name: np.full((count, len(valid_mask)), MAP_NODATA, np.uint8) for name, count in band_counts.items()}
    outputs[CAUSE_LAYER][:, ~valid_mask] = encode_causes(np.array([NO_DATA]))
    for name, bands in predict().items() if valid_mask.any() else ():
        outputs[name][:, valid_mask] = bands
    return outputs


def get_mapped_mask(outputs: OutputLayers) -> NDArray[np.bool_]:
    return outputs["classes"][0] != MAP_NODATA


def build_prediction_columns(outputs: OutputLayers, classes: Sequence[str]) -> pd.DataFrame:
    """Return `mapped` with its `agreement`, or its interval, for (band, object) `outputs`. Nodata is null."""
    if VALUE_LAYER in outputs:
        return pd.DataFrame(decode_floats(outputs[VALUE_LAYER]).T, columns=["mapped", "lower", "upper"])
    labels = pd.Series(outputs["classes"][0]).map(dict(enumerate(classes))).astype("string")
    agreement = pd.arrays.IntegerArray(outputs["agreement"][0], ~get_mapped_mask(outputs))
    return pd.DataFrame({"mapped": labels, "agreement": agreement})
