"""Grey-level co-occurrence (GLCM) texture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from quadrat.features.adaptive import apply_adaptive_windows
from quadrat.features.context import FeatureContext
from quadrat.features.standalone import compute_standalone_dataset
from quadrat.features.texture.layer import build_centred_texture_layer
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.texture import TextureSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


def texture(
    band: Raster,
    window: int | Sequence[int] = 3,
    measures: str | Sequence[str] | None = None,
    levels: int = 64,
    offset: tuple[int, int] | Sequence[tuple[int, int]] = (1, 1),
    value_range: tuple[float, float] | None = None,
    symmetric: bool = False,
    adaptive: bool = False,
) -> xr.Dataset:
    """Compute grey-level co-occurrence measures in a moving window, as in ENVI (Haralick and others, 1973).

    At edges and beside missing pixels, only valid pairs count. The correlation of a constant window is 1.

    Args:
        band: A raster of one or more bands.
        window: The window's side in pixels, odd, or a list of sides.
        measures: Any of `mean`, `variance`, `homogeneity`, `contrast`, `dissimilarity`, `entropy`, `second_moment`
            and `correlation`. Default: all.
        levels: The number of equal grey levels in `value_range`.
        offset: From a pixel to its pair, as (rows down, columns right). With a list, each measure is their mean.
        value_range: The (minimum, maximum) in the unit of `band`. Default: its 1st and 99th percentiles.
        symmetric: Whether each pair also counts in reverse.
        adaptive: Whether a window that spans an edge in `band` shifts to its pixel's side of the edge.

    Returns:
        One variable for each measure, computed on grey levels. Several bands add the prefix `<band>_`, and several
        windows the suffix `_<window>`.

    Example:
        >>> list(quadrat.texture(cube.isel(band=0), window=[3, 5], measures="contrast"))
        ['contrast_3', 'contrast_5']
    """
    return compute_standalone_dataset(
        band,
        _build_with_short_names,
        TextureSettings,
        window=window,
        measures=measures,
        levels=levels,
        offset=offset,
        value_range=value_range,
        symmetric=symmetric,
        adaptive=adaptive,
    )


def _build_with_short_names(settings: TextureSettings, context: FeatureContext) -> Layer:
    """Build the layer with band names that omit the input band or the window where there is only one."""
    layer = build_centred_texture_layer(settings, context)
    names = layer.source.band_names
    prefixes = [f"{BandReference.parse(name).band}_" for name in names] if len(names) > 1 else [""]
    bands = tuple(
        band._replace(name=prefixes[source_band] + statistic + (f"_{window}" if len(settings.window) > 1 else ""))
        for band, (source_band, window, statistic) in zip(layer.bands, layer.outputs, strict=True)
    )
    windows = [output.window for output in layer.outputs]
    return apply_adaptive_windows(replace(layer, bands=bands), windows, settings, context)
