from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from quadrat.estimators import fit_model
from quadrat.estimators.affine import exponentiate_block
from quadrat.estimators.axes import ClassScatter, fit_principal_axes, project_values
from quadrat.estimators.radial_basis import fit_kernel_ridge
from quadrat.estimators.stacking import learn_member_weights, make_group_folds
from tests.estimators.sample_tables import fit_classifier, make_blobs, make_classifier_settings

ENSEMBLE = make_classifier_settings("ensemble")


def test_exponential_matches_numpy():
    block = np.linspace(-40, 0, 4096, dtype=np.float32)[None]
    expected = np.exp(block.astype(float))
    exponentiate_block(block)
    np.testing.assert_allclose(block, expected, rtol=5e-6)


@pytest.mark.parametrize("shape", [(200, 6), (12, 40)], ids=["tall", "wide"])
def test_principal_axes_match_scikit_learn(shape):
    values = make_blobs(*shape)[0]
    expected = make_pipeline(StandardScaler(), PCA(3)).fit_transform(values.T.astype(float))
    np.testing.assert_allclose(
        np.abs(project_values(fit_principal_axes(values, 3), values)), np.abs(expected.T), atol=1e-4
    )


def test_discriminant_axes_give_scikit_learns_probabilities():
    values, labels = make_blobs(400)
    scatter = ClassScatter.fit(values, labels.astype(np.intp), np.ones(400), 4)
    axes = scatter.fit_discriminant_axes(0)
    log_odds = project_values(scatter.fit_log_odds(axes), project_values(axes, values))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(values.T, labels).predict_proba(values.T)
    np.testing.assert_allclose(special.softmax(log_odds, axis=0).T, expected, atol=1e-4)


def test_kernel_ridge_matches_scikit_learn():
    values, labels = make_blobs(208)
    targets, weights = np.eye(4)[labels], np.random.default_rng(0).uniform(1, 3, 208)
    nystroem = Nystroem(gamma=0.09, n_components=30, random_state=0).fit(values.T.astype(float))
    features = nystroem.transform(values.T.astype(float))
    expected = Ridge(0.001 * weights.sum()).fit(features, targets, weights).predict(features)
    model = fit_kernel_ridge(values, np.full(6, 0.3), nystroem.component_indices_, targets.T, weights, 0.001)
    np.testing.assert_allclose(model.predict(values).T, expected, atol=1e-3)


def test_kernel_ridge_is_stable_under_rounding_with_many_landmarks_in_few_dimensions():
    (values, labels), pixels = make_blobs(4000, 4), make_blobs(400, 4, seed=1)[0]
    targets, weights = np.eye(4)[labels].T, np.random.default_rng(0).lognormal(0, 2, 4000)
    predictions = [
        fit_kernel_ridge(values, np.full(4, 0.2 * factor), np.arange(400), targets, weights, 1e-5).predict(pixels)
        for factor in 1 + 2e-7 * np.arange(4)
    ]
    assert np.ptp(predictions, axis=0).max() < 0.05


def test_prediction_is_the_weighted_mean_of_the_members():
    values, labels = make_blobs(120, n_classes=3)
    model = fit_model(ENSEMBLE, values, labels, np.ones(120), 3, 0, np.arange(120) % 21)
    ensemble, pixels = model.estimator, make_blobs(1100, n_classes=3, seed=1)[0]
    assert ensemble.member_weights.all()
    z = (pixels.astype(float) - ensemble.scaler.centre[:, None]) * ensemble.scaler.gain[:, None]
    scaled = z / np.hypot(1, z)
    axes = project_values(ensemble.axes, scaled)
    scale, exponents, coefficients = ensemble.kernel_member
    kernel_values = np.exp(-cdist(exponents[:, :-2] / 2, axes.T * scale, "sqeuclidean"))
    tree_votes = ensemble.tree_member.predict(np.float32([*scaled, *axes])[ensemble.tree_inputs]).T
    members = [
        special.softmax(project_values(ensemble.linear_member, axes[-2:]), axis=0),
        special.softmax(project_values(coefficients, kernel_values), axis=0),
        tree_votes / tree_votes.sum(axis=0),
    ]
    expected = np.tensordot(ensemble.member_weights, members, 1) * ensemble.class_factors[:, None]
    np.testing.assert_allclose(model.predict_probabilities(pixels), expected / expected.sum(axis=0), atol=1e-3)


@pytest.mark.parametrize(
    "member_weights", [(0.2, 0.6, 0.2), (0.7, 0.2, 0.1), (0.6, 0, 0.4), (0, 0.6, 0.4), (0.7, 0.3, 0)]
)
def test_skipping_members_never_changes_the_argmax(member_weights):
    model, pixels = fit_classifier(ENSEMBLE, *make_blobs(200)), make_blobs(9001, seed=1, noise=1.5)[0]
    pixels[2, ::7] = np.nan
    overrides = {"member_weights": np.float32(member_weights), "class_factors": np.float32([0.8, 1, 1.1, 1.3])}
    linear_member = model.estimator.linear_member * np.float32(4)
    model = replace(model, estimator=replace(model.estimator, linear_member=linear_member, **overrides))
    np.testing.assert_array_equal(model.predict(pixels), model.predict_scores(pixels).argmax(axis=1))


@pytest.mark.parametrize(("group_count", "fold_count"), [(1, 0), (2, 2), (20, 3), (500, 2), (900, 1)])
def test_folds_hold_out_whole_groups_once(group_count, fold_count):
    groups = np.arange(group_count).repeat(3) * 7
    folds = make_group_folds(groups, groups % 2, np.random.default_rng(0))
    assert len(folds) == fold_count
    assert np.max(sum(folds)) <= 1
    assert not any(set(groups[fold]) & set(groups[~fold]) for fold in folds)


def test_member_weights_minimise_the_loss_with_many_groups_and_stay_near_equal_with_few():
    errors = np.random.default_rng(0).normal(size=(3, 1, 4000)) * np.array([1, 1.5, 2])[:, None, None]
    expected = optimize.minimize(
        lambda weights: np.square(np.tensordot(weights, errors, 1)).mean(),
        np.full(3, 1 / 3),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    ).x
    assert learn_member_weights(errors, np.ones(4000), np.arange(4000)) == pytest.approx(expected, abs=0.005)
    assert learn_member_weights(errors, np.ones(4000), np.arange(4000) % 2, 12) == pytest.approx([1 / 3] * 3, abs=0.04)


def test_groups_stop_a_member_from_being_rewarded_for_memorising_polygons():
    rng, groups = np.random.default_rng(0), np.arange(90).repeat(8)
    labels = (groups % 2).astype(np.uint8)
    values = np.float32(rng.normal(size=(8, 90))[:, groups] + 0.02 * rng.normal(size=(8, 720)))
    values[0] += 1.5 * labels
    linear_weights = [
        fit_model(ENSEMBLE, values, labels, np.ones(720), 2, 0, row_groups).estimator.member_weights[0]
        for row_groups in (None, groups)
    ]
    assert linear_weights[0] == 0
    assert linear_weights[1] > 0.2


def test_a_rare_overlapping_class_keeps_about_its_share():
    labels = (np.arange(3000) % 10 == 0).astype(np.uint8)
    values, pixels = np.float32(np.random.default_rng(0).normal(size=(2, 2, 3000)) + 0.7 * labels)
    assert fit_classifier(make_classifier_settings("lda"), values, labels).predict(pixels).mean() < 0.02
    assert fit_classifier(ENSEMBLE, values, labels).predict(pixels).mean() == pytest.approx(0.1, abs=0.03)


def test_a_table_too_wide_for_a_covariance_matrix_is_reduced(monkeypatch):
    monkeypatch.setattr("quadrat.estimators.ensemble.classifier.MAX_COVARIANCE_COLUMNS", 100)
    (values, labels), pixels = make_blobs(400, 200, noise=1.5), make_blobs(400, 200, seed=1, noise=1.5)[0]
    assert np.mean(fit_classifier(ENSEMBLE, values, labels).predict(pixels) == labels) > 0.97


@pytest.mark.parametrize("name", ["ensemble", "svm"])
def test_band_units_do_not_matter(name):
    (values, labels), settings = make_blobs(200), make_classifier_settings(name)
    rescaled = values * np.float32([2**-60, 1, 2**60, 1, 1024, 1])[:, None]
    expected = fit_classifier(settings, values, labels).predict_probabilities(values)
    np.testing.assert_allclose(fit_classifier(settings, rescaled, labels).predict_probabilities(rescaled), expected)
