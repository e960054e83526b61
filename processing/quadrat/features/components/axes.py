"""Fit the axes of MNF and PCA, and select the number of components."""

from functools import cache
from typing import Literal

import numpy as np
from threadpoolctl import ThreadpoolController

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_count, format_list
from quadrat.execution.runner import Runner
from quadrat.features.components.moments import compute_sample_moments, count_valid_sample_pixels
from quadrat.raster.layer import Layer
from quadrat.storage.store import Arrays

Method = Literal["mnf", "covariance", "correlation"]

STEP_NAME = "Fit components"
MIN_PIXELS = 3
# In standardised bands, an eigenvalue below this fraction of the largest is float32 rounding error.
NEGLIGIBLE_TOLERANCE = 1e-11
# Cached, because scanning the loaded libraries takes as long as a small fit.
_get_threadpool_controller = cache(ThreadpoolController)


def fit_axes(feature: str, source: Layer, method: Method, runner: Runner) -> Arrays:
    """Fit all axes by descending eigenvalue: `weights` (component, band) on non-constant `bands` minus `means`."""
    # BLAS rounding depends on the thread count.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        signal, noise = compute_sample_moments(STEP_NAME, source, runner, with_noise=method == "mnf")
        usable = source
        if signal.count < MIN_PIXELS:
            usable = _drop_empty_bands(feature, source, runner)
            signal, noise = compute_sample_moments(STEP_NAME, usable, runner, with_noise=method == "mnf")
        if (pixel_count := noise.count if method == "mnf" else signal.count) < MIN_PIXELS:
            neighbour_clause = ", as do their neighbours," if method == "mnf" else ""
            raise FeatureError(
                f"'{feature}' cannot be fitted: {format_count(pixel_count, 'pixel')} hold data in all of "
                f"{format_list(usable.band_names)}{neighbour_clause} and it needs {MIN_PIXELS}. "
                "Use a larger area, or remove inputs that do not overlap."
            )
        varying_bands = np.flatnonzero(signal.scatter.diagonal() > 0)
        if not len(varying_bands):
            raise FeatureError(f"'{feature}' has no components: {format_list(usable.band_names)} are constant.")
        submatrix = np.ix_(varying_bands, varying_bands)
        eigenvalues, weights = _solve_eigenproblem(signal.covariance[submatrix], noise.covariance[submatrix], method)
    if not len(eigenvalues):
        raise FeatureError(f"'{feature}' finds no noise in {format_list(usable.band_names)} to scale by. Use op: pca.")
    return {
        "method": np.array(method),
        "bands": np.array(usable.band_names)[varying_bands],
        "wavelengths": np.array([band.wavelength or np.nan for band in usable.bands])[varying_bands],
        "unused_bands": np.array(sorted(set(source.band_names) - {usable.bands[i].name for i in varying_bands}), str),
        "means": signal.mean[varying_bands],
        "weights": weights,
        "eigenvalues": eigenvalues,
        "pixels": np.array(signal.count),
    }


def count_components(eigenvalues: np.ndarray, rule: int | float | str) -> int:
    """Return how many of the descending `eigenvalues` `rule` retains, at least 1."""
    if isinstance(rule, int):
        return rule
    if isinstance(rule, float):
        return int(np.searchsorted(np.cumsum(eigenvalues), rule * eigenvalues.sum())) + 1
    if rule == "kaiser":
        # The mean is Kaiser's threshold of 1 for a correlation matrix, and generalises it to the other methods.
        return max(int(np.count_nonzero(eigenvalues > eigenvalues.mean())), 1)
    chord = np.linspace(eigenvalues[0], eigenvalues[-1], len(eigenvalues))
    return int(np.argmax(chord - eigenvalues)) + 1


def _drop_empty_bands(feature: str, source: Layer, runner: Runner) -> Layer:
    if not (valid_bands := np.flatnonzero(count_valid_sample_pixels(STEP_NAME, source, runner)).tolist()):
        raise FeatureError(
            f"'{feature}' finds no data in {format_list(source.band_names)}. Check the area and the nodata."
        )
    return source.select_bands(valid_bands)


def _solve_eigenproblem(covariance: np.ndarray, noise: np.ndarray, method: Method) -> tuple[np.ndarray, np.ndarray]:
    deviations = np.sqrt(covariance.diagonal())
    scale = np.outer(deviations, deviations)
    standard_eigenvalues, directions = _decompose_nonsingular((noise if method == "mnf" else covariance) / scale)
    if method == "mnf":
        whitening = directions / np.sqrt(standard_eigenvalues) / deviations[:, None]
        eigenvalues, rotation = _decompose_descending(whitening.T @ covariance @ whitening)
        weights = whitening @ rotation
        loadings = covariance @ weights
    elif method == "correlation":
        eigenvalues, weights, loadings = standard_eigenvalues, directions / deviations[:, None], directions
    else:
        eigenvalues, weights = (array[..., : len(standard_eigenvalues)] for array in _decompose_descending(covariance))
        loadings = weights
    return eigenvalues, (weights * _compute_signs(loadings)).T


def _decompose_descending(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    eigenvalues, axes = np.linalg.eigh(matrix)
    return np.maximum(eigenvalues[::-1], 0), axes[:, ::-1]


def _decompose_nonsingular(standardised: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    eigenvalues, axes = _decompose_descending(standardised)
    is_significant = eigenvalues > NEGLIGIBLE_TOLERANCE * eigenvalues[0]
    return eigenvalues[is_significant], axes[:, is_significant]


def _compute_signs(loadings: np.ndarray) -> np.ndarray:
    """Return the signs that make each largest loading positive. Near ties go to the first band, despite rounding."""
    magnitudes = np.abs(loadings)
    leading = np.argmax(magnitudes >= magnitudes.max(axis=0) * (1 - 1e-6), axis=0)
    return np.where(loadings[leading, np.arange(loadings.shape[1])] < 0, -1.0, 1.0)
