"""Run a command in a subprocess, and measure its time, memory and steps."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import WORK_DIRECTORY
from benchmarks.release import RELEASE_ENVIRONMENT, install_release

QUADRAT = Path(sys.executable).with_name("quadrat")
FINISHED_STEP = re.compile(r"(?P<name>.+): (?:(?P<count>[\d,]+) )?done in (?P<seconds>[\d.]+) s")


class Step(NamedTuple):
    name: str
    seconds: float
    ended: float
    """On the clock of `time.monotonic`."""
    item_count: int


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    steps: list[Step]
    output: str

    def get_step_seconds(self, step: str) -> float:
        return sum(entry.seconds for entry in self.steps if entry.name == step)

    def format_longest_steps(self, count: int) -> str:
        totals = {step.name: self.get_step_seconds(step.name) for step in self.steps}
        return ", ".join(f"{name} {totals[name]:.1f} s" for name in sorted(totals, key=totals.get)[::-1][:count])

    def read_run_json(self, name: str) -> dict:
        """Read the JSON file `name` from the local run directory that `quadrat run` printed."""
        return json.loads(Path(self.output.splitlines()[-1], name).read_text())


def measure_command(*command: object, env: Mapping[str, str] | None = None) -> Usage:
    """Run `command` under GNU time, since a direct child would inherit this process's peak memory."""
    with tempfile.NamedTemporaryFile("r") as usage, tempfile.TemporaryFile("w+") as output:
        timed_command = ["time", "--format=%U %S %M", f"--output={usage.name}", *map(str, command)]
        start, environment = time.monotonic(), os.environ | {"COLUMNS": "200", **(env or {})}
        with subprocess.Popen(timed_command, stdout=output, stderr=subprocess.PIPE, text=True, env=environment) as job:
            lines = [(line, time.monotonic()) for line in job.stderr]
        seconds = time.monotonic() - start
        if job.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{''.join(line for line, _ in lines[-30:])}")
        user, system, kilobytes = map(float, usage.read().split())
        steps = [
            Step(match["name"], float(match["seconds"]), end_time, int((match["count"] or "1").replace(",", "")))
            for line, end_time in lines
            if (match := FINISHED_STEP.match(line))
        ]
        output.seek(0)
        return Usage(seconds, user + system, kilobytes * 1024 / 1e9, steps, output.read())


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        yield Path(directory)


def run_quadrat(
    directory: Path, command: str, recipe: dict, *arguments: object, env: dict | None = None, released: bool = False
) -> Usage:
    """Run `command` on `recipe`, with the released version if `released`.

    Its cache and output are in `directory`, so an empty one reuses nothing.
    """
    (directory / "recipe.yaml").write_text(json.dumps({"name": "benchmark", **recipe}, default=str))
    executable, overrides = (install_release() / "quadrat", RELEASE_ENVIRONMENT) if released else (QUADRAT, {})
    return measure_command(executable, command, directory / "recipe.yaml", *arguments, env=overrides | (env or {}))
