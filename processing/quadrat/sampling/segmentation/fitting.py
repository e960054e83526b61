"""Fitting of the band projection and of the merge threshold, on a seeded sample of blocks."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.core.errors import LimitError, RecipeError, SourceError
from quadrat.core.limits import MAX_SEGMENT_PIXELS
from quadrat.execution.runner import Runner
from quadrat.features.block_sample import SampleBlock, measure_sample
from quadrat.raster.grid import Window
from quadrat.raster.layer import Layer
from quadrat.raster.pixel_area import compute_pixel_square_metres
from quadrat.sampling.segmentation.inputs import BandProjection
from quadrat.sampling.segmentation.merging import compute_max_extent, merge_pixels
from quadrat.storage.store import Arrays

DEFAULT_SEGMENT_PIXELS = 50
MIN_SEGMENT_PIXELS = 2
MAX_COMPONENTS = 16
WHITENING_EXPONENT = 0.35
"""Between 0 and 0.5, which would equalize the components. It keeps brightness from outweighing color."""
MIN_VARIANCE_RATIO = 0.01
CLIP_PERCENTILES = (0.1, 99.9)
PROJECTION_SAMPLE_PIXELS = 2**18
PROJECTION_SAMPLE_STEP = 4
THRESHOLD_SAMPLE_BLOCKS = 8
SEED = 0


class SegmentationModel(NamedTuple):
    projection: BandProjection
    mean_pixels: float
    threshold: float
    """The increase in the components' sum of squares at which regions stop merging."""

    def to_arrays(self) -> Arrays:
        return self.projection._asdict() | {"limits": np.array([self.mean_pixels, self.threshold])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> SegmentationModel:
        return cls(BandProjection._make(arrays[name] for name in BandProjection._fields), *arrays["limits"].tolist())


def resolve_segment_pixels(size: float | None, grid: GeoBox) -> float:
    """Convert `objects.size`, in square metres, to pixels of `grid`. Raise if segments cannot have that size."""
    if size is None:
        return DEFAULT_SEGMENT_PIXELS
    pixel_area = compute_pixel_square_metres(grid)
    if size < MIN_SEGMENT_PIXELS * pixel_area:
        raise RecipeError(
            f"objects.size is {size:g} square metres, but one pixel has {pixel_area:,.6g}. Give at least "
            f"{MIN_SEGMENT_PIXELS} pixels' area, such as {DEFAULT_SEGMENT_PIXELS * pixel_area:.0f}."
        )
    if size > MAX_SEGMENT_PIXELS * pixel_area:
        raise LimitError(
            f"objects.size of {size:g} square metres is {size / pixel_area:,.0f} pixels; the limit is "
            f"{MAX_SEGMENT_PIXELS:,}. Lower it, or set a coarser grid.resolution."
        )
    return size / pixel_area


def fit_segmentation(layer: Layer, mean_pixels: float, runner: Runner) -> SegmentationModel:
    """Return the model with which the sample's segments have `mean_pixels` pixels on average."""
    projection = _fit_projection(layer, runner)
    blocks = layer.list_tiles(block_size := 2 * compute_max_extent(mean_pixels))
    shuffled = [blocks[index] for index in np.random.default_rng(SEED).permutation(len(blocks))]
    samples: list[tuple[int, int, np.ndarray]] = []
    for batch in batched(shuffled, THRESHOLD_SAMPLE_BLOCKS, strict=False):
        samples += runner.map("Fit the segment size", partial(_merge_block, layer, projection, mean_pixels), batch)
        if 2 * sum(pixel_count for pixel_count, _, _ in samples) >= THRESHOLD_SAMPLE_BLOCKS * block_size**2:
            break
    pixel_counts, region_counts, costs = zip(*samples, strict=True)
    # Each prevented merge leaves one more segment.
    descending_costs = np.sort(np.concatenate([[0, math.inf], *costs]))[::-1]
    prevented_count = round(sum(pixel_counts) / mean_pixels) - sum(region_counts)
    return SegmentationModel(projection, mean_pixels, descending_costs.take(prevented_count, mode="clip").item())


def _merge_block(
    layer: Layer, projection: BandProjection, mean_pixels: float, block: Window
) -> tuple[int, int, np.ndarray]:
    """Merge without a threshold, and return the counts of pixels and regions, and the merges' costs."""
    regions, costs = merge_pixels(projection.read_pixels(layer, block), block, mean_pixels, math.inf)
    return len(regions), int(np.count_nonzero(regions == np.arange(len(regions)))), costs


def _fit_projection(layer: Layer, runner: Runner) -> BandProjection:
    """Fit the principal components of the standardized bands."""
    chunks = measure_sample("Scale the bands", layer, _subsample_pixels, runner, pixels=PROJECTION_SAMPLE_PIXELS)
    values = np.hstack([np.empty((len(layer.bands), 0), np.float32), *chunks])
    if not values.size:
        raise SourceError("objects.segment has no data inside the area and the mask. Check both, and the source.")
    bands = [band[mask] if (mask := np.isfinite(band)).any() else np.zeros(1) for band in values]
    low, high = np.array([np.percentile(band, CLIP_PERCENTILES) for band in bands], np.float32).T
    mean = np.array([band.clip(*limits).mean(dtype=float) for band, *limits in zip(bands, low, high, strict=True)])
    projection = BandProjection(low, high, mean.astype(np.float32), np.zeros((1, len(bands)), np.float32))
    centered = projection.center_values(values).astype(float)
    std = centered.std(axis=1)
    scale = np.divide(1, std, out=np.zeros(len(bands)), where=(std > 0) & (high > low))
    if not scale.any():
        return projection
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(centered * scale[:, None])))
    variances, axes = variances[-MAX_COMPONENTS:], axes[:, -MAX_COMPONENTS:]
    gains = np.maximum(variances, MIN_VARIANCE_RATIO * variances[-1]) ** -WHITENING_EXPONENT
    gains /= np.sqrt((variances * gains**2).sum())
    return projection._replace(axes=((axes * gains).T * scale).astype(np.float32))


def _subsample_pixels(blocks: Iterator[SampleBlock]) -> np.ndarray:
    """Return a regular subsample of the valid pixels, shaped (band, pixel)."""
    return np.hstack([pixels[:, np.isfinite(pixels).any(axis=0)][:, ::PROJECTION_SAMPLE_STEP] for pixels, _ in blocks])
