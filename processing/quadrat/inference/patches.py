"""The 4-connected patches of a tiled map: labelled in each tile, and joined across the tiles' seams."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quadrat.raster.grid import Window
from quadrat.raster.tiles import MAP_NODATA

TOP, BOTTOM, LEFT, RIGHT = range(4)


class TileBorder(NamedTuple):
    """The fragments of a tile: the patches, or parts of patches, that touch its border."""

    classes: np.ndarray
    sizes: np.ndarray
    sides: tuple[np.ndarray, ...]
    """Top, bottom, left and right: each pixel's fragment index, or -1 for nodata."""


class TilePatches(NamedTuple):
    labels: np.ndarray
    """Each pixel's patch label, or 0 for nodata."""
    classes: np.ndarray
    """By label."""
    sizes: np.ndarray
    """By label, in pixels."""
    fragment_labels: np.ndarray
    """The label of each fragment of `border`."""
    border: TileBorder


class JoinedFragments(NamedTuple):
    """The fragments of all tiles, numbered consecutively."""

    slices: dict[Window, slice]
    """The fragment numbers of each tile."""
    patch_indices: np.ndarray
    """By fragment."""
    classes: np.ndarray
    """By patch."""
    sizes: np.ndarray
    """By patch."""
    edges: np.ndarray
    """Where different patches meet across a seam: both patch indices, and the `compute_edge_positions` value."""


def label_tile_patches(classes: np.ndarray) -> TilePatches:
    # All classes are labelled in one pass, on a doubled grid whose in-between cells join equal neighbours.
    joined = np.zeros((2 * classes.shape[0] - 1, 2 * classes.shape[1] - 1), bool)
    mapped = joined[::2, ::2] = classes != MAP_NODATA
    joined[::2, 1::2] = (classes[:, 1:] == classes[:, :-1]) & mapped[:, 1:]
    joined[1::2, ::2] = (classes[1:] == classes[:-1]) & mapped[1:]
    doubled_labels, count = ndimage.label(joined)
    labels = doubled_labels[::2, ::2].astype(np.intp)
    patch_classes, sizes = np.full(count + 1, MAP_NODATA, np.uint8), np.bincount(labels.ravel(), minlength=count + 1)
    patch_classes[labels] = classes
    sides = labels[0], labels[-1], labels[:, 0], labels[:, -1]
    fragment_labels = np.setdiff1d(np.concatenate(sides), [0])
    fragment_indices = np.full(count + 1, -1, np.int32)
    fragment_indices[fragment_labels] = np.arange(len(fragment_labels))
    border = TileBorder(
        patch_classes[fragment_labels], sizes[fragment_labels], tuple(fragment_indices[side] for side in sides)
    )
    return TilePatches(labels, patch_classes, sizes, fragment_labels, border)


def compute_edge_positions(
    rows: np.ndarray | int, cols: np.ndarray | int, is_left: np.ndarray | bool, width: int
) -> np.ndarray:
    """Return the scan order of pixels' top or left edges in a raster of `width`. A pixel's top edge comes first."""
    return 2 * (np.asarray(rows, np.int64) * width + cols) + is_left


def join_fragments(borders: Mapping[Window, TileBorder], tile_size: int, grid_width: int) -> JoinedFragments:
    stops = np.cumsum([len(border.classes) for border in borders.values()], dtype=np.int64).tolist()
    slices = dict(zip(borders, starmap(slice, pairwise([0, *stops])), strict=True))
    classes = np.concatenate([np.zeros(0, np.uint8), *(border.classes for border in borders.values())])
    sizes = np.concatenate([np.zeros(0, np.int64), *(border.sizes for border in borders.values())])
    contacts = np.concatenate(
        [np.zeros((3, 0), np.int64), *_iterate_seam_contacts(borders, slices, tile_size, grid_width)], axis=1
    )
    is_link = classes[contacts[0]] == classes[contacts[1]]
    graph = coo_array((np.ones(is_link.sum(), bool), tuple(contacts[:2, is_link])), shape=(len(classes), len(classes)))
    patch_count, patch_indices = connected_components(graph, directed=False)
    patch_classes = np.zeros(patch_count, np.uint8)
    patch_classes[patch_indices] = classes
    edges = contacts[:, ~is_link]
    edges[:2] = patch_indices[edges[:2]]
    patch_sizes = np.bincount(patch_indices, sizes, patch_count).astype(np.int64)
    return JoinedFragments(slices, patch_indices, patch_classes, patch_sizes, edges)


def _iterate_seam_contacts(
    borders: Mapping[Window, TileBorder], slices: Mapping[Window, slice], tile_size: int, grid_width: int
) -> Iterator[np.ndarray]:
    """Yield, for each seam, the two fragment numbers and the edge position where each run of a pair starts."""
    windows_by_corner = {window[:2]: window for window in borders}
    for window, border in borders.items():
        for corner, side, neighbor_side in (
            ((window.row - tile_size, window.col), TOP, BOTTOM),
            ((window.row, window.col - tile_size), LEFT, RIGHT),
        ):
            if neighbor := windows_by_corner.get(corner):
                pairs = np.array([border.sides[side], borders[neighbor].sides[neighbor_side]], np.int64)
                offsets = np.flatnonzero((pairs >= 0).all(axis=0) & np.diff(pairs, prepend=-1).any(axis=0))
                rows, cols = (window.row + offsets, window.col) if side == LEFT else (window.row, window.col + offsets)
                positions = compute_edge_positions(rows, cols, side == LEFT, grid_width)
                yield np.vstack([pairs[:, offsets] + [[slices[window].start], [slices[neighbor].start]], positions])
