"""The reviewer's decisions, from the `verdict` column of a file that the report saved, or of a review.gpkg."""

from collections.abc import Collection
from itertools import compress

import geopandas as gpd
import numpy as np
import shapely

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_suggestion
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.reference.classes import match_label_spelling
from quadrat.sampling.reference.columns import convert_to_text, require_column
from quadrat.sampling.reference.files import read_features
from quadrat.storage.redaction import redact_url

STALE_REVIEW_HINT = "The review is of other reference data. Clear that verdict, or review the latest run's file."
DROPPED_REASON = "was dropped in the review"
LOCATION_TOLERANCE_METRES = 0.05
METRES_PER_DEGREE = 111_320


def apply_review(plots: gpd.GeoDataFrame, location: str, classes: Collection[str]) -> str:
    """Relabel or exclude `plots` in place, set their `verdict`, and return a note with the counts."""
    name = redact_url(location)
    review = read_features(ReferenceSettings(path=location, label="verdict"))
    ids, labels, decisions = (
        convert_to_text(review[require_column(review, column, name)]) for column in ("id", "label", "verdict")
    )
    # A file that carries an earlier change of class forward has the label that preceded it too.
    original_labels = convert_to_text(review["original_label"]) if "original_label" in review else labels
    label_by_id = dict(zip(plots["id"], plots["label"], strict=True))
    outcomes: dict[str, str | None] = {}
    index_by_id = {plot: index for index, plot in enumerate(plots["id"])}
    for plot, label, original_label, decision, shape in compress(
        zip(ids, labels, original_labels, decisions, review.geometry.to_crs(plots.crs), strict=True), decisions
    ):
        if plot not in label_by_id:
            raise ReferenceDataError(
                f"{name} has a verdict on plot '{plot}', which the reference lacks. {STALE_REVIEW_HINT}"
            )
        outcome = _parse_decision(decision, label, classes, f"The verdict '{decision}' on plot {plot} in {name}")
        # The user may since have made the same correction in the reference itself.
        if label_by_id[plot] not in (label, original_label, outcome):
            raise ReferenceDataError(
                f"{name} has plot {plot} as '{label}', but it is now '{label_by_id[plot]}'. {STALE_REVIEW_HINT}"
            )
        if not _is_same_plot(shape, plots.geometry, index_by_id[plot]):
            raise ReferenceDataError(
                f"{name} has plot {plot} elsewhere than the reference, whose rows may have been renumbered. "
                f"{STALE_REVIEW_HINT}"
            )
        if outcomes.setdefault(plot, outcome) != outcome:
            raise ReferenceDataError(f"{name} has two different verdicts on plot {plot}. Keep one.")

    dropped = [plot for plot, outcome in outcomes.items() if outcome is None]
    changed = {plot: outcome for plot, outcome in outcomes.items() if outcome not in (None, label_by_id[plot])}
    plots.loc[plots["id"].isin(outcomes) & (plots["problem"] == DROPPED_REASON), "problem"] = ""
    plots.loc[plots["id"].isin(dropped), "problem"] = DROPPED_REASON
    plots["label"] = list((label_by_id | changed).values())
    verdicts = np.select(
        [plots["problem"] == DROPPED_REASON, plots["label"] == plots["original_label"]],
        ["drop", "keep"],
        plots["label"].to_numpy(object),
    )
    plots["verdict"] = np.where(plots["id"].isin(outcomes), verdicts, plots["verdict"])
    return (
        f"The review {name} relabelled {len(changed)}, dropped {len(dropped)} "
        f"and kept {len(outcomes) - len(dropped) - len(changed)} of the plots."
    )


def _is_same_plot(reviewed: shapely.Geometry | None, shapes: gpd.GeoSeries, index: int) -> bool:
    """Compare locations, since ids may be row numbers, which shift. Allow another radius, buffer or edited outline."""
    shape = shapes.iloc[index]
    if shape is None or reviewed is None:
        # A plot without a shape is excluded whatever the decision.
        return shape is None
    unit = METRES_PER_DEGREE if shapes.crs.is_geographic else shapes.crs.axis_info[0].unit_conversion_factor
    tolerance = LOCATION_TOLERANCE_METRES / unit
    if not shape.area and not reviewed.area:
        # The report saves simplified lines, whose centroid moves but whose vertices stay on the line.
        vertices = shapely.points(shapely.get_coordinates(reviewed))
        if len(vertices) > 1 and shapely.distance(vertices, shape).max() <= tolerance:
            return True
    distance = reviewed.centroid.distance(shape.centroid)
    return bool(
        distance <= tolerance
        or (
            shapely.make_valid(reviewed).intersection(shape).area > min(reviewed.area, shape.area) / 2
            and distance
            <= np.nanmin(shapely.distance(reviewed.centroid, shapely.centroid(shapes.to_numpy()))) + tolerance
        )
    )


def _parse_decision(decision: str, label: str, classes: Collection[str], subject: str) -> str | None:
    """Return the plot's class after `decision`, or None to drop the plot."""
    if decision.lower() in ("keep", "drop"):
        return label if decision.lower() == "keep" else None
    by_code = {name.split()[0]: name for name in classes if name.split()[0].isdigit()}
    if (outcome := match_label_spelling(decision, classes) or by_code.get(decision)) is None:
        raise ReferenceDataError(
            f"{subject} is not keep, drop or a class. {format_suggestion(decision, ['keep', 'drop', *classes])}"
        )
    return outcome
