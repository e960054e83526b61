"""Settings of the focal feature."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from quadrat.recipe.base import DROP_DUPLICATES, Keyword, OneOrMany
from quadrat.recipe.windows import WindowSettings

FocalStatistic = Literal["mean", "std"]


class FocalSettings(WindowSettings):
    """The mean and standard deviation in a moving window, for every input band."""

    op: Literal["focal"] = "focal"
    statistics: Annotated[OneOrMany[Keyword[FocalStatistic]], DROP_DUPLICATES] = Field(
        get_args(FocalStatistic), min_length=1
    )
    """`mean`, `std` or both."""
