"""Commands that run a study."""

import os
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quadrat_flows.cli.options import RECIPE_HELP, RUN_HELP, dask_option, format_examples, set_option, workers_option
from quadrat_flows.cli.service import resolve_run_location

if TYPE_CHECKING:
    from quadrat.recipe.recipe import Recipe
    from quadrat.runs.reader import RunReader
    from quadrat.workflows.run import Run


@click.command(epilog=format_examples("quadrat demo valley"))
@click.argument(
    "directory",
    metavar="[DIR]",
    default="quadrat-demo",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory to create the site in.  [default: quadrat-demo]",
)
@workers_option
def demo(directory: Path, workers: int | None) -> None:
    """Create a synthetic site with its recipe, and map it."""
    click.echo(f"Making a synthetic valley in {directory}. The first run also compiles, so it takes longest.", err=True)
    from quadrat.recipe.loading import load_recipe
    from quadrat.scaffold.demo import create_demo

    recipe = str(create_demo(directory))
    _print_result(
        _run_without_prefect(load_recipe(recipe), None, workers),
        f"See the report and the map with: quadrat view {shlex.quote(recipe)}",
    )


def _add_override_options[Command: Callable[..., None]](command: Command) -> Command:
    options = (
        click.option("--output", metavar="URI", help="The directory or s3:// prefix to publish in."),
        click.option("--start", metavar="DATE", help="The first day of the period, for catalogues and time series."),
        click.option("--end", metavar="DATE", help="The last day of the period, inclusive."),
        click.option(
            "--area", metavar="FILE|W,S,E,N", help="The area to map: a polygon file, or a bounding box in degrees."
        ),
    )
    for add_option in reversed(options):
        command = add_option(command)
    return command


@click.command(
    epilog=format_examples(
        "quadrat run recipe.yaml --repeats 5",
        "quadrat run recipe.yaml --start 2024-06-01 --end 2024-08-31 --set monitor=true",
    )
)
@click.argument("recipe", default="recipe.yaml", help=f"{RECIPE_HELP}  [default: recipe.yaml]")
@_add_override_options
@click.option("--repeats", type=int, help="The number of training and test splits. Overrides validation.repeats.")
@set_option
@workers_option
@dask_option
def run(recipe: str, assignments: tuple[str, ...], workers: int | None, dask: str | None, **overrides: Any) -> None:
    """Train and compare a recipe's scenarios, and publish the map and the report.

    With a Prefect server configured, this is a flow run on it. The last line of standard output is the run's
    public directory.
    """
    from quadrat.recipe.loading import load_recipe, parse_assignments

    loaded_recipe = load_recipe(recipe, parse_assignments(assignments), **overrides)
    parameters = {"recipe": recipe, "changes": assignments, **overrides}
    _print_result(_run_workflow(loaded_recipe, None, parameters, workers, dask))


@click.command(
    epilog=format_examples(
        "quadrat predict out/park --set sources.img.path=2025.tif", "quadrat predict out/park --area next-valley.gpkg"
    )
)
@click.argument("run", help=RUN_HELP)
@_add_override_options
@set_option
@click.option(
    "--trust",
    multiple=True,
    metavar="MODULE.NAME",
    help="A Python class that RUN's stored estimators may import. Can be repeated.",
)
@workers_option
@dask_option
def predict(
    run: str,
    assignments: tuple[str, ...],
    trust: tuple[str, ...],
    workers: int | None,
    dask: str | None,
    **overrides: Any,
) -> None:
    """Map another area, date or file with a run's models.

    No reference data is read, and latest.json is not updated. The last line of standard output is the new run's
    public directory.
    """
    from quadrat.recipe.loading import parse_assignments
    from quadrat.runs.prediction_recipe import load_prediction_recipe
    from quadrat.runs.reader import open_run

    source = open_run(*resolve_run_location(run))
    recipe = load_prediction_recipe(source, parse_assignments(assignments), **overrides)
    parameters = {"run": source.uri, "changes": assignments, **overrides}

    from quadrat.estimators.scikit_learn.trust import trust_types

    with trust_types(trust):
        _print_result(_run_workflow(recipe, source, parameters, workers, dask))


def _run_workflow(
    recipe: Recipe, source: RunReader | None, parameters: dict[str, Any], workers: int | None, dask: str | None
) -> Run:
    """Run a study or, with `source`, a prediction. `parameters` are what the page of a flow run shows."""
    from quadrat_flows.execution import is_server_configured

    # Progress bars and one error message replace Prefect's log, which is still on the run's page.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if is_server_configured():
        return _run_as_flow(recipe, source, parameters, workers, dask)
    if recipe.notify:
        click.echo("Note: `notify` needs a Prefect server, so this run sends nothing.", err=True)
    return _run_without_prefect(recipe, source, workers, dask)


def _run_without_prefect(recipe: Recipe, source: RunReader | None, workers: int | None, dask: str | None = None) -> Run:
    from quadrat.execution.runner import Runner, ThreadRunner
    from quadrat.workflows.prediction_run import run_prediction
    from quadrat.workflows.run import run_study
    from quadrat_flows.cli.progress import show_progress

    with show_progress() as on_progress, ExitStack() as stack:
        runner: Runner = ThreadRunner(workers, on_progress)
        if dask:
            from quadrat_flows.cluster import open_dask_runner

            runner = stack.enter_context(open_dask_runner(dask, runner.workers, recipe, on_progress))
        return run_prediction(source, recipe, runner) if source else run_study(recipe, runner)


def _run_as_flow(
    recipe: Recipe, source: RunReader | None, parameters: dict[str, Any], workers: int | None, dask: str | None
) -> Run:
    from quadrat.core.errors import NoClearScenes
    from quadrat.execution.runner import count_available_cores
    from quadrat.storage.redaction import redact_document
    from quadrat.workflows.run import Run
    from quadrat_flows.cli.progress import show_progress
    from quadrat_flows.execution import EXECUTION_SETTINGS, ExecutionSettings
    from quadrat_flows.flows import classification, prediction
    from quadrat_flows.server import ensure_prefect_server

    # load_recipe has validated the dates, and accepts more formats than Prefect does.
    flow = (prediction if source else classification).with_options(validate_parameters=False)
    with ensure_prefect_server(), show_progress() as on_progress:
        EXECUTION_SETTINGS.set(ExecutionSettings(workers or count_available_cores(), dask, on_progress, recipe, source))
        state = flow(**redact_document(parameters), return_state=True)
    run_directory = state.result()
    if state.name == "NoClearScenes":
        raise NoClearScenes(state.message)
    latest_message = (state.message or "").partition("\n")[2]
    return Run(str(run_directory), state.name != "Unchanged", recipe.private_output, latest_message)


def _print_result(result: Run, hint: str | None = None) -> None:
    from quadrat_flows.cli.summary import print_summary

    print_summary(result)
    if hint:
        click.echo(hint)
    click.echo(result.folder)
