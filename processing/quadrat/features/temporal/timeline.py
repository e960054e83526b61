"""The time axis of a temporal feature. It is fitted state, so a stored model gets the same axis in another year."""

import calendar
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from dateutil.relativedelta import relativedelta

from quadrat.core.errors import FeatureError
from quadrat.features.context import FeatureContext
from quadrat.raster.layer import Layer
from quadrat.raster.series import get_period
from quadrat.recipe.dates import Period

DAYS_PER_YEAR = 365.25
MIN_OVERLAP_FRACTION = 0.5
"""Of the longer of the fitted period and the series' period."""


class Timeline(NamedTuple):
    start: date
    span: int
    """The days from `start` to the last day of the period."""
    start_day_of_year: int
    """The day of the year of `start` in the year of the fit. 1 January is 1."""

    @property
    def period(self) -> Period:
        return Period(self.start, self.start + timedelta(self.span))


def fit_timeline(source: Layer, context: FeatureContext, fit_from: str | None) -> Timeline:
    """Return the period of `source`. With `fit_from`, return that run's period, moved to the year of `source`."""
    period, is_declared = get_period(source), source.period is not None
    assert period
    # Without 29 February, the same `dates` give the same number of steps in every year.
    span = (period.end - period.start).days - (_count_leap_days(period) if is_declared else 0)
    state = np.array([period.start.toordinal(), span, is_declared], np.int64)
    start_ordinal, span, was_declared = context.fit("timeline", state, lambda: {"period": state}, fit_from)[
        "period"
    ].tolist()
    fitted_start = date.fromordinal(start_ordinal)
    # The first acquisition date differs between years, so only declared `dates` move the start within the year.
    year_shift = relativedelta(years=round((period.start - fitted_start).days / DAYS_PER_YEAR))
    start = period.start if is_declared and was_declared else fitted_start + year_shift
    timeline = Timeline(start, span, fitted_start.timetuple().tm_yday)
    overlap = (min(period.end, timeline.period.end) - max(period.start, start)).days
    if overlap < MIN_OVERLAP_FRACTION * max(span, (period.end - period.start).days):
        raise FeatureError(
            f"'{context.name}' was fitted on the period {Timeline(fitted_start, span, 0).period}, but its input "
            f"covers {period}. Set the source's `dates` to the same part of one year."
        )
    return timeline


def _count_leap_days(period: Period) -> int:
    years = filter(calendar.isleap, range(period.start.year, period.end.year + 1))
    return sum(period.start < date(year, 2, 29) <= period.end for year in years)
