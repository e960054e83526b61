"""Trials, reruns, upgrades and damaged runs leave `latest.json` and the monitoring baseline right."""

import json
import shutil
from pathlib import Path

import pytest
import rasterio

import quadrat
from quadrat.core.errors import QuadratError
from quadrat.execution.runner import ThreadRunner
from quadrat.graph import cache
from quadrat.recipe.loading import load_recipe
from quadrat.workflows.run import run_study
from tests.change.sites import CLASSES_AFTER_FELLING, read_change_summary, write_annual_image, write_monitored_site
from tests.sites import TRUE_CLASSES

pytestmark = pytest.mark.integration

CORNER = {"west": 500_000, "east": 501_600, "south": 5_798_000, "north": 5_799_200, "crs": "EPSG:32633"}
CLEARED_HECTARES = pytest.approx(16, abs=0.5)


@pytest.fixture
def recipe(tmp_path):
    return write_monitored_site(tmp_path)


def get_latest_id(recipe):
    return json.loads((recipe.parent / "out/site/latest.json").read_text())["run"]


def test_a_trial_becomes_neither_the_latest_run_nor_the_baseline(recipe):
    first = quadrat.run(recipe)
    assert "has no map" in quadrat.run(recipe, changes={"map": False, "monitor": False}).latest_message
    write_annual_image(recipe.parent, CLASSES_AFTER_FELLING, 1)
    assert "covers only 34%" in quadrat.run(recipe, area=CORNER).latest_message
    assert get_latest_id(recipe) == first.id
    second = quadrat.run(recipe)
    assert (read_change_summary(second)["before"]["run"], read_change_summary(second)["hectares"]["changed"]) == (
        first.id,
        CLEARED_HECTARES,
    )
    assert second.latest_message == f"latest.json moved from {first.id} to {second.id}."


def test_a_scheduled_run_may_shrink_the_area_and_a_move_is_reported(recipe):
    full = quadrat.run(recipe, changes={"monitor": False})
    smaller = run_study(load_recipe(recipe, {"monitor": False}, area=CORNER), ThreadRunner(1), is_scheduled=True)
    assert get_latest_id(recipe) == smaller.id
    again = quadrat.run(recipe, changes={"monitor": False})
    assert (again.is_new, again.latest_message) == (False, f"latest.json moved from {smaller.id} to {full.id}.")


def test_events_that_leave_the_data_the_same_keep_the_last_change(recipe, monkeypatch):
    first = quadrat.run(recipe)
    write_annual_image(recipe.parent, CLASSES_AFTER_FELLING, 1)
    second = quadrat.run(recipe)
    monkeypatch.setattr(cache, "compute_software_digest", lambda: "upgraded")
    (recipe.parent / "image.tif").touch()
    assert quadrat.run(recipe).id == second.id
    with rasterio.open(recipe.parent / "image.tif", "r+") as raster:
        raster.update_tags(EDITOR="another program")
    for changes in ({}, {"map.web_mercator": True}):
        change = read_change_summary(quadrat.run(recipe, changes=changes))
        assert (change["before"]["run"], change["hectares"]["changed"]) == (first.id, CLEARED_HECTARES)


def test_the_cache_directory_follows_library_versions(monkeypatch):
    installed = cache.compute_software_digest.__wrapped__()
    monkeypatch.setattr(cache, "version", lambda name, version=cache.version: "0" if name == "numpy" else version(name))
    assert cache.compute_software_digest.__wrapped__() != installed


def test_imagery_that_returns_is_compared_with_the_run_before_it(recipe):
    runs = []
    for cover, seed in ((TRUE_CLASSES, 0), (CLASSES_AFTER_FELLING, 1), (TRUE_CLASSES, 2), (CLASSES_AFTER_FELLING, 1)):
        write_annual_image(recipe.parent, cover, seed)
        runs.append(quadrat.run(recipe))
    assert runs[3].is_new
    assert read_change_summary(runs[3])["before"]["run"] == runs[2].id


@pytest.fixture(scope="module")
def site_with_baseline(tmp_path_factory):
    directory = tmp_path_factory.mktemp("baseline")
    run_id = quadrat.run(write_monitored_site(directory)).id
    write_annual_image(directory, CLASSES_AFTER_FELLING, 1)
    return directory, run_id


@pytest.mark.parametrize("damage", ["deleted", "truncated"])
@pytest.mark.parametrize(
    "name", ["run.json", "maps.json", "recipe.yaml", "map.tif", "models/basis.json", "models/appearance.tif"]
)
def test_a_damaged_baseline_is_named(site_with_baseline, tmp_path, name, damage):
    source, run_id = site_with_baseline
    directory = shutil.copytree(source, tmp_path / "site")
    path = directory / "out-private/site" / run_id / name
    path.unlink() if damage == "deleted" else path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(QuadratError, match=Path(name).name):
        quadrat.run(directory / "recipe.yaml")
    assert get_latest_id(directory / "recipe.yaml") == run_id


@pytest.mark.parametrize("content", [None, b'{"run": '])
def test_a_damaged_latest_pointer_is_rebuilt_and_the_baseline_retained(site_with_baseline, tmp_path, content):
    directory = shutil.copytree(site_with_baseline[0], tmp_path / "site")
    pointer = directory / "out/site/latest.json"
    pointer.write_bytes(content) if content else pointer.unlink()
    run = quadrat.run(directory / "recipe.yaml")
    assert (get_latest_id(directory / "recipe.yaml"), read_change_summary(run)["hectares"]["changed"]) == (
        run.id,
        CLEARED_HECTARES,
    )
