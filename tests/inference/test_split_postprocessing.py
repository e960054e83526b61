import json
from dataclasses import replace
from importlib.resources import files

import jsonschema
import numpy as np
import pytest
import rasterio.features
from scipy import ndimage

from quadrat.estimators import load_model
from quadrat.evaluation.experiment import run_experiment
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.inference import split_postprocessing
from quadrat.inference.split_postprocessing import create_split_postprocessor
from quadrat.raster.layer import ArrayLayer, Band
from quadrat.storage.store import open_store, to_json
from testkit.synthetic_plots import GRID, make_recipe, make_rows, make_samples
from tests.inference.test_edge_preserving import compute_reference_classes
from tests.runners import PicklingRunner

SCHEMA = json.loads(files("quadrat.runs").joinpath("accuracy.schema.json").read_text())
SIZE = 200


def run_on_image(workspace, image, rows, validation=None, **settings):
    """Run one scenario on a (band, row, column) `image`. Return the experiment and its accuracy.json."""
    image = image.astype(np.float32)
    grid = GRID[: image.shape[1], : image.shape[2]]
    rows = replace(rows, grid=grid)
    bands = tuple(Band(f"b{index}") for index in range(len(image)))
    layer = ArrayLayer(name="image", bands=bands, grid=grid, key=compute_digest(image), values=image)
    samples = make_samples(rows, image[:, *rows.pixel.T])
    recipe = make_recipe(["all"], {"repeats": 4} | (validation or {}), **settings)
    postprocess = create_split_postprocessor(recipe, grid, {"image": layer}, None, workspace)
    experiment = run_experiment(recipe, samples, {"all": range(len(image))}, 0, workspace, postprocess)
    accuracy = json.loads(to_json({"format": 1, "classes": [], "left_out": [], "notes": [], **experiment.accuracy}))
    jsonschema.validate(accuracy["map_accuracy"], SCHEMA | {"required": [], "$ref": "#/properties/map_accuracy"})
    return experiment, accuracy


def make_noisy_site():
    """Patches of 20 px in three classes, with a plot of 3 x 3 px in each. The first plots touch the grid's edge."""
    truth = np.kron(np.arange(100).reshape(10, 10) % 3, np.ones((20, 20), int))
    image = 1.2 * np.eye(3)[:, truth] + np.random.default_rng(0).normal(size=(3, SIZE, SIZE))
    corners = np.column_stack(np.divmod(np.arange(100), 10)) * 20
    return image, make_rows(truth[*corners.T], 9, corners)


def filter_evidence(evidence, classes, width):
    sums = ndimage.correlate(evidence.astype(float), np.ones((1, width, width)), mode="constant")
    return (sums + 0.5 * np.eye(3)[:, classes]).argmax(axis=0)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"majority_filter": 5}, 0),
        ({"probability_smoothing": 3, "majority_filter": 3}, 0),
        ({"probability_smoothing": 5, "preserve_edges": True, "majority_filter": 1}, 0),
        ({"majority_filter": 3, "minimum_mapping_unit": 8}, 0.01),
    ],
)
def test_scores_equal_those_of_each_models_full_smoothed_map(workspace, monkeypatch, settings, tolerance):
    monkeypatch.setattr(split_postprocessing, "MAX_ATLAS_SIZE", 10_000)
    image, rows = make_noisy_site()
    experiment, accuracy = run_on_image(workspace, image, rows, map=settings)
    values, expected = image.reshape(3, -1).astype(np.float32), []
    for stored in experiment.get_or_fit_models("all", "lda"):
        model = load_model(workspace.store.read_arrays(stored.path))
        classes = model.predict(values).reshape(SIZE, SIZE)
        if width := settings.get("probability_smoothing"):
            smooth_classes = compute_reference_classes if settings.get("preserve_edges") else filter_evidence
            percentages = np.rint(100 * model.predict_probabilities(values)).reshape(image.shape)
            classes = smooth_classes(percentages, classes, width)
        classes = filter_evidence(np.eye(3)[:, classes], classes, settings["majority_filter"])
        if size := settings.get("minimum_mapping_unit"):
            classes = rasterio.features.sieve(classes.astype(np.uint8), size)
        expected.append(np.mean((classes[*rows.pixel.T] == rows.target.y)[stored.test_rows]))
    score = accuracy["map_accuracy"]["overall_accuracy"]["mean"]
    assert score == pytest.approx(np.mean(expected), abs=tolerance + 1e-9)
    assert abs(score - accuracy["results"][0]["overall_accuracy"]["mean"]) > 0.02
    assert "after smoothing" in accuracy["verdicts"][-1]


def test_a_class_that_smoothing_erases_scores_zero(workspace):
    corners = np.column_stack(np.divmod(np.arange(20), 5)) * 40 + 10
    rows = make_rows((np.arange(20) % 4 == 0) * 1, 4, corners)
    image = np.random.default_rng(0).normal(0, 0.01, (1, SIZE, SIZE))
    image[0, *rows.pixel.T] += rows.target.y
    experiment, accuracy = run_on_image(workspace, image, rows, map={"minimum_mapping_unit": 5})
    estimate = accuracy["map_accuracy"]
    assert accuracy["results"][0]["macro_f1"]["mean"] == 1
    assert estimate["post_processed"]["per_class"]["class 1"]["f1"]["mean"] == 0
    # Each split tests 7 plots of class 0 and 2 of class 1.
    assert estimate["majority_baseline"] == pytest.approx(
        {"class": "class 0", "overall_accuracy": 7 / 9, "macro_f1": 7 / 16}
    )
    assert estimate["macro_f1"]["mean"] == pytest.approx(7 / 16)
    assert any(
        note.startswith("Smoothing lowers the F1 of") and "class 1 (1.00 to 0.00)" in note for note in experiment.notes
    )


def test_memorized_training_pixels_do_not_raise_the_score(workspace):
    """Adjacent plots of 2 x 2 px on noise, in stripes of one class. A forest reproduces its training labels."""
    corners = np.column_stack(np.divmod(np.arange(900), 30)) * 2
    rows = make_rows(corners[:, 0] // 10 % 2, 4, corners)
    image = np.random.default_rng(0).normal(size=(3, 60, 60))
    forest = {"name": "random_forest", "params": {"n_estimators": 10}}
    experiment, accuracy = run_on_image(workspace, image, rows, classifiers=forest, map={"majority_filter": 5})
    stored = experiment.get_or_fit_models("all", "random_forest")[0]
    classes = load_model(workspace.store.read_arrays(stored.path)).predict(image.reshape(3, -1).astype(np.float32))
    classes = classes.reshape(60, 60)
    leaky = filter_evidence(np.eye(3)[:, classes], classes, 5)[*rows.pixel.T] == rows.target.y
    assert leaky[stored.test_rows].mean() > 0.7
    assert accuracy["map_accuracy"]["overall_accuracy"]["mean"] < 0.55


def test_without_smoothing_no_pixel_is_read(workspace, monkeypatch):
    monkeypatch.setattr(ArrayLayer, "compute", lambda *arguments: pytest.fail("A pixel was read."))
    _, accuracy = run_on_image(workspace, *make_noisy_site(), map={"minimum_mapping_unit": 1})
    assert accuracy["map_accuracy"]["post_processed"] is None
    assert accuracy["map_accuracy"]["macro_f1"]["mean"] == accuracy["results"][0]["macro_f1"]["mean"]


def test_small_polygons_that_merge_into_their_neighbors_are_wrong(workspace):
    """Each polygon of class 1 has 4 px, and touches one of class 0 that has 100."""
    corners = np.repeat(np.column_stack([np.arange(10) * 100, np.zeros(10, int)]), 2, axis=0) + [(0, 0), (0, 10)] * 10
    rows = make_rows([0, 1] * 10, [100, 4] * 10, corners, unit="polygon")
    samples = make_samples(rows, [rows.target.y + np.random.default_rng(0).normal(0, 0.01, 20)])
    recipe = make_recipe(["all"], {"repeats": 4}, unit="polygon", map={"minimum_mapping_unit": 5})
    postprocess = create_split_postprocessor(recipe, rows.grid, {}, None, workspace)
    accuracy = run_experiment(recipe, samples, {"all": [0]}, 0, workspace, postprocess).accuracy
    assert accuracy["results"][0]["confusion"] == [[20, 0], [0, 20]]
    assert accuracy["map_accuracy"]["post_processed"]["confusion"] == [[20, 20], [0, 0]]


@pytest.mark.parametrize(
    "validation", [{"folds": 3, "repeats": 1}, {"split": "pixel"}, {"buffer": 25}, {"reference": {"path": "a.gpkg"}}]
)
def test_every_design_scores_a_map_with_gaps_on_remote_workers(tmp_path, validation):
    image, rows = make_noisy_site()
    image[:, 3:5] = np.nan
    rows = replace(rows, plots=rows.plots.assign(held_out=("reference" in validation) & (np.arange(100) >= 50)))
    workspace = Workspace(open_store(tmp_path), PicklingRunner(1))
    _, accuracy = run_on_image(workspace, image, rows, validation, map={"probability_smoothing": 3})
    smoothed, raw = accuracy["map_accuracy"], accuracy["results"][0]
    assert np.sum(smoothed["post_processed"]["confusion"], axis=0).tolist() == np.sum(raw["confusion"], axis=0).tolist()
    assert smoothed["overall_accuracy"]["mean"] > raw["overall_accuracy"]["mean"] + 0.05
