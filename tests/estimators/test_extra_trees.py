import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from quadrat.estimators.extra_trees import fit_extra_trees
from tests.estimators.sample_tables import make_blobs


def fit_and_predict(values, labels, weights, pixels, tree_count=8, **options):
    forest, columns = fit_extra_trees(values, labels, weights, 4, tree_count, np.random.default_rng(0), **options)
    return forest, forest.predict(pixels[columns]) / tree_count


@pytest.mark.parametrize(("column_count", "sample_size"), [(6, None), (300, None), (24, 100)])
def test_tree_size_and_probabilities_match_scikit_learn(column_count, sample_size):
    (values, labels), (pixels, _) = (make_blobs(200, column_count, seed=seed, noise=1.5) for seed in (0, 1))
    weights = 1.0 + 3 * (labels == 0)
    expected = ExtraTreesClassifier(150, bootstrap=bool(sample_size), max_samples=sample_size, random_state=0).fit(
        values.T, labels, weights
    )
    forest, probabilities = fit_and_predict(values, labels, weights, pixels, 150, sample_size=sample_size)
    assert len(forest.nodes) == pytest.approx(sum(tree.get_n_leaves() - 1 for tree in expected), rel=0.04)
    # Two independent forests of 150 trees differ by about 0.035.
    assert np.abs(probabilities - expected.predict_proba(pixels.T)).mean() < 0.04


@pytest.mark.parametrize("pair", [(1, np.nextafter(np.float32(1), np.float32(2))), (-3e38, 3e38)])
def test_one_varying_column_among_constant_ones_separates_the_classes(pair):
    labels = np.arange(10) % 2
    values = np.zeros((40, 10), np.float32)
    values[17] = np.float32(pair)[labels]
    np.testing.assert_array_equal(fit_and_predict(values, labels, np.ones(10), values)[1], np.eye(4)[labels])


@pytest.mark.parametrize("column", [[0, 0, 0], [0, 0, 1]], ids=["root", "child"])
def test_equal_rows_share_a_leaf_with_their_weighted_class_fractions(column):
    values, weights = np.float32([column]), np.array([1.0, 3, 1e-9])
    probabilities = fit_and_predict(values, np.array([0, 2, 3]), weights, values)[1]
    np.testing.assert_allclose(probabilities[0], [0.25, 0, 0.75, 0], atol=1e-6)


def test_an_empty_table_raises():
    with pytest.raises(ValueError, match="`labels` is empty"):
        fit_extra_trees(np.empty((2, 0), np.float32), np.empty(0), np.empty(0), 2, 1, np.random.default_rng(0))
