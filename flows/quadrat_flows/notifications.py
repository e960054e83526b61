"""Notifications through Prefect's blocks, which hold the addresses and secrets that a recipe must not."""

from typing import Any

import prefect.blocks.notifications  # noqa: F401 (registers the block types)
from prefect import Flow
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.logging.loggers import flow_run_logger
from prefect.states import State
from prefect.utilities.urls import url_for

from quadrat.core.errors import QuadratError, RecipeError
from quadrat.recipe.loading import load_notification_settings, load_recipe, parse_assignments
from quadrat.recipe.notification import NotificationSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs import layout
from quadrat.workflows.run import Run


def load_notification_block(settings: NotificationSettings) -> NotificationBlock:
    try:
        block = Block.load(settings.block)
    except ValueError:
        raise RecipeError(
            f"notify.block={settings.block} does not exist. Create it on Prefect's Blocks page."
        ) from None
    if not isinstance(block, NotificationBlock):
        raise RecipeError(f"notify.block={settings.block} is not a notification block, such as slack-webhook/NAME.")
    return block


def notify_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    """The hook of failed and crashed flow runs. It omits the error, which can name plots and paths."""
    if not (recipe := flow_run.parameters.get("recipe")):
        return
    try:
        settings = load_recipe(recipe, parse_assignments(flow_run.parameters.get("changes") or [])).notify
    except QuadratError:
        # An invalid edit elsewhere in the recipe is one of the failures to report.
        settings = load_notification_settings(recipe)
    if settings and settings.failure:
        _send_notification(
            settings, flow_run, f"Quadrat: a {flow.name} run failed", f"The run {flow_run.name} is {state.name}."
        )


def notify_result(recipe: Recipe, run: Run | None) -> None:
    """Send the notification that is due for `run`, if any. None means that no scene was clear."""
    context, settings = FlowRunContext.get(), recipe.notify
    assert context and context.flow_run
    if settings and (description := _describe_due_result(settings, run)):
        _send_notification(settings, context.flow_run, f"Quadrat: {recipe.name}", f"{recipe.name}: {description}")


def _describe_due_result(settings: NotificationSettings, run: Run | None) -> str | None:
    if run is None:
        return "the period has no clear scene, so nothing was published." if settings.no_clear_scenes else None
    change = run.is_new and run.reader.read_optional_document(layout.CHANGE)
    if change and settings.change_hectares is not None and change["hectares"]["changed"] > settings.change_hectares:
        return f"{change['hectares']['changed']:,.2f} ha changed in the run {run.id}."
    return None


def _send_notification(settings: NotificationSettings, flow_run: FlowRun, subject: str, body: str) -> None:
    """Log a failure to deliver, which must not change the state of `flow_run`."""
    try:
        # Prefect types `notify` as a coroutine, but its blocks send at once when synchronous code calls them.
        block: Any = load_notification_block(settings)
        with block.raise_on_failure():
            block.notify(f"{body}\n{url_for(flow_run) or ''}".strip(), subject)
    except Exception as error:
        # The error's text can hold the block's secret URL.
        flow_run_logger(flow_run).error("notify.block=%s could not send: %s.", settings.block, type(error).__name__)
