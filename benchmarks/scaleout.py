"""A Sentinel-2 tile mapped from S3 on Dask workers that share only the store, one of which is killed.

The serial time is the command's wall time during which no worker runs a batch of a step with two or more items.
"""

import os
import re
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rio_cogeo import cog_validate

from benchmarks.commands import Usage, create_temp_directory, run_quadrat
from benchmarks.harness import format_duration, scale_side
from benchmarks.monthly_scenes import CLASS_COUNT, MONTHS, MonthlyScenes
from benchmarks.scaling import make_row
from benchmarks.slow_s3 import BUCKET, upload_input
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Store, open_store
from testkit.scenes import COLLECTION

SCENE, WARM_UP_SCENE = MonthlyScenes(scale_side(10_980, minimum=2048)), MonthlyScenes(600)
WORKER_COUNT, MAX_GIGABYTES, MAX_SERIAL_FRACTION = 2, 3, 0.05
REPEATS, MIN_MAP_ACCURACY = 3, 0.9
KILLED_STEP = "Classify tiles"
COUNTRY_PIXELS = 3 * 10**9
"""300,000 km² at 10 m, about the area of Italy or Poland."""
FINISHED_BATCH = re.compile(r"distributed.worker - INFO - (?P<step>.+): \d+ done in (?P<seconds>[\d.]+) s")
PRELOAD = "quadrat.workflows.run"
"""Imported as a worker starts, so that the run finds it as it would find one that has run before."""
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Batch(NamedTuple):
    step: str
    start_time: float
    end_time: float


class DaskProcess:
    """A scheduler or worker with its own working and temporary directory, and the batches that it has logged."""

    def __init__(self, directory: Path, *arguments: object) -> None:
        directory.mkdir()
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK_OPTIONS]
        environment = os.environ | {"TMPDIR": str(directory)}
        self.process = subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True)
        self.batches: list[Batch] = []
        self.peak_gigabytes = 0.0
        self.is_ready = threading.Event()
        threading.Thread(target=self._read_log, daemon=True).start()

    def close(self) -> None:
        """Record the peak resident memory, and send SIGKILL."""
        if self.process.poll() is None:
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            self.peak_gigabytes = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e9
            self.process.kill()
            self.process.wait()

    def _read_log(self) -> None:
        for line in self.process.stderr:
            if "Registered to" in line:
                self.is_ready.set()
            elif match := FINISHED_BATCH.search(line):
                end_time = time.monotonic()
                self.batches.append(Batch(match["step"], end_time - float(match["seconds"]), end_time))


def build_recipe(site: MonthlyScenes, catalog: str) -> dict:
    source = {"catalog": catalog, "collection": COLLECTION, "dates": f"{MONTHS[0]}/{MONTHS[-1]}"}
    return {
        "sources": {"s2": source | {"bands": ["red", "nir"], "per": "season"}},
        "area": site.get_area(),
        "reference": {"path": site.get_plots(), "label": "cover"},
        "features": {"ndvi": {"op": "indices", "of": "s2", "names": "NDVI"}},
        "classifiers": ["lda"],
        "validation": {"repeats": REPEATS},
        "map": {"minimum_mapping_unit": 500},
    }


def run_on_cluster(store: Store) -> tuple[Usage, DaskProcess, list[DaskProcess]]:
    """Return the flow's usage, the scheduler and the workers. The first worker is killed, and the last replaces it."""
    recipe = build_recipe(SCENE, f"{upload_input(SCENE.get_catalog())}/catalog.json")
    recipe |= {name: store.get_href(name) for name in ("output", "private_output", "cache")}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, workers, is_finished = f"tcp://127.0.0.1:{port}", [], threading.Event()
    with create_temp_directory() as directory, ExitStack() as stack:

        def start_worker() -> None:
            options = "--nthreads", 1, "--no-nanny", "--memory-limit", f"{MAX_GIGABYTES}GB", "--preload", PRELOAD
            worker = DaskProcess(directory / f"worker-{len(workers)}", "worker", address, *options)
            workers.append(stack.enter_context(closing(worker)))

        def replace_worker() -> None:
            while not is_finished.wait(0.1):
                if sum(batch.step == KILLED_STEP for batch in workers[0].batches) >= 2:
                    workers[0].close()
                    return start_worker()
            return None

        scheduler = stack.enter_context(closing(DaskProcess(directory / "scheduler", "scheduler", "--port", port)))
        for _ in range(WORKER_COUNT):
            start_worker()
        assert all(worker.is_ready.wait(60) for worker in workers), f"A worker did not register at {address}."
        (supervisor := threading.Thread(target=replace_worker)).start()
        stack.callback(supervisor.join)
        stack.callback(is_finished.set)
        environment = {"PREFECT_API_URL": os.environ["QUADRAT_TEST_PREFECT_API"]}
        usage = run_quadrat(directory, "run", recipe, "--dask", address, env=environment)
    assert len(workers) == WORKER_COUNT + 1, f"No worker was killed in the step '{KILLED_STEP}'."
    return usage, scheduler, workers


def measure_map_accuracy(run: Store) -> float:
    """Validate the run's COGs, and return the fraction of all pixels that have their true class."""
    with create_temp_directory() as directory:
        for name in (name for name in run.list_names() if name.endswith(".tif")):
            run.download(name, directory / name)
            assert cog_validate(directory / name, strict=True, quiet=True)[0], f"{name} is not a valid COG."
        with rasterio.open(directory / "map.tif") as raster:
            codes = {entry["label"]: entry["code"] for entry in run.read_json("accuracy.json")["classes"]}
            class_codes = np.array([codes[str(index + 1)] for index in range(CLASS_COUNT)], np.uint8)
            return float(np.mean(raster.read(1) == SCENE.expand_patches(class_codes[SCENE.patch_classes])))


def compute_covered_seconds(batches: Sequence[Batch]) -> float:
    """Return the length of the union of the batches' intervals."""
    covered_seconds, covered_until = 0.0, -np.inf
    for batch in sorted(batches, key=lambda batch: batch.start_time):
        covered_seconds += max(batch.end_time - max(batch.start_time, covered_until), 0)
        covered_until = max(covered_until, batch.end_time)
    return covered_seconds


def estimate_country(serial_seconds: float, start_up_seconds: float, worker_seconds: float) -> Iterator[dict]:
    """Apply Amdahl's law. The range is from a constant serial time, to all of it but start-up growing with the area."""
    area_ratio = COUNTRY_PIXELS / SCENE.side**2
    for core_count in (32, 500):
        low = serial_seconds + area_ratio * worker_seconds / core_count
        high = low + (area_ratio - 1) * (serial_seconds - start_up_seconds)
        yield make_row(
            f"Estimate, not measured: 300,000 km² on {core_count} cores, if S3 keeps up",
            f"{low / 60:.1f} to {high / 60:.1f} min",
        )


def run(names: Sequence[str]) -> Iterator[dict]:
    with create_temp_directory() as directory:
        # This compiles the kernels, as the image has them.
        run_quadrat(directory, "run", build_recipe(WARM_UP_SCENE, f"{WARM_UP_SCENE.get_catalog()}/catalog.json"))
    store = open_store(f"s3://{BUCKET}/{uuid.uuid4().hex}")
    try:
        usage, scheduler, workers = run_on_cluster(store)
        accuracy = measure_map_accuracy(open_store(usage.output.splitlines()[-1]))
    finally:
        list(map_ordered(store.delete, store.list_names()))
    assert accuracy >= MIN_MAP_ACCURACY, f"Only {accuracy:.1%} of the pixels have their true class."

    work = (
        f"{SCENE.side:,}² px, {len(MONTHS)} dates of red, NIR and SCL on S3, seasonal medians and their NDVI, "
        f"{REPEATS} LDA models, sieve; {WORKER_COUNT} workers, one killed and replaced"
    )
    yield make_row(f"Time: {work}", f"{format_duration(usage.seconds)}; {accuracy:.1%} of the pixels are right")
    yield make_row("Longest steps", usage.format_longest_steps(8))
    peaks = {"flow": usage.peak_gigabytes, "scheduler": scheduler.peak_gigabytes}
    peaks |= {f"worker {number}": worker.peak_gigabytes for number, worker in enumerate(workers, 1)}
    peak_list = ", ".join(f"{name} {gigabytes:.2f} GB" for name, gigabytes in peaks.items())
    yield make_row("Peak memory", peak_list, f"{MAX_GIGABYTES} GB", max(peaks.values()) <= MAX_GIGABYTES)

    parallel_steps = {step.name for step in usage.steps if step.item_count > 1}
    batches = [batch for worker in workers for batch in worker.batches if batch.step in parallel_steps]
    serial_seconds = usage.seconds - compute_covered_seconds(batches)
    yield make_row(
        "Serial fraction: the wall time in which no worker runs part of a step of several items",
        f"{serial_seconds / usage.seconds:.1%} ({format_duration(serial_seconds)})",
        f"{MAX_SERIAL_FRACTION:.0%}",
        serial_seconds <= MAX_SERIAL_FRACTION * usage.seconds,
    )
    worker_seconds = sum(batch.end_time - batch.start_time for batch in batches)
    yield make_row("The workers' total time in those steps", format_duration(worker_seconds))
    first_step, last_step = usage.steps[0], usage.steps[-1]
    start_up_seconds = usage.seconds - (last_step.ended - first_step.ended + first_step.seconds)
    yield from estimate_country(serial_seconds, start_up_seconds, worker_seconds)
