"""Everything that 19eb550 stored opens in this release. fixtures/write_format_1.py describes the site."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import requests
from click.testing import CliRunner
from rasterio.features import geometry_mask

import quadrat
from quadrat.core.errors import RecipeError, StoreError
from quadrat.recipe.loading import load_recipe
from quadrat.runs.reader import open_run
from quadrat_flows.cli import main
from tests.sites import get_modification_times, read_map

pytestmark = pytest.mark.usefixtures("format_1_site")

CLASSIFIERS = ("catboost", "random_forest", "lda", "maximum_likelihood", "minimum_distance")
FITTED_NAMES = [f"{classifier}-{unit}" for classifier in CLASSIFIERS for unit in ("pixel", "polygon")]
MAPPED_NAMES = [*FITTED_NAMES, "selection", "auto", "monitored"]
CLEARED_HECTARES = 2.56
NO_AUDIT = {"validation.audit": False}


def parametrize_runs(names, default_names):
    """Test every run in `names`, but only those in `default_names` outside the integration tests."""
    marks = {name: [] if name in default_names else [pytest.mark.integration] for name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


def get_run_directory(name):
    return Path("out", name, json.loads(Path("out", name, "latest.json").read_text())["run"]).resolve()


def invoke_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def read_json(*parts):
    return json.loads(Path(*parts).read_text())


def list_expected_caveats(name):
    """Format 1 did not classify the polygon without a label, so a polygon map is now larger."""
    caveat = "The maps cover 7.37 and 7.69 ha, so their hectares by class do not compare."
    return [caveat] if name.endswith("polygon") else []


def assert_reproduces_rasters(run, stored):
    """Assert equal rasters, apart from the polygon without a label, which format 1 did not classify."""
    grid, plots = run.reader.grid, gpd.read_file("plots.gpkg")
    unlabeled_mask = np.zeros(grid.shape, bool)
    if run.accuracy["unit"] == "polygon":
        outlines = plots.geometry[plots["cover"].isna()]
        unlabeled_mask = geometry_mask(outlines, tuple(grid.shape), grid.transform, invert=True)
    assert read_map(run)[unlabeled_mask].all()
    for raster in ("map.tif", "agreement.tif", "applicability.tif"):
        actual, expected = (read_map(directory, raster)[~unlabeled_mask] for directory in (run, stored))
        np.testing.assert_array_equal(actual, expected, raster)


@parametrize_runs([*FITTED_NAMES, "selection", "auto"], ["catboost-pixel", "random_forest-polygon", "selection"])
def test_applied_models_reproduce_the_stored_map(name):
    stored = get_run_directory(name)
    changes = {"monitor": {"run": stored, "method": "apply"}} | ({"map.also": []} if name == "selection" else {})
    run = quadrat.run(f"{name}.yaml", changes=changes)
    assert run.is_new
    assert_reproduces_rasters(run, stored)
    assert read_json(run, "change.json")["caveats"] == list_expected_caveats(name)


@parametrize_runs(["catboost-pixel", "lda-polygon", "selection", "auto"], ["catboost-pixel"])
def test_a_prediction_reproduces_the_stored_map(name):
    stored = get_run_directory(name)
    # The stored recipe has the paths of the directory in which the fixture was written.
    sources = load_recipe(f"{name}.yaml").model_dump(include={"sources"}, exclude_unset=True)
    prediction = quadrat.predict(stored, changes=sources | ({"objects": "plots.gpkg"} if "polygon" in name else {}))
    assert (Path(prediction).parent, get_run_directory(name)) == (stored.parent, stored)
    assert_reproduces_rasters(prediction, stored)


def test_models_apply_to_the_ingested_catalogue():
    first = min(Path("out/monitored").glob("2023-*")).resolve()
    run = quadrat.run("monitored.yaml", changes={"monitor": {"run": first, "method": "apply"}})
    np.testing.assert_array_equal(read_map(run), read_map(first))


@parametrize_runs([*FITTED_NAMES, "selection", "auto"], ["lda-pixel"])
def test_retraining_follows_the_stored_run(name):
    stored, files_before = get_run_directory(name), get_modification_times(get_run_directory(name))
    shutil.copyfile("2024.tif", "2023.tif")
    change = read_json(quadrat.run(f"{name}.yaml", changes=NO_AUDIT | {"monitor": True}), "change.json")
    assert change["before"]["run"] == stored.name
    assert change["caveats"] == list_expected_caveats(name)
    moved = sum(change["hectares"][status] for status in ("changed", "uncertain"))
    assert moved > (0.25 if name.endswith("polygon") else CLEARED_HECTARES / 2)
    assert get_modification_times(stored) == files_before


@pytest.mark.parametrize("method", ["apply", pytest.param("retrain", marks=pytest.mark.integration)])
def test_a_monitored_recipe_without_classifiers_keeps_that_of_its_baseline(method):
    recipe = load_recipe("catboost-pixel.yaml").model_dump(exclude_unset=True, by_alias=True, exclude={"classifiers"})
    stored = open_run(str(get_run_directory("catboost-pixel")))
    shutil.copyfile("2024.tif", "2023.tif")
    run = quadrat.run(recipe | {"monitor": {"method": method}})
    assert run.reader.recipe.classifiers == stored.recipe.classifiers
    assert run.accuracy["map_accuracy"]["classifier"] == "catboost"


def test_a_monitored_successor_continues_its_history():
    stored = get_run_directory("monitored")
    quadrat.ingest(["2023.tif"], "catalog", "flights", "2025-07-01")
    change = read_json(quadrat.run("monitored.yaml", start="2025-01-01", end="2025-12-31"), "change.json")
    assert change["history"][:2] == read_json(stored, "change.json")["history"]
    assert change["transitions"][0]["from"] == "water"
    assert change["hectares"]["changed"] == pytest.approx(CLEARED_HECTARES, rel=0.25)


def test_an_upgrade_does_not_hide_the_last_change():
    stored = get_run_directory("monitored")
    run = quadrat.run("monitored.yaml", start="2024-02-01", end="2025-01-31")
    assert (run.is_new, run.id, get_run_directory("monitored")) == (False, stored.name, stored)


@pytest.mark.parametrize("name", ["selection", "unmapped"])
def test_a_selection_is_reused(name):
    run = quadrat.run("selection.yaml", changes=NO_AUDIT | {"selection.few": {"of": "all", "run": f"out/{name}"}})
    (reused,), (stored,) = (
        read_json(path, "selection.json")["few"].values() for path in (run, get_run_directory(name))
    )
    assert reused["bands"] == stored["bands"]
    assert "on plots that also test them here" in " ".join(reused["notes"])


@parametrize_runs(FITTED_NAMES, ["lda-pixel"])
def test_fitted_features_are_reused(name):
    changes = {f"features.{feature}.fit_from": f"out/{name}" for feature in ("mnf", "pcs", "tex")}
    stored = get_run_directory(name)
    run = quadrat.run("lda-pixel.yaml", changes=changes | NO_AUDIT | {"sources.img.path": "2024.tif", "map": False})
    for path in stored.glob("models/feature-*.npz"):
        np.testing.assert_equal(dict(np.load(Path(run.private_directory, "models", path.name))), dict(np.load(path)))
    assert len(list(stored.glob("models/feature-*.npz"))) == 3


@parametrize_runs(MAPPED_NAMES, ["monitored"])
def test_commands_open_the_run(name):
    stored = get_run_directory(name)
    assert f"{stored.name} (latest)" in invoke_command("runs", f"{name}.yaml")
    invoke_command("change", get_run_directory("lda-pixel"), stored, "--to", "change")
    assert read_json("change/change.json")["hectares"]["unchanged"] > 0
    invoke_command("sample", stored, "--to", "new.csv", "--size", 30, "--show-map")
    points = pd.read_csv("new.csv")
    points.assign(reference=points["mapped"]).to_csv("new.csv", index=False)
    assert "Overall accuracy is 100.0%" in invoke_command("estimate", stored, "new.csv")


def test_the_stored_change_is_reproduced():
    before, after = sorted(Path("out/monitored").glob("20*"))
    invoke_command("change", before, after, "--to", "change")
    expected = read_json(after, "change.json")["hectares"]["changed"]
    assert read_json("change/change.json")["hectares"]["changed"] == pytest.approx(expected, rel=0.1)


def test_stored_check_samples_give_the_stored_estimates():
    expected = read_json("estimate.json")
    labels = gpd.read_file("sample.gpkg")["reference"]
    pd.read_csv("sample.csv").assign(reference=labels).to_csv("sample.csv", index=False)
    for sample in ("sample.gpkg", "sample.csv"):
        invoke_command("estimate", "lda-pixel.yaml", sample, "--to", "estimate.json")
        estimates = read_json("estimate.json")
        assert estimates["confusion"] == expected["confusion"]
        assert estimates["overall_accuracy"]["ci95"] == pytest.approx(expected["overall_accuracy"]["ci95"])


def test_a_stored_review_file_changes_the_training_data():
    run = quadrat.run("lda-pixel.yaml", changes={"reference.review": "review.gpkg"})
    assert {plot["id"] for plot in run.accuracy["left_out"]} == {"plot-00", "plot-23"}
    labels = gpd.read_file(Path(run.private_directory, "review.gpkg")).set_index("id")["label"]
    assert labels[["plot-01", "plot-02"]].tolist() == ["water", "water"]


@parametrize_runs([*MAPPED_NAMES, "unmapped"], [])
def test_view_serves_the_stored_report(name):
    command = [sys.executable, "-m", "quadrat_flows", "view", f"out/{name}", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            report = requests.get(server.stdout.readline().strip(), timeout=30).content
        finally:
            server.terminate()
    assert report == (get_run_directory(name) / "report.html").read_bytes()


def test_settings_are_compared_by_value():
    """A stored recipe that lacks an option, as it does once a release adds one, matches that option's default."""
    stored = get_run_directory("lda-pixel")
    recipe_text = (stored / "recipe.yaml").read_text()
    assert "symmetric: false" in recipe_text
    (stored / "recipe.yaml").write_text(
        "".join(line for line in recipe_text.splitlines(True) if "symmetric" not in line)
    )
    monitor = {"monitor": {"run": stored, "method": "apply"}}
    assert read_json(quadrat.run("lda-pixel.yaml", changes=monitor), "change.json")["caveats"] == []
    with pytest.raises(RecipeError, match="feature tex"):
        quadrat.run("lda-pixel.yaml", changes=monitor | {"features.tex.symmetric": True})


@pytest.mark.parametrize(
    "name",
    [
        "accuracy.json",
        "run.json",
        "maps.json",
        "models/index.json",
        "models/basis.json",
        "../legend.json",
        "../latest.json",
    ],
)
def test_a_newer_format_is_refused(name):
    path = get_run_directory("lda-pixel") / name
    path.write_text(json.dumps(read_json(path) | {"format": 99}))
    with pytest.raises(StoreError, match=rf"{path.name} has format version 99.*upgrade Quadrat"):
        quadrat.run("lda-pixel.yaml", changes={"monitor": {"run": "out/lda-pixel", "method": "apply"}})


def test_a_newer_ingested_item_is_refused():
    (path,) = map(Path, quadrat.ingest(["2023.tif"], "catalog", "flights", "2023-07-01"))
    item = read_json(path)
    item["properties"]["quadrat:format"] += 1
    path.write_text(json.dumps(item))
    with pytest.raises(quadrat.QuadratError, match="has format version 3"):
        quadrat.run("monitored.yaml")


def test_privatize_moves_private_files_and_loses_nothing(format_1_site):
    for name in {*FITTED_NAMES, "auto", "selection"} - {"lda-polygon"}:
        shutil.rmtree(f"out/{name}")
    original = {path.relative_to("out"): path.read_bytes() for path in Path("out").glob("*/*/**/*.*")}
    invoke_command("privatize")
    assert {path: Path("out-private", path).read_bytes() for path in original} == original
    public_content = b"".join(path.read_bytes() for path in Path("out").rglob("*.*"))
    assert [text for text in (b"plot-0", b"plot-23", b"/srv/site", b"plot_marks") if text in public_content] == []
    assert "moved" not in invoke_command("privatize")
    stored = get_run_directory("lda-polygon")
    assert open_run(stored).is_complete
    run = quadrat.run("lda-polygon.yaml", changes={"monitor": {"run": stored, "method": "apply"}})
    assert_reproduces_rasters(run, stored)
