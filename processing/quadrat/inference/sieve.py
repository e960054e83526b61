"""The minimum mapping unit on tiles, with the result that GDAL's sieve filter gives for the entire map.

Each small patch points to its largest neighbour, and among equals to the one whose shared edge comes first in scan
order. It takes the class of the first large patch along that chain, and keeps its own if the chain reaches none.
Workers follow the chains inside their tiles, and the calling process only those of patches that touch a tile border.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.execution.runner import Runner
from quadrat.inference.patches import (
    JoinedFragments,
    TileBorder,
    TilePatches,
    compute_edge_positions,
    join_fragments,
    label_tile_patches,
)
from quadrat.raster.grid import Window
from quadrat.raster.tiles import MAP_NODATA, MapTiles

MAX_PATCH_SIZE = 2**31 - 1
"""As in GDAL, larger patches compare as equal."""
POSITION_BITS = 32
POSITION_MASK = 2**POSITION_BITS - 1
UNCHANGED, FIRST_REFERENCE = MAP_NODATA, MAP_NODATA + 1
"""An outcome is a new class index, UNCHANGED, or FIRST_REFERENCE + i for the outcome of fragment or patch i."""


class _Candidates(NamedTuple):
    """Neighbours that small patches may point to."""

    indices: np.ndarray
    """Of the fragments or patches that have the neighbours."""
    neighbor_sizes: np.ndarray
    edge_positions: np.ndarray
    outcomes: np.ndarray


def sieve_map(source: MapTiles, min_patch_size: int, runner: Runner) -> MapTiles:
    """Merge each patch of fewer than `min_patch_size` pixels into a neighbour."""
    target = source.derive_stage("sieve", min_patch_size)
    if not (missing_windows := target.list_missing_windows()):
        return target
    min_patch_size = min(min_patch_size, source.grid.width * source.grid.height - 1)
    borders = runner.map("Label patches", partial(_label_border, source), source.windows)
    joined = join_fragments(dict(zip(source.windows, borders, strict=True)), source.tile_size, source.grid.width)
    joined = joined._replace(sizes=np.minimum(joined.sizes, MAX_PATCH_SIZE))
    patch_indices = {window: joined.patch_indices[joined.slices[window]] for window in source.windows}
    candidates = runner.map(
        "Find the patches' neighbours",
        partial(_find_fragment_candidates, source, min_patch_size),
        [(window, joined.sizes[indices]) for window, indices in patch_indices.items()],
    )
    outcomes = _resolve_border_patches(
        joined, list(map(_renumber_candidates, candidates, patch_indices.values(), strict=True)), min_patch_size
    )
    jobs = [
        (window, joined.sizes[patch_indices[window]], outcomes[patch_indices[window]]) for window in missing_windows
    ]
    runner.map("Merge small patches", partial(_sieve_tile, source, target, min_patch_size), jobs)
    return target


def _label_tile(source: MapTiles, window: Window, fragment_sizes: np.ndarray) -> TilePatches:
    """Label a tile, and give each fragment the size of its entire patch."""
    patches = label_tile_patches(source.read("classes", window)[0])
    patches.sizes[patches.fragment_labels] = fragment_sizes
    return patches


def _label_border(source: MapTiles, window: Window) -> TileBorder:
    return label_tile_patches(source.read("classes", window)[0]).border


def _find_largest_neighbors(patches: TilePatches, min_patch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, by label, each small patch's largest neighbour in the tile (0 if none) and their edge's position."""
    labels, width = patches.labels.ravel(), patches.labels.shape[1]
    is_mapped, is_small = labels > 0, (patches.sizes < min_patch_size)[labels]
    ranks = np.zeros(len(patches.sizes), np.int64)
    for is_left, step in ((False, width), (True, 1)):
        is_edge = (labels[step:] != labels[:-step]) & (is_small[step:] | is_small[:-step])
        is_edge &= is_mapped[step:] & is_mapped[:-step]
        if is_left:
            is_edge[width - 1 :: width] = False
        pixels = np.flatnonzero(is_edge) + step
        reversed_positions = POSITION_MASK - compute_edge_positions(0, pixels, is_left, width)
        pair = labels[pixels], labels[pixels - step]
        for own, other in (pair, pair[::-1]):
            np.maximum.at(ranks, own, patches.sizes[other] << POSITION_BITS | reversed_positions)
    has_neighbor = (ranks > 0) & (patches.sizes < min_patch_size)
    positions = np.where(has_neighbor, POSITION_MASK - (ranks & POSITION_MASK), 0)
    pixels = positions // 2
    label_sums = labels[pixels] + labels[np.maximum(pixels - np.where(positions % 2, 1, width), 0)]
    return np.where(has_neighbor, label_sums - np.arange(len(ranks)), 0), positions


def _follow_references(outcomes: np.ndarray) -> np.ndarray:
    """Return the index at which each chain of `outcomes` ends, by pointer jumping.

    A chain that enters a cycle stops at one of its members, whose outcome is still a reference.
    """
    pointers = np.where(outcomes >= FIRST_REFERENCE, outcomes - FIRST_REFERENCE, np.arange(len(outcomes)))
    for _ in range(len(pointers).bit_length()):
        pointers, previous_pointers = pointers[pointers], pointers
        if np.array_equal(pointers, previous_pointers):
            break
    return pointers


def _resolve_tile(
    patches: TilePatches, neighbors: np.ndarray, min_patch_size: int, fragment_outcomes: np.ndarray
) -> np.ndarray:
    """Return the outcome of each label. A chain that reaches a fragment has its entry of `fragment_outcomes`."""
    # Label 0, which also stands for no neighbour, has the class MAP_NODATA and so the outcome UNCHANGED.
    outcomes, is_end = patches.classes.astype(np.int64), patches.sizes >= min_patch_size
    outcomes[patches.fragment_labels] = fragment_outcomes
    is_end[patches.fragment_labels] = is_end[0] = True
    ends = _follow_references(np.where(is_end, UNCHANGED, FIRST_REFERENCE + neighbors))
    return np.where(is_end[ends], outcomes[ends], UNCHANGED)


def _find_fragment_candidates(source: MapTiles, min_patch_size: int, job: tuple[Window, np.ndarray]) -> _Candidates:
    window, patches = job[0], _label_tile(source, *job)
    neighbors, positions = _find_largest_neighbors(patches, min_patch_size)
    outcomes = _resolve_tile(
        patches, neighbors, min_patch_size, FIRST_REFERENCE + np.arange(len(patches.fragment_labels))
    )
    indices = np.flatnonzero(neighbors[patches.fragment_labels])
    labels = patches.fragment_labels[indices]
    rows, cols = np.divmod(positions[labels] // 2, window.width)
    grid_positions = compute_edge_positions(
        window.row + rows, window.col + cols, positions[labels] % 2, source.grid.width
    )
    return _Candidates(indices, patches.sizes[neighbors[labels]], grid_positions, outcomes[neighbors[labels]])


def _renumber_candidates(candidates: _Candidates, patch_indices: np.ndarray) -> _Candidates:
    """Replace a tile's fragment indices by `patch_indices`."""
    outcomes = np.concatenate([np.arange(FIRST_REFERENCE), FIRST_REFERENCE + patch_indices])[candidates.outcomes]
    return candidates._replace(indices=patch_indices[candidates.indices], outcomes=outcomes)


def _resolve_border_patches(joined: JoinedFragments, candidates: list[_Candidates], min_patch_size: int) -> np.ndarray:
    """Return the outcome, which is no reference, of each patch of `joined`."""
    first, second, positions = joined.edges
    for own, other in ((first, second), (second, first)):
        is_small = joined.sizes[own] < min_patch_size
        others = other[is_small]
        candidates = [
            *candidates,
            _Candidates(own[is_small], joined.sizes[others], positions[is_small], FIRST_REFERENCE + others),
        ]
    indices, sizes, positions, candidate_outcomes = map(np.concatenate, zip(*candidates, strict=True))
    order = np.lexsort((positions, -sizes, indices))
    best = order[np.diff(indices[order], prepend=-1) != 0]
    outcomes = np.where(joined.sizes >= min_patch_size, joined.classes, UNCHANGED).astype(np.int64)
    outcomes[indices[best]] = candidate_outcomes[best]
    return np.minimum(outcomes[_follow_references(outcomes)], UNCHANGED)


def _sieve_tile(
    source: MapTiles, target: MapTiles, min_patch_size: int, job: tuple[Window, np.ndarray, np.ndarray]
) -> None:
    window, fragment_sizes, fragment_outcomes = job
    patches = _label_tile(source, window, fragment_sizes)
    neighbors, _ = _find_largest_neighbors(patches, min_patch_size)
    outcomes = _resolve_tile(patches, neighbors, min_patch_size, fragment_outcomes)
    classes = np.where(outcomes == UNCHANGED, patches.classes, outcomes).astype(np.uint8)
    target.save(window, source.replace_classes(window, classes[patches.labels][None]))
