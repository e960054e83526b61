"""The image that the model sees: three bands, stretched from 0 to 1, without gaps."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_count, format_list
from quadrat.execution.runner import Runner
from quadrat.features.band_lookup import find_bands
from quadrat.features.block_sample import compute_sorted_percentile, sample_values
from quadrat.features.context import FeatureContext
from quadrat.features.stack import stack_layers
from quadrat.raster.layer import Layer, Pixels
from quadrat.recipe.embedding import EmbeddingSettings
from quadrat.recipe.spectral import WAVELENGTH_TOLERANCE
from quadrat.storage.store import Arrays

STRETCH_PERCENTILES = (1, 99)


def select_image_bands(settings: EmbeddingSettings, context: FeatureContext) -> Layer:
    """Return one layer's red, green and blue bands, or else all input bands in order if there are three or one."""
    layers = context.get_layers(settings.of)
    if len(layers) == 1:
        matches = [find_bands(color, layers[0].bands, WAVELENGTH_TOLERANCE) for color in ("red", "green", "blue")]
        if all(matches):
            layers = [layers[0].select_bands([indices[0] for indices in matches])]
    image = stack_layers(context.name, layers)
    if len(image.bands) not in (1, 3):
        example = ", ".join((image.band_names * 2)[:3])
        raise FeatureError(
            f"'{context.name}' needs red, green and blue, but reads {format_count(len(image.bands), 'band')}: "
            f"{format_list(image.band_names)}. Name the source's `bands`, or list the three to show as red, green "
            f"and blue{f', such as of: [{example}]' * (len(image.bands) > 3)}."
        )
    if image.chip_grids:
        raise FeatureError(f"'{context.name}' reads another embedding. Set `of` to imagery.")
    return image


def fit_stretch(image: Layer, runner: Runner) -> Arrays:
    """Return the `ranges` that map to 0 and 1, shaped (band, 2)."""
    ranges = []
    for name, values in zip(image.band_names, sample_values("Fit the stretch", image, runner), strict=True):
        if not len(values):
            raise FeatureError(f"{name} has no data in the mapped area, so op: embedding cannot stretch it.")
        low, high = (compute_sorted_percentile(values, percent) for percent in STRETCH_PERCENTILES)
        ranges.append((low, high if high > low else low + (values[-1].item() - low or 1.0)))
    return {"ranges": np.array(ranges)}


def prepare_chip(pixels: Pixels, ranges: NDArray[np.float64]) -> Pixels | None:
    """Return `pixels` as RGB from 0 to 1 with the gaps filled, or None if no pixel has all bands."""
    missing_mask = ~np.isfinite(pixels).all(axis=0)
    if missing_mask.all():
        return None
    if missing_mask.any():
        pixels = pixels[:, *_find_mirror_pixels(missing_mask)]
    low, high = ranges.T[..., None, None]
    return np.broadcast_to(((pixels - low) / (high - low)).clip(0, 1), (3, *missing_mask.shape)).astype(np.float32)


def _find_mirror_pixels(missing_mask: NDArray[np.bool_]) -> NDArray[np.integer]:
    """Return each pixel's reflection in its nearest valid pixel, or that pixel if the reflection is missing too.

    A constant fill would be an edge, to which the model responds throughout the chip.
    """
    nearest = distance_transform_edt(missing_mask, return_distances=False, return_indices=True)
    mirrored = (2 * nearest - np.indices(missing_mask.shape)).clip(0, len(missing_mask) - 1)
    return np.where(missing_mask[*mirrored], nearest, mirrored)
