import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from quadrat.evaluation.selection.permutation import PermutationEvaluator
from quadrat.recipe.classifiers import CLASSIFIER_REGISTRY
from tests.estimators.sample_tables import fit_classifier, make_blobs, make_classifier_settings


def shuffle_columns(values, columns, donors):
    table = values.copy()
    table[columns] = values[columns][:, donors]
    return table


@pytest.mark.parametrize("group", [np.arange(8), np.array([2, 0, 0, 1, 2, 2, 3, 0])], ids=["bands", "families"])
@pytest.mark.parametrize("name", CLASSIFIER_REGISTRY)
def test_drops_equal_those_from_predicting_each_shuffled_table(name, group, monkeypatch):
    monkeypatch.setattr("quadrat.estimators.model.PERMUTED_SCORE_BATCH_SIZE", 1000)
    train, train_labels = make_blobs(300, 8, 5)
    train[6] = 1
    model = fit_classifier(make_classifier_settings(name), train[:, train_labels != 1], train_labels[train_labels != 1])
    values, labels = make_blobs(200, 8, 5, seed=1)
    labels[labels == 4] = 3
    values[2, ::5], values[4, ::7] = np.nan, np.inf
    rng = np.random.default_rng(0)
    weights, shuffles = rng.uniform(1, 3, 200), [rng.permutation(200) for _ in range(2)]

    def compute_macro_f1(table):
        return f1_score(labels, model.predict(table), labels=range(4), average="macro", sample_weight=weights)

    def compute_accuracy(table):
        return accuracy_score(labels, model.predict(table), sample_weight=weights)

    def compute_true_probability(table):
        probabilities = model.predict_probabilities(table)[labels, np.arange(200)]
        return np.mean([np.average(probabilities, weights=weights * (labels == label)) for label in range(4)])

    evaluator = PermutationEvaluator(model, values, labels, weights)
    for score, drops in [
        (compute_macro_f1, evaluator.compute_score_drops("macro_f1", group, shuffles)),
        (compute_accuracy, evaluator.compute_score_drops("overall_accuracy", group, shuffles)),
        (compute_true_probability, evaluator.compute_ranking_drops(group, shuffles)),
    ]:
        permuted_scores = [
            [score(shuffle_columns(values, group == group_index, donors)) for donors in shuffles]
            for group_index in np.unique(group)
        ]
        assert drops == pytest.approx(score(values) - np.mean(permuted_scores, axis=1), abs=1e-6)
        assert drops.max() > 0.01
        assert drops[group[6]] == 0
