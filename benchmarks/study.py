"""A complete study with CatBoost through `quadrat run`, beside study_script.py with equal model settings.

Our side runs in full, from the files to the published map, with its label audit, applicability map and report. Each of
the script's steps is timed on a part that keeps both cores busy, and scaled.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier

from benchmarks import study_script as script
from benchmarks.commands import Usage, create_temp_directory, run_quadrat
from benchmarks.harness import Comparison, format_duration, scale_count, scale_side, time_calls
from benchmarks.inputs import Landscape
from quadrat.estimators.boosting import build_catboost_options
from quadrat.recipe.classifiers import CatBoostParameters
from testkit.rasters import write_raster

SITE = Landscape(scale_side(2048, minimum=512), bands=30)
PLOTS, REPEATS = scale_count(1600, minimum=100), scale_count(50, minimum=2)
FEATURES = {"texture": {"op": "texture", "of": "image"}}
CHIP_SIZE = 9
"""The side in pixels of a square that holds a plot and its texture windows."""
STUDY_DESCRIPTION = (
    f"{SITE.side:,}² px, {SITE.bands} bands and their textures, {PLOTS:,} plots, {SITE.classes} classes, "
    f"{REPEATS} fits, a voted map"
)


def run_study(
    site: Landscape, plots: int, repeats: int, *, released: bool = False, **settings: object
) -> tuple[Usage, float]:
    """Run a study with an empty cache, with the released version if `released`. Also return its macro F1."""
    with create_temp_directory() as directory:
        recipe = site.build_recipe(plots, features=FEATURES, **settings)
        usage = run_quadrat(directory, "run", recipe, "--repeats", repeats, released=released)
        return usage, usage.read_run_json("accuracy.json")["results"][0]["macro_f1"]["mean"]


def compile_kernels(*, released: bool = False) -> None:
    """Run a small study, so that no timed run includes kernel compilation."""
    classifiers = ["catboost"] if released else ["ensemble", "catboost"]
    run_study(Landscape(512, bands=2), 100, 2, released=released, classifiers=classifiers)


def build_script_table(directory: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, plots and labels that the script would sample, using OTB's textures of plot chips only."""
    plot_image, labels = script.read_plots(SITE.get_plots(PLOTS), SITE.get_scene())
    rows, cols = np.nonzero(plot_image >= 0)
    plot, steps = plot_image[rows, cols], np.arange(CHIP_SIZE) - CHIP_SIZE // 2
    rows, cols = (np.rint(np.bincount(plot, axis) / np.bincount(plot)).astype(int) for axis in (rows, cols))
    chips = np.add.outer(rows, steps).reshape(-1, 1), np.add.outer(cols.repeat(CHIP_SIZE), steps)
    bands, georeference, ranges = script.read_scene(SITE.get_scene())
    mosaic, chip_plots = bands[:, *chips], plot_image[chips]
    textures = script.write_textures(
        mosaic, georeference | {"height": len(chip_plots), "width": CHIP_SIZE}, ranges, directory
    )
    files = [write_raster(directory / "chips.tif", mosaic), *textures]
    return script.sample_pixels(files, chip_plots), chip_plots[chip_plots >= 0], labels


def time_script_features(directory: Path) -> tuple[list[Path], float]:
    """Compute the textures of one band per core. Return the files and the extrapolated seconds for all bands."""
    scene, rounds = SITE.get_scene(), SITE.bands // script.CORES
    reading = time_calls(lambda: script.read_scene(scene), 1)
    bands, georeference, ranges = reading.result
    textures = time_calls(lambda: script.write_textures(bands[: script.CORES], georeference, ranges, directory), 1)
    files = [scene, *textures.result * rounds]
    sampling = time_calls(lambda: script.sample_pixels(files, script.read_plots(SITE.get_plots(PLOTS), scene)[0]), 1)
    return files, reading.best + textures.best * rounds + sampling.best


def time_script_fits(table: tuple, **options: object) -> tuple[list[CatBoostClassifier], float, float]:
    """Fit one model per core. Return the models, their mean macro F1, and the extrapolated seconds for all repeats."""
    fits = time_calls(
        lambda: script.map_concurrently(
            lambda seed: script.fit_and_score(*table, seed, **options), range(script.CORES)
        ),
        1,
    )
    models, scores = zip(*fits.result, strict=True)
    return list(models), float(np.mean(scores)), fits.best * REPEATS / script.CORES


def time_script_map(files: list[Path], model: CatBoostClassifier, directory: Path) -> float:
    """Extrapolate the seconds for the voted map from one strip per core and two models."""
    tops, rounds = np.arange(script.CORES) * script.STRIP_ROWS, SITE.side / script.STRIP_ROWS / script.CORES
    strips = time_calls(lambda: script.map_concurrently(partial(script.read_strip, files), tops), 1)
    votes = time_calls(lambda: script.map_concurrently(partial(script.predict_by_vote, [model] * 2), strips.result), 1)
    full_map = np.tile(votes.result[0], -(-SITE.side // script.STRIP_ROWS))[:, : SITE.side**2]
    writing = time_calls(lambda: script.write_maps(files[0], [full_map], directory), 1)
    return rounds * (strips.best + votes.best * REPEATS / 2) + writing.best


def build_equal_options(values: np.ndarray) -> dict:
    return build_catboost_options(CatBoostParameters(), len(values), values.shape[1] // 2)


def run() -> Iterator[Comparison]:
    compile_kernels()
    ours, our_f1 = run_study(SITE, PLOTS, REPEATS, classifiers="catboost")
    with create_temp_directory() as directory:
        table = build_script_table(directory)
        files, feature_seconds = time_script_features(directory)
        models, script_f1, fit_seconds = time_script_fits(table, **build_equal_options(table[0]))
        map_seconds = time_script_map(files, models[0], directory)
    peer = (
        f"a script of OTB, rasterio and CatBoost, scaled from {script.CORES} bands "
        f"({format_duration(feature_seconds)}), {script.CORES} fits ({format_duration(fit_seconds)}) "
        f"and {script.CORES} strips ({format_duration(map_seconds)})"
    )
    accuracy = f"our macro F1 is {our_f1:.3f}, and the script's is {script_f1:.3f}, over {script.CORES} splits"
    work = f"A whole study, equal model settings: {STUDY_DESCRIPTION}"
    yield Comparison(work, peer, feature_seconds + fit_seconds + map_seconds, ours.seconds, 3, accuracy)
