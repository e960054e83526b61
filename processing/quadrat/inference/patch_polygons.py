"""A map's patches as polygons. Workers trace them in blocks and join them across the seams."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import geopandas as gpd
import numpy as np
import shapely

from quadrat.execution.runner import Runner
from quadrat.inference.legend import MapClass
from quadrat.inference.patches import JoinedFragments, TileBorder, join_fragments, label_tile_patches
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.outlines import deserialize_polygons, serialize_polygons, trace_outlines, transform_polygons
from quadrat.raster.pixel_area import compute_hectares_per_unit, compute_pixel_area_units
from quadrat.raster.tiles import MapTiles
from quadrat.storage.prefetch import map_ordered

BLOCK_SIZE = 1024
"""Independent of the tile size, so that the rows and their vertices have one order at any tiling."""
PREFETCH_COUNT = 2
PATCH_DTYPE = np.dtype([("polygon", object), ("class_index", np.uint8), ("area_units", np.float64)])
"""`polygon` is in pixel coordinates, where unions are exact."""

type FragmentIndices = Mapping[Window, np.ndarray]
"""By block, the index of each fragment to join (first row) and of its patch (second row)."""


def iterate_patch_polygons(tiles: MapTiles, legend: Sequence[MapClass], runner: Runner) -> Iterator[gpd.GeoDataFrame]:
    """Yield the `code`, `label`, `hectares` and polygon of each 4-connected patch, one block at a time."""
    blocks = sorted(
        {block for tile in tiles.windows for block in list_intersecting_blocks(tile, BLOCK_SIZE, tiles.grid)}
    )
    borders = dict(zip(blocks, runner.map("Trace patches", partial(_trace_block, tiles), blocks), strict=True))
    jobs = _group_fragments(join_fragments(borders, BLOCK_SIZE, tiles.grid.width))
    runner.map("Join patches", partial(_join_block_fragments, tiles), list(jobs.items()))

    def read_block(block: Window) -> np.ndarray:
        kinds = ("interior", "joined") if block in jobs else ("interior",)
        return np.concatenate([_read_patches(tiles, block, kind) for kind in kinds])

    codes, labels = np.array([entry.code for entry in legend]), np.array([entry.label for entry in legend], object)
    for patches in filter(len, map_ordered(read_block, blocks, PREFETCH_COUNT)):
        columns = {
            "code": codes[patches["class_index"]],
            "label": labels[patches["class_index"]],
            "hectares": patches["area_units"] * compute_hectares_per_unit(tiles.grid),
        }
        polygons = transform_polygons(patches["polygon"], tiles.grid.transform)
        yield gpd.GeoDataFrame(columns, geometry=polygons, crs=tiles.grid.crs.proj)


def _trace_block(tiles: MapTiles, block: Window) -> TileBorder:
    """Store the interior patches and the fragments of `block`."""
    labelled = label_tile_patches(tiles.read("classes", block)[0])
    if not all(tiles.store.exists(_get_path(tiles, block, kind)) for kind in ("interior", "fragments")):
        area_units = np.bincount(labelled.labels.ravel(), compute_pixel_area_units(tiles.grid, block).ravel())
        patches = _create_patches(trace_outlines(labelled.labels - 1, block), labelled.classes[1:], area_units[1:])
        _write_patches(tiles, block, "interior", np.delete(patches, labelled.fragment_labels - 1))
        _write_patches(tiles, block, "fragments", patches[labelled.fragment_labels - 1])
    return labelled.border


def _group_fragments(joined: JoinedFragments) -> dict[Window, FragmentIndices]:
    """Assign each patch to the first block that has one of its fragments."""
    blocks, first_block_indices = list(joined.slices), np.full(len(joined.classes), len(joined.slices))
    jobs: dict[Window, dict[Window, np.ndarray]] = defaultdict(dict)
    for block_index, block in enumerate(blocks):
        patch_indices = joined.patch_indices[joined.slices[block]]
        job_indices = first_block_indices[patch_indices] = np.minimum(first_block_indices[patch_indices], block_index)
        for job_index in np.unique(job_indices):
            fragment_indices = np.flatnonzero(job_indices == job_index)
            jobs[blocks[job_index]][block] = np.array([fragment_indices, patch_indices[fragment_indices]])
    return dict(jobs)


def _join_block_fragments(tiles: MapTiles, job: tuple[Window, FragmentIndices]) -> None:
    block, indices = job
    if tiles.store.exists(_get_path(tiles, block, "joined")):
        return
    fragments = np.concatenate([_read_patches(tiles, other, "fragments")[rows[0]] for other, rows in indices.items()])
    patch_indices = np.concatenate([rows[1] for rows in indices.values()])
    order = np.argsort(patch_indices, stable=True)
    groups = np.split(fragments[order], np.flatnonzero(np.diff(patch_indices[order])) + 1)
    patches = [
        (_join_polygons(group["polygon"]), group["class_index"][0], group["area_units"].sum()) for group in groups
    ]
    _write_patches(tiles, block, "joined", np.array(patches, PATCH_DTYPE))


def _join_polygons(fragments: np.ndarray) -> shapely.Polygon:
    if len(fragments) == 1:
        return fragments[0]
    # No hole of a fragment reaches a seam, so only the exterior rings need the union, which is slow on many holes.
    union = shapely.union_all(shapely.polygons(shapely.get_exterior_ring(fragments)))
    union = shapely.simplify(union, 0, preserve_topology=False)
    return shapely.Polygon(union.exterior, list(chain.from_iterable(part.interiors for part in (union, *fragments))))


def _create_patches(polygons: np.ndarray, class_indices: np.ndarray, area_units: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays([polygons, class_indices, area_units], PATCH_DTYPE)


def _write_patches(tiles: MapTiles, block: Window, kind: str, patches: np.ndarray) -> None:
    columns = {name: patches[name] for name in ("class_index", "area_units")}
    tiles.store.write_arrays(_get_path(tiles, block, kind), {**serialize_polygons(patches["polygon"]), **columns})


def _read_patches(tiles: MapTiles, block: Window, kind: str) -> np.ndarray:
    arrays = tiles.store.read_arrays(_get_path(tiles, block, kind))
    return _create_patches(deserialize_polygons(arrays), arrays["class_index"], arrays["area_units"])


def _get_path(tiles: MapTiles, block: Window, kind: str) -> str:
    return f"patches/{tiles.key}/{block.row}_{block.col}-{kind}.npz"
