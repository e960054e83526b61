"""Change detection between the imagery snapshots of two runs.

A pixel has changed if it is an outlier of the radiometric relation between the snapshots, no misregistration of up to
one pixel explains that, and it is not cloud or cloud shadow in either snapshot.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quadrat.change.clouds import (
    MAX_SHADOW_METERS,
    CloudGeometry,
    CloudModel,
    find_optical_bands,
    fit_cloud_model,
)
from quadrat.change.radiometry import (
    AffineTransform,
    Floats,
    Mask,
    RadiometricRelation,
    fit_regression,
    fit_relation,
    sum_products,
)
from quadrat.change.signatures import ClassSignatures, fit_signatures
from quadrat.change.snapshot import BandScale, ImagerySnapshot, build_decoder, estimate_scales
from quadrat.change.transitions import BASELINE_CLOUD, CURRENT_CLOUD, EVIDENCE_LAYERS
from quadrat.core.errors import NoClearScenes
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Runner
from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.raster.tiles import MAP_NODATA, MapTiles, OutputLayers

SAMPLE_SIZE = 50_000
MIN_SAMPLE_SIZE = 100
MIN_SPECTRUM_COUNT = 1.5
MAX_UNVERIFIED_SHIFT = 0.4
"""Of the mean spectrum, relative to its norm, when the unchanged pixels have under MIN_SPECTRUM_COUNT spectra."""
CELL_SIZE = 64
"""In pixels, of the lattice on which the distance from a shadow to a cloud is measured."""
FLAG_LAYERS = {BASELINE_CLOUD: "baseline_flags", CURRENT_CLOUD: "current_flags"}


class ImagePairModel(NamedTuple):
    relation: RadiometricRelation
    reverse_prediction: AffineTransform
    """From current levels to the expected baseline levels."""
    signatures: ClassSignatures
    """Of the baseline's classes, in the current levels."""
    cloud_models: dict[int, CloudModel]
    """By BASELINE_CLOUD and CURRENT_CLOUD. Empty if cloud is not masked."""


class ChangeDetection(NamedTuple):
    tiles: MapTiles
    """The EVIDENCE_LAYERS."""
    model: ImagePairModel
    unchanged_values: tuple[Floats, Floats]
    """A sample of unchanged pixels in the baseline and the current imagery, as (band, pixel) in the sources' units."""


def detect_change(
    baseline: ImagerySnapshot, current: ImagerySnapshot, mask_clouds: bool, runner: Runner
) -> ChangeDetection | None:
    """Compare snapshots on one grid. `baseline.tiles` also has the baseline's `classes` and `agreement`.

    Return None if they share too few pixels. Raise NoClearScenes if nothing in `current` matches the baseline.
    """
    sample = _sample_pairs(baseline.tiles, current.tiles, runner)
    if sample.shape[1] < MIN_SAMPLE_SIZE:
        return None
    classes = sample[0]
    x, y = np.split(sample[1:].astype(np.float64), [len(baseline.quartiles)])
    scales = estimate_scales(baseline, x, current), estimate_scales(current, y, baseline)
    has_same_bands = list(scales[0]) == list(scales[1])
    relation = fit_relation(x, y, _build_identity_transform(*scales) if len(x) == len(y) else None)
    if not has_same_bands and len(x) == len(y):
        relation = max(relation, fit_relation(x, y, None), key=lambda candidate: candidate.spectrum_count)
    inliers = relation.inliers
    values = build_decoder(scales[0]).transform(x[:, inliers]), build_decoder(scales[1]).transform(y[:, inliers])
    is_verified = relation.spectrum_count >= MIN_SPECTRUM_COUNT or not has_same_bands
    is_baseline_overcast = not is_verified and _is_baseline_overcast(scales[1], *values)
    signatures = fit_signatures(y, classes, inliers, relation.prediction.transform(x))
    cloud_models = {}
    if mask_clouds:
        cloud_models = {
            BASELINE_CLOUD: fit_cloud_model(scales[0], fit_signatures(x, classes, inliers, x), x[:, inliers]),
            CURRENT_CLOUD: fit_cloud_model(scales[1], signatures, y[:, inliers]),
        }
    model = ImagePairModel(
        relation._replace(inliers=inliers[:0]), fit_regression(y, x, inliers).prediction, signatures, cloud_models
    )
    if is_baseline_overcast:
        evidence = replace(current.tiles.derive_stage("overcast"), output_layers=EVIDENCE_LAYERS)
        model = model._replace(signatures=signatures._replace(means={}))
        return ChangeDetection(evidence.compute_tiles("Mask cloud", _create_overcast_tile, runner), model, values)
    return ChangeDetection(_build_evidence(baseline.tiles, current.tiles, model, runner), model, values)


def _sample_pairs(baseline: MapTiles, current: MapTiles, runner: Runner) -> NDArray[np.uint8]:
    """Return the baseline class, baseline levels and current levels on a lattice, in row-major order."""
    stride = math.ceil(math.sqrt(sum(tile.height * tile.width for tile in current.windows) / SAMPLE_SIZE)) or 1
    while True:
        tile_samples = runner.map("Pair the imagery", partial(_sample_tile, baseline, current, stride), current.windows)
        if stride == 1 or 10 * sum(len(indices) for indices, _ in tile_samples) >= SAMPLE_SIZE:
            break
        stride //= 2
    if not tile_samples:
        return np.empty((0, 0), np.uint8)
    indices, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*tile_samples, strict=True))
    return values[:, indices.argsort()]


def _sample_tile(baseline: MapTiles, current: MapTiles, stride: int, window: Window) -> tuple[np.ndarray, np.ndarray]:
    layers = baseline.read("classes", window), baseline.read("appearance", window), current.read("appearance", window)
    first_row, first_col = -window.row % stride, -window.col % stride
    lattice = np.concatenate(layers)[:, first_row::stride, first_col::stride]
    rows, cols = np.nonzero((lattice != MAP_NODATA).all(axis=0))
    indices = (window.row + first_row + stride * rows) * current.grid.width + window.col + first_col + stride * cols
    return indices, lattice[:, rows, cols]


def _build_identity_transform(baseline: Mapping[str, BandScale], current: Mapping[str, BandScale]) -> AffineTransform:
    (baseline_steps, baseline_offsets), (steps, offsets) = build_decoder(baseline), build_decoder(current)
    return AffineTransform(baseline_steps / steps.diagonal(), (baseline_offsets - offsets) / steps.diagonal())


def _is_baseline_overcast(scales: Mapping[str, BandScale], baseline: Floats, current: Floats) -> bool:
    """Check a relation fitted to a single spectrum, which is plausible only if that spectrum has barely moved."""
    for bands in find_optical_bands(scales):
        means = np.column_stack([values[bands.indices].mean(axis=1) for values in (baseline, current)])
        if np.linalg.norm(np.diff(means)) > MAX_UNVERIFIED_SHIFT * np.linalg.norm(means, axis=0).min():
            baseline_whiteness, current_whiteness = bands.compute_whiteness(means)
            if baseline_whiteness > 1.25 * current_whiteness and (np.diff(means) < 0).all():
                return True
            raise NoClearScenes(
                "No part of the imagery matches the baseline run's: the area is under cloud or snow, or all of it has "
                "changed. Use a clear scene, or update the reference labels and run with monitor: false."
            )
    return False


def _build_evidence(baseline: MapTiles, current: MapTiles, model: ImagePairModel, runner: Runner) -> MapTiles:
    key = compute_digest("change flags", baseline.key, current.key, bool(model.cloud_models))
    flags = replace(current, key=key, output_layers=dict.fromkeys(["altered", "converted", *FLAG_LAYERS.values()], 1))
    flags.compute_tiles("Detect change", partial(_flag_tile, baseline, current, model), runner)
    pixel_meters = min(compute_pixel_size_metres(current.grid))
    geometry = CloudGeometry.from_pixel_size(pixel_meters)
    near_cloud = {}
    for side in model.cloud_models:
        cells = np.zeros(np.floor_divide(current.grid.shape.yx, CELL_SIZE) + 1, bool)
        for indices in runner.map("Find cloud", partial(_find_cloud_cells, flags, side, geometry), flags.windows):
            cells[*indices] = True
        if cells.any():
            near_cloud[side] = ndimage.maximum_filter(
                cells, 2 * math.ceil(MAX_SHADOW_METERS / pixel_meters / CELL_SIZE) + 1
            )
    evidence = replace(flags.derive_stage("evidence"), output_layers=EVIDENCE_LAYERS)
    return evidence.compute_tiles("Mask cloud", partial(_mask_tile, baseline, flags, geometry, near_cloud), runner)


def _create_overcast_tile(_: MapTiles, window: Window) -> OutputLayers:
    values = dict.fromkeys(EVIDENCE_LAYERS, MAP_NODATA) | {"cloud": BASELINE_CLOUD}
    return {name: np.full((1, *window.shape), value, np.uint8) for name, value in values.items()}


def _flag_tile(
    baseline: MapTiles, current: MapTiles, model: ImagePairModel, _: MapTiles, window: Window
) -> OutputLayers:
    padded_x, padded_y = baseline.read("appearance", window.pad(2)), current.read("appearance", window.pad(1))
    x, y, classes = padded_x[:, 2:-2, 2:-2], padded_y[:, 1:-1, 1:-1], baseline.read("classes", window)[0]
    valid = (x != MAP_NODATA).all(axis=0) & (y != MAP_NODATA).all(axis=0) & (classes != MAP_NODATA)
    changed = _find_outliers(padded_x, padded_y, model.relation)[1:-1, 1:-1] & valid
    x, y = x[:, changed], y[:, changed]
    layers = {name: np.zeros((1, *window.shape), np.uint8) for name in ("converted", *FLAG_LAYERS.values())}
    layers["converted"][0, changed] = model.signatures.find_converted(y, classes[changed])
    for side, cloud_model in model.cloud_models.items():
        levels, expected = (
            (y, model.relation.prediction.transform(x))
            if side == CURRENT_CLOUD
            else (x, model.reverse_prediction.transform(y))
        )
        layers[FLAG_LAYERS[side]][0, changed] = cloud_model.flag_pixels(levels, expected)
    return layers | {"altered": np.where(valid, changed, MAP_NODATA).astype(np.uint8)[None]}


def _find_outliers(x: NDArray[np.uint8], y: NDArray[np.uint8], relation: RadiometricRelation) -> Mask:
    """Return the outliers among the current levels `y`. The baseline levels `x` have one more pixel on every side."""
    x_valid = (x != MAP_NODATA).all(axis=0)
    outliers, confirmed = np.zeros((2, *y.shape[1:]), bool)
    rows, cols = np.nonzero(x_valid[1:-1, 1:-1] & (y != MAP_NODATA).all(axis=0))

    def compute_residuals(row_shift: int, col_shift: int) -> Floats:
        return relation.residuals.transform(
            np.concatenate([x[:, rows + row_shift, cols + col_shift], y[:, rows, cols]])
        )

    residuals = compute_residuals(1, 1)
    outliers[rows, cols] = unexplained = sum_products(residuals, residuals) > relation.threshold
    # Under sub-pixel misregistration, a pixel on an edge is a linear mixture of itself and a neighbour.
    for row_shift, col_shift in itertools.product(range(3), repeat=2):
        rows, cols, residuals = rows[unexplained], cols[unexplained], residuals[:, unexplained]
        step = (compute_residuals(row_shift, col_shift) - residuals) * x_valid[rows + row_shift, cols + col_shift]
        weight = (-sum_products(residuals, step) / np.maximum(sum_products(step, step), 1e-12)).clip(0, 1)
        mixture = residuals + step * weight
        unexplained = sum_products(mixture, mixture) > relation.threshold
    confirmed[rows, cols] = unexplained
    # Dilation restores the border of a real change, where it meets a class of the same spectrum.
    return outliers & ndimage.maximum_filter(confirmed, 3)


def _read_flags(flags: MapTiles, side: int, window: Window) -> NDArray[np.uint8]:
    values = flags.read(FLAG_LAYERS[side], window)[0]
    return np.where(values == MAP_NODATA, 0, values)


def _find_cloud_cells(flags: MapTiles, side: int, geometry: CloudGeometry, window: Window) -> np.ndarray:
    padded = window.pad(2 * geometry.core_radius)
    cores = geometry.find_cores(_read_flags(flags, side, padded))[window.get_slices_in(padded)]
    rows, cols = (
        np.arange(start, start + size) // CELL_SIZE for start, size in zip(window[:2], window.shape, strict=True)
    )
    cells = np.zeros((rows[-1] + 1, cols[-1] + 1), bool)
    core_rows, core_cols = np.nonzero(cores)
    cells[rows[core_rows], cols[core_cols]] = True
    return np.array(np.nonzero(cells))


def _mask_tile(
    baseline: MapTiles,
    flags: MapTiles,
    geometry: CloudGeometry,
    near_cloud: dict[int, Mask],
    _: MapTiles,
    window: Window,
) -> OutputLayers:
    padded, cloud = window.pad(geometry.halo), np.zeros((1, *window.shape), np.uint8)
    rows, cols = (
        np.arange(start, start + size) // CELL_SIZE for start, size in zip(padded[:2], padded.shape, strict=True)
    )
    for side, cells in near_cloud.items():
        is_near = cells.take(rows, 0, mode="clip").take(cols, 1, mode="clip")
        cloud[0, geometry.find_obscured(_read_flags(flags, side, padded), is_near)[window.get_slices_in(padded)]] = side
    sources = {"classes": baseline, "agreement": baseline, "altered": flags, "converted": flags}
    layers = {name: np.where(cloud, MAP_NODATA, source.read(name, window)) for name, source in sources.items()}
    return layers | {"cloud": cloud}
