"""Time series: layers whose bands have a `Band.time`, grouped by `Band.variable`."""

from collections.abc import Sequence
from datetime import date

from quadrat.raster.layer import Band, Layer
from quadrat.recipe.dates import Period, span_periods


def get_variable(band: Band) -> str:
    """Return the name of `band` without its date."""
    return band.variable or band.name


def get_band_date(band: Band) -> date:
    """Return the middle day of the acquisitions behind `band`, which must have a time."""
    assert band.time
    return band.time.start + (band.time.end - band.time.start) / 2


def group_by_variable(bands: Sequence[Band]) -> dict[str, list[int]]:
    """Return the indices of the dated `bands` by variable, in date order. Bands without a time are omitted."""
    groups: dict[str, list[int]] = {}
    for index, band in enumerate(bands):
        if band.time:
            groups.setdefault(get_variable(band), []).append(index)
    return {
        variable: sorted(indices, key=lambda index: get_band_date(bands[index])) for variable, indices in groups.items()
    }


def is_series(bands: Sequence[Band]) -> bool:
    """Return whether any variable of `bands` has more than one date."""
    return any(len(indices) > 1 for indices in group_by_variable(bands).values())


def get_period(layer: Layer) -> Period | None:
    """Return the stated `dates` of the sources of `layer`, else the span of its bands. None if it has no dates."""
    return layer.period or span_periods(band.time for band in layer.bands)


def compute_day_offset(band: Band, period: Period) -> int:
    """Return the position of `band` in `period`, in days since its start."""
    return (get_band_date(band) - period.start).days
