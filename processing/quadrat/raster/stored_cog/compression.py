"""The steps that compress rasters and build their overviews on the runner's workers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import Workspace
from quadrat.raster.stored_cog.encoding import (
    TiffTag,
    create_tiff_tags,
    decode_segment,
    encode_segment,
    read_block_sizes,
)
from quadrat.raster.stored_cog.file import StoredCog, StoredSegment
from quadrat.raster.stored_cog.header import Level, build_header, compute_framed_sizes
from quadrat.raster.stored_cog.spec import RasterSpec, Segment
from quadrat.storage.store import Store

type BlockSizes = tuple[int, ...]


@use_process_settings()
def compress_rasters(
    specs: Mapping[str, RasterSpec], workspace: Workspace, step_name: str = "Compress rasters"
) -> dict[str, StoredCog]:
    """Return a COG for each of `specs`. Segments that are already in the store are reused."""
    block_sizes: dict[str, dict[Segment, BlockSizes]] = {name: {} for name in specs}
    for level in range(max((len(spec.level_shapes) for spec in specs.values()), default=0)):
        # Rasters often have one source, whose tiles then stay in the block cache between adjacent jobs.
        jobs = sorted(
            (segment, name)
            for name, spec in specs.items()
            if level < len(spec.level_shapes)
            for segment in spec.list_segments(level)
        )
        compress = partial(_compress_segment, specs, workspace.store)
        results = workspace.runner.map("Build overviews" if level else step_name, compress, jobs)
        for (segment, name), sizes in zip(jobs, results, strict=True):
            block_sizes[name][segment] = sizes
    return {
        name: assemble_cog(
            spec, workspace.store, block_sizes[name], create_tiff_tags(spec, "mode" if spec.palette else "average")
        )
        for name, spec in specs.items()
    }


def _compress_segment(specs: Mapping[str, RasterSpec], store: Store, job: tuple[Segment, str]) -> BlockSizes:
    segment, spec = job[0], specs[job[1]]
    try:
        return read_block_sizes(store.read(spec.get_segment_path(segment)))
    except FileNotFoundError:
        pass
    pixels = _compute_overview(spec, store, segment) if segment.level else spec.read_pixels(segment.window)
    store.write(spec.get_segment_path(segment), content := encode_segment(spec, pixels))
    return read_block_sizes(content)


def _compute_overview(spec: RasterSpec, store: Store, segment: Segment) -> np.ndarray:
    # Imported here, so that only the processes that run this job load the kernel.
    from quadrat.raster.stored_cog.overviews import downsample_pixels, get_source_window

    shapes = spec.level_shapes[segment.level], spec.level_shapes[segment.level - 1]
    source_window = get_source_window(segment.window, *shapes)
    source = np.empty((len(spec.bands), *source_window.shape), spec.dtype)
    for source_segment in spec.list_segments(segment.level - 1, source_window):
        overlap, (row, col, *_) = source_window.intersect(source_segment.window), source_segment.window
        source[:, *overlap.get_slices_in(source_window)] = decode_segment(
            store.read(spec.get_segment_path(source_segment)),
            overlap._replace(row=overlap.row - row, col=overlap.col - col),
        )
    return downsample_pixels(source, segment.window, *shapes, spec.nodata, use_mode=bool(spec.palette))


def assemble_cog(
    spec: RasterSpec, store: Store, block_sizes: Mapping[Segment, Sequence[int]], tags: Mapping[int, TiffTag]
) -> StoredCog:
    """With `spec.has_mask`, each block's size in `block_sizes` is followed by that of its mask block."""
    image_count = 2 if spec.has_mask else 1
    size_grids = [
        np.zeros([*(math.ceil(side / spec.block_size) for side in shape), image_count], np.int64)
        for shape in spec.level_shapes
    ]
    stored_segments = []
    for segment in sorted(block_sizes, key=lambda segment: (-segment.level, segment.window)):
        sizes = np.reshape(block_sizes[segment], (-1, image_count))
        row, col = segment.window.row // spec.block_size, segment.window.col // spec.block_size
        size_grids[segment.level][row, col : col + len(sizes)] = sizes
        if framed_size := int(compute_framed_sizes(sizes).sum()):
            level_side = max(spec.level_shapes[segment.level])
            stored_segments.append(StoredSegment(spec.get_segment_path(segment), framed_size, level_side))
    levels = [
        Level(shape, sizes.reshape(-1, image_count)) for shape, sizes in zip(spec.level_shapes, size_grids, strict=True)
    ]
    return StoredCog(store, build_header(tags, levels), stored_segments)
