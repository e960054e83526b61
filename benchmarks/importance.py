"""Permutation importance of 1,251 layers on macro F1, beside scikit-learn's, for the same fitted trees."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.metrics import f1_score

from benchmarks.harness import Comparison, time_calls
from quadrat.estimators.boosting import export_trees
from quadrat.estimators.forest import export_forest
from quadrat.evaluation.selection.permutation import PermutationEvaluator
from testkit.labelled_pixels import fit_catboost, read_site, wrap_peer_model

LAYERS, TRAINING_ROWS, TEST_ROWS = 1251, 2000, 1000


def run() -> list[Comparison]:
    site, rng = read_site("neon_mlbs"), np.random.default_rng(0)
    # The cube's bands, and normalised differences of random pairs of them.
    first, second = site.values[rng.integers(len(site.values), size=(2, LAYERS - len(site.values)))]
    values = np.concatenate([site.values, (first - second) / (np.abs(first) + np.abs(second) + 1)])
    train, test = next(site.generate_splits(1, TRAINING_ROWS))
    test = rng.permutation(test)[:TEST_ROWS]
    table, train_labels = values[:, train], site.labels[train]
    boosted = fit_catboost(table, train_labels, iterations=200, depth=6, border_count=32, rsm=0.03)
    forest = RandomForestClassifier(100, random_state=0).fit(table.T, train_labels)
    pixels, labels = np.ascontiguousarray(values[:, test]), site.labels[test]
    return [
        _compare(
            "CatBoost, 200 trees", wrap_peer_model(boosted, export_trees), boosted, pixels, labels, thread_count=1
        ),
        _compare("random forest, 100 trees", wrap_peer_model(forest, export_forest), forest, pixels, labels),
    ]


def _compare(name, model, fitted, pixels, labels, **options) -> Comparison:
    def compute_macro_f1(estimator, table, truth):
        return f1_score(truth, estimator.predict(table, **options).ravel(), labels=np.unique(truth), average="macro")

    def run_scikit_learn():
        return permutation_importance(fitted, pixels.T, labels, scoring=compute_macro_f1, n_repeats=1, random_state=0)

    # scikit-learn draws one seed, and shuffles every column with it.
    permutation = np.random.RandomState(np.random.RandomState(0).randint(2**31)).permutation(len(labels))
    evaluator = PermutationEvaluator(model, pixels, labels, np.ones(len(labels)))
    theirs = time_calls(run_scikit_learn, 1)
    ours = time_calls(lambda: evaluator.compute_score_drops("macro_f1", np.arange(LAYERS), [permutation]))
    equal_fraction = np.mean(np.abs(theirs.result.importances_mean - ours.result) < 1e-9)
    assert equal_fraction >= 0.995, f"only {equal_fraction:.1%} of the importances equal scikit-learn's"
    work = f"permutation importance, {LAYERS:,} layers, {len(labels):,} px, {name}"
    return Comparison(
        work, "scikit-learn", theirs.best, ours.best, 50, f"{equal_fraction:.1%} of the values are equal", ours.first
    )
