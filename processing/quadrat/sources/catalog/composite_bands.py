"""The output bands of a composite: one for each band, method and time interval."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_BANDS
from quadrat.raster.layer import Band
from quadrat.recipe.dates import Period

COUNT_BAND = "clear_count"
SEASONS = ("djf", "mam", "jja", "son")


class CompositeBand(NamedTuple):
    band: Band
    """The band of the output layer."""
    interval: str
    """The label of the time interval."""
    source_band: str
    """The name of the scene band."""
    method: str
    """A composite method, or COUNT_BAND."""

    @property
    def input_bands(self) -> list[str]:
        """The scene bands that the values depend on."""
        return [self.source_band, "red", "nir"] if self.method == "greenest" else [self.source_band]


def format_interval_label(day: date, per: str | None) -> str:
    """Return the label of the `per` interval that contains `day`. December is in the next year's first season."""
    season = f"{day.year + (day.month == 12)}_{SEASONS[day.month % 12 // 3]}"
    return {None: "", "date": f"{day:%Y_%m_%d}", "month": f"{day:%Y_%m}", "season": season, "year": f"{day:%Y}"}[per]


def plan_composite_bands(
    bands: Sequence[Band], count_source_band: str, methods: Sequence[str], intervals: Mapping[str, Sequence[date]]
) -> tuple[CompositeBand, ...]:
    """List the outputs by interval, named as `red`, `red_p25`, `red_2020_06` or `red_p25_2020_06`.

    `intervals` gives the acquisition dates by label. COUNT_BAND counts the clear days of `count_source_band`.
    """
    if len(bands) * len(methods) * len(intervals) > MAX_BANDS:
        raise LimitError(f"The source would have more than {MAX_BANDS:,} bands. Choose fewer bands or dates.")
    outputs = []
    for interval, dates in intervals.items():
        for band in bands:
            is_count = band.name == COUNT_BAND
            for method in [COUNT_BAND] if is_count else methods:
                variable = f"{band.name}_{method}" if len(methods) > 1 and not is_count else band.name
                name = f"{variable}_{interval}" if interval else variable
                # With several dates or methods, a spectral index would match an arbitrary one by wavelength.
                wavelength = band.wavelength if len(methods) * len(intervals) == 1 else None
                family = band.family if name == band.name else band.name
                time = Period(min(dates), max(dates))
                output_band = Band(name, wavelength, family, time, variable if interval else None)
                outputs.append(
                    CompositeBand(output_band, interval, count_source_band if is_count else band.name, method)
                )
    return tuple(outputs)
