"""The features that suit each type of source."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from quadrat.core.errors import FeatureError
from quadrat.evaluation.auto.series import add_series_features
from quadrat.evaluation.auto.windows import ContextWindow
from quadrat.features.block_sample import sample_values
from quadrat.features.indices import list_available_indices
from quadrat.graph.layers import LayerGraph
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.focal import FocalSettings
from quadrat.recipe.lidar import LidarSettings
from quadrat.recipe.spectral import IndicesSettings, MnfSettings
from quadrat.recipe.terrain import TERRAIN_MODEL_PATTERN, TerrainSettings

AUTO_PREFIX = "auto_"
AUTO_INDICES = ("NDVI", "GNDVI", "NDRE", "MTCI", "NGRDI", "MNDWI", "NDMI", "NBR2", "IO", "ARI2", "PRI", "NDNI")
"""One or two for each of greenness, red edge, water, soil, pigments and nitrogen."""
MAX_RAW_BANDS = 40
"""With more bands, a source's components replace them."""
MAX_COMPONENTS = 20
MAX_CONTEXT_COMPONENTS = 12
SAMPLE_PIXEL_COUNT = 2**16


class BandScan(NamedTuple):
    varying_count: int
    """The number of non-constant bands."""
    has_gaps: bool
    """Whether their missing pixels differ."""


class SpectralFeatures(NamedTuple):
    layers: list[str]
    """The per-pixel layers of a source."""
    context_inputs: list[str]
    """The layers or bands that focal statistics are computed on."""
    filled: str | None = None
    """For a series, the gap-free layer that replaces the source."""
    components: str | None = None
    """The MNF layer that replaces a source of more than MAX_RAW_BANDS bands."""


@dataclass
class AutoFeatureBuilder:
    graph: LayerGraph
    """Has the features added so far."""

    def add_spectral_features(self, source: str) -> SpectralFeatures:
        layer = self.graph.get_sampled_layer(source)
        if series := add_series_features(layer, partial(self._add_series_feature, source)):
            return SpectralFeatures(*series, filled=series.layers[0])
        varying_count, has_gaps = scan_bands(self.graph, layer)
        has_few_bands = len(layer.bands) <= MAX_RAW_BANDS
        # A component or an index is missing wherever one of its bands is, which would leave holes in the map.
        if has_gaps or varying_count < 2:
            return SpectralFeatures([source], [source] if has_few_bands else [])
        names = tuple(name for name in list_available_indices(layer) if name in AUTO_INDICES)
        indices = self._add_feature(source, "indices", IndicesSettings(of=(source,), names=names)) if names else []
        mnf = self._add_feature(source, "mnf", MnfSettings(of=(source,), components=min(varying_count, MAX_COMPONENTS)))
        leading = [
            f"{name}.{band}"
            for name in mnf
            for band in self.graph.get_sampled_layer(name).band_names[:MAX_CONTEXT_COMPONENTS]
        ]
        if has_few_bands or not mnf:
            return SpectralFeatures([source, *indices, *mnf], leading)
        return SpectralFeatures([*indices, *mnf], leading, components=mnf[0])

    def add_context_features(self, source: str, spectra: SpectralFeatures, window: ContextWindow) -> list[str]:
        """Add focal statistics, except of bands coarser than the grid, where they would measure the resampling."""
        layer, inputs = self.graph.get_layer(source), spectra.context_inputs
        if layer.upsampled:
            names = [band.name for index, band in enumerate(layer.bands) if not layer.select_bands([index]).upsampled]
            inputs = [f"{source}.{name}" for name in names] if len(names) <= MAX_CONTEXT_COMPONENTS else []
        if not inputs or TERRAIN_MODEL_PATTERN.search(source):
            return []
        suffix, centred = f"context_{window.size}", FocalSettings(of=tuple(inputs), window=(window.size,))
        adaptive = centred.model_copy(update={"adaptive": True, "guide": centred.of if layer.upsampled else ()})
        # A source in which no pixel has every band cannot be a guide.
        names = self._add_feature(source, suffix, adaptive) if window.is_adaptive else []
        return names or self._add_feature(source, suffix, centred)

    def add_lidar_features(self, source: str) -> list[str]:
        settings = LidarSettings(of=(source,), metrics=("standard",))
        return [] if _has_equivalent_feature(self.graph, settings) else self._add_feature(source, "lidar", settings)

    def add_terrain_features(self, source: str) -> list[str]:
        settings = TerrainSettings(of=(source,), names=("slope", "aspect", "tpi"))
        is_applicable = TERRAIN_MODEL_PATTERN.search(source) and not _has_equivalent_feature(self.graph, settings)
        return self._add_feature(source, "terrain", settings) if is_applicable else []

    def _add_series_feature(self, source: str, suffix: str, settings: FeatureSettings) -> Layer | None:
        """Return the layer of a new feature, or of the recipe's own `interpolate` of the same input."""
        features = self.graph.recipe.features.items()
        names = [
            name for name, other in features if other.op == settings.op == "interpolate" and other.of == settings.of
        ]
        names = names or self._add_feature(source, suffix, settings)
        return self.graph.get_sampled_layer(names[0]) if names else None

    def _add_feature(self, source: str, suffix: str, settings: FeatureSettings) -> list[str]:
        """Add a feature and return its name, or return an empty list if `source` cannot support it."""
        name, graph = f"{AUTO_PREFIX}{source[:45]}_{suffix}", self.graph
        if name not in graph.recipe.layer_names:
            features = graph.recipe.features | {name: settings}
            graph = graph.derive_graph(graph.recipe.model_copy(update={"features": features}))
        try:
            graph.get_sampled_layer(name)
        except FeatureError:
            return []
        self.graph = graph
        return [name]


def _has_equivalent_feature(graph: LayerGraph, proposed: FeatureSettings) -> bool:
    features = graph.recipe.features.values()
    return any(
        feature.op == proposed.op and BandReference.parse(feature.of[0]).layer == proposed.of[0] for feature in features
    )


def scan_bands(graph: LayerGraph, layer: Layer) -> BandScan:
    def count_values() -> list[int]:
        sample = sample_values(f"Survey {layer.name}", layer, graph.workspace.runner, pixels=SAMPLE_PIXEL_COUNT)
        return [len(values) for values in sample if len(values) and values[0] < values[-1]]

    counts = graph.workspace.store.get_or_compute_json(f"fitted/survey-{layer.key}.json", count_values)
    return BandScan(len(counts), len(set(counts)) > 1)
