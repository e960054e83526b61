"""A mosaic of inputs on one grid, with seamlines in the middle of their overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import shapely

from quadrat.raster.grid import Window
from quadrat.raster.layer import Pixels, create_missing_pixels
from quadrat.sources.files.scene import FileScene


class MosaicInput(Protocol):
    def read(self, window: Window, bands: Sequence[int]) -> Pixels: ...

    def compute_edge_distance(self, window: Window) -> np.ndarray:
        """Return each pixel's distance in metres from the outline of the input's valid data."""


@dataclass(frozen=True, eq=False)
class PositionedScene:
    """A scene that is aligned with the mosaic's grid and occupies `window` of it."""

    scene: FileScene
    window: Window
    band_indices: tuple[int, ...]
    """The scene's band index for each band of the mosaic."""

    def read(self, window: Window, bands: Sequence[int]) -> Pixels:
        return self.scene.read(self._to_file_window(window), [self.band_indices[band] for band in bands])

    def compute_edge_distance(self, window: Window) -> np.ndarray:
        return self.scene.compute_edge_distance(self._to_file_window(window))

    def _to_file_window(self, window: Window) -> Window:
        return Window(window.row - self.window.row, window.col - self.window.col, *window.shape)


@dataclass(frozen=True, eq=False)
class Mosaic:
    inputs: Sequence[tuple[Window, MosaicInput]]
    """Each input with a window in which it may have data. An input may be listed with several windows."""

    def read(self, window: Window, bands: Sequence[int]) -> Pixels:
        overlapping_inputs = self._find_inputs(window)
        if len(overlapping_inputs) == 1 and overlapping_inputs[0][0] == window:
            return overlapping_inputs[0][1].read(window, bands)
        pixels = create_missing_pixels(len(bands), window)
        is_filled = np.zeros(window.shape, bool)
        for input_window, mosaic_input in overlapping_inputs:
            slices = input_window.get_slices_in(window)
            values, target = mosaic_input.read(input_window, bands), pixels[:, *slices]
            if not is_filled[slices].any():
                target[...] = values
            elif ((values < target) | (values > target)).any():
                return self._merge_by_edge_distance(window, bands, overlapping_inputs)
            else:
                # Tiles whose overlap has equal values need no seamline.
                np.copyto(target, values, where=np.isnan(target))
            is_filled[slices] = True
        return pixels

    def compute_edge_distance(self, window: Window) -> np.ndarray:
        edge_distance = np.zeros(window.shape, np.float32)
        for input_window, mosaic_input in self._find_inputs(window):
            target = edge_distance[input_window.get_slices_in(window)]
            np.maximum(target, mosaic_input.compute_edge_distance(input_window), out=target)
        return edge_distance

    def _merge_by_edge_distance(
        self, window: Window, bands: Sequence[int], overlapping_inputs: list[tuple[Window, MosaicInput]]
    ) -> Pixels:
        """Take each value from the valid input with the largest edge distance, or from the first in a tie."""
        pixels = create_missing_pixels(len(bands), window)
        max_distance = np.full(pixels.shape, -1, np.float32)
        for input_window, mosaic_input in overlapping_inputs:
            slices = (slice(None), *input_window.get_slices_in(window))
            values, edge_distance = (
                mosaic_input.read(input_window, bands),
                mosaic_input.compute_edge_distance(input_window),
            )
            is_selected = (edge_distance > max_distance[slices]) & ~np.isnan(values)
            np.copyto(pixels[slices], values, where=is_selected)
            np.copyto(max_distance[slices], edge_distance, where=is_selected)
        return pixels

    def _find_inputs(self, window: Window) -> list[tuple[Window, MosaicInput]]:
        """Return the inputs that intersect `window`, in order, each with the bounds of its intersection."""
        candidate_indices = (
            sorted(self._spatial_index.query(window.box)) if len(self.inputs) > 1 else range(len(self.inputs))
        )
        overlapping_inputs: dict[MosaicInput, list[Window]] = {}
        for bounds, mosaic_input in (self.inputs[index] for index in candidate_indices):
            if not (intersection := window.intersect(bounds)).is_empty:
                overlapping_inputs.setdefault(mosaic_input, []).append(intersection)
        return [
            (compute_enclosing_window(intersection), mosaic_input)
            for mosaic_input, intersection in overlapping_inputs.items()
        ]

    @cached_property
    def _spatial_index(self) -> shapely.STRtree:
        return shapely.STRtree([bounds.box for bounds, _ in self.inputs])


def compute_enclosing_window(windows: Sequence[Window]) -> Window:
    row, col = min(window.row for window in windows), min(window.col for window in windows)
    bottom = max(window.row + window.height for window in windows)
    right = max(window.col + window.width for window in windows)
    return Window(row, col, bottom - row, right - col)
