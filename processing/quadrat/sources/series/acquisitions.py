"""Date each band of a file, from its metadata, its band descriptions or its name."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from quadrat.core.errors import SourceError
from quadrat.recipe.rasters import FileSettings
from quadrat.sources.dated_names import parse_dated_name
from quadrat.sources.dates import parse_datetime_from_tags
from quadrat.sources.files.containers import split_container_href
from quadrat.sources.files.deliveries import find_delivery
from quadrat.sources.files.header import FileBand, RasterHeader
from quadrat.sources.files.paths import get_file_name
from quadrat.storage.redaction import redact_url

MAX_DATE_DIFFERENCE = timedelta(days=1)
"""Between the metadata and the name of one acquisition, which may use different time zones."""
DATE_FORMAT_HINT = "Rename it with one year-month-day date, or set `date_format`, such as '%d-%m-%Y'."


class DatedBand(NamedTuple):
    band: FileBand
    timestamp: datetime
    variable: str
    """The band's description without its date. It may be empty."""


class DatedFile(NamedTuple):
    header: RasterHeader
    bands: Sequence[DatedBand]
    """Empty if the file has no date."""
    is_stack: bool
    """Whether the dates belong to the bands instead of the file."""


def read_file_dates(header: RasterHeader, settings: FileSettings) -> DatedFile:
    """Date the bands of `header`. Raise `SourceError` if a date is ambiguous."""
    if bands := _read_band_dates(header, settings.date_format):
        return DatedFile(header, bands, True)
    timestamp = _read_file_timestamp(header, settings)
    return DatedFile(header, [DatedBand(band, timestamp, band.name) for band in header.bands if timestamp], False)


def build_undated_error(header: RasterHeader) -> SourceError:
    return SourceError(
        f"{redact_url(header.href)} has no date in its metadata, name or band descriptions. {DATE_FORMAT_HINT}"
    )


def _read_band_dates(header: RasterHeader, date_format: str | None) -> list[DatedBand]:
    if any(band.time for band in header.bands):
        return [
            DatedBand(band, datetime.combine(band.time.start, time(), UTC), band.variable or "")
            for band in header.bands
            if band.time
        ]
    names = {
        band: parse_dated_name(band.name, date_format) for band in header.bands if band.color != "alpha" or band.name
    }
    if not any(name.timestamps for name in names.values()):
        return []
    for band, name in names.items():
        if len(name.timestamps) != 1:
            problem = f"could be {_format_days(name.timestamps)}" if name.timestamps else "has no date, unlike others"
            raise SourceError(
                f"Band {band.number} ('{band.name}') of {redact_url(header.href)} {problem}. {DATE_FORMAT_HINT}"
            )
    return [DatedBand(band, name.timestamps[0], name.remainder) for band, name in names.items()]


def _read_file_timestamp(header: RasterHeader, settings: FileSettings) -> datetime | None:
    delivery = find_delivery(header, settings.sensor)
    if delivery and delivery.file.fields.get("time"):
        return delivery.acquisition_time
    candidates = (parse_dated_name(name, settings.date_format).timestamps for name in _iterate_names(header.href))
    named = next(filter(None, candidates), ())
    if named and settings.date_format:
        return named[0]
    if tagged := parse_datetime_from_tags(header.tags):
        if named and all(abs(timestamp.date() - tagged.date()) > MAX_DATE_DIFFERENCE for timestamp in named):
            raise SourceError(
                f"{redact_url(header.href)} is dated {tagged:%F} in its metadata, but {_format_days(named)} in its "
                "name. Correct one of them, or set `date_format` to use the name."
            )
        return tagged
    if len(named) > 1:
        raise SourceError(f"The date of {redact_url(header.href)} could be {_format_days(named)}. {DATE_FORMAT_HINT}")
    return named[0] if named else delivery.acquisition_time if delivery else None


def _iterate_names(href: str) -> Iterator[str]:
    """Yield the name of the file, then of its directory."""
    href = container[0] if (container := split_container_href(href)) else href
    yield get_file_name(href)
    yield get_file_name(os.path.dirname(href))


def _format_days(timestamps: Sequence[datetime]) -> str:
    return " or ".join(f"{timestamp:%F}" for timestamp in timestamps)
