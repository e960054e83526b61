"""MNF by Spectral Python, with the noise estimate that Quadrat documents."""

import numpy as np
import spectral


def compute_reference_mnf(cube, components):
    """Return the eigenvalues, and the components with shape (component, row, column)."""
    image = np.moveaxis(cube, 0, -1).astype(float)
    differences = image[1:, :-1] - (image[1:, 1:] + image[:-1, :-1]) / 2
    fit = spectral.mnf(spectral.calc_stats(image), spectral.calc_stats(differences / np.sqrt(1.5)))
    return fit.napc.eigenvalues.real, np.moveaxis(fit.reduce(image, num=components).real, -1, 0)


def compute_max_difference(actual, expected):
    """Return the maximum difference in standard deviations of each component, ignoring its arbitrary sign."""
    actual, expected = (np.reshape(np.asarray(part), (len(part), -1)) for part in (actual, expected))
    signs = np.sign((actual * expected).sum(axis=1, keepdims=True))
    return (abs(actual - signs * expected) / expected.std(axis=1, keepdims=True)).max()
