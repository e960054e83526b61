"""Operations on two maps on one grid: carrying classes forward, and separating change from noise."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Runner
from quadrat.raster.grid import Window
from quadrat.raster.pixel_area import compute_hectares_per_unit, compute_pixel_area_units
from quadrat.raster.tiles import MAP_NODATA, ClassMap, MapTiles, OutputLayers

UNCHANGED, CHANGED, UNCERTAIN = range(3)
MIN_AGREEMENT_WITH_IMAGERY = 51
MIN_AGREEMENT_WITHOUT_IMAGERY = 90
"""The minimum agreement in both maps for a change, with and without evidence from the imagery."""
EVIDENCE_LAYERS = dict.fromkeys(("classes", "agreement", "altered", "converted", "cloud"), 1)
"""The baseline map with the result of change detection. The first four are MAP_NODATA where either image is obscured.

`altered` is 1 where the imagery has changed, and `converted` where it now matches another class's signature.
"""
PREVIOUSLY_CHANGED = 2
"""In `altered`: the pixel is classified again, for a change that an earlier run has already reported."""
BASELINE_CLOUD, CURRENT_CLOUD = 1, 2
"""In `cloud`: which image has cloud or cloud shadow."""


class MapComparison(NamedTuple):
    tiles: MapTiles
    """The output layer `change`."""
    table: pd.DataFrame
    """The `hectares` of each `from`, `to` and `status` that occurs."""


def fill_baseline_gaps(evidence: ClassMap, older: ClassMap, runner: Runner) -> ClassMap:
    """Where the baseline has no class, take the evidence against an `older` run."""
    merged = evidence.tiles.derive_stage("gaps filled", older.tiles.key)
    return ClassMap(
        merged.compute_tiles("Fill gaps in the baseline", partial(_fill_tile, evidence, older), runner), evidence.labels
    )


def add_cumulative_change(evidence: ClassMap, cumulative: ClassMap, runner: Runner) -> ClassMap:
    """Add the `cumulative` evidence, against the last run that classified every pixel."""
    merged = evidence.tiles.derive_stage("cumulative", cumulative.tiles.key)
    return ClassMap(
        merged.compute_tiles("Add gradual change", partial(_accumulate_tile, evidence, cumulative), runner),
        evidence.labels,
    )


def carry_forward_classes(
    evidence: ClassMap, current: ClassMap, runner: Runner, *, agreement_only: bool = False
) -> MapTiles:
    """Return `current` with the baseline's class and agreement on unchanged pixels.

    With `agreement_only`, leave the classes, and restore the agreement of the pixels that have their baseline class.
    """
    merged = current.tiles.derive_stage("carried forward", evidence.tiles.key, agreement_only)
    return merged.compute_tiles(
        "Carry classes forward", partial(_carry_tile, evidence, current, agreement_only), runner
    )


def count_pixels(select: Callable[[Window], NDArray[np.bool_]], layout: MapTiles, runner: Runner) -> list[int]:
    """Return the number of true pixels in each band that `select` gives for the windows of `layout`."""
    return np.sum(runner.map("Count pixels", partial(_count_tile, select), layout.windows), axis=0).tolist()


def compare_maps(baseline: ClassMap, current: ClassMap, runner: Runner) -> MapComparison:
    """Classify each pixel's change status. `baseline.tiles` has the EVIDENCE_LAYERS if the imagery was compared."""
    layout = current.tiles
    key = compute_digest("change", baseline.tiles.key, baseline.labels, layout.key, current.labels)
    tiles = MapTiles(layout.store, key, layout.grid, layout.tile_size, layout.windows, {"change": 1})
    tiles.compute_tiles("Compare the maps", partial(_compare_tile, baseline, current), runner)
    tile_areas = runner.map("Measure the change", partial(_measure_tile, baseline.tiles, layout, tiles), tiles.windows)
    cells, units = np.concatenate([np.zeros((2, 0), np.int64), *tile_areas], axis=1)
    rows = [
        (
            baseline.labels[cell >> 16],
            current.labels[cell >> 8 & 255],
            cell & 255,
            total * compute_hectares_per_unit(layout.grid),
        )
        for cell, total in pd.Series(units).groupby(cells).sum().items()
    ]
    return MapComparison(tiles, pd.DataFrame(rows, columns=["from", "to", "status", "hectares"]))


def _count_tile(select: Callable[[Window], NDArray[np.bool_]], window: Window) -> NDArray[np.int64]:
    return select(window).sum(axis=(1, 2))


def _read_layers(tiles: MapTiles, window: Window) -> dict[str, NDArray[np.uint8]]:
    return {name: tiles.read(name, window) for name in tiles.output_layers}


def _fill_tile(evidence: ClassMap, older: ClassMap, _: MapTiles, window: Window) -> OutputLayers:
    layers, older_layers = _read_layers(evidence.tiles, window), _read_layers(older.tiles, window)
    older_layers["classes"] = older.build_index_lookup(evidence)[older_layers["classes"]]
    is_gap = (layers["classes"] == MAP_NODATA) & (layers["cloud"] != CURRENT_CLOUD)
    is_gap &= (older_layers["classes"] != MAP_NODATA) | (older_layers["cloud"] == CURRENT_CLOUD)
    return {name: np.where(is_gap, older_layers[name], values) for name, values in layers.items()}


def _accumulate_tile(evidence: ClassMap, cumulative: ClassMap, _: MapTiles, window: Window) -> OutputLayers:
    layers, cumulative_layers = _read_layers(evidence.tiles, window), _read_layers(cumulative.tiles, window)
    is_gradual = (layers["altered"] == 0) & (cumulative_layers["altered"] == 1)
    is_unreported = is_gradual & (
        cumulative.build_index_lookup(evidence)[cumulative_layers["classes"]] == layers["classes"]
    )
    return layers | {
        "altered": np.select(
            [is_unreported, is_gradual], [np.uint8(1), np.uint8(PREVIOUSLY_CHANGED)], layers["altered"]
        ),
        "converted": np.where(is_unreported, cumulative_layers["converted"], layers["converted"]),
    }


def _carry_tile(
    evidence: ClassMap, current: ClassMap, agreement_only: bool, _: MapTiles, window: Window
) -> OutputLayers:
    layers = _read_layers(current.tiles, window)
    baseline_classes = evidence.build_index_lookup(current)[evidence.tiles.read("classes", window)]
    is_carried = (baseline_classes != MAP_NODATA) & (evidence.tiles.read("altered", window) == 0)
    is_carried &= layers["classes"] == baseline_classes if agreement_only else layers["classes"] != MAP_NODATA
    return layers | {
        "classes": np.where(is_carried, baseline_classes, layers["classes"]),
        "agreement": np.where(is_carried, evidence.tiles.read("agreement", window), layers["agreement"]),
    }


def _compare_tile(baseline: ClassMap, current: ClassMap, _: MapTiles, window: Window) -> OutputLayers:
    baseline_classes, current_classes = baseline.tiles.read("classes", window), current.tiles.read("classes", window)
    recoded_classes = baseline.build_index_lookup(current)[baseline_classes]
    imagery, converted = (
        baseline.tiles.read(name, window)
        if name in baseline.tiles.output_layers
        else np.full_like(current_classes, MAP_NODATA)
        for name in ("altered", "converted")
    )
    # A class that only one map has forces a transition, so only the imagery can show that it was real.
    comparable = ((recoded_classes != MAP_NODATA) | (converted == 1)) & (
        current.build_index_lookup(baseline)[current_classes] != MAP_NODATA
    )
    agreement = np.minimum(baseline.tiles.read("agreement", window), current.tiles.read("agreement", window))
    supported = ((imagery == 1) & (agreement >= MIN_AGREEMENT_WITH_IMAGERY)) | (
        (imagery == MAP_NODATA) & (agreement >= MIN_AGREEMENT_WITHOUT_IMAGERY)
    )
    conditions = [
        (baseline_classes == MAP_NODATA) | (current_classes == MAP_NODATA),
        recoded_classes == current_classes,
        comparable & supported,
    ]
    return {"change": np.select(conditions, [MAP_NODATA, UNCHANGED, CHANGED], UNCERTAIN).astype(np.uint8)}


def _measure_tile(baseline: MapTiles, current: MapTiles, change: MapTiles, window: Window) -> NDArray[np.int64]:
    """Return each (from, to, status) packed into one integer, and its area in pixel area units."""
    status = change.read("change", window)[0]
    baseline_classes, current_classes = (
        tiles.read("classes", window)[0].astype(np.int32) for tiles in (baseline, current)
    )
    compared = status != MAP_NODATA
    cell_indices, cells = pd.factorize((baseline_classes << 16 | current_classes << 8 | status)[compared])
    return np.array(
        [cells, np.bincount(cell_indices, compute_pixel_area_units(current.grid, window)[compared])], np.int64
    )
