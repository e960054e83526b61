"""Text formatting for messages and reports."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal


def format_list(names: Iterable[object], max_items: int = 12) -> str:
    """Join the first `max_items` of `names`: 'a, b, c and 4 more'."""
    texts = [str(name) for name in names]
    joined = ", ".join(texts[:max_items])
    return joined if len(texts) <= max_items else f"{joined} and {len(texts) - max_items} more"


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, or else lists `choices`."""
    choices_by_key = {_normalize_name(choice): choice for choice in choices}
    matches = difflib.get_close_matches(_normalize_name(name), choices_by_key, n=1, cutoff=0.75)
    return (
        f"Did you mean '{choices_by_key[matches[0]]}'?"
        if matches
        else f"Choose from: {format_list(choices_by_key.values())}."
    )


def _normalize_name(name: str) -> str:
    """Lowercase `name` and strip leading zeros, since B8 means B08 and not the more similar B8A."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.lower())


def format_number(number: float, digits: int) -> str:
    """Round `number` to `digits` significant digits, without an exponent: '31,900'."""
    return f"{Decimal(f'{number:.{digits}g}'):,f}"


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Format `count` with its noun: '1 scene', '1,200 scenes'."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_interval(bounds: Sequence[float | None] | None, number_format: str, template: str = " ({})") -> str:
    """Return `template` filled with 'low to high' in `number_format`, or '' if a bound is missing or not finite."""
    if bounds is None or not all(bound is not None and math.isfinite(bound) for bound in bounds):
        return ""
    return template.format(" to ".join(format(bound, number_format) for bound in bounds))


def choose_number_format(magnitude: float | None, digits: int = 3) -> str:
    """Return the fixed-point format that shows `magnitude` with `digits` significant digits, such as 'z,.1f'."""
    exponent = math.floor(math.log10(abs(magnitude))) if magnitude and math.isfinite(magnitude) else 0
    return f"z,.{min(max(digits - 1 - exponent, 0), 12)}f"
