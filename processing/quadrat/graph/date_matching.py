"""Match a series to the bands that a stored run's models read, by their position in the period.

A matched layer has the stored band names and the current values, so features and models need no other change.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np
from dateutil.relativedelta import relativedelta

from quadrat.core.errors import NoClearScenes, RecipeError
from quadrat.core.formatting import format_count
from quadrat.execution.keys import compute_digest
from quadrat.features.dated_bands import MAX_DISTANCE_DAYS, BandLabel, has_same_length, parse_dated_label
from quadrat.features.temporal.linear import interpolate_pixels
from quadrat.graph.dependencies import resolve_dependencies
from quadrat.raster.grid import Window
from quadrat.raster.layer import BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.dates import MIN_DATE, Period, span_periods
from quadrat.recipe.loading import resolve_source_periods
from quadrat.runs import layout
from quadrat.runs.reader import RunReader

TRAINING_DATES_KEY = "training_dates"
"""In a matched layer's details: the `dates` that its band names belong to, for the runs that reuse its models."""
MAX_SAME_DATE_DAYS = 1
"""A leap day moves regular steps by this much."""
MAX_GAP_DAYS = 2 * MAX_DISTANCE_DAYS
"""Between the two observations from which a pixel is interpolated."""
MAX_START_JITTER_DAYS = 60
"""Between the first acquisitions of two years, when `dates` does not state the period."""

type LayerCorrection = Callable[[Layer], Layer]


class StoredSeries(NamedTuple):
    """A layer as a stored run had it."""

    band_names: Sequence[str]
    dates: Period | None
    """The stated period."""
    permitted_gaps: Collection[str]
    """The bands whose missing values the models accept."""
    correction: LayerCorrection | None = None
    """Applied to the matched layer."""


class _MatchedBand(NamedTuple):
    source_bands: tuple[int, ...]
    """One band to copy, or the bands of a variable to interpolate, in date order."""
    day: int | None = None
    """The ordinal of the date to interpolate at."""


@dataclass(eq=False, kw_only=True)
class MatchedSeriesLayer(Layer):
    source: Layer
    matches: Sequence[_MatchedBand]
    source_days: Mapping[int, int]
    """The ordinal of each dated band of `source`."""

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [BandRequest(self.source, source_bands) for source_bands, _ in self._group_outputs(bands)]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = np.empty((len(bands), *window.shape), np.float32)
        for ((source_bands, is_copy), outputs), values in zip(self._group_outputs(bands).items(), inputs, strict=True):
            if is_copy:
                pixels[outputs] = values
                continue
            days = [self.source_days[band] for band in source_bands]
            steps = [self.matches[bands[output]].day or 0 for output in outputs]
            # The period must not depend on the requested bands.
            period = [day for match in self.matches if match.source_bands == source_bands and (day := match.day)]
            pixels[outputs] = interpolate_pixels(values, days, steps, (min(period), max(period)), MAX_GAP_DAYS)
        return pixels

    def _group_outputs(self, bands: Sequence[int]) -> dict[tuple[tuple[int, ...], bool], list[int]]:
        groups: dict[tuple[tuple[int, ...], bool], list[int]] = {}
        for output, band in enumerate(bands):
            match = self.matches[band]
            groups.setdefault((match.source_bands, match.day is None), []).append(output)
        return groups


def read_stored_series(run: RunReader, corrections: Mapping[str, LayerCorrection]) -> dict[str, StoredSeries]:
    """Describe each layer of `run`, by name."""
    periods = {name: period for name, period in resolve_source_periods(run.recipe).items() if period.start > MIN_DATE}
    columns, rules = run.model_index.columns, run.model_index.prediction_rules
    gap_columns = (
        [columns[index] for index in rules.permitted_gaps.column_indices] if rules and rules.permitted_gaps else []
    )
    stored = {}
    for name, layer in run.read_document(layout.PROVENANCE)["layers"].items():
        if TRAINING_DATES_KEY in layer["details"]:
            dates = (text := layer["details"][TRAINING_DATES_KEY]) and Period.parse(text)
        else:
            dates = span_periods(map(periods.get, resolve_dependencies(run.recipe, [name])))
        # Where the models read part of a layer, one gap could leave it with no value, and the pixel unmapped.
        is_fully_read = {column.band for column in columns if column.layer == name} >= set(layer["bands"])
        gap_bands = {column.band for column in gap_columns if column.layer == name and is_fully_read}
        stored[name] = StoredSeries(layer["bands"], dates, gap_bands, corrections.get(name))
    return stored


def match_series(layer: Layer, stored: StoredSeries, *, fill_gaps: bool) -> Layer:
    """Return `layer` with the bands of `stored`, or `layer` itself if it has them already or has no dates.

    A stored band takes the current band at its position. If there is none, or with `fill_gaps` where the models accept
    no gap, it is interpolated between each pixel's nearest observations.
    """
    if list(stored.band_names) == layer.band_names:
        return layer
    labels = {
        index: label
        for index, band in enumerate(layer.bands)
        if band.variable and (label := parse_dated_label(band.name))
    }
    indices_by_stem: dict[str, list[int]] = {}
    for index in sorted(labels, key=lambda index: labels[index].interval):
        indices_by_stem.setdefault(labels[index].stem, []).append(index)
    undated = {band.name: index for index, band in enumerate(layer.bands) if index not in labels}
    stored_labels = {
        name: label
        for name in stored.band_names
        if name not in undated and (label := parse_dated_label(name)) and label.stem in indices_by_stem
    }
    if not stored_labels:
        return layer
    stored_period, period = (
        dates or _span_labels(dated.values())
        for dates, dated in ((stored.dates, stored_labels), (layer.period, labels))
    )
    length = _validate_intervals(layer.name, next(iter(stored_labels.values())), next(iter(labels.values())))
    shift = _compute_shift(stored_period.start, period.start, bool(stored.dates and layer.period), is_daily=not length)
    bands, matches, absent_dates = [], [], set()
    for name in stored.band_names:
        if name in undated:
            bands.append(layer.bands[undated[name]])
            matches.append(_MatchedBand((undated[name],)))
        elif label := stored_labels.get(name):
            day, indices = label.interval.start + shift, indices_by_stem[label.stem]
            distance, nearest = min((abs(labels[index].interval.start - day).days, index) for index in indices)
            if distance > MAX_DISTANCE_DAYS:
                raise _build_distance_error(layer, name, day, stored_period, period)
            band = layer.bands[nearest]._replace(name=name)
            if distance > MAX_SAME_DATE_DAYS:
                absent_dates.add(day)
                bands.append(band._replace(time=Period(day, day + length)))
                matches.append(_MatchedBand(tuple(indices), day.toordinal()))
            elif fill_gaps and name not in stored.permitted_gaps:
                bands.append(band)
                matches.append(_MatchedBand(tuple(indices), labels[nearest].interval.start.toordinal()))
            else:
                bands.append(band)
                matches.append(_MatchedBand((nearest,)))
    source_days = {index: label.interval.start.toordinal() for index, label in labels.items()}
    note = f"{layer.name}: the models' bands of {stored_period} are taken from the same positions in {period}"
    if absent_dates:
        note += f", and {format_count(len(absent_dates), 'date')} of them by interpolation"
    inherited: dict[str, Any] = inherit_layer_fields([layer])
    return MatchedSeriesLayer(
        name=layer.name,
        bands=tuple(bands),
        key=compute_digest("matched dates", layer.key, bands, matches, source_days),
        notes=(*layer.notes, f"{note}."),
        details={**layer.details, TRAINING_DATES_KEY: stored.dates and str(stored.dates)},
        source=layer,
        matches=matches,
        source_days=source_days,
        **inherited,
    )


def _span_labels(labels: Collection[BandLabel]) -> Period:
    return Period(min(label.interval.start for label in labels), max(label.interval.end for label in labels))


def _validate_intervals(name: str, stored: BandLabel, current: BandLabel) -> timedelta:
    """Return the length of the labels' interval, which is 0 for a day. Raise if they are of different `per`."""
    stored_length, length = (label.interval.end - label.interval.start for label in (stored, current))
    if not has_same_length(stored.interval, current.interval):
        raise RecipeError(
            f"The models read '{name}' in intervals of {format_count(stored_length.days + 1, 'day')}, but it now has "
            f"intervals of {length.days + 1}. Give its source the `per` of the run that trained them."
        )
    return length


def _compute_shift(stored_start: date, start: date, is_stated: bool, *, is_daily: bool) -> relativedelta:
    """Return the shift between two periods: whole years if the starts are only first acquisitions that nearly agree."""
    years = relativedelta(years=round((start - stored_start).days / 365.25))
    if start == stored_start + years or (
        not is_stated and abs(start - (stored_start + years)).days <= MAX_START_JITTER_DAYS
    ):
        return years
    if is_daily:
        return relativedelta(days=(start - stored_start).days)
    return relativedelta(start.replace(day=1), stored_start.replace(day=1))


def _build_distance_error(layer: Layer, band: str, day: date, stored_period: Period, period: Period) -> Exception:
    problem = (
        f"The models were trained on {stored_period}, and read {layer.name}.{band}. In {period} that is {day}, "
        f"and '{layer.name}' has no clear date within {MAX_DISTANCE_DAYS} days of it."
    )
    if layer.period and period.start <= day <= period.end:
        return NoClearScenes(f"{problem} Add imagery, or train again.")
    return RecipeError(f"{problem} Set `dates` to a period of the same length, or train again.")
