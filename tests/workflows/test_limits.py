"""Input that exceeds a limit is rejected with its cause. tests/recipe covers the limits of a recipe's text."""

import json
from datetime import date, timedelta

import numpy as np
import pytest
from click.testing import CliRunner

import quadrat
from quadrat.core import limits
from quadrat.inference.legend import update_legend
from quadrat.recipe.loading import load_recipe
from quadrat.runs.history import RunHistory
from quadrat.statistics.anova import analyse_cells
from quadrat.storage.store import open_store
from quadrat_flows.cli import main
from testkit.rasters import make_array, write_raster
from testkit.scenes import write_sentinel_scene
from tests.change.sites import FAST_RECIPE_OVERRIDES
from tests.features.lidar.clouds import make_forest_points, write_point_cloud
from tests.sites import LABELS, write_small_site


@pytest.fixture
def get_run_error(tmp_path):
    """Return the error message of a run of the small site, and assert that it wrote nothing."""
    recipe = write_small_site(tmp_path, **FAST_RECIPE_OVERRIDES)

    def get_run_error(changes):
        with pytest.raises(quadrat.QuadratError) as raised:
            quadrat.run(recipe, changes=changes, workers=1)
        assert not (tmp_path / "out").exists()
        assert {path.name for path in tmp_path.glob(".quadrat/*/*")} <= {"hashes"}
        return str(raised.value)

    return get_run_error


def make_feature(op, of="img", **settings):
    return {"features.f": {"op": op, "of": of, **settings}}


def invoke_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def make_insolation_feature(days):
    start = date(2024, 1, 1)
    return make_feature("terrain", "img.nir", insolation_start=start, insolation_end=start + timedelta(days - 1))


def make_boosting_classifier(iterations):
    return {"classifiers": {"name": "catboost", "params": {"iterations": iterations, "depth": 10}}}


OVER_LIMIT_CASES = {
    "grid": ({"grid.resolution": 0.005}, ["560,000 x 400,000 pixels", "100,000,000,000"]),
    "focal window": (make_feature("focal", window=257), ["window", "255"]),
    "savgol window": (make_feature("savgol", window=257), ["window", "255"]),
    "disk": (make_feature("profile", "img.nir", radii=128), ["radii", "127"]),
    "smoothing": ({"map.probability_smoothing": 257}, ["probability_smoothing", "255"]),
    "tpi": (make_feature("terrain", "img.nir", names="tpi", tpi_radius=10_010), ["tpi_radius", "1,000 pixels"]),
    "season": (make_insolation_feature(367), ["insolation_end", "within a year"]),
    "leaves": (make_boosting_classifier(9_766), ["10,000,000 leaves", "iterations or depth"]),
    "folds": ({"validation": {"repeats": 2_001, "folds": 5}}, ["10,005 splits", "10,000"]),
}


@pytest.mark.parametrize(("changes", "expected_phrases"), OVER_LIMIT_CASES.values(), ids=OVER_LIMIT_CASES)
def test_setting_over_its_limit_stops_the_run(get_run_error, changes, expected_phrases):
    message = get_run_error(changes)
    assert all(phrase in message for phrase in expected_phrases), message


@pytest.mark.parametrize("changes", [make_insolation_feature(366), make_boosting_classifier(9_765)])
def test_setting_at_its_limit_is_accepted(changes):
    assert load_recipe({"name": "park", "sources": {"img": "img.tif"}}, changes).name == "park"


def test_a_plot_that_is_too_wide(get_run_error, tmp_path):
    (tmp_path / "points.csv").write_text("x,y,cover,r\n500200,5799800,forest,10000\n500600,5799800,water,10001\n")
    message = get_run_error({"reference": {"path": "points.csv", "label": "cover", "crs": 32633, "radius": "r"}})
    assert "points.csv has a radius of 10001" in message and "10,000" in message


def test_a_file_with_too_many_bands(get_run_error, tmp_path):
    np.zeros(limits.MAX_BANDS + 1, np.uint8).tofile(tmp_path / "cube.dat")
    fields = ["ENVI", "samples = 1", "lines = 1", f"bands = {limits.MAX_BANDS + 1}", "data type = 1"]
    fields += ["interleave = bsq", "map info = {UTM, 1, 1, 500000, 5800000, 10, 10, 33, North, WGS-84}"]
    (tmp_path / "cube.hdr").write_text("\n".join(fields) + "\n")
    assert "cube.dat has 20,001 bands; the limit is 20,000" in get_run_error({"sources.img": "cube.dat"})


def test_a_profile_with_too_many_bands(get_run_error, tmp_path):
    write_raster(tmp_path / "cube.tif", np.ones((79, 2, 2), np.float32))
    message = get_run_error({"sources.cube": "cube.tif"} | make_feature("profile", "cube", radii=list(range(1, 128))))
    assert "'f' would have 20,066 bands, and the limit is 20,000" in message


def test_composites_with_too_many_bands(tmp_path, monkeypatch):
    monkeypatch.setattr("quadrat.sources.catalog.composite_bands.MAX_BANDS", 3)
    (tmp_path / "scenes").mkdir()
    write_sentinel_scene(tmp_path / "scenes", "2020-06-01")
    source = {"catalog": "scenes", "bands": ["red", "nir"], "composite": ["p25", "p75"], "min_clear": 0}
    # The count follows the clear days, so the cloud masks have been read by then.
    with pytest.raises(quadrat.QuadratError, match="more than 3 bands"):
        quadrat.run(write_small_site(tmp_path, **FAST_RECIPE_OVERRIDES), changes={"sources.s2": source})


@pytest.mark.parametrize("transform", [quadrat.mnf, quadrat.pca])
def test_too_many_bands_for_components(transform):
    with pytest.raises(quadrat.QuadratError, match="reads 4,001 bands, and the limit is 4,000"):
        transform(make_array(np.ones((limits.MAX_COMPONENT_INPUTS + 1, 2, 2), np.float32)))


def test_too_many_files_for_a_source_or_init(get_run_error, tmp_path, monkeypatch):
    for module in ("sources.files.paths", "scaffold.file_discovery"):
        monkeypatch.setattr(f"quadrat.{module}.MAX_FILES", 3)
    (tmp_path / "tiles").mkdir()
    # Empty, so that opening any of them would give another error.
    for index in range(4):
        (tmp_path / f"tiles/{index}.tif").touch()
    assert "tiles names 4 files; the limit is 3" in get_run_error({"sources.img": "tiles"})
    result = invoke_command("init", tmp_path / "tiles", "--to", tmp_path / "draft.yaml")
    assert result.exit_code == 2 and "tiles holds over 3 files" in result.output


def test_a_catalogue_with_too_many_links_is_refused_before_they_are_followed(get_run_error, tmp_path):
    links = [{"rel": "item", "href": f"absent-{index}.json"} for index in range(limits.MAX_ITEMS + 1)]
    (tmp_path / "catalog.json").write_text(json.dumps({"type": "Catalog", "id": "all", "links": links}))
    assert "catalog.json has more than 20,000 Items" in get_run_error({"sources.s2": {"catalog": "catalog.json"}})


def test_too_many_items_in_one_file(get_run_error, tmp_path, monkeypatch):
    monkeypatch.setattr("quadrat.sources.catalog.api.MAX_ITEMS", 3)
    item = write_sentinel_scene(tmp_path, "2020-06-01")
    features = [item | {"id": str(index)} for index in range(4)]
    (tmp_path / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert "items.json has more than 3 Items" in get_run_error({"sources.s2": {"catalog": "items.json"}})


def test_point_clouds_that_span_too_many_cells(tmp_path):
    points = make_forest_points()
    write_point_cloud(tmp_path / "near.las", points)
    write_point_cloud(tmp_path / "far.las", points.assign(x=points.x + 200_000, y=points.y + 200_000))
    with pytest.raises(quadrat.QuadratError, match="cells; the limit is 100,000,000,000"):
        quadrat.lidar_metrics([tmp_path / "near.las", tmp_path / "far.las"], resolution=0.5)


def test_a_check_sample_with_too_many_points(tmp_path):
    run = quadrat.run(write_small_site(tmp_path, **FAST_RECIPE_OVERRIDES), workers=1)
    result = invoke_command("sample", run, "--to", tmp_path / "check.csv", "--size", limits.MAX_CHECK_POINTS + 1)
    assert result.exit_code == 2 and "100,001 points; the limit is 100,000" in result.output
    assert not (tmp_path / "check.csv").exists()


def test_a_name_whose_runs_would_have_too_many_classes(tmp_path):
    recipe, runs = write_small_site(tmp_path, **FAST_RECIPE_OVERRIDES), tmp_path / "out/site"
    existing_classes = [{"code": code, "label": str(code), "color": "#336699"} for code in range(1, limits.MAX_CLASSES)]
    runs.mkdir(parents=True)
    (runs / "legend.json").write_text(json.dumps({"classes": existing_classes}))
    with pytest.raises(quadrat.QuadratError, match="would have over 254 classes"):
        quadrat.run(recipe, workers=1)
    assert {path.name for path in tmp_path.glob(".quadrat/*/*")} <= {"hashes"}
    result = invoke_command("check", recipe)
    assert result.exit_code == 2 and "over 254 classes" in " ".join(result.output.split())
    # A concurrent run may take the last codes after the check.
    with pytest.raises(quadrat.QuadratError, match="would have over 254 classes"):
        update_legend(RunHistory(open_store(runs.parent), runs.name), LABELS, {})
    assert json.loads((runs / "legend.json").read_text()) == {"classes": existing_classes}


def test_classes_in_the_stored_legend_need_no_new_code(tmp_path):
    labels = [*LABELS, *map(str, range(limits.MAX_CLASSES - len(LABELS)))]
    update_legend(RunHistory(open_store(tmp_path / "out"), "site"), labels, {})
    assert invoke_command("check", write_small_site(tmp_path, **FAST_RECIPE_OVERRIDES)).exit_code == 0


@pytest.mark.parametrize(("classifier", "cells"), [("lda", 2**2), ("maximum_likelihood", len(LABELS) * 2**2)])
def test_too_many_bands_for_covariances(get_run_error, tmp_path, monkeypatch, classifier, cells):
    check = "check", tmp_path / "recipe.yaml", "--set", f"classifiers={classifier}"
    monkeypatch.setattr("quadrat.estimators.gaussian.MAX_COVARIANCE_CELLS", cells - 1)
    assert f"{classifier} takes at most 1 bands here, but was given 2" in get_run_error({"classifiers": classifier})
    result = invoke_command(*check)
    assert result.exit_code == 2 and f"{classifier} takes at most" in " ".join(result.output.split())
    monkeypatch.setattr("quadrat.estimators.gaussian.MAX_COVARIANCE_CELLS", cells)
    assert invoke_command(*check).exit_code == 0


@pytest.mark.parametrize(("levels", "row_count"), [(2_001, 2), (1_000, 201)], ids=["combinations", "size"])
def test_too_large_an_anova_is_skipped_with_the_reason(levels, row_count):
    cells = [((str(level),), np.arange(row_count, dtype=float)) for level in range(levels)]
    assert f"{levels * row_count:,} values in {levels:,} combinations" in analyse_cells(cells, ["band"])["skipped"]
