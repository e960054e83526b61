"""Corrections to a monitored run's layers: a cloud mask, and radiometric normalisation for reused models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.change.clouds import find_optical_bands
from quadrat.change.detection import ChangeDetection
from quadrat.change.radiometry import PRIOR_WEIGHT
from quadrat.change.snapshot import BandScale
from quadrat.change.transitions import CURRENT_CLOUD
from quadrat.execution.keys import compute_digest
from quadrat.graph.extent import NestedMask
from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.raster.series import get_variable
from quadrat.raster.tiles import MapTiles
from quadrat.recipe.band_reference import BandReference

MIN_CORRECTION_LEVELS = 1
"""A source whose bands would all move by less, in root mean square, is left as it is."""


class Normalization(NamedTuple):
    """Takes one source to the radiometry that the models were trained on."""

    coefficients: Mapping[str, tuple[float, float]]
    """The gain and offset of each band in the imagery snapshot."""
    default_gain: float
    """For the other bands."""


def fit_normalizations(detection: ChangeDetection, scales: Mapping[str, BandScale]) -> dict[str, Normalization]:
    """By source name, match the mean and standard deviation of each band on the unchanged pixels."""
    names, steps = list(scales), np.array([scale.step for scale in scales.values()])
    normalizations = {}
    for indices, _ in find_optical_bands(scales):
        target, values = (sample[indices] for sample in detection.unchanged_values)
        default_gain = np.linalg.norm(target.mean(axis=1)) / np.linalg.norm(values.mean(axis=1))
        # Where a band varies little among the unchanged pixels, its variance is noise and says nothing of the gain.
        penalty = PRIOR_WEIGHT * np.square(40 * steps[indices])
        gains = np.sqrt((target.var(axis=1) + penalty * default_gain**2) / (values.var(axis=1) + penalty))
        offsets = target.mean(axis=1) - gains * values.mean(axis=1)
        corrections = (gains[:, None] - 1) * values + offsets[:, None]
        if (np.sqrt(np.square(corrections).mean(axis=1)) > MIN_CORRECTION_LEVELS * steps[indices]).any():
            band_names = [BandReference.parse(names[index]).band for index in indices]
            normalizations[BandReference.parse(names[indices[0]]).layer] = Normalization(
                dict(zip(band_names, zip(gains.tolist(), offsets.tolist(), strict=True), strict=True)),
                float(default_gain),
            )
    return normalizations


class CorrectedLayerGraph(LayerGraph):
    """`graph` with the current cloud in `clouds` masked. With `normalizations`, its layers are rebuilt normalised."""

    def __init__(
        self, graph: LayerGraph, clouds: MapTiles | None, normalizations: Mapping[str, Normalization] | None
    ) -> None:
        vars(self).update(vars(graph))
        if normalizations is not None:
            self.fitted_states, self._layers = {}, {}
        self._uncorrected_graph = graph
        self._clouds = clouds
        self._normalizations = normalizations or {}

    def get_mask(self, grid: GeoBox | None = None) -> Layer | None:
        grid = self.grid if grid is None else grid
        inner = self._uncorrected_graph.get_mask(grid)
        if not self._clouds:
            return inner
        return _ClearMask(
            name="mask",
            bands=(Band("valid"),),
            grid=grid,
            key=compute_digest("clear", self._clouds.key, grid, inner and inner.key),
            footprint=inner.footprint if inner else None,
            clouds=self._clouds,
            inner=inner,
        )

    def _build_layer(self, name: str, grid: GeoBox) -> Layer:
        layer = super()._build_layer(name, grid)
        if name in self.recipe.features or not (normalization := self._normalizations.get(name)):
            return layer
        default = normalization.default_gain, 0
        coefficients = np.array(
            [normalization.coefficients.get(get_variable(band), default) for band in layer.bands], np.float32
        )
        return _NormalizedLayer(
            name=name,
            bands=layer.bands,
            key=compute_digest(layer.key, coefficients),
            notes=layer.notes,
            details=layer.details,
            source=layer,
            coefficients=coefficients,
            **inherit_layer_fields([layer]),
        )


@dataclass(eq=False, kw_only=True)
class _NormalizedLayer(Layer):
    source: Layer
    coefficients: np.ndarray

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [BandRequest(self.source, bands)]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        gains, offsets = self.coefficients[list(bands)].T[:, :, None, None]
        return inputs[0] * gains + offsets


@dataclass(eq=False, kw_only=True)
class _ClearMask(NestedMask):
    """1 where the pixel's centre is not under cloud and `inner`, if there is one, is 1."""

    clouds: MapTiles

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        is_cloud = self._read_clouds(window) == CURRENT_CLOUD
        return np.where(is_cloud, np.float32(np.nan), inputs[0] if self.inner else np.float32(1))

    def _read_clouds(self, window: Window) -> np.ndarray:
        target = self.clouds.grid
        if self.grid == target:
            return self.clouds.read("cloud", window)
        # The polygon unit reads each source on its native grid.
        rows, cols = np.indices(window.shape) + np.array([window.row, window.col])[:, None, None] + 0.5
        x, y = self.grid.crs.transformer_to_crs(target.crs)(*self.grid.pix2wld(cols, rows))
        cols, rows = np.floor(target.wld2pix(x, y)).astype(int)
        source = Window.from_bounds((cols.min(), rows.min(), cols.max() + 1, rows.max() + 1))
        return self.clouds.read("cloud", source)[:, rows - source.row, cols - source.col]
