import os
import signal
import sys

import numpy as np
import pytest

import quadrat
from quadrat.storage.store import open_store
from tests.flows.service.conftest import find_free_port
from tests.sites import assert_latest_is_complete, read_map, run_quadrat_command, write_small_site
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

QUIET = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
SETTINGS = {"validation": {"repeats": 12}, "map": {"scenario": "textured"}}


@pytest.fixture
def scheduler(start_process):
    port = find_free_port()
    start_process(sys.executable, "-m", "dask", "scheduler", "--port", port, *QUIET)
    return f"tcp://127.0.0.1:{port}"


def worker_command(scheduler):
    return sys.executable, "-m", "dask", "worker", scheduler, "--nthreads", "1", "--no-nanny", *QUIET


def test_two_workers_reproduce_the_local_map_even_if_one_is_killed(
    tmp_path, bucket, prefect, scheduler, start_process, wait_until
):
    workers = [start_process(*worker_command(scheduler)) for _ in range(2)]
    recipe = write_small_site(tmp_path, **SETTINGS)
    local = quadrat.run(recipe)
    wait_until(lambda: all("Registered to" in worker.log.read_text() for worker in workers))

    shared = open_store(bucket)
    locations = [f"--set={key}={shared.get_href(key)}" for key in ("output", "cache", "private_output")]
    run = start_process(
        sys.executable, "-m", "quadrat_flows", "run", recipe, "--dask", scheduler, *locations, env=prefect.env
    )
    # Each worker logs the batches that it finishes.
    killed = wait_until(lambda: next((worker for worker in workers if "Fit models" in worker.log.read_text()), None))
    os.kill(killed.pid, signal.SIGKILL)
    (survivor,) = set(workers) - {killed}
    log_offset = len(survivor.log.read_text())
    assert not shared.list_names("output")
    assert run.wait(300) == 0, run.log.read_text()
    published = assert_latest_is_complete(shared.get_href("output/site"))
    for name in ("map.tif", "agreement.tif"):
        assert published.read(name) == local.reader.directory.read(name)
    assert published.read_json("accuracy.json") == local.public_accuracy
    assert "Classify tiles" in survivor.log.read_text()[log_offset:]

    log_offset = len(survivor.log.read_text())
    options = "--dask", scheduler, "--set", f"cache={bucket}/prediction-cache"
    # This needs no Prefect server.
    result = run_quadrat_command("predict", local.folder, *options)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(read_map(result.stdout.splitlines()[-1]), read_map(local))
    assert "Classify tiles" in survivor.log.read_text()[log_offset:]


def test_files_that_a_worker_cannot_see_are_refused(tmp_path, bucket, prefect, scheduler, start_process):
    if os.geteuid() != 0:
        skip_or_fail("root, to give a worker a view of the disk of its own")
    recipe = write_small_site(tmp_path / "private")
    hide = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', recipe.parent)
    start_process(*hide, *worker_command(scheduler))
    for cache, message in (("cache", "cannot see the cache"), (bucket, "Upload it with `quadrat ingest")):
        result = run_quadrat_command(
            "run", recipe, "--dask", scheduler, "--set", f"cache={cache}", env=os.environ | prefect.env
        )
        assert result.returncode == 2
        assert message in result.stderr
    assert not (recipe.parent / "out").exists()
