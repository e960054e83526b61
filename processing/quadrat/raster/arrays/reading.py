"""Windowed reads of xarray variables, without copying a scene or recomputing Dask chunks."""

import threading
from collections.abc import Sequence
from itertools import product
from typing import Any

import cachetools
import numpy as np
import xarray as xr

from quadrat.raster.arrays.georeference import SpatialDims

MAX_LOADED_BYTES = 2 * 2**30
"""Up to this size, a lazily opened file is read at once, so that each of its blocks is decoded once."""
MAX_CHUNK_CACHE_BYTES = 512 * 2**20

CubeIndex = tuple[slice | list[int], slice, slice]


def build_sliceable_cube(variables: Sequence[xr.Variable], spatial: SpatialDims) -> Any:
    """Return an object that indexes the bands of all `variables` as one (band, row, column) array."""
    if any(variable.chunks for variable in variables):
        return ChunkCachingCube(np.concatenate([_to_cube(variable, spatial) for variable in variables]))
    is_small = sum(variable.nbytes for variable in variables) <= MAX_LOADED_BYTES
    cubes = [_to_cube(variable, spatial) if is_small else LazyCube(variable, spatial) for variable in variables]
    return cubes[0] if len(cubes) == 1 else StackedCube(cubes)


def _to_cube(variable: xr.Variable, spatial: SpatialDims) -> Any:
    # Transposing a lazily opened variable would make xarray index it pixel by pixel.
    axes = [variable.dims.index(dim) - variable.ndim for dim in spatial]
    return np.moveaxis(variable.data if variable.ndim == 3 else variable.data[None], axes, [1, 2])


class LazyCube:
    def __init__(self, variable: xr.Variable, spatial: SpatialDims) -> None:
        self.variable, self.spatial = variable, spatial
        self.band = next((dim for dim in variable.dims if dim not in spatial), None)

    def __len__(self) -> int:
        return self.variable.sizes.get(self.band, 1)

    def __getitem__(self, index: CubeIndex) -> np.ndarray:
        indexers = dict(zip((self.band, *self.spatial), index, strict=True))
        return _to_cube(self.variable.isel(indexers, missing_dims="ignore"), self.spatial)


class StackedCube:
    def __init__(self, cubes: Sequence[Any]) -> None:
        self.band_slices = [(cube, slice(band, band + 1)) for cube in cubes for band in range(len(cube))]

    def __getitem__(self, index: CubeIndex) -> np.ndarray:
        bands, rows, cols = index
        band_slices = (
            self.band_slices[bands] if isinstance(bands, slice) else [self.band_slices[band] for band in bands]
        )
        return np.concatenate([cube[band, rows, cols] for cube, band in band_slices])


class ChunkCachingCube:
    """A Dask array with an LRU cache of chunks, because Dask computes an entire chunk for any pixel of it."""

    def __init__(self, cube: Any) -> None:
        self.cube = cube
        self.edges = [np.cumsum([0, *sizes]) for sizes in cube.chunks[1:]]
        cache: Any = cachetools.LRUCache(MAX_CHUNK_CACHE_BYTES, getsizeof=lambda chunk: chunk.nbytes)
        self.get_chunk = cachetools.cached(cache, key=lambda *index: repr(index), condition=threading.Condition())(
            lambda *index: np.asarray(cube[index])
        )

    def __getitem__(self, index: CubeIndex) -> np.ndarray:
        band_count = np.arange(len(self.cube))[index[0]].size
        rows, cols = map(_list_chunk_slices, self.edges, index[1:], strict=True)
        height, width = (spans[-1].stop - spans[0].start for spans in (rows, cols))
        if band_count * height * width * self.cube.itemsize > MAX_CHUNK_CACHE_BYTES:
            return np.asarray(self.cube[index])
        pixels = np.empty(
            (band_count, *(axis_slice.stop - axis_slice.start for axis_slice in index[1:])), self.cube.dtype
        )
        for spans in product(rows, cols):
            source, target = zip(*map(_intersect_slices, spans, index[1:], strict=True), strict=True)
            pixels[:, *target] = self.get_chunk(index[0], *spans)[:, *source]
        return pixels


def _list_chunk_slices(edges: np.ndarray, axis_slice: slice) -> list[slice]:
    """Return the chunks along one axis that intersect `axis_slice`."""
    return [
        slice(int(edges[index]), int(edges[index + 1]))
        for index in range(edges.searchsorted(axis_slice.start, "right") - 1, edges.searchsorted(axis_slice.stop))
    ]


def _intersect_slices(span: slice, axis_slice: slice) -> tuple[slice, slice]:
    """Return the intersection of the two slices, relative to the start of each."""
    start, stop = max(span.start, axis_slice.start), min(span.stop, axis_slice.stop)
    return slice(start - span.start, stop - span.start), slice(start - axis_slice.start, stop - axis_slice.start)
