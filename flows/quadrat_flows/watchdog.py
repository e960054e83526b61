"""The timeout of a flow run. Prefect's own cannot interrupt compiled code, and waits for hung threads."""

import contextvars
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.states import Failed, State

from quadrat_flows.notifications import notify_failure
from quadrat_flows.processes import exit_process_tree

TIMEOUT_VARIABLE = "QUADRAT_TIMEOUT_HOURS"
DEFAULT_TIMEOUT_HOURS = 72
TIMEOUT_EXIT_CODE = 2


@contextmanager
def enforce_timeout() -> Iterator[None]:
    """After `QUADRAT_TIMEOUT_HOURS`, fail the current flow run and end its process."""
    timeout_hours = float(os.environ.get(TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT_HOURS)
    timer = threading.Timer(3600 * timeout_hours, contextvars.copy_context().run, (_end_flow_run, timeout_hours))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _end_flow_run(timeout_hours: float) -> None:
    context = FlowRunContext.get()
    assert context and context.flow and context.flow_run
    message = f"The run exceeded {TIMEOUT_VARIABLE}={timeout_hours:g}. Finished steps are in the cache."
    state: State = Failed(name="TimedOut", message=message)
    try:
        print(f"Error: {message}", file=sys.stderr, flush=True)
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(context.flow_run.id, state, force=True)
        notify_failure(context.flow, context.flow_run, state)
    finally:
        exit_process_tree(TIMEOUT_EXIT_CODE)
