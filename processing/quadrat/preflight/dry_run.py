"""A dry run: every layer is built on empty inputs, so that an error in any feature is raised before pixels are read."""

import copy
from collections.abc import Mapping
from functools import cached_property

import shapely
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.execution.runner import Workspace, create_temporary_workspace
from quadrat.features.context import FeatureOperation, LayerBuilder, load_operation
from quadrat.features.dated_bands import find_band_indices
from quadrat.graph.dependencies import (
    list_mask_inputs,
    list_required_layers,
    list_required_sources,
    resolve_dependencies,
)
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import get_scenario_layers
from quadrat.preflight.error_collector import ErrorCollector
from quadrat.preflight.feature_counts import validate_column_counts
from quadrat.preflight.io_checks import check_inputs_and_outputs
from quadrat.preflight.objects import count_polygons_on_grid, validate_segment_settings
from quadrat.preflight.selections import validate_selection_inputs
from quadrat.raster.cog import validate_geotiff_crs
from quadrat.raster.layer import Layer
from quadrat.raster.source import RasterSource
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.rasters import FileSettings
from quadrat.sources.files.source import FileSource
from quadrat.sources.point_cloud import PointCloud


class DryRunGraph(LayerGraph):
    """The layers of `graph` with their bands and support radii, but no pixels. Writes only to `scratch`."""

    def __init__(self, graph: LayerGraph, scratch: Workspace) -> None:
        super().__init__(graph.recipe, scratch)
        self.graph = graph
        if graph.stored_series:
            self.stored_series, self._observed_graph = graph.stored_series, DryRunGraph(graph.observed_graph, scratch)

    @cached_property
    def area(self) -> Geometry | None:
        return self.graph.area

    @cached_property
    def grid(self) -> GeoBox:
        return self.graph.grid

    def get_source(self, name: str) -> RasterSource | PointCloud:
        return self.graph.get_source(name)

    def is_pointwise_file_layer(self, name: str) -> bool:
        """Return whether layer `name` is cheap to sample: raster files, and pointwise features of them."""
        return all(
            isinstance(self.get_source(dependency), FileSource)
            or (isinstance(self.recipe.sources[dependency], FileSettings) and not self.is_point_cloud(dependency))
            if dependency in self.recipe.sources
            else load_operation(self.recipe.features[dependency]).is_pointwise
            for dependency in resolve_dependencies(self.recipe, [name])
        )

    def has_data_dependent_bands(self, name: str) -> bool:
        """Return whether the bands of layer `name` depend on pixel values."""
        return any(
            self.recipe.features[dependency].has_data_dependent_bands()
            for dependency in resolve_dependencies(self.recipe, [name])
            if dependency in self.recipe.features
        )

    def _build_layer(self, name: str, grid: GeoBox) -> Layer:
        layer = copy.copy(
            self.graph.get_layer(name, grid) if self.is_pointwise_file_layer(name) else super()._build_layer(name, grid)
        )
        layer.footprint = shapely.Polygon()
        return layer

    def _select_builder(self, operation: FeatureOperation) -> LayerBuilder:
        return operation.infer_schema or operation.build_layer


def infer_layer_schemas(dry_run: DryRunGraph, errors: ErrorCollector) -> Mapping[str, Layer]:
    """Return the layers that can be built without pixels, and add to `errors` what would stop the run."""
    recipe, layers = dry_run.recipe, {}

    def select_collector(*references: str) -> ErrorCollector:
        """Return `errors`, or a collector to discard if the band names of `references` depend on pixel values."""
        is_data_dependent = any(
            dry_run.has_data_dependent_bands(reference)
            for reference in references
            if BandReference.parse(reference).layer in recipe.layer_names
        )
        return ErrorCollector() if is_data_dependent else errors

    # Inputs come first, so that an error is attributed to the layer that causes it.
    for name in sorted(list_required_layers(recipe), key=lambda name: len(resolve_dependencies(recipe, [name]))):
        with select_collector(
            *(recipe.features[name].get_input_references() if name in recipe.features else ())
        ).capture(name):
            if not dry_run.is_point_cloud(name):
                layers[name] = dry_run.get_sampled_layer(name)
    with select_collector(*list_mask_inputs(recipe)).capture():
        dry_run.get_mask()
    with select_collector(*(recipe.objects.segment if recipe.objects else ())).capture():
        validate_segment_settings(dry_run)
    for references in recipe.scenarios.values() if isinstance(recipe.scenarios, dict) else ():
        for name, band in map(BandReference.parse, references):
            with select_collector(name).capture():
                layer = dry_run.get_sampled_layer(name)
                if band:
                    find_band_indices(layer, band)
    if recipe.scenarios != "auto":
        with select_collector(*list_required_layers(recipe)).capture():
            get_scenario_layers(dry_run)
        with errors.capture():
            validate_column_counts(
                dry_run.graph,
                {name: layer for name, layer in layers.items() if not dry_run.has_data_dependent_bands(name)},
            )
    for name, selection in recipe.selection.items():
        with errors.capture(name):
            validate_selection_inputs(dry_run, selection, layers, dry_run.has_data_dependent_bands)
    return layers


def validate_before_run(graph: LayerGraph) -> None:
    """Raise the errors that the run would otherwise raise after its expensive steps."""
    errors = ErrorCollector()
    check_inputs_and_outputs(graph, errors)
    errors.raise_errors()
    with create_temporary_workspace() as scratch:
        dry_run = DryRunGraph(graph, scratch)
        # A source's error propagates unchanged, because a scheduled run does not treat `NoClearScenes` as a failure.
        for name in list_required_sources(graph.recipe):
            graph.get_source(name)
        infer_layer_schemas(dry_run, errors)
    errors.raise_errors()
    if graph.recipe.map:
        validate_geotiff_crs(graph.grid.crs.to_wkt())
    if graph.recipe.objects and graph.recipe.objects.path:
        count_polygons_on_grid(graph)
