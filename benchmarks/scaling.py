"""How time and memory grow with the area, the polygons, the dates and the workers, and the rates behind estimates."""

from collections.abc import Iterator, Sequence
from functools import partial

import geopandas as gpd
import rioxarray

from benchmarks.commands import QUADRAT, Usage, create_temp_directory, measure_command, run_quadrat
from benchmarks.farmland import Farmland
from benchmarks.harness import format_duration, scale_count, scale_side, time_calls
from benchmarks.inputs import Landscape
from benchmarks.study import compile_kernels
from benchmarks.zonal import STATISTICS
from quadrat import zonal_stats

SCENE = Landscape(scale_side(10_980, minimum=1700), bands=4)
TENTH = Landscape(round(SCENE.side / 10**0.5), bands=4)
STUDY = Landscape(scale_side(2048, minimum=512), bands=30)
FEW_MODELS, STUDY_MODELS = 2, 6
NIR_TEXTURE = {"texture": {"op": "texture", "of": "image.b4"}}
EVERY_TEXTURE = {"texture": {"op": "texture", "of": "image"}}


def make_row(check: str, measurement: str, target: str = "", met: bool | None = None) -> dict[str, str]:
    return {
        "check": check,
        "measured": measurement,
        "target": target,
        "met": {None: "", True: "yes", False: "**no**"}[met],
    }


def measure_run(site: Landscape, features: dict, models: int, worker_count: int) -> Usage:
    with create_temp_directory() as directory:
        return run_quadrat(
            directory,
            "run",
            site.build_recipe(features=features, classifiers="catboost"),
            "--repeats",
            models,
            "--workers",
            worker_count,
        )


def measure_start_up() -> Iterator[dict]:
    seconds = min(measure_command(QUADRAT, "--help").seconds for _ in range(5))
    yield make_row("`quadrat --help`", f"{seconds:.2f} s", "0.3 s", seconds <= 0.3)


def measure_area_scaling() -> Iterator[dict]:
    small, large = (measure_run(site, NIR_TEXTURE, FEW_MODELS, 2) for site in (TENTH, SCENE))
    work = f"{SCENE.side:,}² px, 4 bands and 8 textures, 18 classes, {FEW_MODELS} CatBoost models, two workers"
    yield make_row(f"Peak memory: {work}", f"{large.peak_gigabytes:.2f} GB", "3 GB", large.peak_gigabytes <= 3)
    yield make_growth_row("Ten times the area: the whole run", small.seconds, large.seconds)
    yield make_growth_row(
        "Ten times the area: the map's tiles alone",
        *(usage.get_step_seconds("Classify tiles") for usage in (small, large)),
    )
    yield make_row("The large run's longest steps", large.format_longest_steps(4))


def measure_polygon_scaling() -> Iterator[dict]:
    seconds, in_memory = [], []
    for count in (scale_count(10_000), 10 * scale_count(10_000)):
        site = Landscape(round((count * 120.56) ** 0.5), bands=4)
        with create_temp_directory() as directory:
            recipe = {"sources": {"image": {"path": site.get_scene()}}, "reference": {"path": site.get_parcels(count)}}
            seconds.append(run_quadrat(directory, "stats", recipe, "--to", directory / "table.parquet").seconds)
        cube, parcels = rioxarray.open_rasterio(site.get_scene()).load(), gpd.read_file(site.get_parcels(count))
        in_memory.append(time_calls(partial(zonal_stats, cube, parcels, STATISTICS, workers=1), repeats=3).best)
    yield make_growth_row(f"Ten times the polygons, {count:,} of one size: `quadrat stats`", *seconds)
    yield make_growth_row("The same without start-up or files: `quadrat.zonal_stats`", *in_memory)


def measure_worker_scaling() -> Iterator[dict]:
    one, two = (measure_run(STUDY, EVERY_TEXTURE, STUDY_MODELS, count) for count in (1, 2))
    gain, work = one.seconds / two.seconds, f"the headline study with {STUDY_MODELS} repeats"
    yield make_row(
        f"Two workers: {work}", f"{gain:.2f}x ({one.seconds:.1f} s, {two.seconds:.1f} s)", "1.7x", gain >= 1.7
    )
    yield from estimate_rates(one)


def measure_date_scaling() -> Iterator[dict]:
    for date_count, bands in ((60, ["red", "nir"]), (600, ["nir"]), (600, ["red", "nir"])):
        farmland = Farmland(240, date_count, 256, ("red", "nir"))
        recipe = {
            "sources": {"s2": {"catalog": farmland.get_catalog() / "catalog.json", "bands": bands, "per": "date"}},
            "reference": {"path": farmland.get_plots(60), "label": "cover"},
        }
        with create_temp_directory() as directory:
            usage = run_quadrat(directory, "run", recipe, "--repeats", FEW_MODELS, "--workers", 2)
        yield make_row(
            f"Peak memory: {date_count} dates of 240² px, {' and '.join(bands)}, two workers",
            f"{usage.peak_gigabytes:.2f} GB ({format_duration(usage.seconds)})",
            "1 GB",
            usage.peak_gigabytes <= 1,
        )


def estimate_rates(voted: Usage) -> Iterator[dict]:
    """Estimate rates from single-worker times. A run with fewer models separates feature time from prediction time."""
    baseline, pixels = measure_run(STUDY, EVERY_TEXTURE, 2, 1), STUDY.side**2
    per_model = (voted.get_step_seconds("Classify tiles") - baseline.get_step_seconds("Classify tiles")) / (
        STUDY_MODELS - 2
    )
    features = baseline.get_step_seconds("Classify tiles") - 2 * per_model
    fit = voted.get_step_seconds("Fit models") / STUDY_MODELS
    yield make_row(
        "Rate: read 30 bands, compute 240 textures, store", f"{pixels * 270 / features:.2e} values a core-second"
    )
    yield make_row("Rate: vote, CatBoost, 18 classes", f"{pixels / max(per_model, 1e-3):.2e} pixel-votes a core-second")
    yield make_row("Rate: fit CatBoost, 270 bands, 11,000 rows, 18 classes", f"{fit:.2f} core-seconds a fit")


def make_growth_row(check: str, small: float, large: float) -> dict[str, str]:
    return make_row(
        check, f"{large / small:.1f}x ({format_duration(small)}, {format_duration(large)})", "11x", large <= 11 * small
    )


def run(names: Sequence[str]) -> Iterator[dict]:
    compile_kernels()
    for name, case in {
        "start_up": measure_start_up,
        "area": measure_area_scaling,
        "polygons": measure_polygon_scaling,
        "dates": measure_date_scaling,
        "workers": measure_worker_scaling,
    }.items():
        if not names or name in names:
            yield from case()
