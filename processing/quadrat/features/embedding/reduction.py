"""Principal axes of the tokens, and the effect of a token's position in its chip."""

from collections.abc import Sequence
from itertools import batched, compress

import numpy as np
import shapely
from scipy.fft import dctn, idctn

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Runner
from quadrat.features.context import FeatureContext
from quadrat.features.embedding.tokens import ChipTokens
from quadrat.raster.chips import ChipGrid, compute_bounding_boxes
from quadrat.raster.grid import Window, to_pixels
from quadrat.raster.layer import TILE_SIZES, Layer
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Arrays

SAMPLE_CHIP_COUNT = 64


def list_sample_candidates(image: Layer, chip_grid: ChipGrid, context: FeatureContext) -> list[Window]:
    """Return the chips at the plots, which experiments embed anyway, or all chips if `image` has no plot.

    They are shuffled by a hash of their position, so that adding a plot seldom changes the first ones.
    """
    chips = []
    if (plots := context.get_plot_geometries()) is not None:
        points = to_pixels(shapely.point_on_surface(plots.to_crs(image.grid.crs.proj).to_numpy()), image.grid)
        points = points[shapely.intersects(points, Window.from_grid(image.grid).box)]
        chips = list(filter(image.has_data, chip_grid.list_chips(compute_bounding_boxes(shapely.bounds(points)))))
    if not chips:
        tiles = image.list_tiles(TILE_SIZES[0])
        chips = list(filter(image.has_data, {chip for tile in tiles for chip in chip_grid.list_window_chips(tile)}))
    return sorted(chips, key=compute_digest)


def embed_sample(tokens: ChipTokens, candidates: Sequence[Window], runner: Runner) -> list[Window]:
    """Cache and return the first `SAMPLE_CHIP_COUNT` of `candidates` that have data."""
    sample: list[Window] = []
    for chips in batched(candidates, SAMPLE_CHIP_COUNT, strict=False):
        sample += compress(chips, runner.map("Embed a sample of chips", tokens.save_tokens, chips))
        if len(sample) >= SAMPLE_CHIP_COUNT:
            break
    if not sample:
        raise FeatureError(f"op: embedding found no plot with data in all of {format_list(tokens.image.band_names)}.")
    return sample[:SAMPLE_CHIP_COUNT]


def fit_reduction(tokens: ChipTokens, sample: Sequence[Window], component_count: int) -> Arrays:
    """Return `axes`, shaped (channel, component), and the `offsets` (row, column, component) to subtract after them."""
    values = np.array(list(map_ordered(tokens.get_or_compute_tokens, sample)), np.float32)
    position_means = _estimate_position_means(values)
    residuals = (values - position_means).reshape(-1, values.shape[-1]).astype(np.float64)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    variances, axes = variances[::-1], axes[:, ::-1][:, :component_count]
    # An eigenvector's sign is arbitrary, so make its largest weight positive.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return {
        "axes": axes,
        "offsets": position_means @ axes,
        "variance_share": np.array(variances[:component_count].sum() / (variances.sum() or 1)),
    }


def _estimate_position_means(values: np.ndarray) -> np.ndarray:
    """Return the expected token at each position of a chip, from `values` shaped (chip, row, column, channel).

    Tokens encode their position, which would draw the chips' grid on the map. The plain mean of few chips would draw
    their content there instead, so each spatial frequency is shrunk by its sampling variance (a Wiener filter).
    """
    spectra = dctn(values, axes=(1, 2), norm="ortho")
    mean = spectra.mean(axis=0)
    power, noise_power = np.square(mean).sum(axis=-1), spectra.var(axis=0).sum(axis=-1) / max(len(values) - 1, 1)
    gain = np.clip(1 - noise_power / np.maximum(power, np.finfo(np.float32).eps), 0, 1) * (len(values) > 1)
    gain[0, 0] = 1
    return idctn(mean * gain[..., None], axes=(0, 1), norm="ortho")
