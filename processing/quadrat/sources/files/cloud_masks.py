"""A delivery's cloud mask on the pixels of one of its images, which may have another resolution."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

import cachetools
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat.core.errors import SourceError
from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.recipe.catalogs import DEFAULT_MASK, CatalogSettings
from quadrat.sources.files.chunks import StoredRaster
from quadrat.sources.files.header import RasterHeader, read_header
from quadrat.sources.fingerprint import compute_file_fingerprint, read_small_file
from quadrat.sources.masks import CLEAR, CloudMaskRule, get_mask_flags
from quadrat.sources.sensors import CloudMaskType
from quadrat.storage.redaction import redact_url

BUFFER_METRES: float = CatalogSettings.model_fields["cloud_buffer"].default
VALID_MASK_CACHE_BYTES = 16 * 2**20
BUFFERED_MASK_TYPES = ("scl", "qa_pixel", "fmask")
"""Level-1C masks are already dilated, and PlanetScope's flag also marks fill and defective pixels."""


def map_window(window: Window, transform: Affine, shape: tuple[int, int]) -> tuple[Window, tuple[np.ndarray, ...]]:
    """Return the window of a raster of `shape` that holds the pixel centres of `window`, and their indices in it.

    `transform` converts the pixel coordinates of `window` to the raster's, without rotation.
    """
    rows = transform.e * (np.arange(window.height) + window.row + 0.5) + transform.f
    cols = transform.a * (np.arange(window.width) + window.col + 0.5) + transform.c
    rows, cols = (np.clip(axis + 1e-6, 0, size - 1).astype(int) for axis, size in zip((rows, cols), shape, strict=True))
    source_window = Window.from_bounds((cols.min(), rows.min(), cols.max() + 1, rows.max() + 1))
    return source_window, np.ix_(rows - source_window.row, cols - source_window.col)


@dataclass(frozen=True)
class RasterCloudMask:
    pixels: StoredRaster
    mask_type: CloudMaskType
    band_numbers: list[int]
    rule: CloudMaskRule
    pixel_size: tuple[float, float]
    """In metres."""
    transform: Affine
    """From the image's pixel coordinates to the mask's."""

    @property
    def href(self) -> str:
        return self.pixels.href

    @property
    def identity(self) -> tuple[object, ...]:
        return self.pixels.version, self.mask_type, self.rule.masked_classes, self.rule.buffer_metres

    def read_valid_mask(self, window: Window) -> np.ndarray:
        # MSK_CLASSI has one binary band for each mask category, and the other masks use one band.
        return np.logical_and.reduce(self.read_band_masks(window, self.band_numbers))

    def read_band_masks(self, window: Window, band_numbers: Sequence[int]) -> list[np.ndarray]:
        """Return the valid pixels of `window` according to each of `band_numbers`."""
        return _compute_valid_masks(self, window, tuple(band_numbers))


def _count_mask_bytes(masks: Sequence[np.ndarray]) -> int:
    return 1024 + sum(mask.nbytes for mask in masks)


@cachetools.cached(
    cachetools.LRUCache(VALID_MASK_CACHE_BYTES, getsizeof=_count_mask_bytes),
    key=lambda mask, *arguments: (mask.href, mask.identity, mask.pixel_size, mask.transform, *arguments),
    lock=threading.Lock(),
)
def _compute_valid_masks(mask: RasterCloudMask, window: Window, band_numbers: tuple[int, ...]) -> list[np.ndarray]:
    """The result is cached, since the band files of one date share a mask. Do not modify it."""
    mask_window, (rows, cols) = map_window(window, mask.transform, mask.pixels.shape)
    padded_window = mask_window.pad(mask.rule.get_margin_pixels(mask.pixel_size)).intersect(mask.pixels.full_window)
    slices = mask_window.get_slices_in(padded_window)
    valid_masks = [
        mask.rule.classify_pixels(mask.mask_type, values, mask.pixel_size)[slices] == CLEAR
        for values in mask.pixels.read(padded_window, band_numbers)
    ]
    if mask.transform.is_identity:
        return valid_masks
    return [valid_mask.take(cols[0], axis=1).take(rows[:, 0], axis=0) for valid_mask in valid_masks]


class BandMask(NamedTuple):
    """The band of a mask file that applies to one band of an image."""

    mask: RasterCloudMask
    band_number: int


@dataclass(frozen=True)
class VectorCloudMask:
    """The GML polygons of Sentinel-2 Level-1C before processing baseline 04.00."""

    href: str
    identity: tuple[object, ...]
    polygons: shapely.STRtree
    """In the image's pixel coordinates."""

    def read_valid_mask(self, window: Window) -> np.ndarray:
        polygons = self.polygons.geometries[self.polygons.query(window.box)]
        if not len(polygons):
            return np.ones(window.shape, bool)
        return rasterio.features.geometry_mask(polygons, window.shape, Affine.translation(window.col, window.row))


QualityMask = RasterCloudMask | VectorCloudMask
"""A supplier's cloud mask. Its `identity` has everything that determines the masked pixels."""


def open_cloud_mask(href: str, mask_type: CloudMaskType, image: RasterHeader) -> QualityMask:
    if href.endswith(".gml"):
        return VectorCloudMask(
            href, (compute_file_fingerprint(href),), shapely.STRtree(_read_polygons(href, ~image.transform))
        )
    mask = read_header(href)
    if not is_covering_mask(mask, image):
        raise SourceError(
            f"The mask {redact_url(href)} does not cover the grid of {redact_url(image.href)}. "
            "Use the mask of that delivery, or set mask_clouds: false."
        )
    return open_raster_mask(mask, mask_type, image)


def is_covering_mask(mask: RasterHeader, image: RasterHeader) -> bool:
    """Return whether `mask` has the CRS and orientation of `image`, and covers all of its pixel centres."""
    transform = ~mask.transform * image.transform
    height, width = image.pixels.shape
    footprint = shapely.box(*transform * (0.5, 0.5), *transform * (width - 0.5, height - 0.5))
    is_aligned = mask.crs == image.crs and abs(transform.b) + abs(transform.d) < 1e-9
    return is_aligned and bool(mask.pixels.full_window.box.covers(footprint))


def open_raster_mask(mask: RasterHeader, mask_type: CloudMaskType, image: RasterHeader) -> RasterCloudMask:
    band_numbers = sorted({flag.band_number for flag in get_mask_flags(mask_type, DEFAULT_MASK)})
    if mask.pixels.band_count < (band_count := max(band_numbers)):
        raise SourceError(f"The mask {redact_url(mask.href)} has fewer than {band_count} bands. Download it again.")
    pixel_size = (
        compute_pixel_size_metres(GeoBox(mask.pixels.shape, mask.transform, mask.crs))
        if mask.crs
        else (abs(mask.transform.e), abs(mask.transform.a))
    )
    return RasterCloudMask(
        mask.pixels,
        mask_type,
        band_numbers,
        CloudMaskRule(DEFAULT_MASK, BUFFER_METRES if mask_type in BUFFERED_MASK_TYPES else 0),
        pixel_size,
        ~mask.transform * image.transform,
    )


def _read_polygons(href: str, to_pixels: Affine) -> list[shapely.Polygon]:
    def parse_ring(element: ElementTree.Element) -> np.ndarray:
        points = np.array((element.text or "").split(), float).reshape(-1, int(element.get("srsDimension", 2)))
        return np.array([to_pixels * (x, y) for x, y in points[:, :2].tolist()])

    try:
        elements = ElementTree.fromstring(read_small_file(href)).iterfind(".//{*}Polygon")
        rings = ([parse_ring(ring) for ring in element.iterfind(".//{*}posList")] for element in elements)
        return [shapely.Polygon(shell, holes) for shell, *holes in rings]
    except (ElementTree.ParseError, ValueError) as error:
        raise SourceError(f"The mask {redact_url(href)} is not valid GML ({error}). Download it again.") from None
