"""Commands that come before a run."""

import shlex
from pathlib import Path

import click

from quadrat_flows.cli.options import RECIPE_HELP, format_examples, set_option, workers_option


@click.command(epilog=format_examples("quadrat init", "quadrat init scenes plots.gpkg --to park.yaml"))
@click.argument(
    "locations",
    metavar="[FILE|DIR|GLOB]...",
    nargs=-1,
    help="The imagery, point clouds and plots.  [default: the working directory]",
)
@click.option(
    "--to",
    "target",
    default="recipe.yaml",
    show_default=True,
    type=Path,
    metavar="FILE",
    help="The recipe file to create. An existing file is never overwritten.",
)
def init(locations: tuple[str, ...], target: Path) -> None:
    """Generate a commented recipe from your files."""
    from quadrat.scaffold import scaffold_recipe

    for line in scaffold_recipe(locations or (".",), target):
        click.echo(line)
    click.echo(f"Wrote {target}. Read it through, then: quadrat check {shlex.quote(str(target))}")


@click.command(epilog=format_examples("quadrat check recipe.yaml"))
@click.argument("recipe", default="recipe.yaml", help=f"{RECIPE_HELP}  [default: recipe.yaml]")
@set_option
@workers_option
def check(recipe: str, assignments: tuple[str, ...], workers: int | None) -> None:
    """Validate a recipe, and report its scenes, classes and estimated cost.

    Publishes nothing, and exits with 2 if the run would fail.
    """
    from quadrat.recipe.loading import load_recipe, parse_assignments

    loaded = load_recipe(recipe, parse_assignments(assignments))

    from quadrat.execution.runner import ThreadRunner
    from quadrat.preflight.report import check_recipe
    from quadrat_flows.cli.summary import create_console, print_table

    report, console = check_recipe(loaded, ThreadRunner(workers)), create_console()
    for section in report.sections:
        console.print(section.title, style="bold")
        for line in section.lines:
            console.print(f"  {line}", soft_wrap=True)
        for note in section.notes:
            console.print(f"  Note: {note}", style="yellow", soft_wrap=True)
        if section.rows:
            print_table(section.headings, section.rows)
        else:
            console.print()
    report.error_collector.raise_errors()
    console.print("Found nothing that would stop the run.", style="bold")
