"""Model bundles, and the resolution of a recipe against a stored run."""

import pytest

import quadrat
from quadrat.graph.workspace import open_layer_graph
from quadrat.inference.bundle import ModelBundle
from quadrat.inference.resolution import resolve_recipe
from quadrat.recipe.loading import load_recipe
from quadrat.runs.writer import RunWriter
from tests.sites import write_small_site


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_small_site(
        tmp_path_factory.mktemp("site"),
        features={"pcs": {"op": "pca", "of": "img", "components": 2}},
        scenarios={"components": ["pcs"]},
        validation={"repeats": 2, "audit": False},
    )


@pytest.fixture(scope="module")
def run(recipe):
    return quadrat.run(recipe).reader


def test_loaded_bundle_saves_identical_files(run, workspace, tmp_path):
    bundle = ModelBundle.load(run, workspace.store)
    assert (bundle.scenario, bundle.unit, list(bundle.feature_settings)) == ("components", "pixel", ["pcs"])
    writer = RunWriter(tmp_path / "saved")
    bundle.save(writer)
    names = writer.store.list_names()
    assert {"models/index.json", "models/model-1.npz", "models/feature-0-0.npz"} < set(names)
    assert [name for name in names if writer.store.read(name) != run.store.read(name)] == []


def test_resolve_recipe_does_not_modify_the_graph(recipe, run):
    with open_layer_graph(load_recipe(recipe)) as graph:
        unfitted_layer = graph.get_layer("pcs")
        resolved = resolve_recipe(graph, run, reuse_fits=True)
        assert (resolved.map.scenario, resolved.features["pcs"].fit_from) == ("components", run.store.uri)
        assert graph.recipe == load_recipe(recipe)
        assert graph.derive_graph(resolved).get_layer("pcs") is not unfitted_layer
        assert graph.derive_graph(resolve_recipe(graph, run)).get_layer("pcs") is unfitted_layer
        with pytest.raises(AttributeError):
            graph.recipe = resolved
