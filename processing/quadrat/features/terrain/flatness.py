"""Multiresolution valley bottom and ridge top flatness (Gallant and Dowling 2003), with SAGA's constants."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.features.terrain.ground_sample_distance import Floats
from quadrat.features.terrain.pyramid import FACTOR, PyramidLevel, compute_bounding_window
from quadrat.features.terrain.surface import BandArrays, ElevationPatch, compute_local_mean
from quadrat.raster.grid import Window

LOWNESS, UPNESS = 0.40, 0.35
FIRST_RADIUS, RADIUS = 3, 6
FILLED_RINGS = 3
"""The distance in cells over which missing cells are filled: the spline's support around a valid pixel."""


def count_flatness_levels(grid: GeoBox) -> int:
    """Return the number of pyramid levels at which one cell spans the grid's diagonal."""
    return 1 + math.ceil(math.log(max(math.hypot(grid.height - 1, grid.width - 1), 1), FACTOR))


@dataclass(frozen=True)
class Flatness:
    levels: Sequence[PyramidLevel]
    flat_slope: float
    names: Sequence[str]

    def __call__(self, patch: ElevationPatch) -> BandArrays:
        indices: BandArrays = {}
        combined_flatness = np.ones(patch.window.shape)
        for step, (slope, lower_fraction) in enumerate(self._iter_scales(patch.window), 1):
            combined_flatness *= _compute_membership(slope, self.flat_slope / 2 ** (step - 1), 4)
            for name in self.names:
                position_membership = (
                    _compute_membership(lower_fraction, LOWNESS, 3)
                    if name == "mrvbf"
                    else _compute_membership(1 - lower_fraction, UPNESS, 3)
                )
                flatness = 1 - _compute_membership(combined_flatness * position_membership, 0.3, 4)
                if step == 1:
                    indices[name] = flatness
                else:
                    weight = 1 - _compute_membership(flatness, 0.4, math.log((step - 0.5) / 0.1) / math.log(1.5))
                    indices[name] += weight * (step - 1 + flatness - indices[name])
        return indices

    def _iter_scales(self, window: Window) -> Iterator[tuple[Floats, Floats]]:
        """Yield each scale's slope in percent and fraction of lower cells, at the pixels of `window`."""
        finest = self.levels[0]
        slope = _interpolate_measure(_compute_slope_percent, finest, window)
        for radius in (FIRST_RADIUS, RADIUS):
            yield slope, _interpolate_measure(partial(_compute_lower_fraction, radius), finest, window)
        for finer, level in zip(self.levels, self.levels[1:], strict=False):
            yield (
                _interpolate_measure(_compute_smoothed_slope_percent, finer, window),
                _interpolate_measure(partial(_compute_lower_fraction, RADIUS), level, window),
            )


def _compute_membership(values: Floats, threshold: float, shape: float) -> Floats:
    """Return a fuzzy membership: 1 far below `threshold`, 0.5 at it, and 0 far above."""
    return 1 / (1 + np.abs(values / threshold) ** shape)


def _compute_slope_percent(level: PyramidLevel, cells: Window) -> Floats:
    return 100 * level.read_patch(cells, 1).compute_slope_tangent()


def _compute_smoothed_slope_percent(level: PyramidLevel, cells: Window) -> Floats:
    return 100 * ElevationPatch(cells, 1, level.read_smoothed(cells.pad(1)), level.gsd).compute_slope_tangent()


def _compute_lower_fraction(radius: int, level: PyramidLevel, cells: Window) -> Floats:
    """Return the fraction of the other valid cells nearer than `radius` that are lower than each cell."""
    patch = level.read_patch(cells, radius)
    centre, valid = patch.get_heights(), ~np.isnan(patch.padded)
    lower_count, valid_count = np.zeros((2, *cells.shape), np.uint8)
    for row, col in np.ndindex(2 * radius, 2 * radius):
        if 0 < math.hypot(row - radius, col - radius) < radius:
            shifted = slice(row, row + cells.height), slice(col, col + cells.width)
            lower_count += (patch.padded[shifted] < centre).view(np.uint8)
            valid_count += valid[shifted].view(np.uint8)
    return np.where(np.isnan(centre), np.nan, lower_count / np.maximum(valid_count, 1))


def _interpolate_measure(
    measure: Callable[[PyramidLevel, Window], Floats], level: PyramidLevel, window: Window
) -> Floats:
    """Interpolate `measure` from the cells of `level` to the pixels of `window` with a cubic B-spline."""
    (rows, row_remainders), (cols, col_remainders) = (
        np.divmod(offsets, level.scale) for offsets in level.compute_pixel_offsets(window)
    )
    cells = compute_bounding_window(rows, cols).pad(2 + FILLED_RINGS)
    values = measure(level, cells)
    for _ in range(FILLED_RINGS):
        if (gaps := np.isnan(values)).any():
            values = np.where(gaps, compute_local_mean(values, np.ones(3)), values)
    interpolated_cols = _evaluate_spline(values.T, cols - cells.col, col_remainders / level.scale).T
    return _evaluate_spline(np.ascontiguousarray(interpolated_cols), rows - cells.row, row_remainders / level.scale)


def _evaluate_spline(values: Floats, rows: np.ndarray, fractions: Floats) -> Floats:
    """Evaluate the spline at `rows` + `fractions`, with `fractions` from 0 to 1."""
    weights = (
        (1 - fractions) ** 3,
        4 - 3 * fractions**2 * (2 - fractions),
        4 - 3 * (1 - fractions) ** 2 * (1 + fractions),
        fractions**3,
    )
    total = np.zeros((len(rows), values.shape[1]))
    for offset, weight in enumerate(weights, -1):
        total += values[rows + offset] * (weight[:, None] / 6)
    return total
