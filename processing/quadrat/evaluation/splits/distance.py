"""Spatial clustering and buffering of rows, by Chebyshev distance in pixels, since windows are square."""

import math

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from quadrat.evaluation.splits.plan import RowIndices
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.sampling.table import SampleIndex

PixelCoordinates = NDArray[np.int64]
"""(row, column) on the grid, shaped (n, 2)."""

MIN_RETAINED_FRACTION = 0.2
"""The fraction of a class's training rows that is retained even inside the buffer."""


def compute_plot_centres(rows: SampleIndex) -> PixelCoordinates:
    x, y = shapely.get_coordinates(shapely.point_on_surface(rows.plots.geometry.values)).T
    column, row = ~rows.grid.transform * (x, y)
    return np.floor(np.column_stack([row, column])).astype(np.int64)


def get_row_coordinates(rows: SampleIndex) -> PixelCoordinates:
    return compute_plot_centres(rows)[rows.plot] if rows.pixel is None else rows.pixel


def compute_buffer_pixels(rows: SampleIndex, support_radius: int, buffer: float = 0) -> int:
    """Return the largest distance at which the windows of two rows overlap, or `buffer` metres if that is larger."""
    buffer_pixels = max(2 * support_radius, math.ceil(buffer / min(compute_pixel_size_metres(rows.grid))))
    if rows.objects is not None and not rows.is_zonal:
        # One pixel represents each segment, so add a width, with the same cap as for polygons.
        return 2 * buffer_pixels
    if not rows.is_zonal or not buffer_pixels:
        return buffer_pixels
    # Distances are between centres, so add the polygon width, capped since neighbours barely affect a wide polygon.
    areas = shapely.area(rows.plots.geometry.values) / abs(rows.grid.transform.determinant)
    return buffer_pixels + min(buffer_pixels, math.ceil(np.sqrt(np.median(areas))))


def merge_groupings(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the finest grouping that joins the rows with an equal index in `first` or in `second`."""
    offset = int(first.max()) + 1
    return _label_components(first, second + offset, offset + int(second.max()) + 1)[first]


def cluster_by_distance(coordinates: PixelCoordinates, buffer_pixels: int) -> NDArray[np.intp]:
    """Return cluster indices that are equal for rows within `buffer_pixels`, without enumerating the pairs."""
    cells = (coordinates - coordinates.min(axis=0)) // (buffer_pixels + 1)
    width = int(cells[:, 1].max()) + 2
    occupied, cell = np.unique(cells[:, 0] * width + cells[:, 1], return_inverse=True)
    if not buffer_pixels:
        return cell
    # A cell's rows are all close. A third coordinate separates cells, so one query searches one neighbouring cell.
    tree = _build_tree(np.column_stack([coordinates, cell * (buffer_pixels + 1)]))
    links = []
    for step in (1, width - 1, width, width + 1):
        neighbour = np.searchsorted(occupied, occupied + step).clip(max=len(occupied) - 1)
        query_rows = np.flatnonzero((occupied[neighbour] == occupied + step)[cell])
        near = query_rows[
            _query_within(
                tree,
                np.column_stack([coordinates[query_rows], neighbour[cell[query_rows]] * (buffer_pixels + 1)]),
                buffer_pixels,
            )
        ]
        links.append([cell[near], neighbour[cell[near]]])
    first, second = np.hstack(links)
    return _label_components(first, second, len(occupied))[cell]


def apply_spatial_buffer(
    coordinates: PixelCoordinates, rows: SampleIndex, train: RowIndices, test: RowIndices, buffer_pixels: int
) -> tuple[RowIndices, NDArray[np.intp]]:
    """Return the rows of `train` beyond `buffer_pixels` from `test` and outside its coarse pixels.

    Also return the classes that retain closer rows, to reach `MIN_RETAINED_FRACTION`. A row in an object of `test` is
    never retained.
    """
    if rows.objects is not None:
        train = train[~np.isin(rows.objects[train], rows.objects[test])]
    tree = _build_tree(coordinates[test])
    # A regression needs enough training rows in total, not in each stratum.
    label = rows.target.strata * rows.target.task.is_categorical
    retained_mask = ~_query_within(tree, coordinates[train], buffer_pixels)
    for pixel_index in rows.coarse_pixels:
        retained_mask &= ~np.isin(pixel_index[train], pixel_index[test])
    min_counts = np.ceil(MIN_RETAINED_FRACTION * np.bincount(label[train])).astype(int)
    violating_classes = np.flatnonzero(np.bincount(label[train][retained_mask], minlength=len(min_counts)) < min_counts)
    for index in violating_classes:
        members = np.flatnonzero(label[train] == index)
        distance = tree.query(coordinates[train[members]], p=np.inf)[0]
        retained_mask[members[np.lexsort((-distance, ~retained_mask[members]))[: min_counts[index]]]] = True
    if len(violating_classes) and not rows.target.task.is_categorical:
        violating_classes = np.arange(len(rows.classes))
    return train[retained_mask], violating_classes


def find_within_distance(targets: PixelCoordinates, points: PixelCoordinates, buffer_pixels: int) -> NDArray[np.bool_]:
    """Return a mask of the `points` that lie within `buffer_pixels` of one of `targets`."""
    return _query_within(_build_tree(targets), points, buffer_pixels)


def _build_tree(points: PixelCoordinates) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def _query_within(tree: KDTree, points: PixelCoordinates, buffer_pixels: int) -> NDArray[np.bool_]:
    return np.isfinite(tree.query(points, p=np.inf, distance_upper_bound=buffer_pixels + 0.5)[0])


def _label_components(first: NDArray[np.intp], second: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)
