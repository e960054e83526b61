"""Cloud and cloud shadow in one image of a pair, among the pixels that differ between the two.

Cloud is white, and is an outlier of every mapped class. Bright surfaces that both images show are unchanged, and the
growth of a bright class matches its signature, so neither is masked.
"""

from collections.abc import Mapping
from enum import IntFlag
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quadrat.change.radiometry import AffineTransform, Floats, Mask, sum_products
from quadrat.change.series_summary import SUMMARY_REGION
from quadrat.change.signatures import ClassSignatures
from quadrat.change.snapshot import MAX_LEVEL, BandScale, build_decoder
from quadrat.recipe.band_reference import BandReference

HAZE_MARGIN = 0.12
DARK_CHANNEL_MARGIN = 0.35
"""Both are rises over the median of unchanged pixels, as fractions of the brightest band of the brightest class."""
CLOUD_BRIGHTNESS = 1.3
"""Of opaque cloud, in the same unit."""
MIN_THIN_CLOUD_COSINE = 0.97
MIN_FRINGE_COSINE = 0.9
"""Both are between a pixel's change of spectrum and the direction to opaque cloud."""
SHADOW_TRANSMISSION_RANGE = 0.15, 0.8
"""In the pixel's brightest band. Open water is darker."""
MIN_SHADOW_COSINE = 0.98
SHADOW_TOLERANCE = 0.03
"""How much brighter a band may be in shadow, in the unit of the margins."""
MIN_CLOUD_METERS = 50
MAX_EDGE_METERS = 200
MAX_SHADOW_METERS = 3000
MAX_RADIUS_PIXELS = 32
FRINGE_PIXELS = 1
CLOSING_RADIUS = 1


class CloudFlag(IntFlag):
    OUTLIER = 1
    CLOUD = 2
    THIN_CLOUD = 4
    SHADOW = 8
    BRIGHTENED = 16
    DIMMED = 32


class OpticalBands(NamedTuple):
    """The bands of one source."""

    indices: list[int]
    blue_and_red: list[int]
    """Indices into `indices`. Empty unless both are present."""

    def compute_whiteness(self, values: Floats) -> Floats:
        """Return the haze optimised transformation (blue - red / 2) of the source's `values`, or their dark channel."""
        if not self.blue_and_red:
            return values.min(axis=0)
        blue, red = values[self.blue_and_red]
        return blue - red / 2


class _SourceTest(NamedTuple):
    bands: OpticalBands
    max_whiteness: float
    brightness: float


class CloudModel(NamedTuple):
    decoder: AffineTransform
    signatures: ClassSignatures
    tests: list[_SourceTest]

    def flag_pixels(self, levels: np.ndarray, expected_levels: Floats) -> NDArray[np.uint8]:
        """Return the `CloudFlag` bits of changed (band, pixel) `levels`, given those that the other image predicts."""
        outliers = self.signatures.find_outliers(levels)
        all_values, all_expected = self.decoder.transform(levels), self.decoder.transform(expected_levels)
        flags = outliers * np.uint8(CloudFlag.OUTLIER)
        for bands, max_whiteness, brightness in self.tests:
            values, expected = all_values[bands.indices], all_expected[bands.indices]
            rise, to_cloud = values - expected, CLOUD_BRIGHTNESS * brightness - expected
            is_brighter, is_white = (rise > 0).all(axis=0), bands.compute_whiteness(values) > max_whiteness
            # A cloud on under 1% of the area exceeds the range of the levels, which hides its whiteness.
            is_saturated = (levels[bands.indices][bands.blue_and_red or slice(None)] == MAX_LEVEL).all(axis=0)
            is_cloud = (is_brighter & (is_white | is_saturated)) | (is_white & bool(bands.blue_and_red))
            cosines = _compute_cosines(rise, to_cloud)
            is_dimmed = _is_dimmed(values, expected, brightness)
            is_shadow = is_dimmed.copy()
            # A shadow over changed cover keeps the spectral shape of its new class.
            for mean in self.signatures.means.values():
                spectrum = np.broadcast_to(self.decoder.transform(mean[:, None])[bands.indices], values.shape)
                has_same_shape = _compute_cosines(values, spectrum) > MIN_SHADOW_COSINE
                is_shadow |= has_same_shape & _is_dimmed(values, spectrum, brightness)
            for flag, mask in (
                (CloudFlag.CLOUD, outliers & is_cloud),
                (CloudFlag.THIN_CLOUD, outliers & (cosines > MIN_THIN_CLOUD_COSINE)),
                (CloudFlag.BRIGHTENED, cosines > MIN_FRINGE_COSINE),
                (CloudFlag.SHADOW, outliers & is_shadow),
                (CloudFlag.DIMMED, is_dimmed),
            ):
                flags[mask] |= flag.value
        return flags


def _compute_cosines(first: Floats, second: Floats) -> Floats:
    norms = np.sqrt(sum_products(first, first) * sum_products(second, second))
    return sum_products(first, second) / np.maximum(norms, 1e-30)


def _is_dimmed(values: Floats, expected: Floats, brightness: float) -> Mask:
    peak = expected.argmax(axis=0)[None]
    observed_peak, expected_peak = (np.take_along_axis(array, peak, 0)[0] for array in (values, expected))
    low, high = np.outer(SHADOW_TRANSMISSION_RANGE, expected_peak)
    is_darker = (values - expected < SHADOW_TOLERANCE * brightness).all(axis=0)
    return is_darker & (low < observed_peak) & (observed_peak < high)


def find_optical_bands(scales: Mapping[str, BandScale]) -> list[OpticalBands]:
    """Return the sources with three bands or more, or with red and another. One band may be a height or an index."""
    indices_by_source: dict[str, list[int]] = {}
    for index, name in enumerate(scales):
        indices_by_source.setdefault(BandReference.parse(name).layer, []).append(index)
    all_regions, sources = [scale.region for scale in scales.values()], []
    for indices in indices_by_source.values():
        regions = [all_regions[index] for index in indices]
        if len(indices) + ("red" in regions) >= 3 and SUMMARY_REGION not in regions:
            blue_and_red = [regions.index(region) for region in ("blue", "red") if region in regions]
            sources.append(OpticalBands(indices, blue_and_red if len(blue_and_red) == 2 else []))
    return sources


def fit_cloud_model(
    scales: Mapping[str, BandScale], signatures: ClassSignatures, unchanged_levels: Floats
) -> CloudModel:
    decoder, tests = build_decoder(scales), []
    unchanged = decoder.transform(unchanged_levels)
    class_means = decoder.transform(np.transpose(list(signatures.means.values())))
    for bands in find_optical_bands(scales):
        brightness = class_means[bands.indices].max()
        margin = brightness * (HAZE_MARGIN if bands.blue_and_red else DARK_CHANNEL_MARGIN)
        median_whiteness = np.median(bands.compute_whiteness(unchanged[bands.indices]))
        tests.append(_SourceTest(bands, median_whiteness + margin, brightness))
    return CloudModel(decoder, signatures, tests)


class CloudGeometry(NamedTuple):
    """The spatial rules, in pixels."""

    core_radius: int
    edge_radius: int

    @classmethod
    def from_pixel_size(cls, meters: float) -> CloudGeometry:
        radii = int(MIN_CLOUD_METERS / 2 / meters), max(2, round(MAX_EDGE_METERS / meters))
        return cls(*(min(radius, MAX_RADIUS_PIXELS) for radius in radii))

    @property
    def halo(self) -> int:
        return 2 * self.core_radius + self.edge_radius + FRINGE_PIXELS + 2 * CLOSING_RADIUS

    def find_cores(self, flags: NDArray[np.uint8]) -> Mask:
        """Return the cloud that is at least MIN_CLOUD_METERS wide, which excludes most new roofs and vehicles."""
        width = 2 * self.core_radius + 1
        return ndimage.maximum_filter(ndimage.minimum_filter(_has_flag(flags, CloudFlag.CLOUD), width), width)

    def find_obscured(self, flags: NDArray[np.uint8], near_cloud: Mask) -> Mask:
        """Return cloud and shadow with their edges. The result is valid `halo` pixels inside `flags`."""
        seeds = self.find_cores(flags) | (_has_flag(flags, CloudFlag.CLOUD | CloudFlag.THIN_CLOUD) & near_cloud)
        cloud = ndimage.binary_dilation(seeds, iterations=self.edge_radius, mask=_has_flag(flags, CloudFlag.OUTLIER))
        shadow = _has_flag(flags, CloudFlag.SHADOW) & near_cloud
        # At its edge, a cloud or a shadow can make a pixel match another class.
        cloud = ndimage.binary_dilation(cloud, iterations=FRINGE_PIXELS, mask=_has_flag(flags, CloudFlag.BRIGHTENED))
        shadow = ndimage.binary_dilation(shadow, iterations=FRINGE_PIXELS, mask=_has_flag(flags, CloudFlag.DIMMED))
        # Closing fills the seam where thin cloud lies over shadow.
        width = 2 * CLOSING_RADIUS + 1
        return ndimage.minimum_filter(ndimage.maximum_filter(cloud | shadow, width), width)


def _has_flag(flags: NDArray[np.uint8], flag: CloudFlag) -> Mask:
    return flags & flag.value != 0
