"""A Dask cluster for a run, validated before any task is submitted to it."""

import glob
import importlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import dask.config
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from threadpoolctl import threadpool_limits

from quadrat.core.errors import QuadratError, SourceError, StoreError
from quadrat.execution.runner import ProgressCallback
from quadrat.graph.cache import compute_software_digest, open_step_store
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.recipe import Recipe
from quadrat.sources.archives import split_member_path
from quadrat.sources.files.containers import split_container_href
from quadrat.storage.store import Store
from quadrat.workflows.output_paths import list_source_paths
from quadrat_flows.dask_runner import DaskRunner

WORKER_TIMEOUT_SECONDS = 120
LOCAL_CLUSTER_CONFIG = {
    # Dask's default makes glibc return and fault in again the memory of every array over 64 kB.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Only the dashboard shows the profile, which samples each worker's stack 100 times a second.
    "distributed.worker.profile.enabled": False,
}


class _WorkerSetup(WorkerPlugin):
    """Runs on every worker, including one that joins during a run."""

    name = "quadrat"

    def setup(self, worker: Worker) -> None:
        # The limit applies only to the libraries that are already loaded.
        importlib.import_module("quadrat.workflows.run")
        threadpool_limits(1)


@contextmanager
def open_dask_runner(
    address: str, workers: int, recipe: Recipe, on_progress: ProgressCallback | None = None
) -> Iterator[DaskRunner]:
    """Yield a runner on the scheduler at `address` or, if that is `local`, on `workers` new processes."""
    with ExitStack() as stack:
        scheduler = stack.enter_context(_start_local_cluster(workers)) if address == "local" else address
        try:
            client = stack.enter_context(Client(scheduler, set_as_default=False))
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise QuadratError(f"No Dask worker is reachable through {address}: {error}") from None
        _validate_workers(client, recipe)
        client.register_plugin(_WorkerSetup())
        yield DaskRunner(client, on_progress)


@contextmanager
def _start_local_cluster(workers: int) -> Iterator[LocalCluster]:
    # Dask's default directory outlives the cluster, as would the temporary files of a worker that is killed.
    with (
        tempfile.TemporaryDirectory(prefix="quadrat-", ignore_cleanup_errors=True) as directory,
        dask.config.set(LOCAL_CLUSTER_CONFIG, temporary_directory=directory),
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, env={"TMPDIR": directory}
        ) as cluster,
    ):
        yield cluster


def _validate_workers(client: Client, recipe: Recipe) -> None:
    """Raise unless every worker has this process's code, cache and local inputs. Workers share only the store."""
    store, probe_path, patterns = open_step_store(recipe), f"probes/{uuid.uuid4().hex}", _list_local_inputs(recipe)
    store.write(probe_path, b"")
    try:
        local_state, worker_states = (
            _inspect_process(store, probe_path, patterns),
            client.run(_inspect_process, store, probe_path, patterns),
        )
    finally:
        store.delete(probe_path)
    for worker, (code_digest, sees_store, files) in worker_states.items():
        if code_digest != local_state[0]:
            raise QuadratError(
                f"The Dask worker {worker} has another version of Quadrat or its libraries. Use one image everywhere."
            )
        if not sees_store:
            raise StoreError(
                f"The Dask worker {worker} cannot see the cache {store.uri}. Set cache: s3://bucket/prefix."
            )
        for pattern, file_stats in files.items():
            if file_stats != local_state[2][pattern]:
                raise SourceError(
                    f"The Dask worker {worker} does not have the same {pattern}. "
                    "Upload it with `quadrat ingest --catalog s3://...`, or put it on a disk that all share."
                )


def _list_local_inputs(recipe: Recipe) -> list[str]:
    locations = chain.from_iterable(
        [source.catalog] if isinstance(source, CatalogSettings) else list_source_paths(source)
        for source in recipe.sources.values()
    )
    # A variable or an archive member is compared by the file that holds it.
    files = ((split_member_path(path) or split_container_href(path) or (path,))[0] for path in locations)
    return [file for file in files if os.path.isabs(file)]


def _inspect_process(
    store: Store, probe_path: str, patterns: list[str]
) -> tuple[str, bool, dict[str, list[tuple[str, int, int]]]]:
    """Return this process's code digest, whether it sees `probe_path`, and each local input's size and mtime."""
    files = {}
    for pattern in patterns:
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        files[pattern] = [(path, os.path.getsize(path), int(os.path.getmtime(path))) for path in matches]
    return compute_software_digest(), store.exists(probe_path), files
