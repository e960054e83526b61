"""Simulated airborne, Sentinel-2 and Landsat scenes, stored in the formats of the real catalogues."""

import tempfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pystac
import shapely.geometry

from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.grid_serialization import serialize_shape_and_transform
from quadrat.raster.layer import Band
from quadrat.scaffold.demo.landscape import (
    ARABLE,
    BANDS,
    GRID,
    WATER,
    CoverMap,
    compute_clearing_mask,
    simulate_reflectance,
)
from quadrat.storage.stac import add_item
from quadrat.storage.store import Store

AIRBORNE_BANDS = [Band("blue", 475), Band("green", 555), Band("red", 660), Band("nir", 835)]
SECOND_YEAR_BRIGHTNESS = 1.12
SCL_SHADOW, SCL_VEGETATION, SCL_WATER, SCL_CLOUD = 3, 4, 6, 9
QA_CLEAR = 21824


class SyntheticAsset(NamedTuple):
    pixels: np.ndarray
    bands: Sequence[Band]
    fields: Mapping[str, Any]


def write_scenes(cover_map: CoverMap, catalog: Store) -> None:
    """Write two summers of scenes. In the second, a stand is felled and every scene is brighter."""
    felled = np.where(compute_clearing_mask(cover_map), ARABLE, cover_map).astype(np.uint8)
    for year, cover, brightness in ((2023, cover_map, 1.0), (2024, felled, SECOND_YEAR_BRIGHTNESS)):
        reflectance, rng = simulate_reflectance(cover, year) * brightness, np.random.default_rng(year)
        flight = SyntheticAsset(_convert_to_digital_numbers(reflectance[:4], 1e-4, 0, rng), AIRBORNE_BANDS, {})
        _write_item(catalog, "airborne", f"flight-{year}", datetime(year, 7, 12, 10, tzinfo=UTC), {"data": flight}, {})
        for month, is_cloudy in ((6, False), (7, True), (8, False)):
            _add_sentinel(catalog, datetime(year, month, 15, 10, tzinfo=UTC), reflectance, cover, is_cloudy, rng)
        _add_landsat(catalog, datetime(year, 7, 20, 10, tzinfo=UTC), reflectance, rng)


def _add_sentinel(
    catalog: Store,
    acquisition_time: datetime,
    reflectance: np.ndarray,
    cover: CoverMap,
    is_cloudy: bool,
    rng: np.random.Generator,
) -> None:
    observed = _downsample(reflectance, 5)
    quality = np.where(cover[5::10, 5::10] == WATER, SCL_WATER, SCL_VEGETATION).astype(np.uint8)
    row, col = np.indices(quality.shape)
    for shift, code in ((6, SCL_SHADOW), (0, SCL_CLOUD)) if is_cloudy else ():
        for centre_row, centre_col, radius in ((20, 22, 9), (24, 31, 7), (44, 62, 8)):
            quality[np.hypot(row - centre_row + shift, col - centre_col + shift) < radius] = code
    upsampled_quality = quality.repeat(2, axis=0).repeat(2, axis=1)
    observed = np.where(
        upsampled_quality == SCL_CLOUD, 0.55, np.where(upsampled_quality == SCL_SHADOW, 0.35 * observed, observed)
    )
    assets = _build_band_assets(BANDS, observed, 1e-4, -0.1, rng) | {
        "scl": SyntheticAsset(quality[None], [Band("scl")], {})
    }
    _write_item(
        catalog,
        "sentinel-2-c1-l2a",
        f"S2B_T33UXU_{acquisition_time:%Y%m%dT%H%M%S}_L2A",
        acquisition_time,
        assets,
        properties={
            "platform": "sentinel-2b",
            "constellation": "sentinel-2",
            "s2:processing_baseline": "05.09",
            "eo:cloud_cover": round(100 * float(np.mean(quality == SCL_CLOUD)), 1),
        },
    )


def _add_landsat(catalog: Store, acquisition_time: datetime, reflectance: np.ndarray, rng: np.random.Generator) -> None:
    observed = _downsample(reflectance, 15)
    assets = _build_band_assets([name.replace("nir", "nir08") for name in BANDS], observed, 2.75e-5, -0.2, rng)
    assets["qa_pixel"] = SyntheticAsset(np.full(observed[:1].shape, QA_CLEAR, np.uint16), [Band("qa_pixel")], {})
    _write_item(
        catalog,
        "landsat-c2-l2",
        f"LC08_L2SP_191023_{acquisition_time:%Y%m%d}_02_T1",
        acquisition_time,
        assets,
        properties={"platform": "landsat-8", "landsat:collection_category": "T1", "eo:cloud_cover": 0},
    )


def _downsample(reflectance: np.ndarray, factor: int) -> np.ndarray:
    return reflectance.reshape(len(reflectance), GRID.height // factor, factor, -1, factor).mean(axis=(2, 4))


def _convert_to_digital_numbers(
    observed: np.ndarray, scale: float, offset: float, rng: np.random.Generator
) -> np.ndarray:
    noisy = observed + rng.normal(0, 0.002, observed.shape)
    return np.rint((noisy.clip(0.001) - offset) / scale).astype(np.uint16)


def _build_band_assets(
    keys: Sequence[str], observed: np.ndarray, scale: float, offset: float, rng: np.random.Generator
) -> dict[str, SyntheticAsset]:
    fields = {"raster:bands": [{"nodata": 0, "data_type": "uint16", "scale": scale, "offset": offset}]}
    digital_numbers = _convert_to_digital_numbers(observed, scale, offset, rng)
    return {
        key: SyntheticAsset(pixels[None], [Band(key)], fields)
        for key, pixels in zip(keys, digital_numbers, strict=True)
    }


def _write_item(
    catalog: Store,
    collection: str,
    name: str,
    acquisition_time: datetime,
    rasters: Mapping[str, SyntheticAsset],
    properties: dict[str, Any],
) -> None:
    outline = GRID.extent.to_crs("EPSG:4326").geom
    properties = properties | {"proj:code": str(GRID.crs), "title": "Synthetic scene"}
    item = pystac.Item(
        name,
        shapely.geometry.mapping(outline),
        list(outline.bounds),
        acquisition_time,
        properties,
        stac_extensions=[
            "https://stac-extensions.github.io/projection/v2.0.0/schema.json",
            "https://stac-extensions.github.io/raster/v1.1.0/schema.json",
        ],
    )
    with tempfile.TemporaryDirectory() as directory:
        for key, raster in rasters.items():
            grid, file = GRID.zoom_to(raster.pixels.shape[1:]), Path(directory, f"{key}.tif")
            write_cog(
                file,
                grid,
                raster.bands,
                [(Window.from_grid(grid), raster.pixels)],
                dtype=raster.pixels.dtype.name,
                nodata=0,
            )
            catalog.upload(f"{collection}/{name}/{file.name}", file)
            fields = {**serialize_shape_and_transform(grid, "proj:"), **raster.fields}
            item.assets[key] = pystac.Asset(f"./{file.name}", None, None, pystac.MediaType.COG, ["data"], fields)
    add_item(
        catalog, collection, item, f"{collection}/{name}/item.json", f"Synthetic scenes in the form of {collection}."
    )
