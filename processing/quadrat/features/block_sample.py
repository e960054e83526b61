"""The pixel sample for fitted state: all of a small scene, or a seeded sample of the blocks that contain data.

Blocks are anchored to the grid and batched by a fixed rule, so a fit depends on neither tile size nor worker count.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from quadrat.execution.runner import Runner
from quadrat.raster.grid import Window
from quadrat.raster.layer import Layer, Pixels, choose_tile_size

BLOCK_SIZE = 128
SAMPLE_PIXELS = 2**20
CHUNK_PIXELS = 2**17
SEED = 0


class SampleBlock(NamedTuple):
    pixels: Pixels
    interior_slices: tuple[slice, slice]
    """The rows and columns that belong to the sample. The rest is the halo, clipped to the grid."""


def measure_sample[Result](
    step_name: str,
    layer: Layer,
    measure: Callable[[Iterator[SampleBlock]], Result],
    runner: Runner,
    *,
    halo: int = 0,
    pixels: int = SAMPLE_PIXELS,
    max_read_width: int = BLOCK_SIZE,
) -> list[Result]:
    """Apply `measure` to each chunk of the sample, a sequence of blocks padded by `halo`, in a fixed order.

    Horizontally adjacent blocks are read together, up to `max_read_width` columns.
    """
    results: list[Result] = []
    valid_count = 0
    # A footprint can include many missing pixels (clouds, a diagonal flight line), so sample until half are valid.
    for batch in _batch_by_area(_iter_shuffled_blocks(layer), pixels):
        chunks = list(_batch_by_area(_merge_adjacent_blocks(sorted(batch), max_read_width), CHUNK_PIXELS))
        for count, result in runner.map(step_name, partial(_measure_chunk, layer, measure, halo), chunks):
            valid_count += count
            results.append(result)
        if 2 * valid_count >= pixels:
            break
    return results


def sample_values(step_name: str, layer: Layer, runner: Runner, *, pixels: int = SAMPLE_PIXELS) -> Iterator[np.ndarray]:
    """Yield the sample's finite values of each band, in ascending order."""
    chunks = measure_sample(
        step_name,
        layer,
        _collect_valid_pixels,
        runner,
        pixels=pixels,
        max_read_width=choose_tile_size([layer.request_all_bands()]),
    )
    for band in range(len(layer.bands)):
        values = np.concatenate([np.empty(0, np.float32), *(block[band] for chunk in chunks for block in chunk)])
        values.sort()
        yield values[values.searchsorted(np.float32(-np.inf), "right") : values.searchsorted(np.float32(np.inf))]


def compute_sorted_percentile(sorted_values: np.ndarray, percent: float) -> float:
    """Compute numpy's linear percentile of `sorted_values`, without partitioning them again."""
    below, fraction = divmod((len(sorted_values) - 1) * percent / 100, 1)
    low, high = sorted_values[int(below)].item(), sorted_values[min(int(below) + 1, len(sorted_values) - 1)].item()
    return low + (high - low) * fraction


def _iter_shuffled_blocks(layer: Layer) -> Iterator[Window]:
    """Yield blocks clipped to the footprint, so that a small plot is counted and read at its true size."""
    blocks = layer.list_tiles(BLOCK_SIZE)
    for index in np.random.default_rng(SEED).permutation(len(blocks)):
        block = blocks[index]
        if layer.footprint is None:
            yield block
        elif not (clipped := shapely.clip_by_rect(layer.footprint, *block.box.bounds)).is_empty:
            yield Window.from_bounds(clipped.bounds).intersect(block)


def _merge_adjacent_blocks(blocks: Sequence[Window], max_width: int) -> list[Window]:
    merged = list(blocks[:1])
    for block in blocks[1:]:
        row, col, height, width = merged[-1]
        if (block.row, block.col, block.height) == (row, col + width, height) and width + block.width <= max_width:
            merged[-1] = Window(row, col, height, width + block.width)
        else:
            merged.append(block)
    return merged


def _batch_by_area(blocks: Iterable[Window], pixels: int) -> Iterator[list[Window]]:
    """Yield batches of blocks with an area of at least `pixels`. The last may be smaller."""
    batch, area = [], 0
    for block in blocks:
        batch.append(block)
        area += block.height * block.width
        if area >= pixels:
            yield batch
            batch, area = [], 0
    if batch:
        yield batch


def _measure_chunk[Result](
    layer: Layer, measure: Callable[[Iterator[SampleBlock]], Result], halo: int, blocks: Sequence[Window]
) -> tuple[int, Result]:
    valid_counts = []

    def read() -> Iterator[SampleBlock]:
        for block in blocks:
            padded = block.pad(halo).intersect(Window.from_grid(layer.grid))
            pixels, interior = layer.read(padded), block.get_slices_in(padded)
            valid_counts.append(np.count_nonzero(_compute_valid_mask(pixels[:, *interior])))
            yield SampleBlock(pixels, interior)

    result = measure(read())
    return int(sum(valid_counts)), result


def _compute_valid_mask(pixels: Pixels) -> np.ndarray:
    first_band_mask = np.isfinite(pixels[0])
    return first_band_mask if first_band_mask.all() else np.logical_or.reduce(np.isfinite(pixels))


def _collect_valid_pixels(blocks: Iterator[SampleBlock]) -> list[np.ndarray]:
    """Return the valid pixels of each block, with shape (band, pixel)."""
    return [
        pixels.reshape(len(pixels), -1) if (valid_mask := _compute_valid_mask(pixels)).all() else pixels[:, valid_mask]
        for pixels, _ in blocks
    ]
