"""The selection methods, by their names in a recipe."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from quadrat.evaluation.selection.best_scenario import select_best_scenario
from quadrat.evaluation.selection.candidates import CandidateFeatures
from quadrat.evaluation.selection.context import RowIndices, SelectionContext, SelectionResult
from quadrat.evaluation.selection.elimination import select_by_elimination
from quadrat.evaluation.selection.importance import select_by_importance
from quadrat.evaluation.selection.reuse import resolve_published_columns, select_as_published
from quadrat.evaluation.selection.textures import find_selectable_textures, select_best_measures
from quadrat.evaluation.selection.window import find_texture_source_columns, list_candidate_windows, select_windows
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.recipe.selection import SelectionSettings
from quadrat.sampling.table import FeatureTable

METHODS: dict[str, Callable[[SelectionContext], SelectionResult]] = {
    "importance": select_by_importance,
    "elimination": select_by_elimination,
    "best_measure": select_best_measures,
    "window": select_windows,
    "best_scenario": select_best_scenario,
    "reuse": select_as_published,
}


def select_columns(
    settings: SelectionSettings,
    samples: FeatureTable,
    candidates: Mapping[str, Sequence[int]],
    train: RowIndices,
    classifier: ClassifierSettings,
    support_radius: int,
    seed: int,
) -> SelectionResult:
    """Select among the columns of the scenarios in `candidates`, using only the rows in `train`."""
    context = SelectionContext(
        settings, samples.columns, candidates, samples, np.asarray(train), classifier, support_radius, int(seed)
    )
    return METHODS[settings.method](context)


def validate_selection(features: CandidateFeatures, classifier_title: str) -> None:
    """Raise the errors of `select_columns` that follow from the column names alone."""
    method = features.settings.method
    # Reading either property validates `keep`. Only `reuse` works without a selectable column.
    _ = features.fixed_columns if method == "reuse" else features.selectable_columns
    if method == "reuse":
        resolve_published_columns(features, classifier_title)
    if method == "best_measure":
        find_selectable_textures(features)
    if method == "window":
        list_candidate_windows(features)
    if features.settings.rule == "semivariogram":
        find_texture_source_columns(features)
