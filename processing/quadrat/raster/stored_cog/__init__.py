"""COGs that workers compress into the store, so that the calling process only concatenates their bytes."""

from quadrat.raster.stored_cog.compression import compress_rasters
from quadrat.raster.stored_cog.cubes import compress_cube
from quadrat.raster.stored_cog.file import StoredCog
from quadrat.raster.stored_cog.spec import RasterSpec

__all__ = ["RasterSpec", "StoredCog", "compress_cube", "compress_rasters"]
