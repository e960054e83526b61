"""Normalise a series to the year that trained the models, on the pixels that have not changed.

A run keeps a sample of its series with its fitted state, because the snapshot has only a summary of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat.change.comparison import is_grid_aligned
from quadrat.execution.keys import compute_digest
from quadrat.features.band_weights import WeightedBands
from quadrat.features.context import load_operation
from quadrat.graph.date_matching import LayerCorrection
from quadrat.graph.layers import LayerGraph
from quadrat.graph.method import get_band_references
from quadrat.raster.grid import Window
from quadrat.raster.layer import Layer, Pixels, inherit_layer_fields
from quadrat.raster.series import group_by_variable, is_series
from quadrat.raster.tiles import MapTiles
from quadrat.recipe.band_reference import BandReference
from quadrat.runs.reader import RunReader
from quadrat.storage.store import Arrays

STATE_NAME = "<series samples>"
"""In place of a feature's name in the fitted state. The labels are layer names."""
BLOCK_SIZE, BLOCK_COUNT, STRIDE = 48, 16, 3
MIN_PAIR_COUNT = 100
MIN_PAIRS_PER_DATE = 5
"""For a regression between the dates of a variable."""
RIDGE_PENALTY = 0.03
VARIANCE_PRIOR_FRACTION = 0.01
"""Of a band's mean variance in the two years. It bounds the gain of a band that is nearly constant in one."""
MIN_CORRECTION_DEVIATIONS = 0.05
"""A series whose bands would all move by less, in standard deviations, is left as it is."""


def record_series_samples(graph: LayerGraph, scenario: str) -> None:
    """Add a sample of each series that the models of `scenario` read to the fitted state of `graph`."""
    if not (graph.recipe.map and graph.recipe.map.appearance) or graph.recipe.unit_settings.is_zonal:
        return
    layers = map(
        graph.get_layer, dict.fromkeys(_iterate_matched_names(graph, get_band_references(graph.recipe, scenario)))
    )
    for layer in (layer for layer in layers if is_series(layer.bands)):
        tiles = layer.list_tiles(BLOCK_SIZE)
        windows = [tiles[index] for index in np.random.default_rng(0).permutation(len(tiles))[:BLOCK_COUNT]]
        graph.fitted_states.setdefault(STATE_NAME, {})[layer.name] = {
            "crs": np.array(str(layer.grid.crs)),
            "transform": np.array(layer.grid.transform[:6]),
            "windows": np.array(windows),
            "bands": np.array(layer.band_names),
            "values": _read_sample(graph, layer, windows),
        }


def normalize_series(graph: LayerGraph, run: RunReader, evidence: MapTiles, *, regress_dates: bool) -> LayerGraph:
    """Return `graph` with the dates of `run`, and its series fitted to those of `run` where `evidence` has no change.

    `regress_dates` also corrects a shift of the seasons. It would undo a crop rotation that `evidence` misses.
    """
    graph = graph.match_dates(run)
    corrections: dict[str, LayerCorrection] = {}
    samples = run.read_fitted_state(STATE_NAME) if has_series_samples(run) else {}
    for name, sample in samples.items():
        layer = graph.get_layer(name)
        if layer.band_names != sample["bands"].tolist() or not (windows := _locate_windows(sample, layer.grid)):
            continue
        is_unchanged = np.hstack([_subsample_pixels(evidence.read("altered", window))[0] == 0 for window in windows])
        target, values = sample["values"][:, is_unchanged], _read_sample(graph, layer, windows)[:, is_unchanged]
        variables = group_by_variable(layer.bands).values() if regress_dates else ()
        if correction := _fit_correction(target, values, variables):
            corrections[name] = correction
    return graph.match_dates(run, corrections) if corrections else graph


def has_series_samples(run: RunReader) -> bool:
    return STATE_NAME in run.model_index.fitted_state_files


def _iterate_matched_names(graph: LayerGraph, references: Sequence[str]) -> Iterator[str]:
    """Yield the rasters that `references` depend on, up to the features that resample time."""
    for name in dict.fromkeys(BandReference.parse(reference).layer for reference in references):
        settings = graph.recipe.features.get(name)
        if settings and not load_operation(settings).resamples_time:
            yield from _iterate_matched_names(graph, settings.get_input_references())
        elif not graph.is_point_cloud(name):
            yield name


def _locate_windows(sample: Arrays, grid: GeoBox) -> list[Window]:
    """Return the windows of `sample` on `grid`, or none if their pixels are not aligned."""
    stored_grid = GeoBox((1, 1), Affine(*sample["transform"]), sample["crs"].item())
    if not is_grid_aligned(stored_grid, grid):
        return []
    col_offset, row_offset = map(round, ~grid.transform * stored_grid.transform * (0, 0))
    return [Window(row + row_offset, col + col_offset, *shape) for row, col, *shape in sample["windows"].tolist()]


def _read_sample(graph: LayerGraph, layer: Layer, windows: Sequence[Window]) -> np.ndarray:
    return np.hstack(graph.workspace.runner.map(f"Sample {layer.name}", partial(_read_block, layer), windows))


def _read_block(layer: Layer, window: Window) -> np.ndarray:
    return _subsample_pixels(layer.read(window))


def _subsample_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels[:, ::STRIDE, ::STRIDE].reshape(len(pixels), -1)


def _fit_correction(
    target: np.ndarray, values: np.ndarray, variables: Iterable[Sequence[int]]
) -> LayerCorrection | None:
    """Fit (band, pixel) `values` to `target`. Return None if no band would move.

    Each band takes its target's mean and variance. The bands of each of `variables` are also regressed on one another.
    """
    is_paired = np.isfinite(target) & np.isfinite(values)
    is_paired[is_paired.sum(axis=1) < MIN_PAIR_COUNT] = False
    counts = np.maximum(is_paired.sum(axis=1), 1)
    means, target_means = (
        np.where(is_paired, sample, 0).sum(axis=1, dtype=float) / counts for sample in (values, target)
    )
    centred, target_centred = (
        np.where(is_paired, sample - centres[:, None], 0)
        for sample, centres in ((values, means), (target, target_means))
    )
    variances, target_variances = (np.square(sample).sum(axis=1) / counts for sample in (centred, target_centred))
    prior = VARIANCE_PRIOR_FRACTION * (target_variances + variances) / 2 + np.finfo(np.float32).tiny
    deviations, target_deviations = np.sqrt(variances + prior), np.sqrt(target_variances + prior)
    squared_shifts = np.square(target_means - means) + np.square(target_deviations - deviations)
    if (squared_shifts <= np.square(MIN_CORRECTION_DEVIATIONS * target_deviations)).all():
        return None
    groups = [[band for band in bands if is_paired[band].any()] for bands in variables]
    groups = [bands for bands in groups if 1 < len(bands) <= values.shape[1] / MIN_PAIRS_PER_DATE]
    terms = np.repeat(np.arange(len(values))[:, None], max(map(len, groups), default=1), axis=1)
    weights = np.zeros(terms.shape)
    weights[:, 0] = target_deviations / deviations
    for bands in groups:
        matrix = _fit_ridge(
            centred[bands] / deviations[bands, None], target_centred[bands] / target_deviations[bands, None]
        )
        terms[bands, : len(bands)] = bands
        weights[bands, : len(bands)] = matrix * target_deviations[bands, None] / deviations[bands]
    return partial(_correct_layer, centres=means, terms=terms, weights=weights, offsets=target_means)


def _fit_ridge(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the matrix from standardised `values` to `target`, shrunk to the identity, that keeps their variance."""
    penalty = RIDGE_PENALTY * values.shape[1] * np.eye(len(values))
    matrix = np.linalg.solve(values @ values.T + penalty, values @ target.T + penalty).T
    norms = np.linalg.norm(matrix @ values, axis=1)
    return matrix * np.divide(np.linalg.norm(values, axis=1), norms, np.ones(len(norms)), where=norms > 0)[:, None]


@dataclass(eq=False, kw_only=True)
class _CorrectedSeries(WeightedBands):
    """Weighted sums plus `offsets`. A missing value stays missing, and adds nothing to the other dates."""

    offsets: np.ndarray

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        source_bands, is_missing = self._list_source_bands(bands), np.isnan(inputs[0])
        filled = np.where(is_missing, self.centres[source_bands, None, None].astype(np.float32), inputs[0])
        pixels = super().compute(window, bands, [filled])
        pixels += self.offsets[list(bands), None, None].astype(np.float32)
        pixels[is_missing[np.searchsorted(source_bands, bands)]] = np.nan
        return pixels


def _correct_layer(layer: Layer, **arrays: Any) -> Layer:
    return _CorrectedSeries(
        name=layer.name,
        bands=layer.bands,
        key=compute_digest(layer.key, arrays),
        notes=(*layer.notes, f"{layer.name}: normalised to the models' training period on unchanged pixels."),
        details=layer.details,
        source=layer,
        **arrays,
        **inherit_layer_fields([layer]),
    )
