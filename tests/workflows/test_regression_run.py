"""A regression from recipe to published run. The plots' height is 50 times their NIR, plus noise of deviation 1."""

import json
from importlib.resources import files
from pathlib import Path

import geopandas as gpd
import jsonschema
import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

import quadrat
from quadrat.core.errors import RecipeError
from quadrat.recipe.loading import load_recipe
from quadrat_flows.cli import main
from tests.sites import read_map, read_map_band, write_regression_site

FOREST = {"name": "random_forest", "params": {"trees": 8}}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_regression_site(tmp_path_factory.mktemp("regression"), classifiers=[FOREST], validation={"repeats": 6})


@pytest.fixture(scope="module")
def run(recipe):
    return quadrat.run(recipe)


def validate_accuracy(document):
    jsonschema.validate(document, json.loads((files("quadrat.runs") / "accuracy.schema.json").read_text()))


def test_the_better_scenario_has_the_lower_error_and_is_mapped(run):
    accuracy = run.public_accuracy
    validate_accuracy(accuracy)
    red, both = accuracy["results"]
    assert all(both[metric].keys() == {"mean", "sd", "ci95", "values"} for metric in ("rmse", "mae", "bias", "r2"))
    assert 1 < both["rmse"]["mean"] < 2 < red["rmse"]["mean"]
    assert accuracy["map_accuracy"]["scenario"] == "both"
    assert accuracy["verdicts"][0].startswith("both is better than red: RMSE -")


def test_the_map_follows_the_truth_and_its_intervals_cover_new_observations(recipe, run):
    truth, values = 50 * read_map_band(recipe.parent / "image.tif", 2), read_map(run)
    with rasterio.open(Path(run, "interval.tif")) as raster:
        assert raster.descriptions == ("lower", "upper")
        lower, upper = raster.read()
    assert values.dtype == lower.dtype == np.float32
    np.testing.assert_array_equal(np.isnan([values, lower, upper]), [np.isnan(truth)] * 3)
    assert np.sqrt(np.nanmean((values - truth) ** 2)) < 1.2
    observed = truth + np.random.default_rng(2).normal(size=truth.shape)
    assert 0.86 <= ((lower <= observed) & (observed <= upper))[np.isfinite(truth)].mean() <= 0.95
    statistics = run.reader.read_document("maps.json")["maps"][0]["values"]
    expected = np.nanmean(values), np.nanmedian(values)
    assert (statistics["mean"], statistics["percentiles"]["50"]) == pytest.approx(expected, abs=1e-2)


def test_the_item_describes_float_rasters(run):
    item = run.reader.item
    assert item["properties"]["quadrat:rmse"] == run.accuracy["map_accuracy"]["rmse"]["mean"]
    assert item["assets"]["map"]["raster:bands"][0].items() >= {"data_type": "float32", "nodata": "nan"}.items()
    assert len(item["assets"]["interval"]["raster:bands"]) == 2
    assert "classification:classes" not in item["assets"]["map"]


def test_only_the_private_run_has_plots_and_their_exact_predictions(run):
    public = "".join(path.read_text() for path in Path(run).iterdir() if path.suffix in (".json", ".html"))
    review = gpd.read_file(Path(run.private_directory, "review.gpkg")).dropna(subset="predicted")
    assert "Observed against predicted" in public
    assert "site-" not in public
    assert not any(f"{value:.7f}"[:-1] in public for value in review["predicted"])
    assert review["id"][0] in Path(run.private_directory, "report.html").read_text()
    assert sum(count for *_, count in run.public_accuracy["map_accuracy"]["histogram"]["cells"]) == len(review)


@pytest.mark.parametrize(
    "command", ["sample {run} --to sample.gpkg", "estimate {run} sample.gpkg", "change {run} {run}"]
)
def test_commands_that_need_classes_say_so(run, command):
    result = CliRunner().invoke(main, command.format(run=run).split())
    assert result.exit_code != 0
    assert "maps the quantity 'height'" in result.output


@pytest.mark.parametrize(
    ("changes", "subject"),
    [
        ({"classifiers": ["lda"]}, "the classifier lda"),
        ({"classifiers": [{"name": "catboost", "class_weights": "balanced"}]}, "class_weights of catboost"),
        ({"map.majority_filter": 3}, "map.majority_filter"),
        ({"monitor": True}, "monitor"),
        ({"analysis": {}}, "analysis"),
        ({"selection": {"kept": {"of": "both", "metric": "macro_f1"}}}, "selection.kept.metric=macro_f1"),
    ],
)
def test_settings_that_need_classes_say_so(recipe, changes, subject):
    with pytest.raises(RecipeError, match=f"{subject} needs classes, but reference.target=height is a quantity"):
        load_recipe(recipe, changes=changes)


@pytest.mark.integration
def test_predicting_the_same_area_reproduces_the_map_and_claims_no_accuracy(run):
    prediction = quadrat.predict(run)
    for name in ("map", "interval", "applicability"):
        np.testing.assert_array_equal(prediction.open_map(name), run.open_map(name))
    validate_accuracy(prediction.public_accuracy)
    assert prediction.accuracy["map_accuracy"]["rmse"]["mean"] is None
    assert "interval" not in prediction.accuracy["map_accuracy"]
    with pytest.raises(RecipeError, match=r"map\.majority_filter needs classes"):
        quadrat.predict(run, changes={"map.majority_filter": 3})


@pytest.mark.integration
def test_check_and_the_terminal_summary(recipe, run):
    assert "139 of 140 plots can be used" in CliRunner().invoke(main, ["check", str(recipe)]).output
    assert "RMSE (95% interval)" in CliRunner().invoke(main, ["run", str(recipe)]).output


@pytest.mark.integration
def test_scores_of_an_estimator_object_equal_those_of_scikit_learn(recipe):
    accuracy = quadrat.run(recipe, classifiers=[Ridge(1e-3)], changes={"map": False, "name": "ridge"}).accuracy
    samples = quadrat.load_samples(recipe)
    expected = cross_val_score(Ridge(1e-3), samples.X.astype(float), samples.y, cv=samples.splits)
    np.testing.assert_allclose(accuracy["results"][1]["r2"]["values"], expected, atol=1e-5)


@pytest.mark.integration
@pytest.mark.parametrize("method", ["importance", "elimination"])
def test_selection_finds_the_band_that_sets_the_target(recipe, method):
    selection = {
        "kept": {"of": "both", "method": method, "splits": 2, **({"sizes": 1} if method == "elimination" else {})}
    }
    run = quadrat.run(recipe, repeats=2, changes={"selection": selection, "map": False, "name": method})
    evidence = run.reader.selections["kept"]["random_forest"]["evidence"]
    assert (evidence.get("ranking") or evidence["importance"]["band"]["ranking"])[0]["name"] == "img.nir"


@pytest.mark.integration
def test_auto_with_the_default_classifier(tmp_path):
    recipe = write_regression_site(tmp_path, scenarios="auto", map=False, validation={"repeats": 2})
    assert quadrat.run(recipe).accuracy["map_accuracy"]["r2"]["mean"] > 0.8


@pytest.mark.integration
def test_polygons_get_held_out_values_and_intervals(recipe):
    run = quadrat.run(recipe, changes={"unit": "polygon", "name": "polygons", "scenarios": {"both": ["img"]}})
    polygons = gpd.read_file(Path(run.private_directory, "polygons.gpkg"))
    assert len(polygons) == 140
    assert polygons["mapped"].between(polygons["lower"], polygons["upper"]).all()
    review = (
        gpd.read_file(Path(run.private_directory, "review.gpkg")).dropna(subset="predicted").merge(polygons, on="id")
    )
    np.testing.assert_allclose(review["mapped"], review["predicted"], rtol=1e-5)
    np.testing.assert_array_equal(read_map(run)[10::20, 10::20].ravel(), polygons["mapped"])


@pytest.mark.integration
def test_segments_get_values_and_intervals(recipe):
    changes = {"unit": "polygon", "objects": {"segment": "img", "size": 20_000}, "name": "segments"}
    run = quadrat.run(recipe, repeats=2, changes=changes | {"scenarios": {"both": ["img"]}})
    segments = gpd.read_file(Path(run.private_directory, "polygons.gpkg"))
    assert segments["mapped"].between(segments["lower"], segments["upper"]).all()
    assert np.nanmean(read_map(run)) == pytest.approx(np.average(segments["mapped"], weights=segments.area), 1e-4)
    assert run.accuracy["map_accuracy"]["r2"]["mean"] > 0.2
