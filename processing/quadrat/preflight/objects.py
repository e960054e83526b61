"""The objects of a recipe, in `quadrat check`: their validation, their count and their cost."""

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_count, format_list, format_number
from quadrat.graph.layers import LayerGraph
from quadrat.preflight.sections import CheckSection
from quadrat.raster.pixel_area import compute_pixel_square_metres
from quadrat.sampling.polygon_tiles import iterate_polygons_on_grid
from quadrat.sampling.segmentation import resolve_segment_pixels


def validate_segment_settings(graph: LayerGraph) -> None:
    """Raise if `objects.segment` names an unknown band, or if `objects.size` does not suit the grid."""
    if (settings := graph.recipe.objects) and settings.segment:
        graph.get_segment_input()
        resolve_segment_pixels(settings.size, graph.grid)


def count_polygons_on_grid(graph: LayerGraph) -> int:
    """Return how many of the polygons to classify intersect the grid. Raise if none does."""
    objects, grid = graph.polygon_objects, graph.grid
    if not (count := sum(len(indices) for indices, _ in iterate_polygons_on_grid(objects.outlines, grid))):
        raise ReferenceDataError(
            f"No polygon of {objects.name} lies in the mapped area. Check `area`, and the file's CRS: set objects.crs "
            "to override a wrong one."
        )
    return count


def estimate_object_count(graph: LayerGraph, pixel_count: float) -> float:
    """Return the objects in a map of `pixel_count` pixels, or 0 if the map consists of pixels or only of the plots."""
    if (settings := graph.recipe.objects) and settings.segment:
        return pixel_count / resolve_segment_pixels(settings.size, graph.grid)
    return len(graph.polygon_objects.outlines) if graph.has_unlabeled_polygons else 0


def describe_objects(graph: LayerGraph) -> list[CheckSection]:
    """Return a section on the objects, or none if the map consists of pixels or only of the plots."""
    if (settings := graph.recipe.objects) and settings.segment:
        mean_pixels, grid = resolve_segment_pixels(settings.size, graph.grid), graph.grid
        line = (
            f"Segments of {format_list(settings.segment)}: about "
            f"{format_number(mean_pixels * compute_pixel_square_metres(grid), 3)} m² ({mean_pixels:,.0f} pixels) each, "
            f"{format_number(grid.width * grid.height / mean_pixels, 2)} on the grid"
        )
    elif graph.has_unlabeled_polygons:
        objects = graph.polygon_objects
        line = (
            f"{objects.name}: {count_polygons_on_grid(graph):,} of {format_count(len(objects.outlines), 'polygon')} "
            "lie in the mapped area"
        )
    else:
        return []
    return [CheckSection("Objects", [line])]
