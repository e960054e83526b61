"""A file's raw values, read and decoded once per process in chunks aligned with its blocks."""

import math
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from rasterio import windows
from rasterio.io import DatasetReader

from quadrat.raster.blocks import get_or_load_block, is_cached
from quadrat.raster.grid import Window
from quadrat.raster.layer import CUBE_BANDS
from quadrat.sources.files.containers import StoredVariable
from quadrat.sources.gdal import build_read_error, read_raster
from quadrat.storage.prefetch import MAX_REMOTE_THREADS, map_concurrently
from quadrat.storage.urls import is_remote
from quadrat.storage.worker_slots import release_slot_during_io

MASK_BAND = (0,)
"""The band numbers that select GDAL's mask band."""
CHUNK_SIZE, CUBE_CHUNK_SIZE = 256, 128
MAX_SINGLE_CHUNK_VALUES = 2**19
MAX_CHUNK_BYTES = 64 * 2**20


class RawLayout(NamedTuple):
    """The byte layout of an ENVI data file."""

    offset: int
    dtype: str
    """With its byte order."""
    axes: tuple[int, ...]
    """Band (0), row (1) and column (2), the slowest first."""


@dataclass(frozen=True)
class StoredRaster:
    href: str
    version: str
    has_sidecars: bool
    shape: tuple[int, int]
    band_count: int
    dtype: str
    block_shape: tuple[int, int]
    is_uncompressed: bool
    """If so, a window can be read without decoding whole blocks."""
    is_pixel_interleaved: bool
    """A block holds every band."""
    raw_layout: RawLayout | None = None
    variables: tuple[StoredVariable, ...] = ()
    """For a NetCDF, HDF5 or Zarr container: the variables whose bands are concatenated."""

    @property
    def full_window(self) -> Window:
        return Window(0, 0, *self.shape)

    def read(self, window: Window, band_numbers: Sequence[int]) -> np.ndarray:
        """Read one-based `band_numbers` in a `window` inside the file. The array may be cached: do not modify it."""
        stored = self.read_in_any_order(window, band_numbers)
        return stored if stored.strides[2] == stored.itemsize else np.ascontiguousarray(stored)

    def read_in_any_order(self, window: Window, band_numbers: Sequence[int]) -> np.ndarray:
        """As `read`, but the (band, row, column) array may be pixel-interleaved in memory."""
        with release_slot_during_io() if is_remote(self.href) else nullcontext():
            return self._read(window, tuple(band_numbers))

    def _read(self, window: Window, band_numbers: tuple[int, ...]) -> np.ndarray:
        if self._bypasses_cache:
            return self._fetch(window, band_numbers)
        chunks = self.list_chunks(window)
        read_from_chunk = partial(self._read_from_chunk, window, band_numbers)
        if len(chunks) == 1:
            return read_from_chunk(chunks[0])
        parts = (
            map_concurrently(read_from_chunk, chunks, self._max_concurrent_requests)
            if is_remote(self.href)
            else map(read_from_chunk, chunks)
        )
        stored = np.empty((len(band_numbers), *window.shape), "uint8" if band_numbers == MASK_BAND else self.dtype)
        for chunk, part in zip(chunks, parts, strict=True):
            stored[:, *window.intersect(chunk).get_slices_in(window)] = part
        return stored

    def list_chunks(self, window: Window) -> list[Window]:
        """Return the chunks that intersect `window`, in row-major order."""
        height, width = self.chunk_shape
        return [
            Window(row, col, min(height, self.shape[0] - row), min(width, self.shape[1] - col))
            for row in range(window.row // height * height, window.row + window.height, height)
            for col in range(window.col // width * width, window.col + window.width, width)
        ]

    @cached_property
    def chunk_shape(self) -> tuple[int, int]:
        """A multiple of `block_shape` that is large enough to amortise the overhead of a GDAL call."""
        chunk_size = CUBE_CHUNK_SIZE if self.band_count > CUBE_BANDS else CHUNK_SIZE
        if self._is_small:
            return self.shape
        if self._bypasses_cache:
            return chunk_size, chunk_size
        height, width = self.block_shape
        width *= max(chunk_size // width, 1)
        return height * max(chunk_size * chunk_size // (height * width), 1), width

    @property
    def _max_concurrent_requests(self) -> int:
        """Lower for a cube, whose large blocks would evict each other from GDAL's download cache."""
        chunk_bytes = math.prod(self.chunk_shape) * self.band_count * np.dtype(self.dtype).itemsize
        return min(max(MAX_CHUNK_BYTES // chunk_bytes, 1), MAX_REMOTE_THREADS)

    @property
    def _is_small(self) -> bool:
        return math.prod(self.shape) * self.band_count <= MAX_SINGLE_CHUNK_VALUES

    @cached_property
    def _bypasses_cache(self) -> bool:
        block_bytes = (
            math.prod(self.block_shape)
            * (self.band_count if self.is_pixel_interleaved else 1)
            * np.dtype(self.dtype).itemsize
        )
        is_cache_unneeded = self.is_uncompressed and not is_remote(self.href) and not self._is_small
        return is_cache_unneeded or (block_bytes > MAX_CHUNK_BYTES and self.block_shape == self.shape)

    def _read_from_chunk(self, window: Window, band_numbers: tuple[int, ...], chunk: Window) -> np.ndarray:
        # Cache every band that is decoded anyway, unless a cube's would evict the few that are requested.
        should_cache_all = self.is_pixel_interleaved and (
            self.band_count <= CUBE_BANDS or 2 * len(band_numbers) > self.band_count
        )
        all_bands = tuple(range(1, self.band_count + 1))
        is_all_cached = is_cached((self.href, self.version, chunk, all_bands))
        loaded_bands = (
            all_bands
            if (should_cache_all or is_all_cached or self._is_small) and band_numbers != MASK_BAND
            else band_numbers
        )
        stored = get_or_load_block(
            (self.href, self.version, chunk, loaded_bands), partial(self._fetch, chunk, loaded_bands)
        )
        part = stored[:, *window.intersect(chunk).get_slices_in(chunk)]
        return part if loaded_bands == band_numbers else part[np.subtract(band_numbers, 1)]

    def _fetch(self, window: Window, band_numbers: tuple[int, ...]) -> np.ndarray:
        if self.variables:
            return self._read_variables(window, band_numbers)
        if self.raw_layout and band_numbers != MASK_BAND:
            return self._read_memory_mapped(self.raw_layout, window, band_numbers)

        def read_window(dataset: DatasetReader) -> np.ndarray:
            if band_numbers == MASK_BAND:
                return dataset.read_masks([1], window=window.slices)
            if use_direct_io and self.block_shape[1] == self.shape[1]:
                self._validate_strips(dataset, window)
                # GDAL copies rows quickly only in the order in which they are stored.
                interleaved_buffer = np.empty((*window.shape, len(band_numbers)), self.dtype).transpose(2, 0, 1)
                return dataset.read(list(band_numbers), window=window.slices, out=interleaved_buffer)
            stored = dataset.read(list(band_numbers), window=window.slices)
            if dataset.driver == "VRT":
                _validate_virtual_read(self.href, dataset, window, band_numbers, stored)
            return stored

        # Through GDAL's block cache, a window of an uncompressed cube reads every band of each block it intersects.
        use_direct_io = (
            self.is_uncompressed
            and self.is_pixel_interleaved
            and self.band_count > CUBE_BANDS
            and os.path.isfile(self.href)
        )
        return read_raster(
            self.href,
            read_window,
            version=(self.version, "direct") if use_direct_io else self.version,
            handle_set=self._get_handle_set(window),
            sidecars=self.has_sidecars,
            GTIFF_DIRECT_IO=use_direct_io,
        )

    def _read_variables(self, window: Window, band_numbers: tuple[int, ...]) -> np.ndarray:
        stored = np.empty((len(band_numbers), *window.shape), self.dtype)
        band_indices = np.subtract(band_numbers, 1)
        for variable in self.variables:
            if (selected := (band_indices >= 0) & (band_indices < variable.band_count)).any():
                stored[selected] = variable.read(window, band_indices[selected].tolist())
            band_indices -= variable.band_count
        return stored

    def _get_handle_set(self, chunk: Window) -> int:
        """Alternate handles, since one that reads consecutive chunks prefetches what another thread may be reading."""
        height, width = self.chunk_shape
        chunk_index = chunk.row // height * math.ceil(self.shape[1] / width) + chunk.col // width
        return chunk_index % 2 if is_remote(self.href) else 0

    def _validate_strips(self, dataset: DatasetReader, window: Window) -> None:
        """Raise if `window` needs strips past the end of the file, which direct I/O would silently skip."""
        strips = range(window.row // self.block_shape[0], (window.row + window.height - 1) // self.block_shape[0] + 1)
        try:
            size = os.path.getsize(self.href)
        except OSError as error:
            raise build_read_error(self.href, error) from None
        if any(get_block_end_offset(dataset, strip, 0) > size for strip in strips):
            raise build_read_error(self.href, EOFError("it is truncated"))

    def _read_memory_mapped(self, raw: RawLayout, window: Window, band_numbers: tuple[int, ...]) -> np.ndarray:
        """Read through a memory map, since GDAL reads full-width lines of every band even for a small window."""
        shape = tuple((self.band_count, *self.shape)[axis] for axis in raw.axes)
        try:
            cube = np.memmap(self.href, raw.dtype, "r", raw.offset, shape).transpose(np.argsort(raw.axes))
        except (OSError, ValueError) as error:
            raise build_read_error(self.href, error) from None
        part = np.asarray(cube)[:, *window.get_slices_in(self.full_window)]
        is_all_bands = band_numbers == tuple(range(1, self.band_count + 1))
        return np.array(part if is_all_bands else part[np.subtract(band_numbers, 1)], self.dtype, order="C")


def _validate_virtual_read(
    href: str, dataset: DatasetReader, window: Window, band_numbers: Sequence[int], stored: np.ndarray
) -> None:
    """Raise if the fill values in `stored` come from a source of the VRT that could not be opened.

    GDAL remembers such a source and then fails without a message, which rasterio's `read` ignores. A checksum is -1.
    """
    for number, values in zip(band_numbers, stored, strict=True):
        has_fill = (np.isnan(values) | (values == (dataset.nodatavals[number - 1] or 0))).any()
        if has_fill and dataset.checksum(number, window=windows.Window.from_slices(*window.slices)) == -1:
            raise build_read_error(href, OSError("one of its source files cannot be opened"))


def get_block_end_offset(dataset: DatasetReader, row: int, col: int) -> int:
    """Return the byte offset of the end of a GeoTIFF block of the last band, or 0 if it is not stored."""
    items = (dataset.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", dataset.count) for item in ("OFFSET", "SIZE"))
    return sum(int(item or 0) for item in items)
