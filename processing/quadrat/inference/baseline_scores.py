"""The scores of a run that reuses a stored run's models."""

from typing import NamedTuple, cast

from quadrat.core.tasks import get_task
from quadrat.inference.maps import MapResult
from quadrat.inference.published_map import PublishedMap
from quadrat.runs.accuracy import ExperimentAccuracy, MapAccuracy, MapScore, TargetKeys
from quadrat.runs.map_documents import Drift

UNMEASURED_SCORE: MapScore = {"mean": None, "ci95": [None, None], "optimism": 0}
SCORE_DETAIL_KEYS = ("post_processed", "majority_baseline", "mean_baseline", "interval", "by_range", "histogram")


class BaselineScores(NamedTuple):
    """The counterpart of `Experiment` for a run that does not train."""

    accuracy: ExperimentAccuracy
    notes: tuple[str, ...] = ()
    selections: None = None
    statistics: None = None
    review: None = None


def read_baseline_scores(baseline: PublishedMap) -> BaselineScores:
    """Return the scores of `baseline`, with the map's marked as unmeasured, because its models trained on the plots."""
    stored = baseline.run.accuracy
    map_accuracy: MapAccuracy = stored["map_accuracy"]
    measured_in = map_accuracy.get("measured_in", baseline.id)
    verdict = (
        f"The accuracy of this map was not measured. Its models come from the run {measured_in}, and every score here "
        "is for that run's imagery. Expect less of new scenes: `quadrat sample` can measure how much."
    )
    unmeasured: dict[str, object] = {metric.name: UNMEASURED_SCORE for metric in get_task(stored).headline_metrics}
    unmeasured |= {"by_agreement": []} if "by_agreement" in map_accuracy else {}
    return BaselineScores(
        {
            "results": stored["results"],
            "comparisons": stored["comparisons"],
            "validation": stored["validation"],
            "map_accuracy": cast(MapAccuracy, {**map_accuracy, **unmeasured, "measured_in": measured_in}),
            "verdicts": [verdict],
        }
    )


def describe_prediction(source: PublishedMap, result: MapResult, drift: Drift) -> BaselineScores:
    """Return the accuracy of a prediction by the models of `source`: how they were chosen, and no score."""
    accuracy = read_baseline_scores(source).accuracy
    map_accuracy = {key: value for key, value in accuracy["map_accuracy"].items() if key not in SCORE_DETAIL_KEYS}
    target = source.run.accuracy.get("target")
    target_keys: TargetKeys = {"target": target} if target else {}
    verdict = (
        f"The accuracy of this map was not measured: no plot tested it. Its models come from the run "
        f"{map_accuracy['measured_in']}, whose scores hold only for that run's area and imagery. "
        + (
            "So does the coverage of its intervals."
            if target
            else "To measure it, label a probability sample of the map."
        )
    )
    landscape, notes = result.landscape, []
    if landscape["hectares"] and "hectares_not_applicable" in landscape:
        fraction = landscape["hectares_not_applicable"] / landscape["hectares"]
        verdict += f" {fraction:.1%} of the map is unlike the training data, and the least reliable."
    if not drift["bands"]:
        notes.append("Drift was not measured, because the training run recorded no band that this imagery has.")
    return BaselineScores(
        {
            "results": [],
            "comparisons": [],
            "validation": accuracy["validation"],
            "map_accuracy": cast(MapAccuracy, map_accuracy),
            "verdicts": [verdict],
            "drift": drift,
            **target_keys,
        },
        (*notes, *filter(None, [drift["warning"]])),
    )
