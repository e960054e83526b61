"""A recipe's sources, area, grid and layers, each built lazily and cached."""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Self

from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_suggestion
from quadrat.execution.runner import Workspace
from quadrat.features.context import FeatureContext, FeatureOperation, LayerBuilder, load_operation
from quadrat.graph import segments
from quadrat.graph.date_matching import LayerCorrection, StoredSeries, match_series, read_stored_series
from quadrat.graph.extent import build_grid, compute_buffered_bounds, resolve_area, restrict_mask_to_area
from quadrat.raster.layer import Layer
from quadrat.raster.source import RasterSource
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.base import FeatureSettings
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.dates import MIN_DATE
from quadrat.recipe.extent import GridSettings
from quadrat.recipe.loading import resolve_source_periods
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.spectral import build_mask_settings
from quadrat.runs.reader import RunReader, open_run
from quadrat.sampling.objects.polygons import PolygonObjects, read_polygon_objects, read_reference_objects
from quadrat.sampling.reference import Reference, read_reference
from quadrat.sampling.segmentation import Segments, segment_layer
from quadrat.sampling.unit import Unit, create_unit
from quadrat.sources.catalog import open_catalog
from quadrat.sources.point_cloud import PointCloud
from quadrat.sources.series import open_file_source
from quadrat.storage.store import Arrays


class LayerGraph:
    def __init__(self, recipe: Recipe, workspace: Workspace) -> None:
        self._recipe = recipe
        self.workspace = workspace
        self.fitted_states: dict[str, dict[str, Arrays]] = {}
        """The fitted state of each feature built so far."""
        self._sources: dict[str, RasterSource | PointCloud] = {}
        self._layers: dict[tuple[str, GeoBox], Layer] = {}
        self.stored_series: Mapping[str, StoredSeries] = {}
        """By name, the layers of a stored run whose band dates this graph's series take."""
        self._observed_graph: LayerGraph | None = None

    @property
    def observed_graph(self) -> LayerGraph:
        """The graph whose series have their own acquisition dates."""
        return self._observed_graph or self

    def match_dates(self, run: RunReader, corrections: Mapping[str, LayerCorrection] | None = None) -> Self:
        """Return a graph whose series have the bands that the models of `run` read, by position in the period."""
        graph = copy.copy(self)
        graph._observed_graph, graph._layers = self.observed_graph, {}
        graph.stored_series = read_stored_series(run, corrections or {})
        return graph

    @property
    def recipe(self) -> Recipe:
        return self._recipe

    def derive_graph(self, recipe: Recipe) -> LayerGraph:
        """Return the graph of `recipe`, which must have this graph's sources, reference, area, grid and mask.

        The two graphs share their built layers, unless `recipe` redefines a feature.
        """
        graph = copy.copy(self)
        graph._recipe = recipe
        if any(recipe.features.get(name) != settings for name, settings in self.recipe.features.items()):
            graph._layers, graph.fitted_states = {}, {}
        if self._observed_graph:
            graph._observed_graph = self._observed_graph.derive_graph(recipe)
            graph._observed_graph.fitted_states = graph.fitted_states
        return graph

    def fork_graph(self, recipe: Recipe) -> LayerGraph:
        """Like `derive_graph`, but the layers that the new graph builds are not shared with this one."""
        graph = self.derive_graph(recipe)
        graph._layers, graph.fitted_states = dict(graph._layers), dict(graph.fitted_states)
        return graph

    @cached_property
    def reference(self) -> Reference:
        if self.recipe.reference is None:
            raise RecipeError(
                "The recipe has no `reference`. Add one, such as reference: {path: plots.gpkg, label: class}."
            )
        return self.workspace.runner.run_step(
            "Read the reference", partial(read_reference, self.recipe.reference, self.recipe.validation.reference)
        )

    @cached_property
    def polygon_objects(self) -> PolygonObjects:
        """The polygons of `objects.path`, or else those of the reference."""
        objects, reference, run_step = self.recipe.objects, self.recipe.reference, self.workspace.runner.run_step
        if objects and objects.path:
            return run_step("Read the objects", partial(read_polygon_objects, objects.build_file_settings(reference)))
        plots = self.reference
        assert reference
        return run_step("Read the objects", partial(read_reference_objects, reference, plots))

    def get_segment_input(self) -> Layer:
        """Return the masked bands of `objects.segment`."""
        assert self.recipe.objects
        return segments.build_segment_input(self.recipe.objects, self.get_layer, self.get_mask())

    def get_segments(self) -> Segments:
        """Return the segments of `objects.segment`, which are computed once into the store."""
        settings, layer = self.recipe.objects, self.get_segment_input()
        assert settings
        if settings.fit_from:
            model = segments.read_segmentation_model(settings.fit_from, self.recipe.private_output, layer)
        else:
            model = segments.get_or_fit_segmentation_model(layer, settings.size, self.workspace)
        self.fitted_states[segments.FITTED_STATE_NAME] = {segments.MODEL_LABEL: model.to_arrays()}
        return segment_layer(layer, model, self.workspace)

    @property
    def has_unlabeled_polygons(self) -> bool:
        """Whether the map consists of polygons that are not only the plots."""
        if self.recipe.objects:
            return bool(self.recipe.objects.path)
        is_polygon_map = self.recipe.reference and not self.recipe.unit_settings.maps_full_grid
        return bool(is_polygon_map and any(plot.is_unlabeled for plot in self.reference.excluded_plots))

    @cached_property
    def area(self) -> Geometry | None:
        """The recipe's area, else the first file source's extent, else that of the plots and objects, else None."""
        if self.recipe.area is not None:
            return resolve_area(self.recipe.area)
        for name, settings in self.recipe.sources.items():
            if not isinstance(settings, CatalogSettings):
                return self.get_source(name).native_grid.extent
        extents = [self.reference.extent] if self.recipe.reference else []
        if self.has_unlabeled_polygons:
            extents.append(self.polygon_objects.extent)
        return compute_buffered_bounds(*extents) if extents else None

    @cached_property
    def grid(self) -> GeoBox:
        return build_grid(self.area, self.get_source(next(iter(self.recipe.sources))).native_grid, self.recipe.grid)

    def get_source(self, name: str) -> RasterSource | PointCloud:
        if name not in self._sources:
            settings, run_step = self.recipe.sources[name], self.workspace.runner.run_step
            if isinstance(settings, CatalogSettings):
                self._sources[name] = run_step(
                    f"Search for {name}", partial(open_catalog, name, settings, self.area, self.workspace)
                )
            else:
                # The default area is the extent of a file source.
                area = self.area if self.recipe.area is not None else None
                self._sources[name] = run_step(f"Open {name}", partial(open_file_source, name, settings, area))
        return self._sources[name]

    def is_point_cloud(self, name: str) -> bool:
        return name in self.recipe.sources and isinstance(self.get_source(name), PointCloud)

    def is_point_cloud_feature(self, name: str) -> bool:
        """Return whether `name` is a feature computed directly from a point cloud."""
        return name in self.recipe.features and load_operation(self.recipe.features[name]).reads_point_cloud

    def list_raster_names(self) -> list[str]:
        if not (names := [name for name in self.recipe.layer_names if not self.is_point_cloud(name)]):
            raise RecipeError("The recipe has only point clouds. Add a feature with op: lidar to make bands of them.")
        return names

    def get_layer(self, name: str, grid: GeoBox | None = None) -> Layer:
        """Return a source or feature on `grid`, which defaults to the run's grid."""
        if name not in self.recipe.layer_names:
            raise RecipeError(f"The recipe has no layer '{name}'. {format_suggestion(name, self.recipe.layer_names)}")
        grid = self.grid if grid is None else grid
        if (name, grid) not in self._layers:
            self._layers[name, grid] = self._build_matched_layer(name, grid)
        return self._layers[name, grid]

    def get_native_layer(self, name: str) -> Layer:
        """Return a source on its native grid, or a feature on the native grid of its first input."""
        root = name
        while root in self.recipe.features:
            root = BandReference.parse(self.recipe.features[root].get_input_references()[0]).layer
        area = self.area if self.recipe.area is not None else None
        return self.get_layer(name, build_grid(area, self.get_source(root).native_grid, GridSettings()))

    def get_sampled_layer(self, name: str) -> Layer:
        """Return the layer on the grid that the recipe's unit reads it on."""
        return self.get_native_layer(name) if self.recipe.unit_settings.classifies_polygons else self.get_layer(name)

    @property
    def unit(self) -> Unit:
        return create_unit(self.recipe, self.grid, self.get_mask, self.workspace, self)

    def get_mask(self, grid: GeoBox | None = None) -> Layer | None:
        """Return a layer that is 1 inside the recipe's area and mask, or None if they exclude no pixel."""
        grid = self.grid if grid is None else grid
        if self.recipe.mask and ("<mask>", grid) not in self._layers:
            self._layers["<mask>", grid] = self._build_feature("mask", build_mask_settings(self.recipe.mask), grid)
        mask = self._layers.get(("<mask>", grid))
        if mask and len(mask.bands) > 1:
            raise RecipeError(
                "`mask` reads a series, so it has a value for each date. Name one date's band, or a band of "
                "op: temporal. To mask cloud date by date, set the source's `cloud_mask`."
            )
        return mask if self.recipe.area is None else restrict_mask_to_area(mask, self.area, grid)

    def get_masks(self, layers: list[Layer]) -> Mapping[str, Layer]:
        """Return the mask on each layer's grid, by layer name."""
        by_grid = {grid: self.get_mask(grid) for grid in {layer.grid for layer in layers}}
        return {layer.name: mask for layer in layers if (mask := by_grid[layer.grid])}

    @property
    def built_layers(self) -> dict[str, Layer]:
        """The sources and features built so far, in the recipe's order."""
        by_name = self._observed_graph.built_layers if self._observed_graph else {}
        by_name |= {name: layer for (name, _), layer in reversed(self._layers.items())}
        return {name: by_name[name] for name in self.recipe.layer_names if name in by_name}

    def list_notes(self) -> list[str]:
        """Return the distinct notes of the layers built so far."""
        return list(dict.fromkeys(note for layer in self.built_layers.values() for note in layer.notes))

    def _build_matched_layer(self, name: str, grid: GeoBox) -> Layer:
        """Match the sources and the features that resample time. Other features inherit their inputs' dates."""
        is_source = name in self.recipe.sources
        if self._observed_graph and (is_source or load_operation(self.recipe.features[name]).resamples_time):
            layer, stored = self._observed_graph.get_layer(name, grid), self.stored_series.get(name)
            layer = match_series(layer, stored, fill_gaps=is_source) if stored else layer
            return stored.correction(layer) if stored and stored.correction else layer
        return self._build_layer(name, grid)

    def _build_layer(self, name: str, grid: GeoBox) -> Layer:
        if name in self.recipe.features:
            return self._build_feature(name, self.recipe.features[name], grid)
        source = self.get_source(name)
        if isinstance(source, PointCloud):
            raise RecipeError(f"'{name}' is a point cloud, not a raster. Use a feature made from it with op: lidar.")
        layer = source.build_layer(grid)
        if (stated_period := resolve_source_periods(self.recipe).get(name)) and stated_period.start > MIN_DATE:
            layer.period = stated_period
        if layer.coarse_grids:
            layer.set_coarse_grids(layer.coarse_grids)
            layer.pointwise = self.recipe.sources[name].resampling == "nearest"
        return layer

    def _build_feature(self, name: str, settings: FeatureSettings, grid: GeoBox) -> Layer:
        names = [BandReference.parse(reference).layer for reference in settings.get_input_references()]
        inputs = {
            name: self.get_source(name) if self.is_point_cloud(name) else self.get_layer(name, grid) for name in names
        }
        fitted_run = open_run(settings.fit_from, self.recipe.private_output) if settings.fit_from else None
        context = FeatureContext(
            name, grid, self.workspace, inputs, fitted_run.read_fitted_state(name) if fitted_run else {}
        )
        context.get_plot_geometries = lambda: self.reference.features.geometry if self.recipe.reference else None
        build = self._select_builder(load_operation(settings))
        layer = self.workspace.runner.run_step(f"Prepare {name}", partial(build, settings, context))
        self.fitted_states.setdefault(name, context.fitted)
        return layer

    def _select_builder(self, operation: FeatureOperation) -> LayerBuilder:
        return operation.build_layer
