"""Deployments: one for each recipe, with its schedule, and one for each flow that takes any recipe."""

from collections.abc import Mapping
from typing import Any, cast
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from quadrat.core.errors import QuadratError, RecipeError
from quadrat.core.formatting import format_list
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.schedule import ScheduleSettings
from quadrat_flows.flows import (
    classification,
    ingest_scenes,
    monitoring,
    polygon_statistics,
    prediction,
)

GENERIC_DEPLOYMENT_NAME = "any-recipe"
RECIPE_SCHEDULE_SLUG = "recipe"


def create_deployments(recipes: Mapping[str, Recipe], **options: Any) -> list[RunnerDeployment]:
    """Create the deployments for `recipes`, keyed by location. Runs reload them, so edits need no redeployment."""
    names = [recipe.name for recipe in recipes.values()] + [GENERIC_DEPLOYMENT_NAME]
    if duplicate_names := sorted({name for name in names if names.count(name) > 1}):
        raise RecipeError(
            f"Each served recipe needs a unique name; found duplicates of {format_list(duplicate_names)}."
        )

    def create_deployment(flow: Flow[..., Any], name: str, **deployment_options: Any) -> RunnerDeployment:
        deployment = RunnerDeployment.from_flow(
            flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **deployment_options, **options
        )
        _customize_parameter_schema(deployment, list(recipes))
        # A deployment that sets its schedules, even to none, replaces all that the server has.
        deployment.model_fields_set.discard("schedules")
        return deployment

    return [
        *(
            create_deployment(flow, GENERIC_DEPLOYMENT_NAME)
            for flow in (classification, monitoring, polygon_statistics)
        ),
        create_deployment(prediction, "any-run"),
        create_deployment(ingest_scenes, "uploads"),
        *(
            create_deployment(
                classification,
                recipe.name,
                parameters={"recipe": location},
            )
            for location, recipe in recipes.items()
        ),
    ]


def apply_deployments(recipes: Mapping[str, Recipe], pool: str | None) -> list[UUID]:
    """Register the deployments with their recipes' schedules, for the workers of `pool` if given. Return their ids."""
    schedules = {recipe.name: recipe.schedule for recipe in recipes.values()}
    deployment_ids = []
    with get_client(sync_client=True) as client:
        if pool:
            _validate_pool(client, pool)
        for deployment in create_deployments(recipes, work_pool_name=pool):
            deployment_ids.append(cast(UUID, deployment.apply()))
            if "recipe" in deployment.parameters:
                _update_recipe_schedule(client, deployment_ids[-1], schedules[deployment.name])
    return deployment_ids


def _validate_pool(client: SyncPrefectClient, pool: str) -> None:
    try:
        client.read_work_pool(pool)
    except ObjectNotFound:
        raise QuadratError(f"There is no work pool '{pool}'. Create it with `prefect work-pool create`.") from None


def _update_recipe_schedule(client: SyncPrefectClient, deployment_id: UUID, settings: ScheduleSettings | None) -> None:
    """Make the deployment's schedule `RECIPE_SCHEDULE_SLUG` equal `settings`. Schedules added in the UI stay."""
    expected = CronSchedule(cron=settings.cron, timezone=settings.timezone) if settings else None
    is_active = True
    for existing in client.read_deployment_schedules(deployment_id):
        if existing.slug == RECIPE_SCHEDULE_SLUG and existing.schedule == expected:
            return
        if existing.slug == RECIPE_SCHEDULE_SLUG or existing.schedule == expected:
            is_active = existing.active
            client.delete_deployment_schedule(deployment_id, existing.id)
    if expected:
        schedule = DeploymentScheduleCreate(schedule=expected, active=is_active, slug=RECIPE_SCHEDULE_SLUG)
        client.create_deployment_schedules(deployment_id, [schedule])


def _customize_parameter_schema(deployment: RunnerDeployment, locations: list[str]) -> None:
    """Title the form's fields. The UI draws a tab per type of a parameter, and opens the one with its default."""
    for name, field in deployment._parameter_openapi_schema.properties.items():
        field["title"] = "CRS" if name == "crs" else name.replace("_", " ").capitalize()
        if name == "recipe" and locations:
            type_schema = {"type": field.pop("type")}
            field["anyOf"] = [
                type_schema | {"title": "Stored", "enum": locations},
                type_schema | {"title": "Path or pasted YAML"},
            ]
        elif "anyOf" in field:
            del field["default"]
            for option, title in zip(field["anyOf"], ("Set", "Not set"), strict=True):
                option["title"] = title
