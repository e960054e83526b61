"""Conversion between a run's stored models and the objects that predict with them."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from quadrat.estimators.scikit_learn.trust import apply_trust, get_trusted_types
from quadrat.execution.keys import compute_digest
from quadrat.inference.applicability import ApplicabilityModel
from quadrat.inference.ensemble import Ensemble
from quadrat.inference.gaps import PermittedGaps
from quadrat.inference.holdout import Holdout
from quadrat.runs import layout
from quadrat.runs.documents import (
    ModelIndex,
    StoredColumn,
    StoredIntervals,
    StoredModelEntry,
    StoredPermittedGaps,
    StoredPredictionRules,
)
from quadrat.runs.reader import RunReader, report_damage
from quadrat.runs.writer import RunWriter
from quadrat.sampling.table import FeatureColumn
from quadrat.statistics.prediction_intervals import IntervalModel
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Arrays, Store


def write_models(
    writer: RunWriter,
    fitted_states: Mapping[str, Mapping[str, Arrays]],
    ensemble: Ensemble | None = None,
    applicability: ApplicabilityModel | None = None,
) -> None:
    """Write the features' fitted state and, for a run with a map, its models."""
    fitted_state_files = writer.write_fitted_state(fitted_states)
    if not ensemble:
        writer.write_document(layout.MODEL_INDEX, ModelIndex(fitted_state_files=fitted_state_files))
        return
    if applicability:
        writer.store.write_arrays(layout.APPLICABILITY_MODEL, _serialize_applicability(applicability))
    entries = tuple(
        StoredModelEntry(file_name=layout.get_model_file_name(index), column_indices=column_indices)
        for index, column_indices in enumerate(ensemble.model_columns)
    )
    for entry, arrays in zip(entries, map_ordered(ensemble.store.read_arrays, ensemble.paths), strict=True):
        writer.store.write_arrays(f"{layout.MODEL_DIRECTORY}/{entry.file_name}", arrays)
    if ensemble.holdout:
        writer.store.write_arrays(layout.HOLDOUT, _serialize_holdout(ensemble.holdout))
    gaps = ensemble.permitted_gaps
    model_index = ModelIndex(
        classes=ensemble.classes,
        columns=tuple(
            StoredColumn(layer=column.layer, band=column.band, statistic=column.statistic, family=column.family)
            for column in ensemble.columns
        ),
        models=entries,
        prediction_rules=StoredPredictionRules(
            tie_break=ensemble.tie_break,
            permitted_gaps=StoredPermittedGaps(column_indices=gaps.columns, max_count=gaps.max_count) if gaps else None,
            polygon_voters="held_out" if ensemble.holdout else "all",
        ),
        intervals=StoredIntervals(**asdict(ensemble.intervals)) if ensemble.intervals else None,
        fitted_state_files=fitted_state_files,
    )
    writer.write_document(layout.MODEL_INDEX, model_index)


def read_models(run: RunReader, cache: Store) -> tuple[Ensemble, ApplicabilityModel | None]:
    """Return a run's models, copied into `cache` under content keys so that workers can load them."""
    model_index = run.model_index
    with report_damage(run.get_href(layout.MODEL_INDEX)):
        if not (rules := model_index.prediction_rules):
            raise KeyError("rules")
    gaps, trusted_types = rules.permitted_gaps, get_trusted_types()

    def copy_model(entry: StoredModelEntry) -> str:
        arrays: Arrays = run.read_arrays(f"{layout.MODEL_DIRECTORY}/{entry.file_name}")
        arrays = apply_trust(arrays, trusted_types, f"A model of the run {run.id}")
        cache.write_arrays(path := f"models/{compute_digest(arrays)}.npz", arrays)
        return path

    ensemble = Ensemble(
        store=cache,
        paths=tuple(map_ordered(copy_model, model_index.models)),
        columns=read_columns(run),
        model_columns=tuple(entry.column_indices for entry in model_index.models),
        classes=model_index.classes,
        tie_break=rules.tie_break,
        permitted_gaps=PermittedGaps(gaps.column_indices, gaps.max_count) if gaps else None,
        holdout=_deserialize_holdout(run.read_arrays(layout.HOLDOUT)) if rules.polygon_voters == "held_out" else None,
        intervals=IntervalModel(**dict(model_index.intervals)) if model_index.intervals else None,
    )
    if not run.exists(layout.APPLICABILITY_MODEL):
        return ensemble, None
    return ensemble, _deserialize_applicability(run.read_arrays(layout.APPLICABILITY_MODEL))


def read_columns(run: RunReader) -> tuple[FeatureColumn, ...]:
    """Return the input columns of a run's models."""
    return tuple(
        FeatureColumn(column.layer, column.band, column.statistic, column.family) for column in run.model_index.columns
    )


def _serialize_holdout(holdout: Holdout) -> Arrays:
    return {
        "outlines": np.array(holdout.outline_digests),
        "held_out": holdout.held_out,
        "main_models": np.asarray(holdout.main_model_count),
    }


def _deserialize_holdout(arrays: Arrays) -> Holdout:
    return Holdout(tuple(arrays["outlines"].tolist()), arrays["held_out"], arrays["main_models"].item())


def _serialize_applicability(model: ApplicabilityModel) -> Arrays:
    return {
        "bands": model.bands,
        "centre": model.centre,
        "scale": model.scale,
        "training": model.training,
        "limit": np.asarray(model.limit),
        "mean_distance": np.asarray(model.mean_distance),
    }


def _deserialize_applicability(arrays: Arrays) -> ApplicabilityModel:
    return ApplicabilityModel(
        bands=arrays["bands"],
        centre=arrays["centre"],
        scale=arrays["scale"],
        training=arrays["training"],
        limit=arrays["limit"].item(),
        mean_distance=arrays["mean_distance"].item(),
    )
