"""Exact statistics of a polygon too large for memory, in two passes over its chunks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.sampling.pixel_spans import PixelSpans
from quadrat.sampling.summary import (
    StatisticSpec,
    ZonalSummary,
    compute_quantile_ranks,
    merge_moments,
    summarize_polygons,
)

SpanReader = Callable[[PixelSpans], tuple[np.ndarray, np.ndarray]]
"""Returns the (band, pixel) values and the pixels' weights."""


class _Bracket(NamedTuple):
    """Bounds on one quantile of one band."""

    quantile_index: int
    band: int
    low: float
    high: float
    ranks: tuple[float, float, float]


class _BracketContent(NamedTuple):
    """One chunk's total weight below a bracket, and its distinct values inside the bracket."""

    below: float
    values: np.ndarray
    weights: np.ndarray


def summarize_large_polygon(
    spans: PixelSpans, read: SpanReader, chunk_size: int, spec: StatisticSpec, runner: Runner
) -> ZonalSummary:
    """Compute moments and a quantile sketch of each chunk, then the exact quantiles inside the sketches' brackets."""
    chunks = spans.group_by_block(chunk_size)
    summaries, sketches = zip(
        *runner.map("Measure a large polygon", partial(_scan_chunk, read, spec, chunk_size), chunks), strict=True
    )
    summary = merge_moments(summaries)
    if not spec.quantiles:
        return summary

    counts, sketches_by_band = np.hstack([part.pixels for part in summaries]), np.stack(sketches, axis=1)
    brackets = [
        _find_bracket(
            quantile_index,
            band,
            compute_quantile_ranks(fraction, counts[band].sum(), spec.weighted),
            sketches_by_band[band],
            counts[band],
        )
        for band in np.flatnonzero(summary.pixels).tolist()
        for quantile_index, fraction in enumerate(spec.quantiles.values())
    ]
    # In reverse, since the chunks that were read last are still in the cache.
    chunk_contents = runner.map(
        "Rank a large polygon's values", partial(_collect_bracket_contents, read, brackets), chunks[::-1]
    )
    quantiles = np.full((len(spec.quantiles), *summary.pixels.shape), np.nan)
    for bracket, *contents in zip(brackets, *chunk_contents, strict=True):
        quantiles[bracket.quantile_index, bracket.band] = _compute_quantile(bracket, contents)
    return summary._replace(quantiles=quantiles)


def _scan_chunk(
    read: SpanReader, spec: StatisticSpec, step_count: int, chunk: PixelSpans
) -> tuple[ZonalSummary, list[np.ndarray]]:
    values, weights = read(chunk)
    moment_spec = spec._replace(names=tuple(name for name in spec.names if name not in spec.quantiles))
    sketches = [_compute_sketch(band, weights, spec.weighted, step_count) for band in values] if spec.quantiles else []
    return summarize_polygons(values, weights, np.array([len(weights)]), moment_spec), sketches


def _compute_sketch(values: np.ndarray, weights: np.ndarray, weighted: bool, step_count: int) -> np.ndarray:
    """Return the values at which the cumulative weight reaches 1, 2, ... `step_count` equal fractions."""
    if not (finite := np.isfinite(values)).any():
        return np.full(step_count, np.nan, np.float32)
    values, weights = values[finite], weights[finite]
    if weighted:
        return np.quantile(
            values, np.arange(1, step_count + 1) / step_count, weights=weights.astype(float), method="inverted_cdf"
        )
    return np.sort(values)[(np.arange(1, step_count + 1) * len(values) - 1) // step_count]


def _find_bracket(
    quantile_index: int, band: int, ranks: tuple[float, float, float], sketches: np.ndarray, counts: np.ndarray
) -> _Bracket:
    step_count, order = sketches.shape[1], np.argsort(sketches, axis=None)
    breakpoints = np.concatenate(
        [[-np.inf], sketches.ravel()[order][: step_count * np.count_nonzero(counts)], [np.inf]]
    )
    # A breakpoint's rank is at least `min_counts`, and under one step per chunk more. The 0.01 allows for rounding.
    min_counts, max_error = np.cumsum(counts[order // step_count] / step_count), counts.sum() / step_count
    end_indices = np.searchsorted(min_counts, [ranks[0] - 1.01 * max_error, ranks[1] + 0.01 * max_error])
    return _Bracket(
        quantile_index,
        band,
        float(breakpoints[end_indices[0]]),
        float(breakpoints[min(end_indices[1] + 1, len(breakpoints) - 1)]),
        ranks,
    )


def _collect_bracket_contents(
    read: SpanReader, brackets: Sequence[_Bracket], chunk: PixelSpans
) -> list[_BracketContent]:
    pixels, weights = read(chunk)
    contents = []
    for _, band, low, high, _ in brackets:
        values, finite = pixels[band], np.isfinite(pixels[band])
        within = finite & (values >= low) & (values <= high)
        # Without deduplication, a map of a few classes would put most of its pixels in the bracket.
        distinct, inverse = np.unique(values[within], return_inverse=True)
        below = (weights * (finite & (values < low))).sum(dtype=np.float64)
        contents.append(_BracketContent(below, distinct, np.bincount(inverse, weights[within])))
    return contents


def _compute_quantile(bracket: _Bracket, contents: Sequence[_BracketContent]) -> float:
    values = np.concatenate([content.values for content in contents]).astype(np.float64)
    order, (first, second, interpolation_weight) = np.argsort(values), bracket.ranks
    cumulative_weights = sum(content.below for content in contents) + np.cumsum(
        np.concatenate([content.weights for content in contents])[order]
    )
    below, above = values[order.take(np.searchsorted(cumulative_weights, [first, second]), mode="clip")]
    return below + interpolation_weight * (above - below)
