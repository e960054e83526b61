"""Settings of a run's area and grid."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from quadrat.recipe.base import Settings


def _normalize_crs(text: str) -> str:
    import pyproj

    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        raise ValueError(f"'{text}' is not a known CRS. Write it like EPSG:32633") from None
    if crs.is_compound:
        return crs.to_2d().to_string()
    return f"EPSG:{text}" if text.isdigit() else text


Crs = Annotated[str, AfterValidator(_normalize_crs)]


class Bounds(Settings):
    """A bounding box, in degrees unless `crs` is set."""

    west: float
    """The minimum x."""
    south: float
    """The minimum y."""
    east: float
    """The maximum x. It is above 180 for a box across the antimeridian."""
    north: float
    """The maximum y."""
    crs: Crs = "EPSG:4326"
    """The CRS of the four coordinates."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.west >= self.east or self.south >= self.north:
            raise ValueError("west must be less than east, and south less than north")
        if self.crs == "EPSG:4326" and (max(-self.west, self.east - 180) > 180 or max(-self.south, self.north) > 90):
            raise ValueError(
                f"bounds {(self.west, self.south, self.east, self.north)} are outside the range of EPSG:4326. "
                "Set their CRS, such as crs: EPSG:32633"
            )
        return self


class GridSettings(Settings):
    crs: Crs | None = None
    """Default: the first source's."""
    resolution: float | None = Field(None, gt=0)
    """The pixel size, in the CRS's unit. Default: the first source's."""
