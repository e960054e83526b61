"""Statistics of one field in many cells. Each cell's values are sorted, so results do not depend on point order."""

from functools import cached_property

import numpy as np

from quadrat.features.lidar import cell_kernels


class Distribution:
    """Cell i has `values[starts[i]:starts[i + 1]]`. NaN values are ignored, and undefined statistics are NaN."""

    def __init__(self, values: np.ndarray, starts: np.ndarray) -> None:
        self.values, self.starts = np.array(values, np.float64), starts.copy()
        cell_kernels.sort_cells(self.values, self.starts)
        self.values = self.values[: self.starts[-1]]
        self.count = np.diff(self.starts)

    def compute_percentile(self, percent: int) -> np.ndarray:
        """Interpolate linearly between values, the default of numpy and R."""
        percentiles = np.empty(len(self.count))
        cell_kernels.compute_percentiles(self.values, self.starts, percent, percentiles)
        return percentiles

    def compute_percentile_range(self, low: int, high: int) -> np.ndarray:
        return self.compute_percentile(high) - self.compute_percentile(low)

    @cached_property
    def min(self) -> np.ndarray:
        return self.compute_percentile(0)

    @cached_property
    def max(self) -> np.ndarray:
        return self.compute_percentile(100)

    @cached_property
    def median(self) -> np.ndarray:
        return self.compute_percentile(50)

    @property
    def range(self) -> np.ndarray:
        return self.max - self.min

    @property
    def total(self) -> np.ndarray:
        return self._moments[0]

    @property
    def mean(self) -> np.ndarray:
        return self._moments[1]

    @property
    def variance(self) -> np.ndarray:
        return self._moments[2] * self.count / (self.count - 1)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @property
    def rms(self) -> np.ndarray:
        return np.sqrt(self._moments[2] + self.mean**2)

    @property
    def cv(self) -> np.ndarray:
        return np.where(self.mean > 0, 100 * self.sd / self.mean, np.nan)

    @property
    def skewness(self) -> np.ndarray:
        return self._moments[3] / (self._moments[2] * np.sqrt(self._moments[2]))

    @property
    def kurtosis(self) -> np.ndarray:
        return self._moments[4] / self._moments[2] ** 2

    @cached_property
    def l_moments(self) -> np.ndarray:
        """The second, third and fourth unbiased sample L-moments. The r-th needs r values."""
        moments = np.empty((3, len(self.count)))
        cell_kernels.compute_l_moments(self.values, self.starts, moments)
        return moments

    @cached_property
    def mode(self) -> np.ndarray:
        """The centre of the fullest of 64 equal bins, the lowest on a tie."""
        modes = np.empty(len(self.count))
        cell_kernels.compute_modes(self.values, self.starts, modes)
        return modes

    @property
    def peaks(self) -> np.ndarray:
        """The number of local maxima in the histogram of unit bins. A plateau is one; negative values count as 0."""
        peak_counts = np.empty(len(self.count))
        cell_kernels.count_peaks(self.values, self.starts, peak_counts)
        return peak_counts

    @property
    def entropy(self) -> np.ndarray:
        """Shannon entropy of unit bins from 0 to the maximum rounded up (exclusive), normalised to 0 to 1."""
        top, entropies = np.ceil(self.max), np.empty(len(self.count))
        cell_kernels.compute_entropies(self.values, self.starts, self.count_below(top), entropies)
        return np.where((self.max >= 2) & (self.min >= 0), entropies / np.log(top), np.nan)

    def compute_median_distance(self, centre: np.ndarray) -> np.ndarray:
        distances = np.empty(len(self.count))
        cell_kernels.compute_median_distances(self.values, self.starts, centre, distances)
        return distances

    def count_up_to(self, limit: np.ndarray | float) -> np.ndarray:
        counts = np.empty(len(self.count))
        cell_kernels.count_up_to(self.values, self.starts, np.full(len(counts), limit, np.float64), counts)
        return counts

    def count_below(self, limit: np.ndarray | float) -> np.ndarray:
        return self.count_up_to(np.nextafter(limit, -np.inf))

    def count_above(self, limit: np.ndarray | float) -> np.ndarray:
        return self.count - self.count_up_to(limit)

    @cached_property
    def _moments(self) -> np.ndarray:
        moments = np.empty((5, len(self.count)))
        cell_kernels.compute_moments(self.values, self.starts, moments)
        return moments
