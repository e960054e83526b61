"""Select a source's bands, and find the asset of each."""

import re
from collections import Counter
from collections.abc import Sequence
from urllib.parse import urlsplit

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.raster.layer import Band
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.sources.catalog.composite_bands import COUNT_BAND
from quadrat.sources.catalog.documents import StacDocument
from quadrat.sources.catalog.items import StacAsset, StacItem
from quadrat.sources.catalog.sensors import find_band_asset, get_wavelength
from quadrat.sources.files.bands import select_band_indices
from quadrat.sources.files.header import FileBand
from quadrat.sources.files.wavelengths import resolve_wavelengths_setting
from quadrat.sources.sensors import OPTIONAL_BANDS, SENSORS, SensorProduct

MASK_ROLES = {"cloud", "cloud-shadow", "snow-ice", "water-mask", "data-mask", "saturation", "mask", "udm", "udm2", "qa"}
MASK_KEY_PATTERN = re.compile(
    r"(?i)(^|[\W_])(\w*mask|udm2?|qa|qc|quality|scl|cl[mp]|cld|snw|clouds?|clearob|totalob)($|[\W_])"
)
COMMON_NAME_TOLERANCE = 0.1


class AvailableBands:
    """The bands of `items`, named as in `sensor`, or as in the Items if the sensor is unknown."""

    def __init__(self, source: str, items: Sequence[StacItem], sensor: SensorProduct | None) -> None:
        self._source, self._items, self._sensor = source, items, sensor
        self._keys = {} if sensor else _get_asset_keys(items)
        bands = [Band(band.name, band.wavelength) for band in sensor.bands] if sensor else list(self._keys)
        self._bands = {band.name: band for band in bands}

    def select_bands(self, settings: CatalogSettings) -> list[Band]:
        """Return the layer's bands, according to `bands`, `wavelengths` and `wavelength_range` of `settings`."""
        for key in ("band_names", "sensor"):
            if getattr(settings, key):
                raise RecipeError(f"'{self._source}' takes its bands from the Items. Remove `{key}`, and use `bands`.")
        if self._sensor is None:
            validate_no_cloud_settings(self._source, settings)
        bands = (
            list(dict.fromkeys(map(self._resolve_band, settings.bands)))
            if settings.bands
            else self._get_default_bands()
        )
        if settings.wavelengths:
            centres = resolve_wavelengths_setting(settings.wavelengths)
            if len(centres) != len(bands):
                raise RecipeError(
                    f"`wavelengths` needs one value for each of {format_list(band.name for band in bands)}."
                )
            bands = [band._replace(wavelength=centre) for band, centre in zip(bands, centres, strict=True)]
        file_bands = [FileBand(band_number, band.name, band.wavelength) for band_number, band in enumerate(bands, 1)]
        return [
            bands[index]
            for index in select_band_indices(self._source, file_bands, settings.model_copy(update={"bands": None}))
        ]

    def get_input_band_names(self, bands: Sequence[Band], methods: Sequence[str]) -> list[str]:
        """Return the names of the scene bands needed to composite `bands` with `methods`."""
        names = [band.name for band in bands if band.name != COUNT_BAND]
        if "greenest" in methods:
            if not {"red", "nir"} <= self._bands.keys():
                raise RecipeError(f"'{self._source}' has no bands named red and nir, which greenest needs.")
            names += ["red", "nir"]
        return list(dict.fromkeys(names)) or [self._get_default_bands()[0].name]

    def find_asset(self, item: StacItem, name: str) -> StacAsset | None:
        if self._sensor is None:
            return item.assets.get(self._keys[self._bands[name]])
        sensor_band = self._sensor.find_band(name)
        return find_band_asset(item, self._sensor.sensor, sensor_band) if sensor_band else None

    def _get_default_bands(self) -> list[Band]:
        """Return the default bands: for a partially downloaded catalogue, only the downloaded ones.

        An Item that lacks one is excluded later. An unknown sensor's asset counts if half of the Items have it.
        """
        min_item_count = 1 if self._sensor else len(self._items) / 2
        item_assets = {
            band: [(item, asset) for item in self._items if (asset := self.find_asset(item, name))]
            for name, band in self._bands.items()
            if not (self._sensor and name in OPTIONAL_BANDS)
        }
        common_bands = [
            band for band, pairs in item_assets.items() if len(pairs) >= min_item_count and not is_mask(pairs[0][1])
        ]
        if not common_bands:
            examples = format_list([item.id for item in self._items], 3)
            raise SourceError(f"The Items of '{self._source}' ({examples}) share no band. Choose some with `where`.")
        return [
            band
            for band in common_bands
            if all(has_same_host(item.location, asset.href) for item, asset in item_assets[band])
        ] or common_bands

    def _resolve_band(self, name: str) -> Band:
        """Return the band whose name or provider alias is `name`."""
        if name == COUNT_BAND:
            return Band(COUNT_BAND)
        if self._sensor and (sensor_band := self._sensor.find_band(name)):
            return self._bands[sensor_band.name]
        bands_by_alias = {key.lower(): band for band, key in self._keys.items()}
        bands_by_alias |= {band.name.lower(): band for band in self._keys}
        if name.lower() in bands_by_alias:
            return bands_by_alias[name.lower()]
        raise RecipeError(
            f"'{self._source}' has no band '{name}'. {format_suggestion(name, [*self._bands, COUNT_BAND])}"
        )


def _get_asset_keys(items: Sequence[StacItem]) -> dict[Band, str]:
    """Return an unknown sensor's asset keys by band, sorted by wavelength: databases return assets in any order."""
    assets = {key: asset for item in items for key, asset in item.assets.items() if asset.is_raster}
    declared_bands = {key: asset.bands[0] for key, asset in assets.items() if len(asset.bands) == 1}
    names = {key: _get_band_name(key, band) for key, band in declared_bands.items()}
    name_counts = Counter(names.values())
    names = {key: name if name_counts[name] == 1 else key for key, name in names.items()}
    bands = {Band(name, get_wavelength(declared_bands[key])): key for key, name in names.items()}
    return dict(sorted(bands.items(), key=lambda entry: (entry[0].wavelength or 0, entry[0].name)))


def _get_band_name(key: str, band: StacDocument) -> str:
    """Return the declared common name, or else `key` unless it is a common name that the wavelength contradicts."""
    wavelength = get_wavelength(band)
    matches = (sensor.find_band(key) for sensor in SENSORS.values())
    centres = [match.wavelength for match in matches if match and match.wavelength and match.name == key.lower()]
    contradicts_key = (
        wavelength and centres and all(abs(wavelength / centre - 1) > COMMON_NAME_TOLERANCE for centre in centres)
    )
    return band.get("common_name") or (f"{wavelength:g} nm" if contradicts_key else key)


def has_same_host(href: str, other: str) -> bool:
    """Return whether both hrefs are local, or on the same server or bucket."""
    return urlsplit(href).netloc == urlsplit(other).netloc


def is_mask(asset: StacAsset) -> bool:
    return bool(asset.roles & MASK_ROLES) or asset.key.lower() in MASK_ROLES or bool(MASK_KEY_PATTERN.search(asset.key))


def validate_no_cloud_settings(source_name: str, settings: CatalogSettings) -> None:
    """Raise if `settings` need a cloud mask. Call this for Items that have none in a supported format."""
    defaults = {key: field.default for key, field in CatalogSettings.model_fields.items()}
    # A run's stored recipe lists every default, so there a default value is not an explicit request.
    is_stored_recipe = settings.model_fields_set >= {key for key, default in defaults.items() if default is not None}
    requests_mask = settings.mask != defaults["mask"] or ("mask" in settings.model_fields_set and not is_stored_recipe)
    requested = {
        "mask": settings.mask and requests_mask,
        "max_cloud": settings.max_cloud != defaults["max_cloud"],
        "cloud_buffer": settings.cloud_buffer not in (0, defaults["cloud_buffer"]),
    }
    if key := next(filter(requested.get, requested), None):
        raise RecipeError(
            f"`{key}` of '{source_name}' needs a cloud mask, which is read only from the Items of Sentinel-2 L2A, "
            "Landsat Collection 2 Level-2 and HLS scenes. Remove it, and select clear scenes with `dates` or `where`."
        )
