"""Local terrain indices: slope, aspect and the topographic position index."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d

from quadrat.core.errors import FeatureError, LimitError
from quadrat.core.limits import MAX_TPI_RADIUS_PIXELS, MAX_WINDOW
from quadrat.features.terrain.ground_sample_distance import Floats, GroundSampleDistance
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel

BandArrays = dict[str, NDArray[np.floating]]
"""Bands by name."""

DEFAULT_TPI_METRES = 100.0
STEPS_PER_METRE = 2**24
"""Heights are summed in fixed point, so that a sum does not depend on its tile's origin."""


class ElevationPatch(NamedTuple):
    """A window and its heights, padded by `halo`."""

    window: Window
    halo: int
    padded: NDArray[np.floating]
    gsd: GroundSampleDistance

    def get_heights(self, halo: int = 0) -> NDArray[np.floating]:
        return self.padded[self.window.pad(halo).get_slices_in(self.window.pad(self.halo))]

    def compute_gradient(self) -> tuple[Floats, Floats]:
        """Return the gradient along the row axis and the column axis, in metres per metre."""
        heights = self.get_heights(1).astype(np.float64)
        pixel_heights, pixel_widths = self.gsd.get_pixel_sizes(self.window)
        middle = heights[1:-1, 1:-1]
        return (
            _compute_central_difference(heights[:-2, 1:-1], middle, heights[2:, 1:-1]) / pixel_heights,
            _compute_central_difference(heights[1:-1, :-2], middle, heights[1:-1, 2:]) / pixel_widths,
        )

    def compute_slope_tangent(self) -> Floats:
        down, across = self.compute_gradient()
        return np.sqrt(down**2 + across**2)


def _compute_central_difference(before: Floats, middle: Floats, after: Floats) -> Floats:
    """Return the central difference: one-sided beside one missing pixel, and 0 between two."""
    difference = (after - before) / 2
    gaps = np.nonzero(np.isnan(difference) | np.isnan(middle))
    one_sided = np.fmax(middle[gaps] - before[gaps], after[gaps] - middle[gaps])
    difference[gaps] = np.where(np.isnan(one_sided), 0 * middle[gaps], one_sided)
    return difference


def compute_local_mean(values: NDArray[np.floating], weights: Floats) -> Floats:
    """Compute the mean of the valid values around each pixel with separable `weights`, or NaN if there are none."""

    def compute_weighted_sum(array: np.ndarray) -> Floats:
        return correlate1d(correlate1d(array, weights, 1, np.float64, "constant"), weights, 0, np.float64, "constant")

    valid = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return compute_weighted_sum(np.where(valid, values, 0)) / compute_weighted_sum(valid.view(np.uint8))


def compute_slope(patch: ElevationPatch) -> BandArrays:
    return {"slope": np.degrees(np.arctan(patch.compute_slope_tangent()))}


def compute_aspect(patch: ElevationPatch) -> BandArrays:
    (down, across), gsd = patch.compute_gradient(), patch.gsd
    east, north = (down * gsd.down[axis] + across * gsd.across[axis] for axis in (0, 1))
    # Rounding can give 360, which wraps to 0.
    bearing = (np.degrees(np.arctan2(east, north)) + 180).astype(np.float32) % 360
    return {"aspect": np.where((down == 0) & (across == 0), np.nan, bearing)}


@dataclass(frozen=True)
class TopographicPosition:
    """A pixel's height above the mean of a circle around it."""

    radius: float
    pixel_size: tuple[float, float]

    @classmethod
    def from_radius(cls, radius: float | None, gsd: GroundSampleDistance) -> TopographicPosition:
        finer, coarser = sorted(gsd.pixel_size)
        radius = radius or max(min(DEFAULT_TPI_METRES, MAX_WINDOW // 2 * finer), coarser)
        if radius < finer:
            raise FeatureError(f"tpi_radius is {radius:g} m, which is less than a pixel. Use at least {coarser:g}.")
        if radius > MAX_TPI_RADIUS_PIXELS * finer:
            raise LimitError(
                f"tpi_radius is {radius:g} m, or {radius / finer:,.0f} pixels, and the limit is "
                f"{MAX_TPI_RADIUS_PIXELS:,} pixels. Use a smaller radius, or a coarser grid."
            )
        return cls(radius, gsd.pixel_size)

    @property
    def halo(self) -> int:
        return int(self._inclusive_radius / min(self.pixel_size))

    @property
    def _inclusive_radius(self) -> float:
        """The radius with a tolerance, so that a pixel exactly on the circle is included despite rounding."""
        return self.radius * (1 + 1e-6)

    def __call__(self, patch: ElevationPatch) -> BandArrays:
        heights = patch.get_heights(self.halo).astype(np.float64)
        valid = ~np.isnan(heights)
        steps = np.rint(np.where(valid, heights, 0) * STEPS_PER_METRE)
        centre = steps[patch.window.get_slices_in(patch.window.pad(self.halo))]
        with np.errstate(invalid="ignore"):
            return {"tpi": (centre - self._compute_disk_sums(steps) / self._compute_disk_sums(valid)) / STEPS_PER_METRE}

    def _compute_disk_sums(self, values: np.ndarray) -> NDArray[np.int64]:
        rows = int(self._inclusive_radius / self.pixel_size[0])
        offsets = np.arange(-rows, rows + 1) * self.pixel_size[0]
        half_widths = (np.sqrt(self._inclusive_radius**2 - offsets**2) / self.pixel_size[1]).astype(np.int64)
        cumulative_sums = np.pad(values.astype(np.int64), ((0, 0), (1, 0))).cumsum(axis=1)
        sums = np.zeros(np.subtract(values.shape, 2 * self.halo), np.int64)
        _add_chords(cumulative_sums[self.halo - rows :], half_widths, self.halo, sums)
        return sums


@kernel
def _add_chords(
    cumulative_sums: NDArray[np.int64], half_widths: NDArray[np.int64], halo: int, sums: NDArray[np.int64]
) -> None:
    for row in range(len(sums)):
        row_sums = sums[row]
        for chord in range(len(half_widths)):
            ends = cumulative_sums[row + chord, halo + half_widths[chord] + 1 :]
            starts = cumulative_sums[row + chord, halo - half_widths[chord] :]
            for col in range(len(row_sums)):
                row_sums[col] += ends[col] - starts[col]
