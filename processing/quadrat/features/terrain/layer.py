"""The terrain layer: stores the intermediate layers that the requested bands need, then computes bands by window."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.terrain.flatness import Flatness, count_flatness_levels
from quadrat.features.terrain.ground_sample_distance import GroundSampleDistance, compute_ground_sample_distance
from quadrat.features.terrain.heights import build_elevation_layer
from quadrat.features.terrain.insolation import Insolation
from quadrat.features.terrain.pyramid import PyramidLevel, build_pyramid, compute_bounding_window
from quadrat.features.terrain.shadows import count_shadow_levels
from quadrat.features.terrain.surface import (
    BandArrays,
    ElevationPatch,
    TopographicPosition,
    compute_aspect,
    compute_slope,
)
from quadrat.features.terrain.wetness import Wetness
from quadrat.features.unbounded.stored import choose_block_size, materialize_bands
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer, Pixels, create_missing_pixels, inherit_layer_fields
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.terrain import TerrainSettings

TerrainFunction = Callable[[ElevationPatch], BandArrays]

SHADOW_DEPENDENT_BANDS = ("direct_insolation", "total_insolation", "insolation_duration")
INSOLATION = (*SHADOW_DEPENDENT_BANDS, "diffuse_insolation")
WETNESS = ("modified_catchment_area", "twi")
FLATNESS = ("mrvbf", "mrrtf")
FAMILIES = {
    name: family
    for family, names in {"insolation": INSOLATION, "wetness": WETNESS, "flatness": FLATNESS}.items()
    for name in names
}
MAX_PATCH_SIZE = 256
"""Keeps the many temporary arrays in the processor's cache."""


@dataclass(eq=False, kw_only=True)
class TerrainLayer(Layer):
    """Reads `heights` directly. As a `BandRequest`, its halo would widen the reads of the input's other bands."""

    heights: Layer
    gsd: GroundSampleDistance
    methods: Mapping[str, TerrainFunction]
    """The function of each band name. One function may compute several bands."""

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        names = [self.bands[band].name for band in bands]
        methods = {id(self.methods[name]): self.methods[name] for name in names}.values()
        halo = max([1, *(method.halo for method in methods if isinstance(method, TopographicPosition))])
        heights = self.heights.read(window.pad(halo))[0]
        pixels = create_missing_pixels(len(bands), window)
        for patch_window in _iter_valid_patches(window, ~np.isnan(heights[halo:-halo, halo:-halo])):
            patch = ElevationPatch(
                patch_window, halo, heights[patch_window.pad(halo).get_slices_in(window.pad(halo))], self.gsd
            )
            values_by_name = {name: values for method in methods for name, values in method(patch).items()}
            for target, name in zip(pixels[:, *patch_window.get_slices_in(window)], names, strict=True):
                np.copyto(target, values_by_name[name], where=~np.isnan(patch.get_heights()))
        return pixels


def _iter_valid_patches(window: Window, valid: np.ndarray) -> Iterator[Window]:
    for row in range(0, window.height, MAX_PATCH_SIZE):
        for col in range(0, window.width, MAX_PATCH_SIZE):
            patch_mask = valid[row : row + MAX_PATCH_SIZE, col : col + MAX_PATCH_SIZE]
            rows, cols = np.flatnonzero(patch_mask.any(axis=1)), np.flatnonzero(patch_mask.any(axis=0))
            if len(rows):
                yield compute_bounding_window(window.row + row + rows, window.col + col + cols)


def build_terrain_layer(settings: TerrainSettings, context: FeatureContext) -> TerrainLayer:
    reference = BandReference.parse(settings.of[0])
    model = context.get_layer(reference.layer)
    requested = set(settings.names)
    heights: Layer = build_elevation_layer(model, reference.band, settings.height_unit)
    key = compute_digest("terrain", heights.key, settings)
    gsd = compute_ground_sample_distance(model.grid)

    methods: dict[str, TerrainFunction] = {"slope": compute_slope, "aspect": compute_aspect}
    if "tpi" in requested:
        methods["tpi"] = TopographicPosition.from_radius(settings.tpi_radius, gsd)
    shadow_level_count = count_shadow_levels(model.grid) if requested.intersection(SHADOW_DEPENDENT_BANDS) else 0
    flatness_level_count = count_flatness_levels(model.grid) if requested.intersection(FLATNESS) else 0
    levels: list[PyramidLevel] = []
    if shadow_level_count or flatness_level_count or requested.intersection(WETNESS):
        (heights,) = materialize_bands(
            f"Read the heights of {context.name}", heights, choose_block_size(heights), context.workspace
        )
        levels = build_pyramid(
            f"Coarsen the heights of {context.name}",
            PyramidLevel(heights, gsd),
            max(shadow_level_count, flatness_level_count),
            context.workspace,
        )
    if requested.intersection(WETNESS):
        methods |= dict.fromkeys(WETNESS, Wetness.from_terrain(context.name, levels[0], context.workspace))
    methods |= dict.fromkeys(INSOLATION, Insolation(settings, levels[:shadow_level_count]))
    methods |= dict.fromkeys(
        FLATNESS,
        Flatness(levels[:flatness_level_count], settings.flat_slope, [band for band in FLATNESS if band in requested]),
    )

    return TerrainLayer(
        name=context.name,
        bands=tuple(Band(band, family=FAMILIES.get(band, band)) for band in settings.names),
        key=key,
        heights=heights,
        gsd=gsd,
        methods={band: methods[band] for band in settings.names},
        **inherit_layer_fields([model], halo=1),
    )


OPERATION = FeatureOperation(build_terrain_layer, seconds_per_value=5e-7, computes_full_extent=True, is_continuous=True)
