"""What a run records about its imagery and plots, for later runs to compare with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from quadrat.change.files import ChangeReport
from quadrat.change.series_summary import summarize_series
from quadrat.change.snapshot import ImagerySnapshot, compute_imagery_snapshot
from quadrat.execution.keys import compute_digest
from quadrat.graph.dependencies import resolve_dependencies
from quadrat.graph.layers import LayerGraph
from quadrat.graph.method import get_band_references
from quadrat.raster.grid import to_pixels
from quadrat.runs.documents import MonitoringMetadata
from quadrat.sampling.reference import Reference

PLOT_DIGEST_LENGTH = 12


class MapRecord(NamedTuple):
    """What a run stores for later runs to compare with, and its change since its baseline."""

    metadata: MonitoringMetadata
    snapshot: ImagerySnapshot | None
    change: ChangeReport | None = None
    notes: Sequence[str] = ()


def create_first_record(graph: LayerGraph, scenario: str) -> MapRecord:
    """Return the record of a run that has no baseline."""
    snapshot = create_imagery_snapshot(graph, scenario)
    return MapRecord(create_metadata(graph, snapshot), snapshot)


def create_metadata(graph: LayerGraph, snapshot: ImagerySnapshot | None) -> MonitoringMetadata:
    """Return the metadata of a map that takes nothing from a baseline."""
    quartiles = snapshot.quartiles if snapshot else {}
    area = graph.area if graph.recipe.area is None else None
    return MonitoringMetadata(
        plot_hashes=sorted(hash_plots(graph.reference)) if graph.recipe.reference else [],
        band_quartiles=quartiles,
        training_band_quartiles=quartiles,
        band_scales=dict(snapshot.scales) if snapshot else {},
        default_area=None if area is None else (*area.boundingbox, str(area.crs)),
    )


def create_imagery_snapshot(graph: LayerGraph, scenario: str) -> ImagerySnapshot | None:
    """Quantise the sources of `scenario`, or of all for `best`. LiDAR metrics represent their point cloud."""
    recipe = graph.recipe
    if not (recipe.map and recipe.map.appearance):
        return None

    def is_imagery(name: str) -> bool:
        return graph.is_point_cloud_feature(name) if name in recipe.features else not graph.is_point_cloud(name)

    sources = [
        summarize_series(graph.observed_graph.get_layer(name))
        for name in resolve_dependencies(recipe, get_band_references(recipe, scenario))
        if is_imagery(name)
    ]
    footprint = None
    if not recipe.unit_settings.maps_full_grid and not graph.has_unlabeled_polygons:
        shapes = to_pixels(graph.reference.features.geometry.to_crs(graph.grid.crs.proj).to_numpy(), graph.grid)
        # Boxes a pixel wider than the polygons hold every pixel that they touch.
        footprint = shapely.multipolygons(shapely.box(*(shapely.bounds(shapes) + np.array([-1, -1, 1, 1])).T))
    return compute_imagery_snapshot(sources, graph.get_mask(), footprint, graph.workspace)


def hash_plots(reference: Reference) -> list[str]:
    """Return a hash of each plot's label and geometry."""
    outlines = shapely.to_wkb(shapely.normalize(reference.features.geometry.to_numpy()))
    return [
        compute_digest(*plot)[:PLOT_DIGEST_LENGTH] for plot in zip(reference.features["label"], outlines, strict=True)
    ]
