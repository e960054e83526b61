"""Convert a raster to a self-describing COG: raw values unchanged, with scale, offset and nodata in its tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pystac
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from rasterio.enums import ColorInterp
from rasterio.io import DatasetWriter

from quadrat.core.errors import SourceError
from quadrat.execution.keys import compute_digest
from quadrat.raster.cog import SMALL_BLOCK_SIZE, write_cog
from quadrat.raster.grid import Window, compute_pixel_size_metres, list_tiles
from quadrat.raster.grid_serialization import serialize_shape_and_transform
from quadrat.raster.layer import CUBE_BANDS, Band
from quadrat.raster.stored_cog import RasterSpec
from quadrat.recipe.rasters import RasterSettings
from quadrat.sources.dates import parse_datetime_from_tags
from quadrat.sources.files.bands import select_band_indices
from quadrat.sources.files.cloud_masks import map_window
from quadrat.sources.files.delivery_files import identify_file
from quadrat.sources.files.header import BAD_BAND_TAG, HEIGHT_UNIT_TAG, FileBand, RasterHeader, read_headers
from quadrat.sources.files.header_interpreter import RGB_BAND_NAMES, HeaderInterpreter
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.files.scene import FileScene
from quadrat.sources.gdal import read_raster
from quadrat.sources.sensors import BAND_CODE_PATTERN, parse_band_label
from quadrat.storage.redaction import redact_url

MAX_WINDOW_VALUES = 2**24


@dataclass(frozen=True)
class RasterUpload:
    extension: ClassVar[str] = ".tif"
    media_type: ClassVar[str] = pystac.MediaType.COG

    name: str
    scene_bands: tuple[tuple[FileScene, Sequence[int]], ...]
    """One file and its selected band indices, or the band files of one scene."""
    acquisition_time: datetime | None
    declared_georeference: tuple[object, ...]
    """The file's transform and CRS, before the `shift` and `crs` settings are applied."""

    def __post_init__(self) -> None:
        if self._nodata is None and any(map(self._list_storable_nodata, self._bands)):
            raise SourceError(
                f"The bands of the scene in {redact_url(self.hrefs[0])} differ in their nodata, and a COG has one "
                "value for all bands. Give --nodata, with a value that is not valid data in any band."
            )

    @property
    def hrefs(self) -> list[str]:
        return [scene.pixels.href for scene, _ in self.scene_bands]

    @property
    def is_cube(self) -> bool:
        return len(self._bands) > CUBE_BANDS

    @property
    def extent(self) -> Geometry:
        return self._finest_scene.grid.extent

    @property
    def conversion_key(self) -> str:
        """Everything that determines the COG, apart from the files' content."""
        masks = (
            self._finest_scene.coverage_mask and self._finest_scene.coverage_mask.band_number,
            bool(self._finest_scene.quality_mask),
        )
        return repr(
            (
                self._bands,
                masks,
                self._finest_scene.has_black_border,
                self._finest_scene.height_unit,
                compute_digest(self._finest_scene.grid),
            )
        )

    def build_item_properties(self) -> dict[str, Any]:
        grid = self._finest_scene.grid
        return {
            **serialize_shape_and_transform(grid, "proj:"),
            "gsd": round(min(compute_pixel_size_metres(grid)), 6),
        }

    def build_asset_fields(self) -> dict[str, Any]:
        nodata = {} if self._nodata is None else {"nodata": "nan" if np.isnan(self._nodata) else self._nodata}
        return {
            "data_type": self._finest_scene.pixels.dtype,
            **nodata,
            "bands": [
                {
                    "name": band.name,
                    **({"eo:center_wavelength": round(band.wavelength / 1000, 9)} if band.wavelength else {}),
                    "raster:scale": band.scale,
                    "raster:offset": band.offset,
                }
                for band in self._bands
            ],
        }

    def build_cube_spec(self) -> RasterSpec:
        scene = self._finest_scene
        return RasterSpec(
            self.conversion_key,
            scene.grid,
            [Band(band.name, band.wavelength) for band in self._bands],
            [Window.from_grid(scene.grid)],
            self._read_pixels,
            scene.pixels.dtype,
            self._nodata,
            has_mask=self._has_mask_band,
            write_metadata=self._write_metadata,
        )

    def write(self, file: Path) -> None:
        pixels = self._finest_scene.pixels
        size = SMALL_BLOCK_SIZE * max(int((MAX_WINDOW_VALUES / len(self._bands)) ** 0.5) // SMALL_BLOCK_SIZE, 1)
        write_cog(
            file,
            self._finest_scene.grid,
            [Band(band.name, band.wavelength) for band in self._bands],
            ((window, self._read_pixels(window)) for window in list_tiles(self._finest_scene.grid, size)),
            dtype=pixels.dtype,
            nodata=self._nodata,
            palette=(
                read_raster(pixels.href, lambda dataset: dataset.colormap(1), sidecars=pixels.has_sidecars)
                if self._bands[0].color == "palette"
                else None
            ),
            describe=self._write_metadata,
        )

    @cached_property
    def _finest_scene(self) -> FileScene:
        """The scene whose grid the COG has."""
        return min((scene for scene, _ in self.scene_bands), key=lambda scene: abs(scene.grid.transform.determinant))

    @property
    def _bands(self) -> list[FileBand]:
        return [scene.bands[index] for scene, band_indices in self.scene_bands for index in band_indices]

    @cached_property
    def _nodata(self) -> float | None:
        """The value common to all bands, since a GeoTIFF stores only one."""
        bands = self._bands
        common_values = (
            fill for fill in self._list_storable_nodata(bands[0]) if all(fill in band.nodata for band in bands)
        )
        return next(common_values, np.nan if "float" in self._finest_scene.pixels.dtype else None)

    def _list_storable_nodata(self, band: FileBand) -> list[float]:
        dtype = np.dtype(self._finest_scene.pixels.dtype)
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        return [fill for fill in band.nodata if float(limits.min) <= fill <= float(limits.max)]

    def _write_metadata(self, target: DatasetWriter) -> None:
        bands = self._bands
        target.scales, target.offsets = [band.scale for band in bands], [band.offset for band in bands]
        target.update_tags(**{HEIGHT_UNIT_TAG: self._finest_scene.height_unit or "unknown"})
        if bands[0].color != "palette":
            target.colorinterp = [
                ColorInterp[band.name if band.name in RGB_BAND_NAMES else "undefined"] for band in bands
            ]
        for band_number, band in enumerate(bands, 1):
            if band.bad:
                target.update_tags(band_number, **{BAD_BAND_TAG: "yes"})

    @cached_property
    def _has_mask_band(self) -> bool:
        scene, nodata = self._finest_scene, self._nodata
        may_have_nodata = scene.quality_mask or any(band.nodata for band in self._bands)
        # A mask band also gives a cube's outline without decoding the cube.
        return bool(
            scene.coverage_mask
            or scene.has_black_border
            or (may_have_nodata and (nodata is None or self.is_cube))
            # Without a mask band, black pixels retained by `nodata: false` would be read as a border.
            or (nodata is None and len(scene.bands) >= len(RGB_BAND_NAMES))
        )

    def _read_pixels(self, window: Window) -> np.ndarray:
        grid = self._finest_scene.grid
        parts = [_read_on_grid(scene, band_indices, grid, window) for scene, band_indices in self.scene_bands]
        stored, nodata_mask = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        invalid_mask = np.zeros(window.shape, bool)
        if nodata_mask.any():
            invalid_mask = nodata_mask[[index for index, band in enumerate(self._bands) if not band.bad] or ...].all(0)
            if self._nodata is not None:
                stored = np.where(nodata_mask, stored.dtype.type(self._nodata), stored)
        return np.ma.MaskedArray(stored, np.broadcast_to(invalid_mask, stored.shape)) if self._has_mask_band else stored


def _read_on_grid(scene: FileScene, bands: Sequence[int], grid: GeoBox, window: Window) -> tuple[np.ndarray, ...]:
    """Return the raw values and nodata mask of `scene` in a `window` of `grid`, by nearest neighbour."""
    indices: tuple[Any, ...] = ()
    if scene.grid != grid:
        window, indices = map_window(window, ~scene.grid.transform * grid.transform, scene.pixels.shape)
    return tuple(array[:, *indices] for array in scene.read_raw(window, bands))


def plan_raster_uploads(hrefs: Sequence[str], settings: RasterSettings) -> list[RasterUpload]:
    """Return one upload per file, or per scene for band files such as `B02.tif` and `B03.tif`."""
    groups: dict[object, list[tuple[FileScene, RasterHeader]]] = {}
    for header in read_headers(hrefs):
        scene = HeaderInterpreter(settings).build_scene(header)
        groups.setdefault(_get_scene_key(scene), []).append((scene, header))
    return [_plan_upload([scene for scene, _ in group], group[0][1], settings) for group in groups.values()]


def _get_scene_key(scene: FileScene) -> object:
    href, name = scene.pixels.href, get_file_name(scene.pixels.href)
    if len(scene.bands) == 1 and (file := identify_file(href)) and file.band_label:
        # A satellite's bands share an extent, at several resolutions.
        return file.scene_key, scene.product, scene.pixels.dtype, None if file.layout.is_satellite else scene.grid
    if scene.pixels.band_count == 1 and parse_band_label(name):
        return href.rpartition(name)[0], BAND_CODE_PATTERN.sub("_", name), scene.grid, scene.pixels.dtype
    return href


def _plan_upload(scenes: list[FileScene], header: RasterHeader, settings: RasterSettings) -> RasterUpload:
    name = get_file_name(header.href)
    acquisition_time = parse_datetime_from_tags(header.tags) or scenes[0].acquisition_time
    if len(scenes) > 1:
        name = BAND_CODE_PATTERN.sub(".", name)
        if (file := identify_file(header.href)) and file.band_label:
            name = re.sub(rf"_{re.escape(file.band_label)}(?=\W*\.tif$)|\.\d0m(?=\.)", "", name)
            scenes = sorted(scenes, key=lambda scene: scene.bands[0].wavelength or 0)
        scenes = [_name_band(scene) for scene in scenes]
    parts = [(scene, index) for scene in scenes for index in range(len(scene.bands))]
    if settings.bands or settings.wavelength_range:
        bands = (
            [scene.bands[index]._replace(number=number) for number, (scene, index) in enumerate(parts, 1)]
            if len(scenes) > 1
            else scenes[0].bands
        )
        parts = [parts[index] for index in select_band_indices(redact_url(header.href), bands, settings)]
    return RasterUpload(
        name,
        tuple((scene, [index for _, index in group]) for scene, group in groupby(parts, itemgetter(0))),
        acquisition_time,
        (tuple(header.transform), str(header.crs)),
    )


def _name_band(scene: FileScene) -> FileScene:
    band = scene.bands[0]
    return replace(
        scene,
        bands=(
            band._replace(
                name=band.name if band.alias or scene.product else parse_band_label(get_file_name(scene.pixels.href))
            ),
        ),
    )
