"""The headline scores as text, for the terminal and the Prefect UI."""

from quadrat.core.formatting import choose_number_format, format_count, format_interval
from quadrat.core.tasks import R2, Metric, get_task
from quadrat.recipe.units import UNITS
from quadrat.runs.accuracy import AccuracyDocument, MapAccuracy, MapScore, ValidationSummary, get_score
from quadrat.statistics.results import ScoreSummary

PROPORTION_FORMAT = "z.3f"


def build_score_table(accuracy: AccuracyDocument) -> list[dict[str, str]]:
    """Return one row for each result in `accuracy`, keyed by column heading."""
    return [
        {
            "Scenario": result["scenario"],
            "Classifier": result["classifier"],
            "Bands": str(result["bands"]),
            **{
                f"{metric.heading} (95% interval)": format_score_with_interval(
                    get_score(result, metric), choose_score_format(accuracy, metric)
                )
                for metric in get_task(accuracy).headline_metrics
            },
        }
        for result in accuracy["results"]
    ]


def choose_score_format(accuracy: AccuracyDocument, metric: Metric) -> str:
    """Return the format of `metric`. One in the target's unit resolves a hundredth of the lowest RMSE."""
    if "target" not in accuracy or metric is R2:
        return PROPORTION_FORMAT
    errors = (result["rmse"]["mean"] for result in accuracy["results"])
    return choose_number_format(max(min(errors, default=accuracy["target"]["sd"]), accuracy["target"]["sd"] / 1000))


def format_boundary_sentence(estimate: MapAccuracy) -> str:
    """Describe the fraction of a pixel map that the plots do not test."""
    return (
        f"About {estimate['near_boundary_fraction']:.0%} of the map lies within "
        f"{format_count(estimate['boundary_distance_pixels'], 'pixel')} of a class boundary, "
        "which plots inside patches do not test, so the accuracy of the whole map may be lower."
    )


def has_untested_boundaries(estimate: MapAccuracy, validation: ValidationSummary) -> bool:
    """Return False for polygon maps, which have no mixed pixels, and for maps without measured accuracy."""
    is_measured = "measured_in" not in estimate and estimate.get("near_boundary_fraction") is not None
    return is_measured and not UNITS[validation["unit"]].classifies_polygons


def format_score_with_interval(score: ScoreSummary, number_format: str = PROPORTION_FORMAT) -> str:
    """Return text such as '0.812 (0.77 to 0.85)'."""
    if score["mean"] is None:
        return "not scored"
    interval = format_interval(score["ci95"], "z.2f" if number_format == PROPORTION_FORMAT else number_format)
    return f"{score['mean']:{number_format}}{interval}"


def format_estimate(score: MapScore, number_format: str) -> tuple[str, str]:
    """Return the value and the remark of a headline figure."""
    if score["mean"] is None:
        return "not scored", ""
    return format(score["mean"], number_format), format_interval(score["ci95"], number_format, "95% interval {}")
