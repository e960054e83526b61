"""Longitudes and latitudes in degrees, minutes and seconds."""

import re
import unicodedata

import numpy as np
import pandas as pd

from quadrat.core.errors import ReferenceDataError
from quadrat.storage.tables import find_column, is_missing_value, is_number, parse_numbers

NUMBER = r"\d+(?:[.,]\d+)?"
ANGLE = re.compile(
    rf"(?P<prefix>[NSEW]?) ?(?P<sign>[-+]?)(?P<degrees>{NUMBER}) ?(?:°|D|DEG)?"
    rf"(?:[ :-]*(?<![\d.,])(?P<minutes>{NUMBER}) ?(?:'|(?P<minute_letter>M))?"
    rf"(?:[ :-]*(?<![\d.,])(?P<seconds>{NUMBER}) ?(?:\"|''|(?(minute_letter)S))?)?)? ?(?P<suffix>[NSEW]?)"
)
SYMBOLS = str.maketrans("º\u02da\u2032\u2019\u2018\xb4\u2033\u201d\u201c\u2212", "°°''''\"\"\"-")
HEMISPHERE_WORDS = ("hemisphere", "hem", "direction", "dir", "ref")


def has_angles(texts: pd.Series) -> bool:
    """Return whether some cell is written as an angle and not as a decimal number."""
    return any(not is_number(text) and _match_angle(text) for text in texts)


def parse_degrees(table: pd.DataFrame, column: str, hemispheres: str) -> np.ndarray:
    """Return decimal degrees, with any minutes, seconds and hemisphere from columns such as `lat_min`.

    `hemispheres` is "EW" or "NS", positive first.
    """
    axis_name = re.sub(r"(?i)[\W_]*deg(rees)?\W*$", "", column)
    # Beside a column named only `lat`, `lat_min` is a minimum.
    units = [("min", "minutes"), ("sec", "seconds")] if axis_name != column else []
    part_names = [
        *([f"{axis_name} {word}" for word in words] for words in units),
        [*(f"{axis_name} {word}" for word in HEMISPHERE_WORDS), hemispheres],
    ]
    parts = [part for names in part_names if (part := find_column(table, *names))]
    if not parts and not has_angles(table[column]):
        return parse_numbers(table, column, error=ReferenceDataError)
    degrees = np.full(len(table), np.nan)
    for index, (line, *cells) in enumerate(table[[column, *parts]].itertuples()):
        if not is_missing_value(cells[0]):
            text = " ".join(cells).strip()
            try:
                degrees[index] = _parse_angle(text, hemispheres)
            except ValueError as error:
                raise ReferenceDataError(
                    f"{table.attrs['location']}, line {line}, column '{column}': '{text}' {error}."
                ) from None
    return degrees


def _match_angle(text: str) -> re.Match[str] | None:
    return ANGLE.fullmatch(" ".join(unicodedata.normalize("NFKC", text.translate(SYMBOLS)).upper().split()))


def _parse_angle(text: str, hemispheres: str) -> float:
    if (match := _match_angle(text)) is None:
        raise ValueError("is not an angle. Write decimal degrees, or as 52°13'26.1\"N")
    parts = [float(part.replace(",", ".")) for part in match.group("degrees", "minutes", "seconds") if part]
    if any(part >= 60 for part in parts[1:]) or any(part % 1 for part in parts[:-1]):
        raise ValueError("needs minutes and seconds below 60, and decimals in its last part only")
    hemisphere = match["prefix"] + match["suffix"]
    if hemisphere not in ("", *hemispheres):
        raise ValueError(f"needs the hemisphere {' or '.join(hemispheres)}. Are longitude and latitude swapped")
    if match["sign"] == "-" and hemisphere == hemispheres[0]:
        raise ValueError(f"is both negative and {hemisphere}. Keep one")
    magnitude = sum(part / 60**index for index, part in enumerate(parts))
    return -magnitude if match["sign"] == "-" or hemisphere == hemispheres[1] else magnitude
