"""Cloud detection in satellite image files that have no cloud mask.

Haze is blue minus half of red (the haze optimized transformation). It is similar over most clear land, vegetated or
bare, and rises under cloud, haze and snow.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from quadrat.features.band_lookup import find_bands
from quadrat.features.indices import MAX_REFLECTANCE
from quadrat.preflight.coverage import read_pixel_sample
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.layer import Layer

MIN_PIXEL_METRES = 2.5
"""Finer pixels are mostly from aircraft, which fly under the clouds and vary in exposure."""
MIN_CLOUD_HAZE, MIN_CLOUD_NIR = 0.08, 0.15
"""In reflectance. Water is hazy too, but dark in the near infrared."""
HAZE_MARGIN = 0.07
"""The threshold above the clearest date's haze, as a fraction of its near infrared, so that it is scale invariant."""
MIN_REPORTED_CLOUD_FRACTION = 0.2
"""Roofs and sand can give a smaller fraction."""


class _HazeSample(NamedTuple):
    haze: np.ndarray
    nir: np.ndarray
    bands: list[str]
    is_reflectance: bool


def estimate_cloud_fractions(layers: Mapping[str, Layer]) -> dict[str, float]:
    """Estimate for the layers with blue, red and near infrared. Those with equal bands form one time series."""
    samples = {name: sample for name, layer in layers.items() if (sample := _read_haze_sample(layer))}
    haze_thresholds = {
        name: np.percentile(sample.haze, 90) + HAZE_MARGIN * np.percentile(sample.nir, 90)
        for name, sample in samples.items()
    }
    fractions = {}
    for name, sample in samples.items():
        cloud = sample.haze > min(
            haze_thresholds[date]
            for date, other in samples.items()
            if (sample.bands, sample.is_reflectance) == (other.bands, other.is_reflectance)
        )
        if sample.is_reflectance:
            cloud |= (sample.haze > MIN_CLOUD_HAZE) & (sample.nir > MIN_CLOUD_NIR)
        fractions[name] = float(cloud.mean())
    return fractions


def _read_haze_sample(layer: Layer) -> _HazeSample | None:
    bands = [band for term in ("blue", "red", "nir") for band in find_bands(term, layer.bands, 0)]
    if len(bands) < 3 or min(compute_pixel_size_metres(layer.grid)) < MIN_PIXEL_METRES:
        return None
    values = read_pixel_sample(layer.select_bands(bands))
    blue, red, nir = values[:, np.isfinite(values).all(axis=0)]
    return (
        _HazeSample(blue - red / 2, nir, layer.band_names, bool(np.percentile(nir, 90) < MAX_REFLECTANCE))
        if nir.size
        else None
    )
