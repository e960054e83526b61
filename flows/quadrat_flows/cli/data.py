"""Commands that export layers and statistics, and ingest scenes."""

from typing import Any

import click

from quadrat_flows.cli.options import RECIPE_HELP, format_examples, set_option, workers_option
from quadrat_flows.ingest_settings import parse_ingest_settings


@click.command(epilog=format_examples("quadrat features recipe.yaml ndvi --to ndvi.tif"))
@click.argument("recipe", help=RECIPE_HELP)
@click.argument("name", help="The name of a source or feature, or LAYER.BAND for one band.")
@click.option("--to", "target", required=True, metavar="FILE.tif", help="The file to write, local or on S3.")
@set_option
@workers_option
def features(recipe: str, name: str, target: str, assignments: tuple[str, ...], workers: int | None) -> None:
    """Write one source or feature as a COG with named bands."""
    from quadrat.recipe.loading import load_recipe, parse_assignments
    from quadrat.workflows.export import export_layer
    from quadrat_flows.cli.progress import open_progress_runner

    loaded_recipe = load_recipe(recipe, parse_assignments(assignments))
    with open_progress_runner(workers) as runner:
        notes = export_layer(loaded_recipe, name, target, runner)
    _print_export_result(notes, target)


@click.command(epilog=format_examples("quadrat stats recipe.yaml --to plots.csv"))
@click.argument("recipe", help=RECIPE_HELP)
@click.option(
    "--to", "target", required=True, metavar="FILE", help="The .csv, .gpkg or .parquet file to write, local or on S3."
)
@set_option
@workers_option
def stats(recipe: str, target: str, assignments: tuple[str, ...], workers: int | None) -> None:
    """Write the zonal statistics of every layer for each plot or object."""
    from quadrat.recipe.loading import load_recipe, parse_assignments
    from quadrat.workflows.export import export_statistics
    from quadrat_flows.cli.progress import open_progress_runner

    loaded_recipe = load_recipe(recipe, parse_assignments(assignments))
    with open_progress_runner(workers) as runner:
        notes = export_statistics(loaded_recipe, target, runner)
    _print_export_result(notes, target)


def _print_export_result(notes: list[str], target: str) -> None:
    for note in notes:
        click.echo(f"Note: {note}", err=True)
    click.echo(target)


@click.command(
    epilog=format_examples(
        "quadrat ingest flight/*.tif --catalog s3://park/uploads --collection drone --date 2024-06-15"
    )
)
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    help="Rasters or point clouds: paths, globs, directories or archives.",
)
@click.option("--catalog", required=True, metavar="URI", help="The catalogue's directory or s3:// prefix.")
@click.option("--collection", required=True, metavar="NAME", help="The collection to add the scenes to.")
@click.option("--date", metavar="DATE", help="The acquisition date.  [default: from each file's metadata or name]")
@click.option("--crs", metavar="EPSG:CODE", help="The coordinate system of files that declare none.")
@click.option(
    "--nodata",
    metavar="VALUE|false",
    help="An additional nodata value. `false` treats black borders and -9999 as data.",
)
@click.option("--scale", metavar="N[,N...]", help="The factor that converts stored values, for all bands or for each.")
@click.option("--offset", metavar="N[,N...]", help="The offset added after scaling, for all bands or for each.")
@click.option("--wavelengths", metavar="FILE|N,N...", help="The centre of each band, in nanometres or micrometres.")
@click.option("--band-names", metavar="NAME,NAME...", help="A name for each band.")
@click.option("--shift", metavar="EAST,NORTH", help="The distance in metres to move the rasters by.")
@workers_option
def ingest(
    files: tuple[str, ...], catalog: str, collection: str, date: str | None, workers: int | None, **settings: Any
) -> None:
    """Copy rasters (as COG) and point clouds (as LAZ) into a STAC catalogue."""
    from quadrat.sources.ingest import ingest as ingest_files
    from quadrat_flows.cli.progress import open_progress_runner

    with open_progress_runner(workers) as runner:
        hrefs = ingest_files(files, catalog, collection, date, runner=runner, **parse_ingest_settings(**settings))
    click.echo("\n".join(hrefs))
