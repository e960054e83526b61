"""Parse acquisition times from names, tags and arguments. Modification times in tags are ignored."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

from quadrat.core.errors import RecipeError
from quadrat.recipe.dates import resolve_period

# Year first, and not part of a longer number such as a tile's coordinates.
YEAR_FIRST_DATE_PATTERN = re.compile(
    r"(?<!\d)((?:19[7-9]|20\d)\d)([-_.:/]?)(0[1-9]|1[0-2])\2([0-3]\d)(?:(?!\d)|(?=\d{6}(?!\d)))"
)
ACQUISITION_TAG_PATTERN = re.compile(r"acqui\w*(date|time)\w*|date_acquired|sensing_time|flight_date")
MAXAR_NAME_PATTERN = re.compile(r"\d\d[A-Z]{3}\d{8}(?=-)")


def parse_datetime_from_name(name: str) -> datetime | None:
    """Return the first date in `name`. In a product name with two, the second is the processing date."""
    if maxar_match := MAXAR_NAME_PATTERN.match(name):
        with suppress(ValueError):
            return _convert_to_utc(datetime.strptime(maxar_match[0], "%y%b%d%H%M%S"))
    for year, _, month, day in YEAR_FIRST_DATE_PATTERN.findall(name):
        with suppress(ValueError):
            if (timestamp := datetime(int(year), int(month), int(day), tzinfo=UTC)) <= datetime.now(UTC):
                return timestamp
    return None


def _convert_to_utc(timestamp: datetime) -> datetime:
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def parse_date_argument(argument: str | date) -> datetime:
    """Parse the `date` argument: an ISO 8601 timestamp, or a day in any format that a recipe accepts."""
    with suppress(ValueError):
        return _convert_to_utc(datetime.fromisoformat(str(argument)))
    try:
        period = resolve_period(str(argument), datetime.now(UTC))
    except ValueError as error:
        raise RecipeError(f"date: {str(error).rstrip('.')}.") from None
    if period.start != period.end:
        raise RecipeError(f"date: '{argument}' is more than one day. Give the day of the flight, such as 2024-06-15.")
    return datetime.combine(period.start, datetime.min.time(), UTC)


def parse_datetime_from_tags(tags: Mapping[str, str]) -> datetime | None:
    for text in (text for key, text in tags.items() if ACQUISITION_TAG_PATTERN.fullmatch(key)):
        with suppress(ValueError):
            return _convert_to_utc(datetime.fromisoformat(text.strip("{} ")))
        if day := parse_datetime_from_name(text):
            return day
    return None


def is_time_series(band_names: Sequence[str]) -> bool:
    return len(band_names) > 1 and all(map(parse_datetime_from_name, band_names))
