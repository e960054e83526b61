"""Area-adjusted accuracies and hectares, from a labelled check sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from quadrat.assessment.labelled_sample import LabelledSample
from quadrat.assessment.stratified_sampling import resolve_output_file
from quadrat.core.errors import ReferenceDataError, StoreError
from quadrat.core.formatting import format_count, format_list
from quadrat.inference.published_map import PublishedMap
from quadrat.runs.migrations import FORMAT_VERSION
from quadrat.sampling.reference.classes import sort_naturally
from quadrat.statistics.areas import Estimate, estimate_areas
from quadrat.storage.spreadsheet import write_csv
from quadrat.storage.store import Store

MIN_RECOMMENDED_POINTS = 20
ESTIMATED_METRICS = ("hectares", "users_accuracy", "producers_accuracy")


def estimate_map_accuracy(run: PublishedMap, labelled: LabelledSample) -> dict[str, Any]:
    """Return the document that `quadrat estimate` prints and writes."""
    mapped_hectares = {entry["label"]: entry["hectares"] for entry in run.classes if entry["pixels"]}
    points = labelled.points[labelled.points["reference"] != ""]
    if points.empty:
        raise ReferenceDataError("No point has a label yet. Fill in the reference column, and save the edits.")
    labels = [*mapped_hectares, *sort_naturally(set(points["reference"]) - set(mapped_hectares))]
    counts = pd.crosstab(points["mapped"], points["reference"]).reindex(
        list(mapped_hectares), columns=labels, fill_value=0
    )
    sizes = counts.sum(axis=1)
    if (sizes == 0).any():
        raise ReferenceDataError(
            f"No labelled point lies in the area mapped as {format_list(sizes.index[sizes == 0])}, "
            "so that area could belong to any class. Label more points, in ascending order of `point`."
        )
    estimates = estimate_areas(counts.to_numpy(), np.array(list(mapped_hectares.values())))
    classes = [
        {
            "label": label,
            "points": int(sizes.get(label, 0)),
            "mapped_hectares": mapped_hectares.get(label, 0.0),
            "hectares": _serialize_estimate(estimates.area, index),
            "users_accuracy": _serialize_estimate(estimates.users_accuracy, index)
            if label in mapped_hectares
            else _serialize_constant(np.nan),
            "producers_accuracy": _serialize_estimate(estimates.producers_accuracy, index)
            if label in mapped_hectares
            else _serialize_constant(0.0),
        }
        for index, label in enumerate(labels)
    ]
    return {
        "format": FORMAT_VERSION,
        "run": run.id,
        "points": len(points),
        "overall_accuracy": _serialize_estimate(estimates.overall_accuracy, ()),
        "classes": classes,
        "confusion": counts.to_numpy().tolist(),
        "notes": [*labelled.notes, *_build_notes(len(labelled.points) - len(points), sizes, run.missing_data_hectares)],
    }


def resolve_estimates_path(location: str) -> tuple[Store, str]:
    """Return the store and file name of `location`. Only estimates may be overwritten, not labels or plots."""
    store, name = resolve_output_file(location, (".json", ".csv"))
    if store.exists(name) and b"mapped_hectares" not in store.read(name):
        raise StoreError(
            f"{location} exists already and holds no estimates, so it is not overwritten. Give another name."
        )
    return store, name


def write_estimates(document: Mapping[str, Any], store: Store, name: str) -> None:
    """Write `document` as JSON, or as CSV with a row for each class and one for the entire map."""
    if name.lower().endswith(".json"):
        store.write_json(name, document)
        return
    rows = [
        {"class": entry["label"], "points": entry["points"], "mapped_hectares": entry["mapped_hectares"]}
        | {
            column: value
            for metric in ESTIMATED_METRICS
            for column, value in _flatten_estimate(metric, entry[metric]).items()
        }
        for entry in document["classes"]
    ]
    total_row = {"class": "(whole map)", "points": document["points"]}
    store.write(
        name,
        write_csv(
            pd.DataFrame([*rows, total_row | _flatten_estimate("overall_accuracy", document["overall_accuracy"])])
        ),
    )


def _serialize_estimate(estimate: Estimate, index: int | tuple[()]) -> dict[str, Any]:
    value, error, low, high = (float(component[index]) for component in estimate)
    return {"estimate": value, "ci95": [low, high], "standard_error": error}


def _serialize_constant(value: float) -> dict[str, Any]:
    return {"estimate": value, "ci95": [value, value], "standard_error": 0 * value}


def _flatten_estimate(metric: str, entry: Mapping[str, Any]) -> dict[str, float]:
    names = (metric, f"{metric}_low", f"{metric}_high", f"{metric}_standard_error")
    return dict(zip(names, (entry["estimate"], *entry["ci95"], entry["standard_error"]), strict=True))


def _build_notes(unlabelled_count: int, sizes: pd.Series, missing_data_hectares: float) -> list[str]:
    notes = []
    if unlabelled_count:
        notes.append(
            f"Left out {format_count(unlabelled_count, 'point')} without a label. That is fair if labelling stopped "
            "part of the way down the list, but flatters the map if the hard points were skipped."
        )
    if (is_small := sizes < MIN_RECOMMENDED_POINTS).any():
        notes.append(
            f"Under {MIN_RECOMMENDED_POINTS} labelled points lie on ground mapped as "
            f"{format_list(sizes.index[is_small])}."
        )
    if round(missing_data_hectares, 2):
        notes.append(
            f"The estimates exclude {missing_data_hectares:,.2f} ha that are nodata in the map "
            "because of cloud or missing input data."
        )
    return notes
