"""Each class's mean and standard deviation by date, for the series of a run."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from quadrat.raster.layer import Layer
from quadrat.raster.series import get_band_date, group_by_variable, is_series
from quadrat.sampling.pixel_spans import PixelSpans
from quadrat.sampling.reading import read_spans, split_by_layer
from quadrat.sampling.table import FeatureTable, SampleIndex

MAX_CURVE_VARIABLES = 12
MAX_SAMPLED_ROWS = 1_000
MAX_READ_ROWS = 100
"""Per class, where the series is not among the samples and must be read again."""
LEADING_VARIABLES = ("ndvi", "evi", "nir", "b08", "b8a")


def compute_seasonal_curves(samples: FeatureTable, layers: Sequence[Layer]) -> list[dict[str, Any]]:
    """Return a document for each variable of the sampled series among `layers`, vegetation indices first.

    If no series was sampled, as when a scenario has only temporal metrics, the last series of `layers` is read.
    """
    series = [layer for layer in layers if is_series(layer.bands)]
    columns = {
        (column.layer, column.band): index
        for index, column in enumerate(samples.columns)
        if column.statistic in (None, "mean", "median")
    }
    sampled = [layer for layer in series if all((layer.name, name) in columns for name in layer.band_names)]
    variables = [
        (layer, name, bands)
        for layer in reversed(sampled or series[-1:])
        for name, bands in group_by_variable(layer.bands).items()
        if len(bands) > 1
    ]
    variables = sorted(variables, key=lambda variable: _rank_variable(variable[1]))[:MAX_CURVE_VARIABLES]
    rows_by_class = list(select_class_rows(samples.rows, MAX_SAMPLED_ROWS if sampled else MAX_READ_ROWS))
    rows = np.concatenate(rows_by_class)
    if sampled or not variables:
        values = [
            samples.values[np.ix_([columns[layer.name, layer.bands[band].name] for band in bands], rows)]
            for layer, _, bands in variables
        ]
    else:
        values = _read_rows([layer.select_bands(bands) for layer, _, bands in variables], samples.rows, rows)
    class_starts = np.cumsum([len(class_rows) for class_rows in rows_by_class])[:-1]
    return [
        {
            "layer": layer.name,
            "variable": name,
            "dates": [get_band_date(layer.bands[band]).isoformat() for band in bands],
            **summarize_classes(np.split(variable_values, class_starts, axis=1)),
        }
        for (layer, name, bands), variable_values in zip(variables, values, strict=True)
    ]


def summarize_classes(values_by_class: Sequence[np.ndarray]) -> dict[str, list[list[float]]]:
    """Return `mean` and `sd`, shaped (class, band), of each class's (band, row) values. NaN values are ignored."""
    masked = [np.ma.masked_invalid(values.astype(float)) for values in values_by_class]
    return {
        "mean": [_round_significant(values.mean(axis=1)) for values in masked],
        "sd": [_round_significant(values.std(axis=1)) for values in masked],
    }


def _round_significant(values: np.ma.MaskedArray) -> list[float]:
    return [float(f"{value:.5g}") for value in values.filled(np.nan).tolist()]


def _rank_variable(name: str) -> int:
    return (*LEADING_VARIABLES, name.lower()).index(name.lower())


def select_class_rows(rows: SampleIndex, max_count: int) -> Iterator[np.ndarray]:
    """Yield at most `max_count` evenly spaced row indices for each class."""
    for index in range(len(rows.classes)):
        class_rows = np.flatnonzero(rows.target.strata == index)
        yield class_rows[:: max(math.ceil(len(class_rows) / max_count), 1)]


def _read_rows(layers: Sequence[Layer], rows: SampleIndex, indices: np.ndarray) -> list[np.ndarray]:
    """Return each layer's (band, row) values at the rows `indices`. A polygon is read at one interior pixel."""
    grid = layers[0].grid
    if rows.pixel is None:
        points = rows.plots.geometry.iloc[rows.plot[indices]].representative_point().to_crs(str(grid.crs))
        pixel_cols, pixel_rows = np.floor(~grid.transform * (points.x.to_numpy(), points.y.to_numpy())).astype(np.int64)
    else:
        pixel_rows, pixel_cols = rows.pixel[indices].T
    spans = PixelSpans.from_full_pixels(np.arange(len(indices)), pixel_rows.copy(), pixel_cols.copy())
    return split_by_layer(read_spans(layers, spans), layers)
