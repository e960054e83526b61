"""Reading of pixel spans, through windows that cover few other pixels."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from quadrat.raster.chips import ChipGrid, create_boxes
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.raster.layer import TILE_SIZES, Layer, choose_tile_size, read_together
from quadrat.sampling.pixel_spans import Integers, PixelSpans

MAX_JOBS = 32
"""The most jobs that one read is split into, since the runner tracks each as a task."""
CELL_SIZE = TILE_SIZES[-1]
"""Scattered plots are read in windows of at most this size."""
READ_VALUES, READ_PIXELS = 32_768, 512
"""Starting one more read costs about as much as this many values, and this many more pixels of each band."""


def read_spans(layers: Sequence[Layer], spans: PixelSpans) -> np.ndarray:
    """Return the concatenated float32 values of `spans`, shaped (band, pixel). `layers` share one grid."""
    requests = [layer.request_all_bands() for layer in layers]
    values = np.empty((count_bands(layers), spans.size), np.float32)
    targets = split_by_layer(values, layers)
    support_radius, overhead = max(layer.support_radius for layer in layers), READ_PIXELS + READ_VALUES // len(values)
    reads = _plan_reads(spans, choose_tile_size(requests), support_radius, overhead)
    chip_grids = {chip_grid for layer in layers for chip_grid in layer.chip_grids}
    for part, starts in _exclude_unused_chips(reads, chip_grids):
        window = part.window
        rows, cols = part.row - window.row, part.col - window.col
        for pixels, output in zip(read_together(requests, window), targets, strict=True):
            # Numba would compile the kernel again for arrays that may be written to.
            pixels = pixels.view()
            pixels.flags.writeable = False
            _copy_spans(pixels, rows, cols, part.length, starts, output)
    return values


def count_bands(layers: Sequence[Layer]) -> int:
    return sum(len(layer.bands) for layer in layers)


def split_by_layer(per_band: np.ndarray, layers: Sequence[Layer]) -> list[np.ndarray]:
    """Return a view for each layer of `per_band`, whose first axis is the bands of all `layers`."""
    return np.split(per_band, np.cumsum([len(layer.bands) for layer in layers])[:-1])


def _plan_reads(
    spans: PixelSpans, size: int, support_radius: int, overhead: int
) -> Iterator[tuple[PixelSpans, Integers]]:
    """Yield the spans of each read and their offsets in the result: by tile, or by cell where that is cheaper."""

    def estimate_cost(window: Window) -> int:
        return overhead + (window.height + 2 * support_radius) * (window.width + 2 * support_radius)

    if not len(spans.plot):
        return
    fits_a_tile = max(spans.window.shape) <= size
    for tile, starts in [(spans, spans.starts)] if fits_a_tile else _group_with_offsets(spans, spans.starts, size):
        tile_cost = estimate_cost(tile.window)
        cells = [] if tile_cost <= 2 * (tile.size + overhead) else _group_with_offsets(tile, starts, CELL_SIZE)
        if cells and sum(estimate_cost(cell.window) for cell, _ in cells) < tile_cost:
            yield from cells
        else:
            yield tile, starts


def _exclude_unused_chips(
    reads: Iterable[tuple[PixelSpans, Integers]], chip_grids: Collection[ChipGrid]
) -> Iterator[tuple[PixelSpans, Integers]]:
    """Subdivide `reads` until each one's window needs only the chips that its spans need."""
    for spans, starts in reads:
        if all(
            chips.list_window_chips(spans.window)
            == chips.list_chips(create_boxes(spans.row, spans.col, 1, spans.length))
            for chips in chip_grids
        ):
            yield spans, starts
        else:
            parts = _group_with_offsets(spans, starts, max(spans.window.shape) // 2)
            yield from _exclude_unused_chips(parts, chip_grids)


def _group_with_offsets(spans: PixelSpans, starts: Integers, size: int) -> list[tuple[PixelSpans, Integers]]:
    # The `plot` field carries each span's offset from column to result through the split.
    parts = spans._replace(plot=starts - spans.col).group_by_block(size)
    return [(part, part.plot + part.col) for part in parts]


@kernel
def _copy_spans(
    pixels: np.ndarray, rows: Integers, cols: Integers, lengths: Integers, starts: Integers, output: np.ndarray
) -> None:
    for band in range(len(pixels)):
        for span in range(len(rows)):
            source, target = pixels[band, rows[span], cols[span] :], output[band, starts[span] :]
            for pixel in range(lengths[span]):
                target[pixel] = source[pixel]
