"""Settings of the profile feature."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from quadrat.core.limits import MAX_WINDOW
from quadrat.recipe.base import FeatureSettings, OneOrMany

DEFAULT_RADII = (2, 4, 6, 8, 10)


class ProfileSettings(FeatureSettings):
    """Opening and closing by reconstruction of every input band, with disks of several sizes."""

    op: Literal["profile"] = "profile"
    radii: OneOrMany[Annotated[int, Field(ge=1, le=MAX_WINDOW // 2)]] = DEFAULT_RADII
    """The disks' radii, in pixels. Each gives one opening and one closing of every band."""

    @field_validator("radii")
    @classmethod
    def _sort_radii(cls, radii: tuple[int, ...]) -> tuple[int, ...]:
        if not radii:
            raise ValueError("give at least one radius, such as [2, 4, 6]")
        return tuple(sorted(set(radii)))
