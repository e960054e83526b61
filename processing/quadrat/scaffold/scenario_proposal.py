"""The order of the sources, and the features and scenarios proposed for them."""

from collections.abc import Collection, Sequence
from typing import Any, get_args

from odc.geo.geom import Geometry

from quadrat.features.indices import list_available_indices
from quadrat.scaffold.entries import SourceEntry, SourceType, generate_layer_name
from quadrat.scaffold.plots import has_overlap
from quadrat.scaffold.time_series import find_series_sources, select_representative_date

SPECTRAL_SOURCE_TYPES = ("cube", "image", "satellite", "series")
DEFAULT_INDICES = ("NDVI", "NDWI", "NDMI", "NBR", "NDRE", "PRI", "ARI2", "NDNI", "VARI", "GLI", "NGRDI")
MAX_INDICES = 6
MAX_DATES = 6
MIN_AVERAGING_RATIO = 1.5
TEXTURE_WINDOW = 5
TERRAIN_SUPPORT_RADIUS = 1
TEXTURE_SUPPORT_RADIUS = TEXTURE_WINDOW // 2 + 1
ADAPTIVE_TEXTURE_SUPPORT_RADIUS = TEXTURE_SUPPORT_RADIUS + TEXTURE_WINDOW // 2
SUPPORT_RADII = TERRAIN_SUPPORT_RADIUS, TEXTURE_SUPPORT_RADIUS, ADAPTIVE_TEXTURE_SUPPORT_RADIUS


def rank_sources(sources: Sequence[SourceEntry], plots: Geometry | None) -> dict[str, SourceEntry]:
    """Return `sources` by layer name, the one that defines the grid first. Those outside its extent are disabled."""

    def get_sort_key(source: SourceEntry) -> tuple[bool, bool, int, int, float]:
        is_outside_plots = bool(plots is not None and source.extent and not has_overlap(source.extent, plots))
        band_count = len(source.layer.bands) if source.layer else 0
        return (
            not source.is_enabled,
            is_outside_plots,
            get_args(SourceType).index(source.source_type),
            -band_count,
            source.cloud_fraction,
        )

    sources_by_name: dict[str, SourceEntry] = {}
    for source in sorted(sources, key=get_sort_key):
        sources_by_name[generate_layer_name(source.name, sources_by_name)] = source
    first, *others = sources_by_name.values()
    for source in (source for source in others if source.is_enabled):
        if first.extent and source.extent and not has_overlap(source.extent, first.extent):
            source.disable(f"{source.comment} It lies outside the first source.")
        elif source.layer and source.pixel_size * MIN_AVERAGING_RATIO < first.pixel_size:
            source.settings["resampling"], source.key_comments["resampling"] = "average", "it is finer than the grid"
    return sources_by_name


class ScenarioProposal:
    """Nested scenarios: each adds one type of feature to the previous one, so the report shows its contribution."""

    def __init__(self, sources: dict[str, SourceEntry], violating_radii: Collection[int]) -> None:
        """`violating_radii` are the support radii at which the plots violate the spatial buffer."""
        self.features: dict[str, dict[str, Any]] = {}
        self.scenarios: dict[str, list[str]] = {}
        self.comments: list[str] = []
        self._violating_radii, self._layer_names = violating_radii, set(sources)
        self._enabled_sources = {name: source for name, source in sources.items() if source.is_enabled}
        spectral = self._list_sources_of_type(*SPECTRAL_SOURCE_TYPES)
        base_layers = [self._add_base_layer(name) for name in spectral]
        self._add_scenario("spectral", base_layers)
        self._add_scenario(
            "indices",
            [
                index
                for pair in list(zip(spectral, base_layers, strict=True))[:MAX_DATES]
                for index in self._add_indices(*pair)
            ],
        )
        self._add_scenario(
            "temporal",
            [self._add_feature(f"{name}_metrics", "temporal", name) for name in spectral if self._is_series(name)],
        )
        self._add_scenario(
            "texture",
            self._add_texture(base_layers[0])
            if base_layers and self._check_spatial_buffer("texture", TEXTURE_SUPPORT_RADIUS)
            else [],
        )
        lidar = [
            self._add_feature(f"{name}_metrics", "lidar", name, metrics="standard")
            for name in self._list_sources_of_type("cloud")
        ]
        self._add_scenario("structure", [*self._list_sources_of_type("canopy", "surface"), *lidar])
        terrain = [
            self._add_feature(f"{name}_terrain", "terrain", name, names=["slope", "aspect", "tpi", "twi"])
            for name in self._list_sources_of_type("terrain")[:1]
            if self._check_spatial_buffer("terrain indices", TERRAIN_SUPPORT_RADIUS)
        ]
        self._add_scenario("terrain", [*self._list_sources_of_type("terrain"), *terrain])
        if spectral and (one_date := self._list_single_date_references(spectral[0], base_layers[0])):
            self.scenarios = {"one date": one_date} | self.scenarios

    def _list_single_date_references(self, name: str, base_layer: str) -> list[str]:
        """Return the layer or bands of the single-date scenario, which is the baseline for a time series."""
        source = self._enabled_sources[name]
        if source.source_type == "series" and source.layer:
            return [f"{name}.{band}" for band in select_representative_date(source.layer)]
        return [base_layer] if len(find_series_sources(source, list(self._enabled_sources.values()))) > 1 else []

    def _check_spatial_buffer(self, feature_description: str, support_radius: int) -> bool:
        if support_radius in self._violating_radii:
            self.comments.append(
                f"No {feature_description}: the plots are so close that moving windows would inflate accuracy."
            )
        return support_radius not in self._violating_radii

    def _list_sources_of_type(self, *source_types: str) -> list[str]:
        return [name for name, source in self._enabled_sources.items() if source.source_type in source_types]

    def _add_feature(self, preferred_name: str, op: str, of: str, **settings: Any) -> str:
        name = generate_layer_name(preferred_name, self._layer_names)
        self._layer_names.add(name)
        self.features[name] = {"op": op, "of": of} | settings
        return name

    def _add_scenario(self, title: str, layers: list[str]) -> None:
        if layers:
            previous_title, previous_layers = next(reversed(self.scenarios.items()), ("", []))
            self.scenarios[f"{previous_title} + {title}" if previous_layers else title] = previous_layers + layers

    def _is_series(self, name: str) -> bool:
        return "per" in self._enabled_sources[name].settings

    def _add_base_layer(self, name: str) -> str:
        if self._is_series(name):
            return self._add_feature(f"{name}_filled", "interpolate", name)
        return (
            self._add_feature(f"{name}_mnf", "mnf", name, components=20)
            if self._enabled_sources[name].source_type == "cube"
            else name
        )

    def _add_indices(self, name: str, base_layer: str) -> list[str]:
        source = self._enabled_sources[name]
        if source.layer is None:
            names = ["NDVI", "NDWI"] * (source.source_type == "satellite")
        else:
            available_indices = list_available_indices(source.layer)
            names = [index for index in DEFAULT_INDICES if index in available_indices][:MAX_INDICES]
        input_name = base_layer if self._is_series(name) else name
        return [self._add_feature(f"{name}_indices", "indices", input_name, names=names)] if names else []

    def _add_texture(self, base_layer: str) -> list[str]:
        """Add the texture of the first component of `base_layer`, or of one band if others are upsampled."""
        layer = self._enabled_sources[base_layer].layer if base_layer in self._enabled_sources else None
        # The bands of a series are too many to guide the windows, so its first component does.
        guide = [] if base_layer in self.features and self.features[base_layer]["op"] == "interpolate" else [base_layer]
        if self.features.get(base_layer, {}).get("op") == "mnf":
            band = f"{base_layer}.mnf1"
        elif layer and layer.upsampled:
            names = [name for index, name in enumerate(layer.band_names) if not layer.select_bands([index]).upsampled]
            if not names:
                return []
            band = f"{base_layer}.{'nir' if 'nir' in names else names[0]}"
            guide = [f"{base_layer}.{name}" for name in names]
        else:
            band = self._add_feature(f"{base_layer}_pc", "pca", base_layer, components=1)
        settings: dict[str, Any] = {"window": TEXTURE_WINDOW, "measures": ["mean", "contrast", "entropy"]}
        if ADAPTIVE_TEXTURE_SUPPORT_RADIUS not in self._violating_radii:
            settings |= {"adaptive": True, "guide": guide or [band]}
        return [self._add_feature("texture", "texture", band, **settings)]
