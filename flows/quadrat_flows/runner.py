"""A `Runner` that executes steps as named Prefect tasks, whose items run on threads or on Dask."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from prefect import Task, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.states import State

from quadrat.core.errors import StoreError
from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import ProgressCallback, Runner, ThreadRunner
from quadrat.recipe.recipe import Recipe
from quadrat.sources.files.containers import remove_downloads
from quadrat_flows.execution import EXECUTION_SETTINGS, RETRY_DELAY_SECONDS, ExecutionSettings

PROGRESS_INTERVAL_SECONDS = 5.0
RETRY_OPTIONS = {"retries": 2, "retry_delay_seconds": list(RETRY_DELAY_SECONDS)}


class OpaquePayload:
    """A wrapper that Prefect does not traverse, hash or copy, as it does the collections in a task's arguments."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _is_store_error(task: Any, task_run: Any, state: State) -> bool:
    return isinstance(state.data, StoreError)


@task(cache_policy=NO_CACHE, persist_result=False, retry_condition_fn=_is_store_error)
def _run_job(job: OpaquePayload) -> OpaquePayload:
    return OpaquePayload(job.content())


class PrefectRunner:
    """Makes each step of `runner` one task. With `retries_steps`, a `map` is repeated after a `StoreError`."""

    def __init__(self, runner: Runner, *, retries_steps: bool) -> None:
        self.workers = runner.workers
        self._runner, self._map_options = runner, RETRY_OPTIONS if retries_steps else {}

    def run_step[Result](self, name: str, function: Callable[[], Result]) -> Result:
        return _create_named_task(name)(OpaquePayload(partial(self._runner.run_step, name, function))).content

    def map[Item, Result](self, name: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        job = OpaquePayload(partial(self._runner.map, name, function, items))
        return _create_named_task(name, **self._map_options)(job).content if items else []


def _create_named_task(name: str, **options: Any) -> Task[..., OpaquePayload]:
    # Prefect treats task_run_name as a format string.
    return _run_job.with_options(name=name, task_run_name=name.replace("{", "{{").replace("}", "}}"), **options)


@contextmanager
def _show_progress(on_progress: ProgressCallback | None) -> Iterator[ProgressCallback]:
    """Yield a callback that calls `on_progress`, and shows the current step in the flow run's progress artifact."""
    artifact: Any = create_progress_artifact(0.0, description="Starting")
    update_time, step_name = time.monotonic(), "start"

    def report_progress(name: str, done: int, total: int) -> None:
        nonlocal update_time, step_name
        step_name = name
        if on_progress:
            on_progress(name, done, total)
        # Each update is a write to Prefect's database.
        if time.monotonic() - update_time > PROGRESS_INTERVAL_SECONDS:
            update_progress_artifact(artifact, round(100 * done / total), description=f"{name}: {done} of {total}")
            update_time = time.monotonic()

    try:
        yield report_progress
    except Exception:
        update_progress_artifact(artifact, 0.0, description=f"Stopped after: {step_name}")
        raise
    update_progress_artifact(artifact, 100.0, description="Finished")


@contextmanager
def open_prefect_runner(recipe: Recipe | None = None) -> Iterator[PrefectRunner]:
    """Yield a runner for the current flow run. Dask needs a `recipe`, whose cache the workers share."""
    execution = EXECUTION_SETTINGS.get(None) or ExecutionSettings()
    try:
        with use_process_settings(), _show_progress(execution.on_progress) as report_progress:
            if execution.dask and recipe:
                from quadrat_flows.cluster import open_dask_runner

                # A worker retries its own batch, which costs far less than repeating the step.
                with open_dask_runner(execution.dask, execution.workers, recipe, report_progress) as runner:
                    yield PrefectRunner(runner, retries_steps=False)
            else:
                yield PrefectRunner(ThreadRunner(execution.workers, report_progress), retries_steps=True)
    except TerminationSignal:
        # Prefect then ends the process without running exit handlers.
        remove_downloads()
        raise
