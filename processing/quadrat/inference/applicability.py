"""The area of applicability (Meyer and Pebesma 2021, doi:10.1111/2041-210X.13650).

A pixel's dissimilarity index is its distance to the nearest training row, over standardised and weighted bands. The
models apply where that is at most the largest inlier distance between a training row and the rows of other polygons.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from quadrat.execution.keys import compute_digest
from quadrat.inference.radius_search import RadiusIndex, build_radius_index

MAX_ROWS = 2000
MAX_BANDS = 64


@dataclass(frozen=True, eq=False)
class ApplicabilityModel:
    bands: NDArray[np.int64]
    """The indices of the columns used, by decreasing weight."""
    centre: NDArray[np.float32]
    scale: NDArray[np.float32]
    training: NDArray[np.float32]
    """Shaped (band, row), standardised and weighted, with the rows sorted by class."""
    limit: float
    """The largest inlier distance."""
    mean_distance: float
    """Between training rows. A distance divided by this is the dissimilarity index."""

    @property
    def key(self) -> str:
        return compute_digest(*(getattr(self, field.name) for field in fields(self)))

    @property
    def threshold(self) -> float:
        return self.limit / self.mean_distance if self.mean_distance else 0.0

    def compute_mask(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return 1 for each row of (column, row) `values` that is inside the area of applicability."""
        return self._index.find_matches(values, self.bands, self.centre, self.scale)

    @cached_property
    def _index(self) -> RadiusIndex:
        return build_radius_index(self.training, np.float32(self.limit**2 * (1 + 1e-5)))


def fit_applicability(
    values: NDArray[np.float32], labels: np.ndarray, groups: np.ndarray, seed: int
) -> ApplicabilityModel:
    """Weight each band by its between-class fraction of variance, which is independent of the classifier."""
    row_indices = np.sort(np.random.default_rng(seed).permutation(len(labels))[:MAX_ROWS])
    row_indices = row_indices[np.argsort(labels[row_indices], kind="stable")]
    finite_values = np.ma.masked_invalid(values[:, row_indices].astype(np.float64))
    labels, groups = labels[row_indices], groups[row_indices]
    centre, std = finite_values.mean(axis=1).filled(0), finite_values.std(axis=1).filled(0)
    std[std == 0] = np.inf
    standardized = ((finite_values - centre[:, None]) / std[:, None]).filled(0)
    members = labels[:, None] == np.unique(labels)
    weight = (standardized @ members) ** 2 @ (1 / members.sum(axis=0)) / len(labels)
    bands = np.argsort(-weight, kind="stable")[:MAX_BANDS]
    training = standardized[bands] * weight[bands, None]

    distances = cdist(training.T, training.T)
    nearest = np.where(groups[:, None] == groups, np.inf, distances).min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    lower, upper, max_distance = np.quantile(nearest, [0.25, 0.75, 1]) if len(nearest) else (0, 0, 0)
    return ApplicabilityModel(
        bands=bands,
        centre=centre[bands].astype(np.float32),
        scale=(weight / std)[bands].astype(np.float32),
        training=np.ascontiguousarray(training, np.float32),
        limit=float(min(upper + 1.5 * (upper - lower), max_distance)),
        mean_distance=float(distances.sum() / max(len(row_indices) * (len(row_indices) - 1), 1)),
    )
