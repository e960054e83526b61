"""Commands that assess published maps: accuracy, area and change."""

import math
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from quadrat.core.formatting import format_interval
from quadrat_flows.cli.options import RUN_HELP, format_examples, workers_option
from quadrat_flows.cli.service import resolve_run_location

if TYPE_CHECKING:
    from quadrat.inference.published_map import PublishedMap

MAX_DISPLAYED_TRANSITIONS = 15


@click.command(epilog=format_examples("quadrat sample out/park --to check.gpkg --size 400"))
@click.argument("run", help=RUN_HELP)
@click.option("--to", "target", required=True, metavar="FILE", help="The .gpkg or .csv file to create, local or on S3.")
@click.option(
    "--precision",
    type=click.FloatRange(0.001, 0.5),
    help="The target half-width of the 95% interval of overall accuracy.  [default: 0.04]",
)
@click.option("--size", type=click.IntRange(1), help="The number of points, instead of a precision.")
@click.option(
    "--minimum",
    type=click.IntRange(2, 10**6),
    help="The minimum number of points in a class.  [default: 50, or fewer if --size requires]",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The random seed.")
@click.option("--show-map", is_flag=True, help="Add each point's mapped class, which can bias the labels.")
@workers_option
def sample(run: str, target: str, seed: int, show_map: bool, workers: int | None, **design: Any) -> None:
    """Draw a stratified random sample of a map, to label for `quadrat estimate`."""
    from quadrat.assessment.stratified_sampling import draw_sample, plan_sample, resolve_sample_path, write_sample
    from quadrat_flows.cli.progress import open_progress_runner
    from quadrat_flows.cli.summary import print_table

    output_file, published_map = resolve_sample_path(target), _open_published_map(run)
    counts = plan_sample(published_map, **design)
    with open_progress_runner(workers) as runner:
        points = draw_sample(published_map, counts, seed, runner)
    write_sample(points if show_map else points.drop(columns="mapped"), *output_file)
    rows = [
        (str(entry["code"]), entry["label"], f"{entry['hectares']:,.2f}", f"{count:,}")
        for entry, count in zip(published_map.classes, counts, strict=True)
    ]
    print_table(("Code", "Class", "Mapped hectares", "Points"), rows)
    click.echo(f"Give the {len(points):,} points their true class under `reference`, by label or code. Then run:")
    click.echo(f"  quadrat estimate {shlex.join([published_map.run.uri, target])}\n{target}")


@click.command(epilog=format_examples("quadrat estimate out/park/2023-08-31-167fa8cdb9 check.gpkg --to areas.csv"))
@click.argument("run", help="The directory of the run that `quadrat sample` drew FILE from.")
@click.argument("file", help="The labelled sample, as a vector file or table.")
@click.option(
    "--to", "target", metavar="FILE", help="Also write the estimates to this .json or .csv file, local or on S3."
)
@click.option(
    "--column",
    default="reference",
    show_default=True,
    metavar="NAME",
    help="The column that holds the reference classes.",
)
@click.option(
    "--other",
    "extra_labels",
    multiple=True,
    metavar="LABEL",
    help="Accept a reference class that the map lacks. Can be repeated.",
)
def estimate(run: str, file: str, target: str | None, column: str, extra_labels: tuple[str, ...]) -> None:
    """Estimate accuracies and hectares, with 95% intervals, from a labelled sample."""
    from quadrat.assessment.estimation import (
        ESTIMATED_METRICS,
        estimate_map_accuracy,
        resolve_estimates_path,
        write_estimates,
    )
    from quadrat.assessment.labelled_sample import read_labelled_sample
    from quadrat_flows.cli.summary import create_console, print_table

    output_file, published_map = resolve_estimates_path(target) if target else None, _open_published_map(run)
    document = estimate_map_accuracy(published_map, read_labelled_sample(published_map, file, column, extra_labels))
    rows = [
        (
            entry["label"],
            f"{entry['points']:,}",
            f"{entry['mapped_hectares']:,.2f}",
            *(
                _format_estimate(entry[metric], ",.2f" if metric == "hectares" else ".1%")
                for metric in ESTIMATED_METRICS
            ),
        )
        for entry in document["classes"]
    ]
    print_table(("Class", "Points", "Mapped ha", "Estimated ha", "User's accuracy", "Producer's accuracy"), rows)
    overall = _format_estimate(document["overall_accuracy"], ".1%")
    click.echo(f"Overall accuracy is {overall}, from {document['points']:,} points. Brackets hold 95% intervals.")
    for note in document["notes"]:
        create_console().print(f"Note: {note}", style="yellow")
    if output_file:
        write_estimates(document, *output_file)
        click.echo(target)


@click.command(
    epilog=format_examples("quadrat change out/park/2023-08-31-167fa8cdb9 out/park/2024-08-31-5be01c77d2 --to change")
)
@click.argument("before", metavar="RUN_A", help="The earlier run's directory, <output>/<name>/<run id>.")
@click.argument("after", metavar="RUN_B", help="The later run's directory.")
@click.option(
    "--to", "target", metavar="DIR", help="The output directory, local or on S3.  [default: change-<run a>-<run b>]"
)
@click.option(
    "--mask-clouds/--no-mask-clouds",
    default=True,
    help="Whether new white areas that match no class are masked as cloud.  [default: mask]",
)
@workers_option
def change(before: str, after: str, target: str | None, mask_clouds: bool, workers: int | None) -> None:
    """Detect the land-cover change between two runs.

    Writes a change map and a transition table in hectares. `quadrat runs` lists the runs.
    """
    from quadrat.change.comparison import compare_runs
    from quadrat.storage.store import open_store
    from quadrat_flows.cli.progress import open_progress_runner
    from quadrat_flows.cli.summary import create_console, print_table

    baseline_map, current_map = _open_published_map(before), _open_published_map(after)
    output_directory = open_store(target or f"change-{baseline_map.id}-{current_map.id}")
    with open_progress_runner(workers) as runner:
        document = compare_runs(baseline_map, current_map, output_directory, runner, mask_clouds=mask_clouds)
    if rows := [
        (
            transition["from"],
            transition["to"],
            f"{transition['hectares']:,.2f}",
            f"{transition['uncertain_hectares']:,.2f}",
        )
        for transition in document["transitions"][:MAX_DISPLAYED_TRANSITIONS]
    ]:
        print_table(("From", "To", "Changed hectares", "Uncertain hectares"), rows)
    create_console().print(document["verdict"])
    if warning := document["drift"]["warning"]:
        create_console().print(f"Note: {warning}", style="yellow")
    click.echo(output_directory.uri)


def _open_published_map(location: str) -> PublishedMap:
    from quadrat.inference.published_map import open_map

    return open_map(*resolve_run_location(location))


def _format_estimate(entry: Mapping[str, Any], number_format: str) -> str:
    value = entry["estimate"]
    return "-" if math.isnan(value) else format(value, number_format) + format_interval(entry["ci95"], number_format)
