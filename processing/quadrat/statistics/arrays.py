"""Array types and arithmetic in which NaN means undefined."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def divide_or_nan(numerator: NDArray[np.number], denominator: NDArray[np.number]) -> Floats:
    """Divide, with NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
