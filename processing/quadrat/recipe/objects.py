"""Settings of the objects to classify: a layer of polygons, or segments."""

import os
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from quadrat.recipe.base import Location, OneOrMany, Settings, normalize_keyword
from quadrat.recipe.extent import Crs
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.reference import ReferenceSettings, Weighting
from quadrat.recipe.units import UnitSettings
from quadrat.recipe.validation import ValidationSettings

SEGMENT_STATISTICS = ("mean",)
"""A segment is homogeneous, so its other statistics mostly add noise."""
FILE_KEYS = ("layer", "crs", "encoding", "buffer", "weighting")


class ObjectSettings(Settings):
    path: Location | Annotated[tuple[Location, ...], Field(min_length=1)] | None = None
    """A file of polygons to classify, or a list or glob of them."""
    layer: str | None = None
    """The layer of `path`. Default: the only one with polygons."""
    crs: Crs | None = None
    """The CRS of `path`, if the file declares none or a wrong one."""
    encoding: str | None = None
    """The text encoding of a shapefile without a .cpg file, such as `cp1250`."""
    buffer: float | None = Field(None, ge=0)
    """The inward buffer in metres within which each polygon is measured. Default: `reference.buffer`."""
    weighting: Weighting | None = None
    """How the polygons' pixels are weighted. Default: `reference.weighting`."""
    segment: OneOrMany[str] = ()
    """The layers to segment, instead of `path`. `s2.red` selects one band."""
    size: float | None = Field(None, gt=0)
    """The mean area of a segment, in square metres. Default: that of 50 pixels."""
    fit_from: Location | None = None
    """A published run whose band scaling and merge threshold to segment with, instead of fitting them to `size`."""

    def build_file_settings(self, reference: ReferenceSettings | None) -> ReferenceSettings:
        """Return the settings with which to read and measure `path`. Defaults come from `reference`."""
        defaults = reference.model_dump(include={"buffer", "weighting"}) if reference else {}
        return ReferenceSettings(**defaults | self.model_dump(include={"path", *FILE_KEYS}, exclude_none=True))

    @model_validator(mode="after")
    def _validate_alternatives(self) -> Self:
        if bool(self.path) == bool(self.segment):
            raise ValueError("set either path, a file of polygons, or segment, the layer to segment")
        other_key, unused_keys = ("segment", ("size", "fit_from")) if self.path else ("path", FILE_KEYS)
        for key in unused_keys:
            if getattr(self, key) is not None:
                raise ValueError(f"{key} applies only with {other_key}. Remove it")
        return self


def choose_object_unit(objects: Any, unit: Any) -> Any:
    """Return the `unit` for the unvalidated `objects`. A contradicting `unit` is returned unchanged."""
    if normalize_keyword(unit) not in (None, "polygon", "segment"):
        return unit
    has_segment = objects.get("segment") if isinstance(objects, dict) else getattr(objects, "segment", None)
    return "segment" if has_segment else "polygon"


def validate_object_settings(unit: UnitSettings, validation: ValidationSettings, map_settings: MapSettings) -> None:
    """Raise ValueError for a setting that contradicts `objects`."""
    if not unit.is_zonal:
        raise ValueError("objects are classified by their statistics, not by pixel. Set unit: polygon, or remove unit")
    if validation.split == "pixel":
        raise ValueError("validation.split: pixel would put an object on both sides of a split. Remove it")
    for key in ("probability_smoothing", "majority_filter", "minimum_mapping_unit"):
        if getattr(map_settings, key):
            raise ValueError(f"map.{key} changes pixels, but each of the objects has one value. Remove it")


def _expand_path_shorthand(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | os.PathLike) else value


Objects = Annotated[ObjectSettings | None, BeforeValidator(_expand_path_shorthand)]
