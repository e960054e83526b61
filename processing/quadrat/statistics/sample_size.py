"""Required and effective sample sizes."""

import numpy as np
from scipy import special


def compute_foody_sample_size(accuracy: float, margin: float) -> int:
    """Return Foody's z² P (1 - P) / h²: the units that measure `accuracy` to within `margin` at 95% confidence."""
    return max(1, round(special.ndtri(0.975) ** 2 * accuracy * (1 - accuracy) / margin**2))


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size: the number of equal weights that give the same variance as `weights`."""
    return float(weights.sum() ** 2 / (weights**2).sum())
