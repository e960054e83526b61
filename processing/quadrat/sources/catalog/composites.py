"""Reductions over the days of a (day, row, column) stack. NaN marks a missing observation."""

from collections.abc import Iterable

import numpy as np

from quadrat.raster.layer import Pixels


def parse_percentile(method: str) -> float | None:
    """Return the percentile of the composite `method`, or None if it is not a percentile."""
    return 50.0 if method == "median" else float(method[1:]) if method[1:].isdigit() else None


def count_observations(stack: Pixels) -> Pixels:
    """Count each pixel's observations. The count is NaN, like the composite, where there are none."""
    counts = sum((~np.isnan(values) for values in stack), np.zeros_like(stack[0]))
    return np.where(counts > 0, counts, np.float32("nan"))


def find_greenest_day(reds_and_nirs: Iterable[tuple[Pixels, Pixels]], shape: tuple[int, int]) -> np.ndarray:
    """Return each pixel's index of the day with the highest NDVI (the first if tied), or -1 if it has none."""
    day_indices, highest = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
    for day, (red, nir) in enumerate(reds_and_nirs):
        # Slightly negative reflectances would let a dark pixel's NDVI exceed any leaf's.
        red, nir = np.maximum(red, np.float32(1e-4)), np.maximum(nir, np.float32(1e-4))
        ndvi = (nir - red) / (nir + red)
        greener = ndvi > highest
        day_indices[greener], highest[greener] = day, ndvi[greener]
    return day_indices
