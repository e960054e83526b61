"""The sections of the output of `quadrat check`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from odc.geo.geobox import GeoBox


@dataclass
class CheckSection:
    title: str
    lines: list[str] = field(default_factory=list)
    headings: Sequence[str] = ()
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Warnings that would not stop the run."""


def format_percent(fraction: float) -> str:
    """Format `fraction` without rounding a partial value to 0% or 100%."""
    return "<1%" if 0 < fraction < 0.005 else ">99%" if 0.995 <= fraction < 0.99995 else f"{fraction:.0%}"


def format_crs_name(grid: GeoBox) -> str:
    return f"EPSG:{grid.crs.epsg}" if grid.crs.epsg else grid.crs.proj.name
