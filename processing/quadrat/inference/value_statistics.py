"""Statistics of the values of a regression's map."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.raster.grid import Window
from quadrat.raster.pixel_area import compute_pixel_area_units
from quadrat.raster.tiles import VALUE_LAYER, MapTiles, decode_floats
from quadrat.runs.map_documents import ValueStatistics
from quadrat.sampling.pixel_spans import split_into_batches
from quadrat.sampling.reading import MAX_JOBS

LEVEL_COUNT = 2**16
"""Values are counted in this many levels. Integer sums do not depend on the tiling."""
PERCENTILES = (0, 2, 25, 50, 75, 98, 100)


def compute_value_statistics(
    tiles: MapTiles, value_range: tuple[float, float], runner: Runner
) -> ValueStatistics | None:
    """Return area-weighted statistics of a map whose values lie in `value_range`, or None if nothing is mapped."""
    units = np.zeros(LEVEL_COUNT, np.int64)
    batches = split_into_batches(list(tiles.windows), MAX_JOBS)
    for batch_units in runner.map("Measure the values", partial(_count_levels, tiles, value_range), batches):
        units += batch_units
    if not units.any():
        return None
    levels, weights = np.linspace(*value_range, LEVEL_COUNT)[units > 0], units[units > 0].astype(float)
    mean = float(np.average(levels, weights=weights))
    percentiles = np.percentile(levels, PERCENTILES, weights=weights, method="inverted_cdf").tolist()
    return {
        "mean": mean,
        "sd": float(np.sqrt(np.average((levels - mean) ** 2, weights=weights))),
        "percentiles": dict(zip(map(str, PERCENTILES), percentiles, strict=True)),
    }


def _count_levels(tiles: MapTiles, value_range: tuple[float, float], windows: Sequence[Window]) -> np.ndarray:
    """Return the area of each level, in the units of `compute_pixel_area_units`."""
    units = np.zeros(LEVEL_COUNT, np.int64)
    for window in windows:
        values = decode_floats(tiles.read(VALUE_LAYER, window)[:4])[0]
        is_mapped = np.isfinite(values)
        levels = np.rint(np.interp(values[is_mapped], value_range, (0, LEVEL_COUNT - 1))).astype(np.intp)
        areas = compute_pixel_area_units(tiles.grid, window)[is_mapped]
        units += np.bincount(levels, areas, LEVEL_COUNT).astype(np.int64)
    return units
