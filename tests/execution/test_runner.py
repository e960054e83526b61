"""The thread runner: result order, concurrency, slot release during I/O, and failures."""

import os
import threading
import time

import pytest

from quadrat.core.errors import RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.storage.worker_slots import JOBS_PER_WORKER, release_slot_during_io


def measure_max_concurrency(workers, pause):
    running, counts = set(), []

    def run_job(index):
        running.add(index)
        counts.append(len(running))
        pause()
        running.remove(index)
        return -index

    assert ThreadRunner(workers).map("Work", run_job, range(24)) == [-index for index in range(24)]
    return max(counts)


@pytest.mark.parametrize("workers", [1, 3])
def test_concurrency_equals_the_worker_count(workers):
    barrier = threading.Barrier(workers, timeout=20)
    assert measure_max_concurrency(workers, lambda: (barrier.wait(), time.sleep(0.002))) == workers


def test_job_releases_its_slot_during_io():
    barrier = threading.Barrier(2 * JOBS_PER_WORKER, timeout=20)

    def wait():
        with release_slot_during_io(), release_slot_during_io():
            barrier.wait()

    assert measure_max_concurrency(2, wait) == 2 * JOBS_PER_WORKER


def test_waiting_for_a_lock_held_during_io_does_not_deadlock():
    block = threading.Lock()

    def load():
        with block, release_slot_during_io():
            time.sleep(0.002)

    assert measure_max_concurrency(1, load) <= JOBS_PER_WORKER


def test_no_job_starts_after_a_failure():
    started_indices = []

    def run_job(index):
        started_indices.append(index)
        return 1 / (2 - index)

    with pytest.raises(ZeroDivisionError):
        ThreadRunner(1).map("Work", run_job, range(50))
    assert started_indices == [0, 1, 2]


def test_progress_is_reported_after_every_job():
    reported = threading.Event()

    def run_job(index):
        return index > 0 or reported.wait(20)

    runner = ThreadRunner(2, lambda name, done, total: done == 8 and reported.set())
    assert all(runner.map("Work", run_job, range(12)))


def test_minus_one_worker_means_all_cores():
    assert ThreadRunner(-1).workers == os.process_cpu_count()


@pytest.mark.parametrize("workers", [0, -2, 1.5, "many", 10**6])
def test_an_invalid_worker_count_is_refused(workers):
    with pytest.raises(RecipeError, match="workers must be"):
        ThreadRunner(workers)
