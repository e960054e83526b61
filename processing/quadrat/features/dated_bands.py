"""Address a series' bands by date: split it into dates, and resolve a variable or another year's band name."""

import re
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from quadrat.core.errors import RecipeError
from quadrat.raster.layer import Band, Layer
from quadrat.raster.series import get_period, group_by_variable
from quadrat.recipe.dates import Period
from quadrat.sources.catalog.composite_bands import SEASONS
from quadrat.sources.dated_names import parse_dated_name

INTERVAL_LABEL_PATTERN = re.compile(
    rf"(?P<stem>.+?)_(?P<year>(?:19|20)\d\d)(?:_(?P<month>0[1-9]|1[0-2])|_(?P<season>{'|'.join(SEASONS)}))?"
)
MAX_LENGTH_DIFFERENCE_DAYS = 3
"""Between two months, seasons or years."""
MAX_DISTANCE_DAYS = 90
"""From the position of another year's band to the nearest current date."""


class BandLabel(NamedTuple):
    stem: str
    """The name without its date. It may be empty."""
    interval: Period
    """The day, month, season or year in the name."""


class DateView(NamedTuple):
    """The bands of one date or interval, named by their variables."""

    layer: Layer
    variable_suffix: str | None
    """What the variables add to those names, such as `_p25`. None if the bands have no date in their names."""


def parse_dated_label(name: str) -> BandLabel | None:
    """Split a name such as `red_2020_06`, `red_2020_jja` or `2020-06-15T10:00:08`. Return None if it has no date."""
    if match := INTERVAL_LABEL_PATTERN.fullmatch(name):
        start, months = date(int(match["year"]), int(match["month"] or 1), 1), 1 if match["month"] else 12
        if match["season"]:
            start, months = start + relativedelta(months=3 * SEASONS.index(match["season"]) - 1), 3
        return BandLabel(match["stem"], Period(start, start + relativedelta(months=months, days=-1)))
    timestamps, stem = parse_dated_name(name)
    if len(timestamps) != 1:
        return None
    return BandLabel(stem, Period(timestamps[0].date(), timestamps[0].date()))


def has_same_length(first: Period, second: Period) -> bool:
    """Return whether two labels' intervals are both days, months, seasons or years."""
    return abs((first.end - first.start) - (second.end - second.start)).days <= MAX_LENGTH_DIFFERENCE_DAYS


def split_by_date(layer: Layer, *, ignore_family: bool = False) -> dict[str, DateView]:
    """Split `layer` by the suffix of its band names, such as `_2020_06` or `_p25`. Undated bands are omitted.

    With `ignore_family`, a composite method such as `_p25` is part of the variable instead of the suffix.
    """
    groups: dict[str, dict[str, int]] = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    for index, band in enumerate(layer.bands):
        has_family_prefix = band.family and not ignore_family and band.name.startswith(f"{band.family}_")
        name = band.family if has_family_prefix else band.variable
        if not name:
            continue
        if band.name == name or band.name.startswith(f"{name}_") or not band.time:
            suffix = band.name.removeprefix(name)
        else:
            suffix = f"_{band.time.start:%Y_%m_%d}"
        occurrences[name, suffix] += 1
        suffix += f"_{occurrences[name, suffix]}" if occurrences[name, suffix] > 1 else ""
        groups.setdefault(suffix, {})[name] = index
    return {suffix: _create_view(layer, indices) for suffix, indices in groups.items()}


def _create_view(layer: Layer, indices_by_name: dict[str, int]) -> DateView:
    view = layer.select_bands(list(indices_by_name.values()))
    bands = tuple(
        Band(name, band.variable_wavelength or (None if band.family else band.wavelength), time=band.time)
        for name, band in zip(indices_by_name, view.bands, strict=True)
    )
    variable = view.bands[0].variable
    return DateView(replace(view, bands=bands), variable and variable.removeprefix(bands[0].name))


def find_band_indices(layer: Layer, name: str) -> list[int]:
    """Resolve `layer.name`: a band, else every date of a variable, else the band at a named date of another year."""
    try:
        return [layer.get_band_index(name)]
    except RecipeError:
        if indices := group_by_variable(layer.bands).get(name) or _find_substitute(layer, name):
            return indices
        raise


def select_named_bands(layer: Layer, name: str | None) -> Layer:
    """Return the view that `layer.name` denotes, or `layer` if there is no `name`."""
    return layer.select_bands(find_band_indices(layer, name)) if name else layer


def _find_substitute(layer: Layer, name: str) -> list[int]:
    """Return the band nearest in the year to `name`, if `name` is dated outside the period of `layer`."""
    label, period = parse_dated_label(name), get_period(layer)
    if not (label and period) or (label.interval.start <= period.end and period.start <= label.interval.end):
        return []
    stem, (start, end) = label
    shifted_starts = [start + relativedelta(year=year) for year in range(period.start.year - 1, period.end.year + 2)]
    # Without stated dates, the period ends at the first and last acquisition.
    for margin in (timedelta(0), timedelta(0 if layer.period else MAX_DISTANCE_DAYS // 2)):
        if days := [
            day for day in shifted_starts if period.start - margin - (end - start) <= day <= period.end + margin
        ]:
            break
    # In a period of several years, the name is ambiguous.
    if len(days) != 1 or start in days:
        return []
    distances = [
        (abs(other.interval.start - days[0]).days, index)
        for index, band in enumerate(layer.bands)
        if band.variable and (other := parse_dated_label(band.name)) and other.stem == stem
        if has_same_length(other.interval, label.interval)
    ]
    return [index for distance, index in sorted(distances)[:1] if distance <= MAX_DISTANCE_DAYS]
