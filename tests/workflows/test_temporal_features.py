"""A cloudy series through a run: `scenarios: auto`, the report's seasonal curves, and prediction in another year."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

import quadrat
from quadrat.storage.store import open_store
from testkit.rasters import write_raster
from tests.sites import GRID, LABELS, TRUE_CLASSES, read_map, write_plots

PEAK_DAYS = np.array([100, 190, 280])


def compute_ndvi(day_of_year):
    """Return each class's NDVI. The classes differ only in the timing of their season."""
    return 0.5 + 0.3 * np.cos(2 * np.pi * (day_of_year - PEAK_DAYS) / 365)


def write_year(directory, year, days_of_year):
    rng = np.random.default_rng(year)
    for day in days_of_year:
        ndvi = compute_ndvi(day)[TRUE_CLASSES] + rng.normal(0, 0.02, TRUE_CLASSES.shape)
        values = 0.2 * np.stack([1 - ndvi, 1 + ndvi], dtype=np.float32)
        values[:, rng.random(ndvi.shape) < 0.2] = np.nan
        write_raster(directory / f"s2_{date(year, 1, 1) + timedelta(day - 1)}.tif", values, GRID, ["red", "nir"])


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("series")
    write_year(directory, 2016, range(5, 366, 24))
    write_year(directory, 2017, range(14, 360, 19))
    write_plots(directory / "plots.gpkg")
    return {
        "name": "series",
        "sources": {"s2": {"path": str(directory / "s2_*.tif"), "per": "date", "dates": "2016"}},
        "reference": {"path": str(directory / "plots.gpkg"), "label": "cover"},
        "classifiers": ["lda"],
        "validation": {"repeats": 2, "max_pixels": 600, "audit": False},
        "output": str(directory / "out"),
    }


def assert_curves_match_the_classes(curve):
    days = np.array([date.fromisoformat(text).timetuple().tm_yday for text in curve["dates"]])
    np.testing.assert_allclose(np.transpose(curve["mean"])[1:-1], compute_ndvi(days[1:-1, None]), atol=0.04)


@pytest.mark.integration
def test_auto_proposes_temporal_features_whose_models_apply_to_another_year(recipe):
    run = quadrat.run(recipe | {"scenarios": "auto"})
    assert np.mean(read_map(run) == TRUE_CLASSES + 1) > 0.99
    expanded_recipe = Path(run.private_directory, "recipe.yaml").read_text()
    for suffix in ("filled", "indices", "metrics", "phenology"):
        assert f"auto_s2_{suffix}:" in expanded_recipe

    signatures = open_store(run.folder).read_json("signatures.json")
    assert signatures["classes"] == list(LABELS)
    assert_curves_match_the_classes(signatures["series"][0])
    report = Path(run.folder, "report.html").read_text()
    assert "Seasonal curves of NDVI in auto_s2_indices" in report
    assert "Jul 2016" in report

    predicted = quadrat.predict(run, start="2017-01-01", end="2017-12-31")
    assert np.mean(read_map(predicted) == TRUE_CLASSES + 1) > 0.99


@pytest.mark.integration
@pytest.mark.parametrize("unit", ["pixel", "polygon"])
def test_seasonal_curves_are_drawn_for_a_scenario_of_metrics_alone(recipe, unit):
    features = {"vi": {"op": "indices", "of": "s2", "names": "NDVI"}, "metrics": {"op": "temporal", "of": "vi"}}
    run = quadrat.run(recipe | {"features": features, "scenarios": {"only": ["metrics"]}, "unit": unit, "map": False})
    (curve,) = open_store(run.folder).read_json("signatures.json")["series"]
    assert (curve["layer"], curve["variable"], len(curve["dates"])) == ("vi", "NDVI", 16)
    assert_curves_match_the_classes(curve)
