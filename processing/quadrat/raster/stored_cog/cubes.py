"""COGs of many bands, whose blocks are encoded here, several times as fast as by GDAL.

Overviews use the nearest pixel, so they hold unmixed spectra, and no level is decoded to compute the next.
"""

import struct
from functools import partial

import numpy as np
from isal import isal_zlib

from quadrat.execution.runner import Workspace
from quadrat.raster.cog import BLOCK_SIZE
from quadrat.raster.grid import Window
from quadrat.raster.stored_cog.compression import assemble_cog
from quadrat.raster.stored_cog.encoding import create_tiff_tags
from quadrat.raster.stored_cog.file import StoredCog
from quadrat.raster.stored_cog.spec import RasterSpec, Segment
from quadrat.storage.store import Store

DEFLATE_LEVEL = 1


def compress_cube(spec: RasterSpec, workspace: Workspace, step_name: str = "Compress the cube") -> StoredCog:
    """Return the COG of `spec`, which has no palette and is sparse only if its nodata is NaN."""
    block_sizes: dict[Segment, list[int]] = {}
    for level in range(len(spec.level_shapes)):
        # Segments that read the same source block run consecutively, so that it stays in the block cache.
        segments = sorted(spec.list_segments(level), key=lambda item: (item.window.row // BLOCK_SIZE, item.window.col))
        compress = partial(_compress_segment, spec, workspace.store)
        results = workspace.runner.map("Build overviews" if level else step_name, compress, segments)
        block_sizes.update(zip(segments, results, strict=True))
    return assemble_cog(spec, workspace.store, block_sizes, create_tiff_tags(spec, "nearest"))


def _compress_segment(spec: RasterSpec, store: Store, segment: Segment) -> list[int]:
    """Store the blocks of `segment` and its pixels of the next level. Return the compressed sizes in file order."""
    pixels, valid_mask = _read_overview(spec, store, segment) if segment.level else _read_source(spec, segment.window)
    blocks = []
    for col in range(0, segment.window.width, spec.block_size):
        block = pixels[:, col : col + spec.block_size]
        is_omitted = spec.is_sparse and np.isnan(block).all()
        blocks.append(b"" if is_omitted else _encode_block(_pad_block(block, spec.block_size)))
        if spec.has_mask:
            mask_bits = np.packbits(_pad_block(valid_mask[:, col : col + spec.block_size], spec.block_size), axis=1)
            blocks.append(isal_zlib.compress(mask_bits.tobytes(), DEFLATE_LEVEL))
    chunks = [chunk for block in blocks if block for chunk in (struct.pack("<I", len(block)), block, block[-4:])]
    store.write_chunks(spec.get_segment_path(segment), chunks, sum(map(len, chunks)))
    if segment.level + 1 < len(spec.level_shapes):
        indices = np.ix_(*_select_overview_pixels(spec, segment)[1])
        chunks = [pixels[indices].tobytes(), valid_mask[indices].tobytes()]
        store.write_chunks(_get_overview_path(spec, segment), chunks, sum(map(len, chunks)))
    return list(map(len, blocks))


def _read_source(spec: RasterSpec, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, column, band) pixels and the valid mask of `window`."""
    pixels = spec.read_pixels(window)
    valid_mask = ~np.ma.getmaskarray(pixels[0])
    return np.ma.getdata(pixels).transpose(1, 2, 0), valid_mask


def _read_overview(spec: RasterSpec, store: Store, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
    """Join the pixels and valid masks that the previous level's segments stored for `segment`."""
    window = segment.window
    pixels, valid_mask = np.empty((*window.shape, len(spec.bands)), spec.dtype), np.empty(window.shape, bool)
    for source_segment in spec.list_segments(segment.level - 1, Window(*(2 * value for value in window)).pad(2)):
        part = _select_overview_pixels(spec, source_segment)[0]
        if (overlap := window.intersect(part)).is_empty:
            continue
        content = np.frombuffer(store.read(_get_overview_path(spec, source_segment)), np.uint8)
        source, target = overlap.get_slices_in(part), overlap.get_slices_in(window)
        mask_size = part.height * part.width
        pixels[target] = content[:-mask_size].view(spec.dtype).reshape(*part.shape, -1)[source]
        valid_mask[target] = content[-mask_size:].reshape(part.shape)[source]
    return pixels, valid_mask


def _select_overview_pixels(spec: RasterSpec, segment: Segment) -> tuple[Window, list[np.ndarray]]:
    """Return the window of the next level that `segment` supplies, and its row and column indices in `segment`."""
    starts, indices = [], []
    shapes = spec.level_shapes[segment.level], spec.level_shapes[segment.level + 1]
    for span, source_size, size in zip(segment.window.slices, *shapes, strict=True):
        source_indices = (2 * np.arange(size) * source_size + size) // (2 * size)
        start, stop = np.searchsorted(source_indices, (span.start, span.stop)).tolist()
        starts.append(start)
        indices.append(source_indices[start:stop] - span.start)
    return Window(*starts, *map(len, indices)), indices


def _get_overview_path(spec: RasterSpec, segment: Segment) -> str:
    return f"{spec.get_segment_path(segment)}.overview"


def _pad_block(values: np.ndarray, block_size: int) -> np.ndarray:
    """Return a C-contiguous copy of `values`, with zeros up to `block_size` rows and columns."""
    if values.strides[-1] != values.itemsize:
        # Gathering each row's bands first keeps the transposition within the CPU cache.
        values = np.ascontiguousarray(values.swapaxes(1, 2)).swapaxes(1, 2)
    block = np.empty((block_size, block_size, *values.shape[2:]), values.dtype.newbyteorder("<"))
    height, width = values.shape[:2]
    block[:height, :width], block[height:], block[:height, width:] = values, 0, 0
    return block


def _encode_block(block: np.ndarray) -> bytes:
    """Apply TIFF predictor 2 to integers or 3 to floats, and deflate. `block` is (row, column, band)."""
    row_count, _, band_count = block.shape
    if block.dtype.kind == "f":
        # Each row becomes planes of bytes, the most significant first.
        value_bytes = block.view(np.uint8).reshape(row_count, -1, block.itemsize)
        block = np.ascontiguousarray(value_bytes.swapaxes(1, 2)[:, ::-1])
    rows = block.reshape(row_count, -1)
    differences = np.empty_like(rows)
    differences[:, :band_count] = rows[:, :band_count]
    np.subtract(rows[:, band_count:], rows[:, :-band_count], out=differences[:, band_count:])
    return isal_zlib.compress(differences.data, DEFLATE_LEVEL)
