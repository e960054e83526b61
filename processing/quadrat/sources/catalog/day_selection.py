"""Select days by their cloud cover over the area, and validate the clear coverage."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np

from quadrat.core.errors import NoClearScenes
from quadrat.core.formatting import format_count
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.dates import Period
from quadrat.sources.catalog.cloud_cover import (
    AcquisitionDay,
    ScannedScene,
    compute_cover_percentages,
    count_clear_days,
)
from quadrat.sources.catalog.composite_bands import format_interval_label
from quadrat.sources.masks import CLEAR, OBSCURED

DEFAULT_MIN_CLEAR = 25


def select_days(
    days: Sequence[AcquisitionDay], settings: CatalogSettings
) -> tuple[dict[str, list[AcquisitionDay]], dict[str, str]]:
    """Return the selected days by interval, clearest first, and the reason for each skipped scene by its id."""
    days_by_interval: dict[str, list[AcquisitionDay]] = {}
    reasons: dict[date, str] = {}
    for day in days:
        if (day.states == OBSCURED).any() and not (day.states == CLEAR).any():
            reasons[day.date] = "no clear ground in the area"
        elif compute_cover_percentages(day.states)["cloud_percent"] > settings.max_cloud:
            reasons[day.date] = f"more than {settings.max_cloud:g}% cloud over the area"
        elif settings.per and not day.states.any():
            reasons[day.date] = "no pixels in the area"
        else:
            days_by_interval.setdefault(_get_interval_label(day.date, settings), []).append(day)
    for interval, candidates in days_by_interval.items():
        ranked = sorted(candidates, key=lambda day: (-np.count_nonzero(day.states == CLEAR), day.date))
        days_by_interval[interval] = ranked[: settings.max_days]
        reasons |= {
            day.date: f"not among the {settings.max_days} clearest days"
            for day in ranked[len(days_by_interval[interval]) :]
        }
    return days_by_interval, {
        scanned.scene.id: reasons[day.date] for day in days if day.date in reasons for scanned in day.scenes
    }


def compute_clear_percent(days: Sequence[AcquisitionDay], settings: CatalogSettings) -> float:
    """Return the percentage of the area that is clear on at least `settings.min_observations` days."""
    return 100 * float(np.mean(count_clear_days(days) >= settings.min_observations))


def validate_clear_coverage(
    name: str,
    days_by_interval: Mapping[str, Sequence[AcquisitionDay]],
    scenes: Sequence[ScannedScene],
    settings: CatalogSettings,
    is_user_selected: bool,
) -> None:
    """Raise `NoClearScenes` if less than `settings.min_clear` percent of the area is clear.

    With `is_user_selected`, the user listed the scenes, so there is no default minimum.
    """
    min_clear = settings.min_clear if settings.min_clear is not None else 0 if is_user_selected else DEFAULT_MIN_CLEAR
    clear = compute_clear_percent([day for days in days_by_interval.values() for day in days], settings)
    if clear == 0 or clear < min_clear:
        covered = 100 * np.any([scene.states for scene in scenes], axis=0).mean()
        frequency = f" on {settings.min_observations} days or more" if settings.min_observations > 1 else ""
        raise NoClearScenes(
            f"'{name}': only {clear:.3g}% of the area is clear{frequency} in {settings.dates or 'the catalogue'} "
            f"({format_count(len(scenes), 'scene')}, covering {covered:.3g}% of it). "
            + ("Widen `dates`" if clear == 0 else f"{min_clear:g}% is needed: widen `dates`, or lower `min_clear`")
            + (", or raise `max_cloud`." if settings.max_cloud < 100 else ".")
        )


def _get_interval_label(day: date, settings: CatalogSettings) -> str:
    if settings.dates and settings.per != "date":
        # Periods are in UTC, so a solar day can lie just outside one.
        start, end = Period.parse(settings.dates)
        day = min(max(day, start), end)
    return format_interval_label(day, settings.per)
