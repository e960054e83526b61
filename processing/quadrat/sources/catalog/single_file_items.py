"""Open Items whose data is one file, such as a flight strip or a point cloud, with the file readers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import shapely
from odc.geo.geom import Geometry

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.raster.source import RasterSource
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.sources.catalog.access import AssetAccess
from quadrat.sources.catalog.bands import is_mask, validate_no_cloud_settings
from quadrat.sources.catalog.items import StacAsset, StacItem, convert_to_wgs84
from quadrat.sources.catalog.multi_date import build_multi_date_source, index_days
from quadrat.sources.catalog.sensors import get_wavelength, identify_product
from quadrat.sources.files import open_rasters
from quadrat.sources.files.header import read_header
from quadrat.sources.files.source import FileSource
from quadrat.sources.files.source_builder import validate_no_raster_settings
from quadrat.storage.redaction import redact_url

if TYPE_CHECKING:
    from quadrat.sources.point_cloud import PointCloud

SATELLITE_ONLY_SETTINGS = ("skip_unreadable", "max_cloud", "max_days", "min_clear")
MIN_REVISIT_OVERLAP = 0.8
"""The overlap with other days' scenes above which a scene is a revisit. Adjacent strips overlap by less."""
MAX_LIDAR_FLIGHT_INTERVAL = timedelta(days=45)
"""Flights further apart than this are separate LiDAR surveys."""
MAX_LIDAR_SURVEY_OVERLAP = 0.1


def find_single_data_asset(item: StacItem, settings: CatalogSettings) -> StacAsset | None:
    """Return the asset that holds all of the data of `item`, or None if it has one asset per band."""
    if settings.asset:
        if settings.asset not in item.assets:
            raise RecipeError(
                f"The Item '{item.id}' has no asset '{settings.asset}'. "
                f"{format_suggestion(settings.asset, item.assets)}"
            )
        return item.assets[settings.asset]
    if identify_product(item):
        return None
    readable = [asset for asset in item.assets.values() if asset.is_point_cloud or asset.is_raster]
    measurements = [asset for asset in readable if not is_mask(asset) and "visual" not in asset.roles | {asset.key}]
    candidates = [asset for asset in measurements if "data" in asset.roles] or measurements or readable
    if not candidates:
        raise SourceError(f"The Item '{item.id}' has no GeoTIFF, JPEG 2000 or LAZ asset. Choose another collection.")
    if len(candidates) > 1 and all(asset.is_point_cloud or len(asset.bands) > 1 for asset in candidates):
        raise RecipeError(
            f"The Item '{item.id}' has several data files. "
            f"Give `asset`: {format_list(asset.key for asset in candidates)}."
        )
    return candidates[0] if len(candidates) == 1 else None


def open_single_file_items(
    name: str, settings: CatalogSettings, items: Sequence[StacItem], area: Geometry
) -> RasterSource | PointCloud:
    access = AssetAccess(settings.credentials, settings.requester_pays)
    assets = {
        item.id: replace(asset, href=access.add_account(asset.href))
        for item in items
        if (asset := find_single_data_asset(item, settings))
    }
    _validate_item_types(name, settings, items, assets)
    validate_no_cloud_settings(name, settings)
    if assets[items[0].id].is_point_cloud:
        from quadrat.sources.point_cloud import open_point_cloud

        validate_no_raster_settings(name, settings)
        _validate_single_survey(name, settings, items)
        return open_point_cloud(name, [asset.href for asset in assets.values()], settings.crs)

    def open_mosaic(group_items: Sequence[StacItem]) -> FileSource:
        group_assets = [assets[item.id] for item in group_items]
        return open_rasters(
            name, [asset.href for asset in group_assets], _merge_item_metadata(settings, group_items, group_assets)
        )

    longitude = convert_to_wgs84(area).representative_point().x
    days: dict[date, list[StacItem]] = {}
    for item in items:
        days.setdefault(item.get_solar_day(longitude), []).append(item)
    details = {
        "catalog": redact_url(settings.catalog),
        "collection": settings.collection,
        "dates": settings.dates,
        "scenes": [{"id": item.id, "date": day.isoformat(), "used": True} for day in days for item in days[day]],
    }
    if settings.composite or settings.per or _has_revisits(days.values(), MIN_REVISIT_OVERLAP):
        if "least_cloudy" in settings.methods:
            raise RecipeError(
                f"'{name}' has no cloud masks, so its composite can be median, a percentile, "
                "or greenest if its bands include red and nir."
            )
        images = {day: open_mosaic(group) for day, group in days.items()}
        indexed_days = index_days([(day, band.name) for band in image.bands] for day, image in images.items())
        return build_multi_date_source(name, settings, list(images.values()), indexed_days, details)
    source = open_mosaic(items)
    return replace(source, details={**details, **source.details})


def _validate_item_types(
    name: str, settings: CatalogSettings, items: Sequence[StacItem], assets: dict[str, StacAsset]
) -> None:
    id_by_type = {assets[item.id].is_point_cloud if item.id in assets else None: item.id for item in items}
    if len(id_by_type) > 1:
        raise SourceError(
            f"'{name}' mixes different types of Item ({format_list(id_by_type.values())}). "
            "Make a source of each, with `collection` or `where`."
        )
    for key in SATELLITE_ONLY_SETTINGS:
        if getattr(settings, key) != CatalogSettings.model_fields[key].default:
            raise RecipeError(f"'{name}' has one file for each Item, and `{key}` is for satellite scenes. Remove it.")


def _validate_single_survey(name: str, settings: CatalogSettings, items: Sequence[StacItem]) -> None:
    """Raise if several surveys would be merged into one canopy. With `dates`, adjacent surveys are allowed."""
    surveys = [[items[0]]]
    for previous, item in pairwise(items):
        if item.start - previous.start > MAX_LIDAR_FLIGHT_INTERVAL:
            surveys.append([])
        surveys[-1].append(item)
    if len(surveys) > 1 and (
        not settings.dates
        or any(item.footprint is None for item in items)
        or _has_revisits(surveys, MAX_LIDAR_SURVEY_OVERLAP)
    ):
        periods = [f"{survey[0].start.date()}/{survey[-1].end.date()}" for survey in surveys]
        raise RecipeError(
            f"'{name}' has point clouds of {len(surveys)} surveys ({format_list(periods)}), which cannot be merged. "
            f"Choose one with `dates`, as in dates: {periods[-1]}."
        )


def _has_revisits(acquisitions: Iterable[Sequence[StacItem]], min_overlap: float) -> bool:
    covered: shapely.Geometry = shapely.Polygon()
    for items in acquisitions:
        footprint = shapely.union_all([item.footprint for item in items])
        if footprint.intersection(covered).area > min_overlap * min(footprint.area, covered.area):
            return True
        covered = covered.union(footprint)
    return False


def _merge_item_metadata(
    settings: CatalogSettings, items: Sequence[StacItem], assets: Sequence[StacAsset]
) -> CatalogSettings:
    """Return `settings` with the Items' metadata for each value that neither the recipe nor the file sets."""
    header = read_header(assets[0].href)
    declared = [_get_declared_settings(asset) for asset in assets]
    is_missing_in_file = {
        "band_names": not any(band.name for band in header.bands) and settings.sensor is None,
        "wavelengths": not any(band.wavelength for band in header.bands),
        "scale": all((band.scale, band.offset) == (1, 0) for band in header.bands),
        "offset": all((band.scale, band.offset) == (1, 0) for band in header.bands),
        "nodata": not any(band.nodata for band in header.bands),
    }
    update: dict[str, Any] = {} if header.crs or settings.crs else {"crs": items[0].get_declared_crs(assets[0])}
    for key in (key for key in is_missing_in_file if is_missing_in_file[key] and getattr(settings, key) is None):
        if key in ("scale", "offset") and len({asset_settings[key] for asset_settings in declared}) > 1:
            raise SourceError(
                f"The Items {format_list([item.id for item in items], 3)} differ in {key}, "
                f"and their files declare none. Ingest each file with its {key}, or make a source of each."
            )
        if (value := declared[0][key]) is not None and (key == "nodata" or len(value) == len(header.bands)):
            update[key] = value
    return settings.model_copy(update=update)


def _get_declared_settings(asset: StacAsset) -> dict[str, Any]:
    """Convert the metadata of `asset` to source settings, with None for each that it does not declare."""
    names = tuple(band.get("common_name") or band.get("name") for band in asset.bands)
    if len(set(names)) < len(names):
        names = tuple(band.get("name") for band in asset.bands)
    wavelengths = tuple(map(get_wavelength, asset.bands))
    scales, offsets = (
        tuple(band.get("scale") or 1 for band in asset.bands),
        tuple(band.get("offset") or 0 for band in asset.bands),
    )
    nodata = asset.bands[0].get("nodata")
    return {
        "band_names": names if all(names) and len(set(names)) == len(names) else None,
        "wavelengths": wavelengths if all(wavelengths) else None,
        "scale": scales if set(scales) != {1} else None,
        "offset": offsets if any(offsets) else None,
        "nodata": nodata if isinstance(nodata, int | float) else None,
    }
