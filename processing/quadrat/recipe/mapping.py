"""Settings of the map."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from quadrat.core.limits import MAX_EDGE_PRESERVING_WIDTH, MAX_WINDOW
from quadrat.recipe.base import Keyword, OneOrMany, Settings


def _validate_odd_width(width: int) -> int:
    if width and width % 2 == 0:
        raise ValueError(f"a window has a centre pixel, so its width is odd. Use {width - 1} or {width + 1}")
    return width


FilterWidth = Annotated[int, Field(ge=0, le=MAX_WINDOW), AfterValidator(_validate_odd_width)]


class MapSettings(Settings):
    scenario: str = "best"
    """The scenario to map. `best` has the highest macro F1, or the lowest RMSE."""
    classifier: str = "best"
    """The classifier to map with."""
    method: Keyword[Literal["vote", "refit"]] = "vote"
    """`vote`: the majority, or mean, of the splits' models. `refit`: one model trained on all the reference data."""
    also: OneOrMany[str] = ()
    """Further scenarios to map with the same classifier, or `every`."""
    probabilities: bool = False
    """Also publish the models' mean class probabilities."""
    probability_smoothing: FilterWidth = 0
    """The width in pixels of a window over which probabilities are averaged before the class is assigned."""
    preserve_edges: bool = False
    """Whether that average weights each neighbour by its similarity to the pixel, which retains thin features."""
    majority_filter: FilterWidth = 0
    """The width in pixels of a window whose most frequent class is assigned to its centre pixel."""
    minimum_mapping_unit: float = Field(0, ge=0)
    """In square metres. Smaller patches join their largest neighbour."""
    applicability: bool = True
    """Publish the area of applicability, which excludes pixels that are unlike the training data."""
    appearance: bool = True
    """Store a few bands of the imagery with the run, for change detection by a later run."""
    patches: bool = False
    """Also publish the map's patches as polygons."""
    web_mercator: bool = False
    """Also publish a copy in EPSG:3857, for clients such as MapLibre."""

    @model_validator(mode="after")
    def _validate_edge_preserving_width(self) -> Self:
        if self.preserve_edges and self.probability_smoothing > MAX_EDGE_PRESERVING_WIDTH:
            raise ValueError(
                f"probability_smoothing is {self.probability_smoothing}, and the limit with preserve_edges is "
                f"{MAX_EDGE_PRESERVING_WIDTH}. Use a narrower window"
            )
        if self.preserve_edges and "probability_smoothing" not in self.model_fields_set:
            raise ValueError("preserve_edges needs the width of a window. Add probability_smoothing: 5")
        return self
