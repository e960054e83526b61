"""The overlap and the coregistration of the sources."""

from collections.abc import Collection, Sequence

import numpy as np

from quadrat.core.formatting import format_list, format_number
from quadrat.graph.layers import LayerGraph
from quadrat.preflight.coverage import compute_covered_fraction
from quadrat.preflight.sections import CheckSection, format_percent
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.sources.coregistration import measure_shift
from quadrat.sources.dates import is_time_series
from quadrat.sources.files.source import FileSource

MAX_PIXEL_SIZE_RATIO = 12
"""Above this ratio, measuring a shift would read nearly all of the finer source."""
MAX_MEASURED_SHIFTS = 8
MAX_NEGLIGIBLE_SHIFT_PIXELS = 0.5
MAX_DATE_SHIFT_PIXELS = 1.5
MIN_OVERLAP_FRACTION = 0.9


def describe_overlap(graph: LayerGraph, names: Sequence[str], cloudy: Collection[str]) -> CheckSection:
    covered = compute_covered_fraction(graph, names)
    section = CheckSection("Overlap and shift", [f"All sources together cover {format_percent(covered)} of the area"])
    if covered < MIN_OVERLAP_FRACTION and graph.recipe.unit_settings.maps_full_grid:
        section.notes.append("Plots count only where every layer of every scenario has data.")
    files = [name for name in names if isinstance(graph.get_source(name), FileSource) and name not in cloudy]
    for name in files[1 : MAX_MEASURED_SHIFTS + 1]:
        _add_shift(section, graph, files[0], name)
    if unmeasured := [name for name in names if name not in (*files[: MAX_MEASURED_SHIFTS + 1], *cloudy)]:
        section.lines.append(f"No shift is measured for {format_list(unmeasured)}, which would be too costly")
    return section


def _add_shift(section: CheckSection, graph: LayerGraph, fixed_name: str, moving_name: str) -> None:
    fine, coarse = sorted(
        (graph.get_native_layer(name).grid for name in (fixed_name, moving_name)),
        key=lambda grid: min(compute_pixel_size_metres(grid)),
    )
    pixel = min(compute_pixel_size_metres(coarse))
    if pixel > MAX_PIXEL_SIZE_RATIO * min(compute_pixel_size_metres(fine)):
        section.lines.append(f"{moving_name} and {fixed_name} differ too much in pixel size to measure a shift")
        return
    shift = measure_shift(graph.get_layer(fixed_name, coarse), graph.get_layer(moving_name, coarse))
    if shift is None or not shift.is_reliable:
        section.lines.append(f"{moving_name} and {fixed_name} share too few edges to measure a shift")
    elif shift.distance_metres < MAX_NEGLIGIBLE_SHIFT_PIXELS * pixel:
        section.lines.append(
            f"{moving_name} matches {fixed_name}: {format_number(shift.distance_metres, 2)} m apart, under half a pixel"
        )
    elif shift.distance_metres < MAX_DATE_SHIFT_PIXELS * pixel and _is_same_series(graph, fixed_name, moving_name):
        section.lines.append(
            f"{moving_name} and {fixed_name} seem {format_number(shift.distance_metres, 2)} m apart, "
            "which is usual between dates: "
            "shadows alone can move edges by a pixel"
        )
    else:
        east, north = np.add(graph.recipe.sources[moving_name].shift or (0, 0), shift[:2]).round(2) + 0
        section.notes.append(
            f"{moving_name} lies {format_number(shift.distance_metres, 3)} m "
            f"({shift.distance_metres / pixel:.1f} pixels) off {fixed_name}, "
            f"with confidence {shift.confidence:.2f}. To match them, put this under sources.{moving_name}:\n"
            f"    shift: [{east:g}, {north:g}]"
        )


def _is_same_series(graph: LayerGraph, first_name: str, second_name: str) -> bool:
    """Return whether two sources are dates of one series: the same grid, and equal bands or bands that are dates."""
    first, second = (graph.get_layer(name).band_names for name in (first_name, second_name))
    has_series_bands = (first == second and len(first) > 1) or is_time_series(first) or is_time_series(second)
    return has_series_bands and graph.get_source(first_name).native_grid == graph.get_source(second_name).native_grid
