"""The layers of a prediction: only those that a stored run's models read, on a grid that needs no reference."""

from functools import cached_property

from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry, box

from quadrat.core.errors import NoClearScenes, RecipeError
from quadrat.execution.runner import Workspace
from quadrat.graph.dependencies import list_required_layers
from quadrat.graph.extent import build_grid, compute_buffered_bounds, resolve_area
from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid import Window, project_footprint
from quadrat.raster.source import RasterSource
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.reader import RunReader
from quadrat.sources.point_cloud import PointCloud


class PredictionGraph(LayerGraph):
    """The graph of `recipe`, without the sources and features that the models of `run` and the mask do not read."""

    def __init__(self, recipe: Recipe, workspace: Workspace, run: RunReader) -> None:
        super().__init__(_restrict_to_model_inputs(recipe, run), workspace)
        self.run = run
        self._grid_source = next(iter(recipe.sources))
        self._area_source = next(iter(_list_file_sources(recipe)), None)

    @cached_property
    def area(self) -> Geometry | None:
        """The recipe's area, else the extent of the files or of new objects, else the default area of the run."""
        if self.recipe.area is not None:
            return resolve_area(self.recipe.area)
        for name in _list_file_sources(self.recipe):
            if name == self._area_source or self.recipe.sources[name] != self.run.recipe.sources.get(name):
                return self.get_source(name).native_grid.extent
        if (objects := self.recipe.objects) and objects.path and objects != self.run.recipe.objects:
            return compute_buffered_bounds(self.polygon_objects.extent)
        bounds = self.run.monitoring_metadata.default_area
        return box(*bounds) if bounds else self.run.grid.extent

    @cached_property
    def grid(self) -> GeoBox:
        is_read = self._grid_source in self.recipe.sources
        native_grid = self.get_source(self._grid_source).native_grid if is_read else self.run.grid
        return build_grid(self.area, native_grid, self.recipe.grid)

    def get_source(self, name: str) -> RasterSource | PointCloud:
        try:
            return super().get_source(name)
        except NoClearScenes as error:
            if self.recipe.area is None or self.recipe.area != self.run.recipe.area:
                raise
            raise NoClearScenes(f"{error} The area is that of the run: to map another, set `area`.") from None

    def list_sources_outside_area(self) -> list[str]:
        """Return the file sources that have no pixel on the grid."""
        grid_box = Window.from_grid(self.grid).box
        return [
            name
            for name in _list_file_sources(self.recipe)
            if not (project_footprint(self.get_source(name).native_grid.extent, self.grid) & grid_box).area
        ]


def _restrict_to_model_inputs(recipe: Recipe, run: RunReader) -> Recipe:
    inputs = tuple(dict.fromkeys(column.layer for column in run.model_index.columns))
    if missing := [name for name in inputs if name not in recipe.layer_names]:
        raise RecipeError(f"The models of the run {run.id} read the layer '{missing[0]}', which is not in `sources`.")
    recipe = recipe.model_copy(update={"scenarios": {run.scenario: inputs}, "selection": {}})
    names = list_required_layers(recipe)
    return recipe.model_copy(
        update={
            "sources": {name: settings for name, settings in recipe.sources.items() if name in names},
            "features": {name: settings for name, settings in recipe.features.items() if name in names},
        }
    )


def _list_file_sources(recipe: Recipe) -> list[str]:
    return [name for name, settings in recipe.sources.items() if not isinstance(settings, CatalogSettings)]
