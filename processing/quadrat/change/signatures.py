"""Spectral signatures: a normal distribution for each class, in the levels of one imagery snapshot."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from quadrat.change.radiometry import AffineTransform, Floats, Mask, fit_whitening, sum_products

MIN_CLASS_PIXELS = 20
EXTRAPOLATION_VARIANCE_FACTOR = 4
MEMBERSHIP_P_VALUE = 1e-4
MAX_DISTANCE_RATIO = 0.5
"""A converted pixel is at most this fraction as far from another class as from its baseline class."""


class ClassSignatures(NamedTuple):
    means: dict[int, Floats]
    """By class index."""
    whitenings: dict[int, AffineTransform]
    pooled_whitening: AffineTransform

    def find_outliers(self, levels: np.ndarray) -> Mask:
        """Return which (band, pixel) `levels` belong to no class."""
        return np.all([_is_outlier(whitening, levels) for whitening in self.whitenings.values()], axis=0)

    def find_converted(self, levels: np.ndarray, classes: np.ndarray) -> Mask:
        """Return which pixels are outliers of their class in `classes`, and much nearer to another class."""
        whitened = self.pooled_whitening.transform(levels)
        baseline_distances, min_distances = np.zeros(len(classes)), np.full(len(classes), np.inf)
        for index, mean in self.means.items():
            differences = whitened - self.pooled_whitening.transform(mean[:, None])
            distances, members = sum_products(differences, differences), classes == index
            baseline_distances[members] = distances[members] * _is_outlier(self.whitenings[index], levels[:, members])
            min_distances = np.minimum(min_distances, distances)
        return min_distances < MAX_DISTANCE_RATIO**2 * baseline_distances


def fit_signatures(levels: Floats, classes: np.ndarray, unchanged: Mask, expected: Floats) -> ClassSignatures:
    """Fit each class to its `unchanged` pixels. A class with too few takes the median of its `expected` levels."""
    members = {index: levels[:, unchanged & (classes == index)] for index in np.unique(classes).tolist()}
    scatters = {
        index: np.cov(values, bias=True) * values.shape[1] if values.size else 0 for index, values in members.items()
    }
    pooled = np.atleast_2d(sum(scatters.values()) / unchanged.sum())
    means, weights = {}, {}
    for index, values in members.items():
        count = values.shape[1]
        if count >= MIN_CLASS_PIXELS:
            means[index] = values.mean(axis=1)
            covariance = (scatters[index] + MIN_CLASS_PIXELS * pooled) / (count + MIN_CLASS_PIXELS)
        else:
            means[index] = np.median(expected[:, classes == index], axis=1)
            covariance = EXTRAPOLATION_VARIANCE_FACTOR * pooled
        weights[index] = fit_whitening(covariance)
    whitenings = {index: AffineTransform(weights[index], -weights[index] @ mean) for index, mean in means.items()}
    return ClassSignatures(means, whitenings, AffineTransform(fit_whitening(pooled), np.zeros(len(levels))))


def _is_outlier(whitening: AffineTransform, levels: np.ndarray) -> Mask:
    whitened = whitening.transform(levels)
    return sum_products(whitened, whitened) > chdtri(len(levels), MEMBERSHIP_P_VALUE)
