"""The scores of a recipe's run and of the baseline, and the table that compares them on the labelled sites."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.ensemble import RandomForestClassifier

import quadrat
from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.sites import SITES, build_site_recipe
from benchmarks.commands import create_temp_directory
from benchmarks.harness import WORK_DIRECTORY
from quadrat.evaluation.scores import ClassificationScorer
from quadrat.evaluation.splits import Split, make_splits
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.scenarios import compute_max_support_radius, get_scenario_layers
from quadrat.graph.workspace import open_layer_graph
from quadrat.recipe.loading import load_recipe
from quadrat.sampling.table import FeatureTable

METRICS = {"macro_f1": "macro F1", "overall_accuracy": "overall accuracy", "quantity_disagreement": "quantity"}
BASELINE_TREE_COUNT = 100
BASELINE_DIRECTORY = WORK_DIRECTORY / "baselines"


def score_run(recipe: Mapping[str, Any], workers: int | None = None) -> np.ndarray:
    """Run `recipe`, and return the `METRICS` of its first result."""
    with create_temp_directory() as directory:
        run = quadrat.run({**recipe, "output": str(directory / "out")}, workers=workers)
        return np.array([run.accuracy["results"][0][metric]["mean"] for metric in METRICS])


def score_baseline(recipe: Mapping[str, Any], workers: int | None = None) -> np.ndarray:
    """Return the `METRICS` of scikit-learn's random forest on the rows and splits of `recipe`.

    The predictions are cached by the content of the table and the splits.
    """
    with create_temp_directory() as directory:
        settings, runner = load_recipe({**recipe, "output": str(directory / "out")}), ThreadRunner(workers)
        with open_layer_graph(settings, runner) as graph:
            layers = get_scenario_layers(graph)
            samples = graph.unit.extract_features(graph.reference, layers).samples.drop_unlabeled_rows()
            plan = make_splits(samples.rows, settings.validation, compute_max_support_radius(layers, graph.grid))
    predictions = runner.map("Fit the baseline", partial(_get_or_predict_baseline, samples), plan.splits)
    scores = ClassificationScorer(samples.rows, plan, samples.rows.weight).score(predictions).overall
    return np.array([scores[metric].mean for metric in METRICS])


def _get_or_predict_baseline(samples: FeatureTable, split: Split) -> np.ndarray:
    table, y, weights = samples.values.T, samples.rows.target.y, samples.rows.weight
    digest = hashlib.sha256(json.dumps([sklearn.__version__, BASELINE_TREE_COUNT]).encode())
    for array in (samples.values, y, weights, split.train, split.test):
        digest.update(array.tobytes())
    path = BASELINE_DIRECTORY / f"{digest.hexdigest()}.npy"
    if not path.exists():
        forest = RandomForestClassifier(BASELINE_TREE_COUNT, random_state=0)
        forest.fit(table[split.train], y[split.train], weights[split.train])
        BASELINE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with create_temp_directory() as directory:
            np.save(directory / path.name, forest.predict(table[split.test]))
            (directory / path.name).rename(path)
    return np.load(path)


def compare_with_baseline(options: AccuracyOptions, overrides: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Yield a row for each site with `overrides` in its recipe, then their mean. The baseline has no `overrides`."""
    site_scores = []
    for name in options.select_sites(SITES):
        recipes = [build_site_recipe(name, seed, options) for seed in options.seeds]
        baseline = np.mean([score_baseline(recipe, options.workers) for recipe in recipes], axis=0)
        scores = np.mean([score_run(recipe | overrides, options.workers) for recipe in recipes], axis=0)
        site_scores.append((baseline, scores))
        yield _format_row(name, baseline, scores)
    if len(site_scores) > 1:
        yield _format_row("mean", *np.mean(site_scores, axis=0))


def _format_row(site: str, baseline: np.ndarray, scores: np.ndarray) -> dict[str, str]:
    row = {"site": site}
    for title, baseline_score, score in zip(METRICS.values(), baseline, scores, strict=True):
        row |= {f"forest's {title}": f"{baseline_score:.3f}", title: f"{score:.3f} ({score - baseline_score:+.3f})"}
    return row
