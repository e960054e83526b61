"""The order of the experiment's steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import geopandas as gpd
import numpy as np

from quadrat.evaluation.experiment.analysis import StatisticalAnalysis
from quadrat.evaluation.experiment.comparisons import PairwiseComparisons
from quadrat.evaluation.experiment.evaluators import EVALUATORS, TaskEvaluator
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter, FitResult, count_voters
from quadrat.evaluation.experiment.map_accuracy import (
    estimate_map_scores,
)
from quadrat.evaluation.experiment.results import describe_result, describe_validation
from quadrat.evaluation.experiment.summaries import (
    format_comparisons,
    format_map_accuracy,
    format_selection_notes,
    format_smoothing_notes,
    format_validation_notes,
)
from quadrat.evaluation.selection import SelectionResult, pin_reused_run, summarize_selection
from quadrat.evaluation.splits import Split, SplitPlan, make_splits
from quadrat.execution.runner import Workspace
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.accuracy import ExperimentAccuracy, MapAccuracy
from quadrat.runs.selection_documents import SelectionDocument
from quadrat.sampling.table import FeatureTable
from quadrat.statistics.prediction_intervals import IntervalModel

type SplitPostprocessor = Callable[[Sequence[FitResult], SplitPlan, CandidateFitter], list[np.ndarray]]
"""Returns the class of each split's test rows after the map's post-processing."""


class StoredModel(NamedTuple):
    path: str
    """In the store."""
    columns: list[int]
    """Indices into `samples.columns`, in the order of the model's inputs."""
    test_rows: np.ndarray
    """The rows of the samples that the model held out."""


@dataclass(frozen=True, eq=False)
class Experiment:
    accuracy: ExperimentAccuracy
    selected_candidate: tuple[str, str]
    """The scenario and the classifier's title to map with."""
    selections: SelectionDocument
    """The summary of each selection, by scenario and classifier title."""
    statistics: dict[str, Any] | None
    """The result of the recipe's `analysis`."""
    review: gpd.GeoDataFrame | None
    notes: list[str]
    _fits: Mapping[Candidate, list[FitResult]]
    _splits: Sequence[Split]
    _fitter: CandidateFitter
    _evaluator: TaskEvaluator
    _refits: bool

    def get_or_fit_models(self, scenario: str, classifier: str) -> list[StoredModel]:
        """Return the models that vote or, with `map.method: refit`, fit one on all training rows."""
        candidate = self._get_candidate(scenario, classifier)
        if self._refits:
            (fit,) = _fit_on_all_rows(self._fitter, "Fit the final model", [candidate])[candidate]
            return [StoredModel(fit.model_path, fit.columns, np.zeros(0, np.int32))]
        voter_count = count_voters(candidate.classifier, self._fitter.samples.rows, len(self._splits))
        return _describe_models(self._fits[candidate][:voter_count], self._splits[:voter_count])

    def fit_extra_models(self, scenario: str, classifier: str, splits: Sequence[Split]) -> list[StoredModel]:
        """Fit one model on each of `splits`. These models are not scored."""
        candidate = self._get_candidate(scenario, classifier)
        fits = self._fitter.fit("Fit models that hold out polygons", [candidate], splits, save_models=True)
        return _describe_models(fits[candidate], splits)

    def calibrate_intervals(self, scenario: str, classifier: str) -> IntervalModel | None:
        """Return the prediction intervals of a regression, from the splits' held-out predictions."""
        candidate = self._get_candidate(scenario, classifier)
        voter_count = count_voters(candidate.classifier, self._fitter.samples.rows, len(self._splits))
        return self._evaluator.calibrate_intervals([fit.predicted for fit in self._fits[candidate]], voter_count)

    def _get_candidate(self, scenario: str, classifier: str) -> Candidate:
        return next(candidate for candidate in self._fits if candidate.name == (scenario, classifier))


def _describe_models(fits: Sequence[FitResult], splits: Sequence[Split]) -> list[StoredModel]:
    return [StoredModel(fit.model_path, fit.columns, split.test) for fit, split in zip(fits, splits, strict=True)]


def run_experiment(
    recipe: Recipe,
    samples: FeatureTable,
    scenarios: Mapping[str, Sequence[int]],
    support_radius: int,
    workspace: Workspace,
    postprocess: SplitPostprocessor | None = None,
) -> Experiment:
    """Score and compare `scenarios`, which index the columns of `samples`. Every row needs a label.

    `support_radius` is the largest of any scenario, in pixels. With `postprocess`, the map's accuracy is that of the
    post-processed test predictions.
    """
    rows, map_settings = samples.rows, recipe.map or MapSettings()
    plan = make_splits(rows, recipe.validation, support_radius)
    fitter = CandidateFitter(samples, support_radius, recipe.validation.seed, workspace)
    analysis = StatisticalAnalysis(recipe.analysis, fitter) if recipe.analysis else None
    fits = fitter.fit("Fit models", _list_candidates(recipe, scenarios), plan.splits, save_models=True)
    predictions = {candidate: [fit.predicted for fit in fits[candidate]] for candidate in fits}

    task = samples.target.task
    evaluator, metric = EVALUATORS[task.name](rows, plan, map_settings), task.ranking_metric
    scores = {candidate: evaluator.by_pixel.score(predictions[candidate]) for candidate in fits}
    ranked = sorted(fits, key=lambda candidate: -metric.sign * scores[candidate].overall[metric.name].mean)
    selected, *alternatives = (candidate for candidate in ranked if _matches_map_settings(candidate, map_settings))
    first = next(iter(fits))
    comparisons = PairwiseComparisons(
        scores, task.compared_metrics, list(evaluator.compared_labels), baselines=[ranked[0], selected, first]
    )
    tied = {
        selected,
        *(other for other in alternatives if not comparisons.get_comparison(selected, other)["significant"]),
    }
    tied_candidates = [candidate for candidate in fits if candidate in tied]

    postprocessed = postprocess(fits[selected], plan, fitter) if postprocess else None
    final_scores = evaluator.by_pixel.score(postprocessed) if postprocessed else scores[selected]
    map_accuracy = cast(
        "MapAccuracy",
        {
            **selected.to_json(),
            "picked_as_best": bool(alternatives),
            "nested": len(tied_candidates) > 1,
            **estimate_map_scores(selected, final_scores, tied_candidates, scores, plan, fitter),
            **evaluator.describe_map(
                predictions[selected], postprocessed, count_voters(selected.classifier, rows, len(plan.splits))
            ),
        },
    )
    validation = describe_validation(rows, plan, recipe.validation, recipe.unit)
    selections = _summarize_selections(fitter, fits)
    return Experiment(
        accuracy={
            "results": [
                describe_result(c, fits[c], evaluator.describe_scores(scores[c], predictions[c])) for c in fits
            ],
            "comparisons": comparisons.entries,
            "validation": validation,
            "map_accuracy": map_accuracy,
            "verdicts": [
                *format_comparisons(ranked, first, comparisons),
                format_map_accuracy(map_accuracy, validation, *evaluator.format_scores(map_accuracy)),
            ],
            **evaluator.describe_target(),
        },
        selected_candidate=selected.name,
        selections=selections,
        statistics=analysis.build_document(scores, selected, validation) if analysis else None,
        review=evaluator.audit_plots(selected, predictions[selected], fitter) if recipe.validation.audit else None,
        notes=[
            *format_validation_notes(rows, plan, validation),
            *format_smoothing_notes(scores[selected], final_scores),
            *format_selection_notes(selections),
        ],
        _fits=fits,
        _splits=plan.splits,
        _fitter=fitter,
        _evaluator=evaluator,
        _refits=map_settings.method == "refit",
    )


def _list_candidates(recipe: Recipe, scenarios: Mapping[str, Sequence[int]]) -> list[Candidate]:
    bases_by_scenario = {
        name: [name] for name in scenarios if name not in recipe.unscored_scenarios and name not in recipe.selection
    } | {name: list(selection.of) for name, selection in recipe.selection.items()}
    selections = {name: pin_reused_run(settings) for name, settings in recipe.selection.items()}
    return [
        Candidate(name, classifier, {base: list(scenarios[base]) for base in bases}, selections.get(name))
        for name, bases in bases_by_scenario.items()
        for classifier in recipe.classifiers
    ]


def _matches_map_settings(candidate: Candidate, map_settings: MapSettings) -> bool:
    scenario, classifier = candidate.name
    return map_settings.scenario in ("best", scenario) and map_settings.classifier in ("best", classifier)


def _fit_on_all_rows(
    fitter: CandidateFitter, step: str, candidates: Sequence[Candidate]
) -> dict[Candidate, list[FitResult]]:
    """Fit on all rows except those of the validation file, which must stay held out."""
    rows = fitter.samples.rows
    training_rows = np.flatnonzero(~rows.plots["held_out"].to_numpy()[rows.plot] & rows.trainable_mask).astype(np.int32)
    return fitter.fit(step, candidates, [Split(training_rows, training_rows[:0], 0)], save_models=True)


def _summarize_selections(fitter: CandidateFitter, fits: Mapping[Candidate, list[FitResult]]) -> SelectionDocument:
    finals = _fit_on_all_rows(
        fitter, "Select on all the data", [candidate for candidate in fits if candidate.selection]
    )
    document: SelectionDocument = {}
    for candidate, (final,) in finals.items():
        assert candidate.selection
        *per_split, final_selection = (SelectionResult(fit.columns, fit.evidence) for fit in [*fits[candidate], final])
        summary = summarize_selection(candidate.selection, fitter.samples, per_split, final_selection)
        document.setdefault(candidate.scenario, {})[candidate.classifier.title] = summary
    return document
