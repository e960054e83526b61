"""The Prefect flows. Their parameters are flat, because the UI shows nested ones as raw JSON."""

from collections.abc import Callable
from datetime import UTC, date
from functools import partial, wraps
from typing import Annotated, Any

from prefect import Flow, flow, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Completed, State
from pydantic import Field

from quadrat.core.errors import NoClearScenes
from quadrat.core.formatting import format_count
from quadrat.execution.runner import Runner
from quadrat.recipe.loading import load_recipe, parse_assignments
from quadrat.recipe.recipe import Recipe
from quadrat.runs.prediction_recipe import load_prediction_recipe
from quadrat.runs.reader import RunReader, open_run
from quadrat.sources.ingest import ingest
from quadrat.storage.redaction import redact_url
from quadrat.workflows.export import export_statistics
from quadrat.workflows.prediction_run import run_prediction
from quadrat.workflows.run import Run, run_study
from quadrat_flows.artifacts import create_run_artifacts, create_summary_artifact
from quadrat_flows.execution import EXECUTION_SETTINGS
from quadrat_flows.ingest_settings import parse_ingest_settings
from quadrat_flows.notifications import load_notification_block, notify_failure, notify_result
from quadrat_flows.runner import open_prefect_runner
from quadrat_flows.watchdog import enforce_timeout

RecipeParameter = Annotated[str, Field(description="The path or s3:// URI of a recipe, or its YAML text.")]
StartParameter = Annotated[date | None, Field(description="The first day. Empty keeps the recipe's.")]
EndParameter = Annotated[date | None, Field(description="The last day. Empty keeps the recipe's.")]
AreaParameter = Annotated[str | None, Field(description="A polygon file, or west, south, east, north in degrees.")]
RepeatsParameter = Annotated[int | None, Field(description="How many times the reference is split.", ge=1)]
OutputParameter = Annotated[str | None, Field(description="The directory or s3:// prefix to publish in.")]
ChangesParameter = Annotated[list[str] | None, Field(description="Other changes, each like map.method=refit.")]


def _create_flow(name: str, **options: Any) -> Callable[[Callable[..., State]], Flow[..., State]]:
    """Return a decorator that makes a flow with a timeout and failure notifications."""
    decorate = flow(
        name=name, persist_result=False, on_failure=[notify_failure], on_crashed=[notify_failure], **options
    )

    def create_flow(function: Callable[..., State]) -> Flow[..., State]:
        @wraps(function)
        def run_with_timeout(*args: Any, **kwargs: Any) -> State:
            with enforce_timeout():
                return function(*args, **kwargs)

        return decorate(run_with_timeout)

    return create_flow


def _create_study_flow(name: str, description: str, *, enable_monitoring: bool) -> Flow[..., State]:
    def run_flow(
        recipe: RecipeParameter,
        start: StartParameter = None,
        end: EndParameter = None,
        area: AreaParameter = None,
        repeats: RepeatsParameter = None,
        output: OutputParameter = None,
        changes: ChangesParameter = None,
    ) -> State:
        loaded_recipe = _load_flow_recipe(
            recipe, changes, start=start, end=end, area=area, repeats=repeats, output=output
        )
        if enable_monitoring and not loaded_recipe.monitor:
            loaded_recipe = load_recipe(loaded_recipe, {"monitor": {}})
        return _run_and_publish(loaded_recipe, partial(run_study, is_scheduled="auto-scheduled" in flow_run.tags))

    # A worker imports the flow from this module by its function's name.
    run_flow.__name__ = run_flow.__qualname__ = name
    return _create_flow(name, description=description)(run_flow)


classification = _create_study_flow(
    "classification", "Compare a recipe's scenarios, and publish the map with its accuracy.", enable_monitoring=False
)
monitoring = _create_study_flow(
    "monitoring",
    "Map a new period in the same way as the one before, and publish what changed.",
    enable_monitoring=True,
)


@_create_flow("prediction")
def prediction(
    run: Annotated[str, Field(description="A run's directory, or <output>/<name> for the latest.")],
    start: StartParameter = None,
    end: EndParameter = None,
    area: AreaParameter = None,
    output: OutputParameter = None,
    changes: Annotated[list[str] | None, Field(description="Other changes, each like sources.img.path=b.tif.")] = None,
) -> State:
    """Map another area, date or file with a run's models."""
    source = _open_source_run(run)
    recipe = _load_flow_recipe(source, changes, start=start, end=end, area=area, output=output)
    return _run_and_publish(recipe, partial(run_prediction, source))


@_create_flow("polygon-statistics")
def polygon_statistics(
    recipe: RecipeParameter,
    to: Annotated[str, Field(description="The .csv, .gpkg or .parquet to write, local or on S3.")],
    start: StartParameter = None,
    end: EndParameter = None,
    area: AreaParameter = None,
    changes: ChangesParameter = None,
) -> State:
    """Write every layer's statistics for each reference polygon."""
    loaded_recipe = _load_flow_recipe(recipe, changes, start=start, end=end, area=area)
    with open_prefect_runner(loaded_recipe) as runner:
        notes = runner.run_step("Write the table", partial(export_statistics, loaded_recipe, to, runner))
    message = f"Wrote {redact_url(to)}"
    create_summary_artifact([message, *notes])
    return _create_final_state("Completed", message, to)


@_create_flow("ingest")
def ingest_scenes(
    files: Annotated[list[str], Field(description="Rasters or point clouds: paths, globs or URIs.")],
    catalog: Annotated[str, Field(description="Its directory or s3:// prefix.")],
    collection: Annotated[str, Field(description="The collection to add the scenes to.")],
    date: Annotated[date | None, Field(description="The acquisition date, for files that declare none.")] = None,
    crs: Annotated[str | None, Field(description="For files that declare none, such as EPSG:32633.")] = None,
    nodata: Annotated[str | None, Field(description="A stored value that means missing, or false for none.")] = None,
    scale: Annotated[str | None, Field(description="One for all bands, or one for each, with commas.")] = None,
    offset: Annotated[str | None, Field(description="Added after the scale. One, or one for each band.")] = None,
    wavelengths: Annotated[str | None, Field(description="A table's path, or each band's centre, with commas.")] = None,
    band_names: Annotated[str | None, Field(description="A name for each band, with commas.")] = None,
    shift: Annotated[str | None, Field(description="Metres to move the rasters by, as east, north.")] = None,
) -> State:
    """Upload scenes as COGs, or point clouds as LAZ, into a STAC catalogue."""
    settings = parse_ingest_settings(
        crs=crs, nodata=nodata, scale=scale, offset=offset, wavelengths=wavelengths, band_names=band_names, shift=shift
    )
    with open_prefect_runner() as runner:
        upload_scenes = partial(ingest, files, catalog, collection, date and date.isoformat(), **settings)
        hrefs = runner.run_step("Upload scenes", upload_scenes)
    message = f"Ingested {format_count(len(hrefs), 'scene')} into {collection} in {redact_url(catalog)}"
    create_summary_artifact([message, *map(redact_url, hrefs)])
    return _create_final_state("Completed", message, hrefs)


def _open_source_run(location: str) -> RunReader:
    execution = EXECUTION_SETTINGS.get(None)
    return (execution and execution.source_run) or open_run(location)


def _load_flow_recipe(recipe: str | RunReader, changes: list[str] | None, **overrides: Any) -> Recipe:
    if (execution := EXECUTION_SETTINGS.get(None)) and execution.recipe:
        return execution.recipe
    # The scheduled time, not the clock: a run can start a little early, or days late in a backfill.
    now = flow_run.scheduled_start_time.astimezone(UTC)
    user_overrides = {name: value for name, value in overrides.items() if value != ""}
    load = partial(load_recipe, recipe) if isinstance(recipe, str) else partial(load_prediction_recipe, recipe)
    return load(parse_assignments(changes or []), now=now, **user_overrides)


def _run_and_publish(recipe: Recipe, workflow: Callable[[Recipe, Runner], Run]) -> State:
    if recipe.notify:
        load_notification_block(recipe.notify)
    try:
        with open_prefect_runner(recipe) as runner:
            run = workflow(recipe, runner)
    except NoClearScenes as error:
        notify_result(recipe, None)
        return _create_final_state("NoClearScenes", f"{error} Nothing was published.", None)
    create_run_artifacts(run, recipe.name, recipe.public_url)
    notify_result(recipe, run)
    if run.is_new:
        state_name, outcome = "Completed", f"Published {run.folder}"
    else:
        state_name, outcome = "Unchanged", f"No new scene and no other change since {run.folder}. No run was added."
    return _create_final_state(state_name, f"{outcome}\n{run.latest_message}".strip(), run.folder)


def _create_final_state(name: str, message: str, result: object) -> State:
    get_run_logger().info("%s", message)
    return Completed(name=name, message=message, data=result)
