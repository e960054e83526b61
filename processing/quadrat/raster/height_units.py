"""The vertical unit of elevation data, which reprojection does not convert."""

from collections.abc import Iterable

import pyproj

METRES_PER_UNIT = {"metre": 1.0, "foot": 0.3048, "us_foot": 1200 / 3937, "centimetre": 0.01}


def get_height_unit(crs: pyproj.CRS) -> float | None:
    """Return metres per vertical unit: that of the vertical axis, else 1.

    Return None for a horizontal CRS in feet, whose heights may be in feet or metres.
    """
    for axis in crs.axis_info:
        if axis.direction == "up":
            return float(axis.unit_conversion_factor)
    return 1.0 if crs.is_geographic or crs.axis_info[0].unit_conversion_factor == 1 else None


def find_common_height_unit(units: Iterable[float | None]) -> float | None:
    # Feet and US survey feet differ by two millimetres in a kilometre.
    distinct_units = {unit and round(unit, 4): unit for unit in units}
    return distinct_units.popitem()[1] if len(distinct_units) == 1 else None
