"""Whenever a run dies, latest.json names a complete run, and a rerun does only what was left."""

import multiprocessing
import os
import random
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import rasterio.shutil

import quadrat
from quadrat.core.errors import StoreError
from quadrat.raster import cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band
from quadrat.storage.store import open_store
from tests.sites import (
    GRID,
    assert_latest_is_complete,
    get_modification_times,
    read_map,
    run_quadrat_command,
    write_small_site,
)
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

SECOND = {"validation.seed": 1, "features.tex.window": 7}
PRELOADED_PACKAGES = ("quadrat.", "numba.cpython.", "numba.np.", "numba.typed.", "scipy.stats", "statsmodels.stats.")


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_small_site(tmp_path_factory.mktemp("site"), map={"scenario": "textured"})


@pytest.fixture(scope="module")
def expected(recipe):
    return quadrat.run(recipe, changes=SECOND | {"output": "expected", "cache": "expected-cache"})


def build_locations(root):
    return {"output": f"{root}/maps", "private_output": f"{root}/private", "cache": f"{root}/cache"}


def to_options(changes):
    return [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]


def assert_rerun_completes(recipe, locations, expected):
    assert_latest_is_complete(f"{locations['output']}/site")
    finished = get_modification_times(locations["cache"])
    run = quadrat.run(recipe, changes=SECOND | locations)
    assert assert_latest_is_complete(f"{locations['output']}/site").uri == run.folder
    np.testing.assert_array_equal(read_map(run), read_map(expected))
    assert run.accuracy == expected.accuracy
    after = get_modification_times(locations["cache"])
    redone = [path for path in finished if after.get(path) != finished[path]]
    assert [path for path in redone if not is_unfinished(path, finished)] == []


def is_unfinished(path, written):
    """The table of samples is three files, of which table.json comes last."""
    return "/tables/" in path and f"{path.rpartition('/')[0]}/table.json" not in written


def test_rerun_completes_after_sigkill_at_twenty_random_times(tmp_path, recipe, expected):
    first = quadrat.run(recipe, changes=build_locations(tmp_path / "first"))
    processes = multiprocessing.get_context("forkserver")
    # The first run has imported what an attempt needs. With that preloaded, the kills land in the run's steps.
    processes.set_forkserver_preload([name for name in list(sys.modules) if name.startswith(PRELOADED_PACKAGES)])

    def attempt(name, seconds):
        shutil.copytree(Path(first).parents[1], tmp_path / name / "maps")
        options = {"changes": SECOND | build_locations(tmp_path / name), "workers": 2}
        process = processes.Process(target=quadrat.run, args=[recipe], kwargs=options)
        process.start()
        start_time = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        return process.exitcode, time.monotonic() - start_time

    status, full_duration = attempt("complete", 200)
    assert status == 0
    kill_times, killed, progress = random.Random(0), 0, set()
    while killed < 20:
        status, duration = attempt(f"attempt-{killed}", full_duration * kill_times.random())
        locations = build_locations(tmp_path / f"attempt-{killed}")
        progress.add(len(get_modification_times(locations["cache"])))
        assert_rerun_completes(recipe, locations, expected)
        shutil.rmtree(tmp_path / f"attempt-{killed}")
        killed += status != 0
        full_duration = full_duration if status else duration
    assert len(progress) >= 4


class FailingProxy(socketserver.ThreadingTCPServer):
    """Passes connections on to the tests' S3 server until it is sent a request that holds `fatal`."""

    daemon_threads = True

    def __init__(self, fatal):
        super().__init__(("127.0.0.1", 0), None)
        self.fatal, self.is_down = fatal, False

    def finish_request(self, client, address):
        with socket.create_connection(("127.0.0.1", urlsplit(os.environ["QUADRAT_TEST_S3"]).port)) as server:
            threading.Thread(target=self.forward, args=(server, client), daemon=True).start()
            self.forward(client, server)

    def forward(self, source, target):
        with suppress(OSError):
            while chunk := source.recv(65536):
                self.is_down |= chunk.startswith(b"PUT") and self.fatal in chunk.partition(b"\n")[0]
                if self.is_down:
                    break
                target.sendall(chunk)
            target.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    "fatal", [b".zst", b"/agreement.tif", b"/maps/site/collection.json", b"/maps/site/latest.json"]
)
def test_rerun_completes_after_an_s3_outage(recipe, expected, bucket, fatal):
    locations = build_locations(bucket)
    quadrat.run(recipe, changes=locations)
    with FailingProxy(fatal) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        env = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_address[1]}", "AWS_MAX_ATTEMPTS": "1"}
        result = run_quadrat_command("run", recipe, *to_options(SECOND | locations), env=env)
        proxy.shutdown()
    assert (result.returncode, proxy.is_down) == (2, True)
    assert "Cannot reach s3://" in result.stderr.splitlines()[-1]
    assert_rerun_completes(recipe, locations, expected)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m", "none", tmp_path]).returncode:
        skip_or_fail("the right to mount a small disk")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_cog_is_complete_or_rejected_at_any_free_space(small_disk, monkeypatch):
    """The disk is full while the pixels are written, and has free space again by the time that they are copied."""
    pixels = np.random.default_rng(0).integers(1, 200, (1, *GRID.shape), np.uint8)
    ballast, copy, outcomes = open_store(small_disk), rasterio.shutil.copy, set()
    monkeypatch.setattr(
        rasterio.shutil, "copy", lambda *files, **options: (ballast.delete("ballast"), copy(*files, **options))
    )
    for free_bytes in range(0, 130_000, 16_384):
        ballast.delete("ballast")
        ballast.write("ballast", bytes(shutil.disk_usage(small_disk).free - free_bytes))
        try:
            cog.write_cog(
                small_disk / "map.tif", GRID, [Band("b")], [(Window.from_grid(GRID), pixels)], dtype="uint8", nodata=0
            )
        except StoreError:
            outcomes.add("refused")
        else:
            outcomes.add("complete")
            np.testing.assert_array_equal(read_map(small_disk), pixels[0])
    assert outcomes == {"refused", "complete"}


@pytest.mark.parametrize("fraction", [0.1, 0.4, 0.9])
def test_rerun_completes_after_a_full_disk(recipe, expected, small_disk, fraction):
    """The output, the cache and the temporary files are all on it."""
    locations = build_locations(small_disk)
    quadrat.run(recipe, changes=locations)
    disk = shutil.disk_usage(small_disk)
    ballast = open_store(small_disk)
    ballast.write("ballast", bytes(disk.free - int(fraction * disk.used)))
    options = to_options(SECOND | locations)
    result = run_quadrat_command("run", recipe, *options, env=os.environ | {"TMPDIR": str(small_disk)})
    assert result.returncode == 2, result.stderr
    assert "space" in result.stderr.splitlines()[-1]
    ballast.delete("ballast")
    assert_rerun_completes(recipe, locations, expected)
