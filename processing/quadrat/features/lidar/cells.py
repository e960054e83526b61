"""The points of one block, grouped by cell. Intermediate results are computed lazily and cached."""

from functools import cached_property

import numpy as np

from quadrat.features.lidar.cell_kernels import sum_up_to
from quadrat.features.lidar.distribution import Distribution
from quadrat.features.lidar.echo import compute_echo_ratios
from quadrat.features.lidar.frame import GROUND, TICKS_PER_METRE, Points, argsort_by_key, take_points
from quadrat.features.lidar.shape import compute_principal_axes
from quadrat.recipe.lidar import LidarSettings

MAX_LOW_VEGETATION_HEIGHT = 1.0
"""Metres."""
ROUNDING_TOLERANCE = 1e-12


class CellPoints:
    """Every result has one value per entry of `cell_indices`: those of the `cell_count` cells that contain a point.

    The z of `points` is height above ground. Points with cell index `cell_count` are in the buffer, and are used
    only as neighbours.
    """

    def __init__(self, points: Points, cell_by_point: np.ndarray, cell_count: int, settings: LidarSettings) -> None:
        order, starts = argsort_by_key(cell_by_point, cell_count + 1)
        self.settings = settings
        self.cell_indices = np.flatnonzero(np.diff(starts[:-1]))
        self._starts = np.append(starts[self.cell_indices], starts[cell_count])
        self.point_counts = np.diff(self._starts)
        self._buffered_points, self._order = points, order[: starts[cell_count]]
        self._points = take_points(points, self._order)
        self._distributions: dict[str, Distribution] = {}
        self._summands: dict[str, np.ndarray] = {}

    def get_distribution(self, name: str) -> Distribution:
        if name not in self._distributions:
            values = self._compute_echo_ratios() if name == "echo_ratio" else self._points[name]
            self._distributions[name] = Distribution(values, self._starts)
        return self._distributions[name]

    @property
    def z(self) -> Distribution:
        return self.get_distribution("z")

    @cached_property
    def first_return_heights(self) -> Distribution:
        return self._select_heights(self._points["return_number"] == 1)

    @cached_property
    def tree_heights(self) -> Distribution:
        return self._select_heights(self._points["z"] > self.settings.crown_threshold)

    @cached_property
    def low_vegetation_heights(self) -> Distribution:
        return self._select_heights((self._points["z"] > 0) & (self._points["z"] <= MAX_LOW_VEGETATION_HEIGHT))

    def compute_percent_above(self, height: np.ndarray | float) -> np.ndarray:
        return 100 * self.z.count_above(height) / self.point_counts

    def compute_percent_equal(self, field: str, value: int) -> np.ndarray:
        cumulative_counts = np.zeros(self._starts[-1] + 1, np.int32)
        np.cumsum(self._points[field] == value, out=cumulative_counts[1:], dtype=np.int32)
        return 100.0 * np.diff(cumulative_counts.take(self._starts)) / self.point_counts

    def compute_percent_intensity_from_ground(self) -> np.ndarray:
        is_not_ground = (self._points["classification"] != GROUND).astype(np.float64)
        return self._compute_percent_of_total("intensity", is_not_ground, np.zeros(len(self.point_counts)))

    def compute_percent_up_to_percentile(self, field: str, percent: int) -> np.ndarray:
        """Return the percentage of the sum of `field` from points at or below the height percentile `percent`."""
        return self._compute_percent_of_total(field, self._points["z"], self.z.compute_percentile(percent))

    def compute_percent_in_lowest_tenths(self, tenths: int) -> np.ndarray:
        """Return the percentage of points with 0 < z < maximum that lie in the lowest `tenths` of that range."""
        ground_count, interior_count = self._ground_and_interior_counts
        return np.where(
            self.z.max > 0, 100 * (self.z.count_below(self.z.max / 10 * tenths) - ground_count) / interior_count, 0
        )

    def compute_bounding_area(self) -> np.ndarray:
        starts = self._starts[:-1]
        width, height = (
            np.maximum.reduceat(self._points[axis], starts) - np.minimum.reduceat(self._points[axis], starts)
            for axis in "xy"
        )
        return (width / TICKS_PER_METRE) * (height / TICKS_PER_METRE)

    @property
    def eigenvalues(self) -> np.ndarray:
        """The descending eigenvalues of the covariance of x, y and height, with shape (3, cell)."""
        return self._principal_axes[0]

    @property
    def horizontality(self) -> np.ndarray:
        """NaN where the smallest eigenvalue is not unique, as for collinear points."""
        (largest, medium, smallest), vertical_component = self._principal_axes
        return np.where(medium - smallest > largest * ROUNDING_TOLERANCE, vertical_component, np.nan)

    @cached_property
    def _principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues, and the vertical component of the last eigenvector. NaN with fewer than three points."""
        axes = compute_principal_axes(self._points["x"], self._points["y"], self._points["z"], self._starts)
        return np.where(axes[:3] <= axes[0] * ROUNDING_TOLERANCE, 0, axes[:3]), axes[3]

    @cached_property
    def _ground_and_interior_counts(self) -> tuple[np.ndarray, np.ndarray]:
        ground_count = self.z.count_up_to(0)
        return ground_count, self.z.count_below(self.z.max) - ground_count

    def _compute_echo_ratios(self) -> np.ndarray:
        mask = np.zeros(len(self._buffered_points["z"]), bool)
        mask[self._order] = self._points["return_number"] == 1
        return compute_echo_ratios(self._buffered_points, mask, self.settings.echo_radius)[self._order]

    def _select_heights(self, mask: np.ndarray) -> Distribution:
        return Distribution(np.where(mask, self._points["z"], np.nan), self._starts)

    def _compute_percent_of_total(self, field: str, keys: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return the percentage of the sum of `field` from points whose `keys` are at most their cell's limit."""
        if field not in self._summands:
            values = self._points[field]
            self._summands[field] = np.where(np.isnan(values), 0, values).astype(np.float64)
        sums = np.empty(len(limits))
        sum_up_to(self._summands[field], keys, self._starts, limits, sums)
        return 100 * sums / self.get_distribution(field).total
