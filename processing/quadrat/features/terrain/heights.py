"""The terrain model in metres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quadrat.core.errors import FeatureError, RecipeError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.raster.height_units import METRES_PER_UNIT
from quadrat.raster.layer import BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.terrain import HeightUnit

MAX_ELEVATION_METRES = 9000
"""Above any summit, and below the magnitude of common nodata values such as -9999."""


@dataclass(eq=False, kw_only=True)
class ElevationLayer(Layer):
    source: Layer
    metres_per_unit: float

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        return [self.source.request_all_bands()]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        metres = np.where(np.isinf(inputs[0]), np.nan, inputs[0] * np.float32(self.metres_per_unit))
        if (out_of_range := np.abs(metres) > MAX_ELEVATION_METRES).any():
            raise FeatureError(
                f"'{self.source.name}' contains the value {inputs[0][out_of_range][0]:g}, "
                f"outside the elevation range of {-MAX_ELEVATION_METRES:,} to {MAX_ELEVATION_METRES:,} m. "
                "If it marks missing data, declare it as nodata. If the heights are not in metres, set height_unit."
            )
        return metres


def build_elevation_layer(layer: Layer, band: str, unit: HeightUnit | None) -> ElevationLayer:
    """Convert `band` of `layer` to metres. `band` may be empty if the layer has one band or a `dtm`."""
    source = layer.select_bands([layer.get_band_index(band) if band else _find_elevation_band(layer)])
    factor = METRES_PER_UNIT[unit] if unit else source.height_unit
    if factor is None:
        raise FeatureError(
            f"The heights of '{layer.name}' could be in feet or in metres, since it has a CRS in feet or is computed "
            "from heights in feet. Set height_unit to foot, us_foot or metre."
        )
    return ElevationLayer(
        name=layer.name,
        bands=source.bands,
        key=compute_digest("heights", source.key, factor),
        source=source,
        metres_per_unit=factor,
        **inherit_layer_fields([source]),
    )


def _find_elevation_band(layer: Layer) -> int:
    try:
        return layer.get_band_index("dtm")
    except RecipeError:
        if len(layer.bands) == 1:
            return 0
    raise FeatureError(
        f"Terrain needs one band of heights, but '{layer.name}' has {format_list(layer.band_names)}. "
        f"Select one, as in {layer.name}.{layer.band_names[0]}."
    )
