"""Regression: the default ensemble's RMSE beside a random forest's, and the coverage of its 90% intervals.

The forest is scikit-learn's with its defaults, on the run's splits. For the coverage, each third of the groups is
left out of the reference in turn, and compared with that run's interval.tif.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import cross_val_score

import quadrat
from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.regression_sites import REGRESSION_SITES, RegressionTable, write_table_site
from benchmarks.accuracy.scoring import BASELINE_TREE_COUNT
from benchmarks.commands import create_temp_directory

DEFAULT_REPEATS = 10
COVERAGE_FOLDS = 3


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    site_scores = []
    for name in options.select_sites(REGRESSION_SITES):
        table = REGRESSION_SITES[name]()
        baseline, rmse = np.mean([_score_rmse(table, seed, options) for seed in options.seeds], axis=0)
        site_scores.append((rmse / baseline, _measure_coverage(table, options)))
        yield _format_row(name, f"{baseline:.2f}", f"{rmse:.2f}", *site_scores[-1])
    if len(site_scores) > 1:
        yield _format_row("mean", "", "", *np.mean(site_scores, axis=0))


def _score_rmse(table: RegressionTable, seed: int, options: AccuracyOptions) -> tuple[float, float]:
    """Return the mean RMSE over the splits, of the forest and of the run."""
    with create_temp_directory() as directory:
        recipe = write_table_site(table, directory) | _build_settings(seed, options) | {"map": False}
        rmse = quadrat.run(recipe, workers=options.workers).accuracy["results"][0]["rmse"]["mean"]
        samples = quadrat.load_samples(recipe)
    forest = RandomForestRegressor(BASELINE_TREE_COUNT, random_state=0)
    scores = cross_val_score(forest, samples.X, samples.y, cv=samples.splits, scoring="neg_root_mean_squared_error")
    return -scores.mean(), rmse


def _measure_coverage(table: RegressionTable, options: AccuracyOptions) -> float:
    """Return the fraction of all plots inside the interval of a run that had no plot of their group."""
    seed, observed = options.seeds[0], table.target.to_numpy()
    group_indices = np.unique(table.groups, return_inverse=True)[1]
    folds = np.random.default_rng(seed).permutation(group_indices.max() + 1)[group_indices] % COVERAGE_FOLDS
    is_covered = np.zeros(len(observed), bool)
    for fold in range(COVERAGE_FOLDS):
        with create_temp_directory() as directory:
            recipe = write_table_site(table, directory, folds != fold) | _build_settings(seed, options)
            interval = quadrat.run(recipe, workers=options.workers).open_map("interval")
        lower, upper = interval.to_numpy().reshape(2, -1)[:, : len(observed)]
        is_covered |= (folds == fold) & (lower <= observed) & (observed <= upper)
    return float(is_covered.mean())


def _build_settings(seed: int, options: AccuracyOptions) -> dict[str, object]:
    return {"validation": {"seed": seed, "repeats": options.repeats or DEFAULT_REPEATS}}


def _format_row(site: str, baseline: str, rmse: str, ratio: float, coverage: float) -> dict[str, str]:
    return {
        "site": site,
        "forest's RMSE": baseline,
        "RMSE": rmse,
        "ratio": f"{ratio:.3f}",
        "coverage": f"{coverage:.1%}",
    }
