"""`python -m benchmarks accuracy`: print the table of each module in `parts`."""

import importlib
import pkgutil
import sys

import click

from benchmarks.accuracy import parts
from benchmarks.accuracy.options import DEFAULT_SEEDS, AccuracyOptions
from benchmarks.harness import format_markdown_table

PART_NAMES = [module.name for module in pkgutil.iter_modules(parts.__path__)]


@click.command()
@click.option("--part", "part_names", multiple=True, type=click.Choice(PART_NAMES), help="Default: all.")
@click.option("--site", "site_prefixes", multiple=True, metavar="PREFIX", help="Default: all.")
@click.option("--seed", "seeds", multiple=True, type=click.IntRange(0), default=DEFAULT_SEEDS, show_default=True)
@click.option("--repeats", type=click.IntRange(1), help="The splits for each seed. Default: by site.")
@click.option("--workers", type=click.IntRange(1), help="Default: one for each core.")
def print_accuracy_tables(part_names: tuple[str, ...], **selection: object) -> None:
    """Measure accuracy, as the mean of the seeds. The baseline's scores are kept in $QUADRAT_BENCHMARKS."""
    options, table_count = AccuracyOptions(**selection), 0
    for name in part_names or PART_NAMES:
        module, rows = importlib.import_module(f"{parts.__name__}.{name}"), []
        for row in module.run(options):
            rows.append(row)
            print(" ", name, *row.values(), sep=" | ", file=sys.stderr)
        if rows:
            table_count += 1
            table = format_markdown_table(list(rows[0]), [list(row.values()) for row in rows])
            print(module.__doc__.splitlines()[0], table, sep="\n\n", end="\n\n", flush=True)
    if not table_count:
        raise click.UsageError(f"No site of these parts starts with {' or '.join(options.site_prefixes)}.")
