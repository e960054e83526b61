"""Prediction of 100,000 pixels, beside the libraries that fitted the models."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import Comparison, time_calls
from quadrat.estimators.boosting import export_trees
from quadrat.estimators.forest import export_forest
from testkit.labelled_pixels import fit_catboost, read_site, wrap_peer_model

PIXELS = 100_000
TABLES = {"neon_mlbs": 10, "lanjaron_corine": 1, "para_s2_l2a": 1}
"""Sites, and the step at which their bands are taken."""


def run() -> list[Comparison]:
    return [comparison for site, step in TABLES.items() for comparison in _compare_site(site, step)]


def _compare_site(name: str, step: int) -> list[Comparison]:
    site = read_site(name)
    bands, train = site.values[::step], next(site.generate_splits(1, 5000))[0]
    values, labels = bands[:, train], site.labels[train]
    # In image order, wrapping around, so that neighbouring pixels are correlated as they are in a map.
    pixels = bands.take(np.arange(PIXELS), axis=1, mode="wrap")
    boosted = fit_catboost(values, labels, iterations=300, depth=6, border_count=32, rsm=0.25)
    forest = RandomForestClassifier(100, random_state=0).fit(values.T, labels)
    by_pixel = np.ascontiguousarray(pixels.T)
    # Each peer gets the memory layout that it is quickest with.
    cases = [
        (
            "CatBoost",
            300,
            3.5,
            wrap_peer_model(boosted, export_trees),
            lambda: boosted.predict(pixels.T, thread_count=1),
        ),
        ("scikit-learn", 100, 4, wrap_peer_model(forest, export_forest), lambda: forest.predict(by_pixel)),
    ]
    comparisons = []
    for peer, trees, target, model, predict in cases:
        theirs, ours = time_calls(predict, 3), time_calls(lambda model=model: model.predict(pixels))
        equal_fraction = np.mean(np.ravel(theirs.result) == ours.result)
        assert equal_fraction >= 0.9999, f"only {equal_fraction:.3%} of the classes equal {peer}'s"
        work = f"prediction, {trees} trees, {site.class_count} classes, {len(bands)} bands, {PIXELS:,} px ({name})"
        agreement = f"{equal_fraction:.3%} of the classes are equal"
        comparisons.append(Comparison(work, peer, theirs.best, ours.best, target, agreement, ours.first))
    return comparisons
