"""Landscape metrics: hectares, patches and edges by class. Patches are 4-connected."""

import math
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.inference.patches import TileBorder, join_fragments, label_tile_patches
from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.raster.pixel_area import compute_hectares_per_unit, compute_pixel_area_units
from quadrat.raster.tiles import MAP_NODATA, MapTiles
from quadrat.runs.map_documents import (
    AreaMetrics,
    LandscapeMetrics,
)

BOUNDARY_DISTANCE_PIXELS = 2
"""Along rows, columns or diagonals: one pixel that mixes two classes, and one of registration error."""


class TileStatistics(NamedTuple):
    sums: np.ndarray
    """By class: pixels, area units, area units outside the applicability, horizontal and vertical edge counts."""
    interior_patch_counts: np.ndarray
    """By class, the patches that touch no border of the tile."""
    border: TileBorder
    near_boundary_count: int


def compute_landscape_metrics(tiles: MapTiles, class_count: int, runner: Runner) -> LandscapeMetrics[AreaMetrics]:
    """Return the totals of the map and, under `classes`, a row for each class index."""
    tile_statistics = runner.map("Measure the map", partial(_measure_tile, tiles, class_count), tiles.windows)
    pixels, units, inapplicable, horizontal, vertical = sum(
        (statistics.sums for statistics in tile_statistics), np.zeros((5, class_count), np.int64)
    )
    height, width = compute_pixel_size_metres(tiles.grid)
    table = {
        "pixels": pixels,
        "hectares": units * compute_hectares_per_unit(tiles.grid),
        "patches": _count_patches(tiles, tile_statistics, class_count),
        "edge_metres": horizontal * height + vertical * width,
    }
    if "applicability" in tiles.output_layers:
        table["hectares_not_applicable"] = inapplicable * compute_hectares_per_unit(tiles.grid)
    totals = {name: column.sum().item() for name, column in table.items()}
    # Every edge lies between two classes, and both count it.
    totals["edge_metres"] /= 2
    rows = [{name: column[index].item() for name, column in table.items()} for index in range(class_count)]
    for row in (totals, *rows):
        row["edge_density"] = row["edge_metres"] / totals["hectares"] if totals["hectares"] else None
    near_boundary_count = sum(statistics.near_boundary_count for statistics in tile_statistics)
    totals |= {
        "near_boundary_fraction": near_boundary_count / totals["pixels"] if totals["pixels"] else None,
        "boundary_distance_pixels": BOUNDARY_DISTANCE_PIXELS,
        "classes": rows,
    }
    return cast("LandscapeMetrics[AreaMetrics]", totals)


def _measure_tile(tiles: MapTiles, class_count: int, window: Window) -> TileStatistics:
    padded = tiles.read("classes", window.pad(1))[0]
    classes = padded[1:-1, 1:-1]

    def count_edges(*neighbors: np.ndarray) -> np.ndarray:
        return np.add(*((other != classes) & (other != MAP_NODATA) for other in neighbors), dtype=np.uint16)

    horizontal, vertical = (
        count_edges(padded[1:-1, :-2], padded[1:-1, 2:]),
        count_edges(padded[:-2, 1:-1], padded[2:, 1:-1]),
    )
    inapplicable = tiles.read("applicability", window)[0] == 0 if "applicability" in tiles.output_layers else False
    # One joint histogram is faster than a separate count for each sum.
    shape = (3, 3, 2, MAP_NODATA + 1)
    bin_indices = (
        (((horizontal * 3 + vertical) * 2 + inapplicable) * (MAP_NODATA + 1) + classes).ravel().astype(np.intp)
    )
    pixels, units = (
        np.bincount(bin_indices, weights, math.prod(shape)).reshape(shape)[..., :class_count]
        for weights in (None, compute_pixel_area_units(tiles.grid, window).ravel())
    )
    sums = [
        pixels.sum(axis=(0, 1, 2)),
        units.sum(axis=(0, 1, 2)),
        units[:, :, 1].sum(axis=(0, 1)),
        np.arange(3) @ pixels.sum(axis=(1, 2)),
        np.arange(3) @ pixels.sum(axis=(0, 2)),
    ]
    patches = label_tile_patches(classes)
    return TileStatistics(
        np.array(sums, np.int64),
        np.bincount(np.delete(patches.classes, patches.fragment_labels)[1:], minlength=class_count),
        patches.border,
        _count_near_boundary(tiles, window),
    )


def _count_near_boundary(tiles: MapTiles, window: Window) -> int:
    """Count the mapped pixels within BOUNDARY_DISTANCE_PIXELS of another class. Nodata is not a class."""
    distance = BOUNDARY_DISTANCE_PIXELS
    padded = tiles.read("classes", window.pad(distance))[0]

    def apply_minimum_filter(values: np.ndarray) -> np.ndarray:
        offsets = range(2 * distance + 1)
        values = reduce(np.minimum, (values[offset : offset + window.height] for offset in offsets))
        return reduce(np.minimum, (values[:, offset : offset + window.width] for offset in offsets))

    # In uint8, MAP_NODATA - 1 - x reverses the order of the classes and leaves MAP_NODATA the largest value.
    lowest = apply_minimum_filter(padded)
    highest = MAP_NODATA - 1 - apply_minimum_filter(MAP_NODATA - 1 - padded)
    return int(np.count_nonzero((lowest != highest) & (padded[distance:-distance, distance:-distance] != MAP_NODATA)))


def _count_patches(tiles: MapTiles, tile_statistics: list[TileStatistics], class_count: int) -> np.ndarray:
    borders = {window: statistics.border for window, statistics in zip(tiles.windows, tile_statistics, strict=True)}
    border_classes = join_fragments(borders, tiles.tile_size, tiles.grid.width).classes
    return sum(
        (statistics.interior_patch_counts for statistics in tile_statistics),
        np.bincount(border_classes, minlength=class_count),
    )
