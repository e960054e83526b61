"""Statistics of pixel values that are concatenated polygon by polygon. Non-finite values are missing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from quadrat.raster.kernels import inline_kernel, kernel, reordering_kernel
from quadrat.sampling.pixel_spans import Integers

MAX_BINS = 2048


class ZonalSummary(NamedTuple):
    """Arrays shaped (..., band, polygon). Pixels are weighted by their coverage."""

    pixels: np.ndarray
    """The count of finite pixels."""
    total: np.ndarray
    sum_of_squares: np.ndarray
    """The sum of squared deviations from the mean."""
    low: np.ndarray
    high: np.ndarray
    area: np.ndarray
    """The count of all pixels, finite or not."""
    quantiles: np.ndarray
    class_counts: np.ndarray


class StatisticSpec(NamedTuple):
    """The requested statistics, and whether pixels are weighted by coverage."""

    names: tuple[str, ...]
    weighted: bool

    @property
    def quantiles(self) -> dict[str, float]:
        ranked = [name for name in self.names if name == "median" or name.startswith("p")]
        return {name: 0.5 if name == "median" else float(name[1:]) / 100 for name in ranked}

    @property
    def classes(self) -> dict[str, int]:
        return {name: int(name.removeprefix("share_")) for name in self.names if name.startswith("share_")}

    def compute_table(self, summary: ZonalSummary) -> np.ndarray:
        """Return the statistics, shaped (band, statistic, polygon)."""
        count = summary.pixels
        with np.errstate(invalid="ignore", divide="ignore"):
            statistics = {
                "count": count,
                "min": summary.low,
                "max": summary.high,
                "sum": np.where(count > 0, summary.total, np.nan),
                "mean": summary.total / count,
                "std": np.sqrt(summary.sum_of_squares / (count if self.weighted else np.maximum(count - 1, 0))),
                "clear_share": count / summary.area,
                **dict(zip(self.quantiles, summary.quantiles, strict=True)),
                **dict(zip(self.classes, summary.class_counts / count, strict=True)),
            }
        return np.stack([statistics[name] for name in self.names], axis=1)


def summarize_polygons(values: np.ndarray, weights: np.ndarray, sizes: Integers, spec: StatisticSpec) -> ZonalSummary:
    """Summarize (band, pixel) `values` for polygons of `sizes` pixels. No size may be 0."""
    starts = np.cumsum(sizes) - sizes
    fractions = np.array(list(spec.quantiles.values()), np.float64)
    results = np.full((5 + len(fractions), len(values), len(sizes)), np.nan)
    scratch = np.empty((2, sizes.max()), np.float32), np.empty(sizes.max(), np.uint16), np.empty(MAX_BINS + 1)
    _fill_summaries(values, weights, starts, sizes, fractions, spec.weighted, results, *scratch)
    area = np.add.reduceat(weights, starts, dtype=np.float64) if spec.weighted else sizes
    class_counts = _count_classes(values, weights, sizes, list(spec.classes.values()))
    count, total, squares, low, high = results[:5]
    return ZonalSummary(count, total, squares, low, high, area, results[5:], class_counts)


def _count_classes(values: np.ndarray, weights: np.ndarray, sizes: Integers, codes: list[int]) -> np.ndarray:
    counts = np.empty((len(codes), len(values), len(sizes)))
    if codes:
        # Each polygon has one extra bin, the first, for all other values.
        bin_count = len(codes) + 1
        first_code, index = np.repeat(np.arange(len(sizes)) * bin_count + 1, sizes), pd.Index(codes, np.float32)
        for band, pixels in enumerate(values):
            histogram_counts = np.bincount(first_code + index.get_indexer(pixels), weights, len(sizes) * bin_count)
            counts[:, band] = histogram_counts.reshape(-1, bin_count)[:, 1:].T
    return counts


def merge_moments(parts: Sequence[ZonalSummary]) -> ZonalSummary:
    """Merge the summaries of a polygon's chunks. The quantiles of the result are not valid."""
    count, total, squares, low, high, area, quantiles, class_counts = map(np.stack, zip(*parts, strict=True))
    with np.errstate(invalid="ignore"):
        between = count * (total / count - total.sum(axis=0) / count.sum(axis=0)) ** 2
    low, high = np.fmin.reduce(low), np.fmax.reduce(high)
    sum_of_squares = squares.sum(axis=0) + np.nansum(between, axis=0)
    return ZonalSummary(
        count.sum(0), total.sum(0), sum_of_squares, low, high, area.sum(0), quantiles[0], class_counts.sum(0)
    )


@kernel
def compute_quantile_ranks(fraction: float, count: float, weighted: bool) -> tuple[float, float, float]:
    """Return the cumulative counts of the two values around a quantile, and the interpolation weight of the second."""
    if weighted:
        rank = max(fraction * count, 1e-12)
        return rank, rank, 0.0
    rank_index = fraction * (count - 1)
    return np.floor(rank_index) + 1, np.ceil(rank_index) + 1, rank_index - np.floor(rank_index)


@kernel
def _fill_summaries(
    values: np.ndarray,
    weights: np.ndarray,
    starts: Integers,
    sizes: Integers,
    fractions: np.ndarray,
    weighted: bool,
    results: np.ndarray,
    scratch_values: np.ndarray,
    bins: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for band in range(len(values)):
        for polygon in range(len(starts)):
            start, stop = starts[polygon], starts[polygon] + sizes[polygon]
            polygon_values, polygon_weights, out = (
                values[band, start:stop],
                weights[start:stop],
                results[:, band, polygon],
            )
            count, out[1], out[2], low, high = _compute_moments(polygon_values, polygon_weights)
            out[0] = count
            if count == 0:
                continue
            out[3], out[4] = low, high
            for index in range(len(fractions)):
                first, second, between = compute_quantile_ranks(fractions[index], count, weighted)
                below, above = _select_ranks(
                    polygon_values, polygon_weights, low, high, first, second, scratch_values, bins, histogram
                )
                out[5 + index] = below + between * (above - below)


@reordering_kernel
def _compute_moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return count, sum, squared deviations, minimum and maximum. Rounding is independent of tiles and workers."""
    # Sums are relative to the first value, to avoid cancellation with a large mean and a small variance.
    origin = np.float32(np.nan)
    for value in values:
        if abs(value) < np.inf:
            origin = value
            break
    if np.isnan(origin):
        return 0.0, 0.0, 0.0, np.inf, -np.inf
    count = total = squares = 0.0
    low = high = _convert_sortable_bits(np.float32(origin).view(np.int32))
    for pixel in range(len(values)):
        is_finite = abs(values[pixel]) < np.inf
        value = np.float32(values[pixel] if is_finite else origin)
        deviation = np.float64(value) - origin
        count += np.float64(weights[pixel]) * is_finite
        total += weights[pixel] * deviation
        squares += weights[pixel] * deviation * deviation
        sortable_bits = _convert_sortable_bits(value.view(np.int32))
        low, high = min(low, sortable_bits), max(high, sortable_bits)
    lowest, highest = _convert_sortable_bits(low).view(np.float32), _convert_sortable_bits(high).view(np.float32)
    return (
        count,
        total + np.float64(origin) * count,
        max(squares - total * total / count, 0.0),
        np.float64(lowest),
        np.float64(highest),
    )


@inline_kernel
def _convert_sortable_bits(bits: np.int32) -> np.int32:
    """Convert a float's bits to an integer of the same rank, or back. Only integer min and max are vectorized."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel
def _select_ranks(
    values: np.ndarray,
    weights: np.ndarray,
    low: float,
    high: float,
    first: float,
    second: float,
    scratch_values: np.ndarray,
    bins: np.ndarray,
    histogram: np.ndarray,
) -> tuple[float, float]:
    """Return the values at which the cumulative weight, in ascending order, reaches the ranks `first` and `second`.

    Each iteration bins the values, and retains only the bin that contains the ranks.
    """
    while low < high:
        size = len(values)
        bin_count = min(size + 1, MAX_BINS)
        scale = (bin_count - 0.5) / (high - low)
        for pixel in range(size):
            scaled = (values[pixel] - low) * scale
            bins[pixel] = np.int32(scaled if (scaled >= 0) & (scaled < bin_count) else bin_count)
        for bin_index in range(bin_count + 1):
            histogram[bin_index] = 0
        for pixel in range(size):
            histogram[bins[pixel]] += weights[pixel]
        lower, before = 0, 0.0
        while before + histogram[lower] < first:
            before += histogram[lower]
            lower += 1
        upper, through = lower, before + histogram[lower]
        while through < second:
            upper += 1
            through += histogram[upper]

        retained_count, low, high, next_value = 0, np.inf, -np.inf, np.inf
        for pixel in range(size):
            if np.uint16(bins[pixel] - lower) <= upper - lower:
                value = np.float64(values[pixel])
                if bins[pixel] > lower:
                    next_value = min(next_value, value)
                    continue
                scratch_values[0, retained_count], scratch_values[1, retained_count] = values[pixel], weights[pixel]
                low, high, retained_count = min(low, value), max(high, value), retained_count + 1
        if upper > lower:
            return high, next_value
        values, weights, first, second = (
            scratch_values[0, :retained_count],
            scratch_values[1, :retained_count],
            first - before,
            second - before,
        )
    return low, low
