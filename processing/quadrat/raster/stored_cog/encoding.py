"""GDAL's part of a stored COG: the compressed blocks of a segment, and the TIFF tags of the header."""

import io
from typing import NamedTuple

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.io import DatasetWriter, MemoryFile
from tifffile import TiffFile

from quadrat.raster.cog import get_compression_options, write_raster_metadata
from quadrat.raster.grid import Window
from quadrat.raster.stored_cog.spec import RasterSpec


class TiffTag(NamedTuple):
    field_type: int
    value_count: int
    content: bytes
    """Little-endian."""


def encode_segment(spec: RasterSpec, pixels: np.ndarray) -> bytes:
    """Return a COG of `pixels` without overviews. It ends with its blocks, as they appear in the complete file."""
    band_count, height, width = pixels.shape
    profile = {"count": band_count, "height": height, "width": width, "dtype": spec.dtype, "nodata": spec.nodata}
    with rasterio.open("", "w+", driver="MEM", transform=spec.grid.transform, **profile) as dataset:
        dataset.write(pixels)
        return _copy_to_cog(spec, dataset, overviews="none", sparse_ok=spec.is_sparse)


def decode_segment(content: bytes, window: Window) -> np.ndarray:
    with MemoryFile(content) as memory, memory.open() as dataset:
        return dataset.read(window=window.slices)


def read_block_sizes(content: bytes) -> tuple[int, ...]:
    """Return the compressed size of each block of a segment, which is 0 for an omitted block."""
    with TiffFile(io.BytesIO(content)) as tiff:
        return tuple(tiff.pages.first.databytecounts)


def create_tiff_tags(spec: RasterSpec, overview_resampling: str) -> dict[int, TiffTag]:
    """Return, by tag code, the tags that GDAL writes for a 2 x 2 px COG with the metadata and encoding of `spec`."""
    profile = {"count": len(spec.bands), "height": 2, "width": 2, "dtype": spec.dtype, "nodata": spec.nodata}
    georeference = {"crs": spec.grid.crs.to_wkt(), "transform": spec.grid.transform}
    with MemoryFile() as memory, memory.open(driver="GTiff", alpha="unspecified", **profile, **georeference) as dataset:
        write_raster_metadata(dataset, spec.bands, spec.palette, spec.tags)
        if spec.write_metadata:
            spec.write_metadata(dataset)
        if spec.zoom_level is not None:
            dataset.update_tags(ns="TILING_SCHEME", NAME="GOOGLEMAPSCOMPATIBLE", ZOOM_LEVEL=spec.zoom_level)
        content = _copy_to_cog(
            spec,
            dataset,
            overview_count=min(len(spec.level_shapes) - 1, 1),
            overview_resampling=overview_resampling,
            copy_src_mdd="auto" if spec.zoom_level is None else "yes",
        )
    with TiffFile(io.BytesIO(content)) as tiff:
        return {
            tag.code: TiffTag(tag.dtype, tag.count, content[tag.valueoffset : tag.valueoffset + tag.valuebytecount])
            for tag in tiff.pages.first.tags.values()
        }


def _copy_to_cog(spec: RasterSpec, dataset: DatasetWriter, **options: object) -> bytes:
    compression = get_compression_options(spec.dtype, bool(spec.palette), spec.with_overviews)
    with MemoryFile() as memory:
        # Unlike closing a dataset, this releases the GIL while it compresses.
        rasterio.shutil.copy(dataset, memory.name, driver="COG", blocksize=spec.block_size, **compression, **options)
        return bytes(memory.getbuffer())
