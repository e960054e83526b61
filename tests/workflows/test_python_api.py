"""The Python API: samples and splits, maps as arrays, GeoDataFrames, and scikit-learn estimator objects."""

import inspect
import shutil
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from click.testing import CliRunner
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import quadrat
from quadrat.core.errors import ExperimentError, RecipeError, ReferenceDataError, StoreError
from quadrat.storage.store import open_store
from quadrat.workflows.run import Run
from quadrat_flows.cli import main
from tests.sites import GRID, read_map, write_small_site

PIPELINE = make_pipeline(StandardScaler(), LinearSVC())
OWN_MODULE = """
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

class NearestMean(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        return self

    def predict(self, X):
        return self.classes_[np.square(X[:, None] - self.means_).sum(axis=2).argmin(axis=1)]
"""


class UntrustedClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        return self


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    options = {"features": {}, "scenarios": None, "validation": {"repeats": 2, "audit": False}}
    return write_small_site(tmp_path_factory.mktemp("site"), **options)


@pytest.fixture(scope="module")
def plots(recipe):
    """The plots of the file in another CRS, with a column of mixed types and one plot without a label."""
    frame = gpd.read_file(recipe.with_name("plots.gpkg")).to_crs(4326).rename_geometry("outline")
    frame = pd.concat([frame, frame[:1].assign(cover=None)]).set_axis(range(100, 136))
    return frame.assign(remark=[1, "wet", None] * 12)


@pytest.fixture(scope="module")
def run(recipe, plots):
    classifiers = [{"estimator": PIPELINE, "title": "svm"}, "lda"]
    changes = {"map": {"classifier": "svm", "probabilities": True}}
    return quadrat.run(recipe, reference=plots, classifiers=classifiers, changes=changes, workers=1)


@pytest.fixture(scope="module")
def samples(recipe):
    return quadrat.load_samples(recipe, workers=1)


def test_the_table_has_the_pixels_under_the_plots(recipe, samples):
    table, splits = samples
    assert list(table) == ["img.red", "img.nir", "label", "group"]
    assert samples.scenarios == {"all": ["img.red", "img.nir"]}
    with rasterio.open(recipe.with_name("image.tif")) as raster:
        np.testing.assert_array_equal(samples.X, list(raster.sample(samples.locations.get_coordinates().to_numpy())))
    covers = samples.locations.sjoin(gpd.read_file(recipe.with_name("plots.gpkg")))["cover"]
    assert covers.sort_index().tolist() == samples.y.tolist()
    for train, test in splits.split(table):
        assert not set(samples.groups[train]) & set(samples.groups[test])


@pytest.mark.parametrize(("rows", "message"), [(slice(10), "but X has 10"), (slice(None, None, -1), "original order")])
def test_the_splitter_refuses_other_rows(samples, rows, message):
    with pytest.raises(ExperimentError, match=message):
        samples.splits.split(samples.X[rows])


def test_an_estimator_object_gets_the_scores_of_cross_val_score(run, samples):
    expected = cross_val_score(PIPELINE, samples.X.astype(float), samples.y, cv=samples.splits, scoring="f1_macro")
    assert [result["classifier"] for result in run.accuracy["results"]] == ["svm", "lda"]
    assert len(set(expected)) == 2
    np.testing.assert_allclose(run.accuracy["results"][0]["macro_f1"]["values"], expected, atol=1e-6)
    assert not hasattr(PIPELINE[-1], "coef_")


def test_a_geodataframe_names_plots_by_its_index_and_stays_private(run, recipe, plots):
    assert [(plot["id"], plot["reason"]) for plot in run.accuracy["left_out"]] == [("135", "has no label")]
    assert not any(b"GeoDataFrame" in path.read_bytes() for path in Path(run).iterdir())
    with pytest.raises(ReferenceDataError, match="has no CRS"):
        quadrat.load_samples(recipe, reference=plots.set_crs(None, allow_override=True))


def test_stored_estimators_reproduce_the_map(run):
    np.testing.assert_array_equal(quadrat.predict(run, workers=1).open_map(), read_map(run))


def test_open_map_has_the_grid_and_the_legend(run):
    classes = run.open_map()
    assert (classes.odc.geobox, classes.attrs["nodata"]) == (GRID, 0)
    assert dict(zip(classes.codes, classes.labels, strict=True)) == {1: "forest", 2: "meadow", 3: "water"}
    np.testing.assert_array_equal(run.open_map("agreement"), read_map(run, "agreement.tif"))
    probabilities = run.open_map("probabilities")
    assert (probabilities.dims, probabilities.band.values.tolist()) == (("band", "y", "x"), classes.labels)
    with pytest.raises(StoreError, match=r"no raster 'agrement'.*agreement"):
        run.open_map("agrement")


def test_recipe_text_cannot_train_an_estimator_object(recipe):
    classifier = {"name": "scikit_learn", "params": {"description": "LinearSVC()", "digest": "0"}}
    with pytest.raises(RecipeError, match="recipe text runs no code"):
        quadrat.run(recipe, classifiers=[classifier])


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (LogisticRegression, "is a class"),
        (StandardScaler(), "neither a classifier nor a regressor"),
        (Ridge(), "not a classifier"),
        (UntrustedClassifier(), r"trust=\['.*UntrustedClassifier'\]"),
        (make_pipeline(FunctionTransformer(lambda rows: rows), LinearSVC()), "lambda"),
    ],
)
def test_an_unsuitable_estimator_is_refused_before_any_work(recipe, tmp_path, classifier, message):
    with pytest.raises(quadrat.QuadratError, match=message):
        quadrat.run(recipe, classifiers=[classifier], output=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.integration
def test_a_stored_run_imports_only_what_the_caller_trusts(recipe, tmp_path, monkeypatch):
    (tmp_path / "own_models.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    from own_models import NearestMean

    run = quadrat.run(recipe, classifiers=NearestMean(), trust=[NearestMean], output=tmp_path / "out", workers=1)
    monkeypatch.delitem(sys.modules, "own_models")
    with pytest.raises(ExperimentError, match=r"trust=\['own_models.NearestMean'\]"):
        quadrat.predict(run)

    # A model file that omits a type from its list is refused too.
    shutil.copytree(run.private_directory, tmp_path / "copy")
    models = open_store(tmp_path / "copy/models")
    for name in ("model-0.npz", "model-1.npz"):
        models.write_arrays(name, models.read_arrays(name) | {"types": np.array([], str)})
    with pytest.raises(ExperimentError, match="Untrusted types"):
        quadrat.predict(tmp_path / "copy", output=tmp_path / "other")
    assert "own_models" not in sys.modules

    result = CliRunner().invoke(main, ["predict", run.folder, "--trust", "own_models.NearestMean"])
    assert result.exit_code == 0, result.output
    np.testing.assert_array_equal(read_map(result.stdout.splitlines()[-1]), read_map(run))


def test_signature_of_open_map_can_be_inspected():
    assert list(inspect.signature(Run.open_map).parameters) == ["self", "name"]
