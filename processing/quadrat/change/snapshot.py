"""The imagery snapshot: a few bands quantised to one byte, stored for a later run's change detection."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from quadrat.change.radiometry import AffineTransform
from quadrat.change.series_summary import SUMMARY_REGION
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.features.band_lookup import find_bands
from quadrat.features.block_sample import compute_sorted_percentile, sample_values
from quadrat.inference.rasters import OutputRaster, describe_output_layer
from quadrat.raster.grid import Window, list_tiles
from quadrat.raster.layer import Band, Layer, read_together
from quadrat.raster.tiles import MAP_NODATA, MapTiles, OutputLayers
from quadrat.recipe.band_reference import BandReference
from quadrat.runs import layout

TILE_SIZE = 512
MAX_SINGLE_SOURCE_BANDS = 6
MAX_BANDS_PER_SOURCE = 4
SAMPLE_PIXEL_COUNT = 2**18
# The margin beyond the 1st and 99th percentiles, as a fraction of their range, so that rare cover does not saturate.
RANGE_MARGIN_FRACTION = 0.25
MAX_LEVEL = MAP_NODATA - 1


class BandScale(NamedTuple):
    """A level represents `offset + step * level` in the source's units."""

    offset: float
    step: float
    region: str | None
    """`blue` or `red` for those bands, which the cloud test needs, or SUMMARY_REGION."""


class ImagerySnapshot(NamedTuple):
    tiles: MapTiles
    quartiles: dict[str, list[float]]
    """Of each band of the output layer `appearance`, by `layer.band`, in the source's units."""
    scales: dict[str, BandScale]
    """By the same keys. Empty for a run of format 1."""


class _Stretch(NamedTuple):
    layer: Layer
    low: np.ndarray
    span: np.ndarray


def compute_imagery_snapshot(
    sources: Sequence[Layer], mask: Layer | None, footprint: shapely.Geometry | None, workspace: Workspace
) -> ImagerySnapshot | None:
    """Quantise evenly spaced bands of each source where `mask` is 1, on tiles that touch `footprint` (in pixels)."""
    max_bands = MAX_SINGLE_SOURCE_BANDS if len(sources) == 1 else MAX_BANDS_PER_SOURCE
    stretches = []
    quartiles: dict[str, list[float]] = {}
    scales: dict[str, BandScale] = {}
    for source in sources:
        count = min(max_bands, len(source.bands))
        subset = source.select_bands([(2 * index + 1) * len(source.bands) // (2 * count) for index in range(count)])
        sampled = sample_values(f"Measure {source.name}", subset, workspace.runner, pixels=SAMPLE_PIXEL_COUNT)
        levels = {
            band: [compute_sorted_percentile(values, percent) for percent in (1, 25, 50, 75, 99)]
            for band, values in enumerate(sampled)
            if len(values)
        }
        if levels:
            layer, (low, *_, high) = subset.select_bands(list(levels)), np.array(list(levels.values())).T
            span = np.where(high > low, high - low, 1)
            stretches.append(
                _Stretch(layer, low - RANGE_MARGIN_FRACTION * span, (1 + 2 * RANGE_MARGIN_FRACTION) * span)
            )
            quartiles |= {
                f"{source.name}.{subset.band_names[band]}": percentiles[1:4] for band, percentiles in levels.items()
            }
            regions = _find_regions(source.bands)
            for name, offset, extent in zip(layer.band_names, *stretches[-1][1:], strict=True):
                scales[f"{source.name}.{name}"] = BandScale(float(offset), float(extent) / MAX_LEVEL, regions.get(name))
    if not stretches:
        return None
    covering, grid = [stretch.layer for stretch in stretches] + ([mask] if mask else []), sources[0].grid
    candidate_windows = list_tiles(grid, TILE_SIZE, covering[0].footprint if footprint is None else footprint)
    windows = tuple(tile for tile in candidate_windows if all(layer.has_data(tile) for layer in covering))
    key = compute_digest(
        "appearance", [layer.key for layer in covering], [stretch[1:] for stretch in stretches], windows
    )
    tiles = MapTiles(workspace.store, key, grid, TILE_SIZE, windows, {"appearance": len(quartiles)})
    tiles.compute_tiles("Record the imagery", partial(_quantize_tile, stretches, mask), workspace.runner)
    return ImagerySnapshot(tiles, quartiles, scales)


def build_decoder(scales: Mapping[str, BandScale]) -> AffineTransform:
    """Return the transform from levels to the sources' units."""
    offsets, steps, _ = zip(*scales.values(), strict=True)
    return AffineTransform(np.diag(steps), np.array(offsets, np.float64))


def estimate_scales(snapshot: ImagerySnapshot, levels: np.ndarray, other: ImagerySnapshot) -> dict[str, BandScale]:
    """Return the stored scales, or else those that take the quartiles of `levels` to the stored quartiles."""
    if snapshot.scales:
        return snapshot.scales
    regions = _find_regions([Band(BandReference.parse(name).band) for name in snapshot.quartiles])
    scales = {}
    for (name, (low, median, high)), band in zip(snapshot.quartiles.items(), levels, strict=True):
        low_level, median_level, high_level = np.percentile(band, [25, 50, 75])
        step = (high - low) / max(high_level - low_level, 1) or 1 / MAX_LEVEL
        region = other.scales[name].region if name in other.scales else regions.get(BandReference.parse(name).band)
        scales[name] = BandScale(median - step * median_level, step, region)
    return scales


def _find_regions(bands: Sequence[Band]) -> dict[str, str]:
    regions = {bands[index].name: region for region in ("blue", "red") for index in find_bands(region, bands, 0)}
    return regions | {band.name: SUMMARY_REGION for band in bands if band.family == SUMMARY_REGION}


def _quantize_tile(stretches: Sequence[_Stretch], mask: Layer | None, _: MapTiles, window: Window) -> OutputLayers:
    layer_pixels = read_together(
        [stretch.layer.request_all_bands() for stretch in stretches] + ([mask.request_all_bands()] if mask else []),
        window,
    )
    valid_mask = layer_pixels.pop()[0] == 1 if mask else True
    bands = []
    for pixels, stretch in zip(layer_pixels, stretches, strict=True):
        for band, low, span in zip(pixels, stretch.low, stretch.span, strict=True):
            level = np.rint((band - np.float32(low)) * np.float32(MAX_LEVEL / span)).clip(0, MAX_LEVEL)
            bands.append(np.where(np.isfinite(band) & valid_mask, level, MAP_NODATA).astype(np.uint8))
    return {"appearance": np.array(bands)}


def describe_snapshot_rasters(snapshot: ImagerySnapshot) -> dict[str, OutputRaster]:
    spec = describe_output_layer(snapshot.tiles, "appearance", list(snapshot.quartiles))
    return {layout.IMAGERY_SNAPSHOT: OutputRaster(replace(spec, with_overviews=False))}
