"""The entry point: validate a recipe, choose its workflow, and publish the result."""

# xarray is imported lazily, so `inspect.signature` must not evaluate the annotations.
from __future__ import annotations

import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from quadrat.change.baseline import (
    BaselineSelection,
    explain_missing_baseline,
    find_probable_baseline,
    get_monitor_settings,
    select_baseline,
)
from quadrat.core.errors import RecipeError
from quadrat.core.tasks import get_task
from quadrat.evaluation.auto import expand_auto_scenarios
from quadrat.execution.cache import retry_on_cache_miss
from quadrat.execution.runner import Runner, ThreadRunner
from quadrat.graph.identity import RunInputs, describe_inputs
from quadrat.graph.layers import LayerGraph
from quadrat.graph.workspace import open_layer_graph
from quadrat.inference.map_arrays import read_map_array
from quadrat.preflight.dry_run import validate_before_run
from quadrat.recipe.loading import RecipeLike, load_recipe
from quadrat.recipe.monitor import MonitorSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs import layout
from quadrat.runs.accuracy import AccuracyDocument, get_score
from quadrat.runs.history import RunHistory
from quadrat.runs.map_documents import RunPeriod
from quadrat.runs.migrations import set_format_version
from quadrat.runs.reader import RunReader, read_document
from quadrat.runs.writer import RunWriter
from quadrat.sources.content_hash import validate_inputs_unchanged
from quadrat.storage.store import open_parent_store, open_store
from quadrat.workflows.item import build_run_item
from quadrat.workflows.monitor import monitor
from quadrat.workflows.outputs import compute_outputs
from quadrat.workflows.publication import Publisher, open_publisher
from quadrat.workflows.python_inputs import open_python_recipe
from quadrat.workflows.results import RunResults
from quadrat.workflows.train import train
from quadrat.workflows.writing import write_outputs

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Run:
    """A published run. As an `os.PathLike`, it is its public directory."""

    folder: str
    """The public directory."""
    is_new: bool
    """False when the same inputs and settings were published before, and nothing was added."""
    private_output: str | None = None
    latest_message: str = ""
    """What happened to `latest.json`, and why a monitored run reports no change. It can be empty."""

    @cached_property
    def reader(self) -> RunReader:
        return RunReader(open_store(self.folder), self.private_output)

    @property
    def private_directory(self) -> str:
        """The complete run, with its plots, imagery, models and recipe."""
        return self.reader.store.uri

    @property
    def id(self) -> str:
        """The run id, which is the name of its directory."""
        return open_parent_store(self.folder)[1]

    @property
    def accuracy(self) -> AccuracyDocument:
        """The complete accuracy.json, which can name plots and input files."""
        return self.reader.accuracy

    @cached_property
    def public_accuracy(self) -> AccuracyDocument:
        """The public accuracy.json, for logs and artifacts."""
        return cast(AccuracyDocument, read_document(self.reader.directory, layout.ACCURACY))

    def open_map(self, name: str = "map") -> xr.DataArray:
        """Read a raster of the run into memory, with its coordinates, CRS and `attrs["nodata"]`.

        Args:
            name: `map`, or another raster such as `agreement`, `applicability` or `probabilities`. A class map holds
                codes, and has `codes`, `labels` and `colors` in its `attrs`.

        Returns:
            An array with dimensions (y, x), or (band, y, x) for a raster of several bands.

        Example:
            >>> classes = quadrat.run("recipe.yaml").open_map()
            >>> list(classes.attrs["labels"])
            ['forest', 'meadow', 'water']
        """
        return read_map_array(self.reader, name)

    def __fspath__(self) -> str:
        return self.folder

    def __str__(self) -> str:
        return self.folder


def run(recipe: RecipeLike, *, workers: int | None = None, trust: Any = (), **overrides: Any) -> Run:
    """Run a recipe on this machine, and publish the result.

    Args:
        recipe: A path, URI, YAML text or mapping. A GeoDataFrame may stand for a vector file, and a scikit-learn
            estimator for a classifier, here or in `overrides`.
        workers: The number of threads. The default is one for each available core.
        trust: The classes and functions from outside scikit-learn that stored estimators may contain, or their names.
        **overrides: `start` and `end` (ISO dates), `area` (a polygon file, a GeoDataFrame, or west, south, east and
            north in degrees), `repeats` (the number of splits), `output` (a directory or `s3://` prefix), `reference`
            (a GeoDataFrame), `classifiers`, and `changes`, which sets any recipe value by dotted key.

    Returns:
        The published `Run`.

    Example:
        >>> run = quadrat.run("recipe.yaml", changes={"classifiers": ["lda"]})
        >>> run.accuracy["map_accuracy"]["overall_accuracy"]["mean"] > 0.9
        True
    """
    with open_python_recipe(load_recipe, trust, recipe=recipe, **overrides) as loaded_recipe:
        return run_study(loaded_recipe, ThreadRunner(workers))


@retry_on_cache_miss
def run_study(recipe: Recipe, runner: Runner, *, is_scheduled: bool = False) -> Run:
    """Publish a run, unless an equivalent one exists. With `is_scheduled`, a smaller area may become the latest."""
    publisher, settings = open_publisher(recipe), get_monitor_settings(recipe)
    history = publisher.public
    with open_layer_graph(recipe, runner) as graph:
        if recipe.reference is None or recipe.reference.column is None:
            raise RecipeError(
                "A run needs field data and its class column: reference: {path: plots.gpkg, label: class}. "
                "For a quantity, write `target` in place of `label`."
            )
        validate_before_run(graph)
        graph = graph.derive_graph(expand_auto_scenarios(graph, _find_baseline_recipe(graph, settings, history)))
        inputs = describe_inputs(graph)
        baseline, existing_run = select_baseline(graph, settings, history, inputs) if settings else BaselineSelection()
        key = inputs.compute_run_key(settings, baseline.id if baseline else None)
        if existing_run := existing_run or history.find_complete_run(key):
            run_id = existing_run.id
        else:
            run_id = f"{inputs.period.end}-{key}" if inputs.period else key
            run_period = RunPeriod(run=run_id, period=str(inputs.period) if inputs.period else None)
            results = monitor(graph, baseline, settings, run_period) if baseline and settings else train(graph)
            publish_results(results, publisher, run_id, inputs)
    latest_message = publisher.update_links(run_id, inputs.period, may_shrink=is_scheduled)
    if settings and not baseline and not existing_run:
        latest_message = f"{latest_message} {explain_missing_baseline(history, run_id, inputs.period)}".strip()
    return Run(history.directory.get_href(run_id), not existing_run, history.private_output, latest_message)


def _find_baseline_recipe(graph: LayerGraph, settings: MonitorSettings | None, history: RunHistory) -> Recipe | None:
    """Return the recipe whose expansion of `scenarios: auto` a monitored run continues, if there is one."""
    baseline = (
        find_probable_baseline(graph, settings, history) if settings and graph.recipe.scenarios == "auto" else None
    )
    return baseline.recipe if baseline and baseline.is_complete else None


def publish_results(results: RunResults, publisher: Publisher, run_id: str, inputs: RunInputs) -> None:
    graph, run_step = results.graph, results.graph.workspace.runner.run_step
    outputs = run_step("Prepare the outputs", partial(compute_outputs, results, publisher.public))
    with tempfile.TemporaryDirectory(prefix="quadrat-") as staging_directory:
        writer = RunWriter(Path(staging_directory))
        previews = run_step("Write the outputs", partial(write_outputs, writer, outputs, graph.workspace))
        mapped = results.experiment.accuracy["map_accuracy"]
        metrics = get_task(results.experiment.accuracy).headline_metrics
        properties = {
            **{f"quadrat:{key}": mapped[key] for key in ("scenario", "classifier")},
            **{f"quadrat:{metric.name}": get_score(mapped, metric)["mean"] for metric in metrics},
            **({"quadrat:target": outputs.target_name} if outputs.target_name else {}),
            "quadrat:input_key": inputs.input_key,
            "quadrat:imagery_key": inputs.imagery_key,
            **({"quadrat:predicted_from": results.predicted_from} if results.predicted_from else {}),
        }
        item = build_run_item(run_id, writer.store, graph.grid, inputs.period, outputs.legend, properties)
        document = set_format_version(layout.ITEM, item.to_dict(include_self_link=False, transform_hrefs=False))
        plots = graph.recipe.reference and graph.reference
        plot_ids = [*plots.features["id"], *(plot.id for plot in plots.excluded_plots)] if plots else []
        validate_inputs_unchanged()
        run_step(
            "Publish", partial(publisher.publish_run, writer, previews, document, plot_ids, graph.workspace.runner)
        )
