"""`ModelBundle`: everything that is needed to predict a map."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from quadrat.core.formatting import format_list
from quadrat.evaluation.experiment import Experiment
from quadrat.graph.layers import LayerGraph
from quadrat.graph.method import describe_features
from quadrat.graph.scenarios import compute_max_support_radius, get_scenario_layers
from quadrat.inference.applicability import ApplicabilityModel, fit_applicability
from quadrat.inference.ensemble import Ensemble, build_ensemble
from quadrat.inference.holdout_fitting import fit_holdout
from quadrat.inference.resolution import create_mismatch_error
from quadrat.inference.smoothing import has_postprocessing
from quadrat.inference.stored_models import read_columns, read_models, write_models
from quadrat.inference.voting import EnsemblePredictor, RegressionPredictor
from quadrat.raster.layer import Layer
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.reader import RunReader
from quadrat.runs.writer import RunWriter
from quadrat.sampling.table import FeatureTable
from quadrat.storage.store import Arrays, Store


@dataclass(frozen=True, eq=False)
class ModelBundle:
    scenario: str
    classifier: str
    unit: str
    feature_settings: Mapping[str, Any]
    """By name, the features that `scenario` depends on."""
    fitted_states: Mapping[str, Mapping[str, Arrays]]
    """By feature name and state label."""
    ensemble: Ensemble
    """The estimators, with their input columns and target classes."""
    applicability: ApplicabilityModel | None

    @classmethod
    def load(cls, run: RunReader, cache: Store) -> ModelBundle:
        """Load the bundle of `run`. Its estimators are copied into `cache`, where workers can read them."""
        states = {name: run.read_fitted_state(name) for name in run.model_index.fitted_state_files}
        features = describe_features(run.recipe, run.scenario)
        return cls(run.scenario, run.classifier, run.recipe.unit, features, states, *read_models(run, cache))

    def save(self, writer: RunWriter) -> None:
        """Write the models and fitted state. The other fields are stored in the run's recipe and STAC Item."""
        write_models(writer, self.fitted_states, self.ensemble, self.applicability)

    def create_predictor(self, settings: MapSettings) -> EnsemblePredictor:
        if self.ensemble.intervals:
            return RegressionPredictor(self.ensemble, self.applicability)
        include_probabilities = settings.probabilities or settings.probability_smoothing > 1
        return EnsemblePredictor(self.ensemble, self.applicability, has_postprocessing(settings), include_probabilities)


def validate_input_columns(
    layers: Iterable[Layer], recipe: Recipe, run: RunReader, skipped_layers: Container[str] = ()
) -> None:
    """Raise RecipeError unless `layers` and the recipe's `statistics` give each input of the models of `run`."""
    bands = {(layer.name, band) for layer in layers for band in layer.band_names}
    columns = [column for column in read_columns(run) if column.layer not in skipped_layers]
    statistics = {None, *recipe.statistics}
    if "shares" in statistics:
        statistics |= {column.statistic for column in columns if str(column.statistic).startswith("share_")}
    if missing := [column.name for column in columns if column[:2] not in bands or column.statistic not in statistics]:
        raise create_mismatch_error(run, f"need {format_list(missing)}, which this run lacks")


def build_bundles(graph: LayerGraph, samples: FeatureTable, experiment: Experiment) -> list[ModelBundle]:
    """Return the bundle of the selected scenario, then those of `map.also`. Return none for `map: false`."""
    if not (settings := graph.recipe.map):
        return []
    selected_scenario, classifier = experiment.selected_candidate
    scored = [result["scenario"] for result in experiment.accuracy["results"]]
    scenarios = dict.fromkeys([selected_scenario, *(scored if "every" in settings.also else settings.also)])
    return [_build_bundle(graph, samples, experiment, scenario, classifier, settings) for scenario in scenarios]


def _build_bundle(
    graph: LayerGraph,
    samples: FeatureTable,
    experiment: Experiment,
    scenario: str,
    classifier: str,
    settings: MapSettings,
) -> ModelBundle:
    recipe, rows = graph.recipe, samples.rows
    models = experiment.get_or_fit_models(scenario, classifier)
    holdout = applicability = None
    if recipe.unit_settings.classifies_polygons:
        fit_extra_models = partial(experiment.fit_extra_models, scenario, classifier)
        support_radius = compute_max_support_radius(get_scenario_layers(graph), graph.grid)
        models, holdout = fit_holdout(graph, rows, support_radius, models, fit_extra_models)
    model_columns = [(model.path, model.columns) for model in models]
    ensemble, column_indices = build_ensemble(samples, model_columns, graph.workspace.store, holdout)
    if intervals := experiment.calibrate_intervals(scenario, classifier):
        ensemble = replace(ensemble, classes=(str(recipe.target),), intervals=intervals)
    if settings.applicability:
        is_training = ~rows.plots["held_out"].to_numpy()[rows.plot] & rows.trainable_mask
        values, groups = samples.values[column_indices], rows.plots["group"].factorize()[0][rows.plot]
        applicability = fit_applicability(
            values[:, is_training], rows.target.strata[is_training], groups[is_training], recipe.validation.seed
        )
    features = describe_features(recipe, scenario)
    return ModelBundle(scenario, classifier, recipe.unit, features, graph.fitted_states, ensemble, applicability)
