"""Settings common to all raster sources, and those of file sources."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from quadrat.recipe.base import Keyword, Location, OneOrMany, Settings
from quadrat.recipe.dates import compile_date_format, format_period, resolve_period

Resampling = Literal["nearest", "bilinear", "cubic", "average", "mode"]
Sensor = Literal["planetscope", "worldview", "sentinel_2", "landsat", "landsat_7"]


def _parse_ranges(value: Any) -> Any:
    """Parse `400-900`, `[400, 900]`, or a list of either."""
    if isinstance(value, str) or (isinstance(value, list | tuple) and value and isinstance(value[0], int | float)):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    return [re.split(r"\s*(?:-|\.\.|to)\s*", part.rstrip(" nm")) if isinstance(part, str) else part for part in value]


def _normalize_sensor(value: Any) -> Any:
    """Map a satellite's name to its family, whose members have the same bands."""
    if not isinstance(value, str):
        return value
    normalized = re.sub(r"[\W_]", "", value.lower())
    families = {
        "planet(scope)?": "planetscope",
        "worldview[23]?": "worldview",
        "sentinel2[abc]?": "sentinel_2",
        "landsat[89]?": "landsat",
        "landsat[457]": "landsat_7",
    }
    return next((family for pattern, family in families.items() if re.fullmatch(pattern, normalized)), value)


def _normalize_shift(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() <= {"east", "north"}:
        return value.get("east", 0), value.get("north", 0)
    return value


def _validate_band_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names or not all(name.strip() for name in names):
        raise ValueError("a name is missing. Give names, or leave the key out")
    if len(set(names)) < len(names):
        raise ValueError(f"'{next(name for name in names if names.count(name) > 1)}' is listed twice")
    return names


def _validate_composite(name: str) -> str:
    if not re.fullmatch(r"median|least_cloudy|greenest|p(100|[1-9]?\d)", name):
        raise ValueError(
            f"'{name}' is not a composite method. Choose median, least_cloudy, greenest or a percentile such as p25. "
            "For separate dates, months or seasons, use `per`"
        )
    return name


Composite = Keyword[Annotated[str, AfterValidator(_validate_composite)]]
BandNames = Annotated[OneOrMany[str], AfterValidator(_validate_band_names)]
Ranges = Annotated[tuple[tuple[PositiveFloat, PositiveFloat], ...], BeforeValidator(_parse_ranges)]


class RasterSettings(Settings):
    bands: BandNames | None = None
    """The bands to use, in this order: by name, or by number from 1. Default: all that are not bad or empty."""
    resampling: Keyword[Resampling] = "nearest"
    """The resampling method onto another grid. `average` suits a source much finer than the grid."""
    band_names: BandNames | None = None
    """Names for all of a file's bands. Default: their descriptions, else red, green and blue or b1, b2 and so on."""
    sensor: Annotated[Sensor, BeforeValidator(_normalize_sensor)] | None = None
    """Gives a file's bands their common names and wavelengths. Default: recognised from a delivery's file names."""
    wavelengths: tuple[PositiveFloat, ...] | Location | None = None
    """The centre of each of a file's bands, in nanometres or micrometres: a list, or a CSV or xlsx table."""
    wavelength_range: Ranges | None = None
    """Keep the bands within `[400, 900]` nanometres, or within any of a list of such ranges."""
    nodata: Literal[False] | float | None = None
    """A stored value that means missing, besides the file's own. `false` takes a black border and -9999 as data."""
    scale: OneOrMany[float] | None = None
    """A value is the stored number times `scale`, plus `offset`. One for all bands or one each; replaces the file's."""
    offset: OneOrMany[float] | None = None
    """Added after `scale`."""
    crs: str | None = None
    """The CRS of files that declare none, such as `EPSG:2180`."""
    shift: Annotated[tuple[float, float], BeforeValidator(_normalize_shift)] | None = None
    """Moves the source by `[east, north]` metres. `quadrat check` measures what is needed."""

    @field_validator("nodata", mode="plain")
    @classmethod
    def _parse_nodata(cls, value: Any) -> float | Literal[False] | None:
        """Distinguish 0 from false, which pydantic's coercion would not."""
        if value is None or value is False:
            return value
        if value is True or not re.fullmatch(r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|\.?nan)", str(value)):
            raise ValueError(f"must be a number or false, but got {value!r}")
        # NaN is always missing.
        return None if "nan" in str(value).lower() else float(value)

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if scale is not None and (not scale or 0 in scale):
            raise ValueError("must be a number other than 0, such as 0.0001")
        return scale


class DatedSettings(RasterSettings):
    """The selection and compositing of dates, common to catalogues and files."""

    dates: Annotated[str | None, BeforeValidator(format_period)] = None
    """The period, such as `2020-06-01/2020-06-30`, `2020-06` or `last 30 days`. Default: all dates."""
    composite: OneOrMany[Composite] | None = Field(None, min_length=1)
    """How dates are combined: `median`, `least_cloudy`, `greenest` or a percentile such as `p25`; or a list of these.
    Default: the median. Uploaded strips and tiles are mosaicked.
    """
    per: Keyword[Literal["date", "month", "season", "year"]] | None = None
    """The time interval that gets separate bands. Default: one composite of the entire period."""

    @property
    def methods(self) -> list[str]:
        """The distinct composite methods, in order."""
        return list(dict.fromkeys(self.composite or ["median"]))

    @property
    def selects_dates(self) -> bool:
        """Whether the source is read date by date, so that a period applies to it."""
        return True

    @field_validator("dates")
    @classmethod
    def _validate_dates(cls, text: str | None) -> str | None:
        if text is not None:
            resolve_period(text, datetime.now())
        return text


class FileSettings(DatedSettings):
    path: Annotated[OneOrMany[Location], Field(min_length=1)] | Annotated[dict[str, Location], Field(min_length=1)]
    """A file, glob, directory, archive or list; or one of these per band, by band name. It holds one image or
    delivery, or a [time series](time-series.md) if `dates`, `per`, `composite` or `cloud_mask` is set.
    """
    mask_clouds: bool = True
    """Apply the cloud mask of a Sentinel-2, Landsat, HLS or PlanetScope delivery."""
    cloud_mask: Annotated[OneOrMany[Location], Field(min_length=1)] | None = None
    """A mask file for each date, or a stack with a band for each."""
    cloud_mask_type: Keyword[Literal["binary", "scl", "qa_pixel", "fmask", "udm2"]] | None = None
    """The encoding of `cloud_mask`. Default: the one in the files' names, else `binary`, in which only 0 is clear."""
    date_format: str | None = None
    """The format of the date in file names and band descriptions, such as `%d-%m-%Y`. Default: recognised."""

    @property
    def selects_dates(self) -> bool:
        return bool(self.dates or self.per or self.composite)

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, text: str | None) -> str | None:
        if text is not None:
            compile_date_format(text)
        return text

    @model_validator(mode="after")
    def _validate_series_settings(self) -> Self:
        if self.cloud_mask_type and not self.cloud_mask:
            raise ValueError("cloud_mask_type needs cloud_mask")
        if self.date_format and not (self.selects_dates or self.cloud_mask):
            raise ValueError("date_format needs dates, per or composite")
        return self
