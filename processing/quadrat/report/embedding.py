"""Rasters embedded in the page, because a browser cannot read files beside a page opened from disk."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window

from quadrat.raster.grid_serialization import serialize_shape_and_transform

MAX_EMBEDDED_BYTES = 1_500_000
"""A raster up to this size is embedded unchanged."""
MAX_OVERVIEW_SIDE = 2_000
FLOAT_PIXEL_COST = 10
PHOTO_SIZE_FRACTION = 0.25
"""Imagery compresses tenfold as WebP, so its limit for unchanged embedding is lower."""
MAX_PHOTO_SIDE = 1_600


def embed_raster(path: Path, name: str, *, size_fraction: float = 1, is_photo: bool = False) -> dict[str, Any]:
    """Return a raster's href, georeference, and a base64 copy or overview within `size_fraction` of the limits."""
    with rasterio.open(path) as raster:
        if path.stat().st_size <= MAX_EMBEDDED_BYTES * (PHOTO_SIZE_FRACTION if is_photo else size_fraction):
            content = path.read_bytes()
        elif is_photo:
            pixels = read_decimated(raster, MAX_PHOTO_SIDE)
            colors = np.broadcast_to(pixels, (3, *pixels.shape[1:]))
            alpha = np.where(pixels[:1] > 0, 255, 0).astype(np.uint8)
            content = _encode_tiff(raster, np.concatenate([colors, alpha]), compress="webp", webp_level=80)
        else:
            # Floats hardly compress, so their overview has fewer pixels.
            pixel_cost = 1 if raster.dtypes[0] == "uint8" else FLOAT_PIXEL_COST * raster.count
            pixels = read_decimated(raster, MAX_OVERVIEW_SIDE * (size_fraction / pixel_cost) ** 0.5)
            content = _encode_tiff(raster, pixels, compress="deflate")
        return {"href": name, **serialize_shape_and_transform(raster), "copy": base64.b64encode(content).decode()}


def read_decimated(
    raster: DatasetReader, max_side: float, resampling: Resampling = Resampling.nearest, window: Window | None = None
) -> np.ndarray:
    """Read all bands of `window`, by default the full raster, at no more than `max_side` pixels a side."""
    shape = (window.height, window.width) if window else raster.shape
    factor = max(max(shape) / max_side, 1)
    out_shape = (raster.count, *(max(round(side / factor), 1) for side in shape))
    return raster.read(out_shape=out_shape, resampling=resampling, window=window)


def _encode_tiff(raster: DatasetReader, pixels: np.ndarray, **compression: Any) -> bytes:
    band_count, height, width = pixels.shape
    transform = raster.transform * raster.transform.scale(raster.width / width, raster.height / height)
    profile = {"count": band_count, "height": height, "width": width, "dtype": pixels.dtype, "tiled": True}
    with MemoryFile() as memory:
        with memory.open(driver="GTiff", crs=raster.crs, transform=transform, **profile, **compression) as dataset:
            dataset.write(pixels)
        return bytes(memory.read())
