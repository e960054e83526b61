"""The interface of an opened raster source, available before any pixel is read."""

from typing import Protocol

from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.raster.layer import Layer


class RasterSource(Protocol):
    name: str
    native_grid: GeoBox
    """The source's CRS, finest resolution and pixel alignment, over all its data (for a catalogue, over the area)."""
    extent: Geometry
    """The data footprint, with one part per file or scene."""

    def build_layer(self, grid: GeoBox) -> Layer:
        """Return the source resampled to `grid`, in physical units."""
