"""Kernels that write one result for each cell. Cell i has `values[starts[i]:starts[i + 1]]`.

Statistics of order need each cell's values sorted. Most cells have few points, so the loops avoid branches on values,
and use unsigned indices, which numba does not check for being negative.
"""

import math

import numpy as np

from quadrat.raster.kernels import kernel

MODE_BINS = 64
MAX_BRANCHLESS_SORT_SIZE = 48
ONE = np.uint64(1)


@kernel
def sort_cells(values: np.ndarray, starts: np.ndarray) -> None:
    """Remove NaN values and sort each cell in place: small cells by insertion, and large ones by Shell sort."""
    end = 0
    for cell in range(len(starts) - 1):
        first = end
        for source in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            value = values[source]
            values[np.uint64(end)] = value
            end += value == value
        starts[cell] = first
        if end - first <= MAX_BRANCHLESS_SORT_SIZE:
            for last in range(np.uint64(first) + ONE, np.uint64(end)):
                value = values[last]
                for position in range(np.uint64(first), last):
                    other = values[position]
                    values[position] = other if other < value else value
                    value = other if other > value else value
                values[last] = value
            continue
        gap = 1
        while gap * 12 < end - first:
            gap = gap * 3 + 1
        while gap:
            for point in range(first + gap, end):
                value, index = values[point], point
                while index - gap >= first and values[index - gap] > value:
                    values[index] = values[index - gap]
                    index -= gap
                values[index] = value
            gap //= 3
    starts[-1] = end


@kernel
def compute_percentiles(values: np.ndarray, starts: np.ndarray, percent: int, percentiles: np.ndarray) -> None:
    for cell in range(len(percentiles)):
        last = starts[cell + 1] - starts[cell] - 1
        if last < 0:
            percentiles[cell] = np.nan
            continue
        rank, remainder = divmod(np.uint64(last * percent), np.uint64(100))
        below = np.uint64(starts[cell]) + rank
        above = below + np.uint64(remainder > 0)
        percentiles[cell] = values[below] + (values[above] - values[below]) * (remainder * 0.01)


@kernel
def count_up_to(values: np.ndarray, starts: np.ndarray, limits: np.ndarray, counts: np.ndarray) -> None:
    for cell in range(len(counts)):
        count = 0.0
        for point in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            count += 1.0 if values[point] <= limits[cell] else 0.0
        counts[cell] = count


@kernel
def compute_moments(values: np.ndarray, starts: np.ndarray, moments: np.ndarray) -> None:
    """Compute each cell's sum, mean, and second to fourth central moments."""
    for cell in range(len(starts) - 1):
        first, end = np.uint64(starts[cell]), np.uint64(starts[cell + 1])
        total = residual = second = third = fourth = 0.0
        for point in range(first, end):
            total += values[point]
        mean = total / (end - first)
        # A second pass corrects the rounding error, so that a value equal to the mean does not count as above it.
        for point in range(first, end):
            residual += values[point] - mean
        mean += residual / (end - first)
        for point in range(first, end):
            distance = values[point] - mean
            second += distance * distance
            third += distance * distance * distance
            fourth += distance * distance * (distance * distance)
        moments[0, cell], moments[1, cell], moments[2, cell] = total, mean, second / (end - first)
        moments[3, cell], moments[4, cell] = third / (end - first), fourth / (end - first)


@kernel
def sum_up_to(values: np.ndarray, keys: np.ndarray, starts: np.ndarray, limits: np.ndarray, sums: np.ndarray) -> None:
    """Sum the `values` whose `keys` are at most the cell's limit."""
    for cell in range(len(sums)):
        total = 0.0
        for point in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            total += values[point] * (keys[point] <= limits[cell])
        sums[cell] = total


@kernel
def compute_l_moments(values: np.ndarray, starts: np.ndarray, moments: np.ndarray) -> None:
    for cell in range(len(starts) - 1):
        first, count = np.uint64(starts[cell]), float(starts[cell + 1] - starts[cell])
        b0 = b1 = b2 = b3 = rank = 0.0
        for point in range(first, np.uint64(starts[cell + 1])):
            # They are shift-invariant, and subtracting the minimum makes them exactly 0 for constant values.
            term = values[point] - values[first]
            b0 += term
            b1 += term * rank
            b2 += term * rank * (rank - 1)
            b3 += term * rank * (rank - 1) * (rank - 2)
            rank += 1
        b0 /= count
        b1 /= count * (count - 1)
        b2 /= count * (count - 1) * (count - 2)
        b3 /= count * (count - 1) * (count - 2) * (count - 3)
        moments[0, cell], moments[1, cell] = 2 * b1 - b0, 6 * b2 - 6 * b1 + b0
        moments[2, cell] = 20 * b3 - 30 * b2 + 12 * b1 - b0


@kernel
def compute_modes(values: np.ndarray, starts: np.ndarray, modes: np.ndarray) -> None:
    for cell in range(len(modes)):
        first, end = np.uint64(starts[cell]), np.uint64(starts[cell + 1])
        if first == end:
            modes[cell] = np.nan
            continue
        width = (values[end - ONE] - values[first]) / MODE_BINS
        previous_bin, count, max_score = -1, 0, 0
        for point in range(first, end):
            bin_index = min(int((values[point] - values[first]) / (width if width > 0 else 1.0) + 1e-9), MODE_BINS - 1)
            count, previous_bin = count * (bin_index == previous_bin) + 1, bin_index
            max_score = max(max_score, count * MODE_BINS - bin_index)
        modes[cell] = values[first] + (-max_score % MODE_BINS + 0.5) * width


@kernel
def count_peaks(values: np.ndarray, starts: np.ndarray, peak_counts: np.ndarray) -> None:
    """Count the unit bins that exceed the bin below, where the histogram was not already rising."""
    for cell in range(len(peak_counts)):
        previous_bin, count, count_below, was_rising, peak_count = -2, 0, 0, False, 0
        for point in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            bin_index = max(int(values[point]), 0)
            if bin_index != previous_bin:
                is_adjacent = bin_index == previous_bin + 1
                was_rising = is_adjacent & ((count > count_below) | ((count == count_below) & was_rising))
                previous_bin, count_below, count = bin_index, count * is_adjacent, 0
            peak_count += (count == count_below) & (not was_rising)
            count += 1
        peak_counts[cell] = peak_count


@kernel
def compute_entropies(values: np.ndarray, starts: np.ndarray, counts: np.ndarray, entropies: np.ndarray) -> None:
    """Compute the Shannon entropy of the unit bins of each cell's first `counts` values, which are not negative."""
    for cell in range(len(entropies)):
        first, end = starts[cell], starts[cell] + int(counts[cell])
        total = 0.0
        for point in range(first + 1, end + 1):
            if point == end or int(values[point]) != int(values[first]):
                total += (point - first) * math.log(counts[cell] / (point - first))
                first = point
        entropies[cell] = total / counts[cell]


@kernel
def compute_median_distances(values: np.ndarray, starts: np.ndarray, centres: np.ndarray, medians: np.ndarray) -> None:
    """The k values nearest to a centre are consecutive, so the k-th distance is a minimum over runs of k values."""
    for cell in range(len(medians)):
        first, end, centre = np.uint64(starts[cell]), np.uint64(starts[cell + 1]), centres[cell]
        lower = upper = np.inf
        for span in (end - first - ONE) >> ONE, (end - first) >> ONE:
            lower, upper = upper, np.inf
            for point in range(first, max(end, span) - span):
                left, right = centre - values[point], values[point + span] - centre
                distance = left if left > right else right
                upper = distance if distance < upper else upper
        medians[cell] = lower + (upper - lower) * 0.5
