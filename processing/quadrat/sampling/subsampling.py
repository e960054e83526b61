"""Subsampling of large plots. The pixels are selected before any is read."""

import numpy as np

from quadrat.sampling.pixel_spans import Integers, PixelSpans, expand_ranges

MAX_GROWTH_FACTOR = 64
"""The maximum ratio of a plot's second draw size to its first."""
SECOND_DRAW_BUDGET = 4
"""The second draws together are at most this many times `max_pixels`."""


def compute_first_draw_sizes(sizes: Integers, max_pixels: int) -> Integers:
    """Return plot `sizes` clipped to one limit of at least 1, so that they total about `max_pixels`."""
    ascending = np.sort(sizes)
    limits = (max_pixels - (np.cumsum(ascending) - ascending)) / np.arange(len(sizes), 0, -1)
    too_large = ascending > limits
    return np.minimum(sizes, max(int(limits[too_large.argmax()]), 1)) if too_large.any() else sizes


def compute_second_draw_sizes(
    sizes: Integers, draw_sizes: Integers, usable_counts: Integers, max_pixels: int
) -> Integers:
    """Return a larger draw size for subsampled plots that are mostly nodata or masked, and 0 for the others."""
    sparse = (draw_sizes < sizes) & (2 * usable_counts < draw_sizes)
    growth = np.minimum(
        np.divide(draw_sizes, usable_counts, out=np.full(len(draw_sizes), np.inf), where=usable_counts > 0),
        MAX_GROWTH_FACTOR,
    )
    requested_sizes = np.minimum(np.where(sparse, draw_sizes * growth, 0).astype(np.int64), sizes)
    allowed_sizes = compute_first_draw_sizes(
        requested_sizes, SECOND_DRAW_BUDGET * max(max_pixels, int(draw_sizes.sum()))
    )
    return np.where(allowed_sizes > draw_sizes, allowed_sizes, 0)


def draw_stratified_pixels(spans: PixelSpans, sizes: Integers, draw_sizes: Integers, seed: int) -> PixelSpans:
    """Draw one random pixel from each of `draw_sizes` equal strata of each plot, in row-major order."""
    plot, stratum = expand_ranges(np.zeros_like(draw_sizes), draw_sizes)
    start, stop = (edge * sizes[plot] // draw_sizes[plot] for edge in (stratum, stratum + 1))
    offsets = start + (np.random.default_rng(seed).random(len(plot)) * (stop - start)).astype(np.int64)
    return spans.take_pixels((np.cumsum(sizes) - sizes)[plot] + offsets)
