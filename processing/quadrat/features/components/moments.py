"""The covariance of a layer's bands and of their noise, accumulated by block in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.features.block_sample import SampleBlock, measure_sample
from quadrat.raster.kernels import allocate_aligned_zeros, inline_kernel, kernel, reordering_kernel
from quadrat.raster.layer import Layer

FloatQuadruple = tuple[float, float, float, float]

PIXEL_BATCH_SIZE = 384
# x - (a + b) / 2 has this many times the variance of white noise.
NOISE_GAIN = 1.5


@dataclass
class Moments:
    count: int
    mean: np.ndarray
    scatter: np.ndarray
    """The sum of products about the mean, which avoids cancellation when the mean is large."""

    @classmethod
    def create_empty(cls, band_count: int) -> Moments:
        return cls(0, np.zeros(band_count), np.zeros((band_count, band_count)))

    @property
    def covariance(self) -> np.ndarray:
        return self.scatter / (self.count - 1)

    def merge(self, other: Moments) -> None:
        if other.count:
            fraction, shift = other.count / (self.count + other.count), other.mean - self.mean
            self.scatter += other.scatter
            self.scatter += np.outer(shift * (self.count * fraction), shift)
            self.mean += shift * fraction
            self.count += other.count


def compute_sample_moments(
    step_name: str, layer: Layer, runner: Runner, *, with_noise: bool
) -> tuple[Moments, Moments]:
    """Return the moments of the pixels and, if `with_noise`, of their noise.

    Noise is a pixel's difference from the mean of its neighbours to the right and above.
    """
    signal, noise = Moments.create_empty(len(layer.bands)), Moments.create_empty(len(layer.bands))
    for chunk_signal, chunk_noise in measure_sample(
        step_name, layer, partial(_accumulate_moments, len(layer.bands), with_noise), runner, halo=int(with_noise)
    ):
        signal.merge(chunk_signal)
        noise.merge(chunk_noise)
    noise.scatter /= NOISE_GAIN
    return signal, noise


def count_valid_sample_pixels(step_name: str, layer: Layer, runner: Runner) -> np.ndarray:
    """Count the sample's finite pixels in each band."""
    return sum(measure_sample(step_name, layer, _count_finite, runner), np.zeros(len(layer.bands), int))


def _accumulate_moments(band_count: int, with_noise: bool, blocks: Iterator[SampleBlock]) -> tuple[Moments, Moments]:
    signal, noise = Moments.create_empty(band_count), Moments.create_empty(band_count)
    chunk = allocate_aligned_zeros((band_count + 4) // 4 * 4, PIXEL_BATCH_SIZE, np.float64)
    for block, interior in blocks:
        values, width = np.array(block, order="C").reshape(band_count, -1), block.shape[2]
        is_complete = np.isfinite(values).all(axis=0).reshape(-1, width)
        is_sampled = np.zeros_like(is_complete)
        is_sampled[interior] = is_complete[interior]
        # Summing about one pixel's values avoids cancellation, and gives exactly 0 for a constant band.
        signal.merge(
            _compute_block_moments(values, is_sampled, values[:, is_sampled.argmax()].astype(np.float64), 0, chunk)
        )
        if with_noise:
            has_neighbours = np.zeros_like(is_sampled)
            has_neighbours[1:, :-1] = is_sampled[1:, :-1] & is_complete[1:, 1:] & is_complete[:-1, :-1]
            noise.merge(_compute_block_moments(values, has_neighbours, np.zeros(band_count), width, chunk))
    return signal, noise


def _compute_block_moments(
    values: np.ndarray, mask: np.ndarray, origin: np.ndarray, width: int, chunk: np.ndarray
) -> Moments:
    """Compute moments of the pixels in `mask`, or of their noise if `width`, the block's width, is not 0."""
    band_count, mask, products = len(values), mask.ravel(), np.zeros((len(chunk), len(chunk)))
    indices = np.flatnonzero(mask)
    if not len(indices):
        return Moments.create_empty(band_count)
    _add_block(values, mask, indices[0], indices[-1] + 1, width, origin, chunk, products)
    # The chunk's last row is the mask, so its products are the pixel count and the band sums.
    count, sums, lower = products[-1, -1], products[-1, :band_count], np.tril(products[:band_count, :band_count])
    return Moments(int(count), origin + sums / count, lower + np.tril(lower, -1).T - np.outer(sums, sums / count))


def _count_finite(blocks: Iterator[SampleBlock]) -> np.ndarray:
    return np.sum([np.isfinite(block).sum(axis=(1, 2)) for block, _ in blocks], axis=0)


@kernel
def _add_block(
    values: np.ndarray,
    mask: np.ndarray,
    first: int,
    stop: int,
    width: int,
    origin: np.ndarray,
    chunk: np.ndarray,
    products: np.ndarray,
) -> None:
    mask_row = len(chunk) - 1
    for start in range(first, stop, PIXEL_BATCH_SIZE):
        # Unsigned indices skip the check for negative indices, which would prevent vectorisation.
        current, right, above = np.uint64(start), np.uint64(start + 1), np.uint64(start - width)
        size = np.uint64(min(PIXEL_BATCH_SIZE, stop - start))
        if size < PIXEL_BATCH_SIZE:
            chunk[:] = 0.0
        for pixel in range(size):
            chunk[mask_row, pixel] = mask[current + pixel]
        for band in range(len(values)):
            centre = origin[band]
            if width:
                for pixel in range(size):
                    neighbour_mean = (np.float64(values[band, right + pixel]) + values[band, above + pixel]) / 2
                    value = values[band, current + pixel] - neighbour_mean
                    chunk[band, pixel] = value if chunk[mask_row, pixel] else 0.0
            else:
                for pixel in range(size):
                    value = values[band, current + pixel] - centre
                    chunk[band, pixel] = value if chunk[mask_row, pixel] else 0.0
        _add_products(chunk, products)


@reordering_kernel
def _add_products(chunk: np.ndarray, products: np.ndarray) -> None:
    """Add chunk @ chunk.T to the lower triangle, four rows by four in registers.

    numpy's own product takes twice as long where its library does not use the processor's widest vectors.
    """
    for i in range(0, len(chunk), 4):
        for j in range(0, i + 1, 4):
            a = b = c = d = (0.0, 0.0, 0.0, 0.0)
            for pixel in range(chunk.shape[1]):
                others = chunk[j, pixel], chunk[j + 1, pixel], chunk[j + 2, pixel], chunk[j + 3, pixel]
                a, b = _multiply_add(a, chunk[i, pixel], others), _multiply_add(b, chunk[i + 1, pixel], others)
                c, d = _multiply_add(c, chunk[i + 2, pixel], others), _multiply_add(d, chunk[i + 3, pixel], others)
            for k in range(4):
                products[i, j + k] += a[k]
                products[i + 1, j + k] += b[k]
                products[i + 2, j + k] += c[k]
                products[i + 3, j + k] += d[k]


@inline_kernel
def _multiply_add(sums: FloatQuadruple, factor: float, values: FloatQuadruple) -> FloatQuadruple:
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )
