"""The interface of a sampling unit, which decides what a row of the feature table is and how rows become a map."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.execution.runner import Workspace
from quadrat.raster.layer import Layer
from quadrat.raster.tiles import MapTiles
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.objects.polygons import PolygonObjects
from quadrat.sampling.objects.prediction import ObjectTable
from quadrat.sampling.reference import Reference
from quadrat.sampling.result import SamplingResult
from quadrat.sampling.segmentation import Segments
from quadrat.sampling.table import FeatureColumn


class Predictor(Protocol):
    """The fitted models, as a unit uses them."""

    @property
    def key(self) -> str:
        """A content key for caching predictions."""

    @property
    def columns(self) -> tuple[FeatureColumn, ...]:
        """The input columns, in the order of `values`."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The label of each class index."""

    @property
    def output_layers(self) -> Mapping[str, int]:
        """The band count of each output layer."""

    def predict(self, values: NDArray[np.float32]) -> dict[str, NDArray[np.uint8]]:
        """Return each output layer, shaped (band, row), for `values` shaped (column, row)."""

    def predict_held_out(
        self, values: NDArray[np.float32], geometries: np.ndarray, hides_plots: bool
    ) -> dict[str, NDArray[np.uint8]]:
        """Predict each row with the models that did not train on its geometry, which is in its file's CRS.

        With `hides_plots`, no output may show that a row had fewer models than the others.
        """


class ObjectSource(Protocol):
    """Provides the recipe's objects on demand."""

    @property
    def polygon_objects(self) -> PolygonObjects:
        """The polygons of `objects.path`, or else those of the reference."""

    def get_segments(self) -> Segments:
        """Return the segments of `objects.segment`, on the run's grid."""


class UnitPredictions(NamedTuple):
    tiles: MapTiles
    polygons: ObjectTable | None = None
    """For a zonal unit, each object with its prediction."""


@dataclass(frozen=True)
class Unit(ABC):
    """Subclasses are registered in `recipe.units.UNITS`."""

    recipe: Recipe
    grid: GeoBox
    get_mask: Callable[[GeoBox], Layer | None]
    """Returns the recipe's area and mask on a grid, or None if they exclude no pixel."""
    workspace: Workspace
    object_source: ObjectSource

    @abstractmethod
    def extract_features(self, reference: Reference, layers: Sequence[Layer]) -> SamplingResult:
        """Return the feature table of `layers` for the plots of `reference`."""

    @abstractmethod
    def rasterize_predictions(self, predictor: Predictor, layers: Mapping[str, Layer]) -> UnitPredictions:
        """Return the map before post-processing."""


def create_unit(
    recipe: Recipe,
    grid: GeoBox,
    get_mask: Callable[[GeoBox], Layer | None],
    workspace: Workspace,
    object_source: ObjectSource,
) -> Unit:
    return pkgutil.resolve_name(recipe.unit_settings.implementation)(recipe, grid, get_mask, workspace, object_source)
