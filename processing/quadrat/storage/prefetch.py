"""Concurrent network requests whose results are consumed in order."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cachetools

from quadrat.storage.urls import is_remote

MAX_CONNECTIONS = 24
MAX_REMOTE_THREADS = 16


def map_ordered[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], connections: int = MAX_CONNECTIONS
) -> Iterator[Result]:
    """Yield `function(task)` in task order, with at most `connections` results prefetched. Calls must not nest."""
    yield from _get_executor(connections).map(function, tasks, buffersize=connections)


@cachetools.cached({}, lock=threading.Lock())
def _get_executor(connections: int) -> ThreadPoolExecutor:
    """Return the process-wide executor, so that the connection count does not grow with the worker count."""
    return ThreadPoolExecutor(connections, thread_name_prefix="quadrat-fetch")


def map_concurrently[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], thread_count: int
) -> list[Result]:
    """Return `function(task)` for every task, in order. Each call has a separate pool, so calls may nest."""
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, tasks))


def map_hrefs[Result](function: Callable[[str], Result], hrefs: Sequence[str]) -> list[Result]:
    """Return `function(href)` for every href, in order: concurrently if any is remote, else in the calling thread."""
    if any(map(is_remote, hrefs)):
        return map_concurrently(function, hrefs, MAX_REMOTE_THREADS)
    return list(map(function, hrefs))
