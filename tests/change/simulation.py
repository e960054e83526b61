"""Seeded pairs of scenes with planted change, cloud and brightness shift."""

import itertools
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from scipy import ndimage

import quadrat
from quadrat.change.comparison import compare_runs
from quadrat.change.detection import detect_change
from quadrat.change.snapshot import compute_imagery_snapshot
from quadrat.change.transitions import compare_maps
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import ThreadRunner
from quadrat.inference.published_map import open_map
from quadrat.raster.grid import Window, list_tiles
from quadrat.raster.layer import ArrayLayer, Band
from quadrat.raster.tiles import ClassMap, MapTiles
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, write_raster
from tests.sites import read_map

LABELS = ("forest", "grass", "sand", "water")
BAND_NAMES = ("blue", "green", "red", "nir", "swir1", "swir2")
SPECTRA = np.array(
    [
        [0.03, 0.05, 0.03, 0.35, 0.15, 0.06],
        [0.05, 0.09, 0.07, 0.45, 0.24, 0.12],
        [0.15, 0.20, 0.25, 0.32, 0.40, 0.35],
        [0.05, 0.04, 0.03, 0.02, 0.01, 0.01],
    ]
).T
CLOUD_SPECTRUM = np.array([0.50, 0.52, 0.55, 0.60, 0.45, 0.35])
SHADOW_TRANSMISSION = np.array([0.6, 0.55, 0.5, 0.4, 0.35, 0.35])
BAND_INDICES = {2: [2, 3], 3: [0, 2, 3], 4: [0, 1, 2, 3], 6: [0, 1, 2, 3, 4, 5]}
SIZE, CELL_SIZE = 96, 16
GRID = make_grid(SIZE, SIZE)


class SimulationCase(NamedTuple):
    fraction: float
    """Of the area, whose class changes. A flood cannot change more than the land."""
    transition: str = "flood"
    """`flood`: to water. `mixed`: to any other class. `cyclic`: each class to the next."""
    pattern: str = "compact"
    cloud: str | None = None
    """Which scene has cloud and its shadow: `baseline` or `current`."""
    brightness: float = 1.0
    band_count: int = 4
    noise: float = 0.006
    texture: float = 0.008
    """The standard deviation of the variation within a class that persists between scenes."""
    seed: int = 0


class SimulatedScenePair(NamedTuple):
    baseline_classes: np.ndarray
    current_classes: np.ndarray
    baseline: np.ndarray
    current: np.ndarray
    obscured: np.ndarray
    band_names: list[str]


def draw_case(seed, fraction, has_cloud, has_shift):
    rng = np.random.default_rng([seed, round(100 * fraction), has_cloud, has_shift])
    return SimulationCase(
        fraction,
        transition=str(rng.choice(["flood", "mixed", "cyclic"])),
        pattern=str(rng.choice(["compact", "scattered"])),
        cloud=str(rng.choice(["current", "current", "baseline"])) if has_cloud else None,
        brightness=float(rng.choice([0.75, 0.85, 1.15, 1.3])) if has_shift else 1.0,
        band_count=int(rng.choice(list(BAND_INDICES))),
        noise=float(rng.choice([0.003, 0.006, 0.01])),
        texture=float(rng.choice([0, 0.008])),
        seed=int(rng.integers(2**31)),
    )


def draw_field(rng, sigma):
    return ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE)), sigma)


def expand_cells(cells):
    return np.kron(cells.reshape(SIZE // CELL_SIZE, -1), np.ones((CELL_SIZE, CELL_SIZE), int))


def simulate_scenes(case):
    rng = np.random.default_rng(case.seed)
    baseline_classes = expand_cells(rng.permutation(np.repeat(range(4), [13, 11, 9, 3])))
    targets = {
        "flood": np.full_like(baseline_classes, 3),
        "mixed": (baseline_classes + expand_cells(rng.integers(1, 4, 36))) % 4,
        "cyclic": (baseline_classes + 1) % 4,
    }[case.transition]
    field = np.where(targets == baseline_classes, np.inf, draw_field(rng, 14 if case.pattern == "compact" else 1.5))
    changed = field <= np.quantile(field, case.fraction, method="lower")
    current_classes = np.where(changed, targets, baseline_classes)

    texture, new_texture = rng.normal(0, case.texture, (2, 6, SIZE, SIZE))
    surfaces = {
        "baseline": SPECTRA[:, baseline_classes] + texture,
        "current": SPECTRA[:, current_classes] + np.where(changed, new_texture, texture),
    }
    obscured = np.zeros((SIZE, SIZE), bool)
    if case.cloud:
        field = draw_field(rng, 9)
        # Opaque on a tenth of the area, and fading out over another twentieth.
        edge, core = np.quantile(field, [0.85, 0.9])
        opacity = ((field - edge) / (core - edge)).clip(0, 1)
        shadow = ndimage.shift(opacity, (9, 12), order=0) > 0.5
        surface = surfaces[case.cloud] * np.where(shadow, SHADOW_TRANSMISSION[:, None, None], 1)
        cloud = CLOUD_SPECTRUM[:, None, None] * (rng.uniform(0.8, 1.3) + 0.6 * draw_field(rng, 2))
        surfaces[case.cloud] = surface + opacity * (cloud - surface)
        obscured = shadow | (opacity > 0)
    if case.brightness != 1:
        gains = case.brightness * rng.uniform(0.95, 1.05, (6, 1, 1))
        surfaces["current"] = gains * surfaces["current"] + rng.uniform(0, 0.015, (6, 1, 1))
    bands = BAND_INDICES[case.band_count]
    baseline, current = (
        (surface + rng.normal(0, case.noise, surface.shape))[bands].astype(np.float32) for surface in surfaces.values()
    )
    return SimulatedScenePair(
        baseline_classes, current_classes, baseline, current, obscured, [BAND_NAMES[band] for band in bands]
    )


def write_scene(directory, values, band_names):
    write_raster(directory / "scene.tif", values, GRID, band_names, nodata=np.nan)


def write_plots(directory, classes):
    """Write a plot in each cell, unless its cover is mixed."""
    plots = []
    for row, col in itertools.product(range(5, SIZE, CELL_SIZE), repeat=2):
        counts = np.bincount(classes[row : row + 6, col : col + 6].ravel())
        if counts.max() >= 0.8 * counts.sum():
            bounds = (*GRID.transform * (col, row + 6), *GRID.transform * (col + 6, row))
            plots.append((LABELS[counts.argmax()], shapely.box(*bounds)))
    gpd.GeoDataFrame(plots, columns=["cover", "geometry"], crs=str(GRID.crs)).to_file(directory / "plots.gpkg")


def write_reference_points(path, scenes):
    """Write up to 20 points of each current class, on clear pixels."""
    rng, points = np.random.default_rng(0), []
    for index, label in enumerate(LABELS):
        pixels = rng.permutation(np.argwhere((scenes.current_classes == index) & ~scenes.obscured))[:20]
        points += [(label, shapely.Point(GRID.transform * (col + 0.5, row + 0.5))) for row, col in pixels]
    gpd.GeoDataFrame(points, columns=["cover", "geometry"], crs=str(GRID.crs)).to_file(path)


def run_scene(directory, values, band_names, monitor=True, **changes):
    write_scene(directory, values, band_names)
    recipe = {
        "name": "site",
        "sources": {"img": {"path": directory / "scene.tif"}},
        "reference": {"path": directory / "plots.gpkg", "label": "cover"},
        "classifiers": ["lda"],
        "validation": {"repeats": 3, "audit": False},
        "map": {"applicability": False},
        "cache": directory / "cache",
    }
    return quadrat.run(recipe | {"monitor": monitor} | changes, output=directory / "out", workers=1)


def run_baseline(directory, scenes, **changes):
    write_plots(directory, scenes.baseline_classes)
    return run_scene(directory, scenes.baseline, scenes.band_names, **changes)


def detect_simulated_change(directory, scenes, baseline, method):
    """Return change.tif of `retrain`, `apply`, or `change`: `quadrat change` on two ordinary runs, each surveyed."""
    if method != "change":
        monitor = {"run": baseline.folder, "method": method}
        return read_map(run_scene(directory, scenes.current, scenes.band_names, monitor), "change.tif")
    write_reference_points(directory / "survey.gpkg", scenes)
    reference = {"path": directory / "survey.gpkg", "label": "cover"}
    current = run_scene(directory, scenes.current, scenes.band_names, monitor=False, reference=reference)
    compare_runs(open_map(baseline.folder), open_map(current.folder), open_store(directory / "change"), ThreadRunner(1))
    return read_map(directory / "change", "change.tif")


def detect_in_memory(workspace, scenes, tile_size=512):
    """Return change.tif as it would be for a perfect baseline map and a minimum distance classifier."""
    snapshots = []
    for values in (scenes.baseline, scenes.current):
        bands = tuple(map(Band, scenes.band_names))
        layer = ArrayLayer(name="img", bands=bands, grid=GRID, key=compute_digest(values), values=values)
        snapshots.append(compute_imagery_snapshot([layer], None, None, workspace))
    baseline_levels, levels = (snapshot.tiles.read("appearance", Window.from_grid(GRID)) for snapshot in snapshots)
    agreement = np.full((1, SIZE, SIZE), 100)
    baseline_planes = {"classes": scenes.baseline_classes[None], "agreement": agreement, "appearance": baseline_levels}
    detection = detect_change(
        snapshots[0]._replace(tiles=write_tiles(workspace, tile_size, **baseline_planes)),
        snapshots[1]._replace(tiles=write_tiles(workspace, tile_size, appearance=levels)),
        True,
        workspace.runner,
    )
    means = [np.median(scenes.current[:, scenes.current_classes == index], axis=1) for index in range(4)]
    distances = np.square(scenes.current - np.array(means)[:, :, None, None]).sum(axis=1)
    classes = np.nan_to_num(distances, nan=np.inf).argmin(axis=0)[None]
    evidence = ClassMap(detection.tiles, LABELS)
    current = ClassMap(write_tiles(workspace, tile_size, classes=classes, agreement=agreement), LABELS)
    return compare_maps(evidence, current, workspace.runner).tiles.read("change", Window.from_grid(GRID))[0] + np.uint8(
        1
    )


def write_tiles(workspace, size=64, **layers):
    layers = {name: np.rint(values).clip(0, 255).astype(np.uint8) for name, values in layers.items()}
    grid = make_grid(*next(iter(layers.values())).shape[1:])
    band_counts = {name: len(values) for name, values in layers.items()}
    map_tiles = MapTiles(
        workspace.store, compute_digest(layers, size), grid, size, tuple(list_tiles(grid, size)), band_counts
    )
    for window in map_tiles.windows:
        map_tiles.save(window, {name: values[:, *window.slices] for name, values in layers.items()})
    return map_tiles


def measure_errors(scenes, status):
    """Return the relative error of the changed area, and the fraction of the clear area that was not compared.

    Change under cloud may be reported or not, so it counts as planted only where it was compared.
    """
    is_planted = (scenes.baseline_classes != scenes.current_classes) & (~scenes.obscured | (status != 0))
    return ((status == 2).sum() - is_planted.sum()) / max(is_planted.sum(), 1), (status[~scenes.obscured] == 0).mean()
