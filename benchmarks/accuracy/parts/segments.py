"""Segment maps beside pixel maps, with otherwise equal settings.

Macro F1 is the mean of the seeds. The patches are those of the first seed's map.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import quadrat
from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.accuracy.sites import build_site_recipe
from benchmarks.commands import create_temp_directory

SEGMENT_SQUARE_METRES = {"lem_cbers": 400_000, "potsdam_aerial": 20}
REPEATS = 20
MAP_SETTINGS = {"applicability": False, "appearance": False}


def measure_map(name: str, overrides: dict[str, Any], options: AccuracyOptions) -> tuple[int, list[float]]:
    """Return the patch count, and the macro F1 of each seed."""
    with create_temp_directory() as directory:
        settings = overrides | {"output": str(directory / "out")}
        runs = [
            quadrat.run(
                build_site_recipe(name, seed, options) | settings | {"map": index == 0 and MAP_SETTINGS},
                workers=options.workers,
            )
            for index, seed in enumerate(options.seeds)
        ]
        patch_count = runs[0].reader.read_document("maps.json")["maps"][0]["patches"]
        return patch_count, [run.accuracy["results"][0]["macro_f1"]["mean"] for run in runs]


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    options = replace(options, repeats=options.repeats or REPEATS)
    for name in options.select_sites(SEGMENT_SQUARE_METRES):
        pixel_patches, pixel_scores = measure_map(name, {}, options)
        objects = {"segment": "image1", "size": SEGMENT_SQUARE_METRES[name]}
        patches, scores = measure_map(name, {"objects": objects}, options)
        changes = np.subtract(scores, pixel_scores)
        yield {
            "site": name,
            "size": f"{objects['size']:,} m²",
            "patches by pixel": f"{pixel_patches:,}",
            "by segment": f"{patches:,} ({patches / pixel_patches:.1%})",
            "macro F1 by pixel": f"{np.mean(pixel_scores):.3f}",
            "macro F1 by segment": f"{np.mean(scores):.3f} ({changes.mean():+.3f})",
            "change by seed": ", ".join(f"{change:+.3f}" for change in changes),
        }
