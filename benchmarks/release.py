"""The released version as a peer, installed from this repository's history with its own locked libraries."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.harness import WORK_DIRECTORY

RELEASE_COMMIT = "19eb550"
RELEASE_DIRECTORY = WORK_DIRECTORY / f"release-{RELEASE_COMMIT}"
RELEASE_ENVIRONMENT = {"PYTHONPATH": ""}
"""Overrides for the release's processes, so that they never import the working tree."""


def install_release() -> Path:
    """Return the directory of the release's `python` and `quadrat`. The first call installs them, with uv."""
    executables = RELEASE_DIRECTORY / ".venv" / "bin"
    if not (executables / "quadrat").exists():
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=Path(__file__).parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(RELEASE_DIRECTORY)
        subprocess.run(
            [
                "uv",
                "sync",
                "--quiet",
                "--frozen",
                "--no-default-groups",
                "--python",
                sys.executable,
                "--project",
                RELEASE_DIRECTORY,
            ],
            env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(executables.parent)},
            check=True,
        )
    return executables
