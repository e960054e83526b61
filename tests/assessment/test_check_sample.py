import json
import shlex
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import quadrat
from quadrat.assessment.estimation import estimate_map_accuracy
from quadrat.assessment.labelled_sample import LabelledSample
from quadrat.assessment.stratified_sampling import draw_sample, plan_sample
from quadrat.execution.runner import ThreadRunner
from quadrat.inference.published_map import PublishedMap, open_map
from quadrat.runs.reader import RunReader
from quadrat.storage.store import open_store
from quadrat_flows.cli import main
from testkit.rasters import make_grid, write_raster
from tests.change.sites import FAST_RECIPE_OVERRIDES
from tests.sites import GRID, LABELS, TRUE_CLASSES, read_map, write_small_site


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quadrat.run(write_small_site(tmp_path_factory.mktemp("site"), **FAST_RECIPE_OVERRIDES))


@pytest.fixture(scope="module")
def labelled(run, tmp_path_factory):
    file = tmp_path_factory.mktemp("sample") / "check.csv"
    assert invoke_command("sample", run, "--to", file, "--size", 450).exit_code == 0
    table = pd.read_csv(file)
    return table.assign(
        reference=np.array(LABELS)[
            TRUE_CLASSES[get_pixel_indices(gpd.points_from_xy(table["longitude"], table["latitude"], crs=4326))]
        ]
    )


def invoke_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_pixel_indices(points):
    points = points.to_crs(GRID.crs.proj)
    cols, rows = ~GRID.transform * (np.array(points.x), np.array(points.y))
    return rows.astype(int), cols.astype(int)


def run_estimate(run, table, directory, *options, **csv_options):
    """Run `quadrat estimate` on `table`, and return the estimates or the error message."""
    table.to_csv(directory / "labelled.csv", index=False, **csv_options)
    result = invoke_command("estimate", run, directory / "labelled.csv", "--to", directory / "areas.json", *options)
    return result.stderr if result.exit_code == 2 else json.loads((directory / "areas.json").read_text())


def test_the_sample_is_blind_shuffled_and_stratified(run, tmp_path):
    invoke_command("sample", run, "--to", tmp_path / "a.gpkg", "--precision", 0.1, "--minimum", 40)
    points = gpd.read_file(tmp_path / "a.gpkg")
    assert list(points) == ["point", "reference", "pixel", "run", "geometry"]
    assert points["reference"].isna().all()
    assert points["pixel"].is_unique
    codes = read_map(run)[get_pixel_indices(points.geometry)]
    assert np.bincount(codes).tolist() == [0, 40, 40, 40]
    assert np.count_nonzero(np.diff(codes)) > 60
    assert "may hold labels" in invoke_command("sample", run, "--to", tmp_path / "a.gpkg").stderr
    assert "never changes" in invoke_command("sample", run, "--to", Path(run, "a.gpkg")).stderr
    assert "No point has a label" in invoke_command("estimate", run, tmp_path / "a.gpkg").stderr


def test_seed_determines_the_sample(run):
    published = open_map(run.folder)
    counts = plan_sample(published, size=30)
    one, same, other = (draw_sample(published, counts, seed, ThreadRunner(n)) for seed, n in ((0, 1), (0, 3), (1, 1)))
    assert one.equals(same)
    assert not set(one["pixel"]) & set(other["pixel"])


def test_pixels_are_drawn_by_their_true_area(tmp_path):
    grid = make_grid(800, 100, 0.1, "EPSG:4326", (0, 80))
    write_raster(tmp_path / "map.tif", np.ones(grid.shape, np.uint8), grid)
    store = open_store(tmp_path)
    store.write_json("item.json", {"id": "id", "collection": "site", "properties": {"created": ""}})
    store.write_json("maps.json", {"maps": [{"classes": [{"code": 1, "label": "land"}]}]})
    store.write_json(
        "run.json", {"grid": {"crs": "EPSG:4326", "shape": list(grid.shape), "transform": grid.transform[:6]}}
    )
    published = PublishedMap(RunReader(store))
    latitudes = draw_sample(published, np.array([3000]), 0, ThreadRunner(2)).geometry.y
    assert (latitudes < 40).mean() == pytest.approx(np.sin(np.radians(40)) / np.sin(np.radians(80)), abs=0.025)


def test_intervals_cover_the_true_values(run, labelled, tmp_path):
    estimates, codes = run_estimate(run, labelled, tmp_path), read_map(run)
    low, high = estimates["overall_accuracy"]["ci95"]
    assert low < (codes == TRUE_CLASSES + 1)[codes > 0].mean() < high < low + 0.08
    for index, entry in enumerate(estimates["classes"]):
        low, high = entry["hectares"]["ci95"]
        assert low < (index == TRUE_CLASSES)[codes > 0].sum() / 100 < high
    invoke_command("estimate", run, tmp_path / "labelled.csv", "--to", tmp_path / "areas.csv")
    assert pd.read_csv(tmp_path / "areas.csv")["hectares"].sum() == pytest.approx((codes > 0).sum() / 100, rel=1e-3)


def test_spreadsheet_formatting_does_not_change_estimates(run, labelled, tmp_path):
    raw_labels = labelled["reference"].replace({"forest": " Forest", "meadow": "2", "water": "WATER"})
    untidy_table = labelled.assign(reference=raw_labels).round(6).sort_values("pixel").rename(columns=str.upper)
    clean = run_estimate(run, labelled, tmp_path)
    assert run_estimate(run, untidy_table, tmp_path, sep=";", decimal=",") == clean
    assert run_estimate(run, pd.concat([labelled, labelled[:3]]), tmp_path)["classes"] == clean["classes"]


def test_unlabelled_points_and_extra_classes_are_accounted_for(run, labelled, tmp_path):
    table = labelled.assign(reference=labelled["reference"].where(labelled["point"] <= 300, ""))
    table.loc[:29, "reference"] = "Road"
    assert "--other" in run_estimate(run, table, tmp_path)
    estimates = run_estimate(run, table, tmp_path, "--other", "road")
    assert (estimates["points"], estimates["classes"][-1]["label"]) == (300, "road")
    assert estimates["classes"][-1]["hectares"]["estimate"] == pytest.approx(56, rel=0.1)
    assert "150 points without a label" in estimates["notes"][0]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table.assign(run="run-0123456789"), "drawn from the run 0123456789"),
        (lambda table: table.drop(columns="pixel"), "drawn at random"),
        (lambda table: table.assign(pixel=table["pixel"].shift()), "were added"),
        (lambda table: table.assign(latitude=table["latitude"] + 0.001), "no longer on the pixel"),
        (lambda table: table.replace("forest", "forrest"), "Did you mean 'forest'"),
        (lambda table: table.rename(columns={"reference": "seen"}), "--column"),
        (lambda table: table[:2], "No labelled point lies in the area mapped as"),
        (lambda table: pd.concat([table, table.assign(reference="water")]), "different labels"),
    ],
)
def test_invalid_sample_is_rejected(run, labelled, tmp_path, corrupt, message):
    assert message in run_estimate(run, corrupt(labelled), tmp_path)


def test_estimates_overwrite_only_an_estimates_file(run, labelled, tmp_path):
    for name in ("labelled.csv", "colleague.csv"):
        labelled.to_csv(tmp_path / name, index=False)
        before = (tmp_path / name).read_bytes()
        assert (
            "is not overwritten"
            in invoke_command("estimate", run, tmp_path / "labelled.csv", "--to", tmp_path / name).stderr
        )
        assert (tmp_path / name).read_bytes() == before
    for name in ("areas.csv", "areas.json") * 2:
        assert invoke_command("estimate", run, tmp_path / "labelled.csv", "--to", tmp_path / name).exit_code == 0


def test_the_printed_command_can_be_pasted(run, tmp_path):
    printed = invoke_command("sample", run, "--to", tmp_path / "próba 1.csv", "--size", 30).stdout.splitlines()[-2]
    assert shlex.split(printed) == ["quadrat", "estimate", run.folder, str(tmp_path / "próba 1.csv")]


def test_numeric_label_prefix_identifies_the_class(labelled, tmp_path):
    names = {"forest": "2 Forest", "meadow": "3 Meadow", "water": "5 Water"}
    run = quadrat.run(write_small_site(tmp_path, **FAST_RECIPE_OVERRIDES), changes={"reference.classes": names})
    table = labelled.assign(run=f"run-{Path(run).name}", reference=labelled["reference"].map(names))
    numbers = table.assign(reference=table["reference"].str[0])
    assert run_estimate(run, numbers, tmp_path)["confusion"] == run_estimate(run, table, tmp_path)["confusion"]
    assert "mixes the map's codes" in run_estimate(run, numbers.replace({"reference": {"5": "1"}}), tmp_path)


def test_estimate_reports_area_without_input_data(tmp_path):
    store = open_store(tmp_path)
    store.write_json("item.json", {"id": "id", "collection": "site", "properties": {"created": ""}})
    map_entry = {
        "classes": [{"code": 1, "label": "land", "pixels": 100, "hectares": 1.0}],
        "unmapped_hectares": {"area": 7.0, "mask": 11.0, "no_data": 2.0, "gap": 3.5},
    }
    store.write_json("maps.json", {"maps": [map_entry]})
    sample = LabelledSample(pd.DataFrame({"mapped": ["land"] * 20, "reference": ["land"] * 20}), [])
    (note,) = estimate_map_accuracy(PublishedMap(RunReader(store)), sample)["notes"]
    assert "exclude 5.50 ha" in note
