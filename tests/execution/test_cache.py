"""Corrupt or deleted cache entries are recomputed within the same command."""

import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import quadrat
from quadrat.core.errors import CacheMissError, StoreError
from quadrat.execution import cache as cache_module
from quadrat.execution.cache import CHUNK_BYTES, CacheStore, retry_on_cache_miss
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.features.lidar.binning import PointBins
from quadrat.graph.cache import open_cache, open_step_store, trim_cache
from quadrat.inference import ensemble
from quadrat.raster.blocks import clear_block_cache
from quadrat.recipe.loading import load_recipe
from quadrat.storage.store import open_store
from quadrat.workflows.run import run_study
from tests.features.lidar.clouds import build_layer_from_files, make_forest_points, write_point_cloud
from tests.sites import read_map, run_quadrat_command, write_small_site

SETTINGS = {
    "features": {"shape": {"op": "profile", "of": "img.nir", "radii": 2}},
    "scenarios": {"all": ["img", "shape"]},
    "validation": {"repeats": 3, "audit": False},
}
NEW_RUN = {"map.majority_filter": 3}


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.integration)])
def cache_uri(request, tmp_path):
    return str(tmp_path / "cache") if request.param == "local" else request.getfixturevalue("bucket")


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    return write_small_site(tmp_path_factory.mktemp("site"), **SETTINGS)


@pytest.fixture(scope="module")
def expected_run(recipe_path):
    return quadrat.run(recipe_path, changes=NEW_RUN)


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def corrupt_entries(cache, paths):
    for index, path in enumerate(paths):
        content = cache.backend.read(path)
        middle = len(content) // 2
        cache.backend.write(path, content[:middle] if index % 2 else flip_bit(content, middle))
    clear_block_cache()
    ensemble._load_models.cache_clear()


def load_with_warm_cache(recipe_path, cache_uri, output_directory):
    """Return the recipe of `expected_run`, with a copy of its cache and an empty output."""
    source = open_step_store(load_recipe(recipe_path))
    recipe = load_recipe(recipe_path, NEW_RUN | {"cache": cache_uri}, output=output_directory)
    cache = open_step_store(recipe)
    for path in source.list_names():
        cache.write(path, source.read(path))
    return recipe, cache


def assert_equal_runs(run, expected_run):
    assert Path(run).name == expected_run.id
    np.testing.assert_array_equal(read_map(run), read_map(expected_run))
    assert Path(run, "accuracy.json").read_bytes() == Path(expected_run, "accuracy.json").read_bytes()


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 5])
def test_entries_round_trip(cache_uri, size):
    cache, payload = CacheStore.wrap(open_store(cache_uri)), os.urandom(size)
    cache.get_child("kind").write("key", payload)
    assert cache.read("kind/key") == payload
    assert cache.get_size("kind/key") == size


def test_every_bit_flip_and_truncation_is_a_miss(tmp_path):
    cache = CacheStore.wrap(open_store(tmp_path))
    cache.write("entry", b"0123456789")
    content = (tmp_path / "entry").read_bytes()
    flipped = [flip_bit(content, index) for index in range(len(content))]
    truncated = [content[:size] for size in range(len(content))]
    for corrupt_content in [*flipped, *truncated, bytes(len(content)), content + b"x"]:
        (tmp_path / "entry").write_bytes(corrupt_content)
        with pytest.raises(CacheMissError):
            cache.read("entry")
        assert not cache.exists("entry")


def test_range_reads_verify_the_chunks_that_they_touch(tmp_path):
    cache, payload = CacheStore.wrap(open_store(tmp_path)), os.urandom(3 * CHUNK_BYTES + 7)
    cache.write("entry", payload)
    for start, length in [(0, 1), (CHUNK_BYTES - 1, 2), (CHUNK_BYTES, CHUNK_BYTES), (5, 10**6), (10**6, 1)]:
        assert cache.read_range("entry", start, length) == payload[start : start + length]
    content = (tmp_path / "entry").read_bytes()
    for corrupt_content in (flip_bit(content, CHUNK_BYTES + 9), content[: 2 * CHUNK_BYTES], b""):
        (tmp_path / "entry").write_bytes(corrupt_content)
        with pytest.raises(CacheMissError):
            cache.read_range("entry", CHUNK_BYTES, 10)


def test_one_retry_replaces_every_corrupt_entry(recipe_path, expected_run, cache_uri, tmp_path, monkeypatch):
    recipe, cache = load_with_warm_cache(recipe_path, cache_uri, tmp_path / "out")
    assert {"blocks", "samples", "models", "predictions", "maps"} <= {path.split("/")[0] for path in cache.list_names()}
    corrupt_entries(cache, cache.list_names())
    monkeypatch.setattr(cache_module, "MAX_ATTEMPTS", 2)
    assert_equal_runs(run_study(recipe, ThreadRunner(2)), expected_run)


def test_published_models_are_verified_and_have_no_trailer(recipe_path, expected_run, tmp_path):
    recipe, cache = load_with_warm_cache(recipe_path, str(tmp_path / "cache"), tmp_path / "out")
    payloads = Counter(cache.get_child("models").read(name) for name in cache.list_names("models"))
    corrupt_entries(cache, [f"models/{name}" for name in cache.list_names("models")])
    run_study(recipe, ThreadRunner(2))
    models = list(tmp_path.glob("out*/site/*/models/model-*.npz"))
    assert models
    for model in models:
        assert model.read_bytes() in payloads
        assert np.load(model).files


def test_a_run_survives_clean(recipe_path, expected_run, cache_uri, tmp_path):
    recipe, _ = load_with_warm_cache(recipe_path, cache_uri, tmp_path / "out")
    removed_sizes = []

    def clean_once(step, done_count, total_count):
        if step == "Write the outputs" and not removed_sizes:
            removed_sizes.append(trim_cache(open_cache(recipe), 0, 0)[0])

    assert_equal_runs(run_study(recipe, ThreadRunner(2, clean_once)), expected_run)
    assert removed_sizes[0] > 0


def test_writes_succeed_while_clean_removes_directories(tmp_path):
    cache = CacheStore.wrap(open_store(tmp_path))
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [cache.write(f"quadrat-steps/kind/{index}/entry", b"1") for index in range(100)])
        while not writer.done():
            trim_cache(cache, 0, math.inf)
        assert len(writer.result()) == 100


def test_corrupt_sorted_points_are_sorted_again(tmp_path, monkeypatch):
    files = [write_point_cloud(tmp_path / "cloud.las", make_forest_points(12, 9, density=8))]
    fill, corrupted_paths = PointBins.fill, []

    def fill_and_corrupt_once(bins, *arguments):
        summaries = fill(bins, *arguments)
        if not corrupted_paths:
            corrupted_paths.extend(name for name in bins.store.list_names() if name.startswith("points"))
            corrupt_entries(bins.store, corrupted_paths)
        return summaries

    @retry_on_cache_miss
    def count_points():
        workspace = Workspace(CacheStore.wrap(open_store(tmp_path / "cache")), ThreadRunner(1))
        return np.nansum(build_layer_from_files(files, workspace, metrics="n", remove_outliers=False).read())

    monkeypatch.setattr(PointBins, "fill", fill_and_corrupt_once)
    assert count_points() == 12 * 9 * 8
    assert corrupted_paths


def test_a_cache_that_keeps_losing_entries_is_reported(tmp_path):
    with pytest.raises(StoreError, match=r"5 attempts, most recently .*lost"):
        retry_on_cache_miss(CacheStore.wrap(open_store(tmp_path)).read)("lost")


@pytest.mark.integration
def test_dask_workers_recompute_corrupt_entries(recipe_path, expected_run, bucket, prefect_api, tmp_path):
    _, cache = load_with_warm_cache(recipe_path, bucket, tmp_path / "out")
    corrupt_entries(cache, [path for path in cache.list_names() if not path.endswith("table.json")])
    options = ["--set", f"cache={bucket}", "--set", "map.majority_filter=3", "--output", tmp_path / "out"]
    environment = os.environ | {"PREFECT_API_URL": prefect_api}
    result = run_quadrat_command("run", recipe_path, *options, "--dask", "local", "--workers", 1, env=environment)
    assert result.returncode == 0, result.stderr
    assert_equal_runs(result.stdout.splitlines()[-1], expected_run)
