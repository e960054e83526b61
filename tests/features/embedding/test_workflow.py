import shutil

import numpy as np
import pytest

import quadrat
from quadrat.core.errors import QuadratError
from quadrat.evaluation.auto import expand_auto_scenarios
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.workspace import open_layer_graph
from quadrat.preflight.report import check_recipe
from quadrat.recipe.loading import load_recipe
from quadrat.storage.store import open_store
from tests.features.embedding.fake_model import FakeEncoder, write_fake_model
from tests.sites import TRUE_CLASSES, read_map, write_small_site


def write_site(directory, chip=16, **changes):
    features = {"deep": {"op": "embedding", "of": "img.nir", "model": "model", "chip": chip, "components": 4}}
    settings = {"features": features, "scenarios": {"deep": ["img", "deep"]}, "validation": {"repeats": 2}}
    return write_small_site(directory, **settings | changes)


@pytest.mark.parametrize("unit", ["pixel", "polygon"])
def test_sampling_embeds_only_the_chips_that_hold_plots(tmp_path, fake_model, unit):
    with open_layer_graph(load_recipe(write_site(tmp_path, unit=unit))) as graph:
        layer = graph.get_layer("deep")
        graph.unit.extract_features(graph.reference, [layer])
    rows, columns = np.indices(TRUE_CLASSES.shape) % 40 + 0.5
    plot_mask = np.pad(np.hypot(rows - 20, columns - 20) < 4.5, 16)
    top, left = np.array(layer.chip_grids[0].origin) + 4
    chips = np.lib.stride_tricks.sliding_window_view(plot_mask, (16, 16))[top::12, left::12].any(axis=(2, 3))
    assert len(FakeEncoder.chips) == chips.sum() < chips.size / 2


@pytest.mark.integration
def test_stored_run_follows_a_moved_model_and_refuses_a_changed_one(tmp_path, fake_model):
    run = quadrat.run(write_site(tmp_path), workers=1)
    assert (read_map(run) == TRUE_CLASSES + 1).mean() > 0.7
    public = open_store(str(run))
    assert len(public.read_json("run.json")["layers"]["deep"]["details"]["model_digest"]) == 24
    assert not any(fake_model.encode() in public.read(name) for name in public.list_names())

    changes = {"features.deep.model": shutil.move(fake_model, str(tmp_path / "moved"))}
    np.testing.assert_array_equal(read_map(quadrat.predict(run, changes=changes, workers=1)), read_map(run))
    write_fake_model(tmp_path / "moved", seed=1)
    with pytest.raises(QuadratError, match=r"the digest of the model \S+moved is \w+ and was \w+ there"):
        quadrat.predict(run, changes=changes)


def test_auto_offers_an_embedding_as_a_candidate_of_its_own(tmp_path, fake_model):
    with open_layer_graph(load_recipe(write_site(tmp_path, scenarios="auto"))) as graph:
        candidates = expand_auto_scenarios(graph).scenarios
    assert [name for name, layers in candidates.items() if "deep" in layers] == ["auto: all features, embeddings"]
    assert set(candidates["auto: all features, embeddings"]) == set().union(*candidates.values())


def test_check_estimates_the_cost_and_reports_errors_without_embedding(tmp_path, fake_model):
    def check_site(**changes):
        return check_recipe(load_recipe(write_site(tmp_path, **changes)), ThreadRunner(1))

    # 56,000 pixels, at 0.18 s for each 12 x 12.
    assert "layers 70 s" in check_site().sections[-1].lines[1]
    assert "too small for embeddings" in str(check_site(chip=112).error_collector.errors)
    shutil.rmtree(fake_model)
    assert "has no config.json" in str(check_site().error_collector.errors)
    with pytest.raises(QuadratError, match=r"has no config\.json"):
        quadrat.run(write_site(tmp_path))
    assert FakeEncoder.chips == []


@pytest.mark.integration
def test_auto_offers_the_embedding_and_scores_the_smoothed_map(tmp_path, fake_model):
    run = quadrat.run(write_site(tmp_path, scenarios="auto"), workers=1)
    assert any("deep" in references for references in run.reader.recipe.scenarios.values())
    assert run.accuracy["map_accuracy"]["post_processed"]
    assert (read_map(run) == TRUE_CLASSES + 1).mean() > 0.7
