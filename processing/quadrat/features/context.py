"""The interface of a feature: the `FeatureOperation` that it declares, and the `FeatureContext` that it receives."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import geopandas as gpd
from odc.geo.geobox import GeoBox

from quadrat.core.errors import FeatureError
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.features.dated_bands import select_named_bands
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.feature_registry import FEATURE_REGISTRY
from quadrat.storage.store import Arrays


@dataclass
class FeatureContext:
    """The inputs and services that are available to `FeatureOperation.build_layer`."""

    name: str
    """The feature's name in the recipe, and the name of its layer."""
    grid: GeoBox
    workspace: Workspace
    inputs: Mapping[str, Any]
    """The layers (on `grid`) and point clouds of the settings' `get_input_references()`, by name."""
    fitted: dict[str, Arrays] = field(default_factory=dict)
    """Fitted state by label, which the run stores. An entry that is already present is not fitted again."""
    get_plot_geometries: Callable[[], gpd.GeoSeries | None] = lambda: None
    """Returns the reference's geometries, without labels, for a fit that is too costly on any other ground."""

    def get_layers(self, references: Sequence[str]) -> list[Layer]:
        """Resolve `layer` or `layer.band` references."""
        return [self.get_layer(reference) for reference in references]

    def get_layer(self, reference: str) -> Layer:
        name, band = BandReference.parse(reference)
        layer = self.inputs[name]
        if not isinstance(layer, Layer):
            raise FeatureError(f"'{self.name}' needs a raster, but '{name}' is a point cloud. Use op: lidar first.")
        return select_named_bands(layer, band)

    def fit(self, label: str, depends_on: object, compute: Callable[[], Arrays], fit_from: str | None = None) -> Arrays:
        """Return the fitted state `label`, computed once per `depends_on` (input keys and settings).

        With `fit_from`, the state must come from that run. The key of the feature's layer must cover the result.
        """
        if fit_from and label not in self.fitted:
            raise FeatureError(
                f"'{self.name}' of the run {fit_from} has another op, so it has no fitted state '{label}'. "
                "Set another run, or remove `fit_from`."
            )
        if label not in self.fitted:
            self.fitted[label] = self.workspace.store.get_or_compute_arrays(
                f"fitted/{compute_digest(label, depends_on)}.npz", compute
            )
        return self.fitted[label]


type LayerBuilder = Callable[[Any, FeatureContext], Layer]
"""Takes an instance of the op's settings class."""


class LayerCost(NamedTuple):
    seconds_per_pixel: float = 0
    memory_bytes: float = 0


@dataclass(frozen=True)
class FeatureOperation:
    """How an op is built and what it costs. A module passed to `register_feature` defines one as `OPERATION`."""

    build_layer: LayerBuilder
    infer_schema: LayerBuilder | None = None
    """Returns a layer with the output bands, for a dry run. Default: `build_layer` on inputs with empty footprints."""
    seconds_per_value: float = 1e-8
    """CPU time for one pixel of one output band."""
    estimate_extra_cost: Callable[[Layer], LayerCost] = lambda schema: LayerCost()
    """Returns any cost that does not follow the band count, from the dry run's layer. It is paid once per pixel."""
    computes_full_extent: bool = False
    """Whether it computes the full grid once, instead of the windows that are read."""
    is_pointwise: bool = False
    """Whether it fits nothing and reads no neighbouring pixel, so that a dry run can afford its real values."""
    is_continuous: bool = False
    """Whether its bands can never hold class codes."""
    resamples_time: bool = False
    """Whether it accepts any acquisition dates, so that stored models need not match those of its input."""
    may_omit_bands: bool = False
    """Whether the layer can have fewer bands than the dry run infers."""
    reads_point_cloud: bool = False
    """Whether its layer represents a point cloud source, in input keys and change detection."""


def load_operation(settings: FeatureSettings) -> FeatureOperation:
    """Import the module that is registered for `settings.op`, and return its `OPERATION`."""
    return cast(FeatureOperation, importlib.import_module(FEATURE_REGISTRY[settings.op].module_name).OPERATION)
