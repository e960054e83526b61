"""CatBoost with our quick parameters beside its own defaults, in time and in macro F1 on polygons it has not seen."""

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.harness import Comparison, time_calls
from quadrat.estimators import fit_model
from quadrat.recipe.classifiers import ClassifierSettings
from testkit.labelled_pixels import SITES, fit_catboost, read_site

# CatBoost's defaults take many minutes on a full hyperspectral cube, so both sides get a subsampled table.
MAX_BANDS, MAX_ROWS = 16, 2000
SPLITS = dict.fromkeys(SITES, 2) | {"para_s2_l2a": 5, "leipzig_s2": 20}
"""More splits where fits are cheap and scores have a high variance."""
MAX_F1_LOSS = 0.005


def run() -> list[Comparison]:
    by_site = {name: _measure_site(name) for name in SITES}
    gains = {name: our_f1 - peer_f1 for name, (_, _, peer_f1, our_f1) in by_site.items()}
    peer_seconds, our_seconds, peer_f1, our_f1 = np.mean(list(by_site.values()), axis=0)
    site_summaries = ", ".join(f"{name} {gains[name]:+.3f} at {row[0] / row[1]:.0f}x" for name, row in by_site.items())
    agreement = f"mean macro F1 {our_f1:.3f} against {peer_f1:.3f} ({site_summaries})"
    assert our_f1 >= peer_f1 - MAX_F1_LOSS, agreement
    work = f"CatBoost training, mean of {len(SITES)} sites, up to {MAX_BANDS} bands and {MAX_ROWS:,} rows"
    return [Comparison(work, "CatBoost's defaults", peer_seconds, our_seconds, 20, agreement)]


def _measure_site(name: str) -> np.ndarray:
    """Return the peer's seconds, ours, the peer's macro F1 and ours, as means over the splits."""
    site = read_site(name)
    values = site.values[:: -(-len(site.values) // MAX_BANDS)]
    splits = site.generate_splits(SPLITS[name], MAX_ROWS, seed=1)
    return np.mean([_fit_both(values, site.labels, train, test) for train, test in splits], axis=0)


def _fit_both(values: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    table, train_labels, settings = values[:, train], labels[train], ClassifierSettings(name="catboost")
    theirs = time_calls(lambda: fit_catboost(table, train_labels), 1)
    ours = time_calls(
        lambda: fit_model(settings, table, train_labels, np.ones(len(train_labels)), labels.max() + 1, 0), 1
    )
    predictions = theirs.result.predict(values[:, test].T, thread_count=1), ours.result.predict(values[:, test])
    return [
        theirs.best,
        ours.best,
        *(f1_score(labels[test], predicted.ravel(), average="macro") for predicted in predictions),
    ]
