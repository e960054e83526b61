"""Progress on standard error: bars with the remaining time in a terminal, and periodic lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from quadrat.execution.runner import ProgressCallback, ThreadRunner

LOG_INTERVAL_SECONDS = 15


@contextmanager
def open_progress_runner(workers: int | None) -> Iterator[ThreadRunner]:
    with show_progress() as report_progress:
        yield ThreadRunner(workers, report_progress)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        yield _ProgressLogger(console)
        return
    name_column = TextColumn("{task.description}", markup=False)
    time_column = TimeRemainingColumn(elapsed_when_finished=True)
    bars = Progress(name_column, BarColumn(), MofNCompleteColumn(), time_column, console=console, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}

    def report_progress(name: str, done: int, total: int) -> None:
        if name not in tasks:
            tasks[name] = bars.add_task(name, total=total)
        elif done == 0:
            bars.reset(tasks[name], total=total)
        bars.update(tasks[name], completed=done, total=total)

    with bars:
        yield report_progress


class _ProgressLogger:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._start_times: dict[str, float] = {}
        self._last_log_time = time.monotonic()
        self._last_finished = "", 0.0

    def __call__(self, name: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0:
            self._start_times[name] = self._last_log_time = now
        elapsed = now - self._start_times.get(name, now)
        if done == total:
            # An iterative step would otherwise log the same line on every iteration.
            if name == self._last_finished[0] and now - self._last_finished[1] < LOG_INTERVAL_SECONDS:
                return
            self._last_finished = name, now
            self._console.print(f"{name}: {f'{total:,} done' if total > 1 else 'done'} in {elapsed:.1f} s")
        elif done and now - self._last_log_time > LOG_INTERVAL_SECONDS:
            remaining_time = timedelta(seconds=round(elapsed / done * (total - done)))
            self._console.print(f"{name}: {done:,} of {total:,}, about {remaining_time} left")
            self._last_log_time = now
