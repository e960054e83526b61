"""Settings of the texture feature."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, field_validator

from quadrat.core.limits import MAX_GREY_LEVELS, MAX_WINDOW
from quadrat.recipe.base import DROP_DUPLICATES, Keyword, OneOrMany
from quadrat.recipe.windows import WindowSettings

Measure = Literal[
    "mean", "variance", "homogeneity", "contrast", "dissimilarity", "entropy", "second_moment", "correlation"
]
MEASURES: tuple[Measure, ...] = get_args(Measure)


def _normalize_offsets(value: Any) -> Any:
    is_list_of_pairs = isinstance(value, list | tuple) and all(isinstance(item, list | tuple) for item in value)
    offsets = value if is_list_of_pairs else [value]
    if not all(isinstance(offset, list | tuple) and len(offset) == 2 for offset in offsets):
        raise ValueError(f"expected [rows, columns], such as [1, 1], or a list of such pairs, but got {value!r}")
    return offsets


Shift = Annotated[int, Field(ge=-MAX_WINDOW, le=MAX_WINDOW)]


class TextureSettings(WindowSettings):
    """Grey-level co-occurrence measures in a moving window, for every input band."""

    op: Literal["texture"] = "texture"
    measures: Annotated[OneOrMany[Keyword[Measure]], DROP_DUPLICATES] = Field(MEASURES, min_length=1)
    """The measures to compute."""
    levels: int = Field(64, ge=2, le=MAX_GREY_LEVELS)
    """The number of grey levels."""
    offset: Annotated[tuple[tuple[Shift, Shift], ...], BeforeValidator(_normalize_offsets), DROP_DUPLICATES] = Field(
        ((1, 1),), min_length=1
    )
    """From a pixel to its partner, as [rows down, columns right]. With a list, each measure is their average."""
    value_range: tuple[float, float] | None = None
    """The values that the grey levels span. Default: each band's 1st and 99th percentiles."""
    symmetric: bool = False
    """Whether each pair also counts in reverse."""
    pick: Keyword[Literal["all", "highest_entropy"]] = "all"
    """`highest_entropy` measures only the input band whose grey levels have the highest entropy."""

    @field_validator("offset")
    @classmethod
    def _validate_nonzero_offsets(cls, offsets: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        if (0, 0) in offsets:
            raise ValueError("[0, 0] pairs each pixel with itself. Use a step such as [1, 1]")
        return offsets

    @field_validator("value_range")
    @classmethod
    def _validate_value_range(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError(f"expected [minimum, maximum], but got [{bounds[0]:g}, {bounds[1]:g}]")
        return bounds

    def has_data_dependent_bands(self) -> bool:
        return self.pick != "all"
