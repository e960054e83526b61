"""The types of accuracy.json. Keys are the stored names, which accuracy.schema.json describes."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from quadrat.core.formatting import choose_number_format
from quadrat.core.tasks import REGRESSION, Metric
from quadrat.runs.map_documents import Drift
from quadrat.statistics.results import PairedTest, ScoreSummary

MajorityBaseline = TypedDict("MajorityBaseline", {"class": str, "overall_accuracy": float, "macro_f1": float})
ComparedClass = TypedDict("ComparedClass", {"class": str | None})


class CandidateName(TypedDict):
    scenario: str
    classifier: str


class ClassScores(TypedDict, total=False):
    per_class: dict[str, dict[str, ScoreSummary]]
    confusion: list[list[int]]


class ClassificationScores(TypedDict, total=False):
    overall_accuracy: ScoreSummary
    macro_f1: ScoreSummary
    kappa: ScoreSummary
    quantity_disagreement: ScoreSummary
    allocation_disagreement: ScoreSummary


class RegressionScores(TypedDict, total=False):
    rmse: ScoreSummary
    mae: ScoreSummary
    bias: ScoreSummary
    r2: ScoreSummary


class CandidateResult(CandidateName, ClassScores, ClassificationScores, RegressionScores):
    """Has the scores of one task."""

    bands: int
    by_polygon: dict[str, ScoreSummary]


class Comparison(ComparedClass, PairedTest):
    """The difference is `b` minus `a`."""

    a: CandidateName
    b: CandidateName
    metric: str
    exploratory: bool
    p_value_holm: float
    significant: bool


class ValidationSummary(TypedDict):
    method: str
    unit: str
    split: str
    splits: int
    folds: int | None
    train: float | None
    blocks: float | None
    seed: int
    gap_pixels: int
    training_dropped: float
    test_to_train: float
    pooled: bool
    optimistic: bool
    polygons: int
    independent_units: int
    effective_polygons: float
    not_scored: list[str]
    per_class: dict[str, dict[str, int | None]]


class MapScore(TypedDict):
    """`mean` and the bounds are None for a map whose accuracy was not measured."""

    mean: float | None
    ci95: Sequence[float | None]
    optimism: float


class ErrorHistogram(TypedDict):
    start: float
    bin_width: float
    cells: list[list[int]]
    """The bin of the observed value, the bin of the predicted value, and the number of plots."""


class RegressionMapAccuracy(TypedDict, total=False):
    rmse: MapScore
    mae: MapScore
    bias: MapScore
    r2: MapScore
    mean_baseline: dict[str, float]
    interval: dict[str, float]
    by_range: list[dict[str, Any]]
    histogram: ErrorHistogram


class ClassificationMapAccuracy(TypedDict, total=False):
    overall_accuracy: MapScore
    macro_f1: MapScore
    post_processed: ClassScores | None
    majority_baseline: MajorityBaseline
    by_agreement: list[dict[str, Any]]
    near_boundary_fraction: float | None
    boundary_distance_pixels: int


class MapAccuracy(CandidateName, ClassificationMapAccuracy, RegressionMapAccuracy):
    """Has the keys of one task."""

    picked_as_best: bool
    nested: bool
    measured_in: NotRequired[str]


class TargetSummary(TypedDict):
    name: str
    min: float
    max: float
    mean: float
    sd: float


class TargetKeys(TypedDict, total=False):
    target: TargetSummary
    """Only in a regression."""


class ExperimentAccuracy(TargetKeys):
    """The part that an experiment measures."""

    results: list[CandidateResult]
    comparisons: list[Comparison]
    validation: ValidationSummary
    map_accuracy: MapAccuracy
    verdicts: list[str]
    drift: NotRequired[Drift]
    """Only in a prediction, whose `results` and `comparisons` are empty."""


class AccuracyDocument(ExperimentAccuracy):
    name: str
    unit: str
    classes: Sequence[Mapping[str, Any]]
    left_out: Sequence[Mapping[str, str]]
    notes: list[str]


def get_score(result: Mapping[str, Any], metric: Metric) -> Any:
    """Return the `ScoreSummary` of a result, or the `MapScore` of `map_accuracy`."""
    return result[metric.name]


def choose_difference_format(comparison: Comparison) -> str:
    """Return a signed format: three decimals for a proportion, and three significant digits in a quantity's unit."""
    if comparison["metric"] not in (metric.name for metric in REGRESSION.compared_metrics):
        return "+z.3f"
    values = [comparison["difference"], *comparison["ci95"]]
    return "+" + choose_number_format(max(abs(value or 0) for value in values))


def select_name_pattern(candidates: Sequence[CandidateName]) -> str:
    """Return a `format_map` pattern that names a candidate by its scenario, classifier or both, whichever varies."""
    scenario_count, classifier_count = (len({name[key] for name in candidates}) for key in ("scenario", "classifier"))
    return (
        "{scenario}"
        if classifier_count == 1
        else "{classifier}"
        if scenario_count == 1
        else "{scenario} ({classifier})"
    )
