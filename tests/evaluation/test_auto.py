import json

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely

import quadrat
from quadrat.evaluation.auto import expand_auto_scenarios
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.workspace import open_layer_graph
from quadrat.preflight.report import check_recipe
from quadrat.recipe.loading import load_recipe
from quadrat.storage.store import open_store
from quadrat.workflows.export import export_layer, export_statistics
from testkit.rasters import make_grid, write_raster
from tests.features.lidar.clouds import make_forest_points, write_point_cloud
from tests.sites import GRID, TRUE_CLASSES, read_map, write_small_site


def write_auto_site(directory, **changes):
    return write_small_site(directory, **{"features": {}, "scenarios": "auto"} | changes)


def expand_recipe(recipe, baseline=None):
    with open_layer_graph(load_recipe(recipe)) as graph:
        return expand_auto_scenarios(graph, baseline)


def read_selection(run):
    return next(iter(open_store(run.folder).read_json("selection.json")["auto"].values()))


def make_noise(*shape):
    return np.random.default_rng(0).normal(0.3, 0.05, shape).astype(np.float32)


def write_squares(file, side, step):
    corners = [(row, col) for row in range(0, 60, step) for col in range(0, 60, step)]
    boxes = [shapely.box(*GRID.transform * (c, r), *GRID.transform * (c + side, r + side)) for r, c in corners]
    covers = [f"class {index % 2}" for index in range(len(boxes))]
    gpd.GeoDataFrame({"cover": covers}, geometry=boxes, crs=str(GRID.crs)).to_file(file)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quadrat.run(write_auto_site(tmp_path_factory.mktemp("auto"), map={"scenario": "auto"}))


def test_auto_reports_one_scenario_and_selects_context_on_noisy_fields(run):
    (result,) = run.accuracy["results"]
    assert result["scenario"] == "auto"
    assert result["macro_f1"]["mean"] > 0.99
    selected = read_selection(run)["evidence"]["chosen"]
    assert "context" in selected
    assert any(selected in note for note in run.accuracy["notes"])
    assert np.mean(read_map(run) - 1 == TRUE_CLASSES) > 0.85


def test_the_published_recipe_is_the_same_run(run):
    again = quadrat.run(f"{run.private_directory}/recipe.yaml")
    assert (again.folder, again.is_new) == (run.folder, False)


@pytest.mark.integration
def test_stored_adaptive_windows_and_smoothing_reproduce_the_map(run):
    assert "axes" in run.reader.read_fitted_state("auto_img_context_3")
    assert run.accuracy["map_accuracy"]["post_processed"]
    np.testing.assert_array_equal(read_map(quadrat.predict(run)), read_map(run))


def test_proposed_features_can_be_exported(tmp_path):
    recipe = load_recipe(write_auto_site(tmp_path))
    export_layer(recipe, "auto_img_indices", str(tmp_path / "indices.tif"), ThreadRunner())
    export_statistics(recipe, str(tmp_path / "table.csv"), ThreadRunner())
    with rasterio.open(tmp_path / "indices.tif") as file:
        assert file.descriptions == ("NDVI",)
    assert "img.nir.median" in (tmp_path / "table.csv").read_text()


def test_check_accepts_an_auto_recipe(tmp_path):
    assert not check_recipe(load_recipe(write_auto_site(tmp_path)), ThreadRunner()).error_collector.errors


def test_another_selection_chooses_from_all_the_candidates(tmp_path):
    selection = {"few": {"of": "auto", "method": "elimination", "sizes": [2], "splits": 2, "tolerance": 50}}
    run = quadrat.run(write_auto_site(tmp_path, selection=selection, map=False), repeats=2)
    assert [result["scenario"] for result in run.accuracy["results"]] == ["auto", "few"]
    assert run.accuracy["results"][1]["bands"] == 2


def test_polygons_get_no_windows(tmp_path):
    run = quadrat.run(write_auto_site(tmp_path, unit="polygon", map=False))
    assert [entry["name"] for entry in read_selection(run)["evidence"]["scenarios"]] == ["auto: bands", "auto: spectra"]


@pytest.mark.parametrize(
    ("side", "step", "windows", "is_adaptive"),
    [(2, 20, [3, 9], True), (2, 10, [3, 5], True), (2, 7, [3], True), (2, 4, [3], False), (3, 3, [], None)],
)
def test_window_sizes_are_limited_by_the_spatial_buffer(tmp_path, side, step, windows, is_adaptive):
    recipe = write_auto_site(tmp_path)
    write_squares(tmp_path / "plots.gpkg", side, step)
    proposed = [
        (*entry.window, entry.adaptive) for entry in expand_recipe(recipe).features.values() if entry.op == "focal"
    ]
    assert proposed == [(window, is_adaptive) for window in windows]


@pytest.mark.parametrize(
    ("side", "step", "expected"),
    [(4, 7, "auto: bands"), (3, 6, "auto: bands"), (4, 6, "auto: spectra, context to 3 px")],
)
def test_the_default_candidate_is_the_plain_bands_below_100_plots_or_1000_pixels(tmp_path, side, step, expected):
    recipe = write_auto_site(tmp_path)
    write_squares(tmp_path / "plots.gpkg", side, step)
    assert expand_recipe(recipe).selection["auto"].of[0] == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, (5, True)), ({"map": {"majority_filter": 3}}, (0, False)), ({"unit": "polygon"}, (0, False))],
)
def test_pixel_maps_are_smoothed_unless_the_recipe_sets_smoothing(tmp_path, changes, expected):
    settings = expand_recipe(write_auto_site(tmp_path, **changes)).map
    assert (settings.probability_smoothing, settings.preserve_edges) == expected


def test_a_baselines_expansion_is_kept_while_it_suits_the_sources(tmp_path):
    recipe = write_auto_site(tmp_path)
    baseline = expand_recipe(recipe)
    write_squares(tmp_path / "plots.gpkg", 3, 3)
    assert expand_recipe(recipe, baseline) == baseline != expand_recipe(recipe)
    with rasterio.open(tmp_path / "image.tif", "r+") as file:
        file.write(np.full((30, 30), np.nan, np.float32), 1, window=((100, 130), (100, 130)))
    assert expand_recipe(recipe, baseline).scenarios == {"auto: bands": ("img",)}


def test_bands_at_the_grids_resolution_get_context_beside_coarser_ones(tmp_path):
    recipe = write_auto_site(tmp_path, sources={"img": {"path": ["scene_B04.tif", "scene_B08.tif", "scene_B11.tif"]}})
    write_raster(tmp_path / "scene_B04.tif", make_noise(*GRID.shape))
    write_raster(tmp_path / "scene_B08.tif", make_noise(*GRID.shape)[::-1])
    write_raster(tmp_path / "scene_B11.tif", make_noise(100, 140), make_grid(100, 140, 20))
    context = expand_recipe(recipe).features["auto_img_context_3"]
    assert context.of == context.guide == ("img.B04", "img.B08")


def test_features_depend_on_the_source_type(tmp_path):
    sources = {name: f"{name}.tif" for name in ("image", "cube", "coarse", "dtm")}
    user_features = {"ratio": {"op": "expression", "formulas": "image.nir / image.red"}}
    recipe = write_auto_site(tmp_path, sources=sources, features=user_features)
    write_raster(tmp_path / "cube.tif", make_noise(45, *GRID.shape))
    write_raster(tmp_path / "coarse.tif", make_noise(3, 100, 140), make_grid(100, 140, 20))
    write_raster(tmp_path / "dtm.tif", 100 * make_noise(100, 140), make_grid(100, 140, 20))
    recipe = expand_recipe(recipe)
    plain, bands, *_, largest = recipe.scenarios.values()
    assert (plain, bands) == (("image", "auto_cube_mnf", "coarse", "dtm"), tuple(sources))
    assert set(largest) == {
        *("image", "auto_image_indices", "auto_image_mnf", "auto_cube_mnf", "coarse", "auto_coarse_mnf"),
        *("dtm", "auto_dtm_terrain", "ratio"),
        *(f"auto_{source}_context_{window}" for source in ("image", "cube") for window in (3, 5, 15)),
    }
    assert recipe.sources["dtm"].resampling == "bilinear"


def test_point_cloud_without_rasters_gets_lidar_features(tmp_path):
    write_point_cloud(tmp_path / "als.las", make_forest_points())
    (tmp_path / "recipe.yaml").write_text(json.dumps({"name": "a", "sources": {"als": "als.las"}, "scenarios": "auto"}))
    assert list(expand_recipe(tmp_path / "recipe.yaml").scenarios.values()) == [("auto_als_lidar",)]


def test_a_gap_in_one_band_leaves_no_hole_in_the_map(tmp_path):
    recipe = write_auto_site(tmp_path)
    with rasterio.open(tmp_path / "image.tif", "r+") as file:
        file.write(np.full((30, 30), np.nan, np.float32), 1, window=((100, 130), (100, 130)))
    assert read_map(quadrat.run(recipe, repeats=2))[100:130, 100:130].all()


def test_context_is_not_selected_when_it_is_noise(tmp_path):
    """Each plot is one pixel that shows its class faintly. Around it lies only noise, in many bands."""
    recipe, values = write_auto_site(tmp_path, map=False), make_noise(12, *GRID.shape)
    centres = [(row, col) for row in range(10, 200, 18) for col in range(10, 280, 18)]
    covers = np.random.default_rng(1).integers(0, 2, len(centres))
    values[0, *np.transpose(centres)] += 0.12 * covers
    write_raster(tmp_path / "image.tif", values)
    points = [shapely.Point(GRID.transform * (col + 0.5, row + 0.5)) for row, col in centres]
    gpd.GeoDataFrame({"cover": covers}, geometry=points, crs=str(GRID.crs)).to_file(tmp_path / "plots.gpkg")
    assert "context" not in read_selection(quadrat.run(recipe))["evidence"]["chosen"]
