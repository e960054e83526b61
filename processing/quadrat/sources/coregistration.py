"""Estimate and correct the misregistration between sources.

The estimator is orientation correlation (Fitch et al. 2002) with doubled angles. It is invariant to contrast
inversion, so it also works between near infrared and red, or an orthophoto and a canopy height model.
"""

import math
from typing import NamedTuple

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import Window, compute_pixel_size_metres, list_tiles
from quadrat.raster.layer import Layer

PATCH_SIZE = 128
MAX_PATCHES = 48
TARGET_PIXEL_COUNT = 12 * PATCH_SIZE**2
MIN_PIXEL_COUNT = 400
MAX_SAMPLED_BANDS = 4
MAX_SHIFT_PIXELS = 24

SMOOTHING_SIGMA = 0.8
PEAK_RADIUS = 3
MIN_RELIABLE_CONFIDENCE = 0.5


class ShiftEstimate(NamedTuple):
    east: float
    north: float
    """Metres to add to the second layer's `shift`, for it to match the first."""
    confidence: float
    """One minus the ratio of the highest sidelobe to the correlation peak, from 0 to 1."""

    @property
    def distance_metres(self) -> float:
        return math.hypot(self.east, self.north)

    @property
    def is_reliable(self) -> bool:
        return self.confidence >= MIN_RELIABLE_CONFIDENCE


def shift_grid(grid: GeoBox, shift: tuple[float, float] | None) -> GeoBox:
    """Translate `grid` by `shift`, in metres (east, north) along the axes of its CRS."""
    if not shift:
        return grid
    east, north = _compute_metres_per_unit(grid)
    return GeoBox(grid.shape, Affine.translation(shift[0] / east, shift[1] / north) * grid.transform, grid.crs)


def measure_shift(layer_a: Layer, layer_b: Layer) -> ShiftEstimate | None:
    """Estimate the subpixel translation that aligns `layer_b` with `layer_a`, from patches of their common grid.

    Return None if the patches have fewer than `MIN_PIXEL_COUNT` pixels with a gradient in both layers.
    """
    size = PATCH_SIZE + MAX_SHIFT_PIXELS * 2
    spectrum, pixel_count = np.zeros((size, size), complex), 0
    for window in sample_overlap_windows(layer_a, layer_b):
        first, second = _compute_edge_orientations(layer_a, window), _compute_edge_orientations(layer_b, window)
        spectrum += np.fft.fft2(first, (size, size)) * np.fft.fft2(second, (size, size)).conj()
        pixel_count += int(np.count_nonzero(first * second))
        if pixel_count >= TARGET_PIXEL_COUNT:
            break
    if pixel_count < MIN_PIXEL_COUNT:
        return None
    lags = np.arange(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS + 1)
    correlation = _compute_correlation(spectrum, lags, lags)
    row, col = _find_peak(correlation, lags, lags)
    sidelobes = correlation[np.hypot(lags[:, None] - row, lags - col) > PEAK_RADIUS]
    confidence = (
        1 - sidelobes.max() / correlation.max()
        if correlation.max() > 0 and max(abs(row), abs(col)) < MAX_SHIFT_PIXELS
        else 0
    )
    subpixel_lags = np.linspace(-1, 1, 101)
    row, col = _find_peak(
        _compute_correlation(spectrum, row + subpixel_lags, col + subpixel_lags),
        row + subpixel_lags,
        col + subpixel_lags,
    )
    step, (east, north) = layer_a.grid.transform, _compute_metres_per_unit(layer_a.grid)
    return ShiftEstimate(
        east=round((step.a * col + step.b * row) * east, 3) + 0,
        north=round((step.d * col + step.e * row) * north, 3) + 0,
        confidence=round(float(min(confidence, 1)), 2),
    )


def sample_overlap_windows(layer_a: Layer, layer_b: Layer) -> list[Window]:
    """Return up to `MAX_PATCHES` windows in the intersection of the footprints, in a seeded random order."""
    overlap = Window.from_grid(layer_a.grid).box
    for footprint in (layer_a.footprint, layer_b.footprint):
        overlap = overlap if footprint is None else overlap.intersection(footprint)
    # Large cells first, so that a huge grid is never listed patch by patch.
    cell_size = PATCH_SIZE * max(int(math.sqrt(overlap.area) / PATCH_SIZE / MAX_PATCHES), 1)
    cells = list_tiles(layer_a.grid, cell_size, overlap)
    patches = []
    for index in np.random.default_rng(0).permutation(len(cells))[:MAX_PATCHES]:
        if (intersection := overlap.intersection(cells[index].box)).area:
            bounds, point = Window.from_bounds(intersection.bounds), intersection.representative_point()
            patch = Window(int(point.y) - PATCH_SIZE // 2, int(point.x) - PATCH_SIZE // 2, PATCH_SIZE, PATCH_SIZE)
            patches.append(bounds if max(bounds.shape) <= PATCH_SIZE else bounds.intersect(patch))
    return patches


def _compute_edge_orientations(layer: Layer, window: Window) -> np.ndarray:
    """Return gradient orientations as complex numbers, 0 next to nodata so that a common border does not correlate."""
    from scipy.ndimage import gaussian_filter

    bands = sorted(
        {(2 * index + 1) * len(layer.bands) // (2 * MAX_SAMPLED_BANDS) for index in range(MAX_SAMPLED_BANDS)}
    )
    edges = np.zeros(window.shape, complex)
    for band in layer.read(window, bands).astype(np.float64):
        row_gradient, col_gradient = (
            gaussian_filter(band, SMOOTHING_SIGMA, order, mode="constant", cval=np.nan, radius=2)
            for order in ((1, 0), (0, 1))
        )
        gradient = np.nan_to_num(col_gradient + 1j * row_gradient, posinf=0, neginf=0)
        strength = np.abs(gradient) ** 2
        if (has_gradient := strength > 0).any():
            # Down-weight weak gradients, which are mostly noise, and limit the weight of strong ones.
            directions = gradient[has_gradient] ** 2 / (strength[has_gradient] + np.median(strength[has_gradient]))
            edges[has_gradient] += directions - directions.mean()
    return edges


def _compute_correlation(spectrum: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """Evaluate the inverse Fourier transform of `spectrum` at integer or fractional lags."""
    angular_frequencies = 2j * np.pi * np.fft.fftfreq(len(spectrum))
    return (np.exp(np.outer(rows, angular_frequencies)) @ spectrum @ np.exp(np.outer(angular_frequencies, cols))).real


def _find_peak(correlation: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> tuple[float, float]:
    row, col = np.unravel_index(correlation.argmax(), correlation.shape)
    return float(rows[row]), float(cols[col])


def _compute_metres_per_unit(grid: GeoBox) -> tuple[float, float]:
    step = math.hypot(grid.transform.a, grid.transform.d)
    x, y = grid.transform * (grid.width / 2, grid.height / 2)
    height, width = compute_pixel_size_metres(GeoBox((1, 1), Affine(step, 0, x, 0, -step, y), grid.crs))
    return width / step, height / step
