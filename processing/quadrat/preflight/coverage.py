"""Where sources have data, from their footprints and a few sample patches."""

from collections.abc import Iterable

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.graph.extent import AreaMask
from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid import Window, project_footprint
from quadrat.raster.layer import Band, Layer, Pixels
from quadrat.sources.coregistration import sample_overlap_windows

MAX_SAMPLE_PATCHES = 12


def compute_area_footprint(graph: LayerGraph, grid: GeoBox) -> shapely.Geometry:
    """Return the area to map, in pixel coordinates. Without `area`, it is the footprint of the first source."""
    first_source = graph.get_source(next(iter(graph.recipe.sources)))
    return Window.from_grid(grid).box & project_footprint(
        first_source.extent if graph.recipe.area is None else graph.area, grid
    )


def compute_common_footprint(graph: LayerGraph, sources: Iterable[str], grid: GeoBox) -> shapely.Geometry:
    """Return the part of `grid` that all `sources` cover, in pixel coordinates."""
    extents = [project_footprint(graph.get_source(name).extent, grid) for name in sources]
    return shapely.intersection_all([Window.from_grid(grid).box, *extents]).buffer(0)


def compute_covered_fraction(graph: LayerGraph, sources: Iterable[str]) -> float:
    """Return the fraction of the area that all `sources` cover."""
    area = compute_area_footprint(graph, graph.grid)
    return (compute_common_footprint(graph, sources, graph.grid) & area).area / max(area.area, 1e-9)


def build_footprint_layer(graph: LayerGraph, name: str, grid: GeoBox) -> Layer:
    """Return a layer that is 1 where source `name` may have data in the area, to replace one that is costly to read."""
    footprint = compute_common_footprint(graph, [name], grid)
    if graph.recipe.area is not None:
        footprint &= project_footprint(graph.area, grid)
    return AreaMask(
        name=name,
        bands=(Band("covered"),),
        grid=grid,
        key=compute_digest("outline", footprint.wkb, grid),
        footprint=footprint,
        inner=None,
    )


def subsample_bands(layer: Layer) -> Layer:
    """Select three evenly spaced bands of a layer with over 16, which is enough to locate its data."""
    count = len(layer.bands)
    return layer if count <= 16 else layer.select_bands([count // 6, count // 2, 5 * count // 6])


def read_pixel_sample(layer: Layer, within: Layer | None = None, max_patches: int = MAX_SAMPLE_PATCHES) -> Pixels:
    """Return (band, pixel) values from patches distributed over `layer`, where `within` is 1."""
    parts = [np.empty((len(layer.bands), 0), np.float32)]
    for patch in sample_overlap_windows(layer, within or layer)[:max_patches]:
        valid_mask = within.read(patch)[0] == 1 if within else np.ones(patch.shape, bool)
        parts.append(layer.read(patch)[:, valid_mask])
    return np.concatenate(parts, axis=1)
