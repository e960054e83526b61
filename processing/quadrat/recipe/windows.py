"""Settings that every moving-window feature has."""

from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from quadrat.core.limits import MAX_WINDOW
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.base import DROP_DUPLICATES, FeatureSettings, OneOrMany


def validate_odd_window(window: int) -> int:
    if window % 2 == 0:
        raise ValueError(f"a window needs a centre, so it must be odd. Use {window - 1} or {window + 1}, not {window}")
    return window


OddWindow = Annotated[int, Field(ge=3, le=MAX_WINDOW), AfterValidator(validate_odd_window)]


class WindowSettings(FeatureSettings):
    window: Annotated[OneOrMany[OddWindow], DROP_DUPLICATES] = Field((3,), min_length=1)
    """The window's side in pixels, odd. A list gives every band at each size."""
    # The defaults are not serialised, because stored runs' layer keys hash the settings without them.
    adaptive: bool = Field(False, exclude_if=lambda adaptive: not adaptive)
    """Whether a window that spans an edge shifts to its pixel's side. This doubles the spatial buffer."""
    guide: Annotated[OneOrMany[str], DROP_DUPLICATES] = Field((), exclude_if=lambda guide: not guide)
    """The layers or bands in which adaptive windows detect edges. Default: every band of the layers in `of`."""

    @field_validator("guide")
    @classmethod
    def _validate_guide(cls, guide: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if guide and not info.data.get("adaptive", True):
            raise ValueError("only adaptive windows have a guide. Add adaptive: true, or remove guide")
        return guide

    def get_guide_references(self) -> tuple[str, ...]:
        return self.guide or tuple(dict.fromkeys(BandReference.parse(reference).layer for reference in self.of))

    def get_input_references(self) -> tuple[str, ...]:
        return *self.of, *self.guide
