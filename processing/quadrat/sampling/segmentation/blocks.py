"""Segmentation block by block, in three passes, so that no segment ends at the border of a block.

A pass merges the pixels that no earlier pass has assigned, and leaves the regions that touch a block's border to the
next, whose blocks are shifted by a third of their size. A region spans at most a sixth of a block, so the pixels that
are left after two passes lie near the crossings of their borders, and touch no border of the third.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer
from quadrat.sampling.segmentation.fitting import SegmentationModel
from quadrat.sampling.segmentation.merging import SparsePixels, compute_max_extent, merge_pixels
from quadrat.sampling.segmentation.segments import PASS_COUNT, SegmentBlock, Segments

EXTENTS_PER_BLOCK = 2 * PASS_COUNT


def segment_layer(layer: Layer, model: SegmentationModel, workspace: Workspace) -> Segments:
    """Segment the pixels of `layer` that have a value in any band, once, into the store."""
    segments = Segments(
        name=layer.name,
        bands=(Band("block"), Band("segment")),
        grid=layer.grid,
        key=compute_digest("segments", layer.key, model),
        footprint=layer.footprint,
        store=workspace.store,
        block_size=EXTENTS_PER_BLOCK * compute_max_extent(model.mean_pixels),
        counts={},
    )
    index = workspace.store.get_or_compute_json(
        f"segments/{segments.key}/index.json", partial(_run_passes, layer, model, segments, workspace)
    )
    counts = {SegmentBlock(pass_index, Window(*window)): count for (pass_index, window), count in index}
    return replace(segments, counts=counts)


def _run_passes(
    layer: Layer, model: SegmentationModel, segments: Segments, workspace: Workspace
) -> list[tuple[SegmentBlock, int]]:
    """Return the blocks that have segments, with their counts."""
    counts: list[tuple[SegmentBlock, int]] = []
    jobs: dict[SegmentBlock, list[SegmentBlock]] = {
        SegmentBlock(0, window): [] for window in layer.list_tiles(segments.block_size)
    }
    for pass_index in range(PASS_COUNT):
        results = workspace.runner.map(
            f"Segment, pass {pass_index + 1}", partial(_get_or_segment_block, layer, model, segments), [*jobs.items()]
        )
        blocks, jobs = list(jobs), {}
        for block, (segment_count, remaining_count) in zip(blocks, results, strict=True):
            counts += [(block, segment_count)] if segment_count else []
            for next_block in segments.list_blocks(pass_index + 1, block.window) if remaining_count else ():
                jobs.setdefault(next_block, []).append(block)
    return counts


def _get_or_segment_block(
    layer: Layer, model: SegmentationModel, segments: Segments, job: tuple[SegmentBlock, list[SegmentBlock]]
) -> list[int]:
    path = segments.get_path(job[0], "counts")
    arrays = segments.store.get_or_compute_arrays(path, partial(_segment_block, layer, model, segments, *job))
    return arrays["counts"].tolist()


def _segment_block(
    layer: Layer,
    model: SegmentationModel,
    segments: Segments,
    block: SegmentBlock,
    input_blocks: Collection[SegmentBlock],
) -> dict[str, np.ndarray]:
    """Store a block's segments and its remaining pixels, and return the counts of both."""
    window, store = block.window, segments.store
    if block.pass_index:
        parts = [SparsePixels(**store.read_arrays(segments.get_path(other, "remaining"))) for other in input_blocks]
        pixels = SparsePixels.concatenate([part.select(_find_inside(part, window)) for part in parts])
    else:
        pixels = model.projection.read_pixels(layer, window)
    regions = merge_pixels(pixels, window, model.mean_pixels, model.threshold).regions

    # The grid's own border cuts nothing.
    top, left = (0 if start == 0 else start + 1 for start in (window.row, window.col))
    bottom, right = (
        stop if stop == size else stop - 1
        for stop, size in zip((window.row + window.height, window.col + window.width), layer.grid.shape, strict=True)
    )
    interior = Window(top, left, bottom - top, right - left)
    is_segment = regions == np.arange(len(regions))
    is_segment[regions[~_find_inside(pixels, interior)]] = False
    is_assigned = is_segment[regions]
    labels = np.full(window.shape, -1, np.int32)
    labels[pixels.row - window.row, pixels.col - window.col] = np.where(
        is_assigned, is_segment.cumsum()[regions] - 1, -1
    )
    store.write_arrays(segments.get_path(block, "spans"), {"spans": _encode_spans(labels, window)})
    store.write_arrays(segments.get_path(block, "remaining"), pixels.select(~is_assigned)._asdict())
    return {"counts": np.array([np.count_nonzero(is_segment), np.count_nonzero(~is_assigned)])}


def _find_inside(pixels: SparsePixels, window: Window) -> NDArray[np.bool_]:
    row, col = pixels.row - window.row, pixels.col - window.col
    return (row >= 0) & (row < window.height) & (col >= 0) & (col < window.width)


def _encode_spans(labels: NDArray[np.int32], window: Window) -> NDArray[np.int32]:
    """Return the label, row, column and length of each run of `labels` that is not -1, ordered by label."""
    starts = np.flatnonzero(np.diff(labels, axis=1, prepend=np.int32(-2)))
    row, col = np.divmod(starts, window.width)
    spans = np.array([labels.ravel()[starts], row + window.row, col + window.col, np.diff(starts, append=labels.size)])
    spans = spans[:, spans[0] >= 0]
    return spans[:, np.argsort(spans[0], kind="stable")].astype(np.int32)
