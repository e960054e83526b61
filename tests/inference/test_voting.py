from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from quadrat.estimators import fit_model
from quadrat.inference.ensemble import Ensemble
from quadrat.inference.gaps import NO_GAP, PermittedGaps, fit_permitted_gaps
from quadrat.inference.holdout import build_holdout
from quadrat.inference.voting import EnsemblePredictor
from quadrat.recipe.classifiers import ClassifierSettings
from quadrat.sampling.table import FeatureColumn

VALUES = np.random.default_rng(1).normal(size=(2, 600)).astype(np.float32)


@pytest.fixture
def models():
    rng, settings = np.random.default_rng(0), ClassifierSettings.model_validate("lda")
    labels = np.arange(18, dtype=np.uint8) % 3
    tables = rng.normal(size=(4, 2, 18)).astype(np.float32)
    return [fit_model(settings, table, labels, np.ones(18), 3, 0) for table in tables]


@pytest.fixture
def ensemble(models, workspace, tmp_path):
    paths = tuple(f"models/{tmp_path.name}-{index}.npz" for index in range(len(models)))
    for path, model in zip(paths, models, strict=True):
        workspace.store.write_arrays(path, model.to_arrays())
    columns = (FeatureColumn("img", "red"), FeatureColumn("img", "nir"))
    return Ensemble(workspace.store, paths, columns, ((0, 1),) * 4, ("a", "b", "c"), "mean_probability", None, None)


@pytest.mark.parametrize("has_voter_mask", [False, True])
def test_mean_probability_breaks_ties_among_the_leading_classes_only(models, ensemble, has_voter_mask):
    voter_mask = np.random.default_rng(2).random((4, 600)) < (0.6 if has_voter_mask else 1)
    voter_mask[0] = True
    predictions = np.array([model.predict(VALUES) for model in models])
    probabilities = np.array([model.predict_probabilities(VALUES) for model in models])
    expected_classes, first_classes, expected_agreement = [], [], []
    for row, voters in enumerate(voter_mask.T):
        votes = np.bincount(predictions[voters, row], minlength=3)
        scores = list(zip(votes, probabilities[voters, :, row].mean(axis=0), strict=True))
        expected_classes.append(scores.index(max(scores)))
        first_classes.append(votes.argmax())
        expected_agreement.append(round(100 * votes.max() / voters.sum()))
    assert np.not_equal(expected_classes, first_classes).sum() > 20

    arguments = VALUES, voter_mask if has_voter_mask else None
    planes = EnsemblePredictor(ensemble).predict(*arguments)
    assert planes["classes"][0].tolist() == expected_classes
    assert planes["agreement"][0].tolist() == expected_agreement
    layers = EnsemblePredictor(ensemble, include_probabilities=True).predict(*arguments)
    assert layers["classes"][0].tolist() == expected_classes
    mean_probabilities = np.mean(probabilities, axis=0, where=voter_mask[:, None])
    np.testing.assert_allclose(layers["probabilities"], mean_probabilities * 100, atol=0.501)
    assert (
        EnsemblePredictor(replace(ensemble, tie_break="first_class")).predict(*arguments)["classes"][0].tolist()
        == first_classes
    )


def test_a_row_needs_permitted_columns_and_a_permitted_count():
    values = np.float32([[1, 1, 1], [np.nan, 1, 1], [1, np.nan, 1], [1, np.nan, np.nan], [np.inf, np.nan, 1]]).T
    assert PermittedGaps((1, 2), 1).find_violations(values).tolist() == [NO_GAP, 0, NO_GAP, 1, 0]


def test_only_gaps_that_training_could_learn_are_permitted():
    labels = np.repeat([0, 1], [990, 10])
    rows = SimpleNamespace(target=SimpleNamespace(strata=labels), weight=np.ones(1000), is_zonal=False)
    values = np.ones((6, 1000), np.float32)
    values[1, 0] = np.nan  # A stray pixel.
    values[2, 990:] = np.nan  # Rare, but all of one class.
    values[3, 100:400] = np.nan
    values[4, 300:500] = np.nan
    values[5, 800:900] = np.nan  # Only in validation rows.
    training_mask = np.isfinite(values[5])
    assert fit_permitted_gaps(values, rows, training_mask) == ((2, 3, 4), 2)
    rows.is_zonal = True
    assert fit_permitted_gaps(values, rows, training_mask) == ((1, 2, 3, 4), 2)


def test_a_polygon_gets_the_models_that_held_it_out_or_else_the_main_models():
    test_rows = [np.array([0, 2]), np.array([2, 3]), np.array([1])]
    holdout = build_holdout(["a", "b", "twice", "twice", "never"], test_rows, main_model_count=2)
    voter_mask = holdout.select_voters(["new", "never", "twice", "b", "a"])
    assert [np.flatnonzero(voters).tolist() for voters in voter_mask.T] == [[0, 1], [0, 1], [1], [2], [0]]
