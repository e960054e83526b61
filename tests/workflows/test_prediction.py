"""A prediction maps new imagery with a stored run's models, without its plots or its imagery."""

import json
import re
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import rasterio
from click.testing import CliRunner

import quadrat
from quadrat.core.errors import RecipeError, StoreError
from quadrat_flows.cli import main
from testkit.rasters import make_grid, write_raster
from tests.sites import GRID, TRUE_CLASSES, get_modification_times, read_map, write_small_site

RASTERS = ("map.tif", "agreement.tif", "applicability.tif")
OTHER_GRID = make_grid(80, 120, corner=(700_000, 5_000_000))


def read_image(path):
    with rasterio.open(path) as raster:
        return raster.read()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run with fitted features, smoothing and tied votes. Its plots and its unused first source are deleted."""
    directory = tmp_path_factory.mktemp("site")
    recipe = write_small_site(
        directory,
        sources={"unused": "unused.tif", "img": "image.tif"},
        features={"axes": {"op": "pca", "of": "img", "components": 2}},
        scenarios={"noise": ["unused"], "rotated": ["axes"]},
        validation={"repeats": 2, "audit": False},
        map={"majority_filter": 3},
    )
    noise = np.random.default_rng(0).random((1, 160, 240), np.float32)
    write_raster(directory / "unused.tif", noise, GRID[40:, 40:], ["noise"])
    run = quadrat.run(recipe, workers=1)
    for name in ("plots.gpkg", "unused.tif", "recipe.yaml"):
        (directory / name).unlink()
    shutil.rmtree(directory / ".quadrat")
    return run


@pytest.fixture(scope="module")
def image(trained):
    return read_image(Path(trained).parents[2] / "image.tif")


@pytest.fixture(scope="module")
def elsewhere(trained, image, tmp_path_factory):
    """The prediction of a part of the image that was moved 200 km, and the command's output."""
    path = tmp_path_factory.mktemp("elsewhere") / "other.tif"
    # The bands are in another order, and this part's own principal axes would differ from the run's.
    write_raster(path, image[::-1, 80:160, 120:240], OTHER_GRID, ["nir", "red"])
    changes = ["--set", f"sources.img.path={path}", "--set", "sources.img.bands=[red, nir]"]
    result = CliRunner().invoke(main, ["predict", trained.folder, *changes, "--workers", "1"])
    assert result.exit_code == 0, result.output
    return Path(result.stdout.splitlines()[-1]), result.stdout


def test_the_own_area_is_reproduced_exactly_and_only_once(trained):
    prediction = quadrat.predict(trained, workers=1)
    assert (read_map(trained, "agreement.tif") == 50).any()
    for name in RASTERS:
        np.testing.assert_array_equal(read_map(prediction, name), read_map(trained, name), name)
    assert prediction.reader.grid == trained.reader.grid
    assert prediction.accuracy["drift"]["warning"] is None
    assert {band["shift"] for band in prediction.accuracy["drift"]["bands"].values()} == {0}

    repeated = quadrat.predict(trained.private_directory, workers=1)
    assert (prediction.is_new, repeated.is_new, repeated.folder) == (True, False, prediction.folder)


def test_equal_pixels_get_equal_classes_in_another_area(trained, elsewhere):
    predicted = read_map(elsewhere[0])
    np.testing.assert_array_equal(predicted[1:-1, 1:-1], read_map(trained)[41:119, 81:199])
    assert (predicted == TRUE_CLASSES[80:160, 120:240] + 1).mean() > 0.95


def test_no_accuracy_is_claimed(trained, elsewhere):
    directory, output = elsewhere
    accuracy = json.loads((directory / "accuracy.json").read_text())
    jsonschema.validate(accuracy, json.loads((files("quadrat.runs") / "accuracy.schema.json").read_text()))
    assert accuracy["results"] == accuracy["comparisons"] == accuracy["left_out"] == []
    assert accuracy["map_accuracy"]["measured_in"] == trained.id
    assert not re.search(r'"(mean|macro_f1|overall_accuracy)": \d', json.dumps(accuracy))
    properties = json.loads((directory / "item.json").read_text())["properties"]
    assert properties["quadrat:macro_f1"] is properties["quadrat:overall_accuracy"] is None
    for text in (output, (directory / "report.html").read_text().partition("<main>")[2].partition("</main>")[0]):
        assert "was not measured" in text
        assert not re.search("(?i)macro f1|overall accuracy|we estimate", text)


def test_the_public_copy_has_no_models_imagery_or_paths(trained, elsewhere):
    directory = elsewhere[0]
    documents = {"item.json", "accuracy.json", "maps.json", "run.json", "report.html", "preview.png"}
    assert {path.name for path in directory.iterdir() if path.suffix != ".xml"} == {*RASTERS, *documents}
    for name in documents:
        assert not re.search(rb"other\.tif|pytest-|out-private", (directory / name).read_bytes()), name
    assert Path(trained.private_directory).with_name(directory.name).joinpath("imagery.tif").exists()


def test_latest_does_not_move_and_a_sample_can_be_drawn(trained, elsewhere, tmp_path):
    for directory in (trained.folder, trained.private_directory):
        assert json.loads(Path(directory).with_name("latest.json").read_text())["run"] == trained.id
    assert f"{elsewhere[0].name} (prediction)" in CliRunner().invoke(main, ["runs", str(elsewhere[0].parent)]).stdout
    result = CliRunner().invoke(main, ["sample", str(elsewhere[0]), "--to", str(tmp_path / "points.gpkg")])
    assert result.exit_code == 0, result.output


def test_other_units_are_reported_as_drift_and_as_not_applicable(trained, image, tmp_path):
    write_raster(tmp_path / "scaled.tif", image[:, 40:100, 40:100] * 10_000, GRID[40:100, 40:100], ["red", "nir"])
    changes = {"sources.img.path": tmp_path / "scaled.tif"}
    prediction = quadrat.predict(trained, changes=changes, output=tmp_path / "maps", workers=1)
    assert "drifted in 2 of the 2 bands" in prediction.accuracy["notes"][-1]
    assert not read_map(prediction, "applicability.tif").any()
    assert prediction.accuracy["classes"] == trained.accuracy["classes"]
    assert Path(prediction.private_directory).parents[1] == tmp_path / "maps-private"
    assert not list(tmp_path.rglob("latest.json"))


@pytest.mark.parametrize(
    ("names", "grid", "changes", "message"),
    [
        (["red", "green"], GRID, {}, "nir"),
        (["red", "nir"], GRID.zoom_out(2), {}, "pixel size of the source 'img' is 20 m.* trained on 10 m"),
        (["red", "nir"], OTHER_GRID, {"area": [15.0, 52.0, 15.01, 52.01]}, "do not intersect the area"),
        (["red", "nir"], GRID, {"changes": {"grid.resolution": 20}}, "pixel size of the grid"),
        (["red", "nir"], GRID, {"changes": {"features.axes.components": 1}}, "feature axes"),
        (["red", "nir"], GRID, {"changes": {"map.scenario": "noise"}}, "scenario 'rotated'"),
        (["red", "nir"], GRID, {"changes": {"map.method": "refit"}}, "map.method cannot be set"),
        (["red", "nir"], GRID, {"changes": {"reference.path": "new.gpkg"}}, "reference.path cannot be set"),
    ],
)
def test_unsuitable_input_is_refused_before_any_work(trained, tmp_path, names, grid, changes, message):
    write_raster(tmp_path / "new.tif", np.random.default_rng(0).random((2, *grid.shape), np.float32), grid, names)
    arguments = changes | {"changes": {"sources.img.path": tmp_path / "new.tif"} | changes.get("changes", {})}
    with pytest.raises(quadrat.QuadratError, match=message):
        quadrat.predict(trained, output=tmp_path / "out", workers=1, **arguments)
    assert [name for name in get_modification_times(tmp_path) if not name.endswith((".tif", ".json"))] == []


def test_a_public_directory_alone_has_no_models(trained, tmp_path):
    shutil.copytree(Path(trained).parents[1], tmp_path / "out")
    with pytest.raises(StoreError, match="private directory was not found"):
        quadrat.predict(tmp_path / "out/site")


@pytest.mark.integration
def test_unnamed_bands_must_match_in_number_and_a_prediction_is_no_baseline(tmp_path):
    recipe = write_small_site(tmp_path, features={}, scenarios=None, validation={"repeats": 2, "audit": False})
    values = read_image(tmp_path / "image.tif")
    write_raster(tmp_path / "image.tif", values, GRID)
    run = quadrat.run(recipe, workers=1)
    write_raster(tmp_path / "three.tif", values[[1, 0, 1]], GRID)
    with pytest.raises(RecipeError, match="has 3 unnamed bands, but the models were trained on 2"):
        quadrat.predict(run, changes={"sources.img.path": tmp_path / "three.tif"})

    write_raster(tmp_path / "image.tif", values * np.float32(1.01), GRID)
    quadrat.predict(run, workers=1)
    monitored = quadrat.run(recipe, workers=1, changes={"monitor.method": "apply"})
    assert monitored.is_new
    assert monitored.reader.read_document("change.json")["before"]["run"] == run.id
