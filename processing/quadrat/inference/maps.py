"""Prediction of a map with a `ModelBundle`."""

from dataclasses import dataclass
from functools import cached_property

from quadrat.core.errors import SourceError
from quadrat.core.formatting import format_list
from quadrat.execution.runner import Runner
from quadrat.graph.extent import restrict_mask_to_area
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import get_scenario_layers
from quadrat.inference.bundle import ModelBundle
from quadrat.inference.landscape import compute_landscape_metrics
from quadrat.inference.smoothing import smooth_map
from quadrat.inference.unmapped import measure_unmapped_area
from quadrat.inference.value_statistics import compute_value_statistics
from quadrat.raster.tiles import ClassMap, MapTiles
from quadrat.runs.map_documents import AreaMetrics, LandscapeMetrics, UnmappedArea, ValueStatistics
from quadrat.sampling.objects.prediction import ObjectTable


@dataclass(frozen=True)
class MapResult:
    bundle: ModelBundle
    tiles: MapTiles
    unmapped: UnmappedArea
    polygons: ObjectTable | None
    """For a zonal unit, each object with its prediction."""
    runner: Runner

    @property
    def class_map(self) -> ClassMap:
        return ClassMap(self.tiles, self.bundle.ensemble.classes)

    @cached_property
    def landscape(self) -> LandscapeMetrics[AreaMetrics]:
        """Computed on first use, because monitoring may replace `tiles`."""
        return compute_landscape_metrics(self.tiles, len(self.bundle.ensemble.classes), self.runner)

    @cached_property
    def value_statistics(self) -> ValueStatistics | None:
        """None for a class map, and if nothing is mapped."""
        intervals = self.bundle.ensemble.intervals
        return compute_value_statistics(self.tiles, intervals.observed_range, self.runner) if intervals else None


def predict_map(graph: LayerGraph, bundle: ModelBundle) -> MapResult:
    """Predict a map with `bundle`, and smooth it."""
    recipe, runner = graph.recipe, graph.workspace.runner
    assert recipe.map
    layers = {layer.name: layer for layer in get_scenario_layers(graph)}
    predictor = bundle.create_predictor(recipe.map)
    tiles, polygons = graph.unit.rasterize_predictions(predictor, layers)
    area = None if recipe.area is None else restrict_mask_to_area(None, graph.area, graph.grid)
    mask = graph.get_mask() if polygons and recipe.mask else None
    unmapped = measure_unmapped_area(tiles, predictor.columns, area, mask, recipe.unit_settings.maps_full_grid, runner)
    result = MapResult(bundle, smooth_map(tiles, recipe.map, runner), unmapped, polygons, runner)
    if unmapped["gap_bands"] and not result.landscape["pixels"]:
        raise SourceError(
            f"Nothing can be mapped: every {bundle.unit} lacks a band that the training data had, such as "
            f"{format_list(unmapped['gap_bands'])}. Check the sources, or train again on this imagery."
        )
    return result
