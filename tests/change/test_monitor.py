import json
import pickle
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from click.testing import CliRunner

import quadrat
from quadrat.change.baseline import rank_baseline_candidates
from quadrat.change.drift import describe_drift
from quadrat.core.errors import RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.recipe.dates import Period
from quadrat.recipe.loading import load_recipe
from quadrat.workflows.run import run_study
from quadrat_flows.cli import main
from testkit.rasters import make_grid
from tests.change.sites import (
    CLASSES_AFTER_FELLING,
    FELLED_MASK,
    SPECTRA,
    read_change_summary,
    write_annual_image,
    write_monitored_site,
)
from tests.sites import GRID, TRUE_CLASSES, read_map, write_plots

integration = pytest.mark.integration


@pytest.fixture(scope="module")
def annual_runs(tmp_path_factory):
    """Three years in one file that is replaced. The clearing comes in the second."""
    directory = tmp_path_factory.mktemp("years")
    recipe = write_monitored_site(directory, monitor=None, schedule={"cron": "0 6 * * MON"})
    runs = []
    for seed, (cover, brightness) in enumerate(
        [(TRUE_CLASSES, 1), (CLASSES_AFTER_FELLING, 1.3), (CLASSES_AFTER_FELLING, 1.3)]
    ):
        write_annual_image(directory, cover, seed, brightness)
        runs.append(quadrat.run(recipe))
        rerun = quadrat.run(recipe)
        assert (runs[-1].is_new, rerun.is_new, rerun.id) == (True, False, runs[-1].id)
    return runs


def run_later_year(annual_runs, directory, method="retrain", grid=GRID, **changes):
    recipe = write_monitored_site(directory, monitor={"run": annual_runs[0].folder, "method": method}, **changes)
    write_annual_image(directory, CLASSES_AFTER_FELLING, 5, grid=grid)
    return quadrat.run(recipe)


def invoke_change(*arguments):
    return CliRunner().invoke(main, ["change", *map(str, arguments)])


def test_first_run_has_no_change_report(annual_runs):
    assert not Path(annual_runs[0], "change.json").exists()


def test_clearing_is_detected_and_other_pixels_are_unchanged(annual_runs):
    status, change = read_map(annual_runs[1], "change.tif"), read_change_summary(annual_runs[1])
    assert (status[FELLED_MASK] == 2).mean() > 0.95
    assert (status[~FELLED_MASK] == 1).mean() > 0.999
    assert change["hectares"]["changed"] == pytest.approx((status == 2).sum() / 100, rel=1e-3)
    assert [change["transitions"][0][side] for side in ("from", "to")] == ["forest", "meadow"]
    assert [change[side]["run"] for side in ("before", "after")] == [annual_runs[0].id, annual_runs[1].id]
    assert pd.read_csv(Path(annual_runs[1], "transitions.csv"))["hectares"].sum() == pytest.approx(16, abs=0.5)
    assert change["verdict"] in annual_runs[1].accuracy["verdicts"]
    assert change["caveats"] == []
    with rasterio.open(Path(annual_runs[1], "change.tif")) as raster:
        assert (raster.nodata, raster.colormap(1)[2]) == (0, (194, 50, 31, 255))


def test_drift_is_reported_only_when_the_imagery_shifted(annual_runs):
    assert "drifted" in read_change_summary(annual_runs[1])["drift"]["warning"]
    assert read_change_summary(annual_runs[1])["drift"]["warning"] in annual_runs[1].accuracy["notes"]
    assert read_change_summary(annual_runs[2])["drift"]["warning"] is None


def test_drift_warning_has_no_scientific_notation():
    drift = describe_drift({"s2.nir": [2800, 3190.2, 3500]}, {"s2.nir": [0, 12_345.6, 0]}, [], "")
    assert "went from 3,190 to 12,350." in drift["warning"]


def test_plot_in_the_clearing_stays_excluded_in_later_years(annual_runs):
    assert [[plot["label"] for plot in run.accuracy["left_out"]] for run in annual_runs] == [[], ["forest"], ["forest"]]
    assert read_change_summary(annual_runs[2])["hectares"]["changed"] < 0.1
    forest = [entry["hectares"]["forest"] for entry in read_change_summary(annual_runs[2])["history"]]
    assert np.diff(forest) == pytest.approx([-16, 0], abs=0.5)


def test_two_runs_are_compared_on_the_command_line(annual_runs, tmp_path):
    result = invoke_change(annual_runs[0], annual_runs[2], "--to", tmp_path / "change")
    assert result.stdout.splitlines()[-1] == str(tmp_path / "change")
    assert (read_map(tmp_path / "change", "change.tif")[FELLED_MASK] == 2).mean() > 0.95
    rejected = invoke_change(annual_runs[0], annual_runs[2], "--to", annual_runs[2])
    assert rejected.exit_code == 2
    assert "never changes" in rejected.stderr


def test_the_baseline_is_the_newest_map_that_ends_before_the_period():
    published = [("june", "06-30"), ("august", "08-31"), ("june again", "06-30"), ("backfill", "05-31")]
    runs = [
        SimpleNamespace(
            id=name, period=f"2024-01-01/2024-{end}", has_map=True, created="", predicted_from=None, target=None
        )
        for name, end in published
    ]
    ends = [date(2024, 5, 31), date(2024, 6, 30), date(2024, 7, 31), date(2024, 9, 30)]
    newest = [[run.id for run in rank_baseline_candidates(runs, Period(date(2024, 1, 1), end))[:1]] for end in ends]
    assert newest == [[], ["backfill"], ["june again"], ["august"]]


def test_new_labels_are_not_land_cover_change(annual_runs, tmp_path):
    recipe = write_monitored_site(tmp_path, monitor={"run": annual_runs[0].folder})
    write_plots(tmp_path / "plots.gpkg", ("meadow", "forest", "water"))
    run = quadrat.run(recipe)
    change = read_change_summary(run)
    assert change["hectares"]["changed"] == 0
    assert change["hectares"]["uncertain"] > 300
    assert "reference plots or their labels" in change["verdict"]


def test_applied_models_have_unmeasured_accuracy(annual_runs, tmp_path):
    run = run_later_year(annual_runs, tmp_path, "apply")
    assert (read_map(run, "change.tif")[FELLED_MASK] == 2).mean() > 0.95
    assert run.accuracy["map_accuracy"]["overall_accuracy"]["mean"] is None
    assert "was not measured" in run.accuracy["verdicts"][-1]
    for name in ("model-0.npz", "applicability.npz"):
        assert (
            Path(run.private_directory, "models", name).read_bytes()
            == Path(annual_runs[0].private_directory, "models", name).read_bytes()
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classifiers": ["minimum_distance"]}, "classifier 'lda'"),
        ({"sources": {"img": {"path": "image.tif", "bands": ["nir"]}}}, "need img.red"),
        ({"features": {"vi": {"op": "indices", "of": "img", "names": ["NDVI"]}}}, "feature vi"),
        ({"unit": "polygon"}, "unit is pixel"),
        ({"map": False}, "map: false"),
        ({"grid": make_grid(200, 280, corner=(700_000, 5_000_000))}, "does not intersect"),
    ],
)
def test_incompatible_baseline_is_rejected(annual_runs, tmp_path, changes, message):
    with pytest.raises(RecipeError, match=message):
        run_later_year(annual_runs, tmp_path, "apply", **changes)


@integration
def test_applied_features_keep_their_fit(tmp_path):
    features = {"pcs": {"op": "pca", "of": "img", "components": 2}}
    recipe = write_monitored_site(tmp_path, features=features, scenarios={"pcs": ["pcs"]}, monitor={"method": "apply"})
    first = quadrat.run(recipe)
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1, 1.3)
    second = quadrat.run(recipe)
    (fit,) = Path(first.private_directory, "models").glob("feature-*")
    assert fit.read_bytes() == Path(second.private_directory, "models", fit.name).read_bytes()
    assert "was normalised" in read_change_summary(second)["drift"]["warning"]
    assert not quadrat.run(recipe).is_new


@integration
def test_best_scenario_is_pinned_to_the_baselines(tmp_path):
    recipe = write_monitored_site(tmp_path, scenarios={"red": ["img.red"], "nir": ["img.nir"]})
    first = quadrat.run(recipe, changes={"map.scenario": "red"})
    write_annual_image(tmp_path, TRUE_CLASSES, 1)
    second = quadrat.run(recipe)
    red, nir = (result["macro_f1"]["mean"] for result in second.accuracy["results"])
    assert (red < nir, second.accuracy["map_accuracy"]["scenario"]) == (True, "red")
    assert np.array_equal(read_map(first), read_map(second))
    third = quadrat.run(recipe, changes={"map.scenario": "nir"})
    assert read_change_summary(third)["hectares"]["changed"] < 0.1
    assert "scenario" in read_change_summary(third)["verdict"]


@integration
def test_gradual_change_is_detected_cumulatively(tmp_path):
    recipe = write_monitored_site(tmp_path)
    quadrat.run(recipe)
    patch = np.s_[:, 42:54, 82:118]
    changed_hectares = 0
    for year in range(1, 9):
        write_annual_image(tmp_path, TRUE_CLASSES, year)
        with rasterio.open(tmp_path / "image.tif", "r+") as raster:
            values = raster.read()
            values[patch] += (year / 10 * (SPECTRA[:, 1] - SPECTRA[:, 0]))[:, None, None]
            raster.write(values)
        run = quadrat.run(recipe)
        changed_hectares += read_change_summary(run)["hectares"]["changed"]
    assert (read_map(run)[patch[1:]] == 2).mean() > 0.95
    assert changed_hectares == pytest.approx(12 * 36 / 100, rel=0.1)


@integration
def test_a_changed_polygon_is_mapped_but_does_not_train(tmp_path):
    recipe = write_monitored_site(tmp_path, unit="polygon", statistics=["mean"])
    quadrat.run(recipe)
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1)
    run = quadrat.run(recipe)
    polygons = gpd.read_file(Path(run.private_directory, "polygons.gpkg"))
    (changed_polygon,) = polygons[polygons["label"] != polygons["mapped"]].itertuples()
    assert [(plot["id"], changed_polygon.mapped) for plot in run.accuracy["left_out"]] == [
        (changed_polygon.id, "meadow")
    ]
    assert read_change_summary(run)["hectares"]["changed"] == pytest.approx(0.63, abs=0.05)


@integration
def test_another_grid_and_legend_are_compared_with_a_caveat(annual_runs, tmp_path):
    recipe = write_monitored_site(tmp_path, monitor=False, grid={"crs": "EPSG:4326", "resolution": 0.0001})
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1)
    write_plots(tmp_path / "plots.gpkg", ("forest", "meadow", "bog"))
    assert invoke_change(annual_runs[0], quadrat.run(recipe), "--to", tmp_path / "change").exit_code == 0
    change = read_change_summary(tmp_path / "change")
    assert change["hectares"]["changed"] == pytest.approx(16, abs=1)
    assert "only one has water, bog); pixels" in change["verdict"]
    write_plots(tmp_path / "plots.gpkg", ("x", "y", "z"))
    assert "no class in common" in invoke_change(annual_runs[0], quadrat.run(recipe), "--to", tmp_path / "none").stderr


@integration
def test_without_the_imagery_the_votes_decide(annual_runs, tmp_path):
    run = run_later_year(annual_runs, tmp_path, map={"appearance": False})
    assert not Path(run.private_directory, "models/appearance.tif").exists()
    assert (read_map(run, "change.tif")[FELLED_MASK] == 2).mean() > 0.9
    assert "votes alone" in json.dumps(run.accuracy["verdicts"])


@integration
@pytest.mark.parametrize("method", ["retrain", "apply"])
def test_selected_scenario_is_monitored_in_a_bucket_by_remote_workers(tmp_path, bucket, method):
    class PicklingRunner(ThreadRunner):
        def map(self, name, function, items):
            return super().map(name, pickle.loads(pickle.dumps(function)), items)

    selection = {"few": {"of": "all", "method": "elimination", "splits": 2}}
    mapping = {"scenario": "few", "minimum_mapping_unit": 300}
    recipe = write_monitored_site(tmp_path, monitor={"method": method}, selection=selection, map=mapping)
    loaded = load_recipe(
        recipe, {"cache": str(tmp_path / "cache"), "private_output": f"{bucket}-private"}, output=bucket
    )
    run_study(loaded, PicklingRunner())
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1)
    run = run_study(loaded, PicklingRunner())
    assert read_change_summary(run)["hectares"]["changed"] == pytest.approx(16, abs=0.5)
    assert read_change_summary(run)["caveats"] == []
