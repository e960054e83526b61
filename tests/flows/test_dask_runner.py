"""Runs on a local Dask cluster publish the same bytes as on threads."""

import os

import pytest

from quadrat.core.errors import QuadratError
from quadrat.execution.runner import ThreadRunner
from quadrat.recipe.loading import load_recipe
from quadrat.runs.prediction_recipe import load_prediction_recipe
from quadrat.workflows.prediction_run import run_prediction
from quadrat.workflows.run import run_study
from quadrat_flows.cluster import open_dask_runner
from quadrat_flows.dask_runner import split_into_shrinking_batches
from tests.sites import write_regression_site, write_small_site
from tests.workflows.test_temporal_features import write_year

VALIDATION = {"repeats": 2, "max_pixels": 600, "audit": False}
SERIES = {
    "sources": {"s2": {"path": "s2_*.tif", "per": "date", "dates": "2016"}},
    "features": {
        "vi": {"op": "indices", "of": "s2", "names": "NDVI"},
        "filled": {"op": "interpolate", "of": "vi"},
        "metrics": {"op": "temporal", "of": "filled"},
    },
    "scenarios": {"all": ["filled", "metrics"]},
    "map": {"minimum_mapping_unit": 300, "probabilities": True},
}


@pytest.fixture(scope="module")
def runners(tmp_path_factory):
    recipe = load_recipe(write_small_site(tmp_path_factory.mktemp("probe")))
    with open_dask_runner("local", 1, recipe) as runner:
        yield {"threads": ThreadRunner(2), "dask": runner}


def run_on_each_runner(recipe_path, runners):
    changes = {"validation": VALIDATION}
    return [
        run_study(load_recipe(recipe_path, changes | {"output": name, "cache": f"{name}-cache"}), runner)
        for name, runner in runners.items()
    ]


def assert_equal_outputs(expected, actual):
    assert expected.folder != actual.folder
    assert actual.public_accuracy == expected.public_accuracy
    names = expected.reader.store.list_names()
    assert actual.reader.store.list_names() == names
    assert "map.tif" in names
    for name in (name for name in names if name.endswith((".tif", ".png", "maps.json"))):
        assert actual.reader.store.read(name) == expected.reader.store.read(name), name


@pytest.mark.parametrize(("item_count", "worker_count"), [(1, 8), (9, 2), (484, 2), (12_000, 500)])
def test_batches_cover_all_items_and_end_with_single_items(item_count, worker_count):
    batches = [range(item_count)[part] for part in split_into_shrinking_batches(item_count, worker_count)]
    assert [index for batch in batches for index in batch] == list(range(item_count))
    assert {len(batch) for batch in batches[-worker_count:]} == {1}


@pytest.mark.integration
def test_time_series_and_its_prediction(tmp_path, runners):
    for year in (2016, 2017):
        write_year(tmp_path, year, range(5, 366, 45))
    runs = run_on_each_runner(write_small_site(tmp_path, **SERIES), runners)
    assert_equal_outputs(*runs)
    predictions = []
    for run, (name, runner) in zip(runs, runners.items(), strict=True):
        changes = {"cache": str(tmp_path / f"{name}-prediction-cache")}
        recipe = load_prediction_recipe(run.reader, changes, start="2017-01-01", end="2017-12-31")
        predictions.append(run_prediction(run.reader, recipe, runner))
    assert_equal_outputs(*predictions)


@pytest.mark.integration
def test_segments(tmp_path, runners):
    settings = {"objects": {"segment": "img", "size": 10_000}, "features": {}, "scenarios": {"raw": ["img"]}}
    assert_equal_outputs(*run_on_each_runner(write_small_site(tmp_path, **settings), runners))


@pytest.mark.integration
def test_regression(tmp_path, runners):
    recipe_path = write_regression_site(tmp_path, scenarios={"both": ["img"]}, map={"web_mercator": True})
    assert_equal_outputs(*run_on_each_runner(recipe_path, runners))


@pytest.mark.integration
def test_step_that_kills_its_workers_fails_with_a_clear_error(runners):
    runner = runners["dask"]
    runner._client.cluster.scheduler.allowed_failures = 0
    with pytest.raises(QuadratError, match="workers died in the step 'Exit'"):
        runner.map("Exit", os._exit, [1])
