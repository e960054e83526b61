from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

from quadrat.statistics.sample_size import compute_effective_sample_size
from quadrat.targets.metrics import compute_class_metrics, compute_margins, compute_overall_metrics, cross_tabulate


def test_weighted_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    reference, weight = rng.integers(0, 4, 300), rng.uniform(1, 9, 300)
    mapped = np.where(rng.random(300) < 0.6, reference, rng.integers(0, 5, 300))
    actual = compute_overall_metrics(compute_margins(cross_tabulate(mapped, reference, weight, (5, 5))))
    options = {"sample_weight": weight}
    assert actual["overall_accuracy"] == pytest.approx(metrics.accuracy_score(reference, mapped, **options))
    assert actual["kappa"] == pytest.approx(metrics.cohen_kappa_score(reference, mapped, **options))
    assert actual["macro_f1"] == pytest.approx(
        metrics.f1_score(reference, mapped, labels=range(4), average="macro", **options)
    )


def test_metrics_match_caret():
    table, caret = (pd.read_csv(Path(__file__).parents[1] / "statistics/r" / name) for name in ("table.csv", "car.csv"))
    caret = caret.groupby("test")["value"].apply(list)
    reference = pd.factorize(table["cover"], sort=True)[0]
    margins = compute_margins(cross_tabulate(np.digitize(table["value"], [2, 4]), reference, None, (3, 3)))
    assert [compute_overall_metrics(margins)[name] for name in ("overall_accuracy", "kappa")] == pytest.approx(
        caret["caret"]
    )
    for metric, caret_name in {"users_accuracy": "Precision", "producers_accuracy": "Recall", "f1": "F1"}.items():
        assert compute_class_metrics(margins)[metric] == pytest.approx(caret[caret_name])


def test_kappa_of_the_tree_nursery_study():
    confusion = np.where(np.eye(11), 0.5856, (1 - 0.5856) / 10)
    assert round(float(compute_overall_metrics(compute_margins(confusion))["kappa"]), 4) == 0.5442


def test_disagreement_of_olofssons_example():
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    areas = np.array([[200], [150], [3200], [6450]])
    actual_metrics = compute_overall_metrics(compute_margins(counts / counts.sum(axis=1, keepdims=True) * areas))
    assert actual_metrics["quantity_disagreement"] == pytest.approx(0.004493, abs=1e-6)
    assert actual_metrics["allocation_disagreement"] == pytest.approx(0.048995, abs=1e-6)


@given(arrays(int, (4, 4), elements=st.integers(0, 50)).filter(np.any))
def test_disagreements_add_up_to_the_error(confusion):
    overall, by_class = (
        compute_overall_metrics(compute_margins(confusion)),
        compute_class_metrics(compute_margins(confusion)),
    )
    names = ("quantity_disagreement", "allocation_disagreement")
    assert sum(overall[name] for name in names) == pytest.approx(1 - overall["overall_accuracy"])
    assert [by_class[name].sum() / 2 for name in names] == pytest.approx([overall[name] for name in names])


def test_a_class_that_is_never_mapped_has_no_users_accuracy_and_an_f1_of_zero():
    actual_metrics = compute_class_metrics(compute_margins(np.array([[5, 2], [0, 0]])))
    assert np.isnan(actual_metrics["users_accuracy"][1])
    assert actual_metrics["f1"][1] == 0


def test_effective_sample_size_matches_kish():
    assert compute_effective_sample_size(np.full(7, 3.0)) == pytest.approx(7)
    assert compute_effective_sample_size(np.array([8.0, 1, 1])) == pytest.approx(100 / 66)
