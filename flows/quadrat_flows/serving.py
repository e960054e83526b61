"""`quadrat serve` on one machine: a supervisor, and the child process in which Prefect's runner starts the flows."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from uuid import UUID

import prefect
import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter, TaskRunFilter
from prefect.settings import get_current_settings
from prefect.states import Cancelled

from quadrat.core.errors import QuadratError
from quadrat.recipe.loading import load_recipe
from quadrat.recipe.recipe import Recipe
from quadrat_flows.deployments import create_deployments
from quadrat_flows.processes import exit_with_parent, kill_processes, list_process_tree, start_child_module

MAX_CONCURRENT_RUNS = 2
ACTIVE_STATE_FILTER = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
STOPPED_MESSAGE = "`quadrat serve` stopped during this run. Run it again: finished steps are in the cache."


def serve_locally(recipes: Mapping[str, Recipe], deployment_ids: Sequence[UUID], *, is_server_shared: bool) -> None:
    """Run the flows of `deployment_ids` until interrupted, then cancel the active runs.

    With `is_server_shared`, other processes may run the same deployments, and their runs are left alone.
    """
    environment = os.environ | get_current_settings().to_environment_variables(exclude_unset=True)
    with get_client(sync_client=True) as client, tempfile.TemporaryDirectory(prefix="quadrat-") as temp_directory:
        if not is_server_shared:
            # After SIGKILL or a power failure, the previous process could not do this.
            _cancel_active_runs(client, deployment_ids, None)
        with start_child_module(__name__, *recipes, env=environment | {"TMPDIR": temp_directory}) as runner:
            try:
                with suppress(KeyboardInterrupt):
                    raise QuadratError(f"Prefect's runner stopped with exit code {runner.wait()}. See its log above.")
            finally:
                processes = list_process_tree(runner)
                run_ids = _list_flow_run_ids(processes) if is_server_shared else None
                # Steps and publication are atomic, so no flow needs time to clean up.
                kill_processes(processes)
                _cancel_active_runs(client, deployment_ids, run_ids)
                # A shared server would go on scheduling runs that nothing starts.
                for deployment_id in deployment_ids if is_server_shared else ():
                    client.pause_deployment(deployment_id)


def _list_flow_run_ids(processes: Sequence[psutil.Process]) -> set[str | None]:
    """Return the ids that Prefect's runner gave to `processes` in their environment."""
    run_ids = set()
    for process in processes:
        with suppress(psutil.Error):
            run_ids.add(process.environ().get("PREFECT__FLOW_RUN_ID"))
    return run_ids


def _cancel_active_runs(
    client: SyncPrefectClient, deployment_ids: Sequence[UUID], run_ids: set[str | None] | None
) -> None:
    """Set the active flow runs of `deployment_ids` and their task runs to Cancelled. `run_ids=None` selects all."""
    for run in client.read_flow_runs(
        deployment_filter=DeploymentFilter(id={"any_": deployment_ids}),
        flow_run_filter=FlowRunFilter(**ACTIVE_STATE_FILTER),
    ):
        if run_ids is None or str(run.id) in run_ids:
            client.set_flow_run_state(run.id, Cancelled(message=STOPPED_MESSAGE), force=True)
            task_filter = TaskRunFilter(flow_run_id={"any_": [run.id]}, **ACTIVE_STATE_FILTER)
            for task_run in client.read_task_runs(task_run_filter=task_filter):
                client.set_task_run_state(task_run.id, Cancelled(), force=True)


if __name__ == "__main__":
    exit_with_parent()
    deployments = create_deployments({location: load_recipe(location) for location in sys.argv[1:]})
    prefect.serve(*deployments, limit=MAX_CONCURRENT_RUNS, print_starting_message=False)
