"""Terrain indices from a terrain model: slope, aspect, position, insolation, wetness and flatness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from quadrat.features.standalone import compute_standalone_dataset
from quadrat.features.terrain.layer import build_terrain_layer
from quadrat.recipe.terrain import TerrainSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


def terrain(dem: Raster, names: Sequence[str] | str | None = None, **settings: Any) -> xr.Dataset:
    """Compute terrain indices of a digital terrain model.

    Args:
        dem: A georeferenced raster of one band of elevations. Pixel size and latitude come from its grid.
        names: Any of `slope` and `aspect` (degrees), `tpi` (metres), `direct_insolation`, `diffuse_insolation` and
            `total_insolation` (kWh/m2 per day), `insolation_duration` (hours per day), `modified_catchment_area` (m2),
            `twi`, `mrvbf` and `mrrtf`. Default: all.
        **settings: Other keys of the recipe's `op: terrain`, such as `tpi_radius=50` (metres), `height_unit="foot"`
            or `insolation_start="2024-06-21"`.

    Returns:
        One float32 variable for each of `names`.

    Example:
        >>> list(quadrat.terrain(dem, ["slope", "tpi"], tpi_radius=30))
        ['slope', 'tpi']
    """
    return compute_standalone_dataset(dem, build_terrain_layer, TerrainSettings, names=names, **settings)
