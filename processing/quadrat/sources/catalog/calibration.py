"""Decide each Item's scale and offset, from its metadata and, for Sentinel-2's offset, from its pixels."""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np
from rasterio.io import DatasetReader

from quadrat.sources.catalog.items import StacAsset, StacItem
from quadrat.sources.sensors import SENTINEL_2, SensorBand, SensorProduct, resolve_sentinel_2_offset

DARK_PIXEL_THRESHOLD = 700
"""With 1000 added, this is a reflectance of -0.03, which hardly any real pixel has."""
MAX_DARK_FRACTION_IF_UNCERTAIN = 0.02
MAX_DARK_FRACTION_IF_CERTAIN = 0.3
MAX_SAMPLE_SIZE = 256
TILES_PER_SAMPLED_TILE = 40
"""Three of the 121 tiles of a 10 m Sentinel-2 band."""


class BandScaling(NamedTuple):
    scale: float
    offset: float
    reason: str
    is_certain: bool = True


def get_declared_scaling(asset: StacAsset) -> BandScaling | None:
    band = asset.bands[0]
    if band.get("scale") is None and band.get("offset") is None:
        return None
    return BandScaling(float(band.get("scale") or 1), float(band.get("offset") or 0), "stated in the Item")


def get_sensor_scaling(item: StacItem, asset: StacAsset, sensor: SensorProduct, band: SensorBand) -> BandScaling:
    """Return the scaling of a known sensor's `band`, from metadata only."""
    constants = sensor.get_scaling(band.name) or (1.0, 0.0)
    scaling = get_declared_scaling(asset) or BandScaling(*constants, f"the constants of {sensor.title}")
    if sensor is not SENTINEL_2:
        return scaling
    is_removed = item.properties.get("earthsearch:boa_offset_applied")
    resolved = BandScaling(scaling.scale, *resolve_sentinel_2_offset(get_processing_baseline(item), is_removed))
    is_declared = is_removed is None and asset.bands[0].get("offset") is not None
    return scaling if is_declared and resolved.offset else resolved


def verify_offset(scaling: BandScaling, dark_fraction: float) -> BandScaling:
    """Drop the offset if `dark_fraction` shows that it is already applied. A bright scene is inconclusive."""
    if dark_fraction > (MAX_DARK_FRACTION_IF_CERTAIN if scaling.is_certain else MAX_DARK_FRACTION_IF_UNCERTAIN):
        return BandScaling(scaling.scale, 0.0, f"{dark_fraction:.0%} of the pixels are too dark to hold the offset")
    return (
        scaling if scaling.is_certain else scaling._replace(reason=f"{scaling.reason}, and no pixels speak against it")
    )


def measure_dark_fraction(dataset: DatasetReader) -> float:
    """Return the fraction of valid pixels below `DARK_PIXEL_THRESHOLD`, from a sample that does not depend on the area.

    A JPEG 2000 overview downloads the whole file, and reaching a late tile costs a request for each earlier one, so
    its first tiles with data are sampled instead.
    """
    windows = [window for _, window in dataset.block_windows(1)] if dataset.driver == "JP2OpenJPEG" else [None]
    shape = tuple(min(size, MAX_SAMPLE_SIZE) for size in dataset.shape)
    samples = (dataset.read(1, window=window, out_shape=shape, masked=True).filled(0) for window in windows)
    valid_samples = (sample[sample > 0] for sample in samples if (sample > 0).any())
    selected = list(islice(valid_samples, max(len(windows) // TILES_PER_SAMPLED_TILE, 1)))
    return float(np.mean(np.concatenate(selected) < DARK_PIXEL_THRESHOLD)) if selected else 0.0


def get_processing_baseline(item: StacItem) -> float | None:
    """Return the Sentinel-2 processing baseline. The date does not imply it, since old scenes are reprocessed."""
    for key in ("s2:processing_baseline", "processing:version"):
        if re.fullmatch(r"\d\d?\.\d\d?", text := str(item.properties.get(key))):
            return float(text)
    baseline_match = re.search(r"_N(\d{4})_", f"{item.id} {item.properties.get('s2:product_uri')}")
    return int(baseline_match[1]) / 100 if baseline_match else None
