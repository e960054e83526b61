"""Intermediate maps, stored as tiles of named uint8 output layers."""

from collections.abc import Callable, Mapping, Sequence
from compression import zstd
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Runner
from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.storage.store import Store

MAP_NODATA = 255
"""The nodata value of every output layer."""
CAUSE_LAYER = "nodata_cause"
"""Two bands: the high and the low byte of a cause code."""
OUTSIDE_AREA, MASKED, NO_DATA, FIRST_GAP = range(4)
"""Cause codes. FIRST_GAP + i is a gap in the ensemble's column i that is not permitted."""
NO_CAUSE = MAP_NODATA << 8 | MAP_NODATA

OutputLayers = Mapping[str, NDArray[np.uint8]]
"""Arrays by output layer name, each shaped (band, row, column).

`classes` holds class indices, `agreement` the percentage of votes for the mapped class, `votes` and
`probabilities` a percentage for each class, and `applicability` 1 inside the area of applicability.
A regression has one class, which marks the mapped pixels, and `VALUE_LAYER` in place of the percentages.
"""
VALUE_LAYER = "values"
"""The predicted value and its lower and upper bound, as `encode_floats` stores them."""
VALUE_BAND_COUNT = 12


@dataclass(frozen=True)
class MapTiles:
    store: Store
    key: str
    grid: GeoBox
    tile_size: int
    windows: tuple[Window, ...]
    """The tiles that may have data."""
    output_layers: Mapping[str, int]
    """The band count of each output layer."""

    def compute_tiles(
        self, step: str, compute_tile: Callable[[MapTiles, Window], OutputLayers], runner: Runner
    ) -> MapTiles:
        """Compute and save the tiles that are not in the store yet."""
        runner.map(step, partial(_compute_and_save_tile, self, compute_tile), self.list_missing_windows())
        return self

    def derive_stage(self, *settings: object) -> MapTiles:
        """Return tiles with the same layout and a key derived from `settings`, for the next processing stage."""
        return replace(self, key=compute_digest(self.key, *settings))

    def list_missing_windows(self) -> list[Window]:
        saved_names = set(self.store.list_names(self._prefix))
        return [window for window in self.windows if _format_tile_file_name(window) not in saved_names]

    def save(self, window: Window, layer_pixels: OutputLayers) -> None:
        content = np.concatenate([layer_pixels[name] for name in self.output_layers], dtype=np.uint8).tobytes()
        self.store.write(f"{self._prefix}/{_format_tile_file_name(window)}", zstd.compress(content, level=1))

    def read(self, output_layer: str, window: Window) -> NDArray[np.uint8]:
        """Read `output_layer` on any `window`."""
        bands = self._get_band_slice(output_layer)
        pixels = np.full((self.output_layers[output_layer], *window.shape), MAP_NODATA, np.uint8)
        for tile in self._window_set.intersection(list_intersecting_blocks(window, self.tile_size, self.grid)):
            overlap = window.intersect(tile)
            tile_pixels = get_or_load_block((self._prefix, tile), partial(self._load_tile, tile))
            pixels[:, *overlap.get_slices_in(window)] = tile_pixels[bands, *overlap.get_slices_in(tile)]
        return pixels

    def replace_classes(self, window: Window, classes: NDArray[np.uint8]) -> OutputLayers:
        """Return a tile with smoothed `classes`, and with `agreement` set to the votes for each new class."""
        layer_pixels = {name: self.read(name, window) for name in self.output_layers}
        return layer_pixels | {
            "classes": classes,
            "agreement": np.take_along_axis(layer_pixels["votes"], np.where(classes == MAP_NODATA, 0, classes), axis=0),
        }

    @cached_property
    def _window_set(self) -> frozenset[Window]:
        return frozenset(self.windows)

    @property
    def _prefix(self) -> str:
        return f"maps/{self.key}-{self.tile_size}"

    def _get_band_slice(self, output_layer: str) -> slice:
        names = list(self.output_layers)
        start = sum(self.output_layers[name] for name in names[: names.index(output_layer)])
        return slice(start, start + self.output_layers[output_layer])

    def _load_tile(self, tile: Window) -> np.ndarray:
        content = zstd.decompress(self.store.read(f"{self._prefix}/{_format_tile_file_name(tile)}"))
        return np.frombuffer(content, np.uint8).reshape(-1, *tile.shape)


def encode_causes(codes: np.ndarray) -> NDArray[np.uint8]:
    return np.array([codes >> 8, codes & 255], np.uint8)


def encode_floats(values: np.ndarray) -> NDArray[np.uint8]:
    """Split each band of `values` into four, of its float32 bytes. Four MAP_NODATA bytes are a NaN."""
    value_bytes = np.ascontiguousarray(values, "<f4")[..., None].view(np.uint8)
    return np.moveaxis(value_bytes, -1, 1).reshape(4 * len(values), *values.shape[1:])


def decode_floats(bands: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Invert `encode_floats`, with the standard NaN for nodata."""
    value_bytes = np.moveaxis(bands.reshape(len(bands) // 4, 4, *bands.shape[1:]), 1, -1)
    values = np.ascontiguousarray(value_bytes).view("<f4")[..., 0]
    return np.where(np.isnan(values), np.float32(np.nan), values)


def _compute_and_save_tile(
    tiles: MapTiles, compute_tile: Callable[[MapTiles, Window], OutputLayers], window: Window
) -> None:
    tiles.save(window, compute_tile(tiles, window))


def _format_tile_file_name(window: Window) -> str:
    return f"{window.row}_{window.col}.zst"


class ClassMap(NamedTuple):
    tiles: MapTiles
    labels: Sequence[str]
    """One for each class index."""

    def build_index_lookup(self, other: ClassMap) -> NDArray[np.uint8]:
        """Return, for each class index, the index of the same label in `other`, or MAP_NODATA."""
        indices = np.full(MAP_NODATA + 1, MAP_NODATA, np.uint8)
        indices[: len(self.labels)] = [
            other.labels.index(label) if label in other.labels else MAP_NODATA for label in self.labels
        ]
        return indices
