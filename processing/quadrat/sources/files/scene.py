"""One raster file as physical values: its nodata, scale and offset, and the outline of its valid data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.raster.layer import Pixels
from quadrat.sources.files.chunks import StoredRaster
from quadrat.sources.files.cloud_masks import BandMask, QualityMask
from quadrat.sources.files.header import FileBand

# Programs mark missing floats with the largest finite value, and often round it in the nodata tag.
MIN_FLOAT_NODATA_MAGNITUDE = np.float32(1e38)
CONVERSION_BATCH_SIZE = 2**17


class CoverageMask(NamedTuple):
    """An alpha or mask band, which is 0 where the scene has no data."""

    pixels: StoredRaster
    band_number: int

    def read_valid_mask(self, window: Window) -> np.ndarray:
        return self.pixels.read(window, [self.band_number])[0] != 0


@dataclass(frozen=True, eq=False)
class FileScene:
    pixels: StoredRaster
    grid: GeoBox
    bands: tuple[FileBand, ...]
    coverage_mask: CoverageMask | None = None
    """The mask or alpha band."""
    quality_mask: QualityMask | None = None
    """The supplier's cloud mask."""
    has_black_border: bool = False
    """Whether pixels that are 0 in every band, out to the file's edge, are fill."""
    height_unit: float | None = 1.0
    """As `Layer.height_unit`."""
    product: str | None = None
    """The title of the supplier's product, for a file of a delivery."""
    acquisition_time: datetime | None = None
    """The acquisition time, for a file of a delivery."""
    band_masks: Mapping[int, BandMask] = field(default_factory=dict)
    """The source's `cloud_mask`, by band number."""

    def read(self, window: Window, bands: Sequence[int]) -> Pixels:
        """Read the band indices `bands` in a `window` inside the file."""
        file_bands = [self.bands[band] for band in bands]
        stored = self.pixels.read(window, [band.number for band in file_bands])
        values = _convert_to_physical(stored, file_bands)
        if (invalid_mask := self._compute_invalid_mask(window, stored)) is not None:
            np.copyto(values, np.nan, where=invalid_mask)
        if self.band_masks:
            self._apply_band_masks(window, [self.band_masks[band.number] for band in file_bands], values)
        return values

    def read_raw(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw values of the band indices `bands` and their nodata mask, which ignores `band_masks`."""
        file_bands = [self.bands[band] for band in bands]
        stored = self.pixels.read_in_any_order(window, [band.number for band in file_bands])
        nodata_mask, start = np.zeros_like(stored, bool), 0
        for nodata, group in groupby(band.nodata for band in file_bands):
            span = slice(start, start := start + len(list(group)))
            for fill_mask in _iterate_nodata_masks(stored[span], nodata):
                nodata_mask[span] |= fill_mask
        if (invalid_mask := self._compute_invalid_mask(window, stored)) is not None:
            nodata_mask |= invalid_mask
        return stored, nodata_mask

    @staticmethod
    def _apply_band_masks(window: Window, band_masks: Sequence[BandMask], values: Pixels) -> None:
        """Read each mask file once, because a block of a stack may hold all of its dates."""
        indices_by_href: dict[str, list[int]] = {}
        for index, (mask, _) in enumerate(band_masks):
            indices_by_href.setdefault(mask.href, []).append(index)
        for indices in indices_by_href.values():
            numbers = sorted({band_masks[index].band_number for index in indices})
            valid_masks = dict(zip(numbers, band_masks[indices[0]].mask.read_band_masks(window, numbers), strict=True))
            for index in indices:
                np.copyto(values[index], np.nan, where=~valid_masks[band_masks[index].band_number])

    def _compute_invalid_mask(self, window: Window, stored: np.ndarray) -> np.ndarray | None:
        """Return the pixels excluded by a mask or the black border, or None. `stored` is any bands of `window`."""
        invalid_masks = [~mask.read_valid_mask(window) for mask in (self.coverage_mask, self.quality_mask) if mask]
        if self.has_black_border and not stored[0].all() and not stored.any(axis=0).all():
            is_black = ~self.pixels.read(window, range(1, self.pixels.band_count + 1)).any(axis=0)
            if is_black.any():
                invalid_masks.append(is_black & (np.minimum(*self._compute_margins(window)) < 0))
        invalid_mask = np.logical_or.reduce(invalid_masks) if invalid_masks else None
        return invalid_mask if invalid_mask is not None and invalid_mask.any() else None

    def compute_edge_distance(self, window: Window) -> np.ndarray:
        """Return each pixel's distance in metres from the outline of the valid data, ignoring holes."""
        row_margins, col_margins = (np.maximum(margin, 1e-3) for margin in self._compute_margins(window))
        height, width = compute_pixel_size_metres(self.grid)
        # From the distances to a straight edge along two axes, this gives the perpendicular distance.
        return (1 / np.hypot(1 / (row_margins * height), 1 / (col_margins * width))).astype(np.float32)

    def _compute_margins(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance in pixels to the nearer data bound in each column and row, negative outside."""
        rows = np.arange(window.row, window.row + window.height)[:, None] + 0.5
        cols = np.arange(window.col, window.col + window.width) + 0.5
        top, bottom = self._get_data_bounds(0, window.col, window.width)
        left, right = self._get_data_bounds(1, window.row, window.height)[..., None]
        return np.minimum(rows - top, bottom - rows), np.minimum(cols - left, right - cols)

    def _get_data_bounds(self, axis: int, first: int, count: int) -> np.ndarray:
        """Return the start and stop of valid data along `axis`, for `count` columns (axis 0) or rows (axis 1)."""
        step = self.pixels.chunk_shape[1 - axis]
        starts = range(first // step * step, first + count, step)
        chunk_bounds = [
            get_or_load_block((self._outline_key, axis, start), partial(self._scan_data_bounds, axis, start))
            for start in starts
        ]
        return np.hstack(chunk_bounds)[:, first - starts[0] :][:, :count]

    def _scan_data_bounds(self, axis: int, start: int) -> np.ndarray:
        """Scan one line of chunks inwards from both ends, so that only edge chunks of a full file are read."""
        height, width = self.pixels.shape
        chunks = self.pixels.list_chunks(Window(0, start, height, 1) if axis == 0 else Window(start, 0, 1, width))
        bounds = np.full((2, chunks[0].shape[1 - axis]), -1)
        for chunk in chunks:
            data_mask = self._read_data_mask(chunk)
            bounds[0] = np.where((bounds[0] < 0) & data_mask.any(axis), chunk[axis] + data_mask.argmax(axis), bounds[0])
            if (bounds[0] >= 0).all():
                break
        for chunk in reversed(chunks):
            if ((bounds[1] >= 0) | (bounds[0] < 0)).all():
                break
            data_mask = self._read_data_mask(chunk)
            last = chunk[axis] + chunk.shape[axis] - np.flip(data_mask, axis).argmax(axis)
            bounds[1] = np.where((bounds[1] < 0) & data_mask.any(axis), last, bounds[1])
        return bounds

    def _read_data_mask(self, chunk: Window) -> np.ndarray:
        if self.coverage_mask:
            return self.coverage_mask.read_valid_mask(chunk)
        stored = self.pixels.read(chunk, [band.number for band in self._probe_bands])
        data_mask = ~np.isnan(_convert_to_physical(stored, self._probe_bands))
        return np.logical_or.reduce(data_mask & (stored != 0) if self.has_black_border else data_mask)

    @cached_property
    def _probe_bands(self) -> list[FileBand]:
        """The bands from which the outline is computed."""
        good_bands = [band for band in self.bands if not band.bad] or self.bands
        return list(dict.fromkeys(good_bands[index] for index in (0, len(good_bands) // 2, -1)))

    @cached_property
    def _outline_key(self) -> str:
        return repr((self.pixels, self._probe_bands, self.coverage_mask, self.has_black_border))


def _convert_to_physical(stored: np.ndarray, bands: Sequence[FileBand]) -> Pixels:
    values = np.empty(stored.shape, np.float32)
    # Consecutive bands with the same encoding are converted together, in batches that fit the CPU cache.
    batch_size = max(CONVERSION_BATCH_SIZE // stored[0].size, 1)
    for encoding, indices in groupby(
        range(len(bands)), lambda index: (bands[index].nodata, bands[index].scale, bands[index].offset)
    ):
        for batch in batched(indices, batch_size, strict=False):
            span = slice(batch[0], batch[-1] + 1)
            _convert_batch(stored[span], values[span], *encoding)
    return values


def _iterate_nodata_masks(stored: np.ndarray, nodata: Sequence[float]) -> Iterator[np.ndarray]:
    if stored.dtype.kind == "f":
        yield ~(np.abs(stored) < MIN_FLOAT_NODATA_MAGNITUDE)
    for fill in nodata:
        # As a float, the fill value would turn every integer into a float64 first.
        with np.errstate(over="ignore", invalid="ignore"):
            fill_mask = stored == (int(fill) if fill % 1 == 0 and abs(fill) < 2**63 else fill)
        yield fill_mask


def _convert_batch(
    stored: np.ndarray, values: np.ndarray, nodata: Sequence[float], scale: float, offset: float
) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        values[...] = stored
    for fill_mask in _iterate_nodata_masks(stored, nodata):
        np.copyto(values, np.nan, where=fill_mask)
    if scale != 1:
        values *= np.float32(scale)
    if offset != 0:
        values += np.float32(offset)
