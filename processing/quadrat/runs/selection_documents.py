"""The types of selection.json. Keys are the stored names, which docs/selection.md describes."""

from typing import NotRequired, TypedDict

Semivariogram = TypedDict(
    "Semivariogram",
    {"class": str, "range": float, "nugget": float, "sill": float, "lags": list[int], "semivariance": list[float]},
)


class InnerScores(TypedDict):
    mean: float
    sd: float


class CurvePoint(InnerScores):
    """Has `bands` in an elimination, and `window` in a window search."""

    bands: NotRequired[int]
    window: NotRequired[int]


class NamedScores(InnerScores):
    name: str


class GroupImportance(NamedScores):
    hits: int
    passed: bool


class ImportanceRanking(TypedDict):
    control: float | None
    ranking: list[GroupImportance]


class MeasureScores(NamedScores):
    of: str
    measure: str
    window: int
    kind: str
    kept: bool


class ScenarioScores(NamedScores):
    bands: int
    gain: float
    error: float


class SelectionEvidence(TypedDict, total=False):
    """Each method writes its own keys."""

    by: str
    splits: int
    at_least: int
    importance: dict[str, ImportanceRanking]
    size: int
    curve: list[CurvePoint]
    ranking: list[NamedScores]
    measures: list[MeasureScores]
    rule: str
    windows: list[int]
    of: list[str]
    semivariograms: list[Semivariogram]
    chosen: str
    scenarios: list[ScenarioScores]
    run: str
    name: str
    notes: list[str]


class SelectionSummary(TypedDict):
    method: str
    of: list[str]
    metric: str
    bands: list[str]
    evidence: SelectionEvidence
    bands_per_split: list[int]
    kept: list[BandFrequency]
    choices: list[dict[str, object]]
    notes: list[str]
    plot_marks: list[str]
    """Not in the public copy."""


class BandFrequency(TypedDict):
    name: str
    share: float


type SelectionDocument = dict[str, dict[str, SelectionSummary]]
"""By scenario and classifier title."""
