"""Pair each dated band of a source's files with a band of its `cloud_mask`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import NamedTuple

import numpy as np

from quadrat.core.errors import SourceError
from quadrat.recipe.rasters import FileSettings
from quadrat.sources.files.cloud_masks import BandMask, RasterCloudMask, is_covering_mask, open_raster_mask
from quadrat.sources.files.header import RasterHeader
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.sensors import CloudMaskType
from quadrat.sources.series.acquisitions import DatedFile, build_undated_error
from quadrat.storage.redaction import redact_url

NAMED_MASK_TYPES: tuple[CloudMaskType, ...] = ("scl", "qa_pixel", "fmask", "udm2")
MAX_BINARY_MASK_VALUES = 6
"""Clear, cloud, cirrus, shadow, snow and nodata. A mask with more values holds probabilities or bit flags."""
MAX_PROBED_MASKS = 8


class _MaskBand(NamedTuple):
    header: RasterHeader
    number: int
    timestamp: datetime | None


class MaskIndex:
    """The bands of the mask files, by day."""

    def __init__(self, files: Sequence[DatedFile], settings: FileSettings) -> None:
        self._settings = settings
        self._bands_by_day: dict[date, list[_MaskBand]] = {}
        self._undated_bands: list[_MaskBand] = []
        for header, bands, is_stack in files:
            if not bands:
                count = 1 if self._get_mask_type(header) == "udm2" else len(header.bands)
                self._undated_bands += [_MaskBand(header, number, None) for number in range(1, count + 1)]
            for band, timestamp, _ in bands if is_stack else bands[:1]:
                self._bands_by_day.setdefault(timestamp.date(), []).append(_MaskBand(header, band.number, timestamp))
        for file in files[:: len(files) // MAX_PROBED_MASKS + 1]:
            if self._get_mask_type(file.header) == "binary":
                _validate_binary_mask(file.header)

    def match_bands(self, image: DatedFile, numbers: Sequence[int], *, is_only_date: bool) -> dict[int, BandMask]:
        """Return the mask of each of the band `numbers` of `image`. `is_only_date` says that the source has one."""
        acquisitions = _list_acquisitions(image)
        distinct = list(dict.fromkeys(acquisitions.values()))
        opened: dict[str, RasterCloudMask | None] = {}

        def open_mask(header: RasterHeader) -> RasterCloudMask | None:
            if header.href not in opened:
                is_covering = is_covering_mask(header, image.header)
                mask_type = self._get_mask_type(header)
                opened[header.href] = open_raster_mask(header, mask_type, image.header) if is_covering else None
            return opened[header.href]

        def find_mask(timestamp: datetime | None, occurrence: int) -> BandMask:
            candidates = self._bands_by_day.get(timestamp.date(), []) if timestamp else self._list_all_bands()
            is_positional = not candidates or not timestamp
            if not candidates and self._undated_bands:
                if not (is_only_date or (image.is_stack and len(distinct) > 1)):
                    raise build_undated_error(self._undated_bands[0].header)
                candidates = self._undated_bands
            day_text = f" on {timestamp:%F}" if timestamp else ""
            subject = f"{redact_url(image.header.href)}{day_text}"
            if not candidates:
                raise SourceError(f"`cloud_mask` has no mask for {subject}. Add one, or exclude that date.")
            covering = [(band, BandMask(mask, band.number)) for band in candidates if (mask := open_mask(band.header))]
            if not covering:
                raise SourceError(
                    f"The mask {redact_url(candidates[0].header.href)} does not cover {subject}, or has another CRS. "
                    "Export it on the image's grid."
                )
            if not is_positional:
                covering = [pair for pair in covering if pair[0].timestamp == timestamp] or covering
            peers = [key for key in distinct if is_positional or _is_peer(key[0], timestamp, covering[0][0].timestamp)]
            if len(covering) == len(peers):
                return covering[peers.index((timestamp, occurrence))][1]
            if len(covering) == 1 and not is_positional:
                return covering[0][1]
            raise SourceError(
                f"`cloud_mask` has {len(covering)} masks, such as {redact_url(covering[-1][0].header.href)}, for the "
                f"{len(peers)} acquisitions of {subject}. Give one mask for each, with its date and time."
            )

        masks = {key: find_mask(*key) for key in dict.fromkeys(acquisitions[number] for number in numbers)}
        return {number: masks[acquisitions[number]] for number in numbers}

    def _list_all_bands(self) -> list[_MaskBand]:
        return [*self._undated_bands, *(band for bands in self._bands_by_day.values() for band in bands)]

    def _get_mask_type(self, header: RasterHeader) -> CloudMaskType:
        name = get_file_name(header.href).lower()
        named_types = (
            mask_type for mask_type in NAMED_MASK_TYPES if re.search(rf"(?<![a-z]){mask_type}(?![a-z])", name)
        )
        return self._settings.cloud_mask_type or next(named_types, "binary")


def _list_acquisitions(image: DatedFile) -> Mapping[int, tuple[datetime | None, int]]:
    """Return each band number's timestamp, and how often its variable already had that timestamp."""
    if not image.is_stack:
        return {band.number: (image.bands[0].timestamp if image.bands else None, 0) for band in image.header.bands}
    counts: Counter[tuple[datetime, str]] = Counter()
    acquisitions = {}
    for band, timestamp, variable in image.bands:
        acquisitions[band.number] = timestamp, counts[timestamp, variable]
        counts[timestamp, variable] += 1
    return acquisitions


def _is_peer(other: datetime | None, timestamp: datetime | None, mask_timestamp: datetime | None) -> bool:
    """Return whether an acquisition at `other` competes with one at `timestamp` for masks at `mask_timestamp`."""
    assert other and timestamp
    return other == timestamp if mask_timestamp == timestamp else other.date() == timestamp.date()


def _validate_binary_mask(header: RasterHeader) -> None:
    chunks = header.pixels.list_chunks(header.pixels.full_window)
    numbers = range(1, len(header.bands) + 1, len(header.bands) // MAX_PROBED_MASKS + 1)
    values = np.unique(header.pixels.read(chunks[len(chunks) // 2], numbers))
    values = values[np.isfinite(values)]
    if len(values) > MAX_BINARY_MASK_VALUES or (values % 1).any():
        raise SourceError(
            f"The mask {redact_url(header.href)} has {len(values)} values from {values[0]:g} to {values[-1]:g}, "
            "but a binary mask has 0 for clear and a few integer codes. Set `cloud_mask_type`, or threshold it."
        )
