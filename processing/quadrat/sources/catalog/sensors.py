"""Recognise an Item's product, and find the asset of each of its bands."""

import re

from quadrat.raster.wavelengths import convert_to_nanometres
from quadrat.sources.catalog.documents import StacDocument
from quadrat.sources.catalog.items import StacAsset, StacItem
from quadrat.sources.sensors import (
    HLS_L30,
    HLS_S30,
    LANDSAT_4_7,
    LANDSAT_8_9,
    SENTINEL_2,
    Sensor,
    SensorBand,
    SensorProduct,
    normalize_band_name,
)

WAVELENGTH_TOLERANCE = 0.05
"""The maximum relative difference between a declared and a nominal band centre."""


def identify_product(item: StacItem) -> SensorProduct | None:
    """Return the sensor and processing level, whichever catalogue holds the Item."""
    keys = ("platform", "eo:platform", "constellation", "s2:product_type", "product:type", "landsat:correction")
    text = " ".join([item.id, item.collection or "", *(str(item.properties.get(key, "")) for key in keys)]).lower()
    if hls := re.search(r"\bhls\d?[._-]?([ls])30", text):
        product = HLS_L30 if hls[1] == "l" else HLS_S30
    elif re.search(r"sentinel.?2|\bs2[a-d]_|s2msi", text) and (re.search("l2a|msi2a", text) or find_asset(item, "scl")):
        product = SENTINEL_2
    elif re.search(r"landsat|\bl[cte]0\d_", text) and re.search(r"l2s[pr]|c2.?l2", text):
        product = LANDSAT_4_7 if re.search(r"landsat.?[457]|\bl[te]0[457]_", text) else LANDSAT_8_9
    else:
        return None
    # A user's multi-band stack of such a scene has no per-band assets, and is read as a single file.
    return product if any(_find_assets(item, *_get_asset_keys(band)) for band in product.bands) else None


def find_band_asset(item: StacItem, sensor: Sensor, band: SensorBand) -> StacAsset | None:
    """Return the finest asset of `band`. An asset's band metadata takes precedence over its key."""
    for asset in _find_assets(item, *_get_asset_keys(band)):
        if _identify_band(asset, sensor, default=band) == band:
            return asset
    # Earth Search's `-jp2` copies are in a requester-pays bucket, and differ in offset.
    matches = [
        asset
        for key, asset in item.assets.items()
        if asset.is_raster and not key.endswith("-jp2") and _identify_band(asset, sensor, default=None) == band
    ]
    return matches[0] if len(matches) == 1 else None


def find_asset(item: StacItem, key: str) -> StacAsset | None:
    return next(iter(_find_assets(item, key)), None)


def get_wavelength(band: StacDocument) -> float | None:
    """Return the centre in nanometres. STAC specifies micrometres, but not every catalogue complies."""
    centres = convert_to_nanometres([band["center_wavelength"]]) if band.get("center_wavelength") else None
    return centres[0] if centres else None


def _get_asset_keys(band: SensorBand) -> tuple[str, ...]:
    return band.name, f"b{band.code}", *band.aliases


def _find_assets(item: StacItem, *keys: str) -> list[StacAsset]:
    """Return the assets with any spelling of `keys`, finest first: B04_10m sorts before B04_20m."""
    normalized_keys = set(map(normalize_band_name, keys))
    return [item.assets[key] for key in sorted(item.document["assets"]) if normalize_band_name(key) in normalized_keys]


def _identify_band(asset: StacAsset, sensor: Sensor, default: SensorBand | None) -> SensorBand | None:
    """Return the band that the asset's metadata declares, or `default` if it declares none."""
    if len(asset.bands) > 1:
        return None
    if wavelength := get_wavelength(asset.bands[0]):
        errors = {band: abs(wavelength / band.wavelength - 1) for band in sensor.bands if band.wavelength}
        nearest = min(errors, key=errors.__getitem__)
        return nearest if errors[nearest] <= WAVELENGTH_TOLERANCE else None
    declared = sensor.find_band(asset.bands[0].get("common_name") or "")
    # The common name `nir` includes the narrow near-infrared bands.
    return default if not declared or (default and default.name.startswith(declared.name + "0")) else declared
