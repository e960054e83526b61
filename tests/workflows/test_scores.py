"""The scores and the summary of complete runs."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy import ndimage

import quadrat
from quadrat_flows.cli.summary import print_summary
from testkit.rasters import write_raster
from tests.sites import GRID, read_map, write_small_site


def test_the_headline_has_the_scope_the_baseline_and_the_boundary_fraction(tmp_path, capsys):
    run = quadrat.run(write_small_site(tmp_path, scenarios={"raw": ["img"]}, map={"majority_filter": 5}))
    estimate, classes = run.accuracy["map_accuracy"], read_map(run)
    near_boundary = np.zeros(classes.shape, bool)
    for code in (1, 2, 3):
        near_boundary |= ndimage.maximum_filter(classes == code, 5, mode="constant") & (classes != code)
    expected = near_boundary[classes > 0].mean()
    assert estimate["near_boundary_fraction"] == pytest.approx(expected)
    assert estimate["overall_accuracy"]["mean"] > run.accuracy["results"][0]["overall_accuracy"]["mean"] + 0.02

    print_summary(run)
    summary = " ".join(capsys.readouterr().out.split())
    assert "Scored on the pixels of 35 held-out plots after smoothing" in summary
    assert f"scores {estimate['majority_baseline']['overall_accuracy']:.2f} and" in summary
    boundary_sentence = f"{expected:.0%} of the map lies within 2 pixels of a class boundary"
    assert boundary_sentence in summary
    assert boundary_sentence in Path(run, "report.html").read_text()


@pytest.mark.parametrize("unit", ["pixel", "polygon"])
def test_noise_in_a_coarse_source_scores_at_chance(tmp_path, unit):
    rng = np.random.default_rng(0)
    coarse_grid = GeoBox((10, 14), GRID.transform * Affine.scale(20), GRID.crs)
    write_raster(tmp_path / "coarse.tif", rng.normal(size=(3, 10, 14)).astype(np.float32), coarse_grid)
    cell, corner = np.divmod(np.arange(240), 4)
    x, y = GRID.transform * (cell % 10 * 20 + corner % 2 * 10 + 5, cell // 10 * 20 + corner // 2 * 10 + 25)
    labels = np.array(list("abcd"))[rng.permutation(60)[cell] % 4]
    plots = gpd.GeoDataFrame({"cover": labels}, geometry=shapely.box(x, y, x + 20, y + 20), crs=str(GRID.crs))
    plots.to_file(tmp_path / "stands.gpkg")
    recipe = write_small_site(
        tmp_path,
        sources={"img": "image.tif", "coarse": "coarse.tif"},
        reference={"path": "stands.gpkg", "label": "cover"},
        features={"components": {"op": "pca", "components": 3, "of": "coarse"}},
        scenarios={"coarse": ["components"]},
        classifiers=[{"name": "random_forest", "params": {"n_estimators": 10}}],
        validation={"repeats": 4, "audit": False},
        unit=unit,
        map=False,
    )
    accuracy = quadrat.run(recipe).accuracy
    assert accuracy["map_accuracy"]["overall_accuracy"]["mean"] < 0.4
    if unit == "pixel":
        validation = accuracy["validation"]
        assert (validation["independent_units"], validation["optimistic"]) == (60, False)
