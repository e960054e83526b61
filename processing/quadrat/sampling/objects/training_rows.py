"""From the zonal statistics of labelled objects to a feature table."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from quadrat.execution.keys import compute_digest
from quadrat.raster.layer import Layer
from quadrat.sampling.pixel_spans import Integers
from quadrat.sampling.result import OUTSIDE_GRID_REASON, ExclusionLog, format_no_data_reason
from quadrat.sampling.table import FeatureTable, SampleIndex
from quadrat.sampling.zonal import LayerStatistics


def exclude_rows_without_data(
    plot: Integers,
    layers: Sequence[Layer],
    results: Sequence[LayerStatistics],
    masked_layer_names: Collection[str],
    exclusions: ExclusionLog,
) -> NDArray[np.bool_]:
    """Return a mask of the rows that have data in every layer, and record the plots that have no such row."""
    valid_mask = np.any([result.pixels > 0 for result in results], axis=0)
    exclusions.record_emptied(plot[valid_mask], OUTSIDE_GRID_REASON)
    for layer, result in zip(layers, results, strict=True):
        valid_mask = valid_mask & (result.usable > 0)
        reason = format_no_data_reason(layer.name) + " inside the mask" * (layer.name in masked_layer_names)
        exclusions.record_emptied(plot[valid_mask], reason)
    return valid_mask


def build_statistics_table(
    rows: SampleIndex, layers: Sequence[Layer], results: Sequence[LayerStatistics], indices: Integers
) -> FeatureTable:
    """Return the table of `rows`, whose statistics are at `indices` in `results`."""
    columns = tuple(
        column for layer, result in zip(layers, results, strict=True) for column in result.build_columns(layer)
    )
    values = np.concatenate([result.values.take(indices, axis=1) for result in results], dtype=np.float32)
    return FeatureTable(rows, columns, values, tuple(compute_digest(column) for column in values))
