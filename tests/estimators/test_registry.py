"""A classifier defined outside the package needs only its parameters, its `Estimator` and one registration."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import quadrat
from quadrat.core.errors import ExperimentError, LimitError, RecipeError
from quadrat.estimators import Estimator, load_estimator_class, load_model
from quadrat.execution.runner import ThreadRunner
from quadrat.preflight.report import check_recipe
from quadrat.recipe.classifiers import CLASSIFIER_REGISTRY, ClassifierParameters, register_classifier
from quadrat.recipe.loading import load_recipe
from tests.estimators.sample_tables import fit_classifier, make_blobs, make_classifier_settings
from tests.sites import TRUE_CLASSES, read_map, write_small_site


class MedianParameters(ClassifierParameters):
    power: int = 2


@dataclass
class NearestMedian(Estimator):
    stored_type = "NearestMedian"

    medians: np.ndarray
    power: np.ndarray

    @classmethod
    def fit(cls, parameters, training):
        medians = [np.median(training.values[:, training.labels == i], axis=1) for i in range(training.n_classes)]
        return cls(np.array(medians), np.array(parameters.power)), np.arange(len(training.values))

    def predict(self, values):
        return 1 / (1e-6 + (abs(values.T[:, None] - self.medians) ** self.power).sum(axis=2))

    def save(self):
        return {"medians": self.medians, "power": self.power}

    @classmethod
    def load(cls, arrays):
        return cls(arrays["medians"], arrays["power"])


@pytest.fixture(autouse=True)
def register_nearest_median():
    register_classifier("nearest_median", MedianParameters, f"{__name__}:NearestMedian")
    yield
    CLASSIFIER_REGISTRY.pop("nearest_median", None)


def test_registered_classifier_is_mapped_and_its_stored_models_are_applied(tmp_path, monkeypatch):
    path = write_small_site(tmp_path, classifiers=[{"name": "Nearest median", "params": {"power": 1}}])
    trained = quadrat.run(path)
    assert trained.accuracy["map_accuracy"]["classifier"] == "nearest_median"
    assert (read_map(trained) == TRUE_CLASSES + 1).mean() > 0.7
    with np.load(Path(trained.private_directory, "models/model-0.npz")) as arrays:
        assert (arrays["kind"], arrays["power"]) == ("NearestMedian", 1)

    monkeypatch.delattr(NearestMedian, "fit")
    applied = quadrat.run(path, changes={"monitor": {"run": trained.folder, "method": "apply"}, "name": "applied"})
    assert applied.accuracy["map_accuracy"]["measured_in"] == Path(trained.folder).name
    np.testing.assert_array_equal(read_map(applied), read_map(trained))


def test_registered_parameters_are_validated(tmp_path):
    with pytest.raises(RecipeError, match=r"no parameter 'powr'\. Did you mean 'power'"):
        load_recipe(write_small_site(tmp_path, classifiers=[{"name": "nearest_median", "params": {"powr": 1}}]))


def test_preflight_uses_the_estimators_cost_and_size_limit(tmp_path, monkeypatch):
    def validate_size(class_count, column_count):
        raise LimitError(f"{column_count} columns are too many")

    recipe = load_recipe(write_small_site(tmp_path, classifiers=["nearest_median"]))
    assert "Processor time" in str(check_recipe(recipe, ThreadRunner(1)))
    monkeypatch.setattr(NearestMedian, "estimate_fit_seconds", lambda *_: 1e6)
    assert re.search(r"Processor time.*(hours|days| h\b)", str(check_recipe(recipe, ThreadRunner(1))))
    monkeypatch.setattr(NearestMedian, "validate_size", validate_size)
    with pytest.raises(LimitError, match="4 columns are too many"):
        quadrat.run(recipe)


@pytest.mark.parametrize("name", [*CLASSIFIER_REGISTRY, "nearest_median"])
def test_predict_and_default_permutation_agree_with_the_optional_capabilities(name):
    values, labels = make_blobs(120)
    model = fit_classifier(make_classifier_settings(name), values, labels)
    estimator, inputs = model.estimator, values[model.used_columns]
    assert type(estimator) is load_estimator_class(name)
    np.testing.assert_allclose(estimator.predict(inputs), model.predict_scores(values), rtol=1e-6)

    donor_rows = np.random.default_rng(0).permutation(120)
    ((_, groups, scores),) = model.iterate_permuted_scores(values, np.arange(6) // 2, donor_rows)
    for index, group in enumerate(groups):
        permuted = np.where((np.arange(6) // 2 == group)[:, None], values[:, donor_rows], values)
        expected = model.convert_to_probabilities(model.predict_scores(permuted))
        np.testing.assert_allclose(model.convert_to_probabilities(scores[:, index]), expected, atol=1e-4)


def test_unregistered_stored_type_is_named_in_the_error():
    arrays = fit_classifier(make_classifier_settings("nearest_median"), *make_blobs(40)).to_arrays()
    del CLASSIFIER_REGISTRY["nearest_median"]
    with pytest.raises(ExperimentError, match="stored models of type 'NearestMedian'"):
        load_model(arrays)


def test_loading_a_recipe_imports_no_estimator(tmp_path):
    script = (
        "import sys; from quadrat.recipe.loading import load_recipe; load_recipe(sys.argv[1]);"
        "assert not {'numba', 'sklearn', 'quadrat.estimators'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, write_small_site(tmp_path, classifiers=["rf"])], check=True)
