"""Layers: named float32 bands on a grid, read by window. NaN is missing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_suggestion
from quadrat.execution.keys import compute_digest
from quadrat.raster.chips import ChipGrid
from quadrat.raster.grid import Window, compute_pixel_size_metres, list_tiles
from quadrat.recipe.dates import Period, span_periods

Pixels = NDArray[np.float32]
"""Shaped (band, row, column)."""

CUBE_BANDS = 32
"""A raster with more bands is read and written in small blocks."""
TILE_BYTES = 256 * 2**20
TILE_SIZES = (1024, 512, 256, 128, 64)


class Band(NamedTuple):
    name: str
    wavelength: float | None = None
    """The centre wavelength in nanometres."""
    family: str | None = None
    """The group of related bands, such as a texture measure. Feature importance is also reported by family."""
    time: Period | None = None
    """The first and last acquisition date behind the values, where the source has dates."""
    variable: str | None = None
    """The name without its date, such as `red` for `red_2020_06`. None if the name has no date."""
    variable_wavelength: float | None = None
    """The wavelength of `variable`. A series omits `wavelength`, which would match an arbitrary date."""

    @property
    def content_key(self) -> tuple[object, ...]:
        """The fields that `compute_digest` hashes. Stored runs' keys omit those of a series."""
        return self.name, self.wavelength, self.family


class BandRequest(NamedTuple):
    """A request for `bands` of `layer` on a window padded by `halo` pixels."""

    layer: Layer
    bands: Sequence[int]
    halo: int = 0


@dataclass(eq=False, kw_only=True)
class Layer(ABC):
    """A source or a feature. Layers are pickled for workers, so they hold settings and fitted state, never files."""

    name: str
    bands: tuple[Band, ...]
    grid: GeoBox
    key: str
    """The content key, which changes whenever any pixel could."""
    footprint: shapely.Geometry | None = None
    """The region that may have data, in (column, row) coordinates. None means the full grid."""
    support_radius: int = 0
    """The cumulative window radius through all inputs, in pixels. It sets the spatial buffer of splits."""
    upsampled: bool = False
    """Whether any source of this layer has coarser pixels than the grid."""
    coarse_grids: tuple[GeoBox, ...] = ()
    """The grids of those sources. Samples in the same coarse pixel stay on one side of a split."""
    chip_grids: tuple[ChipGrid, ...] = ()
    """The chips that the values depend on, beyond `support_radius`. No chip lies on both sides of a split."""
    pointwise: bool = False
    """Whether each value depends on one pixel per source, so that `support_radius` is that of a coarse pixel."""
    height_unit: float | None = 1.0
    """Metres per unit, if the values are heights. None if they may be feet or metres."""
    period: Period | None = None
    """The `dates` of the layer's sources, where stated. `series.get_period` defaults to the span of the bands."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as which bands were excluded."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Provenance that the run publishes as JSON, such as scenes or eigenvalues."""

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        """Return the inputs that `compute` needs for `bands`."""
        return []

    @abstractmethod
    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        """Compute `bands`, in ascending order, on a `window` inside the grid.

        `inputs` has one array per input request, padded by its halo. They are shared: do not modify them.
        """

    def read(self, window: Window | None = None, bands: Sequence[int] | None = None) -> Pixels:
        """Read `bands` (default: all) on `window` (default: the grid). Pixels outside the grid are NaN."""
        return read_together(
            [BandRequest(self, range(len(self.bands)) if bands is None else bands)],
            window or Window.from_grid(self.grid),
        )[0]

    def request_all_bands(self, halo: int = 0) -> BandRequest:
        return BandRequest(self, range(len(self.bands)), halo)

    def has_data(self, window: Window) -> bool:
        """Return False only if every pixel of `window` is certainly missing."""
        if window.intersect(Window.from_grid(self.grid)).is_empty:
            return False
        return self.footprint is None or bool(self.footprint.intersects(window.box))

    def list_tiles(self, size: int) -> list[Window]:
        """Return the tiles of `size` pixels that may have data."""
        return list_tiles(self.grid, size, self.footprint)

    @property
    def band_names(self) -> list[str]:
        return [band.name for band in self.bands]

    def get_band_index(self, name: str) -> int:
        names = self.band_names
        if name not in names:
            raise RecipeError(f"'{self.name}' has no band '{name}'. {format_suggestion(name, names)}")
        return names.index(name)

    def set_coarse_grids(self, source_grids: Iterable[GeoBox]) -> None:
        """Set a source layer's `coarse_grids`, and its `support_radius` to the radius of their largest pixel."""
        self.coarse_grids = tuple(dict.fromkeys(source_grids))
        pixel_ratios = [
            max(compute_pixel_size_metres(source)) / min(compute_pixel_size_metres(self.grid))
            for source in self.coarse_grids
        ]
        self.support_radius = math.ceil((max(pixel_ratios, default=1) - 1) / 2)

    def select_bands(self, bands: Sequence[int]) -> Layer:
        """Return a view of `bands` with the same layer name."""
        inherited_fields: dict[str, Any] = inherit_layer_fields([self]) | {"height_unit": self.height_unit}
        return BandSubsetLayer(
            name=self.name,
            bands=tuple(self.bands[band] for band in bands),
            key=compute_digest(self.key, list(bands)),
            source=BandRequest(self, tuple(bands)),
            **inherited_fields,
        )


def pad_chip_grids(inputs: Sequence[Layer], halo: int) -> tuple[ChipGrid, ...]:
    """Return the `chip_grids` of a layer that reads `inputs` with `halo`."""
    return tuple(
        dict.fromkeys(chips._replace(halo=chips.halo + halo) for layer in inputs for chips in layer.chip_grids)
    )


def inherit_layer_fields(inputs: Sequence[Layer], halo: int = 0) -> dict[str, Any]:
    """Return the keyword arguments, such as `grid` and `support_radius`, of a layer computed from `inputs`."""
    footprints = [layer.footprint for layer in inputs]
    return {
        "grid": inputs[0].grid,
        "footprint": None if any(footprint is None for footprint in footprints) else shapely.union_all(footprints),
        "support_radius": halo + max(layer.support_radius for layer in inputs),
        "upsampled": any(layer.upsampled for layer in inputs),
        "coarse_grids": tuple(dict.fromkeys(grid for layer in inputs for grid in layer.coarse_grids)),
        "chip_grids": pad_chip_grids(inputs, halo),
        "pointwise": not halo and all(layer.pointwise or not layer.support_radius for layer in inputs),
        # A formula over heights in feet may or may not convert them to metres.
        "height_unit": 1.0 if all(layer.height_unit == 1 for layer in inputs) else None,
        "period": span_periods(layer.period for layer in inputs),
    }


@dataclass(eq=False, kw_only=True)
class BandSubsetLayer(Layer):
    source: BandRequest

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [BandRequest(self.source.layer, [self.source.bands[band] for band in bands])]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        return inputs[0]


@dataclass(eq=False, kw_only=True)
class ArrayLayer(Layer):
    """A layer backed by a NumPy array or an object with the same indexing, such as a lazy array."""

    values: Any

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        return self.read_raw(window, bands).astype(np.float32, copy=False)

    def read_raw(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        return np.asarray(self.values[_to_band_index(bands), *window.slices])


def create_missing_pixels(band_count: int, window: Window) -> Pixels:
    return np.full((band_count, *window.shape), np.nan, dtype=np.float32)


def read_together(requests: Sequence[BandRequest], window: Window) -> list[Pixels]:
    """Read `requests` on one grid, computing each layer once even if several others depend on it.

    The arrays may be views of one another, and are not always contiguous.
    """
    results: dict[Layer, tuple[BandRequest, Pixels]] = {}

    def slice_result(request: BandRequest, part: Window) -> Pixels:
        computed_request, pixels = results[request.layer]
        rows, cols = part.pad(request.halo).get_slices_in(window.pad(computed_request.halo))
        return pixels[_to_band_index(np.searchsorted(computed_request.bands, request.bands).tolist()), rows, cols]

    for step in reversed(_plan_reads(requests)):
        layer, padded = step.layer, window.pad(step.halo)
        clipped = padded.intersect(Window.from_grid(layer.grid))
        if not step.bands or not layer.has_data(clipped):
            results[layer] = step, create_missing_pixels(len(step.bands), padded)
            continue
        inputs = [slice_result(request, clipped) for request in layer.get_input_requests(step.bands)]
        pixels = layer.compute(clipped, step.bands, inputs)
        if clipped != padded:
            computed, pixels = pixels, create_missing_pixels(len(step.bands), padded)
            pixels[:, *clipped.get_slices_in(padded)] = computed
        results[layer] = step, pixels
    return [slice_result(request, window) for request in requests]


def choose_tile_size(requests: Sequence[BandRequest], extra_bands: int = 0) -> int:
    """Return the largest tile size at which `requests`, their inputs and `extra_bands` fit in TILE_BYTES."""
    steps = _plan_reads(requests)

    def count_values(size: int) -> int:
        return extra_bands * size**2 + sum(len(step.bands) * (size + 2 * step.halo) ** 2 for step in steps)

    return next((size for size in TILE_SIZES if 4 * count_values(size) <= TILE_BYTES), TILE_SIZES[-1])


def _plan_reads(requests: Sequence[BandRequest]) -> list[BandRequest]:
    """Merge `requests` and their inputs into one request per layer, with every layer before its inputs."""
    order: dict[Layer, None] = {}

    def visit_layer(layer: Layer) -> None:
        if layer not in order:
            for request in layer.get_input_requests(range(len(layer.bands))):
                visit_layer(request.layer)
            order[layer] = None

    bands: dict[Layer, set[int]] = {}
    halos: dict[Layer, int] = {}

    def add_request(request: BandRequest, outer_halo: int) -> None:
        bands.setdefault(request.layer, set()).update(request.bands)
        halos[request.layer] = max(halos.get(request.layer, 0), outer_halo + request.halo)

    for request in requests:
        visit_layer(request.layer)
        add_request(request, 0)
    steps = []
    for layer in reversed(order):
        if layer in bands:
            step = BandRequest(layer, sorted(bands[layer]), halos[layer])
            steps.append(step)
            for request in layer.get_input_requests(step.bands) if step.bands else []:
                add_request(request, step.halo)
    return steps


def _to_band_index(bands: Sequence[int]) -> slice | list[int]:
    """Return a slice if `bands` are consecutive, because indexing with a list copies the pixels."""
    indices = list(bands)
    if indices and indices == list(range(indices[0], indices[0] + len(indices))):
        return slice(indices[0], indices[0] + len(indices))
    return indices
