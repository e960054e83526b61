"""Options and help texts that several commands share."""

import click

from quadrat_flows.ports import DEFAULT_REPORT_PORT, REPORT_PORT_OFFSET, REPORT_PORT_VARIABLE

RECIPE_HELP = "The path or URI of the recipe's YAML file."
RUN_HELP = "A run's public or private directory. A recipe or <output>/<name> selects the latest run."
RUNS_HELP = "A recipe, an output directory, or <output>/<name>.  [default: out]"


def format_examples(*command_lines: str) -> str:
    """Return an epilog that lists `command_lines`. The `\\b` marker stops click from rewrapping them."""
    return "\n  ".join(["\b\nExamples:", *command_lines])


def _parse_workers(context: click.Context, parameter: click.Parameter, workers: int | None) -> int | None:
    from quadrat.execution.runner import resolve_worker_count

    return None if workers is None else resolve_worker_count(workers)


workers_option = click.option(
    "--workers",
    type=int,
    callback=_parse_workers,
    envvar="QUADRAT_WORKERS",
    help="The number of parallel workers.  [default: one per core]",
)
dask_option = click.option(
    "--dask",
    metavar="local|ADDRESS",
    envvar="QUADRAT_DASK",
    help="Run on Dask: on local processes, or on the cluster at a scheduler's address.",
)
report_port_option = click.option(
    "--report-port",
    type=click.IntRange(1, 65535),
    envvar=REPORT_PORT_VARIABLE,
    help="The port that serves the reports linked from Prefect.  "
    f"[default: {DEFAULT_REPORT_PORT}, or the Prefect server's --port plus {REPORT_PORT_OFFSET}]",
)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a recipe value, such as validation.repeats=10. Can be repeated.",
)
