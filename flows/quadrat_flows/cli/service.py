"""Commands that manage deployments, published runs and the cache."""

import math
import os
import threading
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

import click

from quadrat_flows.cli.options import (
    RUN_HELP,
    RUNS_HELP,
    dask_option,
    format_examples,
    report_port_option,
    workers_option,
)
from quadrat_flows.ports import DEFAULT_PORT, DEFAULT_REPORT_PORT, REPORT_PORT_OFFSET, REPORT_PORT_VARIABLE

if TYPE_CHECKING:
    from quadrat.recipe.recipe import Recipe

BYTES_PER_GIGABYTE = 10**9


@click.command(
    epilog=format_examples("quadrat serve recipe.yaml", "quadrat serve s3://work/recipes/park.yaml --pool quadrat")
)
@click.argument("recipes", metavar="RECIPE...", nargs=-1, help="The recipes that get a deployment of their own.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="The port of the local Prefect server.",
)
@report_port_option
@click.option("--pool", metavar="NAME", help="Deploy to this work pool and exit, instead of running the flows here.")
@workers_option
@dask_option
def serve(
    recipes: tuple[str, ...],
    port: int,
    report_port: int | None,
    pool: str | None,
    workers: int | None,
    dask: str | None,
) -> None:
    """Deploy the Prefect flows, and run each recipe on its schedule.

    Starts a Prefect server and its UI on this machine, unless one is configured.
    """
    from quadrat.recipe.base import resolve_location
    from quadrat.recipe.loading import load_recipe

    recipes_by_location = {resolve_location(location, None): load_recipe(location) for location in recipes}

    from quadrat_flows.deployments import apply_deployments
    from quadrat_flows.execution import is_server_configured
    from quadrat_flows.report_links import serve_registered_outputs
    from quadrat_flows.server import ensure_prefect_server
    from quadrat_flows.serving import serve_locally

    sources = map(click.get_current_context().get_parameter_source, ("workers", "dask"))
    if pool and click.core.ParameterSource.COMMANDLINE in sources:
        raise click.UsageError("--workers and --dask do not reach a pool. Set QUADRAT_WORKERS or QUADRAT_DASK on it.")
    if pool and not is_server_configured():
        raise click.UsageError("--pool needs PREFECT_API_URL.")
    report_port = report_port or min(port + REPORT_PORT_OFFSET, 65535)
    variables = {"QUADRAT_WORKERS": workers, "QUADRAT_DASK": dask, REPORT_PORT_VARIABLE: report_port}
    os.environ.update({name: str(value) for name, value in variables.items() if value})
    is_server_shared = is_server_configured()
    with ensure_prefect_server(port) as ui_url, nullcontext() if pool else serve_registered_outputs(report_port):
        deployment_ids = apply_deployments(recipes_by_location, pool)
        click.echo(f"The deployments are at {ui_url}/deployments" + ("" if pool else "  (Ctrl+C stops them)"))
        if not pool:
            serve_locally(recipes_by_location, deployment_ids, is_server_shared=is_server_shared)


@click.command(epilog=format_examples("quadrat reports"))
@report_port_option
def reports(report_port: int | None) -> None:
    """Serve the reports that the configured Prefect server's runs link to.

    `quadrat serve` does this too. Use it on your own machine when the flows run elsewhere, as in a work pool.
    """
    from quadrat_flows.execution import is_server_configured
    from quadrat_flows.report_links import serve_registered_outputs
    from quadrat_flows.server import ensure_prefect_server

    if not is_server_configured():
        raise click.UsageError("`quadrat reports` needs PREFECT_API_URL. `quadrat view` opens one run without it.")
    with (
        ensure_prefect_server() as ui_url,
        serve_registered_outputs(report_port or DEFAULT_REPORT_PORT),
        suppress(KeyboardInterrupt),
    ):
        click.echo(f"The report links of {ui_url}/runs now open on this machine  (Ctrl+C stops them)")
        threading.Event().wait()


@click.command(epilog=format_examples("quadrat view recipe.yaml"))
@click.argument("run", help=RUN_HELP)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The port to serve on.  [default: any free port]"
)
@click.option(
    "--browser/--no-browser",
    default=True,
    help="Open the report in a browser, or only print its URL.  [default: browser]",
)
def view(run: str, port: int, browser: bool) -> None:
    """Open a run's report and map.

    The report is served to this machine only, until Ctrl+C.
    """
    from quadrat.report.viewer import serve_run
    from quadrat.runs.reader import open_run

    with serve_run(open_run(*resolve_run_location(run)).store, port) as url:
        click.echo(url)
        click.echo("Ctrl+C stops serving it.", err=True)
        if browser:
            click.launch(url)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


@click.command(epilog=format_examples("quadrat runs recipe.yaml"))
@click.argument("location", metavar="[RECIPE|OUTPUT]", default="out", help=RUNS_HELP)
def runs(location: str) -> None:
    """List the published runs of a recipe or an output."""
    from quadrat.runs.history import open_histories
    from quadrat.storage.store import open_store
    from quadrat_flows.cli.summary import print_runs

    print_runs(open_histories(open_store(resolve_run_location(location)[0])))


@click.command(epilog=format_examples("quadrat privatize s3://maps --private-output s3://work/runs"))
@click.argument("location", metavar="[RECIPE|OUTPUT]", default="out", help=RUNS_HELP)
@click.option(
    "--private-output",
    metavar="URI",
    help="The directory or s3:// prefix to move private files to.  [default: the recipe's, or <output>-private]",
)
def privatize(location: str, private_output: str | None) -> None:
    """Move plots, imagery, models and input paths out of published runs, into the private output."""
    from quadrat.runs.history import open_histories
    from quadrat.runs.locations import resolve_private_output
    from quadrat.storage.store import open_store
    from quadrat.workflows.publication import create_publisher

    recipe = _load_if_recipe(location)
    runs_location, recipe_private_output = resolve_run_location(location)
    for history in open_histories(open_store(runs_location)):
        private_store = resolve_private_output(
            history.output, private_output or recipe_private_output, recipe.cache if recipe else None
        )
        publisher = create_publisher(history.output, private_store, history.name, recipe.publish if recipe else ())
        for run in publisher.public.list_runs():
            was_moved = publisher.privatize_run(run)
            click.echo(f"{run.uri}: " + (f"moved private files to {private_store.uri}" if was_moved else "unchanged"))
        publisher.mirror_latest()


@click.command(epilog=format_examples("quadrat clean recipe.yaml --older-than 7 --max-size 20"))
@click.argument(
    "location",
    metavar="[RECIPE|CACHE]",
    default=".quadrat",
    help="A recipe, or its cache directory.  [default: .quadrat]",
)
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Remove the entries that are older than this. 0 removes all.",
)
@click.option(
    "--max-size",
    type=click.FloatRange(0),
    metavar="GB",
    help="Then remove the oldest entries until the cache fits this size.",
)
@click.option("--dry-run", is_flag=True, help="Only report how much would be removed.")
def clean(location: str, older_than: float, max_size: float | None, dry_run: bool) -> None:
    """Delete old entries from the step cache. Published runs are never deleted."""
    from quadrat.graph.cache import open_cache, trim_cache
    from quadrat.storage.store import open_store

    recipe = _load_if_recipe(location)
    cache = open_cache(recipe) if recipe else open_store(location)
    removed_bytes, retained_bytes = trim_cache(
        cache, older_than, math.inf if max_size is None else max_size * BYTES_PER_GIGABYTE, dry_run
    )
    if not removed_bytes + retained_bytes:
        click.echo(f"There are no finished steps in {cache.uri}." + ("" if recipe else " Give the study's recipe."))
        return
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {removed_bytes / 1e6:,.1f} MB from {cache.uri}, leaving {retained_bytes / 1e6:,.1f} MB.")
    if not removed_bytes:
        click.echo(f"No step is over {older_than:g} days old. `--older-than 0` removes them all.")


def _load_if_recipe(location: str) -> Recipe | None:
    from quadrat.recipe.loading import load_recipe

    return load_recipe(location) if location.lower().endswith((".yaml", ".yml")) else None


def resolve_run_location(argument: str) -> tuple[str, str | None]:
    """Return the location of the runs that a command's argument names, and the `private_output` of a recipe."""
    recipe = _load_if_recipe(argument)
    return (f"{recipe.output.rstrip('/')}/{recipe.name}", recipe.private_output) if recipe else (argument, None)
