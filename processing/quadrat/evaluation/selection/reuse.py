"""Reuse of the bands that a published run selected."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import geopandas as gpd

from quadrat.core.errors import ExperimentError
from quadrat.core.formatting import format_count, format_list, format_suggestion
from quadrat.evaluation.selection.candidates import CandidateFeatures
from quadrat.evaluation.selection.context import SelectionContext, SelectionResult
from quadrat.execution.keys import compute_digest
from quadrat.recipe.selection import SelectionSettings
from quadrat.runs import layout
from quadrat.runs.reader import open_run
from quadrat.sampling.table import SampleIndex

MAX_PLOT_HASHES = 500


class PublishedSelection(NamedTuple):
    run_id: str
    name: str
    bands: list[str]


def pin_reused_run(settings: SelectionSettings) -> SelectionSettings:
    """Return `settings` with `run` resolved from "latest" to an immutable directory, for use in cache keys."""
    return settings.model_copy(update={"run": open_run(settings.run).store.uri}) if settings.run else settings


def select_as_published(context: SelectionContext) -> SelectionResult:
    return context.build_result(*resolve_published_columns(context, context.classifier.title))


def resolve_published_columns(features: CandidateFeatures, classifier_title: str) -> SelectionResult:
    run, name, bands = read_published_selection(features.settings, classifier_title)
    column_indices = dict(
        zip(features.get_column_names(features.candidate_columns), features.candidate_columns, strict=True)
    )
    if missing := [band for band in bands if band not in column_indices]:
        raise ExperimentError(
            f"Run {run} selected {format_count(len(missing), 'band')} that {features.origin} lacks: "
            f"{format_list(missing)}. Add them to the scenario, with the layer names of that run."
        )
    return SelectionResult([column_indices[band] for band in bands], {"run": run, "name": name})


def read_inherited_plot_hashes(settings: SelectionSettings, name: str) -> list[str]:
    """Return the hashes of the plots that the reused selection `name` was made on."""
    assert settings.run
    run = open_run(settings.run)
    # The public copy lacks the hashes, without which a test on the same plots would go unnoticed.
    run.require_file(layout.MODEL_INDEX)
    return next(iter(run.selections[name].values()))["plot_marks"]


def compute_training_plot_hashes(rows: SampleIndex) -> list[str]:
    """Return the lowest hashes of the training plots: a uniform sample, by which a later run recognises them."""
    return sorted(_hash_plots(rows.plots[~_get_held_out_mask(rows)]))[:MAX_PLOT_HASHES]


def compute_test_plot_hashes(rows: SampleIndex) -> set[str]:
    held_out = _get_held_out_mask(rows)
    return _hash_plots(rows.plots[held_out] if held_out.any() else rows.plots)


def _get_held_out_mask(rows: SampleIndex) -> Any:
    return rows.plots["held_out"].to_numpy(bool)


def _hash_plots(plots: gpd.GeoDataFrame) -> set[str]:
    """Hash the plots' centres at about 10 m precision, which is independent of ids, labels and projections."""
    centres = plots.geometry.to_crs(4326).bounds.to_numpy().reshape(-1, 2, 2).mean(axis=1)
    return {compute_digest(round(x * 1e4), round(y * 1e4))[:10] for x, y in centres.tolist()}


def read_published_selection(settings: SelectionSettings, title: str) -> PublishedSelection:
    """Return the bands that the reused run selected for the classifier `title`."""
    assert settings.run
    run = open_run(settings.run)
    if not run.exists(layout.SELECTION):
        raise ExperimentError(f"The run at {run.uri} selected no bands. Specify one whose recipe has `selection`.")
    name = _resolve_choice(run.selections, settings.name, f"The run at {run.uri}", "selection", "name")
    requested = settings.classifier_title or (title if title in run.selections[name] else None)
    title = _resolve_choice(
        run.selections[name], requested, f"Selection {name} of {run.uri}", "classifier", "classifier_title"
    )
    return PublishedSelection(run.id, name, run.selections[name][title]["bands"])


def _resolve_choice(choices: Mapping[str, Any], requested: str | None, owner: str, noun: str, key: str) -> str:
    if requested is None and len(choices) != 1:
        raise ExperimentError(
            f"{owner} has {format_count(len(choices), noun)} ({format_list(choices)}). Choose with `{key}`."
        )
    if requested is not None and requested not in choices:
        raise ExperimentError(f"{owner} has no {noun} '{requested}'. {format_suggestion(requested, choices)}")
    return requested or next(iter(choices))
