"""A `Runner` that spreads the items of each step over a Dask cluster."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from functools import lru_cache, partial
from typing import Any

import cloudpickle
import tenacity
from distributed import Client, KilledWorker, as_completed

from quadrat.core.errors import QuadratError, StoreError
from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import ProgressCallback, ThreadRunner
from quadrat_flows.execution import RETRY_DELAY_SECONDS

BATCHES_PER_WORKER = 4
"""A batch has the remaining items divided by this many per worker, so the last batches are small and end together."""

# `dask worker` shows this logger's records by default.
logger = logging.getLogger("distributed.worker")


class DaskRunner:
    def __init__(self, client: Client, on_progress: ProgressCallback | None = None) -> None:
        self.workers = sum(client.nthreads().values())
        self._client, self._local_runner = client, ThreadRunner(1, on_progress)

    def run_step[Result](self, name: str, function: Callable[[], Result]) -> Result:
        return self._local_runner.run_step(name, function)

    def map[Item, Result](self, name: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if not items:
            return []
        self._local_runner.report(name, completed_count := 0, len(items))
        # Every task carries the function, and most of it is often a list of windows.
        payload = zstd.compress(cloudpickle.dumps(function), level=1)
        batch_slices, results = {}, list[Any](items)
        try:
            for batch_slice in split_into_shrinking_batches(len(items), self.workers):
                # Dask would search plain arguments for tasks, and rebuild their collections.
                task = partial(_run_batch, name, payload, items[batch_slice])
                future = self._client.submit(task, key=f"{name}-{uuid.uuid4().hex}", priority=-batch_slice.start)
                batch_slices[future] = batch_slice
            for future in as_completed(batch_slices, loop=self._client.loop):
                results[batch_slices[future]] = batch_results = future.result()
                # Otherwise the scheduler would compute the result again if its worker died.
                future.release()
                del batch_slices[future]
                self._local_runner.report(name, completed_count := completed_count + len(batch_results), len(items))
        except KilledWorker:
            raise QuadratError(
                f"Several Dask workers died in the step '{name}', probably for lack of memory. Give each worker 3 GB "
                "or more, and run again: completed steps remain cached."
            ) from None
        finally:
            for future in batch_slices:
                future.release()
        return results


def split_into_shrinking_batches(item_count: int, worker_count: int) -> Iterator[slice]:
    """Yield consecutive slices of `item_count` items, by guided self-scheduling."""
    start = 0
    while start < item_count:
        size = -(-(item_count - start) // (worker_count * BATCHES_PER_WORKER))
        yield slice(start, start := start + size)


@lru_cache(1)
def _load_function(payload: bytes) -> Callable[[Any], Any]:
    return pickle.loads(zstd.decompress(payload))


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(StoreError),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_DELAY_SECONDS)),
    stop=tenacity.stop_after_attempt(len(RETRY_DELAY_SECONDS) + 1),
    reraise=True,
)
@use_process_settings()
def _run_batch(step_name: str, payload: bytes, items: Sequence[Any]) -> list[Any]:
    """Apply the pickled function to one of `items` at a time, starting the next while one waits for network I/O."""
    start_time = time.monotonic()
    results = ThreadRunner(1).map(step_name, _load_function(payload), items)
    logger.info("%s: %d done in %.2f s", step_name, len(items), time.monotonic() - start_time)
    return results
