"""The dates and variables of a stack's bands, from its time axis or its band descriptions."""

from collections.abc import Sequence

from quadrat.raster.layer import Band
from quadrat.recipe.dates import Period
from quadrat.sources.dated_names import parse_dated_name, parse_dated_names
from quadrat.sources.files.band_files import parse_product_label
from quadrat.sources.files.header import FileBand
from quadrat.sources.files.paths import get_file_name


def get_default_variable(source_name: str, href: str) -> str:
    """Return the variable of bands that have no name but a date: the band in the file's name, else `source_name`."""
    return parse_product_label(parse_dated_name(get_file_name(href)).remainder) or source_name


def assign_band_dates(bands: Sequence[FileBand], default_variable: str) -> tuple[Band, ...]:
    """Return the layer's bands. They have a time if the file has a time axis, or several dates as descriptions."""
    names = parse_dated_names([band.name for band in bands])
    if any(band.time for band in bands) or not names or len({name.timestamps for name in names}) == 1:
        return tuple(Band(band.name, band.wavelength, time=band.time, variable=band.variable) for band in bands)
    return tuple(
        Band(band.name, band.wavelength, None, Period(timestamp.date(), timestamp.date()), variable or default_variable)
        for band, ((timestamp,), variable) in zip(bands, names, strict=True)
    )
