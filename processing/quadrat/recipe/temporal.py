"""Settings of the time-series features."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from quadrat.recipe.base import DROP_DUPLICATES, FeatureSettings, Keyword, OneOrMany

OutlierDirection = Literal["auto", "low", "high", "both", "none"]
TemporalMetric = Literal["quantiles", "harmonics", "rates", "phenology"]


class InterpolateSettings(FeatureSettings):
    """A gap-free series on regular steps, from irregular dates with missing values."""

    op: Literal["interpolate"] = "interpolate"
    of: OneOrMany[str] = Field(min_length=1)
    """The series. Several are merged through their common bands."""
    method: Keyword[Literal["linear", "whittaker", "covariance"]] = "linear"
    """`whittaker` smooths, and resists missed cloud. `covariance` fills a date from the pixels that are clear on it."""
    step: int = Field(16, ge=1, le=366)
    """The days between output dates, counted from the start of the period."""
    max_gap: int | None = Field(180, ge=0)
    """The longest gap between two observations that is filled, in days. `null` fills every gap."""
    smoothing: float = Field(10, ge=1, le=100)
    """For `whittaker`: the time scale of the smoothing, in days."""
    outliers: Keyword[OutlierDirection] = "auto"
    """For `whittaker`: which spikes to down-weight. `auto` is `low` for vegetation indices, otherwise `both`."""


class TemporalSettings(FeatureSettings):
    """Metrics of each variable of a series: quantiles, harmonics, rates of change and phenology."""

    op: Literal["temporal"] = "temporal"
    of: OneOrMany[str] = Field(min_length=1)
    """The series. Several are merged through their common bands."""
    metrics: Annotated[OneOrMany[Keyword[TemporalMetric]], DROP_DUPLICATES] = Field(
        get_args(TemporalMetric), min_length=1
    )
    """The groups of metrics to compute."""
    percentiles: Annotated[OneOrMany[Annotated[int, Field(ge=0, le=100)]], DROP_DUPLICATES] = Field(
        (0, 10, 25, 50, 75, 90, 100), min_length=1
    )
    """For `quantiles`: whole numbers from 0 (the minimum) to 100 (the maximum)."""
    harmonics: int = Field(3, ge=1, le=12)
    """For `harmonics`: the number of frequencies, starting at one cycle a year."""
    rate_days: int = Field(10, ge=1, le=366)
    """For `rates`: the minimum number of days between the two observations that give a rate."""
    threshold: float = Field(0.5, gt=0, lt=1)
    """For `phenology`: the fraction of the rise from base to peak at which a season starts and ends."""
