"""Co-occurrence measures of one band, as ENVI defines them.

All running sums are integers or fixed-point, so adding and removing pairs is exact, and a pixel's value does not
depend on its tile's origin.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.kernels import inline_kernel, kernel
from quadrat.raster.layer import Pixels
from quadrat.recipe.texture import MEASURES, Measure

Levels = NDArray[np.int16]
"""Grey levels from 0, and -1 where the pixel is missing."""

MEAN, VARIANCE, HOMOGENEITY, CONTRAST, DISSIMILARITY, ENTROPY, SECOND_MOMENT, CORRELATION = range(len(MEASURES))
# The largest scale at which the sums of the largest symmetric window are exact.
FIXED_POINT_SCALE = 2.0**35


def quantize_grey_levels(values: NDArray[np.float32], low: float, high: float, levels: int) -> Levels:
    grey = np.empty(values.shape, np.int16)
    _quantize(np.array(values, order="C").ravel(), low, high, levels, grey.ravel())
    return grey


def measure_texture(
    grey: Levels,
    out: Pixels,
    *,
    measures: Sequence[Measure],
    window: int,
    offsets: Sequence[tuple[int, int]],
    levels: int,
    symmetric: bool,
) -> None:
    """Fill `out` (measure, row, column). `grey` is wider on all sides, by half the window plus the offset or more."""
    output_indices = np.array([measures.index(measure) if measure in measures else -1 for measure in MEASURES])
    height, width = out.shape[1:]
    halo = (len(grey) - height) // 2

    def get_shifted_levels(rows: int, cols: int) -> Levels:
        top, left = halo - window // 2 + rows, halo - window // 2 + cols
        return grey[top : top + height + window - 1, left : left + width + window - 1]

    def measure_offset(offset: tuple[int, int]) -> Pixels:
        first, second = get_shifted_levels(0, 0), get_shifted_levels(*offset)
        if symmetric:
            first, second = _interleave_rows(first, second), _interleave_rows(second, first)
        first, second, row_factor = first.copy(), second.copy(), 2 if symmetric else 1
        if set(measures) - {"entropy", "second_moment"}:
            _compute_sum_measures(first, second, window, row_factor, output_indices, out)
        if set(measures) & {"entropy", "second_moment"}:
            _compute_matrix_measures(
                first,
                second,
                window,
                row_factor,
                levels,
                _build_n_log_n_table(row_factor * window**2),
                output_indices,
                out,
            )
        return out

    if len(offsets) == 1:
        measure_offset(offsets[0])
    else:
        total, offset_counts = np.zeros_like(out), np.zeros((height, width), np.float32)
        for offset in offsets:
            has_pairs = ~np.isnan(measure_offset(offset)[0])
            np.add(total, out, out=total, where=has_pairs)
            offset_counts += has_pairs
        with np.errstate(invalid="ignore"):
            np.divide(total, offset_counts, out=out)
    if (is_missing := grey[halo : halo + height, halo : halo + width] < 0).any():
        np.copyto(out, np.nan, where=is_missing)


def _interleave_rows(even_rows: Levels, odd_rows: Levels) -> Levels:
    """Interleave rows, so that the kernels process a symmetric window as one of twice the height."""
    return np.stack([even_rows, odd_rows], axis=1).reshape(-1, even_rows.shape[1])


@cache
def _build_n_log_n_table(max_count: int) -> NDArray[np.int64]:
    counts = np.arange(max_count + 2)
    return np.rint(counts * np.log(np.maximum(counts, 1)) * FIXED_POINT_SCALE).astype(np.int64)


@kernel
def _quantize(values: np.ndarray, low: float, high: float, levels: int, grey: np.ndarray) -> None:
    for pixel in range(len(values)):
        value = np.float64(values[pixel])
        level = min(max(np.floor((value - low) / (high - low) * levels), 0.0), levels - 1.0)
        grey[pixel] = np.int32(level if abs(value) < np.inf else -1.0)


@kernel
def _compute_sum_measures(
    first: np.ndarray, second: np.ndarray, window: int, row_factor: int, output_indices: np.ndarray, out: np.ndarray
) -> None:
    """Compute the six measures that need only sums over pairs, in time independent of `window`."""
    width, window_height = out.shape[2], window * row_factor
    columns, sums = np.zeros((8, first.shape[1])), np.zeros((8, width))
    for entering in range(len(first)):
        _add_row(first[entering], second[entering], 1.0, columns)
        if entering >= window_height:
            _add_row(first[entering - window_height], second[entering - window_height], -1.0, columns)
        top = entering + 1 - window_height
        if top >= 0 and top % row_factor == 0:
            _sum_sliding_window(columns, window, sums)
            _write_measures(sums, output_indices, out, top // row_factor)


@kernel
def _add_row(first: np.ndarray, second: np.ndarray, sign: float, columns: np.ndarray) -> None:
    # Two loops, because the compiler does not vectorise one loop over so many arrays.
    pairs, sum_i, sum_j, sum_ii = columns[0], columns[1], columns[2], columns[3]
    sum_jj, sum_ij, distance, inverse_difference = columns[4], columns[5], columns[6], columns[7]
    for col in range(len(first)):
        weight, i, j = _weight_pair(first[col], second[col], sign)
        pairs[col] += weight
        sum_i[col] += weight * i
        sum_j[col] += weight * j
        sum_ii[col] += weight * i * i
    for col in range(len(first)):
        weight, i, j = _weight_pair(first[col], second[col], sign)
        sum_jj[col] += weight * j * j
        sum_ij[col] += weight * i * j
        distance[col] += weight * abs(i - j)
        inverse_difference[col] += weight * np.floor(FIXED_POINT_SCALE / (1.0 + (i - j) * (i - j)))


@inline_kernel
def _weight_pair(first: int, second: int, sign: float) -> tuple[float, float, float]:
    return sign * ((first | second) >= 0), float(first), float(second)


@kernel
def _sum_sliding_window(columns: np.ndarray, window: int, sums: np.ndarray) -> None:
    """Sum `window` adjacent columns. Two independent sums per loop hide the latency of addition."""
    for term in range(0, len(columns), 2):
        leaving_a, leaving_b, sums_a, sums_b = columns[term], columns[term + 1], sums[term], sums[term + 1]
        entering_a, entering_b = leaving_a[window:], leaving_b[window:]
        a = b = 0.0
        for col in range(window):
            a += leaving_a[col]
            b += leaving_b[col]
        for col in range(len(entering_a)):
            sums_a[col], sums_b[col] = a, b
            a += entering_a[col] - leaving_a[col]
            b += entering_b[col] - leaving_b[col]
        sums_a[-1], sums_b[-1] = a, b


@kernel
def _write_measures(sums: np.ndarray, output_indices: np.ndarray, out: np.ndarray, row: int) -> None:
    """Write one output row from `sums`. A window without pairs divides 0 by 0, which correctly gives NaN."""
    pairs, sum_i, sum_j, sum_ii = sums[0], sums[1], sums[2], sums[3]
    sum_jj, sum_ij, distance, inverse_difference = sums[4], sums[5], sums[6], sums[7]
    for measure in range(len(output_indices)):
        if output_indices[measure] < 0:
            continue
        output_row = out[output_indices[measure], row]
        if measure == MEAN:
            for col in range(len(output_row)):
                output_row[col] = sum_i[col] / pairs[col]
        elif measure == VARIANCE:
            for col in range(len(output_row)):
                output_row[col] = (pairs[col] * sum_ii[col] - sum_i[col] * sum_i[col]) / (pairs[col] * pairs[col])
        elif measure == HOMOGENEITY:
            for col in range(len(output_row)):
                output_row[col] = inverse_difference[col] / (pairs[col] * FIXED_POINT_SCALE)
        elif measure == CONTRAST:
            for col in range(len(output_row)):
                output_row[col] = (sum_ii[col] + sum_jj[col] - 2 * sum_ij[col]) / pairs[col]
        elif measure == DISSIMILARITY:
            for col in range(len(output_row)):
                output_row[col] = distance[col] / pairs[col]
        elif measure == CORRELATION:
            for col in range(len(output_row)):
                n, i, j = pairs[col], sum_i[col], sum_j[col]
                std_product = np.sqrt((n * sum_ii[col] - i * i) * (n * sum_jj[col] - j * j))
                output_row[col] = (n * sum_ij[col] - i * j if std_product > 0 else n) / (
                    std_product if std_product > 0 else n
                )


@kernel
def _compute_matrix_measures(
    first: np.ndarray,
    second: np.ndarray,
    window: int,
    row_factor: int,
    levels: int,
    n_log_n: np.ndarray,
    output_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute entropy and second moment from a co-occurrence matrix that slides along each row."""
    height, width, window_height = out.shape[1], out.shape[2], window * row_factor
    # Count missing pairs in an extra cell and subtract its terms, which is faster than a branch per pair.
    missing_cell = levels * levels
    cells = np.empty((first.shape[1], len(first)), np.uint32)
    for row in range(len(first)):
        for col in range(first.shape[1]):
            i, j = first[row, col], second[row, col]
            cells[col, row] = i * levels + j if (i | j) >= 0 else missing_cell
    increments = np.empty(len(n_log_n) - 1, np.int64)
    for count in range(len(increments)):
        increments[count] = n_log_n[count + 1] - n_log_n[count]
    counts = np.zeros(missing_cell + 1, np.uint32)
    for row in range(height):
        top, bottom = np.uint64(row * row_factor), np.uint64(row * row_factor + window_height)
        log_sum = matches = np.int64(0)
        for entering in range(width + 2 * window - 1):
            if entering >= window:
                for pair in range(top, bottom):
                    cell = cells[np.uint64(entering - window), pair]
                    remaining = np.uint32(counts[cell] - 1)
                    counts[cell] = remaining
                    log_sum -= increments[remaining]
                    matches -= np.int64(remaining)
            if entering >= len(cells):
                continue
            for pair in range(top, bottom):
                cell = cells[np.uint64(entering), pair]
                count = counts[cell]
                counts[cell] = count + 1
                log_sum += increments[count]
                matches += count
            if entering >= window - 1:
                centre, missing_count = np.uint64(entering - window + 1), np.int64(counts[missing_cell])
                n = window_height * window - missing_count
                if output_indices[ENTROPY] >= 0:
                    entropy = n_log_n[n] - log_sum + n_log_n[missing_count]
                    out[output_indices[ENTROPY], row, centre] = entropy / (n * FIXED_POINT_SCALE)
                if output_indices[SECOND_MOMENT] >= 0:
                    out[output_indices[SECOND_MOMENT], row, centre] = (
                        2 * matches - missing_count * (missing_count - 1) + n
                    ) / (n * n)
