"""Embeddings on potsdam_aerial in blocks of 448 px, with the default classifier. Needs quadrat[embeddings]."""

import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import geopandas as gpd
import numpy as np

import quadrat
from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.scoring import score_baseline
from benchmarks.accuracy.sites import build_site_recipe
from benchmarks.commands import create_temp_directory
from benchmarks.harness import WORK_DIRECTORY

SITE, BLOCK_METRES, REPEATS = "potsdam_aerial", 273, 8
METRICS = {"macro_f1": "macro F1", "overall_accuracy": "overall accuracy", "kappa": "kappa"}
TEXTURE = {"texture": {"op": "texture", "of": "image1", "window": [5, 15], "measures": ["mean", "entropy"]}}
EMBEDDING = {"deep": {"op": "embedding", "of": "image1"}}
BANDS_SCENARIO, EMBEDDING_SCENARIO = {"bands": ["image1"]}, {"bands, embeddings": ["image1", "deep"]}
TEXTURE_SCENARIO = {"bands, texture": ["image1", "texture"]}


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    if not options.select_sites([SITE]):
        return
    if not find_spec("transformers"):
        print("Skipped the embeddings, which need `uv sync --extra embeddings`.", file=sys.stderr)
        return
    recipes = [build_site_recipe(SITE, seed, options) for seed in options.seeds]
    for recipe in recipes:
        recipe["validation"] |= {"blocks": BLOCK_METRES, "repeats": options.repeats or REPEATS}
    forest_scores = np.mean([score_baseline(recipe, options.workers) for recipe in recipes], axis=0)
    yield _format_row("without embeddings", "bands, plain random forest", [*forest_scores[:2], None])
    with create_temp_directory() as directory:
        reference = recipes[0]["reference"]
        plots = gpd.read_file(reference["path"])
        plots[reference["label"]] = np.random.default_rng(0).permutation(plots[reference["label"]])
        plots.to_file(shuffled_path := directory / "shuffled.gpkg")
        runs = {
            "without embeddings": {"features": TEXTURE, "scenarios": BANDS_SCENARIO | TEXTURE_SCENARIO},
            "with embeddings": {"features": EMBEDDING, "scenarios": BANDS_SCENARIO | EMBEDDING_SCENARIO},
            "shuffled labels": {
                "features": EMBEDDING,
                "scenarios": EMBEDDING_SCENARIO,
                "reference": reference | {"path": str(shuffled_path)},
            },
        }
        for title, overrides in runs.items():
            scores = np.mean([_score_scenarios(recipe | overrides, options.workers) for recipe in recipes], axis=0)
            for scenario, scenario_scores in zip(overrides["scenarios"], scores, strict=True):
                yield _format_row(title, scenario, scenario_scores)


def _score_scenarios(recipe: Mapping[str, Any], workers: int | None) -> list[list[float]]:
    """Return the `METRICS` of each scenario. The runs share a cache, so the site is embedded once."""
    with create_temp_directory() as directory:
        locations = {"output": str(directory / "out"), "cache": str(WORK_DIRECTORY / "embedding-cache")}
        results = quadrat.run({**recipe, **locations}, workers=workers).accuracy["results"]
    by_scenario = {result["scenario"]: result for result in results}
    return [[by_scenario[name][metric]["mean"] for metric in METRICS] for name in recipe["scenarios"]]


def _format_row(title: str, scenario: str, scores: list[float | None]) -> dict[str, str]:
    cells = ("" if score is None else f"{score:z.3f}" for score in scores)
    return {"run": title, "scenario": scenario, **dict(zip(METRICS.values(), cells, strict=True))}
