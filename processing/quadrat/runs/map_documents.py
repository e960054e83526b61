"""The types of maps.json and change.json."""

from typing import NotRequired, TypedDict


class AreaMetrics(TypedDict):
    pixels: int
    hectares: float
    patches: int
    edge_metres: float
    hectares_not_applicable: NotRequired[float]
    edge_density: float | None
    """In metres per mapped hectare."""


class ClassEntry(AreaMetrics):
    code: int
    label: str


class LandscapeMetrics[Row](AreaMetrics):
    near_boundary_fraction: float | None
    boundary_distance_pixels: int
    classes: list[Row]
    """One for each class index."""


class UnmappedArea(TypedDict):
    unmapped_hectares: dict[str, float]
    """By cause."""
    gap_bands: list[str]


class MapSummary(UnmappedArea):
    scenario: str
    classifier: str
    map: str
    models: int
    dissimilarity_threshold: float | None


class MapEntry(MapSummary, LandscapeMetrics[ClassEntry]):
    agreement: str


class ValueStatistics(TypedDict):
    """Of a regression's map, weighted by area."""

    mean: float
    sd: float
    percentiles: dict[str, float]
    """By percent. The colour ramp runs from "2" to "98"."""


class RegressionMapEntry(MapSummary):
    interval: str
    pixels: int
    hectares: float
    hectares_not_applicable: NotRequired[float]
    values: ValueStatistics | None


class RunPeriod(TypedDict):
    run: str
    period: str | None


class HistoryEntry(RunPeriod):
    hectares: dict[str, float]
    """By class label."""


class Drift(TypedDict):
    warning: str | None
    bands: dict[str, dict[str, float]]
    """Each band's median `before` and `after`, and its `shift` in interquartile ranges."""
    shifted_classes: list[str]


Transition = TypedDict("Transition", {"from": str, "to": str, "hectares": float, "uncertain_hectares": float})


class ChangeDocument(TypedDict):
    before: RunPeriod
    after: RunPeriod
    hectares: dict[str, float]
    """By change status."""
    transitions: list[Transition]
    history: list[HistoryEntry]
    drift: Drift
    caveats: list[str]
    verdict: str
