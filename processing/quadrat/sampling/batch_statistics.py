"""Zonal statistics in batches: neighboring polygons are read and summarized together."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from quadrat.core.limits import MAX_CLASSES
from quadrat.execution.runner import Runner, ThreadRunner
from quadrat.raster.layer import TILE_SIZES, Layer
from quadrat.sampling.large_polygons import summarize_large_polygon
from quadrat.sampling.pixel_spans import (
    Integers,
    PixelSpans,
    compute_block_indices,
    expand_ranges,
    group_indices,
    split_into_batches,
)
from quadrat.sampling.reading import MAX_JOBS, count_bands, read_spans
from quadrat.sampling.summary import StatisticSpec, ZonalSummary, summarize_polygons

MAX_BATCH_VALUES = 2**24
"""The most values (pixels times bands) in memory at once. A larger polygon is processed in chunks."""
LARGE_POLYGON_FACTOR = 4
"""Above this many times `MAX_BATCH_VALUES`, one polygon's chunks are distributed among the workers."""
NEIGHBORHOOD_SIZE = 512


class PlotBatch(NamedTuple):
    plots: Integers
    sizes: Integers
    spans: PixelSpans


def make_batches(spans: PixelSpans, plot_count: int, band_count: int) -> list[PlotBatch]:
    """Group the plots that start in one neighborhood into batches of about `MAX_BATCH_VALUES` values."""
    sizes = spans.count_pixels_per_plot(plot_count)
    span_offsets = np.searchsorted(spans.plot, np.arange(plot_count + 1))
    nonempty_plots = np.flatnonzero(sizes)
    max_pixels = max(MAX_BATCH_VALUES // band_count, 1)
    batches = []
    for neighbor_indices in group_indices(
        compute_block_indices(
            spans.row[span_offsets[nonempty_plots]], spans.col[span_offsets[nonempty_plots]], NEIGHBORHOOD_SIZE
        )
    ):
        plots = nonempty_plots[neighbor_indices]
        is_large = sizes[plots] > max_pixels
        batch_ids = np.where(is_large, -1 - plots, np.cumsum(sizes[plots] * ~is_large) // max_pixels)
        for indices in group_indices(batch_ids):
            batch_plots = plots[indices]
            batches.append(
                PlotBatch(
                    batch_plots,
                    sizes[batch_plots],
                    spans.take(expand_ranges(span_offsets[batch_plots], span_offsets[batch_plots + 1])[1]),
                )
            )
    return batches


def compute_batch_statistics(
    layers: Sequence[Layer], mask: Layer | None, spec: StatisticSpec, batches: Sequence[PlotBatch], runner: Runner
) -> Iterator[tuple[PlotBatch, np.ndarray]]:
    """Yield each batch and its statistics, shaped (band, statistic, plot). `layers` share one grid."""
    max_pixels = LARGE_POLYGON_FACTOR * MAX_BATCH_VALUES / count_bands(layers)
    jobs = split_into_batches([batch for batch in batches if batch.sizes[0] <= max_pixels], MAX_JOBS)
    results = runner.map("Measure polygons", partial(_compute_tables, layers, mask, spec), jobs)
    yield from zip(chain(*jobs), chain(*results), strict=True)
    for batch in batches:
        if batch.sizes[0] > max_pixels:
            yield batch, spec.compute_table(_summarize_batch(layers, mask, spec, batch, runner))


def _compute_tables(
    layers: Sequence[Layer], mask: Layer | None, spec: StatisticSpec, batches: Sequence[PlotBatch]
) -> list[np.ndarray]:
    return [spec.compute_table(_summarize_batch(layers, mask, spec, batch, ThreadRunner(1))) for batch in batches]


def _summarize_batch(
    layers: Sequence[Layer], mask: Layer | None, spec: StatisticSpec, batch: PlotBatch, runner: Runner
) -> ZonalSummary:
    if batch.sizes[0] * count_bands(layers) > MAX_BATCH_VALUES:
        return summarize_large_polygon(
            batch.spans, partial(_read_masked_values, layers, mask), _choose_chunk_size(layers), spec, runner
        )
    return summarize_polygons(*_read_masked_values(layers, mask, batch.spans), batch.sizes, spec)


def find_classes(layers: Sequence[Layer], mask: Layer | None, batches: Sequence[PlotBatch]) -> list[np.ndarray]:
    """Return each band's distinct values in the plots, truncated to `MAX_CLASSES` + 1."""
    distinct_values = [np.empty(0, np.float32)] * count_bands(layers)
    for chunk in (chunk for batch in batches for chunk in batch.spans.group_by_block(_choose_chunk_size(layers))):
        values, _ = _read_masked_values(layers, mask, chunk)
        distinct_values = [
            np.union1d(previous, current[np.isfinite(current)])[: MAX_CLASSES + 1]
            for previous, current in zip(distinct_values, values, strict=True)
        ]
    return distinct_values


def _choose_chunk_size(layers: Sequence[Layer]) -> int:
    return next((size for size in TILE_SIZES if size**2 * count_bands(layers) <= MAX_BATCH_VALUES), TILE_SIZES[-1])


def _read_masked_values(
    layers: Sequence[Layer], mask: Layer | None, spans: PixelSpans
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (band, pixel) values of `layers`, NaN where `mask` is not 1, and each pixel's weight."""
    values = read_spans([*layers, mask] if mask else layers, spans)
    if mask:
        values, valid_mask = values[: -len(mask.bands)], values[-len(mask.bands)] == 1
        values[:, ~valid_mask] = np.nan
    return values, np.repeat(spans.coverage, spans.length)
