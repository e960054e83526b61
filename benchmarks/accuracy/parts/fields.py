"""Every field of lem_cbers classified from the labels of a fifth of them, and scored on the hidden labels."""

from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np

import quadrat
from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.sites import SITES, build_site_recipe
from benchmarks.commands import create_temp_directory

LABELED_FRACTION = 0.2


def measure_fields(name: str, seed: int, options: AccuracyOptions) -> dict[str, str]:
    fields = gpd.read_file(SITES[name]["reference"]["path"]).rename(columns={"label": "truth"})
    is_labeled = np.random.default_rng(seed).permutation(len(fields)) < LABELED_FRACTION * len(fields)
    with create_temp_directory() as directory:
        fields.assign(label=fields["truth"].where(is_labeled)).to_file(path := directory / "fields.gpkg")
        settings = {
            "reference": {"path": str(path), "label": "label"},
            "unit": "polygon",
            "map": {"applicability": False, "appearance": False},
            "output": str(directory / "out"),
        }
        result = quadrat.run(build_site_recipe(name, seed, options) | settings, workers=options.workers)
        polygons = gpd.read_file(Path(result.private_directory, "polygons.gpkg"))
        estimate = result.accuracy["map_accuracy"]["overall_accuracy"]["mean"]
    hidden = polygons[~is_labeled].dropna(subset=["truth", "mapped"])
    return {
        "seed": str(seed),
        "labelled": str(is_labeled.sum()),
        "classified": f"{polygons['mapped'].count()} of {len(fields)}",
        "overall accuracy": f"{(hidden['truth'] == hidden['mapped']).mean():.3f}",
        "the run's estimate": f"{estimate:.3f}",
    }


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    for name in options.select_sites(["lem_cbers"]):
        for seed in options.seeds:
            yield measure_fields(name, seed, options)
