"""The terrain model: ground point selection, and interpolation of elevations."""

from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from quadrat.features.lidar.frame import TICKS_PER_METRE, Points, compute_bin_indices
from quadrat.features.lidar.triangulation import Triangulation

GROUND_SEARCH_RADIUS = 40
"""The maximum distance in metres at which a ground point affects an elevation."""
NEIGHBOUR_COUNT = 6
SEED_BIN_METRES = 5
SEED_RINGS = 2
SEED_RADIUS = SEED_BIN_METRES * (SEED_RINGS + 1)


class TerrainInterpolator:
    """Linear in triangles of ground points. Distance-weighted outside them and in gaps over `GROUND_SEARCH_RADIUS`."""

    def __init__(self, ground: Points) -> None:
        self._triangles = (
            Triangulation(ground["x"], ground["y"], ground["z"], GROUND_SEARCH_RADIUS * TICKS_PER_METRE)
            if len(ground["z"])
            else None
        )

    def interpolate_elevation(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the elevations, or NaN where no ground point is within `GROUND_SEARCH_RADIUS`."""
        if self._triangles is None:
            return np.full(len(x), np.nan)
        z = self._triangles.interpolate(x, y)
        if len(gaps := np.flatnonzero(np.isnan(z))):
            z[gaps] = self._interpolate_by_distance(np.column_stack([x[gaps], y[gaps]]))
        return z

    @cached_property
    def _search_index(self) -> tuple[KDTree, np.ndarray]:
        assert self._triangles is not None
        coordinates, z = self._triangles.get_vertices()
        return KDTree(coordinates, leafsize=64, balanced_tree=False, compact_nodes=False), np.append(z, 0)

    def _interpolate_by_distance(self, coordinates: np.ndarray) -> np.ndarray:
        """Use Franke and Little's weights, which reach 0 at the next neighbour, so the surface has no steps or ties."""
        tree, z = self._search_index
        distance, nearest = tree.query(
            coordinates, NEIGHBOUR_COUNT + 1, distance_upper_bound=GROUND_SEARCH_RADIUS * TICKS_PER_METRE
        )
        distance = np.minimum(distance, GROUND_SEARCH_RADIUS * TICKS_PER_METRE)
        weights = (1 / distance - 1 / distance[:, -1:]) ** 2
        # Sorting makes the sum independent of the order of equidistant neighbours.
        with np.errstate(invalid="ignore"):
            return np.sort(weights * z[nearest]).sum(axis=1) / weights.sum(axis=1)


def select_lowest_returns(points: Points) -> np.ndarray:
    """Estimate the ground mask: the lowest point of each bin, unless it is over 45° above that of a nearby bin."""
    if not len(points["z"]):
        return np.zeros(0, bool)
    bin_indices, shape = compute_bin_indices(points["x"], points["y"], SEED_BIN_METRES * TICKS_PER_METRE)
    bin_minima = np.full(shape, np.inf)
    np.minimum.at(bin_minima.ravel(), bin_indices, points["z"])
    steps = np.arange(-SEED_RINGS, SEED_RINGS + 1) * SEED_BIN_METRES
    max_ground_z = ndimage.grey_erosion(
        bin_minima, structure=-np.hypot(steps, steps[:, None]), mode="constant", cval=np.inf
    )
    return points["z"] <= max_ground_z.ravel()[bin_indices]
