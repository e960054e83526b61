"""Features and commands through each interface, from files and from a slow S3, on small and large inputs.

Each case is a fresh process with an empty cache, on two cores. S3 and Prefect cases need infra/services.sh.
On a new installation the first case of each feature also compiles its kernels, so run it twice.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from uuid import uuid4

from benchmarks.commands import QUADRAT, Usage, create_temp_directory, measure_command, run_quadrat
from benchmarks.harness import format_duration, scale_count, scale_side
from benchmarks.inputs import LAYOUTS, Landscape, get_dated_scenes, get_point_cloud, get_terrain_model
from benchmarks.slow_s3 import BUCKET, serve_slow_s3, upload_input

SMALL = Landscape(512, bands=4, classes=6)
MEDIUM = Landscape(scale_side(2048, minimum=512), bands=4)
LARGE = Landscape(scale_side(8000), bands=4)
CUBE = Landscape(scale_side(768, minimum=512), bands=369, classes=12)
MANY_CLASSES = Landscape(scale_side(1536, minimum=1024), bands=10, classes=40)
PARCELLED = Landscape(scale_side(3472), bands=4)
PARCELS, DATES, DATED_SIDE = scale_count(100_000), scale_count(60, minimum=3), 1024
POINTS = scale_count(2_000_000, minimum=50_000)

TEXTURE = {"op": "texture", "of": "image.b4", "window": 7}
MNF = {"op": "mnf", "of": "image", "components": 30}
FOUR_BAND_FEATURES = {
    "texture": TEXTURE,
    "profile": {"op": "profile", "of": "image.b4"},
    "indices": {"op": "indices", "of": "image", "names": ["NDVI"], "bands": {"red": "b3", "nir": "b4"}},
    "focal": {"op": "focal", "of": "image", "window": 15},
    "pca": {"op": "pca", "of": "image"},
    "expression": {"op": "expression", "formulas": {"ratio": "image.b4 / (image.b3 + 1)"}},
}
PYTHON_CALLS = {
    "texture(raster[3], 7)": MEDIUM,
    "morphological_profile(raster[3])": MEDIUM,
    "indices(raster, ['NDVI'], bands={'red': 'b3', 'nir': 'b4'})": MEDIUM,
    "pca(raster)": MEDIUM,
    "mnf(raster)": CUBE,
    "savgol(raster)": CUBE,
}
STATISTICS_FLOW = "import sys; from quadrat_flows.flows import polygon_statistics; polygon_statistics(*sys.argv[1:])"
OPT_IN_CASE = "50,000,000 points"


class CaseRunner:
    """Runs one case in `directory`. `resolve_href` converts an input's path to the href that the recipe uses."""

    def __init__(self, directory: Path, environment: dict[str, str], resolve_href: Callable[[Path], str] = str) -> None:
        self.directory, self.environment, self.resolve_href = directory, environment, resolve_href

    def compute_features(self, source: dict, feature: dict | None = None, **recipe: object) -> Usage:
        recipe |= {"sources": {"image": source}, "features": {"made": feature} if feature else {}}
        return self._run_quadrat(
            "features", recipe, "made" if feature else "image", "--to", self.directory / "made.tif"
        )

    def compute_file_feature(self, file: Path, feature: dict) -> Usage:
        return self.compute_features({"path": self.resolve_href(file)}, feature)

    def compute_composite(self) -> Usage:
        catalog = f"{self.resolve_href(get_dated_scenes(DATED_SIDE, DATES))}/catalog.json"
        return self.compute_features({"catalog": catalog, "dates": "2022-01-01/2022-12-31", "bands": ["red", "nir"]})

    def compute_statistics(self, scene: Path, polygons: Path) -> Usage:
        recipe = {"sources": {"image": {"path": self.resolve_href(scene)}}, "reference": {"path": polygons}}
        table = self.directory / "table.parquet"
        if "PREFECT_API_URL" in self.environment:
            text = json.dumps({"name": "benchmark", "cache": self.directory / "cache", **recipe}, default=str)
            return measure_command(sys.executable, "-c", STATISTICS_FLOW, text, table, env=self.environment)
        return self._run_quadrat("stats", recipe, "--to", table)

    def run(self, site: Landscape, plots: int, feature: dict, layout: str = "tiled, compressed", **recipe) -> Usage:
        recipe |= {
            "sources": {"image": {"path": self.resolve_href(site.get_scene(layout))}},
            "features": {"made": feature},
        }
        return self._run_quadrat("run", site.build_recipe(plots, layout, **recipe), "--repeats", 4)

    def run_on_s3(self) -> Usage:
        prefix = f"s3://{BUCKET}/runs/{uuid4().hex}"
        return self.run(
            MEDIUM, 400, TEXTURE, output=f"{prefix}/maps", private_output=f"{prefix}/private", cache=f"{prefix}/cache"
        )

    def ingest(self, file: Path) -> Usage:
        options = "--catalog", self.directory / "catalog", "--collection", "flights", "--date", "2022-06-01"
        return measure_command(QUADRAT, "ingest", file, *options, env=self.environment)

    def call_python(self, call: str, *files: Path) -> Usage:
        opening = "import rioxarray; raster = rioxarray.open_rasterio(file); " if "raster" in call else ""
        return measure_command(
            sys.executable, "-c", f"import sys, quadrat; file = sys.argv[1]; {opening}quadrat.{call}", *files
        )

    def run_related_command(self, command: str) -> Usage:
        """Measure one of the commands that precede or follow `run`."""
        recipe, sample = self.directory / "recipe.yaml", self.directory / "sample.gpkg"
        if command == "init":
            return measure_command(QUADRAT, "init", MEDIUM.get_scene(), MEDIUM.get_plots(400), "--to", recipe)
        if command == "check":
            return self._run_quadrat("check", MEDIUM.build_recipe(400, features={"made": TEXTURE}))
        run = self.run(MEDIUM, 400, TEXTURE).output.split()[-1]
        if command == "run again":
            return self.run(MEDIUM, 400, TEXTURE)
        if command == "monitored run":
            return self.run(MEDIUM, 400, TEXTURE, "striped, compressed", monitor=True)
        if command in ("runs", "clean"):
            return measure_command(QUADRAT, command, recipe, *(["--older-than", 0] if command == "clean" else []))
        if command == "change":
            other = self.run(MEDIUM, 400, TEXTURE, classifiers=["lda"]).output.split()[-1]
            return measure_command(QUADRAT, "change", run, other, "--to", self.directory / "change")
        drawn = measure_command(QUADRAT, "sample", run, "--to", sample, "--show-map")
        return drawn if command == "sample" else measure_command(QUADRAT, "estimate", run, sample, "--column", "mapped")

    def _run_quadrat(self, command: str, recipe: dict, *arguments: object) -> Usage:
        return run_quadrat(self.directory, command, recipe, *arguments, env=self.environment)


Case = Callable[[CaseRunner], Usage]


def list_cases() -> Iterator[tuple[str, Case, Sequence[str]]]:
    """Yield each case's name, function and execution modes."""

    def format_size(site: Landscape) -> str:
        return f"{site.side:,}² px, {site.bands} bands"

    files, both, all_modes = ["files"], ["files", "S3"], ["files", "S3", "Prefect", "Prefect, S3"]
    yield f"run: {format_size(SMALL)}, 100 plots", lambda runner: runner.run(SMALL, 100, TEXTURE), [*both, "Prefect"]
    for layout in ("tiled, compressed", "striped, compressed"):
        run = partial(CaseRunner.run, site=MEDIUM, plots=400, feature=TEXTURE, layout=layout)
        yield f"run: {format_size(MEDIUM)}, {layout}", run, all_modes if "tiled" in layout else both
    yield f"run: {format_size(MEDIUM)}, with the cache and the output on S3", CaseRunner.run_on_s3, ["S3"]
    yield f"run: {format_size(CUBE)}, MNF", lambda runner: runner.run(CUBE, 225, MNF, scenarios={"MNF": ["made"]}), both
    yield f"run: {format_size(MANY_CLASSES)}, 40 classes", lambda runner: runner.run(MANY_CLASSES, 900, TEXTURE), files
    for op, feature in FOUR_BAND_FEATURES.items():
        yield (
            f"features: {op}, {format_size(MEDIUM)}",
            lambda runner, f=feature: runner.compute_file_feature(MEDIUM.get_scene(), f),
            files,
        )
    for layout in LAYOUTS:
        modes = both if "compressed" in layout else files
        yield (
            f"features: MNF, {format_size(CUBE)}, {layout}",
            lambda runner, k=layout: runner.compute_file_feature(CUBE.get_scene(k), MNF),
            modes,
        )
    smoothing = {"op": "savgol", "of": "image"}
    yield (
        f"features: savgol, {format_size(CUBE)}",
        lambda runner: runner.compute_file_feature(CUBE.get_scene(), smoothing),
        files,
    )
    terrain, lidar = {"op": "terrain", "of": "image"}, {"op": "lidar", "of": "image"}
    yield (
        f"features: terrain, {CUBE.side:,}² px",
        lambda runner: runner.compute_file_feature(get_terrain_model(CUBE.side), terrain),
        files,
    )
    for points in (POINTS, 50_000_000):
        yield (
            f"features: LiDAR, {points:,} points",
            lambda runner, n=points: runner.compute_file_feature(get_point_cloud(n), lidar),
            files,
        )
    yield f"features: median of {DATES} dates, {DATED_SIDE:,}² px, 2 bands", CaseRunner.compute_composite, both
    parcels = f"{PARCELS:,} polygons, {format_size(PARCELLED)}"
    yield (
        f"stats: {parcels}",
        lambda runner: runner.compute_statistics(PARCELLED.get_scene(), PARCELLED.get_parcels(PARCELS)),
        all_modes,
    )
    circle = f"one polygon of {LARGE.side**2 * 0.7854e-6:.0f} Mpx, 4 bands"
    yield (
        f"stats: {circle}",
        lambda runner: runner.compute_statistics(LARGE.get_scene(), LARGE.get_inscribed_circle()),
        both,
    )
    yield f"ingest: {format_size(CUBE)}, striped", lambda runner: runner.ingest(CUBE.get_scene("striped")), files
    for command in ("init", "check", "run again", "monitored run", "sample", "estimate", "change", "runs", "clean"):
        yield (
            f"{command}: {format_size(MEDIUM)}, 400 plots",
            lambda runner, c=command: runner.run_related_command(c),
            files,
        )
    for call, site in PYTHON_CALLS.items():
        yield (
            f"quadrat.{call.partition('(')[0]}: {format_size(site)}",
            lambda runner, c=call, s=site: runner.call_python(c, s.get_scene()),
            files,
        )
    yield (
        f"quadrat.terrain: {CUBE.side:,}² px",
        lambda runner: runner.call_python("terrain(raster)", get_terrain_model(CUBE.side)),
        files,
    )
    yield (
        f"quadrat.lidar_metrics: {POINTS:,} points",
        lambda runner: runner.call_python("lidar_metrics(file)", get_point_cloud(POINTS)),
        files,
    )
    zonal = "zonal_stats(raster, sys.argv[2], ['mean', 'median'])"
    yield (
        f"quadrat.zonal_stats: {parcels}",
        lambda runner: runner.call_python(zonal, PARCELLED.get_scene(), PARCELLED.get_parcels(PARCELS)),
        files,
    )


def measure_case(name: str, case: Case, mode: str) -> dict[str, str]:
    traffic = ["", "", ""]
    with create_temp_directory() as directory:
        server = {"PREFECT_API_URL": os.environ["QUADRAT_TEST_PREFECT_API"]} if "Prefect" in mode else {}
        if "S3" in mode:
            with serve_slow_s3() as proxy:
                usage = case(CaseRunner(directory, server | proxy.environment, upload_input))
            transferred_bytes = sum(request.size for request in proxy.requests)
            repeated_bytes = proxy.count_repeated_bytes([step.ended for step in usage.steps])
            traffic = [f"{len(proxy.requests):,}", f"{transferred_bytes / 1e6:,.0f}", f"{repeated_bytes / 1e6:,.1f}"]
        else:
            usage = case(CaseRunner(directory, server))
    return {
        "case": name,
        "way": mode,
        "time": format_duration(usage.seconds),
        "CPU": format_duration(usage.cpu_seconds),
        "memory": f"{usage.peak_gigabytes:.2f} GB",
        **dict(zip(("requests", "MB moved", "MB fetched twice in a step"), traffic, strict=True)),
        "longest steps": usage.format_longest_steps(3),
    }


def run(names: Sequence[str]) -> Iterator[dict]:
    for name, case, modes in list_cases():
        for mode in modes:
            is_selected = any(part in f"{name}, {mode}" for part in names) if names else OPT_IN_CASE not in name
            if is_selected and (mode == "files" or "QUADRAT_TEST_S3" in os.environ):
                yield measure_case(name, case, mode)
