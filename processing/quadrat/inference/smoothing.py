"""Post-processing that removes salt-and-pepper noise from a map. Nodata pixels stay nodata."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import rasterio.features
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.execution.runner import Runner
from quadrat.inference.edge_preserving import select_by_similar_neighbors
from quadrat.inference.sieve import sieve_map
from quadrat.raster.grid import Window
from quadrat.raster.pixel_area import compute_pixel_square_metres
from quadrat.raster.tiles import MAP_NODATA, MapTiles, OutputLayers
from quadrat.recipe.mapping import MapSettings

MIN_SIEVE_RADIUS = 24
MAX_SIEVE_RADIUS = 128


class PostProcessor(NamedTuple):
    """The map's post-processing in pixels. A step whose size is 1 or less is skipped."""

    probability_width: int
    majority_width: int
    min_patch_size: int
    preserves_edges: bool

    @classmethod
    def from_settings(cls, settings: MapSettings, grid: GeoBox) -> PostProcessor:
        min_patch_size = math.ceil(settings.minimum_mapping_unit / compute_pixel_square_metres(grid) - 1e-9)
        return cls(settings.probability_smoothing, settings.majority_filter, min_patch_size, settings.preserve_edges)

    @property
    def filter_radius(self) -> int:
        return self.probability_width // 2 + self.majority_width // 2

    @property
    def radius(self) -> int:
        """The distance in pixels within which neighbours affect a pixel's final class. 0 if no step is enabled.

        This is exact for the filters. The sieve has no bound, since it compares the sizes of entire patches.
        """
        if self.min_patch_size <= 1:
            return self.filter_radius
        side = math.sqrt(self.min_patch_size)
        return self.filter_radius + math.ceil(max(MIN_SIEVE_RADIUS, min(6 * side, MAX_SIEVE_RADIUS), side))

    def apply(
        self, classes: NDArray[np.uint8], probabilities: NDArray[np.uint8] | None, class_count: int
    ) -> NDArray[np.uint8]:
        """Apply the steps of `smooth_map` to one array. `probabilities` is required if `probability_width` > 1."""

        def pad(values: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
            return np.pad(values, [(0, 0), *[(width // 2, width // 2)] * 2], constant_values=MAP_NODATA)

        if (width := self.probability_width) > 1:
            assert probabilities is not None
            padded = pad(np.where(classes == MAP_NODATA, MAP_NODATA, probabilities), width)
            classes = _smooth_probabilities(padded, width, classes, self.preserves_edges)
        if (width := self.majority_width) > 1:
            classes = _filter_majority(pad(classes[None], width), width, classes, class_count)
        return _merge_patches(classes, self.min_patch_size) if self.min_patch_size > 1 else classes


def has_postprocessing(settings: MapSettings) -> bool:
    return settings.probability_smoothing > 1 or settings.majority_filter > 1 or settings.minimum_mapping_unit > 0


def smooth_map(tiles: MapTiles, settings: MapSettings, runner: Runner) -> MapTiles:
    """Apply probability smoothing, the majority filter and the minimum mapping unit, in that order."""
    if (width := settings.probability_smoothing) > 1:
        tiles = tiles.derive_stage("probabilities", width, settings.preserve_edges).compute_tiles(
            "Smooth probabilities", partial(_smooth_tile, tiles, width, settings.preserve_edges), runner
        )
    if (width := settings.majority_filter) > 1:
        tiles = tiles.derive_stage("majority", width).compute_tiles(
            "Filter by majority", partial(_filter_tile, tiles, width), runner
        )
    if (min_patch_size := PostProcessor.from_settings(settings, tiles.grid).min_patch_size) > 1:
        tiles = sieve_map(tiles, min_patch_size, runner)
    return tiles


def _compute_window_sums(values: np.ndarray, width: int) -> NDArray[np.int64]:
    """Return exact sums over every complete `width` x `width` window of a 2-D array."""
    table = np.pad(values.cumsum(axis=0, dtype=np.int64).cumsum(axis=1), ((1, 0), (1, 0)))
    return table[width:, width:] - table[:-width, width:] - table[width:, :-width] + table[:-width, :-width]


def _select_max_evidence(evidence: np.ndarray, width: int, classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the class with the largest window sum of `evidence`. A tie favours the pixel's current class."""
    selected, max_scores = classes.copy(), np.full(classes.shape, -1)
    for index, class_evidence in enumerate(evidence):
        score = 2 * _compute_window_sums(class_evidence, width) + (classes == index)
        selected[score > max_scores] = index
        np.maximum(max_scores, score, out=max_scores)
    selected[classes == MAP_NODATA] = MAP_NODATA
    return selected


def _smooth_probabilities(
    padded: NDArray[np.uint8], width: int, classes: NDArray[np.uint8], preserves_edges: bool
) -> NDArray[np.uint8]:
    select_classes = select_by_similar_neighbors if preserves_edges else _select_max_evidence
    return select_classes(np.where(padded == MAP_NODATA, 0, padded), width, classes)


def _filter_majority(
    padded: NDArray[np.uint8], width: int, classes: NDArray[np.uint8], class_count: int
) -> NDArray[np.uint8]:
    return _select_max_evidence(padded == np.arange(class_count)[:, None, None], width, classes)


def _merge_patches(classes: NDArray[np.uint8], min_patch_size: int) -> NDArray[np.uint8]:
    if classes.size == 1:
        return classes
    return rasterio.features.sieve(classes, min(min_patch_size, classes.size - 1), mask=classes != MAP_NODATA)


def _smooth_tile(source: MapTiles, width: int, preserves_edges: bool, target: MapTiles, window: Window) -> OutputLayers:
    padded, classes = source.read("probabilities", window.pad(width // 2)), source.read("classes", window)[0]
    return source.replace_classes(window, _smooth_probabilities(padded, width, classes, preserves_edges)[None])


def _filter_tile(source: MapTiles, width: int, target: MapTiles, window: Window) -> OutputLayers:
    padded, classes = source.read("classes", window.pad(width // 2)), source.read("classes", window)[0]
    return source.replace_classes(window, _filter_majority(padded, width, classes, source.output_layers["votes"])[None])
