"""The registry of sampling units: the values of the recipe's `unit` key, and what each one declares."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import ValidatorFunctionWrapHandler, WrapValidator


@dataclass(frozen=True)
class UnitSettings:
    implementation: str
    """The `sampling.unit.Unit` subclass as `module:Class`. It is imported on first use, not when a recipe loads."""
    is_zonal: bool
    """Whether a row holds the `statistics` of a polygon or a segment, and not one pixel."""
    maps_full_grid: bool
    """Whether the map covers the grid, and not only some polygons."""

    @property
    def classifies_polygons(self) -> bool:
        """Whether rows are given polygons, which are measured on each layer's native grid and scored as wholes."""
        return self.is_zonal and not self.maps_full_grid


UNITS = {
    "pixel": UnitSettings("quadrat.sampling.pixel_unit:PixelUnit", is_zonal=False, maps_full_grid=True),
    "polygon": UnitSettings("quadrat.sampling.polygon_unit:PolygonUnit", is_zonal=True, maps_full_grid=False),
    "segment": UnitSettings("quadrat.sampling.segment_unit:SegmentUnit", is_zonal=True, maps_full_grid=True),
}
DEFAULT_UNIT = "pixel"


def _validate_unit_name(name: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Also accept a unit that was added to `UNITS` after this module was imported."""
    return name if name in list(UNITS) else handler(name)


UnitName = Annotated[Literal[*UNITS], WrapValidator(_validate_unit_name)]  # type: ignore[valid-type]
