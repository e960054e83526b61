import shutil
from pathlib import Path

import numpy as np
import pytest

import quadrat
from quadrat.graph.scenarios import get_scenario_references
from quadrat.graph.workspace import open_layer_graph
from quadrat.recipe.loading import load_recipe
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, write_raster
from tests.features.lidar.clouds import make_forest_points, write_point_cloud
from tests.sites import read_map

EXAMPLES = Path(__file__).parents[2] / "examples"
GRID = make_grid(24, 24, resolution=1, corner=(500_000, 5_800_024))


def write_noise(file, bands, low=500, high=4000):
    file.parent.mkdir(exist_ok=True)
    write_raster(file, np.random.default_rng(list(file.name.encode())).integers(low, high, (bands, 24, 24), "u2"), GRID)


def count_scenario_bands(directory, study, changes=None):
    """Return the band count of each scenario, with the example's recipe copied to `directory`."""
    with open_layer_graph(load_recipe(shutil.copy(EXAMPLES / f"{study}.yaml", directory), changes)) as graph:
        return [
            sum(len(graph.get_layer(name).bands) for name in names) for names in get_scenario_references(graph).values()
        ]


@pytest.mark.parametrize("file", sorted(EXAMPLES.rglob("*.yaml")), ids=lambda file: str(file.relative_to(EXAMPLES)))
def test_every_recipe_loads(file):
    assert load_recipe(file).name == file.stem + ("-twin" if file.parent.name == "twins" else "")


def test_the_wetland_stacks_have_the_papers_sizes_given_93_lidar_metrics(tmp_path):
    wavelengths = range(405, 2350, 15)
    write_noise(tmp_path / "hyperspectral" / "strip.tif", len(wavelengths))
    (tmp_path / "wavelengths.csv").write_text("\n".join(["wavelength", *map(str, wavelengths)]))
    (tmp_path / "lidar").mkdir()
    write_point_cloud(tmp_path / "lidar" / "tile.laz", make_forest_points(24, 24))
    extra_metrics = [f"zq{percent}" for percent in range(5, 100, 10)]
    changes = {"area": None, "features.alsf.metrics": ["wetland", *extra_metrics]}
    assert count_scenario_bands(tmp_path, "wetland", changes) == [37, 111, 139, 246]
    assert count_scenario_bands(tmp_path, "wetland-importance", changes) == [139 + 1112]
    assert count_scenario_bands(tmp_path, "wetland", {"area": None}) == [37, 111, 129, 236]


def test_the_chestnut_stacks_have_the_papers_sizes(tmp_path):
    write_noise(tmp_path / "worldview2-march.tif", 8)
    write_noise(tmp_path / "worldview3-may.tif", 8)
    assert count_scenario_bands(tmp_path, "chestnut") == [8, 8, 16, 38, 38, 46]


def test_the_tree_nursery_stacks_have_the_papers_sizes(tmp_path):
    for name in ("rgb-summer", "cir-summer", "rgb-autumn"):
        write_noise(tmp_path / f"{name}.tif", 3, 1, 255)
    assert count_scenario_bands(tmp_path, "tree-nursery") == [4, 7, 20, 9, 10, 7 + 24 * 8]


SMALL_AREA = {"west": 541950, "south": 4136750, "east": 542250, "north": 4137000, "crs": "EPSG:32617"}
FAST_OVERRIDES = {
    "chestnut": {},
    "corine": {"validation.folds": 3, "analysis.representativeness.repeats": 1},
    "tree-nursery": {"area": SMALL_AREA, "features.search.window": [3, 9, 21], "validation.max_pixels": 20_000},
    "wetland": {"area": SMALL_AREA},
    "wetland-importance": {"area": SMALL_AREA, "selection.influential.splits": 2, "selection.influential.at_least": 1},
}
SMALL_FOREST = {"name": "random_forest", "params": {"trees": 5}}


@pytest.mark.integration
@pytest.mark.parametrize("study", FAST_OVERRIDES)
def test_each_twin_runs_on_the_development_data(study, data, tmp_path):
    overrides = {
        "classifiers": [SMALL_FOREST],
        "validation.max_pixels": 1500,
        "validation.audit": False,
    } | FAST_OVERRIDES[study]
    recipe = load_recipe(EXAMPLES / "twins" / f"{study}.yaml", overrides, repeats=2, output=tmp_path / "out")
    run = quadrat.run(recipe)
    files = open_store(run.folder)
    assert [result["scenario"] for result in run.accuracy["results"]] == [*recipe.scenarios, *recipe.selection]
    chance = 1 / len(run.accuracy["classes"])
    assert max(result["overall_accuracy"]["mean"] for result in run.accuracy["results"]) > chance
    if recipe.selection:
        assert files.read_json("selection.json").keys() == recipe.selection.keys()
    if recipe.analysis:
        assert files.read_json("statistics.json").keys() >= {"scores", "separability", "representativeness"}
    if recipe.map:
        assert len(np.unique(read_map(run))) > 2
