"""Settings of the lidar feature."""

from typing import Literal

from pydantic import Field

from quadrat.recipe.base import FeatureSettings, Keyword, OneOrMany


class LidarSettings(FeatureSettings):
    op: Literal["lidar"] = "lidar"
    of: OneOrMany[str] = Field(min_length=1, max_length=1)
    """The source of LAS or LAZ files."""
    metrics: OneOrMany[str] | None = Field(None, min_length=1)
    """Band names, or the sets `standard` (lidR's 56), `shape`, `wetland` (the wetland study's 83) and `all`, the
    default. The elevations `dtm` and `dsm` are in no set, but a feature can always take them, as `of: layer.dtm`."""
    normalize: bool | Keyword[Literal["auto"]] = "auto"
    """Whether to subtract the terrain from z. `auto` does, unless the ground points already lie at zero."""
    remove_outliers: bool = True
    """Whether to drop isolated points far above or below the rest. Noise and withheld points are always dropped."""
    max_density: int | None = Field(None, ge=1)
    """Thin to this many points in each square metre, so that overlapping flight lines leave no stripes."""
    ground_threshold: float = Field(0.15, ge=0)
    """The height in metres below which `n_below_ground_threshold` counts."""
    crown_threshold: float = Field(2.0, ge=0)
    """The height in metres above which a return is from a tree."""
    echo_radius: float = Field(1.0, ge=0.05, le=10)
    """The radius in metres of the echo ratio's sphere and cylinder. About twice the point spacing suits."""
