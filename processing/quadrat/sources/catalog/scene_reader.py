"""Read a scene's bands and mask on any block, in physical units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from affine import Affine
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox
from pyproj.exceptions import CRSError
from rasterio.io import DatasetReader

from quadrat.core.errors import SourceError
from quadrat.execution.keys import compute_digest
from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.raster.layer import Pixels, create_missing_pixels
from quadrat.sources.catalog.access import AssetAccess
from quadrat.sources.catalog.loaders import load_window, read_window
from quadrat.sources.catalog.resampling import compute_kernel_margin, get_nearest_sampler, interpolate_patch
from quadrat.sources.coregistration import shift_grid
from quadrat.sources.files.validation import validate_rectified
from quadrat.sources.masks import CLEAR, FILL, CloudMaskRule, PixelStates
from quadrat.sources.sensors import CloudMaskType
from quadrat.storage.redaction import redact_url
from quadrat.storage.urls import is_http_url

MAX_REFLECTANCE_SCALE = 1e-4


class _NotGeoreferencedError(SourceError):
    """The file has no geotransform or no CRS."""


class SceneFile(NamedTuple):
    """One single-band asset. A physical value is raw value * `scale` + `offset`."""

    href: str
    version: str = ""
    has_sidecars: bool = False
    crs: str | None = None
    """The fallback for a file that has no CRS."""
    nodata: float | None = None
    """A nodata value in addition to the one that the file declares."""
    scale: float = 1.0
    offset: float = 0.0

    @property
    def identity(self) -> SceneFile:
        """The fields that determine the values. The location is excluded, since files can move."""
        return self._replace(href="", has_sidecars=False)


class CatalogScene(NamedTuple):
    id: str
    day: date
    bands: Mapping[str, SceneFile]
    quality_file: SceneFile
    """The cloud mask, or else a band whose nodata pixels define the scene's coverage."""
    mask_type: CloudMaskType | None

    def get_identity(self, bands: Sequence[str]) -> tuple[object, ...]:
        """Return everything that determines the values of `bands`."""
        return self.id, self.quality_file.identity, [self.bands[band].identity for band in bands]


class AssetHeader(NamedTuple):
    grid: GeoBox
    tile_size: int
    """The width of the file's tiles, or 0 if it is stored in strips."""
    dtype: str
    scale: float
    offset: float


@dataclass(frozen=True)
class SceneReader:
    access: AssetAccess
    loader: str
    """The library that loads the bands of scenes that need reprojection."""
    mask_rule: CloudMaskRule
    resampling: str
    shift: tuple[float, float] | None

    @property
    def mask_identity(self) -> tuple[object, ...]:
        """The settings that determine a mask, in addition to its file."""
        return self.mask_rule.masked_classes, self.mask_rule.buffer_metres, self.shift

    def read_dataset[Result](self, file: SceneFile, action: Callable[[DatasetReader], Result]) -> Result:
        try:
            return self.access.read(file.href, action, version=file.version, sidecars=file.has_sidecars)
        except _NotGeoreferencedError:
            if file.has_sidecars or not is_http_url(file.href):
                raise
            # Over HTTP each sidecar probe costs a request, so the first attempt made none.
            return self.access.read(file.href, action, sidecars=True)

    def read_header(self, file: SceneFile) -> AssetHeader:
        def parse_header(dataset: DatasetReader) -> AssetHeader:
            height, width = dataset.block_shapes[0]
            return AssetHeader(
                self._get_shifted_grid(dataset, file),
                width if height == width else 0,
                dataset.dtypes[0],
                dataset.scales[0],
                dataset.offsets[0],
            )

        return self.read_dataset(file, parse_header)

    def read_band(self, scene: CatalogScene, name: str, block: GeoBox) -> Pixels:
        """Read (row, column) values on `block`. The caller must still apply the cloud mask."""
        file = scene.bands[name]

        def read_values(dataset: DatasetReader) -> tuple[Pixels, GeoBox | None]:
            grid = self._get_shifted_grid(dataset, file)
            sampler, loader = get_nearest_sampler(block, grid), self.loader if grid.crs != block.crs else None
            if self.resampling == "nearest":
                return sampler.sample_patch(_read_patch(dataset, file, sampler.window, loader)), None
            window = sampler.window.pad(compute_kernel_margin(block, grid))
            return _read_patch(dataset, file, window, loader), window.to_geobox(grid)

        values, patch_grid = self.read_dataset(file, read_values)
        if patch_grid is None:
            return values
        if scene.mask_type:
            # Mask before resampling, or clouds would be averaged into adjacent clear pixels.
            key = compute_digest(scene.quality_file.identity, self.mask_identity, patch_grid)
            values[get_or_load_block(key, partial(self.read_states, scene, patch_grid)) != CLEAR] = np.nan
        return interpolate_patch(values, patch_grid, block, self.resampling)

    def read_states(self, scene: CatalogScene, block: GeoBox) -> PixelStates:
        """Read FILL, OBSCURED or CLEAR at the centre of each pixel of `block`. Classes are never interpolated."""

        def sample_states(dataset: DatasetReader) -> PixelStates:
            grid = self._get_shifted_grid(dataset, scene.quality_file)
            sampler = get_nearest_sampler(block, grid)
            return sampler.sample_patch(self._classify_window(dataset, scene, grid, sampler.window))

        return self.read_dataset(scene.quality_file, sample_states)

    def _get_shifted_grid(self, dataset: DatasetReader, file: SceneFile) -> GeoBox:
        return shift_grid(_get_native_grid(dataset, file), self.shift)

    def _classify_window(
        self, dataset: DatasetReader, scene: CatalogScene, grid: GeoBox, window: Window
    ) -> PixelStates:
        """Classify on the mask's native grid with a margin, so that the cloud buffer does not depend on the block."""
        if scene.mask_type is None:
            is_missing = np.isnan(_read_patch(dataset, scene.quality_file, window))
            return np.where(is_missing, FILL, CLEAR).astype(np.uint8)
        pixel_size = compute_pixel_size_metres(grid)
        padded = window.pad(self.mask_rule.get_margin_pixels(pixel_size))
        states = self.mask_rule.classify_pixels(
            scene.mask_type, _read_patch(dataset, scene.quality_file, padded), pixel_size
        )
        return states[window.get_slices_in(padded)]


def _read_patch(dataset: DatasetReader, file: SceneFile, window: Window, loader: str | None = None) -> Pixels:
    """Read physical values on a `window` of the file's native grid, with NaN outside the file."""
    overlap = window.intersect(Window(0, 0, *dataset.shape))
    if overlap.is_empty:
        return create_missing_pixels(1, window)[0]
    if loader:
        values = load_window(loader, dataset, _get_native_grid(dataset, file), overlap)
    else:
        values = read_window(dataset, overlap)
    if file.nodata is not None:
        values[values == np.float32(file.nodata)] = np.nan
    if file.scale <= MAX_REFLECTANCE_SCALE and dataset.dtypes[0].startswith("float") and _is_unit_range(values):
        raise SourceError(f"{redact_url(file.href)} already holds reflectance. Give scale: 1 and offset: 0.")
    if (file.scale, file.offset) != (1, 0):
        # Adding the offset to the integer values is exact, so copies with and without an offset agree.
        values += np.float32(file.offset / file.scale)
        values *= np.float32(file.scale)
    if overlap == window:
        return values
    padded = create_missing_pixels(1, window)[0]
    padded[overlap.get_slices_in(window)] = values
    return padded


def _is_unit_range(values: Pixels) -> bool:
    return bool((values > 0).any() and not (values > 2).any())


def _get_native_grid(dataset: DatasetReader, file: SceneFile) -> GeoBox:
    if dataset.count != 1:
        raise SourceError(
            f"{redact_url(file.href)} has {dataset.count} bands, but its Item declares one. "
            "Give its key as `asset` to read it alone, or leave it out of `bands`."
        )
    validate_rectified(file.href, dataset)
    if dataset.transform.is_identity or not (dataset.crs or file.crs):
        raise _NotGeoreferencedError(
            f"{redact_url(file.href)} is not georeferenced. Keep its .aux.xml beside it, or give `crs`."
        )
    return _build_grid(dataset.shape, dataset.transform, dataset.crs.wkt if dataset.crs else file.crs)


@lru_cache(1024)
def _build_grid(shape: tuple[int, int], transform: Affine, crs: str) -> GeoBox:
    return GeoBox(shape, transform, _parse_crs(crs))


@cache
def _parse_crs(text: str) -> CRS:
    try:
        crs = CRS(text)
    except CRSError:
        raise SourceError(f"'{text}' is not a known coordinate system. Give `crs`, such as EPSG:32633.") from None
    return CRS(f"EPSG:{crs.epsg}") if crs.epsg else crs
