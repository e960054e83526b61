"""The `Runner` protocol, through which workflows execute their steps, and its thread-based implementation."""

import ctypes
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from quadrat.core.errors import RecipeError
from quadrat.core.limits import MAX_WORKERS
from quadrat.storage.store import LocalStore, Store
from quadrat.storage.worker_slots import JOBS_PER_WORKER, WorkerSlots

SHORT_STEP_SECONDS = 0.2
"""A shorter step has freed little memory, so trimming the heap would only slow the next step."""

ProgressCallback = Callable[[str, int, int], None]
"""Called with a step's name, its completed item count and its total item count."""


class Runner(Protocol):
    workers: int

    def run_step[Result](self, name: str, function: Callable[[], Result]) -> Result:
        """Run one named step in the calling process. It may call `map`."""

    def map[Item, Result](self, name: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply the pure `function` to `items` in parallel, possibly on other machines and more than once.

        Both must be picklable, and results must be small: pixels and models go to the store.
        """


def count_available_cores() -> int:
    return os.process_cpu_count() or 1


def resolve_worker_count(workers: int | str | None) -> int:
    """Validate `workers`. None and, as in scikit-learn, -1 mean one worker for each core."""
    if workers is None or str(workers) == "-1":
        return count_available_cores()
    if not re.fullmatch(r"[1-9]\d{0,9}", str(workers)) or int(workers) > MAX_WORKERS:
        raise RecipeError(f"workers must be an integer from 1 to {MAX_WORKERS:,}, or -1 (all cores); got {workers!r}.")
    return int(workers)


def _trim_heap() -> None:
    """Return freed memory to the system. glibc retains it per thread, so each step would add to the peak."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class ThreadRunner:
    def __init__(self, workers: int | None = None, on_progress: ProgressCallback | None = None) -> None:
        self.workers = resolve_worker_count(workers)
        self.report = on_progress or (lambda name, done, total: None)

    def run_step[Result](self, name: str, function: Callable[[], Result]) -> Result:
        self.report(name, 0, 1)
        result = function()
        self.report(name, 1, 1)
        return result

    def map[Item, Result](self, name: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) == 1:
            return [self.run_step(name, partial(function, items[0]))]
        results = dict(self.stream(name, function, items))
        return [results[index] for index in range(len(items))]

    def stream[Item, Result](
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[int, Result]]:
        """Yield each item's index and result in completion order. Few are buffered, so they may be large."""
        if not items:
            return
        start_time = time.monotonic()
        self.report(name, 0, len(items))
        slots = WorkerSlots(self.workers, lambda index: function(items[index]), len(items))
        thread_count, completed_count = min(JOBS_PER_WORKER * self.workers, len(items)), 0
        pool = ThreadPoolExecutor(thread_count)
        try:
            pending = {pool.submit(slots.run_next) for _ in range(thread_count)}
            while pending:
                completed, pending = wait(pending, return_when=FIRST_COMPLETED)
                for indexed_result in filter(None, map(Future.result, completed)):
                    pending.add(pool.submit(slots.run_next))
                    self.report(name, completed_count := completed_count + 1, len(items))
                    yield indexed_result
        finally:
            slots.cancel()
            pool.shutdown(cancel_futures=True)
        if time.monotonic() - start_time > SHORT_STEP_SECONDS:
            _trim_heap()


@dataclass(frozen=True)
class Workspace:
    """The store for step results, and the runner of the steps. Pass workers the store, never the runner."""

    store: Store
    runner: Runner


@contextmanager
def create_temporary_workspace() -> Iterator[Workspace]:
    """Yield a workspace in a temporary directory, which is deleted on exit."""
    with tempfile.TemporaryDirectory(prefix="quadrat-") as directory:
        yield Workspace(LocalStore(directory, is_durable=False), ThreadRunner())
