"""Adaptive windows, after the Kuwahara filter: a window that spans an edge shifts to its pixel's side.

Plots lie inside patches, so a model has never seen a window that mixes two classes, and maps it as a third. Each pixel
therefore chooses among nine windows: the centred one, and those that have it at a corner or the middle of a side. The
feature's value is then a lookup in its centred output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.features.components import build_component_layer
from quadrat.features.context import FeatureContext
from quadrat.features.stack import stack_layers
from quadrat.features.window_statistics import compute_window_statistics
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.raster.layer import BandRequest, Layer, Pixels, inherit_layer_fields, pad_chip_grids
from quadrat.recipe.spectral import MnfSettings
from quadrat.recipe.windows import WindowSettings

MAX_GUIDE_COMPONENTS = 6
MAX_COST_RATIO = 2 / 3
"""A shifted window is used only if its cost is below this fraction of the centred window's."""
COST_FLOOR = 0.1
"""In variances of the noise. Without it, one locally constant component would decide alone."""


@dataclass(eq=False, kw_only=True)
class AdaptiveLayer(Layer):
    centred: Layer
    window_sizes: tuple[int, ...]
    """One for each band."""
    guide: Layer
    """MNF components, in standard deviations of the noise."""

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        radius = max(self.window_sizes[band] for band in bands) // 2
        return [BandRequest(self.centred, bands, radius), self.guide.request_all_bands(2 * radius)]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        (centred, guide), sizes = inputs, np.array(self.window_sizes)[list(bands)]
        halo, pixels = int(sizes.max()) // 2, np.empty((len(bands), *window.shape), np.float32)
        interior = window.get_slices_in(window.pad(halo))
        for size in np.unique(sizes).tolist():
            guide_slices = window.pad(size - 1).get_slices_in(window.pad(2 * halo))
            rows, columns = np.mgrid[interior] + select_window_shifts(guide[:, *guide_slices], size)
            flat_indices = rows * centred.shape[2] + columns
            for index in np.flatnonzero(sizes == size):
                unshifted, shifted = centred[index][interior], centred[index].take(flat_indices)
                # Adaptive and centred windows have the same missing pixels.
                pixels[index] = np.where(np.isnan(unshifted) | np.isnan(shifted), unshifted, shifted)
        return pixels


def select_window_shifts(guide: Pixels, size: int) -> NDArray[np.intp]:
    """Return the (row, column) shift of each pixel's window, for a `guide` with a halo of `size - 1` pixels.

    A window's cost is the geometric mean, over components, of the mean squared difference between its pixels and the
    target pixel. The shift is 0 where `guide` is missing.
    """
    radius, inner = size // 2, Window(0, 0, *guide.shape[1:]).pad(1 - size)
    shifts = [(0, 0), *(shift for shift in product((-radius, 0, radius), repeat=2) if any(shift))]
    # Products need no logarithm, and order the windows as geometric means do.
    costs = np.ones((len(shifts), *inner.shape))
    costs[0] = MAX_COST_RATIO ** len(guide)
    for values in np.ascontiguousarray(guide):
        statistics = compute_window_statistics(values, size)
        for cost, (rows, columns) in zip(costs, shifts, strict=True):
            _multiply_costs(statistics["mean"], statistics["std"], values, size - 1, rows, columns, cost)
    costs[np.isnan(costs)] = np.inf
    return np.array(shifts).T[:, costs.argmin(axis=0)]


@kernel
def _multiply_costs(
    means: np.ndarray,
    deviations: np.ndarray,
    values: np.ndarray,
    halo: int,
    row_shift: int,
    column_shift: int,
    costs: np.ndarray,
) -> None:
    """Multiply `costs` by the mean squared difference between each pixel and its shifted window, plus `COST_FLOOR`."""
    for row in range(len(costs)):
        window_row, first_column = halo + row + row_shift, halo + column_shift
        row_means, row_deviations = means[window_row, first_column:], deviations[window_row, first_column:]
        pixels, row_costs = values[halo + row, halo:], costs[row]
        for column in range(len(row_costs)):
            row_costs[column] *= row_deviations[column] ** 2 + COST_FLOOR + (row_means[column] - pixels[column]) ** 2


def apply_adaptive_windows(
    centred: Layer, window_sizes: Sequence[int], settings: WindowSettings, context: FeatureContext
) -> Layer:
    """Return `centred` with adaptive windows if `settings` enables them. `window_sizes` has one item for each band."""
    if not settings.adaptive:
        return centred
    guide, radius = _build_guide(settings, context), max(window_sizes) // 2
    fields: dict[str, Any] = inherit_layer_fields([centred, guide], 2 * radius)
    fields |= {
        "footprint": centred.footprint,
        "chip_grids": pad_chip_grids([centred], radius) + pad_chip_grids([guide], 2 * radius),
        "support_radius": max(centred.support_radius + radius, guide.support_radius + 2 * radius),
    }
    return AdaptiveLayer(
        name=centred.name,
        bands=centred.bands,
        key=compute_digest(centred.key, guide.key),
        notes=centred.notes,
        details=centred.details,
        centred=centred,
        window_sizes=tuple(window_sizes),
        guide=guide,
        **fields,
    )


def get_centred_layer(layer: Layer) -> Layer:
    return layer.centred if isinstance(layer, AdaptiveLayer) else layer


def _build_guide(settings: WindowSettings, context: FeatureContext) -> Layer:
    references = settings.get_guide_references()
    source = stack_layers(context.name, context.get_layers(references))
    # A dry run has no pixel to fit on.
    if source.footprint is not None and source.footprint.is_empty:
        return source
    mnf_settings = MnfSettings(of=references, components=MAX_GUIDE_COMPONENTS)
    try:
        return build_component_layer(mnf_settings.model_copy(update={"fit_from": settings.fit_from}), context)
    except FeatureError as error:
        raise FeatureError(
            f"The adaptive windows of '{context.name}' detect edges in the MNF components of "
            f"{format_list(references)}. Set another `guide`, or adaptive: false. Cause: {error}"
        ) from error
