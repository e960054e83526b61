"""Sampling with one row for each pixel of each plot."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.core.formatting import format_count
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.layer import TILE_SIZES, Layer
from quadrat.sampling.overlaps import find_overlaps
from quadrat.sampling.pixel_spans import Integers, PixelSpans, compute_block_indices, group_indices, split_into_batches
from quadrat.sampling.rasterize import rasterize
from quadrat.sampling.reading import MAX_JOBS, read_spans, split_by_layer
from quadrat.sampling.reference import Reference
from quadrat.sampling.result import (
    OUTSIDE_GRID_REASON,
    ExclusionLog,
    SamplingResult,
    build_sample_index,
    format_no_data_reason,
)
from quadrat.sampling.subsampling import compute_first_draw_sizes, compute_second_draw_sizes, draw_stratified_pixels
from quadrat.sampling.table import FeatureColumn, FeatureTable
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Store

JOB_BLOCK_SIZE = 256


class PixelJobResult(NamedTuple):
    """The values of one job's pixels."""

    drawn: PixelSpans
    passed: Integers
    """For each pixel, the count of layers (and then the mask) that it passes before the first that excludes it."""
    usable: PixelSpans
    values: np.ndarray
    """The (column, pixel) values of `usable`."""


def sample_pixels(
    reference: Reference,
    layers: Sequence[Layer],
    mask: Layer | None,
    grid: GeoBox,
    *,
    max_pixels: int,
    seed: int,
    workspace: Workspace,
) -> SamplingResult:
    """Sample the plots' pixels where `mask` is 1 and every layer has a value. Only a regression repeats pixels."""
    exclusions, plot_count = ExclusionLog(reference), len(reference.features)
    spans, notes = _assign_pixels_to_plots(reference, grid, exclusions)
    exclusions.validate_plots_remain(grid)
    sizes = spans.count_pixels_per_plot(plot_count)
    draw_sizes = compute_first_draw_sizes(sizes, max_pixels)
    results = _read_pixels(
        "Sample pixels", draw_stratified_pixels(spans, sizes, draw_sizes, seed), layers, mask, workspace
    )
    second_draw_sizes = compute_second_draw_sizes(
        sizes,
        draw_sizes,
        PixelSpans.concatenate([job.usable for job in results]).count_pixels_per_plot(plot_count),
        max_pixels,
    )
    if second_draw_sizes.any():
        second_results = _read_pixels(
            "Sample sparse plots",
            draw_stratified_pixels(spans, sizes, second_draw_sizes, seed),
            layers,
            mask,
            workspace,
        )
        # A plot's second draw replaces its first, unless it has no usable pixel.
        replaced = PixelSpans.concatenate([job.usable for job in second_results]).count_pixels_per_plot(plot_count) > 0
        results = [_drop_plots(job, replaced) for job in results] + second_results
        draw_sizes = np.where(replaced, second_draw_sizes, draw_sizes)
    _record_exclusions(results, layers, mask, exclusions)
    exclusions.validate_plots_remain(grid)

    pixels, values = _sort_pixels(results)
    weight = sizes[pixels.plot] / draw_sizes[pixels.plot]
    rows = build_sample_index(
        reference, grid, pixels.plot, weight, np.column_stack([pixels.row, pixels.col]), layers=layers
    )
    if subsampled_count := int(np.count_nonzero(exclusions.retained_mask & (draw_sizes < sizes))):
        notes.append(
            f"Thinned {format_count(subsampled_count, 'large plot')} to leave {pixels.size:,} pixels, "
            "and weighted them back."
        )
    columns = tuple(
        FeatureColumn(layer.name, band.name, family=band.family) for layer in layers for band in layer.bands
    )
    pixel_key = compute_digest(rows.pixel)
    keys = tuple(compute_digest(layer.key, band, pixel_key) for layer in layers for band in range(len(layer.bands)))
    return SamplingResult(
        FeatureTable(rows, columns, values, keys),
        exclusions.list_excluded_plots(),
        (*exclusions.build_notes(), *notes),
        pixel_counts=np.rint(np.bincount(rows.plot, weight)).astype(np.int64),
    )


def _assign_pixels_to_plots(
    reference: Reference, grid: GeoBox, exclusions: ExclusionLog
) -> tuple[PixelSpans, list[str]]:
    """Assign each pixel that has one label to one of its plots: a validation plot first, then the smallest."""
    spans, is_sliver = rasterize(reference.features.geometry, grid)
    sizes = spans.count_pixels_per_plot(len(is_sliver))
    exclusions.record(sizes == 0, OUTSIDE_GRID_REASON)

    overlaps = find_overlaps(spans)
    if is_sliver.any():
        overlaps = overlaps.take(overlaps.compute_min_over_plots(is_sliver) == is_sliver[overlaps.spans.plot])
    spans = overlaps.spans
    exclusions.record_emptied(spans.plot, "holds no pixel centre, and touches only pixels of other plots")
    if reference.target_name:
        # Each plot is a separate measurement of the pixel. The spatial buffer keeps them on one side of a split.
        return spans, []
    conflict_mask = overlaps.find_label_conflicts(reference.class_indices)
    exclusions.record_emptied(spans.plot[~conflict_mask], "shares all its pixels with another class")
    rank = np.argsort(np.lexsort((sizes, ~reference.features["held_out"].to_numpy())))
    is_owner = overlaps.compute_min_over_plots(rank) == rank[spans.plot]
    assigned = spans.take(is_owner & ~conflict_mask)
    exclusions.record_emptied(assigned.plot, "has no pixel that other plots of its class do not already give")

    conflict_count = int(spans.length[is_owner & conflict_mask].sum())
    note = (
        f"Left out {format_count(conflict_count, 'pixel')} of {conflict_count + assigned.size:,}, "
        "where plots of different classes overlap."
    )
    return assigned, [note] if conflict_count else []


def _read_pixels(
    step: str, pixels: PixelSpans, layers: Sequence[Layer], mask: Layer | None, workspace: Workspace
) -> list[PixelJobResult]:
    jobs, store = _split_into_jobs(pixels), workspace.store
    paths = workspace.runner.map(step, partial(_save_values, [*layers, mask] if mask else layers, store), jobs)
    results, stored = [], map_ordered(store.read_arrays, chain.from_iterable(paths))
    for job, saved in zip(jobs, paths, strict=True):
        parts = [next(stored)["values"] for _ in saved]
        checks = [np.isfinite(part).any(axis=0) for part in parts[: len(layers)]]
        passes = np.logical_and.accumulate([*checks, parts.pop()[0] == 1] if mask else checks)
        values = np.concatenate([part.compress(passes[-1], axis=1) for part in parts])
        results.append(PixelJobResult(job, passes.sum(axis=0), job.take(passes[-1]), values))
    return results


def _split_into_jobs(pixels: PixelSpans) -> list[PixelSpans]:
    """Group `pixels` by neighborhood. The groups depend on no layer, so each layer's cached values can be reused."""
    tiles = [pixels.take(tile) for tile in group_indices(compute_block_indices(pixels.row, pixels.col, TILE_SIZES[0]))]
    blocks = [block for tile in tiles for block in tile.group_by_block(JOB_BLOCK_SIZE)]
    return [PixelSpans.concatenate(job) for job in split_into_batches(blocks, MAX_JOBS)]


def _save_values(layers: Sequence[Layer], store: Store, pixels: PixelSpans) -> list[str]:
    """Read and store the values of the uncached `layers`, and return every layer's path in `store`."""
    pixel_key = compute_digest(pixels.row, pixels.col)
    paths = [f"samples/{compute_digest(layer.key, pixel_key)}.npz" for layer in layers]
    uncached = {path: layer for path, layer in zip(paths, layers, strict=True) if not store.exists(path)}
    if uncached_layers := list(uncached.values()):
        for path, values in zip(
            uncached, split_by_layer(read_spans(uncached_layers, pixels), uncached_layers), strict=True
        ):
            store.write_arrays(path, {"values": values})
    return paths


def _drop_plots(job: PixelJobResult, plot_mask: np.ndarray) -> PixelJobResult:
    retained_mask = ~plot_mask[job.usable.plot]
    return job._replace(usable=job.usable.take(retained_mask), values=job.values.compress(retained_mask, axis=1))


def _record_exclusions(
    results: list[PixelJobResult], layers: Sequence[Layer], mask: Layer | None, exclusions: ExclusionLog
) -> None:
    max_passed = np.zeros(len(exclusions.reasons), np.int64)
    for job in results:
        np.maximum.at(max_passed, job.drawn.plot, job.passed)
    reasons = [format_no_data_reason(layer.name) for layer in layers] + (
        ["has no pixel inside the mask"] if mask else []
    )
    for passed, reason in enumerate(reasons):
        exclusions.record(max_passed == passed, reason)


def _sort_pixels(results: list[PixelJobResult]) -> tuple[PixelSpans, np.ndarray]:
    """Return the usable pixels sorted by plot, row and column, and their (column, pixel) values."""
    pixels = PixelSpans.concatenate([job.usable for job in results])
    order = np.lexsort((pixels.col, pixels.row, pixels.plot))
    values = np.concatenate([job.values for job in results], axis=1)
    for column in values:
        column[:] = column[order]
    return pixels.take(order), values
