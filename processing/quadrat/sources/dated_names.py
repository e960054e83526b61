"""Find the dates in file names and band descriptions, and report those that are ambiguous."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from quadrat.recipe.dates import MONTHS, compile_date_format

_YEAR, _MONTH_NAME = r"(?P<year>(?:19[7-9]|20\d)\d)", f"(?P<name>{'|'.join(sorted(MONTHS, key=len, reverse=True))})"
_TIME = r"(?:[T _-]?(?P<hour>[01]\d|2[0-3])(?P<colon>[:-]?)(?P<minute>[0-5]\d)(?P=colon)(?P<second>[0-5]\d)Z?)?"
DATE_PATTERNS = tuple(
    re.compile(rf"(?i)(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}(?P<separator>[-_.:/]?)(?P<month>[01]\d)(?P=separator)(?P<day>[0-3]\d){_TIME}",
        rf"{_YEAR}(?P<separator>[-_./])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
        rf"(?P<first>\d\d?)(?P<separator>[-_./])(?P<other>\d\d?)(?P=separator){_YEAR}",
        rf"(?P<first>\d\d)(?P<other>\d\d){_YEAR}",
        rf"{_YEAR}[-_. ]?{_MONTH_NAME}[-_. ]?(?P<day>\d\d?)",
        rf"(?P<day>\d\d?)[-_. ]?{_MONTH_NAME}[-_. ]?{_YEAR}",
        rf"(?<![a-z]){_MONTH_NAME}[-_. ]?(?P<day>\d\d?)[-_., ]+{_YEAR}",
        rf"(?:(?<![a-z])(?:a|doy))?{_YEAR}(?:[-_]?doy)?[-_]?(?P<day_of_year>[0-3]\d\d){_TIME}",
        rf"{_YEAR}[-_.]?(?P<month>[01]\d)(?![a-z]|[-_.]\d\d(?![\dm]))",
        rf"{_YEAR}[-_. ]?{_MONTH_NAME}(?![a-z])",
        rf"(?<![a-z]){_MONTH_NAME}[-_. ]?{_YEAR}",
    )
)
"""In order of precedence. A month without a day stands for its first day."""
PRODUCT_NAME_PATTERN = re.compile(r"S2[A-D]_MSIL|L[COTE]0\d_|M[OYC]D\d\d\w*\.A")
"""Suppliers' names, whose first date is the acquisition and whose second is the processing."""


class DatedName(NamedTuple):
    timestamps: tuple[datetime, ...]
    """One for each day that the name may denote."""
    remainder: str
    """The name without its dates."""


def parse_dated_name(name: str, date_format: str | None = None) -> DatedName:
    """Find the dates in `name`. With the `strptime` format `date_format`, only its first match counts."""
    is_first_decisive = date_format or PRODUCT_NAME_PATTERN.search(name)
    for pattern in [compile_date_format(date_format)] if date_format else DATE_PATTERNS:
        matches = {
            match: timestamps
            for match in pattern.finditer(name)
            if (timestamps := list(_iterate_timestamps(match, date_format)))
        }
        if not matches:
            continue
        by_day: dict[object, datetime] = {}
        for match, timestamps in reversed(matches.items()):
            name = f"{name[: match.start()].rstrip('_-. ')}_{name[match.end() :].lstrip('_-. ')}"
            by_day = {} if is_first_decisive else by_day
            by_day |= {timestamp.date(): timestamp for timestamp in timestamps}
        # R prefixes an X to a name that starts with a digit.
        return DatedName(tuple(sorted(by_day.values())), re.sub(r"^X_", "", name).strip("_"))
    return DatedName((), name)


def parse_dated_names(names: Sequence[str]) -> list[DatedName] | None:
    """Parse band descriptions. Return None unless there are several and each has one unambiguous date."""
    if len(names) < 2 or not parse_dated_name(names[0]).timestamps:
        return None
    parsed = [parse_dated_name(name) for name in names]
    return parsed if all(len(name.timestamps) == 1 for name in parsed) else None


def _iterate_timestamps(match: re.Match[str], date_format: str | None) -> Iterator[datetime]:
    """Yield each valid reading of `match`: day first and month first, if it starts with two short numbers."""
    if date_format:
        with suppress(ValueError):
            yield datetime.strptime(match[0], date_format).replace(tzinfo=UTC)
        return
    fields = {key: int(text) for key, text in match.groupdict("").items() if text.isdecimal()}
    time = {key: fields.get(key, 0) for key in ("hour", "minute", "second")}
    if "first" in fields:
        texts = [(f"{fields['first']} {fields['other']}", order) for order in ("%d %m", "%m %d")]
    elif "day_of_year" in fields:
        texts = [(str(fields["day_of_year"]), "%j")]
    else:
        month = fields["month"] if "month" in fields else MONTHS[match["name"].lower()]
        texts = [(f"{month} {fields.get('day', 1)}", "%m %d")]
    for text, order in texts:
        with suppress(ValueError):
            day = datetime.strptime(f"{fields['year']} {text}", f"%Y {order}")
            yield day.replace(hour=time["hour"], minute=time["minute"], second=time["second"], tzinfo=UTC)
