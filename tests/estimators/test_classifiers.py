import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catboost import CatBoostClassifier
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from quadrat.core.errors import LimitError, RecipeError
from quadrat.estimators import count_votes, load_model
from quadrat.estimators.boosting import build_catboost_options
from quadrat.recipe.classifiers import CLASSIFIER_REGISTRY, ClassifierSettings
from quadrat.recipe.validation_errors import validate_settings
from testkit.labelled_pixels import read_site
from tests.estimators.sample_tables import fit_classifier, make_blobs, make_classifier_settings

every_classifier = pytest.mark.parametrize("name", CLASSIFIER_REGISTRY)


def fit_library_model(settings, values, labels, weights=None):
    if settings.name == "random_forest":
        return RandomForestClassifier(**settings.params, random_state=0).fit(values.T, labels, weights)
    options = build_catboost_options(settings.parameters, *values.shape)
    model = CatBoostClassifier(**options, loss_function="MultiClass", thread_count=1, allow_writing_files=False)
    return model.fit(values.T, labels, sample_weight=weights, verbose=False)


def assert_matches_library(library, model, pixels, tolerance=1e-5):
    assert np.array_equal(model.predict(pixels), library.predict(pixels.T).ravel())
    np.testing.assert_allclose(model.predict_probabilities(pixels), library.predict_proba(pixels.T).T, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "n_classes", "params"),
    [
        ("catboost", 2, {}),
        ("catboost", 18, {"subsample": 0.5}),
        ("catboost", 35, {"depth": 1, "bagging_temperature": 0.5}),
        ("catboost", 3, {"depth": 8, "quick": False, "iterations": 9}),
        ("random_forest", 2, {}),
        ("random_forest", 18, {}),
        ("random_forest", 3, {"max_leaf_nodes": 40, "criterion": "entropy"}),
    ],
)
def test_tree_predictions_match_the_library(name, n_classes, params):
    settings, (values, labels) = make_classifier_settings(name, **params), make_blobs(700, 6, n_classes)
    pixels = np.concatenate([values, make_blobs(9000, 6, n_classes, seed=1)[0]], axis=1)
    assert_matches_library(
        fit_library_model(settings, values, labels), fit_classifier(settings, values, labels), pixels
    )


def test_mixed_leaves_differ_from_the_library_only_at_exact_ties():
    settings, (values, labels) = (
        make_classifier_settings("random_forest", min_samples_leaf=4, max_features=0.5),
        make_blobs(700, 6, 35),
    )
    pixels = make_blobs(9000, 6, 35, seed=1)[0]
    probabilities = fit_library_model(settings, values, labels).predict_proba(pixels.T)
    # Sums of thirds and sevenths that are equal on paper are parted by rounding, in either implementation.
    predicted_probabilities = probabilities[np.arange(9000), fit_classifier(settings, values, labels).predict(pixels)]
    np.testing.assert_allclose(predicted_probabilities, probabilities.max(axis=1), rtol=1e-12)


@pytest.mark.parametrize("name", ["catboost", "random_forest"])
def test_threshold_values_and_weighted_rows_match_the_library(name):
    settings, (values, labels) = make_classifier_settings(name), make_blobs(400)
    # Neighbouring float32 values, whose midpoints float32 cannot hold, and whole numbers, whose midpoints it can.
    values[:3] = np.float32(4096) + np.round(values[:3]) * np.spacing(np.float32(4096))
    values[3:] = 2 * np.round(values[3:])
    weights, pixels = np.resize([0.5, 0.5, 2.0, 1.5, 0.5], 400), values.copy()
    pixels[3:] += 1
    assert_matches_library(
        fit_library_model(settings, values, labels, weights), fit_classifier(settings, values, labels, weights), pixels
    )


@pytest.mark.parametrize("site", ["para_s2_l2a", pytest.param("indian_pines", marks=pytest.mark.integration)])
@pytest.mark.parametrize("name", ["catboost", "random_forest"])
def test_tree_predictions_match_the_library_on_real_pixels(data, name, site):
    pixels, settings = read_site(site), ClassifierSettings(name=name)
    train, _ = next(pixels.generate_splits(1, 1500))
    values, labels = pixels.values[:, train], pixels.labels[train]
    assert_matches_library(
        fit_library_model(settings, values, labels), fit_classifier(settings, values, labels), pixels.values
    )


@pytest.mark.parametrize(("n_classes", "params"), [(2, {}), (5, {"C": 0.5, "gamma": 0.4})])
def test_svm_matches_scikit_learn_where_a_class_wins_all_its_pairs(n_classes, params):
    (values, labels), pixels = make_blobs(300, 6, n_classes), make_blobs(1500, 6, n_classes, seed=1)[0]
    weights, scaler = np.resize([0.5, 1.5, 1], 300), StandardScaler().fit(values.T)
    library = SVC(**{"C": 10} | params).fit(scaler.transform(values.T), labels, weights)
    model = fit_classifier(make_classifier_settings("svm", **params), values, labels, weights)
    has_winner = model.predict_scores(pixels).max(axis=1) > 0.01
    assert has_winner.mean() > 0.95
    assert np.array_equal(model.predict(pixels)[has_winner], library.predict(scaler.transform(pixels.T))[has_winner])


def test_extra_trees_by_name_have_scikit_learns_defaults():
    values, labels = make_blobs(300)
    library = ExtraTreesClassifier(11, random_state=0).fit(values.T, labels)
    model = fit_classifier(make_classifier_settings("extra_trees"), values, labels)
    assert_matches_library(library, model, make_blobs(2000, seed=1)[0])


def test_lda_equals_scikit_learn():
    values, labels = make_blobs(403, 9)
    library = LinearDiscriminantAnalysis(solver="lsqr").fit(values.T.astype(float), labels)
    assert_matches_library(
        library,
        fit_classifier(make_classifier_settings("lda", shrinkage=0), values, labels),
        make_blobs(2000, 9, seed=1)[0],
    )


def test_maximum_likelihood_equals_bayes_rule_on_normal_densities():
    (values, labels), pixels = make_blobs(403, 5), make_blobs(2000, 5, seed=1)[0]
    class_values = [values[:, labels == label].astype(float) for label in range(4)]
    joint = np.array(
        [x.shape[1] * multivariate_normal(x.mean(axis=1), np.cov(x, ddof=0)).pdf(pixels.T) for x in class_values]
    )
    model = fit_classifier(make_classifier_settings("maximum_likelihood", shrinkage=0, pooling=0), values, labels)
    np.testing.assert_allclose(model.predict_probabilities(pixels), joint / joint.sum(axis=0), atol=1e-5)
    pooled = fit_classifier(
        make_classifier_settings("maximum_likelihood", pooling=1), values, labels
    ).predict_probabilities(pixels)
    np.testing.assert_allclose(
        pooled, fit_classifier(make_classifier_settings("lda"), values, labels).predict_probabilities(pixels), atol=1e-5
    )


@pytest.mark.parametrize("standardize", [False, True])
def test_minimum_distance_equals_scikit_learn(standardize):
    units = np.float32([1, 10, 0.1, 3, 1, 1000])[:, None]
    (values, labels), pixels = make_blobs(403), make_blobs(2000, seed=1)[0] * units
    values *= units
    scale = values.std(axis=1) if standardize else 1
    expected = NearestCentroid().fit(values.T.astype(float) / scale, labels).predict(pixels.T.astype(float) / scale)
    model = fit_classifier(make_classifier_settings("minimum_distance", standardize=standardize), values, labels)
    assert np.array_equal(model.predict(pixels), expected)


@pytest.mark.parametrize(
    "settings",
    [
        make_classifier_settings("lda", shrinkage=0.1),
        make_classifier_settings("ml", shrinkage=0.1, pooling=0.2),
        make_classifier_settings("minimum_distance"),
    ],
)
def test_integer_weights_equal_repeated_rows(settings):
    values, labels = make_blobs(90)
    counts = np.random.default_rng(0).integers(1, 6, 90)
    weighted, repeated = (
        fit_classifier(settings, values, labels, counts * 1.0),
        fit_classifier(settings, values.repeat(counts, 1), labels.repeat(counts)),
    )
    np.testing.assert_allclose(
        weighted.predict_probabilities(values), repeated.predict_probabilities(values), atol=1e-5
    )


@pytest.mark.parametrize("name", ["catboost", "random_forest", "lda", "maximum_likelihood"])
def test_class_weights_map_more_of_a_rare_class(name):
    labels = (np.arange(2000) % 20 == 0).astype(np.uint8)
    values = (np.random.default_rng(0).normal(size=(2, 2000)) + labels).astype(np.float32)
    unweighted = make_classifier_settings(name, **{"max_depth": 4} if name == "random_forest" else {})
    balanced = validate_settings(ClassifierSettings, unweighted.model_dump() | {"class_weights": True})
    assert fit_classifier(unweighted, values, labels).predict(values).mean() < 0.05
    assert fit_classifier(balanced, values, labels).predict(values).mean() > 0.12


@every_classifier
def test_missing_values_are_the_training_median_in_fitting_and_in_prediction(name):
    (values, labels), pixels = make_blobs(301), make_blobs(600, seed=1)[0]
    values[0, :50], values[1, :20], values[5] = np.nan, np.inf, np.nan
    pixels[0, ::2], pixels[1, ::3], pixels[2, ::5], pixels[:, 7] = -np.inf, np.nan, np.inf, np.nan
    medians = np.float32([np.median(row[np.isfinite(row)]) for row in values[:5]] + [0])[:, None]
    filled_values, filled_pixels = (np.where(np.isfinite(table), table, medians) for table in (values, pixels))
    expected = fit_classifier(make_classifier_settings(name), filled_values, labels).predict_probabilities(
        filled_pixels
    )
    assert np.array_equal(
        fit_classifier(make_classifier_settings(name), values, labels).predict_probabilities(pixels), expected
    )


@every_classifier
def test_class_indices_are_preserved_without_training_rows(name):
    values, labels = make_blobs(200, n_classes=2, noise=0.1)
    model = fit_classifier(make_classifier_settings(name), values, labels * 2 + 1, n_classes=5)
    assert np.array_equal(model.predict(values), labels * 2 + 1)
    assert model.predict_probabilities(values).sum(axis=1).astype(bool).tolist() == [False, True, False, True, False]
    assert count_votes([model], [range(6)], values).sum(axis=1).tolist() == [0, 100, 0, 100, 0]


@every_classifier
def test_degenerate_tables_fit_and_predict(name):
    settings, (values, labels) = make_classifier_settings(name), make_blobs(12, 300, 3, noise=0.2)
    test_values = make_blobs(12, 300, 3, seed=1, noise=0.2)[0]
    assert np.mean(fit_classifier(settings, values, labels).predict(test_values) == labels) > 0.9, (
        "more columns than rows"
    )
    assert set(fit_classifier(settings, values, labels * 0 + 2).predict(test_values)) == {2}, "one class"
    assert set(fit_classifier(settings, values * 0, labels, 1.0 + (labels == 1)).predict(test_values)) == {1}, (
        "nothing varies"
    )
    exact = np.float32([labels, labels, labels * 0])
    assert np.array_equal(fit_classifier(settings, exact, labels).predict(exact), labels), (
        "nothing varies within a class"
    )
    single_row_model = fit_classifier(settings, values[:, :3], labels[:3])
    assert np.array_equal(single_row_model.predict(values[:, :3]), labels[:3]), "one row of each class"
    assert single_row_model.predict(test_values[:, :0]).shape == (0,)
    assert np.isfinite(single_row_model.predict_probabilities(np.full_like(test_values, 3e38))).all()


@pytest.fixture(scope="module")
def models():
    values, labels = make_blobs(400, 7, 18)
    return [fit_classifier(make_classifier_settings(name), values, labels) for name in CLASSIFIER_REGISTRY]


@given(start=st.integers(0, 9000), size=st.integers(1, 1500))
def test_a_pixel_has_one_value_in_any_batch(models, start, size):
    pixels = make_blobs(10_500, 7, 18, seed=1)[0]
    for model in models:
        padded_batch = model.predict_probabilities(pixels[:, max(start - 777, 0) : start + size])[:, -size:]
        assert np.array_equal(model.predict_probabilities(pixels[:, start : start + size]), padded_batch)


def test_votes_sum_the_predictions_on_per_model_columns(models):
    rng, pixels = np.random.default_rng(0), make_blobs(20_000, 12, 18)[0]
    pixels[3, ::4] = np.nan
    columns = [rng.permutation(12)[:7].tolist() for _ in models]
    expected = sum(
        model.predict(pixels[model_columns]) == np.arange(18)[:, None]
        for model, model_columns in zip(models, columns, strict=True)
    )
    votes = count_votes(models, columns, pixels)
    assert votes.dtype == np.uint16
    assert np.array_equal(votes, expected)
    with pytest.raises(ValueError, match="fitted on 7 columns, but was given 12"):
        models[0].predict(pixels)
    with pytest.raises(IndexError):
        count_votes(models[:1], [range(6, 13)], pixels)


def test_models_round_trip_through_npz_and_pickle(models):
    pixels = make_blobs(500, 7, 18, seed=1)[0]
    for model in models:
        expected, file = model.predict_probabilities(pixels), io.BytesIO()
        np.savez(file, allow_pickle=False, **model.to_arrays())
        for copy in (load_model(np.load(io.BytesIO(file.getvalue()))), pickle.loads(pickle.dumps(model))):
            assert np.array_equal(copy.predict_probabilities(pixels), expected)


@pytest.mark.parametrize("name", ["ensemble", "catboost", "random_forest"])
def test_concurrent_fits_are_seeded_and_write_no_files_or_output(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    values, labels = make_blobs(300)
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(
            lambda seed: fit_classifier(make_classifier_settings(name), values, labels, seed=seed), [1, 1, 1, 2**40 + 2]
        )
        first, second, third, other = (model.predict_probabilities(values).tobytes() for model in fits)
    assert first == second == third != other
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_covariance_size_limit_raises():
    with pytest.raises(LimitError, match="at most 2,236 bands here, but was given 3,000"):
        fit_classifier(make_classifier_settings("maximum_likelihood"), *make_blobs(40, 3000, 20))


@pytest.mark.parametrize("raw_name", ["rf", "RF", "Random Forest", "random-forest", "RandomForestClassifier"])
def test_classifier_name_is_normalized(raw_name):
    assert validate_settings(ClassifierSettings, raw_name) == validate_settings(
        ClassifierSettings, {"name": "random_forest", "params": None}
    )


def test_settings_round_trip_through_json():
    settings = validate_settings(ClassifierSettings, {"name": "CatBoost", "title": "deep", "params": {"Max Depth": 8}})
    assert (settings.title, settings.params, settings.class_weights) == ("deep", {"depth": 8}, "none")
    assert ClassifierSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("raw_settings", "message"),
    [
        ("catbost", "Did you mean 'catboost'"),
        ({"name": "catboost", "params": {"iteratons": 5}}, "params: .*'iteratons'. Did you mean 'iterations'"),
        ({"name": "catboost", "params": {"depth": 40}}, "params.depth: must be less than or equal to 12"),
        ({"name": "catboost", "params": {"max_depth": 40}}, "must be less than or equal to 12, but got 40"),
        ({"name": "catboost", "params": {"depth": 12, "iterations": 9000}}, "Lower iterations or depth"),
        ({"name": "catboost", "params": {"grow_policy": "Lossguide"}}, "symmetric trees only"),
        ({"name": "catboost", "params": {"trees": 5, "iterations": 6}}, "a second time"),
        ({"name": "catboost", "params": {"subsample": 0.5, "bootstrap_type": "No"}}, "Bernoulli or MVS"),
        ({"name": "rf", "params": {"n_jobs": -1}}, "--workers"),
        ({"name": "rf", "params": {"class_weight": "balanced"}}, "class_weights: balanced"),
        ({"name": "lda", "params": {"shrinkage": 2}}, "params.shrinkage: must be less than or equal to 1"),
        ({"name": "minimum_distance", "class_weights": "balanced"}, "Remove class_weights"),
    ],
)
def test_invalid_settings_raise_with_the_cause(raw_settings, message):
    with pytest.raises(RecipeError, match=message):
        validate_settings(ClassifierSettings, raw_settings)


def test_extra_trees_give_scikit_learns_probabilities():
    values = np.random.default_rng(0).normal(size=(6, 400)).astype(np.float32)
    labels = (values[0] + values[1] > 0).astype(np.uint8)
    params = {"n_estimators": 10, "random_state": 3, "bootstrap": True}
    settings = ClassifierSettings(name="random_forest", params=params | {"extra_trees": True})
    expected = ExtraTreesClassifier(**params).fit(values[:, :200].T, labels[:200]).predict_proba(values.T)
    actual = fit_classifier(settings, values[:, :200], labels[:200]).predict_probabilities(values)
    np.testing.assert_allclose(actual.T, expected, atol=1e-6)


@pytest.mark.parametrize("weights", [None, np.resize([0.5, 0.5, 2.0, 1.5, 0.5], 400)], ids=["equal", "weighted"])
@pytest.mark.parametrize("draw", [{"max_samples": 0.37}, {"bootstrap": False}], ids=str)
def test_bootstrap_samples_match_scikit_learn(draw, weights):
    settings, (values, labels) = make_classifier_settings("random_forest", n_estimators=8, **draw), make_blobs(400)
    library = fit_library_model(settings, values, labels, weights)
    assert_matches_library(library, fit_classifier(settings, values, labels, weights), make_blobs(2000, seed=1)[0])


def test_forest_fit_does_not_reset_warning_filters(monkeypatch):
    resets = []
    monkeypatch.setattr("warnings.resetwarnings", lambda: resets.append(1))
    values, labels = np.arange(20, dtype=np.float32)[None], np.repeat(np.uint8([0, 1]), 10)
    model = fit_classifier(ClassifierSettings(name="random_forest"), values, labels)
    assert model.predict(values).tolist() == labels.tolist()
    assert not resets
