"""The features that `scenarios: auto` proposes for a time series.

Their settings do not depend on acquisition dates or cloud, so a recipe expands to the same features in another year.
"""

from collections.abc import Callable
from typing import NamedTuple

from quadrat.features.indices import list_available_indices
from quadrat.raster.layer import Layer
from quadrat.raster.series import get_period, group_by_variable
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.spectral import IndicesSettings, MnfSettings
from quadrat.recipe.temporal import InterpolateSettings, TemporalSettings

MIN_SERIES_DATES = 5
"""With fewer dates, a source is treated as a stack of bands."""
STEP, SHORT_PERIOD_STEP = 16, 8
SHORT_PERIOD_DAYS = 120
SERIES_INDICES = ("NDVI", "NDRE", "NGRDI", "MNDWI", "NDMI", "NBR2")
MAX_PHENOLOGY_VARIABLES = 4
"""With more variables, the bands get only quantiles."""
CONTEXT_COMPONENTS = 8

type FeatureAdder = Callable[[str, FeatureSettings], Layer | None]
"""Adds a feature, given a name suffix and settings. Returns None if the input cannot support the feature."""


class SeriesFeatures(NamedTuple):
    layers: list[str]
    """The gap-free series first, then its indices and metrics."""
    context_inputs: list[str]


def has_long_series(layer: Layer) -> bool:
    return any(len(indices) >= MIN_SERIES_DATES for indices in group_by_variable(layer.bands).values())


def add_series_features(source: Layer, add_feature: FeatureAdder) -> SeriesFeatures | None:
    """Add the features of `source`. Return None if it is not a series of at least MIN_SERIES_DATES dates."""
    if not has_long_series(source) or not (period := get_period(source)):
        return None
    step = SHORT_PERIOD_STEP if (period.end - period.start).days < SHORT_PERIOD_DAYS else STEP
    if not (filled := add_feature("filled", InterpolateSettings(of=(source.name,), method="covariance", step=step))):
        return None
    available_names = list_available_indices(filled)
    names = tuple(name for name in SERIES_INDICES if name in available_names)
    indices = add_feature("indices", IndicesSettings(of=(filled.name,), names=names)) if names else None
    metrics = TemporalSettings(of=(filled.name,))
    if len(group_by_variable(filled.bands)) > MAX_PHENOLOGY_VARIABLES:
        metrics = TemporalSettings(of=(filled.name,), metrics=("quantiles",))
    layers = [filled, indices, add_feature("metrics", metrics)]
    if indices:
        layers.append(add_feature("phenology", TemporalSettings(of=(f"{indices.name}.{names[0]}",))))
    mnf = add_feature("mnf", MnfSettings(of=(filled.name,), components=min(CONTEXT_COMPONENTS, len(filled.bands))))
    return SeriesFeatures([layer.name for layer in layers if layer], [mnf.name] if mnf else [])
