"""The entry point of a prediction: map new imagery with a stored run's models, and publish the result."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from quadrat.change.prediction_record import (
    create_prediction_record,
    measure_prediction_drift,
    normalize_prediction_series,
)
from quadrat.execution.cache import retry_on_cache_miss
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Runner, ThreadRunner
from quadrat.graph.identity import KEY_LENGTH, describe_inputs
from quadrat.graph.workspace import open_layer_graph
from quadrat.inference.baseline_scores import describe_prediction
from quadrat.inference.legend import MapClass
from quadrat.inference.prediction_graph import PredictionGraph
from quadrat.inference.published_map import PublishedMap
from quadrat.inference.resolution import reuse_fitted_features
from quadrat.preflight.prediction import validate_prediction
from quadrat.recipe.recipe import Recipe
from quadrat.runs.prediction_recipe import load_prediction_recipe
from quadrat.runs.reader import RunReader, open_run
from quadrat.workflows.predict import apply_models
from quadrat.workflows.publication import open_publisher
from quadrat.workflows.python_inputs import open_python_recipe
from quadrat.workflows.results import RunResults
from quadrat.workflows.run import Run, publish_results


def predict(
    run: Run | str | os.PathLike[str],
    *,
    changes: Mapping[str, Any] | None = None,
    workers: int | None = None,
    trust: Any = (),
    **overrides: Any,
) -> Run:
    """Map another area, date or file with the models and fitted features of `run`, and publish the result.

    No reference is read, so the new run has no measured accuracy. It never becomes the latest run of its name.

    Args:
        run: A `Run`, its public or private directory, or `<output>/<name>` for the latest.
        changes: Values to change in the run's recipe, by dotted key. Paths start from the working directory.
        workers: The number of threads. The default is one for each available core.
        trust: The classes and functions from outside scikit-learn that the run's models may load, or their names.
        **overrides: `start` and `end` (ISO dates), `area` and `output`, as for `quadrat.run`.

    Returns:
        The new `Run`.

    Example:
        >>> run = quadrat.run("recipe.yaml")
        >>> prediction = quadrat.predict(run, changes={"sources.img.path": "2025.tif"})
        >>> prediction.open_map().dims
        ('y', 'x')
    """
    source = run.reader if isinstance(run, Run) else open_run(os.fspath(run))
    with open_python_recipe(partial(load_prediction_recipe, source), trust, changes=changes, **overrides) as recipe:
        return run_prediction(source, recipe, ThreadRunner(workers))


@retry_on_cache_miss
def run_prediction(source: RunReader, recipe: Recipe, runner: Runner) -> Run:
    """Publish the map of `recipe` by the models of `source`, unless an equivalent prediction exists."""
    recipe, publisher = reuse_fitted_features(recipe, source), open_publisher(recipe)
    history = publisher.public
    with open_layer_graph(recipe, runner) as full_graph:
        graph = PredictionGraph(recipe, full_graph.workspace, source).match_dates(source)
        validate_prediction(graph)
        inputs = describe_inputs(graph)
        key = compute_digest("prediction", source.id, source.created, inputs.input_key)[:KEY_LENGTH]
        run_id = f"{inputs.period.end}-{key}" if inputs.period else key
        if is_new := not history.find_complete_run(key):
            publish_results(_compute_results(graph, recipe), publisher, run_id, inputs._replace(input_key=key))
    publisher.repair_links(run_id)
    return Run(history.directory.get_href(run_id), is_new, history.private_output)


def _compute_results(graph: PredictionGraph, recipe: Recipe) -> RunResults:
    source = PublishedMap(graph.run)
    results = apply_models(normalized := normalize_prediction_series(graph, source), source)
    record = create_prediction_record(graph, source)
    scores = describe_prediction(source, results.maps[0], measure_prediction_drift(graph, record.metadata))
    # The stored recipe is the complete one, by which a comparison finds that both maps have one method.
    return replace(
        results,
        graph=normalized.derive_graph(recipe),
        experiment=scores,
        record=record,
        legend=[MapClass(**entry) for entry in source.run.accuracy["classes"]],
        predicted_from=source.id,
    )
