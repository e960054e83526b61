"""The area that a map leaves as nodata, by cause."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.execution.runner import Runner
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Layer
from quadrat.raster.pixel_area import compute_hectares_per_unit, compute_pixel_area_units
from quadrat.raster.tiles import CAUSE_LAYER, FIRST_GAP, MAP_NODATA, MASKED, NO_CAUSE, NO_DATA, OUTSIDE_AREA, MapTiles
from quadrat.runs.map_documents import (
    UnmappedArea,
)
from quadrat.sampling.table import FeatureColumn

BLOCK_SIZE = 1024
MAX_LISTED_COLUMNS = 20


def measure_unmapped_area(
    tiles: MapTiles,
    columns: Sequence[FeatureColumn],
    area: Layer | None,
    mask: Layer | None,
    is_full_grid: bool,
    runner: Runner,
) -> UnmappedArea:
    """Return the `unmapped_hectares` and `gap_bands` of maps.json. `area` is 1 inside the recipe's area.

    With `is_full_grid`, count every pixel. Otherwise count the rasterized polygons, and read `mask` for them.
    """
    grid, default_code = tiles.grid, NO_DATA if is_full_grid else NO_CAUSE
    blocks = {block for window in tiles.windows for block in list_intersecting_blocks(window, BLOCK_SIZE, grid)}
    units_by_code: Counter[int] = Counter()
    for block in list_intersecting_blocks(Window.from_grid(grid), BLOCK_SIZE, grid) if is_full_grid else ():
        if block in blocks:
            continue
        if area and not area.has_data(block):
            units_by_code[OUTSIDE_AREA] += _estimate_block_units(grid, block)
        elif area and area.footprint and not area.footprint.covers(block.box):
            blocks.add(block)
        else:
            units_by_code[NO_DATA] += _estimate_block_units(grid, block)
    for block_units in runner.map(
        "Measure the unmapped area", partial(_measure_block, tiles, area, mask, default_code), sorted(blocks)
    ):
        units_by_code.update(block_units)

    gap_codes = sorted((code for code in units_by_code if code >= FIRST_GAP), key=lambda c: (-units_by_code[c], c))
    units_by_cause = {
        "area": units_by_code[OUTSIDE_AREA],
        "mask": units_by_code[MASKED],
        "no_data": units_by_code[NO_DATA],
        "gap": sum(units_by_code[code] for code in gap_codes),
    }
    return {
        "unmapped_hectares": {
            cause: units * compute_hectares_per_unit(grid) for cause, units in units_by_cause.items()
        },
        "gap_bands": [columns[code - FIRST_GAP].name for code in gap_codes[:MAX_LISTED_COLUMNS]],
    }


def _measure_block(
    tiles: MapTiles, area: Layer | None, mask: Layer | None, default_code: int, block: Window
) -> dict[int, int]:
    """Return the area of each cause code, in `pixel_units`."""
    nodata_mask = tiles.read("classes", block)[0] == MAP_NODATA
    if not nodata_mask.any():
        return {}
    high_bytes, low_bytes = tiles.read(CAUSE_LAYER, block)
    codes = high_bytes.astype(np.uint16) << 8 | low_bytes
    codes[nodata_mask & (codes == NO_CAUSE)] = default_code
    counted_mask = nodata_mask & (codes != NO_CAUSE)
    if not counted_mask.any():
        return {}
    if mask:
        codes[(codes == NO_DATA) & (mask.read(block)[0] == 0)] = MASKED
    if area:
        codes[area.read(block)[0] != 1] = OUTSIDE_AREA
    # The same estimate as for a block without tiles, so that the result does not depend on the tile size.
    if counted_mask.all() and (codes == codes[0, 0]).all():
        return {int(codes[0, 0]): _estimate_block_units(tiles.grid, block)}
    units = np.bincount(codes[counted_mask], compute_pixel_area_units(tiles.grid, block)[counted_mask])
    return {int(code): int(units[code]) for code in np.flatnonzero(units)}


def _estimate_block_units(grid: GeoBox, block: Window) -> int:
    centre = Window(block.row + block.height // 2, block.col + block.width // 2, 1, 1)
    return int(compute_pixel_area_units(grid, centre).item()) * block.height * block.width
