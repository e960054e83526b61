"""Stored models and monitoring on a series of another year, with other acquisition dates."""

import json
from datetime import date, timedelta
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio.features
import shapely

import quadrat
from quadrat.core.errors import NoClearScenes, RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.date_matching import StoredSeries, match_series
from quadrat.preflight.report import check_recipe
from quadrat.raster.layer import Band
from quadrat.recipe.dates import Period
from quadrat.recipe.loading import load_recipe
from quadrat.scaffold import scaffold_recipe
from testkit.rasters import make_grid, make_layer, write_raster
from tests.sites import read_map

GRID = make_grid(48, 48)
CLASSES = np.add.outer(np.arange(48) // 12, np.arange(48) // 12) % 3
CLEARED = (slice(13, 23), slice(25, 35))
"""A block of class 0 that has the seasons of class 1 from 2021."""


def make_dated_layer(names, values, dates=None):
    layer = make_layer(np.reshape(values, (-1, 1, 1)), "s2", [Band(name, variable="red") for name in names])
    layer.period = dates and Period.parse(dates)
    return layer


def test_dates_are_interpolated_from_clear_observations_at_the_stored_positions():
    layer = make_dated_layer([f"red_2021_06_{day:02}" for day in (1, 11, 21)], [1, np.nan, 3], "2021-06-01/2021-06-30")
    stored = StoredSeries([f"red_2020_05_{day:02}" for day in (6, 11, 30)], Period.parse("2020-05-01/2020-05-31"), ())
    matched = match_series(layer, stored, fill_gaps=True)
    assert matched.band_names == stored.band_names
    np.testing.assert_allclose(matched.read().ravel(), np.interp([6, 11, 30], [1, 21], [1, 3]))
    with_gap = match_series(layer, stored._replace(permitted_gaps=["red_2020_05_11"]), fill_gaps=True)
    assert np.isnan(with_gap.read().ravel()).tolist() == [False, True, False]


def test_months_match_by_position_when_the_years_lack_different_months():
    stored = StoredSeries(["red_2019_12", "red_2020_01", "red_2020_03"], None, ())
    layer = make_dated_layer(["red_2021_01", "red_2021_02", "red_2021_03"], [1, 2, 3])
    assert match_series(layer, stored, fill_gaps=True).read().ravel().tolist() == [1, 1, 3]


def test_a_shorter_period_or_another_interval_is_an_error():
    stored = StoredSeries(["red_2020_01", "red_2020_12"], Period.parse("2020-01-01/2020-12-31"), ())
    for names, dates, error_type, message in [
        (["red_2021_01"], "2021-01-01/2021-03-31", RecipeError, "red_2020_12.*same length"),
        (["red_2021_01"], "2021-01-01/2021-12-31", NoClearScenes, "no clear date within 90 days"),
        (["red_2021_01_05"], "2021-01-01/2021-12-31", RecipeError, "`per`"),
    ]:
        with pytest.raises(error_type, match=message):
            match_series(make_dated_layer(names, [1], dates), stored, fill_gaps=True)


def write_series_site(directory):
    """Write three years of scenes and masks at random dates, and plots of three classes with different seasons."""
    rng, day = np.random.default_rng(0), date(2020, 1, 3)
    while day.year < 2023:
        classes = CLASSES.copy()
        classes[CLEARED] = day.year > 2020
        phase = 2 * np.pi * day.timetuple().tm_yday / 365
        ndvi = np.array([0.7, 0.5 - 0.3 * np.cos(phase), 0.5 + 0.3 * np.cos(phase)])[classes]
        clouds = np.kron(rng.random((16, 16)) < 0.1, np.ones((3, 3), "uint8"))
        values = np.where(clouds, 0, ndvi + rng.normal(0, 0.03, GRID.shape))
        write_raster(directory / f"ndvi_{day}.tif", values.astype("float32"), GRID)
        write_raster(directory / f"cloud_{day}.tif", clouds, GRID)
        day += timedelta(int(rng.integers(15, 40)))
    centres = [(row, col) for row in range(6, 48, 12) for col in range(6, 48, 12)]
    plots = [shapely.Point(GRID.transform * (col, row)).buffer(35) for row, col in centres]
    labels = [["forest", "summer", "winter"][CLASSES[centre]] for centre in centres]
    gpd.GeoDataFrame({"cover": labels}, geometry=plots, crs=32633).to_file(directory / "plots.gpkg")


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    write_series_site(directory := tmp_path_factory.mktemp("site"))
    scaffold_recipe([str(directory)], directory / "recipe.yaml")
    return directory / "recipe.yaml"


def read_change(run):
    return json.loads(Path(run, "change.json").read_text())


def get_year(year):
    return {"start": f"{year}-01-01", "end": f"{year}-12-31"}


def test_init_joins_dated_files_with_their_masks_and_proposes_the_series_features(recipe_path):
    recipe = load_recipe(recipe_path)
    (source,) = recipe.sources.values()
    assert [Path(path).name for path in (*source.path, *source.cloud_mask)] == ["ndvi_202*.tif", "cloud_202*.tif"]
    assert source.per == "date"
    assert {("interpolate", "ndvi"), ("temporal", "ndvi")} <= {(op.op, *op.of) for op in recipe.features.values()}


@pytest.mark.integration
@pytest.mark.parametrize("per", ["month", "date"])
def test_models_apply_to_other_years_and_monitoring_finds_the_change(recipe_path, tmp_path, per):
    named_band = "ndvi.ndvi_2020_06" if per == "month" else "ndvi.ndvi_2020_01_03"
    changes = {
        "sources.ndvi.per": per,
        "features": {
            "filled": {"op": "interpolate", "of": "ndvi", "step": 60},
            "axes": {"op": "pca", "of": "filled", "components": 2},
            "double": {"op": "expression", "formulas": "2 * ndvi"},
        },
        "scenarios": {"all": [named_band, "ndvi", "axes", "double"]},
        "classifiers": ["lda"],
        "validation.audit": False,
        "map": {"probability_smoothing": 0},
    }
    options = {"repeats": 2, "output": tmp_path / "out", "workers": 1}
    baseline = quadrat.run(recipe_path, changes=changes, **get_year(2020), **options)
    expected = CLASSES + 1
    expected[CLEARED] = 2

    monitored = changes | {"monitor": {"method": "apply"}}
    applied = quadrat.run(recipe_path, changes=monitored, **get_year(2021), **options)
    assert (read_map(applied) == expected).mean() > 0.95
    change = read_change(applied)
    assert change["hectares"]["changed"] == pytest.approx(1, abs=0.1)
    assert (change["transitions"][0]["from"], change["transitions"][0]["to"]) == ("forest", "summer")
    assert len(change["drift"]["bands"]) == 4 and not any("differ in their" in text for text in change["caveats"])

    # The applied run has the models of 2020 and the `dates` of 2021.
    assert (read_map(quadrat.predict(applied, **get_year(2022), workers=1)) == expected).mean() > 0.95
    if per == "date":
        later = load_recipe(recipe_path, monitored, **get_year(2022), output=options["output"])
        assert not check_recipe(later, ThreadRunner(1)).error_collector.errors
        retrained = changes | {"monitor": {"run": baseline.folder}}
        change = read_change(quadrat.run(recipe_path, changes=retrained, **get_year(2022), **options))
        assert change["hectares"]["changed"] == pytest.approx(1, abs=0.1)


@pytest.mark.integration
def test_slovenia_goes_from_init_to_a_map_that_applies_to_the_next_year(data, tmp_path):
    names = "ndvi_68dates.tif", "cloudmask_68dates.tif", "LULC.gpkg"
    scaffold_recipe([str(data / "slovenia_s2" / name) for name in names], recipe := tmp_path / "recipe.yaml")
    changes = {"validation.max_pixels": 2000, "validation.audit": False}
    baseline = quadrat.run(recipe, changes=changes, repeats=2, **get_year(2016))
    register = gpd.read_file(data / "slovenia_s2/LULC.gpkg").dropna(subset="LULC_NAME")
    codes = {entry["label"]: entry["code"] for entry in baseline.accuracy["classes"]}
    shapes = zip(register.geometry, register["LULC_NAME"].map(codes).fillna(0), strict=True)
    labels = rasterio.features.rasterize(shapes, baseline.reader.grid.shape, transform=baseline.reader.grid.transform)

    def compute_accuracy(run):
        return (read_map(run) == labels)[labels > 0].mean()

    assert compute_accuracy(quadrat.predict(baseline, **get_year(2017))) > 0.8
    for method in ("apply", "retrain"):
        monitor = {"monitor": {"method": method, "run": baseline.folder}}
        run = quadrat.run(recipe, changes=changes | monitor, repeats=2, **get_year(2017))
        hectares = read_change(run)["hectares"]
        assert sum(hectares.values()) > 95 and hectares["changed"] < 0.05 * sum(hectares.values())
        assert compute_accuracy(run) > 0.85
