"""The colour ramps of a regression's maps."""

import numpy as np

from quadrat.runs.map_documents import ValueStatistics

VALUE_COLORMAP, WIDTH_COLORMAP = "viridis", "magma_r"


def get_ramp_range(statistics: ValueStatistics | None) -> tuple[float, float]:
    """Return the values at the two ends of the ramp, which always differ."""
    percentiles = statistics["percentiles"] if statistics else {"2": 0, "98": 1, "0": 0, "100": 1}
    ranges = (percentiles["2"], percentiles["98"]), (percentiles["0"], percentiles["100"])
    return next(((low, high) for low, high in ranges if high > low), (percentiles["0"], percentiles["0"] + 1))


def sample_colors(count: int, colormap: str = VALUE_COLORMAP) -> list[str]:
    """Return `count` evenly spaced colours, from the low end."""
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    return [to_hex(color) for color in colormaps[colormap](np.linspace(0, 1, count))]
