"""A study from STAC Items to a map: `quadrat run` with default settings beside stac_study_script.py, both in full."""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from sklearn.metrics import f1_score

from benchmarks import stac_study_script
from benchmarks.commands import Usage, create_temp_directory, measure_command, run_quadrat
from benchmarks.farmland import CLASSES, Farmland
from benchmarks.harness import SCALE, Comparison, scale_count, scale_side
from benchmarks.stac_median import format_area, write_item_collection

FARMLAND = Farmland(scale_side(1024) // 2 * 2, 36)
PLOT_COUNT = scale_count(300, 80)
TARGET_RATIO = 10


def run() -> list[Comparison]:
    with create_temp_directory() as directory:
        # The first run compiles the kernels.
        run_study(Farmland(256, 6), 80, directory, validation={"repeats": 2})
    with create_temp_directory() as directory:
        ours = run_study(FARMLAND, PLOT_COUNT, directory)
        peer = run_study_script(FARMLAND, PLOT_COUNT, directory)
        our_score = ours.read_run_json("accuracy.json")["results"][0]["macro_f1"]["mean"]
        peer_score = np.mean(json.loads((directory / "scores.json").read_text()))
        our_map_score = score_map(Path(ours.output.splitlines()[-1], "map.tif"), FARMLAND)
        peer_map_score = score_map(directory / "map.tif", FARMLAND)
    assert SCALE < 1 or our_score >= peer_score, f"macro F1 {our_score:.3f} is below the script's {peer_score:.3f}"
    agreement = (
        f"macro F1 {peer_score:.3f} against {our_score:.3f} on the test plots, "
        f"and {peer_map_score:.3f} against {our_map_score:.3f} on the whole map; "
        f"the script: {peer.format_longest_steps(3)}; ours: {ours.format_longest_steps(6)}"
    )
    work = (
        f"study from STAC: {FARMLAND.date_count} dates, {FARMLAND.side:,}² px, monthly medians of 10 bands, "
        f"3 indices, {PLOT_COUNT} plots, 50 splits, map"
    )
    return [Comparison(work, "odc-stac, xarray and scikit-learn", peer.seconds, ours.seconds, TARGET_RATIO, agreement)]


def run_study(farmland: Farmland, plot_count: int, directory: Path, **settings: object) -> Usage:
    catalog = farmland.get_catalog()
    recipe = {
        "sources": {"s2": {"catalog": write_item_collection(catalog, str(catalog), directory), "per": "month"}},
        "area": format_area(farmland.grid),
        "reference": {"path": farmland.get_plots(plot_count), "label": "cover"},
        "features": {"indices": {"op": "indices", "of": "s2", "names": list(stac_study_script.INDEX_BANDS)}},
    }
    return run_quadrat(directory, "run", recipe | settings)


def run_study_script(farmland: Farmland, plot_count: int, directory: Path) -> Usage:
    catalog = farmland.get_catalog()
    items = write_item_collection(catalog, str(catalog), directory)
    arguments = items, farmland.get_plots(plot_count), directory, *farmland.bands
    return measure_command(sys.executable, stac_study_script.__file__, *arguments)


def score_map(path: Path, farmland: Farmland) -> float:
    """Return the macro F1 of a map against every pixel's true class. Codes number the sorted labels from 1."""
    with rasterio.open(path) as dataset:
        assert dataset.transform == farmland.grid.transform
        codes = dataset.read(1)
    expected = farmland.rasterize_classes()
    return f1_score(expected.ravel(), codes.ravel(), labels=range(1, len(CLASSES) + 1), average="macro")
