"""A concurrency limit for jobs, in which a job releases its slot during network I/O."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

JOBS_PER_WORKER = 2
"""The maximum number of jobs in progress per worker. Each may hold a tile in memory."""


class WorkerSlots[Result]:
    """Starts `job(0)` to `job(job_count - 1)` in order, each once fewer than `workers` others are computing.

    A job resumes immediately after I/O. If it queued for a slot, it could deadlock on a block that it is loading.
    """

    def __init__(self, workers: int, job: Callable[[int], Result], job_count: int) -> None:
        self._free_slot_count, self._job, self._pending_indices = workers, job, deque(range(job_count))
        self._condition = threading.Condition()

    def run_next(self) -> tuple[int, Result] | None:
        """Run the next job and return its index and result, or None if none is pending or one has failed."""
        with self._condition:
            self._condition.wait_for(lambda: self._free_slot_count > 0 or not self._pending_indices)
            if not self._pending_indices:
                return None
            index = self._pending_indices.popleft()
            self._free_slot_count -= 1
        _current_slots.set(self)
        try:
            return index, self._job(index)
        except BaseException:
            self.cancel()
            raise
        finally:
            self.add_slots(1)

    def add_slots(self, slot_count: int) -> None:
        with self._condition:
            self._free_slot_count += slot_count
            self._condition.notify_all()

    def cancel(self) -> None:
        with self._condition:
            self._pending_indices.clear()
            self._condition.notify_all()


_current_slots: ContextVar[WorkerSlots[Any] | None] = ContextVar("current_slots", default=None)


@contextmanager
def release_slot_during_io() -> Iterator[None]:
    """Release the current job's slot within this context. Outside a job, do nothing."""
    if (slots := _current_slots.get()) is None:
        yield
        return
    slots.add_slots(1)
    try:
        with _current_slots.set(None):
            yield
    finally:
        slots.add_slots(-1)
