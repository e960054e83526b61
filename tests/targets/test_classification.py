from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from quadrat.targets.classification import UNLABELED, ClassificationTarget
from tests.estimators.sample_tables import build_samples_from_rows, make_square_plots


def test_missing_and_unknown_labels_are_encoded_as_unlabeled():
    target = ClassificationTarget.encode_labels(("oak", "ash"), pd.Series(["ash", None, "oak", "elm"]))
    assert target.y.tolist() == [1, UNLABELED, 0, UNLABELED]
    assert target.labeled_mask.tolist() == [True, False, True, False]


def test_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    target = ClassificationTarget(("a", "b", "c"), rng.integers(3, size=60, dtype=np.uint8))
    rows, predicted, weight = np.arange(0, 60, 2), rng.integers(3, size=30), rng.uniform(1, 3, 60)
    expected = f1_score(target.y[rows], predicted, average="macro", sample_weight=weight[rows])
    assert target.compute_metrics(rows, predicted, weight)["macro_f1"] == pytest.approx(expected)


def test_aggregation_counts_each_models_vote_on_its_rows():
    target = ClassificationTarget(("a", "b"), np.zeros(3, np.uint8))
    votes = target.aggregate_predictions([([0, 1], [1, 0]), ([0], [1])])
    assert votes.tolist() == [[0, 2], [1, 0], [0, 0]]


def test_dropping_unlabeled_rows_keeps_values_plots_and_labels_aligned():
    rows = make_square_plots(4, side=2)
    labeled_table = build_samples_from_rows(rows, [rows.plot])
    assert labeled_table.drop_unlabeled_rows() is labeled_table

    target = replace(rows.target, y=np.where(rows.plot == 1, UNLABELED, rows.target.y))
    table = build_samples_from_rows(replace(rows, target=target), [rows.plot]).drop_unlabeled_rows()
    assert table.values[0].tolist() == table.rows.plots["id"].astype(int)[table.rows.plot].tolist()
    assert table.target.y.tolist() == [0] * 4 + [2] * 4 + [0] * 4
    assert table.rows.groups.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert len(table.rows.weight) == len(table.rows.pixel) == 12
    assert table.rows.key != rows.key
