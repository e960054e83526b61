"""Downsampling from one overview level to the next, with the pixel footprints and the rules of GDAL's overviews."""

import numpy as np

from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel

MAX_TAPS = 3
"""The scale between levels is at most 2, so an overview pixel overlaps at most 3 source pixels along an axis."""


def get_source_window(window: Window, shape: tuple[int, int], source_shape: tuple[int, int]) -> Window:
    """Return the pixels of the level of `source_shape` that overlap `window` of the level of `shape`."""
    row, col = window.row * source_shape[0] // shape[0], window.col * source_shape[1] // shape[1]
    bottom = -(-(window.row + window.height) * source_shape[0] // shape[0])
    right = -(-(window.col + window.width) * source_shape[1] // shape[1])
    return Window(row, col, bottom - row, right - col)


def downsample_pixels(
    source: np.ndarray,
    window: Window,
    shape: tuple[int, int],
    source_shape: tuple[int, int],
    nodata: float | None,
    use_mode: bool,
) -> np.ndarray:
    """Return `window` of an overview from the `source` pixels of `get_source_window`. `nodata` pixels are ignored."""
    row_taps = _compute_taps(window.row, window.height, shape[0], source_shape[0])
    col_taps = _compute_taps(window.col, window.width, shape[1], source_shape[1])
    pixels, means = np.empty((len(source), *window.shape), source.dtype), np.empty(window.shape)
    for band, source_band in zip(pixels, source, strict=True):
        # One input type needs only one compilation.
        _downsample_band(
            source_band.astype(np.float32),
            *row_taps,
            *col_taps,
            float(np.nan if nodata is None else nodata),
            use_mode,
            means,
        )
        band[:] = means if source.dtype.kind == "f" else means + 0.5
    return pixels


def _compute_taps(start: int, count: int, size: int, source_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's first source index, relative to that of pixel `start`, and its MAX_TAPS overlaps."""
    # In units of 1 / size source pixels, the edges are integers.
    edges = np.arange(start, start + count + 1, dtype=np.int64)[:, None] * source_size
    indices = edges[:-1] // size + np.arange(MAX_TAPS)
    overlaps = np.minimum(edges[1:], (indices + 1) * size) - np.maximum(edges[:-1], indices * size)
    return indices[:, 0] - indices[0, 0], np.maximum(overlaps, 0).astype(np.float64)


@kernel
def _downsample_band(
    source: np.ndarray,
    first_rows: np.ndarray,
    row_weights: np.ndarray,
    first_cols: np.ndarray,
    col_weights: np.ndarray,
    nodata: float,
    use_mode: bool,
    output: np.ndarray,
) -> None:
    """Write weighted means or, with `use_mode`, the uint8 value that first reaches the highest count."""
    counts, codes = np.zeros(256, np.int64), np.zeros(MAX_TAPS * MAX_TAPS, np.int64)
    for row in range(output.shape[0]):
        for col in range(output.shape[1]):
            total, total_weight, mode, max_count, code_count = 0.0, 0.0, nodata, 0, 0
            for row_tap in range(MAX_TAPS):
                for col_tap in range(MAX_TAPS):
                    weight = row_weights[row, row_tap] * col_weights[col, col_tap]
                    if weight == 0:
                        break
                    value = source[first_rows[row] + row_tap, first_cols[col] + col_tap]
                    if value == nodata or value != value:
                        continue
                    if use_mode:
                        code = codes[code_count] = int(value)
                        code_count += 1
                        counts[code] += 1
                        if counts[code] > max_count:
                            mode, max_count = value, counts[code]
                    else:
                        total += weight * value
                        total_weight += weight
            for index in range(code_count):
                counts[codes[index]] = 0
            output[row, col] = total / total_weight if total_weight else mode
