import json
from importlib.resources import files
from pathlib import Path

import geopandas as gpd
import jsonschema
import numpy as np
import pystac
import pytest
import rasterio
from rio_cogeo.cogeo import cog_validate

import quadrat
from quadrat.core.errors import RecipeError, ReferenceDataError
from quadrat.graph.scenarios import compute_max_support_radius, get_scenario_layers
from quadrat.graph.workspace import open_layer_graph
from quadrat.inference.voting import EnsemblePredictor
from quadrat.raster import layer
from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.recipe.loading import load_recipe
from quadrat.storage.store import open_store
from quadrat.workflows import train
from testkit.rasters import make_grid
from tests.sites import GRID, LABELS, TRUE_CLASSES, assert_latest_is_complete, read_map, write_plots, write_small_site

EVERY_OPTION = {
    "also": "every",
    "probabilities": True,
    "probability_smoothing": 3,
    "majority_filter": 3,
    "minimum_mapping_unit": 500,
    "patches": True,
    "web_mercator": True,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quadrat.run(write_small_site(tmp_path_factory.mktemp("site")))


def test_map_matches_the_true_classes_and_gaps_are_nodata(run):
    classes, agreement = read_map(run), read_map(run, "agreement.tif")
    assert [entry["label"] for entry in run.accuracy["classes"]] == list(LABELS)
    assert np.mean(classes == TRUE_CLASSES + 1) > 0.9
    assert (classes == 0).sum() == 54
    assert not classes[:6, :9].any()
    assert set(np.unique(agreement[classes > 0])) <= {50, 75, 100}
    assert (agreement[classes == 0] == 255).all()
    with rasterio.open(Path(run, "map.tif")) as raster:
        assert (raster.transform, raster.crs.to_epsg(), raster.nodata) == (GRID.transform, 32633, 0)


def test_the_run_is_in_the_catalogue_and_follows_its_schema(run):
    schema = json.loads(files("quadrat.runs").joinpath("accuracy.schema.json").read_text())
    jsonschema.validate(run.accuracy, schema)
    assert assert_latest_is_complete(Path(run).parent).uri == run.folder
    (item,) = pystac.Catalog.from_file(Path(run).parents[1] / "catalog.json").get_items(recursive=True)
    assert item.assets["map"].get_absolute_href() == str(Path(run, "map.tif"))


def test_stored_models_load_without_pickle(run):
    models = open_store(run.private_directory).get_child("models")
    arrays = [models.read_arrays(name) for name in models.list_names() if name.endswith(".npz")]
    assert len(arrays) >= 4
    assert all(array.dtype != object for model in arrays for array in model.values())


def test_overviews_contain_only_valid_class_codes(tmp_path):
    grid = make_grid(1100, 1100)
    codes = np.random.default_rng(0).choice(np.uint8([1, 200]), (1, *grid.shape))
    palette = {1: (0, 0, 0, 255), 200: (255, 255, 255, 255)}
    file = tmp_path / "map.tif"
    write_cog(
        file, grid, [layer.Band("class")], [(Window.from_grid(grid), codes)], dtype="uint8", nodata=0, palette=palette
    )
    assert cog_validate(file, strict=True, quiet=True) == (True, [], [])
    for level in (0, 1):
        with rasterio.open(file, overview_level=level) as overview:
            assert set(np.unique(overview.read())) == {1, 200}


def test_any_tile_size_and_worker_count_give_identical_files(tmp_path, monkeypatch):
    recipe = write_small_site(tmp_path, map=EVERY_OPTION, validation={"repeats": 4})

    def read_published_files(workers):
        directory = Path(quadrat.run(recipe, workers=workers).private_directory).rename(tmp_path / f"run-{workers}")
        for child in ("out", "out-private", ".quadrat"):
            (tmp_path / child).rename(tmp_path / f"{child}-{workers}")
        return {
            name: (directory / name).read_bytes() for name in open_store(directory).list_names() if name != "item.json"
        }

    first = read_published_files(1)
    monkeypatch.setattr(layer, "TILE_SIZES", (48,))
    second = read_published_files(3)
    assert {"map-3857.tif", "patches.gpkg", "probabilities.tif", "applicability.tif"} < set(first)
    assert [name for name in first | second if first.get(name) != second.get(name)] == []
    for name in (name for name in first if name.endswith(".tif")):
        assert cog_validate(tmp_path / "run-1" / name, strict=True, quiet=True) == (True, [], []), name


def test_a_sampled_pixel_equals_that_pixel_in_the_maps_features(tmp_path, monkeypatch):
    predicted_values, sampled = [], []
    predict, build_bundles = EnsemblePredictor.predict, train.build_bundles
    monkeypatch.setattr(
        EnsemblePredictor,
        "predict",
        lambda self, values: predicted_values.append(values.copy()) or predict(self, values),
    )
    monkeypatch.setattr(
        train, "build_bundles", lambda *arguments: sampled.append(arguments[1]) or build_bundles(*arguments)
    )
    quadrat.run(write_small_site(tmp_path, grid={"crs": "EPSG:3035"}, map={"scenario": "textured"}))
    mapped = {pixel.tobytes() for pixel in np.concatenate(predicted_values, axis=1).T}
    assert sampled[0].values.shape[0] == 4
    assert all(pixel.tobytes() in mapped for pixel in sampled[0].values.T)


def test_class_code_and_color_are_stable_when_other_classes_change(tmp_path):
    recipe = write_small_site(tmp_path, scenarios=None, features={})
    before = {entry["label"]: entry for entry in quadrat.run(recipe).accuracy["classes"]}
    write_plots(tmp_path / "plots.gpkg", ("forest", "alder", "water"))
    run = quadrat.run(recipe)
    after = {entry["label"]: entry for entry in run.accuracy["classes"]}
    assert (after["forest"], after["water"], after["alder"]["code"]) == (before["forest"], before["water"], 4)
    assert np.mean(read_map(run) == np.uint8([1, 4, 3])[TRUE_CLASSES]) > 0.75


def test_the_polygon_unit_maps_the_classified_polygons(tmp_path):
    run = quadrat.run(
        write_small_site(
            tmp_path, unit="polygon", statistics=["mean"], scenarios={"raw": ["img"]}, validation={"repeats": 4}
        )
    )
    polygons, classes = gpd.read_file(Path(run.private_directory, "polygons.gpkg")), read_map(run)
    assert run.accuracy["results"][0]["bands"] == 2
    assert (polygons["mapped"] == polygons["label"]).all()
    assert (classes > 0).sum() == pytest.approx(polygons.area.sum() / 100, rel=0.1)
    assert (classes == TRUE_CLASSES + 1)[classes > 0].all()


def test_subpixel_polygons_are_mapped_and_have_a_support_radius(tmp_path):
    recipe = write_small_site(tmp_path, unit="polygon", statistics=["mean"])
    plots = gpd.read_file(tmp_path / "plots.gpkg")
    plots.set_geometry(plots.centroid.buffer(4)).to_file(tmp_path / "plots.gpkg")
    assert (read_map(quadrat.run(recipe)) > 0).sum() == 4 * len(plots)
    with open_layer_graph(load_recipe(recipe, {"grid.resolution": 1})) as graph:
        assert compute_max_support_radius(get_scenario_layers(graph), graph.grid) == 35


def test_refit_does_not_train_on_the_validation_file(tmp_path):
    settings = {"validation": {"reference": {"path": "check.gpkg", "label": "cover"}}, "map": {"method": "refit"}}
    recipe = write_small_site(tmp_path, **settings)
    plots = gpd.read_file(tmp_path / "plots.gpkg")
    checks = (plots.index % 2 == 0) | (plots["cover"] == "water")
    plots[checks].to_file(tmp_path / "check.gpkg")
    plots[~checks].to_file(tmp_path / "plots.gpkg")
    assert set(np.unique(read_map(quadrat.run(recipe)))) == {0, 1, 2}


def test_area_and_mask_limit_both_the_samples_and_the_map(tmp_path):
    area = gpd.GeoSeries([GRID.extent.geom.centroid.buffer(950)], crs=str(GRID.crs))
    area.to_crs(4326).to_file(tmp_path / "park.geojson")
    run = quadrat.run(write_small_site(tmp_path, area="park.geojson", mask="img.nir > 0.1"))
    classes = read_map(run)
    assert classes.shape == pytest.approx((190, 190), abs=2)
    assert 0.97 < (classes > 0).sum() / (np.pi * 95**2) < 0.999
    assert len(run.accuracy["left_out"]) >= 12


def test_upsampled_source_has_the_support_radius_of_its_native_pixel(tmp_path):
    recipe = load_recipe(write_small_site(tmp_path, grid={"resolution": 2}))
    with open_layer_graph(recipe) as graph:
        # Training and test pixels are over twice the support radius apart, and a source pixel spans five.
        assert graph.get_layer("img").support_radius == 2


def test_without_a_map_only_the_accuracy_is_published(tmp_path):
    run = quadrat.run(write_small_site(tmp_path, map=False))
    assert not (Path(run).parent / "latest.json").exists()
    assert not Path(run, "map.tif").exists()
    assert len(run.accuracy["comparisons"]) > 0


def test_the_published_recipe_runs_as_the_same_run(run):
    assert load_recipe(Path(run.private_directory, "recipe.yaml")).name == "site"
    rerun = quadrat.run(Path(run.private_directory, "recipe.yaml"))
    assert (rerun.folder, rerun.is_new) == (run.folder, False)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"scenarios": {"a": ["img.blue"]}}, RecipeError, "'img' has no band 'blue'"),
        ({"reference": {"path": "plots.gpkg", "label": "kind"}}, ReferenceDataError, "kind"),
        ({"reference": None}, RecipeError, "needs field data"),
        ({"cache": "out/cache"}, RecipeError, "inside the output"),
        ({"grid": {"resolution": 0.001}}, quadrat.QuadratError, "over the limit"),
        ({"grid": {"crs": "EPSG:4326", "resolution": 10}}, RecipeError, "would be in degrees"),
        ({"area": {"west": 1, "south": 1, "east": 1.01, "north": 1.01}}, quadrat.QuadratError, "area"),
    ],
)
def test_invalid_recipe_publishes_nothing(tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        quadrat.run(write_small_site(tmp_path, **changes))
    assert not (tmp_path / "out").exists()
