"""`quadrat predict` from files to a published map, beside rasterio and CatBoost on the same trees."""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from catboost import CatBoostClassifier

from benchmarks import study_script
from benchmarks.commands import QUADRAT, create_temp_directory, measure_command, run_quadrat
from benchmarks.harness import Comparison, scale_side
from benchmarks.inputs import get_or_create_input
from quadrat.runs.reader import RunReader, open_run
from testkit.paths import SHARED_DATA_DIRECTORY

SITE = SHARED_DATA_DIRECTORY / "lem_cbers"
SIDE = scale_side(2080)
RECIPE = {
    "sources": {"cbers": {"path": SITE / "cbers_*.tif", "per": "date"}},
    "reference": {"path": SITE / "fields.gpkg", "label": "label"},
    "classifiers": ["catboost"],
    "validation": {"max_pixels": 4000, "audit": False},
}


def run() -> list[Comparison]:
    trained = open_run(get_or_create_input("cbers-run", _train_models) / "out/benchmark")
    scenes = get_or_create_input(f"cbers-{SIDE}", _write_scenes)
    files = sorted(scenes.iterdir())
    with create_temp_directory() as directory:
        models = [_convert_model(trained, index, directory) for index in range(len(trained.model_index.models))]
        command = QUADRAT, "predict", trained.uri, "--output"
        # The first command compiles the kernels.
        centre = trained.footprint.centroid.buffer(0.01)
        measure_command(*command, directory / "first/out", "--area", ",".join(map(str, centre.bounds)))
        ours = measure_command(*command, directory / "out", "--set", f"sources.cbers.path={scenes}/*.tif")
        peer_maps, seconds, cpu_seconds = _time_peer(models, files)
        agreement = _compare_maps(Path(ours.output.splitlines()[-1]), *peer_maps)
    work = f"quadrat predict, {len(models)} models, {len(trained.model_index.classes)} classes, 48 bands, {SIDE:,}² px"
    remark = f"{agreement}; processor time {cpu_seconds:.1f} s against {ours.cpu_seconds:.1f} s"
    return [Comparison(work, "rasterio and CatBoost", seconds, ours.seconds, 4, remark)]


def _time_peer(models: list[CatBoostClassifier], files: list[Path]) -> tuple[np.ndarray, float, float]:
    """Vote on one strip for each core. Return the classes and agreement, and the times scaled to the full scene.

    The peer's imports, loading of models and writing of maps are not counted.
    """
    start, cpu_start = time.perf_counter(), time.process_time()
    strips = study_script.map_concurrently(
        lambda top: study_script.predict_by_vote(models, study_script.read_strip(files, top)),
        range(0, SIDE, study_script.STRIP_ROWS)[: study_script.CORES],
    )
    maps = np.concatenate(strips, axis=1).reshape(2, -1, SIDE)
    scale = SIDE / maps.shape[1]
    return maps, (time.perf_counter() - start) * scale, (time.process_time() - cpu_start) * scale


def _train_models(directory: Path) -> None:
    directory.mkdir()
    run_quadrat(directory, "run", RECIPE)


def _write_scenes(directory: Path) -> None:
    """Mirror each scene to `SIDE` pixels, east of the training area, where no series is normalised.

    Fill values are clipped, since the peer has no imputation.
    """
    directory.mkdir()
    for path in SITE.glob("cbers_*.tif"):
        with rasterio.open(path) as scene:
            padding = (0, max(SIDE - scene.height, 0))
            values = np.pad(scene.read().clip(-9000, 10_000), ((0, 0), padding, padding), "symmetric")[:, :SIDE, :SIDE]
            profile = scene.profile | {"width": SIDE, "height": SIDE, "tiled": True, "blockxsize": 256}
            profile["transform"] *= Affine.translation(2 * scene.width, 0)
            with rasterio.open(directory / path.name, "w", **profile | {"blockysize": 256}) as target:
                target.write(values)
                target.descriptions = scene.descriptions


def _convert_model(run: RunReader, index: int, directory: Path) -> CatBoostClassifier:
    """Return a stored model's trees as a CatBoost model, whose features are the bands in file order."""
    entry = run.model_index.models[index]
    arrays = run.read_arrays(f"models/{entry.file_name}")
    band_names = run.read_document("run.json")["layers"]["cbers"]["bands"]
    bands = np.array([band_names.index(run.model_index.columns[column].band) for column in entry.column_indices])
    trees = [
        [(int(band), float(border)) for band, border in zip(columns, borders, strict=True) if np.isfinite(border)]
        for columns, borders in zip(bands[arrays["used"]][arrays["columns"]], arrays["thresholds"], strict=True)
    ]
    split_indices = {split: index for index, split in enumerate(sorted({split for tree in trees for split in tree}))}
    classes = list(range(arrays["leaves"].shape[2]))
    class_params = {
        "class_label_type": "Integer",
        "class_names": classes,
        "class_to_label": classes,
        "classes_count": 0,
    }
    document = {
        "model_info": {"class_params": class_params},
        "features_info": {
            "float_features": list(map(partial(_describe_feature, split_indices), range(len(band_names))))
        },
        "oblivious_trees": [
            {
                "splits": [{"split_type": "FloatFeature", "split_index": split_indices[split]} for split in tree],
                "leaf_values": leaves[: 2 ** len(tree)].ravel().tolist(),
            }
            for tree, leaves in zip(trees, arrays["leaves"], strict=True)
        ],
        "scale_and_bias": [1, [0] * len(classes)],
    }
    (directory / "model.json").write_text(json.dumps(document))
    return CatBoostClassifier().load_model(str(directory / "model.json"), "json")


def _describe_feature(splits: dict[tuple[int, float], int], band: int) -> dict:
    borders = [border for split_band, border in splits if split_band == band]
    missing = {"has_nans": False, "nan_value_treatment": "AsIs"}
    return {"feature_index": band, "flat_feature_index": band, "borders": borders, **missing}


def _compare_maps(directory: Path, peer_classes: np.ndarray, peer_agreement: np.ndarray) -> str:
    def read_strips(name: str) -> np.ndarray:
        with rasterio.open(directory / name) as raster:
            return raster.read(1)[: len(peer_classes)].astype(int)

    classes, agreement = read_strips("map.tif"), read_strips("agreement.tif")
    # The peer gives a tied vote to the first class, and truncates its percentages.
    equal_votes = np.mean(np.abs(agreement - peer_agreement) <= 1)
    equal_classes = np.mean((classes == peer_classes)[agreement > 50])
    assert min(equal_votes, equal_classes) >= 0.9999, f"only {equal_votes:.3%} and {equal_classes:.3%} are equal"
    return f"{equal_votes:.3%} of the vote counts and {np.mean(classes == peer_classes):.1%} of the classes are equal"
