"""An export overwrites its target, so it must reject targets that hold other user data."""

import numpy as np
import pyogrio
import pytest
import rasterio.shutil
from shapely import box

from quadrat.core.errors import RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.validation_errors import validate_settings
from quadrat.storage.store import open_store
from quadrat.workflows.export import export_layer, export_statistics
from testkit.rasters import write_raster
from testkit.scenes import write_sentinel_scene
from tests.sampling.plots import save_plots


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiles").mkdir()
    for name in ("image.tif", "part.tif", "tiles/a.tif", "strip_1.tif"):
        write_raster(tmp_path / name, np.ones((9, 9), "float32"))
    rasterio.shutil.copy(tmp_path / "part.tif", tmp_path / "virtual.vrt", driver="VRT")
    (tmp_path / "link.tif").symlink_to("image.tif")
    (tmp_path / "centres.csv").write_text("550\n")
    for name in ("plots", "area", "check", "review", "trails"):
        save_plots(tmp_path / f"{name}.gpkg", [box(0, 0, 4, 4)], "a")
    pyogrio.read_dataframe("trails.gpkg").to_file("trails.gpkg", layer="bridges")
    for name in ("item.json", "accuracy.json"):
        open_store("out/run").write_json(name, {})
    sources = {"image": {"path": "image.tif", "wavelengths": "centres.csv"}, "virtual": "virtual.vrt"}
    return {
        "name": "site",
        "area": "area.gpkg|layername=area",
        "sources": sources | {"tiles": "tiles", "strips": "strip_*.tif"},
        "reference": {"path": "plots.gpkg", "review": "review.gpkg"},
        "validation": {"reference": {"path": "check.gpkg"}},
    }


def run_export(recipe, target):
    if target.endswith(".tif"):
        export_layer(validate_settings(Recipe, recipe), next(iter(recipe["sources"])), target, ThreadRunner(1))
    else:
        export_statistics(validate_settings(Recipe, recipe), target, ThreadRunner(1))


def test_no_input_is_replaced(tmp_path, recipe):
    write_sentinel_scene(tmp_path / "scenes", "2020-06-01", name="day")
    recipe["sources"]["s2"] = {"catalog": "scenes"}
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for target, message in {
        "image.tif": "source 'image'",
        "tiles/../link.tif": "source 'image'",
        "part.tif": "source 'virtual'",
        "tiles/new.tif": "source 'tiles'",
        "strip_2.tif": "source 'strips'",
        "scenes/day/red.tif": "source 's2'",
        "centres.csv": "the wavelengths",
        "plots.gpkg": "is the reference",
        "area.gpkg": "the area",
        "check.gpkg": "the validation data",
        "review.gpkg": "a review",
        "trails.gpkg": r"other layers \(bridges\)",
        "out/run/map.tif": "published run",
        "out/run/scenarios/1-a/table.csv": "published run",
    }.items():
        with pytest.raises(RecipeError, match=message):
            run_export(recipe, target)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*") if file.is_file()} == before


@pytest.mark.parametrize("target", ["layer.tif", "out/table.gpkg"])
def test_an_earlier_export_is_replaced(tmp_path, recipe, target):
    run_export(recipe, target)
    first = (tmp_path / target).read_bytes()
    write_raster(tmp_path / "image.tif", np.full((9, 9), 2, "float32"))
    run_export(recipe, target)
    assert (tmp_path / target).read_bytes() != first
