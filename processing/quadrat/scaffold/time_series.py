"""Time series: detection of cloudy dates, and selection of a representative date."""

import math
import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quadrat.preflight.clouds import MIN_REPORTED_CLOUD_FRACTION, estimate_cloud_fractions
from quadrat.preflight.coverage import read_pixel_sample
from quadrat.preflight.sections import format_percent
from quadrat.raster.layer import Layer
from quadrat.raster.series import group_by_variable
from quadrat.scaffold.entries import SourceEntry
from quadrat.sources.dates import parse_datetime_from_name

MAX_CLOUD_FRACTION = 0.5


def find_series_sources(source: SourceEntry, sources: Sequence[SourceEntry]) -> list[SourceEntry]:
    """Return the enabled `sources` with the bands and pixel size of `source`, including itself.

    A single-band file counts only if it has a date in its name.
    """
    layer = source.layer
    if (
        layer is None
        or source.source_type not in ("cube", "image")
        or (len(layer.bands) == 1 and not parse_datetime_from_name(os.path.basename(layer.details["files"][0]["href"])))
    ):
        return [source]
    return [
        other
        for other in sources
        if other.is_enabled and other.layer and other.layer.band_names == layer.band_names
        if other.source_type == source.source_type and math.isclose(other.pixel_size, source.pixel_size, rel_tol=0.01)
    ]


def flag_cloudy_sources(sources: Sequence[SourceEntry]) -> None:
    """Comment on cloudy dates, and disable those above MAX_CLOUD_FRACTION if a clear date remains."""
    series_sources = {
        str(index): source for index, source in enumerate(sources) if len(find_series_sources(source, sources)) > 1
    }
    for key, fraction in estimate_cloud_fractions(
        {key: source.layer for key, source in series_sources.items() if source.layer}
    ).items():
        series_sources[key].cloud_fraction = fraction if fraction >= MIN_REPORTED_CLOUD_FRACTION else 0
    for source in (source for source in series_sources.values() if source.cloud_fraction):
        source.comment += f" {format_percent(source.cloud_fraction)} of it looks like cloud, haze or snow."
        if source.cloud_fraction > MAX_CLOUD_FRACTION and not all(
            other.cloud_fraction for other in find_series_sources(source, sources)
        ):
            source.disable(source.comment)


def select_representative_date(series: Layer) -> list[str]:
    """Return the bands of the date most correlated with the temporal median, which excludes clouds and gaps."""
    indices = next(iter(group_by_variable(series.bands).values()), range(len(series.bands)))
    dates = pd.DataFrame(read_pixel_sample(series.select_bands(indices), max_patches=1).T)
    with np.errstate(invalid="ignore", divide="ignore"):
        similarity = dates.corrwith(dates.median(axis=1)) * dates.notna().mean()
    selected = series.bands[indices[int(similarity.fillna(-1).argmax())]]
    return [band.name for band in series.bands if band is selected or (band.time and band.time == selected.time)]
