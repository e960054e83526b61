"""Build a scene from a file's header, its delivery and the source's settings."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse

import numpy as np
import pyproj
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_count
from quadrat.raster.height_units import get_height_unit
from quadrat.recipe.rasters import RasterSettings
from quadrat.sources.coregistration import shift_grid
from quadrat.sources.files.chunks import MASK_BAND
from quadrat.sources.files.cloud_masks import QualityMask, open_cloud_mask
from quadrat.sources.files.deliveries import Delivery, find_delivery
from quadrat.sources.files.header import FileBand, RasterHeader
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.files.scene import CoverageMask, FileScene
from quadrat.sources.files.wavelengths import resolve_wavelengths_setting
from quadrat.sources.gdal import read_raster
from quadrat.sources.sensors import SENSORS, parse_band_code, parse_band_label
from quadrat.storage.redaction import redact_url

DEFAULT_NODATA = -9999.0
MASK_APPLIED_NOTE = "clouds and faults are masked by the delivery's own mask file"
MASK_MISSING_NOTE = "clouds are not masked where the delivery's mask file is missing"
RGB_BAND_NAMES = ("red", "green", "blue")
# Default names that programs give to unnamed bands: `Band 1`, `layer_2`, `ortho.3`.
PLACEHOLDER_NAME_PATTERN = re.compile(r"(?i)(?:(?:band|layer|lyr)[ _.]?|[a-z]\w*\.)(\d+)")


@dataclass
class HeaderInterpreter:
    """Interprets the headers of one source consistently, and collects notes for the user."""

    settings: RasterSettings
    notes: dict[str, None] = field(default_factory=dict)
    _alpha_is_data: bool | None = None
    _interned_bands: dict[tuple[FileBand, ...], tuple[FileBand, ...]] = field(default_factory=dict)

    def build_scene(self, header: RasterHeader) -> FileScene:
        self.notes |= dict.fromkeys(header.notes)
        delivery = find_delivery(header, self.settings.sensor)
        product = delivery.file.layout.product if delivery else None
        alpha = self._find_alpha_band(header)
        bands = self._assign_names(header, [band for band in header.bands if band is not alpha], delivery)
        bands = self._apply_scaling(header, self._assign_wavelengths(header, bands), delivery)
        coverage = (
            CoverageMask(header.pixels, alpha.number if alpha else MASK_BAND[0]) if alpha or header.has_mask else None
        )
        extra_nodata = [
            value
            for value in (product.nodata if product else None, self.settings.nodata)
            if value is not None and value is not False
        ]
        is_untagged = not (extra_nodata or self.settings.nodata is False or any(band.nodata for band in bands))
        if is_untagged and header.pixels.dtype not in ("uint8", "int8", "uint16", "uint32", "uint64"):
            extra_nodata = [DEFAULT_NODATA]
        final_bands = tuple(
            band._replace(nodata=tuple(dict.fromkeys([*filterfalse(math.isnan, band.nodata), *extra_nodata])))
            for band in bands
        )
        return FileScene(
            pixels=header.pixels,
            grid=shift_grid(
                GeoBox(header.pixels.shape, header.transform, self._resolve_crs(header)), self.settings.shift
            ),
            bands=self._interned_bands.setdefault(final_bands, final_bands),
            coverage_mask=coverage,
            quality_mask=self._open_cloud_mask(delivery),
            # In floats, such as a stack of heights or indices, 0 is a measurement.
            has_black_border=(
                is_untagged and not coverage and len(bands) >= len(RGB_BAND_NAMES) and "int" in header.pixels.dtype
            ),
            height_unit=self._resolve_height_unit(header),
            product=product.title if product else None,
            acquisition_time=delivery.acquisition_time if delivery else None,
        )

    def _open_cloud_mask(self, delivery: Delivery | None) -> QualityMask | None:
        if not (delivery and delivery.file.layout.masks and getattr(self.settings, "mask_clouds", True)):
            return None
        mask = open_cloud_mask(*delivery.mask_file, delivery.header) if delivery.mask_file else None
        self.notes[MASK_APPLIED_NOTE if mask else MASK_MISSING_NOTE] = None
        return mask

    def _resolve_height_unit(self, header: RasterHeader) -> float | None:
        unit = header.height_unit
        if unit == 1 and header.crs is None:
            unit = get_height_unit(self._resolve_crs(header).proj)
        # The `scale` setting may already convert feet to metres.
        return None if unit != 1 and self.settings.scale else unit

    def _resolve_crs(self, header: RasterHeader) -> CRS:
        crs, configured_crs = header.crs or self._configured_crs, self._configured_crs
        if crs is None:
            raise SourceError(
                f"{redact_url(header.href)} declares no coordinate system. Give `crs`, such as crs: EPSG:32633."
            )
        if (
            configured_crs
            and crs != configured_crs
            and not crs.proj.equals(configured_crs.proj, ignore_axis_order=True)
        ):
            raise SourceError(
                f"{redact_url(header.href)} is in {crs.proj.name}, but `crs` says {configured_crs.proj.name}. "
                "`crs` is for files that declare none: remove it, or correct the file."
            )
        if crs.geographic and not (abs(header.transform.c) <= 361 and abs(header.transform.f) <= 91):
            raise SourceError(
                f"{redact_url(header.href)} has its origin at {header.transform.c:.0f}, {header.transform.f:.0f}, "
                f"which cannot be degrees of {crs.proj.name}. Assign its projected coordinate system."
            )
        return crs

    @cached_property
    def _configured_crs(self) -> CRS | None:
        if not self.settings.crs:
            return None
        try:
            crs = pyproj.CRS.from_user_input(self.settings.crs)
        except pyproj.exceptions.CRSError:
            raise RecipeError(f"crs: '{self.settings.crs}' is not known. Use a code such as EPSG:32633.") from None
        # odc-geo cannot read a pair of codes, such as EPSG:2263+6360.
        return CRS(crs.to_wkt() if crs.is_compound else crs.to_string())

    def _find_alpha_band(self, header: RasterHeader) -> FileBand | None:
        """Return the alpha band. The tag is not enough: by default, GDAL sets it on the fourth of four 8-bit bands."""
        alpha = next((band for band in header.bands if band.color == "alpha"), None)
        if alpha is None or len(header.bands) == 1 or alpha.wavelength:
            return None
        names = self.settings.band_names or ()
        if name := names[alpha.number - 1] if len(names) == len(header.bands) else _get_declared_name(alpha):
            return alpha if re.search(r"(?i)^a$|alpha|mask|transp", name) else None
        if self._alpha_is_data is None:
            sample = read_raster(
                header.href,
                lambda file: file.read(alpha.number, out_shape=(16, 16)),
                sidecars=header.pixels.has_sidecars,
            )
            nonzero_values = sample[sample > 0]
            if not nonzero_values.size:
                return alpha
            self._alpha_is_data = bool(np.mean(nonzero_values == nonzero_values.max()) < 0.5)
        if self._alpha_is_data:
            self.notes[f"band {alpha.number} is tagged as transparency but holds an image, so it is kept"] = None
        return None if self._alpha_is_data else alpha

    def _assign_names(self, header: RasterHeader, bands: list[FileBand], delivery: Delivery | None) -> list[FileBand]:
        sensor = self.settings.sensor or (delivery.file.layout.product.sensor_name if delivery else None)
        configured_names = list(self.settings.band_names or ())
        if len(configured_names) == len(header.bands):
            configured_names = [configured_names[band.number - 1] for band in bands]
        if configured_names:
            _validate_setting_length(header, "band_names", configured_names, bands)
        declared_names = [_get_declared_name(band) for band in bands]
        if delivery and delivery.file.band_label and len(bands) == 1:
            declared_names = [delivery.file.band_label]
        names = configured_names or declared_names
        if sensor and len(bands) == 1 and not any(names):
            names = [parse_band_label(get_file_name(header.href))]
        # Only Sentinel-2 has a band 8A. An inferred sensor supplies wavelengths, but does not rename.
        inferred_sensor = "sentinel_2" if "8a" in map(parse_band_code, names) else None
        sensor_bands = SENSORS[sensor_name].match_bands(names) if (sensor_name := sensor or inferred_sensor) else None
        if not sensor_bands and configured_names and delivery and delivery.file.band_label:
            sensor_bands = SENSORS[sensor_name].match_bands(declared_names) if sensor_name else None
        if self.settings.sensor and not sensor_bands:
            raise SourceError(
                f"Cannot tell which {sensor} bands the {len(bands)} in {redact_url(header.href)} are. "
                "Give `band_names`, such as [B2, B3, B4] or [blue, green, red]."
            )
        if not any(names) and not sensor_bands and {band.color for band in bands} >= set(RGB_BAND_NAMES):
            names = [band.color if band.color in RGB_BAND_NAMES else "" for band in bands]
        named_bands = []
        for band, name, declared_name, match in zip(
            bands, names, declared_names, sensor_bands or [None] * len(bands), strict=True
        ):
            # `band_names` takes precedence, except for band codes that `sensor` maps to common names.
            use_common_name = self.settings.sensor and parse_band_code(name) if configured_names else sensor
            final_name = match.name if match and use_common_name else name
            named_bands.append(
                band._replace(
                    name=final_name or f"b{band.number}",
                    alias=name if name != final_name else declared_name,
                    wavelength=band.wavelength or (match.wavelength if match else None),
                )
            )
        name_counts = Counter(band.name for band in named_bands)
        return [
            band._replace(name=f"{band.name}_{band.number}") if name_counts[band.name] > 1 else band
            for band in named_bands
        ]

    def _assign_wavelengths(self, header: RasterHeader, bands: list[FileBand]) -> list[FileBand]:
        if not self._wavelengths:
            return bands
        _validate_setting_length(header, "wavelengths", self._wavelengths, bands)
        return [band._replace(wavelength=centre) for band, centre in zip(bands, self._wavelengths, strict=True)]

    @cached_property
    def _wavelengths(self) -> list[float]:
        return resolve_wavelengths_setting(self.settings.wavelengths) if self.settings.wavelengths else []

    def _apply_scaling(self, header: RasterHeader, bands: list[FileBand], delivery: Delivery | None) -> list[FileBand]:
        scale, offset = self.settings.scale, self.settings.offset
        scalings: Sequence[tuple[float, float]] = [(band.scale, band.offset) for band in bands]
        if delivery and set(scalings) == {(1, 0)} and "int" in header.pixels.dtype:
            scalings = self._calibrate(delivery, len(bands)) or scalings
        if scale or offset:
            scales = _broadcast_setting(header, "scale", scale or [scaling[0] for scaling in scalings], bands)
            # A `scale` that only repeats the delivery's does not remove the delivery's offset.
            default_offsets = [
                declared_offset if delivery and math.isclose(declared_scale, new_scale) else 0.0
                for (declared_scale, declared_offset), new_scale in zip(scalings, scales, strict=True)
            ]
            scalings = list(
                zip(scales, _broadcast_setting(header, "offset", offset or default_offsets, bands), strict=True)
            )
        return [band._replace(scale=pair[0], offset=pair[1]) for band, pair in zip(bands, scalings, strict=True)]

    def _calibrate(self, delivery: Delivery, band_count: int) -> Sequence[tuple[float, float]] | None:
        try:
            calibration = delivery.read_calibration(band_count)
        except SourceError:
            if self.settings.scale:
                return None
            raise
        if not calibration or len(calibration.scalings) != band_count:
            return None
        if not (self.settings.scale or self.settings.offset):
            self.notes[f"the delivery's numbers are scaled to {calibration.quantity}"] = None
        return calibration.scalings


def _get_declared_name(band: FileBand) -> str:
    placeholder = PLACEHOLDER_NAME_PATTERN.fullmatch(band.name)
    return "" if placeholder and int(placeholder[1]) == band.number else band.name


def _broadcast_setting(
    header: RasterHeader, key: str, values: Sequence[float], bands: Sequence[FileBand]
) -> Sequence[float]:
    return [values[0]] * len(bands) if len(values) == 1 else _validate_setting_length(header, key, values, bands)


def _validate_setting_length[Value](
    header: RasterHeader, key: str, values: Sequence[Value], bands: Sequence[FileBand]
) -> Sequence[Value]:
    if len(values) != len(bands):
        raise RecipeError(
            f"`{key}` has {format_count(len(values), 'entry', 'entries')}, but {redact_url(header.href)} has "
            f"{format_count(len(bands), 'band')}. "
            "Give one for each band in the file, and select bands with `bands`."
        )
    return values
