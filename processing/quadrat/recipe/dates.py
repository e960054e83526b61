"""Parsing of a source's `dates`, in ISO 8601 or in English."""

import calendar
import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from dateutil.relativedelta import relativedelta

MIN_DATE = date(1900, 1, 1)
PERIOD_FORMAT_HINT = "Write it like 2020-06-01/2020-06-30, 2020-06, 1 June 2020 to 15 July 2020, or last 30 days"
MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTHS = {name[:length]: month for month, name in enumerate(MONTH_NAMES, 1) for length in (3, 4, 9)}
OPEN_ENDS = ("", "..", "now", "today", "present")
SEPARATORS = (r"\s+(?:to|until|till|through|and|-)\s+", r"\s*/\s*", r"\s*(?:\.\.+|--|[\u2013\u2014])\s*", "-")
DATE_DIRECTIVE_PATTERNS = {
    "%Y": r"\d{4}",
    "%j": r"\d{3}",
    "%b": "[A-Za-z]{3}",
    **dict.fromkeys(("%y", "%m", "%d", "%H", "%M", "%S"), r"\d\d"),
}


class Period(NamedTuple):
    """A date range that includes both `start` and `end`."""

    start: date
    end: date

    @classmethod
    def parse(cls, text: str) -> Period:
        """Parse `start/end` in ISO 8601, as `str` formats it."""
        return cls(*map(date.fromisoformat, text.split("/")))

    def __str__(self) -> str:
        return f"{self.start}/{self.end}"


def span_periods(periods: Iterable[Period | None]) -> Period | None:
    """Return the shortest period that contains all of `periods` that are not None, or None if there is none."""
    days = [day for period in periods if period for day in period]
    return Period(min(days), max(days)) if days else None


class _PartialDate(NamedTuple):
    """A date whose omitted parts are None."""

    year: int | None = None
    month: int | None = None
    day: int | None = None


class _DateSyntaxError(ValueError):
    """The text is not a date. Splitting it at another separator may still succeed."""


def compile_date_format(date_format: str) -> re.Pattern[str]:
    """Return a pattern for the text that the `strptime` format `date_format` parses, within a longer name."""
    parts = re.split(r"(%.?)", date_format)
    directives = parts[1::2]
    is_valid = len(set(directives) & DATE_DIRECTIVE_PATTERNS.keys()) == len(directives)
    if not (is_valid and {"%Y", "%y"} & set(directives)):
        raise ValueError(
            f"'{date_format}' must have a year, and may use each of {', '.join(DATE_DIRECTIVE_PATTERNS)} once"
        )
    return re.compile(r"(?<!\d)" + "".join(DATE_DIRECTIVE_PATTERNS.get(part, re.escape(part)) for part in parts))


def format_period(value: Any) -> Any:
    """Convert a YAML date, year, [start, end] pair or {start:, end:} mapping to text."""
    if isinstance(value, dict) and value and value.keys() <= {"start", "end"}:
        value = [value.get("start"), value.get("end")]
    if isinstance(value, list | tuple) and len(value) == 2:
        return " to ".join(".." if end is None else str(format_period(end)) for end in value)
    return str(value) if isinstance(value, date | int) else value


def resolve_period(text: str, now: datetime) -> Period:
    """Parse `text`, resolving relative dates against `now`. Raise `ValueError` if it is invalid or ambiguous."""
    expression = " ".join(str(format_period(text)).lower().replace("\u2019", "'").split())
    try:
        period = _parse_relative_period(expression, now.date()) or _parse_absolute_period(expression, now.date())
    except _DateSyntaxError, OverflowError:
        raise ValueError(f"cannot read '{text}' as a period. {PERIOD_FORMAT_HINT}") from None
    if period.end < period.start:
        raise ValueError(f"'{text}' ends ({period.end}) before it starts ({period.start}). Put the earlier date first")
    return period


def _parse_relative_period(expression: str, today: date) -> Period | None:
    if expression in ("today", "yesterday"):
        day = today - timedelta(expression == "yesterday")
        return Period(day, day)
    if match := re.fullmatch(r"(?:the )?(?:last|past|previous) (\d{1,5}) (day|week|month|year)s?", expression):
        return Period(today - _make_duration(int(match[1]), match[2]) + timedelta(1), today)
    if match := re.fullmatch(r"(this|last|previous) (week|month|year)", expression):
        monday = today - timedelta(today.weekday())
        start = {"week": monday, "month": today.replace(day=1), "year": today.replace(month=1, day=1)}[match[2]]
        if match[1] == "this":
            return Period(start, today)
        return Period(start - _make_duration(1, match[2]), start - timedelta(1))
    if match := re.fullmatch(r"(this|last) year(?:'?s|,)? (.+)|(.+?),? (?:of )?(this|last) year", expression):
        return _parse_absolute_period(match[2] or match[3], today, today.year - ((match[1] or match[4]) == "last"))
    return None


def _make_duration(count: int, unit: str) -> relativedelta:
    return relativedelta(**{f"{unit}s": count})  # type: ignore[arg-type]


def _parse_absolute_period(expression: str, today: date, year: int | None = None) -> Period:
    """Parse an absolute period. `year` is the default year of its start."""
    start, end = _split_endpoints(expression)
    if start and end:
        start, end = _complete_endpoints(start, end, year)
    return Period(_expand_to_period(start).start if start else MIN_DATE, _expand_to_period(end).end if end else today)


def _split_endpoints(expression: str) -> tuple[_PartialDate | None, _PartialDate | None]:
    """Return the start and the end. An open endpoint is None."""
    if match := re.fullmatch(r"(?:until|till|to|up to) (.+)", expression):
        return None, _parse_partial_date(match[1])
    stripped = re.sub(r"^(?:from|since|between) | onwards?$", "", expression)
    for separator in SEPARATORS:
        parts = re.split(separator, stripped)
        if len(parts) == 2 and not _is_single_date(stripped) and not set(parts) <= set(OPEN_ENDS):
            try:
                first, last = (None if part in OPEN_ENDS else _parse_partial_date(part) for part in parts)
            except _DateSyntaxError:
                continue
            return first, last
    if match := re.fullmatch(r"(\d+/\d+/\d+) ?[-/] ?(\d+/\d+/\d+)", stripped):
        return _parse_partial_date(match[1]), _parse_partial_date(match[2])
    return _parse_partial_date(stripped), _parse_partial_date(stripped) if stripped == expression else None


def _is_single_date(expression: str) -> bool:
    return bool(re.fullmatch(r"\d{4}[-/]\d\d?|(\d\d?|[a-z]+)[-/]\d{4}", expression)) and not expression.endswith(
        OPEN_ENDS[2:]
    )


def _parse_partial_date(expression: str) -> _PartialDate:
    expression = re.sub(r"[t ]\d\d:\d\d[\d:.]*(z|[+-]\d\d:?\d\d)?$", "", expression)
    expression = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", expression))
    tokens = re.findall(r"[^\s,./-]+", expression)
    years = [int(token) for token in tokens if re.fullmatch(r"[12]\d{3}", token)]
    months = [MONTHS[token] for token in tokens if token in MONTHS]
    short_numbers = [int(token) for token in tokens if re.fullmatch(r"\d\d?", token)]
    if (
        not tokens
        or len(years) + len(months) + len(short_numbers) < len(tokens)
        or len(years) > 1
        or len(months) > 1
        or len(months) + len(short_numbers) > 2
    ):
        raise _DateSyntaxError
    year = years[0] if years else None
    if months:
        return _PartialDate(year, *months, *short_numbers)
    if year is None or re.fullmatch(r"\d\d?,? \d{4}", expression):
        # The day that ends 'June 1-10, 2020'.
        if len(short_numbers) > 1:
            raise _DateSyntaxError
        return _PartialDate(year, day=short_numbers[0])
    if len(short_numbers) == 2 and tokens[0] != str(year):
        if max(short_numbers) <= 12 and short_numbers[0] != short_numbers[1]:
            raise ValueError(f"'{expression}' could be day first or month first. Write it as year-month-day")
        short_numbers.sort()
    return _PartialDate(year, *short_numbers)


def _complete_endpoints(start: _PartialDate, end: _PartialDate, year: int | None) -> tuple[_PartialDate, _PartialDate]:
    """Fill each endpoint's omitted parts from the other, as in '1 to 15 June 2020' or 'November to March 2021'."""
    if start.day and start.month is None and end.day:
        start = start._replace(month=end.month)
    if end.day and end.month is None and start.day:
        end = end._replace(month=start.month)
    crosses_new_year = (end.month or 12) < (start.month or 1)
    if start.year is None:
        start = start._replace(year=end.year - crosses_new_year if end.year else year)
    if end.year is None and start.year:
        end = end._replace(year=start.year + crosses_new_year)
    return start, end


def _expand_to_period(partial_date: _PartialDate) -> Period:
    """Return the day, month or year that `partial_date` denotes."""
    year, month, day = partial_date
    if day is not None and month is None:
        raise _DateSyntaxError
    if year is None:
        raise ValueError("the period has no year. Add one, or write it like this year's June to August")
    try:
        if month is None:
            return Period(date(year, 1, 1), date(year, 12, 31))
        if day is None:
            return Period(date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1]))
        return Period(date(year, month, day), date(year, month, day))
    except ValueError:
        date_text = "-".join(f"{part:02}" for part in partial_date if part is not None)
        raise ValueError(f"the calendar has no {date_text}. Check the month and the day") from None
