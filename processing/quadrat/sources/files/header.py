"""Read a raster file's metadata: its grid, bands, storage layout and tags."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyproj
from affine import Affine
from odc.geo.crs import CRS
from rasterio.enums import Interleaving, MaskFlags
from rasterio.io import DatasetReader

from quadrat.execution.keys import compute_digest
from quadrat.raster.height_units import METRES_PER_UNIT, get_height_unit
from quadrat.recipe.dates import Period
from quadrat.sources.files.chunks import StoredRaster
from quadrat.sources.files.containers import ArrayContainer, split_container_href
from quadrat.sources.files.envi import EnviHeader, read_envi_header
from quadrat.sources.files.validation import fingerprint_vrt_source, validate_dataset, validate_size
from quadrat.sources.files.variables import read_variables
from quadrat.sources.files.vrt import list_vrt_sources
from quadrat.sources.files.wavelengths import normalize_wavelengths, read_declared_wavelengths
from quadrat.sources.fingerprint import FileState, get_file_state
from quadrat.sources.gdal import read_raster
from quadrat.storage.prefetch import map_hrefs

BAD_BAND_TAG = "bad_band"
"""The band tag that stores ENVI's bad band list (`bbl`) in an ingested file."""
HEIGHT_UNIT_TAG = "height_unit_metres"
"""The tag that stores the vertical unit in an ingested file, whose CRS is two-dimensional."""
MAX_STRIP_VALUES = 2**24
METRES_PER_BAND_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), METRES_PER_UNIT["metre"]),
    **dict.fromkeys(("ft", "foot", "feet"), METRES_PER_UNIT["foot"]),
    **dict.fromkeys(("us survey foot", "us-ft", "ftus"), METRES_PER_UNIT["us_foot"]),
}


class FileBand(NamedTuple):
    """A band's metadata. Its `repr` is hashed into cache keys and ingested assets' names: do not rename its fields."""

    number: int
    """GDAL's one-based band number."""
    name: str = ""
    wavelength: float | None = None
    nodata: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    color: str = "undefined"
    bad: bool = False
    alias: str = ""
    """The name in the file or the supplier's specification, if it differs from `name`."""
    time: Period | None = None
    """The date of a band along a time dimension."""
    variable: str | None = None
    """The name of such a band without its date."""

    def __repr__(self) -> str:
        """Omit `time` and `variable`, which the keys in stored catalogues and runs do not include."""
        fields = (f"{name}={value!r}" for name, value in self._asdict().items() if name not in ("time", "variable"))
        return f"FileBand({', '.join(fields)})"


@dataclass(frozen=True)
class RasterHeader:
    pixels: StoredRaster
    crs: CRS | None
    transform: Affine
    bands: tuple[FileBand, ...]
    has_mask: bool
    """Whether an internal or sidecar mask band marks the valid pixels."""
    tags: dict[str, str]
    """With lower-case keys."""
    notes: tuple[str, ...]
    height_unit: float | None
    """As `Layer.height_unit`."""
    source_hrefs: tuple[str, ...]
    """The source files of a VRT, or the container of a variable."""

    @property
    def href(self) -> str:
        return self.pixels.href


def read_headers(hrefs: Sequence[str]) -> list[RasterHeader]:
    return map_hrefs(read_header, hrefs)


def read_header(href: str) -> RasterHeader:
    if container := split_container_href(href):
        return _read_container_header(href, ArrayContainer.from_href(container[0]), container[1])
    state = get_file_state(href)
    return read_raster(
        href, partial(_read_dataset_header, href, state), version=state.fingerprint, sidecars=bool(state.sidecars)
    )


def _read_container_header(href: str, container: ArrayContainer, selector: str) -> RasterHeader:
    """Describe the variables at or below `selector` as one raster, with their bands concatenated."""
    variables, notes = read_variables(container, selector)
    first, has_measurements = variables[0], not all(variable.is_flag for variable in variables)
    pairs = [(variable, band) for variable in variables for band in variable.bands]
    bands = tuple(
        FileBand(
            number=number,
            name=band.name,
            wavelength=band.wavelength,
            nodata=variable.fill_values,
            scale=variable.scale,
            offset=variable.offset,
            bad=variable.is_flag and has_measurements,
            time=Period.parse(f"{band.time[:10]}/{band.time[:10]}") if band.time and band.time != "NaT" else None,
            variable=band.variable,
        )
        for number, (variable, band) in enumerate(pairs, 1)
    )
    pixels = StoredRaster(
        href=href,
        version=container.version,
        has_sidecars=False,
        shape=first.shape,
        band_count=len(bands),
        dtype=np.result_type(*(variable.dtype for variable in variables)).name,
        block_shape=first.block_shape,
        is_uncompressed=False,
        is_pixel_interleaved=False,
        variables=tuple(variable.stored for variable in variables),
    )
    tags = {key.lower().removeprefix("nc_global#"): text for key, text in first.tags.items()}
    if len(times := {band.time for _, band in pairs if band.time}) == 1:
        tags["acquisition_time"] = times.pop()
    crs, height_unit = _parse_spatial_reference(first.crs.to_wkt() if first.crs else "", first.unit)
    return RasterHeader(pixels, crs, first.transform, bands, False, tags, tuple(notes), height_unit, (container.href,))


def _read_dataset_header(href: str, state: FileState, dataset: DatasetReader) -> RasterHeader:
    envi = read_envi_header(href, dataset)
    tags = {key.lower(): text for domain in ("IMAGERY", None) for key, text in dataset.tags(ns=domain).items()}
    validate_dataset(href, dataset)
    validate_size(href, state, dataset, envi)
    source_hrefs = list_vrt_sources(href, dataset.files) if dataset.driver == "VRT" else ()
    pixels = StoredRaster(
        href=href,
        version=compute_digest(state.fingerprint, map_hrefs(fingerprint_vrt_source, source_hrefs))
        if source_hrefs
        else state.fingerprint,
        has_sidecars=bool(state.sidecars),
        shape=dataset.shape,
        band_count=dataset.count,
        dtype=dataset.dtypes[0],
        block_shape=_get_block_shape(dataset),
        is_uncompressed=dataset.driver in ("GTiff", "ENVI", "EHdr") and dataset.compression is None,
        is_pixel_interleaved=dataset.interleaving == Interleaving.pixel,
        raw_layout=envi.get_raw_layout(dataset) if os.path.isfile(href) else None,
    )
    bands, notes = _read_bands(dataset, envi)
    crs, height_unit = _parse_spatial_reference(dataset.crs.to_wkt() if dataset.crs else "", dataset.units[0] or "")
    if (tagged_unit := tags.get(HEIGHT_UNIT_TAG)) is not None:
        height_unit = float(tagged_unit) if tagged_unit.replace(".", "", 1).isdecimal() else None
    return RasterHeader(
        pixels=pixels,
        crs=crs,
        transform=dataset.transform,
        bands=bands,
        # With `nodata` among the flags, the mask is that of a fill colour, such as white.
        has_mask=set(dataset.mask_flag_enums[0]) - {MaskFlags.nodata} == {MaskFlags.per_dataset},
        tags=tags | envi.fields,
        notes=notes,
        height_unit=height_unit,
        source_hrefs=source_hrefs,
    )


def _get_block_shape(dataset: DatasetReader) -> tuple[int, int]:
    """Use tall strips for JPEG and PNG, since every backward seek decodes them again from the first row."""
    if dataset.driver not in ("JPEG", "PNG"):
        return dataset.block_shapes[0]
    return max(MAX_STRIP_VALUES // (dataset.width * dataset.count), 1), dataset.width


@cache
def _parse_spatial_reference(wkt: str, band_unit: str) -> tuple[CRS | None, float | None]:
    """Return the horizontal CRS and the height unit in metres. `wkt` and `band_unit` may be empty."""
    # GDAL reports the vertical unit of a GeoTIFF 1.0 as the band's, and omits it from the CRS.
    height_unit = METRES_PER_BAND_UNIT.get(band_unit.lower()) or (get_height_unit(pyproj.CRS(wkt)) if wkt else 1.0)
    return _parse_horizontal_crs(wkt) if wkt else None, height_unit


@cache
def _parse_horizontal_crs(wkt: str) -> CRS | None:
    """Return the two-dimensional CRS, or None for an engineering CRS such as ENVI's 'Arbitrary'."""
    horizontal = CRS(wkt).proj.to_2d()
    if not (horizontal.is_projected or horizontal.is_geographic):
        return None
    code = horizontal.to_epsg(min_confidence=90)
    return CRS(f"EPSG:{code}") if code else CRS(horizontal.to_wkt())


def _read_bands(dataset: DatasetReader, envi: EnviHeader) -> tuple[tuple[FileBand, ...], tuple[str, ...]]:
    count = dataset.count
    names = [(text or "").strip() for text in dataset.descriptions]
    if envi.fields:
        # GDAL appends the wavelength to an ENVI band's name.
        names = envi.get_list("band_names") if len(envi.get_list("band_names")) == count else [""] * count
    if centres := envi.get_numbers("wavelength", count):
        wavelengths, notes = normalize_wavelengths(dict(enumerate(centres)), envi.fields.get("wavelength_units", ""))
    else:
        wavelengths, notes = read_declared_wavelengths(dataset, names)
    good_flags = envi.get_numbers("bbl", count) or [1] * count
    divisor = next(filter(None, envi.get_numbers("reflectance_scale_factor", 1)), 1)
    ignore_values = envi.get_numbers("data_ignore_value", 1)
    # A header may declare the same factor twice, as a gain and as the scale factor.
    divisors = [1 if math.isclose(gain * divisor, 1) else divisor for gain in dataset.scales]
    columns = zip(
        names, dataset.nodatavals, dataset.scales, dataset.offsets, dataset.colorinterp, divisors, strict=True
    )
    bands = tuple(
        FileBand(
            number=index + 1,
            name=name,
            wavelength=wavelengths.get(index),
            nodata=tuple(fill for fill in ignore_values or [nodata] if fill is not None),
            scale=gain / band_divisor,
            offset=offset / band_divisor,
            color=color.name,
            bad=not good_flags[index] or dataset.get_tag_item(BAD_BAND_TAG, bidx=index + 1) == "yes",
        )
        for index, (name, nodata, gain, offset, color, band_divisor) in enumerate(columns)
    )
    return bands, notes
