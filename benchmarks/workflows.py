"""Whole runs with series, objects, regression, `auto` and embeddings, and predictions, through each interface.

Each case is a fresh process with an empty cache, on two cores. S3 and Prefect cases need infra/services.sh.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.commands import QUADRAT, Usage, create_temp_directory, measure_command, run_quadrat
from benchmarks.farmland import Farmland
from benchmarks.harness import format_duration, scale_side
from benchmarks.inputs import PATCH_SIZE, Landscape
from benchmarks.slow_s3 import serve_slow_s3, upload_input

SMALL, LARGE = (Landscape(side, bands=4, classes=6, resolution=10) for side in (640, scale_side(2024, minimum=640)))
"""The large site has ten times the area, plots and parcels."""
VARIANTS = {"small": (SMALL, "files"), "large": (LARGE, "files")} | {
    mode: (SMALL, mode) for mode in ("Python", "S3", "Prefect")
}
DATE_COUNT, REPEATS, PARCEL_PIXELS = 12, 10, 100
EMBEDDING_SIDE_FACTOR = 1.5
"""Splits that keep embedding chips apart need a larger site."""
WORKFLOWS = ("pixels", "series", "parcels", "segments", "regression", "auto", "embeddings", "predict")


def build_recipe(workflow: str, site: Landscape, resolve_href: Callable[[Path], str]) -> dict:
    if workflow == "embeddings":
        site = replace(site, side=round(site.side * EMBEDDING_SIDE_FACTOR))
    plot_count = (site.side // PATCH_SIZE) ** 2 * 2 // 3
    recipe = site.build_recipe(
        plot_count,
        sources={"image": {"path": resolve_href(site.get_scene())}},
        validation={"repeats": REPEATS},
    )
    match workflow:
        case "series":
            farmland = Farmland(site.side, DATE_COUNT, 512, ("red", "nir"))
            catalog = f"{resolve_href(farmland.get_catalog())}/catalog.json"
            return recipe | {
                "sources": {"s2": {"catalog": catalog, "bands": ["red", "nir"], "per": "date"}},
                "reference": {"path": farmland.get_plots(plot_count), "label": "cover"},
                "features": {"filled": {"op": "interpolate", "of": "s2"}, "metrics": {"op": "temporal", "of": "s2"}},
                "scenarios": {"seasons": ["filled", "metrics"]},
            }
        case "parcels":
            return recipe | {"objects": {"path": site.get_parcels(site.side**2 // PARCEL_PIXELS)}}
        case "segments":
            return recipe | {"objects": {"segment": "image"}}
        case "regression":
            return recipe | {"reference": {"path": recipe["reference"]["path"], "target": "cover"}}
        case "auto":
            return recipe | {"scenarios": "auto"}
        case "embeddings":
            return recipe | {"features": {"deep": {"op": "embedding", "of": ["image.b3", "image.b2", "image.b1"]}}}
    return recipe


def measure_workflow(workflow: str, site: Landscape, mode: str) -> Usage:
    with create_temp_directory() as directory, ExitStack() as stack:
        environment = {"PREFECT_API_URL": os.environ["QUADRAT_TEST_PREFECT_API"]} if mode == "Prefect" else {}
        if mode == "S3":
            environment = stack.enter_context(serve_slow_s3()).environment
        recipe = build_recipe(workflow, site, upload_input if mode == "S3" else str)
        if workflow == "predict":
            command, target = "predict", run_quadrat(directory, "run", recipe, env=environment).output.split()[-1]
            # Without the run's cache, the prediction computes every tile.
            changes = {"cache": directory / "empty-cache"}
        else:
            command, target, changes = "run", directory / "recipe.yaml", {}
            target.write_text(json.dumps({"name": "benchmark", **recipe}, default=str))
        if mode == "Python":
            script = f"import json, sys, quadrat; quadrat.{command}(sys.argv[1], changes=json.loads(sys.argv[2]))"
            return measure_command(sys.executable, "-c", script, target, json.dumps(changes, default=str))
        options = [f"--set={key}={value}" for key, value in changes.items()]
        return measure_command(QUADRAT, command, target, *options, env=environment)


def run(names: Sequence[str]) -> Iterator[dict]:
    """Yield a row for each workflow. `names` selects workflows and variants."""
    workflows = [name for name in WORKFLOWS if name in names] or WORKFLOWS
    variants = [name for name in VARIANTS if name in names] or VARIANTS
    for workflow in workflows:
        if workflow == "embeddings" and not find_spec("torch"):
            continue
        usages = {
            variant: measure_workflow(workflow, *VARIANTS[variant])
            for variant in variants
            if variant not in ("S3", "Prefect") or "QUADRAT_TEST_S3" in os.environ
        }
        slowest = max(usages.values(), key=lambda usage: usage.seconds)
        yield {
            "workflow": workflow,
            **{variant: format_duration(usage.seconds) for variant, usage in usages.items()},
            "slowest: CPU": format_duration(slowest.cpu_seconds),
            "memory": f"{slowest.peak_gigabytes:.2f} GB",
            "longest steps": slowest.format_longest_steps(4),
        }
