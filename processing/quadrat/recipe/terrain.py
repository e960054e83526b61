"""Settings of the terrain feature."""

import re
from datetime import date, timedelta
from typing import Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from quadrat.core.limits import MAX_INSOLATION_DAYS
from quadrat.recipe.base import FeatureSettings, Keyword, OneOrMany

TerrainIndex = Literal[
    "slope",
    "aspect",
    "tpi",
    "direct_insolation",
    "diffuse_insolation",
    "total_insolation",
    "insolation_duration",
    "modified_catchment_area",
    "twi",
    "mrvbf",
    "mrrtf",
]
HeightUnit = Literal["metre", "foot", "us_foot", "centimetre"]
TERRAIN_MODEL_PATTERN = re.compile(r"(?i)(?<![a-z])(dtm|dem|dgm|mdt|mnt|nmt|srtm|terrain|elevation)(?![a-z])")
"""Matches the source names that `scenarios: auto` treats as terrain models."""


class TerrainSettings(FeatureSettings):
    """Slope, aspect, position, insolation, wetness and flatness from a terrain model."""

    interpolates_input = True

    op: Literal["terrain"] = "terrain"
    of: OneOrMany[str]
    """The terrain model: a layer of one band, a LiDAR layer (its `dtm`), or `layer.band`."""
    names: OneOrMany[Keyword[TerrainIndex]] = get_args(TerrainIndex)
    """The bands to compute, in this order."""
    height_unit: Keyword[HeightUnit] | None = None
    """The unit of the heights. The default is the CRS's vertical unit, or else metres. Required for a CRS in feet."""
    tpi_radius: float | None = Field(None, gt=0)
    """The radius of the position index, in metres. The default is 100, kept between 1 and 127 pixels."""
    insolation_start: date = date(2021, 3, 20)
    """The first day of insolation. The default is an equinox, which favours neither hemisphere."""
    insolation_end: date | None = None
    """The last day of insolation, for the daily mean over a season. The default is the first day."""
    insolation_day_step: int = Field(5, ge=1)
    """Days between the sampled days of a season."""
    insolation_hour_step: float = Field(0.5, ge=0.1, le=4)
    """Hours between the sampled positions of the sun."""
    transmittance: float = Field(0.7, gt=0, le=0.9)
    """The fraction of sunlight that a clear sky lets through to sea level when the sun is overhead."""
    latitude: float | None = Field(None, ge=-90, le=90)
    """One latitude for insolation, in degrees. The default is each row's own, from the grid."""
    flat_slope: float = Field(16, gt=0)
    """The slope, in percent, at which the finest step of `mrvbf` and `mrrtf` counts as half flat."""

    @field_validator("of")
    @classmethod
    def _validate_single_input(cls, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if len(inputs) != 1:
            raise ValueError("name one terrain model")
        return inputs

    @field_validator("names")
    @classmethod
    def _drop_duplicate_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("give at least one name, such as [slope, twi]")
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _validate_season(self) -> Self:
        if not 1 <= self._count_season_days() <= MAX_INSOLATION_DAYS:
            raise ValueError(
                f"insolation_end ({self.insolation_end}) must lie within a year after insolation_start "
                f"({self.insolation_start}). Set both"
            )
        return self

    def list_insolation_days(self) -> list[date]:
        return [
            self.insolation_start + timedelta(days)
            for days in range(0, self._count_season_days(), self.insolation_day_step)
        ]

    def _count_season_days(self) -> int:
        return ((self.insolation_end or self.insolation_start) - self.insolation_start).days + 1
