"""A change recomputes what depends on it and nothing else."""

import os
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely

import quadrat
from quadrat.graph.cache import open_cache, open_step_store, trim_cache
from quadrat.recipe.dates import Period
from quadrat.recipe.loading import load_recipe
from quadrat.runs.history import RunHistory, open_histories
from quadrat.storage.store import open_store
from tests.sites import assert_latest_is_complete, get_modification_times, read_map, write_image, write_small_site

pytestmark = pytest.mark.integration


@pytest.fixture
def recipe(tmp_path):
    recipe = write_small_site(tmp_path, map={"scenario": "textured"})
    quadrat.run(recipe)
    return recipe


def rerun_and_compare(recipe, **changes):
    """Return the run and its new cache file counts by type. Assert that it equals a run with an empty cache."""
    cache = open_step_store(load_recipe(recipe)).uri
    before = get_modification_times(cache)
    run = quadrat.run(recipe, changes=changes)
    after = get_modification_times(cache)
    assert before.items() <= after.items()
    fresh = quadrat.run(recipe, changes=changes | {"cache": "fresh-cache", "output": "fresh"})
    assert fresh.accuracy == run.accuracy
    np.testing.assert_array_equal(read_map(fresh), read_map(run))
    return run, Counter(path.partition("/")[0] for path in after.keys() - before.keys())


def test_an_unchanged_rerun_writes_nothing(recipe):
    before = get_modification_times(recipe.parent)
    assert not quadrat.run(recipe).is_new
    assert get_modification_times(recipe.parent) == before


def test_changing_one_scenario_refits_only_that(recipe):
    run, added = rerun_and_compare(recipe, **{"scenarios.raw": ["img.red"]})
    assert run.is_new
    assert added == {"models": 4, "predictions": 4}


def test_changing_a_label_refits_without_reading_pixels_again(recipe):
    plots = gpd.read_file(recipe.parent / "plots.gpkg")
    plots.loc[0, "cover"] = "water"
    plots.to_file(recipe.parent / "plots.gpkg")
    _, added = rerun_and_compare(recipe)
    assert added["samples"] == added["fitted"] == 0
    assert added["models"] == 8


def test_a_rewritten_source_is_read_again(recipe):
    before = assert_latest_is_complete(recipe.parent / "out/site")
    write_image(recipe.parent / "image.tif", seed=1)
    run, added = rerun_and_compare(recipe)
    assert added["samples"] > 0
    assert (read_map(run) != read_map(before.uri)).any()


def test_cleaning_leaves_published_runs_and_a_cache_that_still_works(recipe):
    cache, published = open_cache(load_recipe(recipe)), get_modification_times(recipe.parent / "out")
    (recipe.parent / ".quadrat/notes.txt").write_text("mine")
    assert trim_cache(cache, 30, np.inf)[0] == 0
    paths = [path for path in cache.list_names() if path != "notes.txt"]
    for path in random.Random(0).sample(paths, len(paths) * 2 // 3):
        os.utime(cache.get_href(path), (0, 0))
    removed, retained = trim_cache(cache, 30, np.inf)
    assert removed > 0
    assert retained == sum(entry.size for entry in open_step_store(load_recipe(recipe)).list_entries()) > 0
    rerun_and_compare(recipe, output="other")
    trim_cache(cache, 0, np.inf)
    assert open_store(recipe.parent / ".quadrat").list_names() == ["notes.txt"]
    assert get_modification_times(recipe.parent / "out") == published


def test_concurrent_runs_are_all_in_the_catalogue(recipe):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda seed: quadrat.run(recipe, changes={"validation.seed": seed}), [1, 2, 3, 3]))
    listed = RunHistory(open_store(recipe.parent / "out"), "site").list_runs()
    assert len(listed) == 4
    assert {run.folder for run in runs} < {run.uri for run in listed}
    assert_latest_is_complete(Path(runs[0]).parent)


def test_an_older_period_never_replaces_a_newer_one(tmp_path):
    history = RunHistory(open_store(tmp_path), "site")
    runs, footprint = history.directory, shapely.geometry.mapping(shapely.box(0, 0, 1, 1))
    for year in (2022, 2024, 2023):
        runs.write_json(
            f"{year}/item.json", {"id": str(year), "assets": {"map": {}}, "properties": {}, "geometry": footprint}
        )
        message = history.advance_latest(history.get_run(str(year)), Period(date(year, 6, 1), date(year, 8, 31)))
    assert runs.read_json("latest.json")["map"] == "2024/map.tif"
    assert message == "latest.json still names 2024, whose period ends later."
    # An old run answers a later period too when that has the same scenes, as after a mistake is undone.
    message = history.advance_latest(history.get_run("2023"), Period(date(2024, 6, 2), date(2024, 9, 1)))
    assert (runs.read_json("latest.json")["run"], message) == ("2023", "latest.json moved from 2024 to 2023.")


def test_rerun_restores_a_deleted_catalogue_or_run(recipe):
    output = open_store(recipe.parent / "out")
    output.delete("catalog.json")
    run = quadrat.run(recipe)
    assert [listed_run.uri for listed_run in open_histories(output)[0].list_runs()] == [run.folder]
    shutil.rmtree(run)
    assert open_histories(output)[0].list_runs() == []
    assert quadrat.run(recipe).is_new
    assert assert_latest_is_complete(output.get_href("site")).uri == run.folder


def test_new_excluded_plot_is_reported(recipe):
    plots = gpd.read_file(recipe.parent / "plots.gpkg")
    plots.loc[len(plots)] = {"cover": None, "geometry": plots.geometry[0].centroid}
    plots.set_crs(32633, allow_override=True).to_file(recipe.parent / "plots.gpkg")
    assert len(quadrat.run(recipe).accuracy["left_out"]) == 1
