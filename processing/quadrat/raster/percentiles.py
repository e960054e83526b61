"""Per-pixel percentiles over the days of a stack. NaN marks a missing observation."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from quadrat.raster.kernels import allocate_aligned_zeros, inline_kernel, kernel
from quadrat.raster.layer import Pixels

SORT_BATCH_SIZE = 256
MISSING_SORT_KEY = np.int32(2**31 - 1)


def compute_percentiles(stack: Pixels, percents: Sequence[float]) -> Pixels:
    """Compute `numpy.nanpercentile` along the day axis, with shape (percent, row, column)."""
    if len(stack) == 1:
        return np.repeat(stack, len(percents), axis=0)
    results = np.empty((len(percents), stack[0].size), np.float32)
    flat = np.require(stack, np.float32, ["C", "W"]).reshape(len(stack), -1)
    batch = allocate_aligned_zeros(len(stack), SORT_BATCH_SIZE, np.int32).ravel()
    fractions = np.array(percents, np.float64) / 100
    _compute_percentiles_kernel(flat, _build_sorting_network(len(stack)), fractions, batch, results)
    return results.reshape(-1, *stack.shape[1:])


@cache
def _build_sorting_network(count: int) -> np.ndarray:
    """Return the comparator pairs of Batcher's merge exchange sort (Knuth, algorithm 5.2.2 M)."""
    pairs = []
    top = step = 1 << ((count - 1).bit_length() - 1)
    while step:
        limit, expected_bit, distance = top, 0, step
        while distance:
            pairs += [(low, low + distance) for low in range(count - distance) if low & step == expected_bit]
            limit, expected_bit, distance = limit // 2, step, limit - step
        step //= 2
    return np.array(pairs, np.uint32)


@inline_kernel
def _encode_sort_key(value: np.float32) -> np.int32:
    """Return an integer with the order of `value`. LLVM compiles a float minimum to a masked store, which is slow."""
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@inline_kernel
def _decode_sort_key(key: np.int32) -> np.float64:
    return np.float64(np.int32(key ^ (key >> 31 & 0x7FFFFFFF)).view(np.float32))


@kernel
def _compute_percentiles_kernel(
    stack: np.ndarray, network: np.ndarray, fractions: np.ndarray, batch: np.ndarray, results: np.ndarray
) -> None:
    # A sorting network is branchless, so the sort is vectorised over a batch of pixels. Unsigned indices into the flat
    # `batch` avoid the cost of array views and of wraparound checks.
    day_count, pixel_count = stack.shape
    batch_size = np.uint64(SORT_BATCH_SIZE)
    counts = np.zeros(SORT_BATCH_SIZE, np.int32)
    for start in range(np.uint64(0), np.uint64(pixel_count), batch_size):
        width = min(batch_size, np.uint64(pixel_count) - start)
        for pixel in range(batch_size):
            counts[pixel] = 0
        for day in range(np.uint64(day_count)):
            for pixel in range(width):
                value = stack[day, start + pixel]
                batch[day * batch_size + pixel] = _encode_sort_key(value) if value == value else MISSING_SORT_KEY
                counts[pixel] += value == value
        for pair in range(len(network)):
            lower, upper = network[pair, 0] * batch_size, network[pair, 1] * batch_size
            for pixel in range(batch_size):
                first, second = batch[lower + pixel], batch[upper + pixel]
                batch[lower + pixel], batch[upper + pixel] = min(first, second), max(first, second)
        for result in range(len(fractions)):
            for pixel in range(width):
                rank = fractions[result] * max(counts[pixel] - 1, 0)
                below = np.int32(rank)
                low = _decode_sort_key(batch[np.uint64(below) * batch_size + pixel])
                high = _decode_sort_key(batch[np.uint64(below + (rank > below)) * batch_size + pixel])
                results[result, start + pixel] = low + (high - low) * (rank - below) if counts[pixel] else np.nan
