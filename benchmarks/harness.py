"""Timing, result rows and formatting shared by all benchmarks."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WORK_DIRECTORY = Path(os.environ.get("QUADRAT_BENCHMARKS") or Path(tempfile.gettempdir(), "quadrat-benchmarks"))
"""Holds the cached synthetic inputs and the results."""
SCALE = float(os.environ.get("QUADRAT_BENCHMARK_SCALE") or 1)
"""The fraction of full size at which `study`, `scaling` and `wide` run. Below 1 they are only smoke tests."""


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    peer_seconds: float
    our_seconds: float
    target: float
    """The minimum speed ratio."""
    agreement: str
    """The result of the correctness check against the peer."""
    first_call_seconds: float | None = None
    """The time of Quadrat's first call, which includes kernel compilation."""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


@dataclass(frozen=True)
class Timing:
    result: Any
    first: float
    best: float


def time_calls(function: Callable[[], object], repeats: int = 5) -> Timing:
    """Call `function` `repeats` times, and return its result and its first and minimum wall times in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return Timing(result, seconds[0], min(seconds))


def scale_count(count: int, minimum: int = 1) -> int:
    return max(round(count * SCALE), minimum)


def scale_side(pixels: int, minimum: int = 256) -> int:
    return max(round(pixels * SCALE**0.5), minimum)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"
