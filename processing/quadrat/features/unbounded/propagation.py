"""Propagate high values to their eight neighbours until convergence, within one padded block.

A pixel takes the maximum of its neighbours, either capped at the pixel's limit (reconstruction by dilation) or
multiplied by it (`decays`, for limits up to 1). A pixel whose limit is NaN never changes. The result is the least
fixed point, so it does not depend on the update order. Raster sweeps do most of the work; a max-heap does the rest,
so that no pixel is updated often.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.kernels import inline_kernel, kernel

BandArray = NDArray[np.float32]
SWEEP_COUNT = 4


def pad_limit(limit: BandArray) -> BandArray:
    """Pad a block's limits with NaN, so that the padding never changes."""
    return np.pad(limit, 1, constant_values=np.nan)


def propagate_from_all_pixels(values: BandArray, limit: BandArray, *, decays: bool) -> None:
    """Propagate from every pixel, in place."""
    for sweep_index in range(SWEEP_COUNT):
        _sweep(values, limit, decays, 1 if sweep_index % 2 else -1)
    _flood(
        values.ravel(),
        limit.ravel(),
        decays,
        values.shape[1],
        np.flatnonzero(_find_unstable_pixels(values, limit, decays)),
    )


def propagate_from_border(values: BandArray, limit: BandArray, *, decays: bool) -> None:
    """Propagate updated padding into a converged block, in place."""
    _flood(values.ravel(), limit.ravel(), decays, values.shape[1], get_inner_border_indices(values.shape))


def get_inner_border_indices(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Return the flat indices of the pixels adjacent to the padding."""
    height, width = shape
    row_offsets, col_offsets = np.arange(1, height - 1) * width, np.arange(1, width - 1)
    return np.concatenate(
        [row_offsets + 1, row_offsets + width - 2, col_offsets + width, col_offsets + (height - 2) * width]
    )


@inline_kernel
def _select_max(maximum: np.float32, other: np.float32) -> np.float32:
    """Return the maximum, ignoring NaN in `other` and preserving it in `maximum`."""
    return other if other > maximum else maximum


@inline_kernel
def _apply_limit(value: np.float32, limit: np.float32, decays: bool) -> np.float32:
    return value * limit if decays else (value if value < limit else limit)


@kernel
def _accumulate_row_max(maximum: BandArray, row: BandArray) -> None:
    for col in range(len(maximum) - 2):
        maximum[col + 1] = _select_max(_select_max(_select_max(maximum[col + 1], row[col]), row[col + 1]), row[col + 2])


@kernel
def _sweep(values: BandArray, limit: BandArray, decays: bool, step: int) -> None:
    height, width = values.shape
    maximum = np.empty(width, np.float32)
    for count in range(1, height - 1):
        row = count if step > 0 else height - 1 - count
        maximum[:] = -np.inf
        _accumulate_row_max(maximum, values[row - step])
        row_values, limits = values[row], limit[row]
        last = np.float32(-np.inf)
        for scan_index in range(1, width - 1):
            col = np.uint64(scan_index if step > 0 else width - 1 - scan_index)
            last = _select_max(row_values[col], _apply_limit(_select_max(maximum[col], last), limits[col], decays))
            row_values[col] = last


@kernel
def _find_unstable_pixels(values: BandArray, limit: BandArray, decays: bool) -> NDArray[np.bool_]:
    height, width = values.shape
    maximum = np.empty(width, np.float32)
    unstable = np.zeros(values.shape, np.bool_)
    for row in range(1, height - 1):
        maximum[:] = -np.inf
        for other in range(row - 1, row + 2):
            _accumulate_row_max(maximum, values[other])
        for col in range(width):
            unstable[row, col] = _apply_limit(maximum[col], limit[row, col], decays) > values[row, col]
    return unstable


@kernel
def _flood(values: BandArray, limit: BandArray, decays: bool, width: int, seeds: NDArray[np.int64]) -> None:
    neighbour_offsets = (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    heap = [(np.float32(0), 0) for _ in range(0)]
    for pixel in seeds:
        maximum = np.float32(-np.inf)
        for step in neighbour_offsets:
            maximum = _select_max(maximum, values[pixel + step])
        candidate = _apply_limit(maximum, limit[pixel], decays)
        if candidate > values[pixel]:
            values[pixel] = candidate
            heapq.heappush(heap, (-candidate, pixel))
    # Pixels raised to the current level bypass the heap. A pixel enters this stack at most once.
    level_pixels = np.empty(len(values), np.int64)
    while heap:
        negated, level_pixels[0] = heapq.heappop(heap)
        level = -negated
        count = int(values[level_pixels[0]] == level)
        while count:
            count -= 1
            source = level_pixels[count]
            for step in neighbour_offsets:
                pixel = source + step
                candidate = _apply_limit(level, limit[pixel], decays)
                if candidate > values[pixel]:
                    values[pixel] = candidate
                    if candidate == level:
                        level_pixels[count] = pixel
                        count += 1
                    else:
                        heapq.heappush(heap, (-candidate, pixel))
