"""Where a flow's tasks run. This is the operator's choice, so it is no part of a recipe or a flow's form."""

import os
import tomllib
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from quadrat.execution.runner import ProgressCallback, resolve_worker_count
from quadrat.recipe.recipe import Recipe

if TYPE_CHECKING:
    from quadrat.runs.reader import RunReader

RETRY_DELAY_SECONDS = (5.0, 20.0)
"""Before each repeat of work that raised a `StoreError`."""


@dataclass(frozen=True)
class ExecutionSettings:
    workers: int = field(default_factory=lambda: resolve_worker_count(os.environ.get("QUADRAT_WORKERS") or None))
    dask: str | None = field(default_factory=lambda: os.environ.get("QUADRAT_DASK") or None)
    """`local`, or a scheduler's address. None selects threads in the flow's process."""
    on_progress: ProgressCallback | None = None
    recipe: Recipe | None = None
    """The recipe that the caller loaded. Prefect stores a flow's parameters, so those have no URL signatures."""
    source_run: RunReader | None = None
    """For a prediction, the run that the caller opened."""


EXECUTION_SETTINGS: ContextVar[ExecutionSettings] = ContextVar("execution")
"""Set by the command line before it calls a flow. Deployed flows read the environment instead."""


def is_server_configured() -> bool:
    """Return whether Prefect has an API URL. Its import takes a second, which is skipped if it has no settings file."""
    if not _has_prefect_settings_file():
        return bool(os.environ.get("PREFECT_API_URL"))
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _has_prefect_settings_file() -> bool:
    """Return whether any of the sources that Prefect documents, besides the environment, exists."""
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles_path = os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")
    if any(map(os.path.isfile, (profiles_path, "prefect.toml", ".env"))):
        return True
    try:
        return "prefect" in tomllib.loads(Path("pyproject.toml").read_text("utf-8")).get("tool", {})
    except OSError, ValueError:
        return False
