"""Join the dates of a time series into one source, and attach its cloud masks."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from quadrat.core.errors import QuadratError
from quadrat.core.formatting import format_count
from quadrat.preflight.coverage import read_pixel_sample
from quadrat.raster.series import get_period, group_by_variable
from quadrat.recipe.rasters import FileSettings
from quadrat.scaffold.entries import AbsolutePath, SourceEntry, get_stem, has_matching_word
from quadrat.scaffold.grouping import group_by_key
from quadrat.scaffold.rasters import build_path_setting, inspect_source
from quadrat.scaffold.time_series import flag_cloudy_sources
from quadrat.sources.dated_names import parse_dated_name
from quadrat.sources.files.header import read_headers
from quadrat.sources.files.paths import find_files
from quadrat.sources.series.acquisitions import read_file_dates

MIN_SERIES_DATES = 6
"""Fewer dates stay separate sources, unless each has its own mask file."""
MIN_MASKED_SERIES_DATES = 3
CLOUD_MASK_PATTERN = r"\w*cloud\w*|[fc]?masks?|scl|qa|udm"
MIN_MASKED_FRACTION = 0.5
"""A date with more nodata than this suggests that the files were masked."""
MAX_SINGLE_YEAR_DAYS = 400


def join_series_sources(sources: Sequence[SourceEntry]) -> list[SourceEntry]:
    """Return `sources` with each series as one source, without the masks that became its `cloud_mask`."""
    days = {id(source): _list_days(source) for source in sources}
    masks = [source for source in sources if days[id(source)] and _is_cloud_mask(source)]
    mask_groups = group_by_key(masks, lambda mask: re.sub(r"\d", "", _list_files([mask])[0]))
    images = [source for source in sources if source.is_enabled and days[id(source)] and not _is_cloud_mask(source)]
    stacks = [[source] for source in images if source.source_type == "series"]
    dates = [source for source in images if source.source_type in ("image", "cube")]
    joined: list[SourceEntry] = []
    replaced: set[int] = set()
    for group in stacks + group_by_key(dates, _get_series_key):
        group_days = {day for source in group for day in days[id(source)]}
        candidates = [masks for masks in mask_groups if group_days <= {day for mask in masks for day in days[id(mask)]}]
        is_stack = group[0].source_type == "series"
        has_own_masks = any(is_stack or len(masks) > 1 for masks in candidates)
        if len(group_days) < (MIN_MASKED_SERIES_DATES if has_own_masks else MIN_SERIES_DATES):
            continue
        attempts = ((masks, _build_series_source(group, masks)) for masks in candidates)
        masks, series = next((pair for pair in attempts if pair[1].is_enabled), ([], None))
        if not series:
            # Gaps show that cloud is nodata already. Otherwise, overcast dates are excluded.
            if not any(map(_has_missing_pixels, group)):
                flag_cloudy_sources(group)
            group = [source for source in group if source.is_enabled]
            series = _build_series_source(group, [])
        if series.is_enabled:
            joined.append(series)
            replaced |= {id(source) for source in (*group, *masks)}
    return joined + [source for source in sources if id(source) not in replaced]


def _has_missing_pixels(source: SourceEntry) -> bool:
    assert source.layer
    missing_fraction = np.isnan(read_pixel_sample(source.layer.select_bands([0]))).mean()
    return bool(missing_fraction > MIN_MASKED_FRACTION)


def _is_cloud_mask(source: SourceEntry) -> bool:
    parts = _list_files([source])[0].split("/")[-2:]
    is_mask_type = source.source_type == "mask" or (source.layer and len(source.layer.bands) == 1)
    return bool(is_mask_type) and any(has_matching_word(get_stem(part), CLOUD_MASK_PATTERN) for part in parts)


def _list_days(source: SourceEntry) -> set[date]:
    """Return the dates of a raster file source, or none if a file has no date or an ambiguous one."""
    if not source.layer:
        return set()
    settings = FileSettings(**source.settings)
    try:
        files = [read_file_dates(header, settings) for header in read_headers(_list_files([source]))]
    except QuadratError:
        return set()
    return (
        {band.timestamp.date() for file in files for band in file.bands} if all(file.bands for file in files) else set()
    )


def _list_files(sources: Sequence[SourceEntry]) -> list[str]:
    paths = [source.settings["path"] for source in sources]
    return find_files([item for path in paths for item in ([path] if isinstance(path, str) else path)])


def _get_series_key(source: SourceEntry) -> tuple[object, ...]:
    """Return what the dates of one series share. Files with a single band must also share their undated name."""
    assert source.layer
    names = tuple(parse_dated_name(name).remainder for name in source.layer.band_names)
    stem = parse_dated_name(get_stem(_list_files([source])[0])).remainder if len(names) == 1 else ""
    return names, stem, f"{source.pixel_size:.2g}"


def _build_series_source(group: Sequence[SourceEntry], masks: Sequence[SourceEntry]) -> SourceEntry:
    first, files = group[0], _list_files(group)
    paths = [source.settings["path"] for source in group]
    is_archived = all(isinstance(path, AbsolutePath) and path not in files and "*" not in path for path in paths)
    settings: dict[str, Any] = first.settings | {"per": "date"}
    if len(group) > 1:
        settings["path"] = paths if is_archived else build_path_setting(files)
    if masks:
        settings["cloud_mask"] = build_path_setting(_list_files(masks))
    name = first.name if len(group) == 1 else parse_dated_name(first.name).remainder or "series"
    series = inspect_source(
        SourceEntry(settings, key_comments=dict(first.key_comments), name=name, source_type="series")
    )
    if series.layer and (period := get_period(series.layer)):
        if not any(file["mask"] for file in series.layer.details["files"]):
            series.suggest_setting("cloud_mask", "clouds/*.tif", "unless cloud is nodata already")
        date_count = max(map(len, group_by_variable(series.layer.bands).values()))
        series.comment += f" {format_count(date_count, 'date')} with clear pixels, {period.start} to {period.end}."
        if (period.end - period.start).days > MAX_SINGLE_YEAR_DAYS:
            series.suggest_setting("dates", (period.start + (period.end - period.start) / 2).year, "to map one year")
    return series
