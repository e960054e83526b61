"""A run's id, which follows its data and settings and not the version of the software."""

from typing import NamedTuple

from quadrat.execution.keys import compute_digest
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import get_scenario_layers
from quadrat.recipe.dates import Period
from quadrat.recipe.loading import resolve_source_periods
from quadrat.recipe.monitor import MonitorSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.reader import DEPLOYMENT_KEYS, open_run

KEY_LENGTH = 10


class RunInputs(NamedTuple):
    period: Period | None
    imagery_key: str
    """A hash of the sources' content and the grid."""
    input_key: str
    """A hash of all the data and settings, apart from `monitor`."""

    def compute_run_key(self, monitor: MonitorSettings | None, baseline_id: str | None) -> str:
        """Return the hash that ends the run id."""
        if not (monitor and baseline_id):
            return self.input_key
        # A backfill gives a dated run another predecessor, but must leave it as it is.
        named_baseline_id = baseline_id if monitor.run or not self.period else None
        return compute_digest(self.input_key, monitor.method, monitor.dump_detection_settings(), named_baseline_id)[
            :KEY_LENGTH
        ]


def describe_inputs(graph: LayerGraph) -> RunInputs:
    """Hash the run's inputs. Sources are hashed by content, so a period with no new scene gives the same keys."""
    recipe, layers = graph.recipe, get_scenario_layers(graph)
    # Without defaults, so that a release which adds an option does not change the key.
    excluded_keys = {*DEPLOYMENT_KEYS, "area", "sources", "reference"} - {"name"}
    if recipe.objects and recipe.objects.path:
        excluded_keys.add("objects")
    settings = recipe.model_dump_json(exclude=excluded_keys, exclude_defaults=True)
    masks = [mask.key for mask in graph.get_masks(layers).values()]
    plots = recipe.reference and (graph.reference.key, graph.reference.colors, graph.reference.excluded_plots)
    object_keys = [graph.polygon_objects.key] if graph.has_unlabeled_polygons else []
    if recipe.objects and recipe.objects.segment:
        object_keys.append(graph.get_segment_input().key)
    reused_runs = [open_run(selection.run).id for selection in recipe.selection.values() if selection.run]
    input_key = compute_digest(
        settings, [(layer.name, layer.key) for layer in layers], masks, graph.grid, plots, reused_runs, *object_keys
    )
    # A point cloud is not a layer, so the metrics made from it represent it.
    sources = [
        layer.key
        for name, layer in graph.built_layers.items()
        if name in recipe.sources or graph.is_point_cloud_feature(name)
    ]
    return RunInputs(compute_period(recipe), compute_digest(sources, graph.grid)[:KEY_LENGTH], input_key[:KEY_LENGTH])


def compute_period(recipe: Recipe) -> Period | None:
    periods = resolve_source_periods(recipe).values()
    return Period(min(start for start, _ in periods), max(end for _, end in periods)) if periods else None
