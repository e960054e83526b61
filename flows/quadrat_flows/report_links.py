"""Links from a flow run's page to its files, through the loopback report server.

A link names an output by a digest. A Prefect variable maps the digest to the output's location, so the link holds no
path, survives a restart, and works on any machine that reaches both the Prefect server and the output.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cachetools.func import ttl_cache
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import VariableCreate
from prefect.exceptions import ObjectAlreadyExists

from quadrat.execution.keys import compute_digest
from quadrat.report.viewer import serve_outputs
from quadrat.storage.store import Store, open_store
from quadrat_flows.ports import DEFAULT_REPORT_PORT, REPORT_PORT_VARIABLE

VARIABLE_PREFIX = "quadrat-output-"
KEY_LENGTH = 16
LOOKUP_CACHE_SECONDS = 5


def register_output(location: str) -> str:
    """Record the output at `location` on the Prefect server, and return its base URL on the report server."""
    uri = open_store(location).uri
    key = compute_digest(uri)[:KEY_LENGTH]
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        if client.read_variable_by_name(VARIABLE_PREFIX + key) is None:
            client.create_variable(VariableCreate(name=VARIABLE_PREFIX + key, value=uri))
    return f"http://127.0.0.1:{os.environ.get(REPORT_PORT_VARIABLE) or DEFAULT_REPORT_PORT}/{key}"


@contextmanager
def serve_registered_outputs(port: int) -> Iterator[None]:
    """Serve the outputs that flow runs have registered, on the loopback `port`."""
    with get_client(sync_client=True) as client:

        @ttl_cache(ttl=LOOKUP_CACHE_SECONDS)
        def find_output(key: str) -> Store | None:
            variable = re.fullmatch(r"\w+", key, re.ASCII) and client.read_variable_by_name(VARIABLE_PREFIX + key)
            return open_store(str(variable.value)) if variable else None

        with serve_outputs(find_output, port):
            yield
