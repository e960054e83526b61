"""The Prefect server that flows report to: the configured one, or a subprocess on loopback."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from quadrat.core.errors import QuadratError
from quadrat.storage.redaction import redact_url
from quadrat_flows.processes import start_child_module

STARTUP_TIMEOUT_SECONDS = 180
SHUTDOWN_TIMEOUT_SECONDS = 2
SERVER_MODULE = "quadrat_flows.embedded_server"


@contextmanager
def ensure_prefect_server(port: int = 0) -> Iterator[str]:
    """Yield the UI's URL. Without a configured server, one runs on `port` (0: any) within the context."""
    settings = get_current_settings()
    if settings.api.url:
        _validate_server_health(settings.api.url)
        yield settings.ui_url or settings.api.url
        return
    with (
        _open_home(settings.home, is_persistent=bool(port)) as home,
        _start_server(_find_free_port(port), home) as ui_url,
    ):
        yield ui_url


@contextmanager
def _open_home(home: Path, is_persistent: bool) -> Iterator[Path]:
    """Yield a writable directory for the server's database. Only a server for one command can use a temporary one."""
    with suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
    if os.access(home, os.W_OK):
        yield home
    elif is_persistent:
        raise QuadratError(f"Cannot write Prefect's database in {home}. Set PREFECT_HOME to a writable directory.")
    else:
        with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
            yield Path(directory)


@contextmanager
def _start_server(port: int, home: Path) -> Iterator[str]:
    api_url = f"http://127.0.0.1:{port}/api"
    log_file = Path(home, "quadrat-server.log")
    defaults = {
        # The server copies its UI, by default into its package directory, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        # By default, any page in the user's browser could read the API and submit runs.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port},http://localhost:{port}",
    }
    # The UI reads the API URL from PREFECT_API_URL.
    environment = {**defaults, **os.environ, "PREFECT_API_URL": api_url, "PREFECT_HOME": str(home)}
    with (
        log_file.open("w") as log,
        start_child_module(SERVER_MODULE, str(port), env=environment, stdout=log, stderr=log) as process,
    ):
        _wait_until_healthy(api_url, process, log_file)
        with temporary_settings({PREFECT_API_URL: api_url}):
            try:
                yield api_url.removesuffix("/api")
            finally:
                # Left to Prefect's exit handlers, these would retry for a minute against the stopped server.
                APILogWorker.drain_all(SHUTDOWN_TIMEOUT_SECONDS)
                EventsWorker.drain_all(SHUTDOWN_TIMEOUT_SECONDS)
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SHUTDOWN_TIMEOUT_SECONDS)


def _validate_server_health(api_url: str) -> None:
    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            raise QuadratError(
                f"The Prefect server at {redact_url(api_url)} does not answer. Start it, or unset PREFECT_API_URL."
            )


def _find_free_port(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise QuadratError(
            f"Cannot start a Prefect server on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port, or set PREFECT_API_URL to use the server on that port."
        ) from None


def _wait_until_healthy(api_url: str, process: subprocess.Popen[bytes], log_file: Path) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(requests.RequestException):
            requests.get(f"{api_url}/health", timeout=5).raise_for_status()
            return
        time.sleep(0.3)
    raise QuadratError(f"The Prefect server did not start. Its log is {log_file}.")
