"""The experiment on real imagery and labels."""

from dataclasses import replace

import numpy as np
import pytest

import quadrat
from quadrat.evaluation.audit import make_audit_splits, predict_out_of_fold_probabilities, rank_plots
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.workspace import open_layer_graph
from quadrat.recipe.loading import load_recipe
from quadrat.sampling.pixels import sample_pixels

pytestmark = pytest.mark.integration

CORINE = {"path": "clc.gpkg", "layer": "clc", "label": "CODE_18", "legend": "corine_1"}
SITES = {
    "leipzig_s2": (["leipzig_raster.tif"], {"path": "leipzig_points.gpkg", "label": "land_cover"}),
    "para_s2_l2a": (["sen2.tif"], {"path": "training_polygons.gpkg", "label": "class"}),
    "indian_pines": (["aviris.tif"], {"path": "fields.gpkg", "label": "class_name"}),
    "lanjaron_corine": (["sat.tif"], CORINE),
    "slovenia_s2": (
        [f"s2_l1c_2015-{day}.tif" for day in ("07-11", "08-30", "09-09")],
        {"path": "LULC.gpkg", "label": "LULC_NAME"},
    ),
}
BASELINE_SETTINGS = {
    "classifiers": [{"name": "random_forest", "params": {"n_estimators": 100}}],
    "validation": {"repeats": 5, "max_pixels": 20_000, "audit": False},
}


def build_recipe(data, site, directory, **settings):
    images, reference = SITES[site]
    return {
        "name": site,
        "sources": {f"image{index}": str(data / site / image) for index, image in enumerate(images)},
        "reference": reference | {"path": str(data / site / reference["path"])},
        # Fewer trees and pixels than the baselines had, to be quick. That costs Indian Pines' 200 bands 0.04.
        "classifiers": [{"name": "random_forest", "params": {"n_estimators": 25}}],
        "validation": {"repeats": 10, "max_pixels": 3000, "audit": False},
        "map": False,
        "output": str(directory / "out"),
    } | settings


@pytest.mark.parametrize(
    ("site", "settings", "baseline"),
    [
        ("leipzig_s2", {}, 0.903),
        ("para_s2_l2a", {}, 0.899),
        ("indian_pines", BASELINE_SETTINGS, 0.365),
        ("lanjaron_corine", {}, 0.554),
        ("lanjaron_corine", {"unit": "polygon", "statistics": "median"}, 0.675),
    ],
)
def test_a_forest_on_raw_bands_reaches_scikit_learns_macro_f1(data, tmp_path, site, settings, baseline):
    (result,) = quadrat.run(build_recipe(data, site, tmp_path, **settings)).accuracy["results"]
    assert result["macro_f1"]["mean"] >= baseline - 0.05


def test_large_parcels_dominate_slovenias_pixel_accuracy(data, tmp_path):
    accuracy = quadrat.run(build_recipe(data, "slovenia_s2", tmp_path)).accuracy
    (result,) = accuracy["results"]
    assert result["overall_accuracy"]["mean"] == pytest.approx(0.81, abs=0.06)
    assert result["by_polygon"]["overall_accuracy"]["mean"] == pytest.approx(0.37, abs=0.06)
    assert round(accuracy["validation"]["effective_polygons"]) == 6


@pytest.mark.parametrize(("site", "min_recall"), [("leipzig_s2", 0.85), ("lanjaron_corine", 0.6)])
def test_audit_ranks_swapped_labels_first(data, tmp_path, site, min_recall):
    with open_layer_graph(load_recipe(build_recipe(data, site, tmp_path)), ThreadRunner(1)) as graph:
        layers, limits = [graph.get_layer("image0")], {"max_pixels": 5000, "seed": 0}
        samples = sample_pixels(graph.reference, layers, None, graph.grid, **limits, workspace=graph.workspace).samples
    recall = np.mean([compute_swap_recall(samples, seed) for seed in range(5)])
    assert recall >= min_recall


def compute_swap_recall(samples, seed):
    """Swap 10% of the labels, and return the fraction of them in the top 15% of the review."""
    rng, rows = np.random.default_rng(seed), samples.rows
    label, count = rows.target.y[np.unique(rows.plot, return_index=True)[1]], len(rows.classes)
    swapped = rng.choice(len(label), round(0.1 * len(label)), replace=False)
    label[swapped] = (label[swapped] + rng.integers(1, count, len(swapped))) % count
    rows = replace(
        rows,
        target=replace(rows.target, y=label[rows.plot]),
        plots=rows.plots.assign(label=np.array(rows.classes)[label]),
    )
    samples, splits = replace(samples, rows=rows), make_audit_splits(rows, 0, seed)
    probabilities = [
        predict_out_of_fold_probabilities(samples, range(len(samples.columns)), split, seed) for split in splits
    ]
    top = rank_plots(rows, splits, probabilities)["id"].head(round(0.15 * len(label)))
    return rows.plots["id"][swapped].isin(top).mean()
