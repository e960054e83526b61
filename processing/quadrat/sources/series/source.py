"""Open a file source, as a time series or a composite if its settings ask for one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from odc.geo.geom import Geometry

from quadrat.core.errors import NoClearScenes, RecipeError, SourceError
from quadrat.core.formatting import format_count, format_list
from quadrat.raster.grid import list_tiles, project_footprint
from quadrat.raster.source import RasterSource
from quadrat.recipe.dates import Period, resolve_period
from quadrat.recipe.rasters import FileSettings
from quadrat.sources.catalog.multi_date import (
    DayBands,
    MultiDateSource,
    build_multi_date_source,
    index_days,
    validate_band_names,
)
from quadrat.sources.files.header import read_headers
from quadrat.sources.files.paths import find_files, is_point_cloud
from quadrat.sources.files.source import FileSource
from quadrat.sources.files.source_builder import MAX_LISTED_FILES, open_band_files, open_files, open_image
from quadrat.sources.sensors import HLS_L30, HLS_S30, LANDSAT_4_7, LANDSAT_8_9, SENTINEL_2
from quadrat.sources.series.acquisitions import DatedFile, build_undated_error, read_file_dates
from quadrat.sources.series.images import DatedImage, ImageOpener
from quadrat.sources.series.masks import MaskIndex
from quadrat.storage.redaction import redact_url

if TYPE_CHECKING:
    from quadrat.sources.point_cloud import PointCloud

SCAN_TILE_SIZE = 128
RANKING_TILE_COUNT = 64
"""The number of tiles in which `least_cloudy` counts each day's clear pixels."""
SURFACE_REFLECTANCE_TITLES = {product.title for product in (SENTINEL_2, LANDSAT_8_9, LANDSAT_4_7, HLS_S30, HLS_L30)}


def open_file_source(name: str, settings: FileSettings, area: Geometry | None = None) -> RasterSource | PointCloud:
    """Open the files of `settings`. Dates with no clear pixel in `area` (default: anywhere) are excluded."""
    if not (settings.selects_dates or settings.cloud_mask):
        return open_files(name, settings)
    mask_hrefs = find_files(settings.cloud_mask) if settings.cloud_mask else []
    keys_by_href = _find_image_files(name, settings, mask_hrefs)
    files, mask_files = (
        [read_file_dates(header, settings) for header in read_headers(list(hrefs))]
        for hrefs in (keys_by_href, mask_hrefs)
    )
    files = [_drop_mask_variables(file, mask_files) for file in files]
    file_days = sorted({band.timestamp.date() for file in files for band in file.bands})
    match_masks: Callable[..., dict] = (
        partial(MaskIndex(mask_files, settings).match_bands, is_only_date=len(file_days) < 2)
        if mask_files
        else lambda *_: {}
    )
    is_stack = any(file.is_stack for file in files) and len(file_days) > 1
    if not settings.selects_dates:
        if len(file_days) < 2:
            masks = {file.header.href: match_masks(file, [band.number for band in file.header.bands]) for file in files}
            if not isinstance(settings.path, dict):
                return open_image(name, list(masks), settings, masks)
            hrefs_by_band = {key: [href for href in masks if keys_by_href[href] == key] for key in settings.path}
            return open_band_files(name, hrefs_by_band, settings, masks)
        # Without a mask, a stack has a band for each date. A mask alone does not composite them.
        settings = settings.model_copy(update={"per": "date" if is_stack else None})
    if undated := [file for file in files if not file.bands]:
        raise build_undated_error(undated[0].header)
    period = resolve_period(settings.dates, datetime.now(UTC)) if settings.dates else Period(date.min, date.max)
    if not any(period.start <= day <= period.end for day in file_days):
        raise NoClearScenes(
            f"'{name}' has no date in {period}. Its files are from {file_days[0]} to {file_days[-1]}. Change `dates`."
        )
    images = ImageOpener(name, settings, period, keys_by_href, match_masks).open_images(files)
    return _build_series(name, settings, images, area)


def _find_image_files(name: str, settings: FileSettings, mask_hrefs: Sequence[str]) -> dict[str, str]:
    """Return the files of `path` that are not masks, each with its band name under `path`, or an empty string."""
    paths = {key: [path] for key, path in settings.path.items()} if isinstance(settings.path, dict) else None
    excluded = set(mask_hrefs)
    keys_by_href = {
        href: key
        for key, locations in (paths or {"": list(settings.path)}).items()
        for href in find_files(locations)
        if href not in excluded
    }
    if not keys_by_href:
        raise RecipeError(f"Every file of '{name}' is also in its `cloud_mask`. Narrow that to the mask files.")
    if any(map(is_point_cloud, keys_by_href)):
        raise RecipeError(f"'{name}' is a point cloud, and dates, per, composite and cloud_mask are for rasters.")
    return keys_by_href


def _drop_mask_variables(file: DatedFile, mask_files: Sequence[DatedFile]) -> DatedFile:
    """Return `file` without the variables that are its own masks, as in `cloud_mask: cube.nc/scl`."""
    if not file.header.pixels.variables:
        return file
    masks = [mask for mask in mask_files if mask.header.source_hrefs == file.header.source_hrefs]
    variables = {band.variable for mask in masks for band in mask.bands}
    return file._replace(bands=[band for band in file.bands if band.variable not in variables])


def _build_series(
    name: str, settings: FileSettings, images: Sequence[DatedImage], area: Geometry | None
) -> MultiDateSource:
    sources = [image.source for image in images]
    _validate_products(sources)
    days = dict(sorted(index_days(image.bands for image in images).items()))
    validate_band_names(name, {band_name for bands in days.values() for band_name in bands}, days)
    is_ranked = "least_cloudy" in settings.methods
    counts = _count_clear_pixels(sources, days, area, RANKING_TILE_COUNT if is_ranked else 0)
    if not (clear_days := [day for day in days if counts[day]]):
        hint = "Widen `dates`" + (", or check `cloud_mask_type`" if settings.cloud_mask else "")
        raise NoClearScenes(
            f"'{name}' has no clear pixel in the area on any of {format_count(len(days), 'date')}. {hint}."
        )
    details = {
        "dates": settings.dates,
        "file_count": sum(source.details["file_count"] for source in sources),
        "days": [{"date": day.isoformat(), "used": bool(counts[day])} for day in days],
    }
    if is_ranked:
        clear_days.sort(key=lambda day: -counts[day])
    series = build_multi_date_source(name, settings, sources, {day: days[day] for day in clear_days}, details)
    cloudy = [day.isoformat() for day in days if not counts[day]]
    note = f"{name}: left out {format_count(len(cloudy), 'date')} with no clear pixel ({format_list(cloudy, 3)})."
    wavelengths = {
        variable: band.wavelength
        for image in images
        for band, (_, variable) in zip(image.source.bands, image.bands, strict=True)
    }
    return replace(
        series,
        outputs=[
            output._replace(band=output.band._replace(variable_wavelength=wavelengths[output.source_band]))
            for output in series.outputs
        ],
        notes=(*series.notes, note) if cloudy else series.notes,
        details={**series.details, "files": series.details["files"][:MAX_LISTED_FILES]},
    )


def _validate_products(sources: Sequence[FileSource]) -> None:
    """Raise if the dates are different products, apart from the surface reflectance of Sentinel-2 and Landsat."""
    hrefs = {scene.product: scene.pixels.href for source in sources for scene in source.scenes if scene.product}
    if len(hrefs) > 1 and not hrefs.keys() <= SURFACE_REFLECTANCE_TITLES:
        listing = format_list(f"{redact_url(href)} ({product})" for product, href in hrefs.items())
        raise SourceError(f"{listing} are different products. Give each a separate source.")


def _count_clear_pixels(
    sources: Sequence[FileSource], days: Mapping[date, DayBands], area: Geometry | None, min_tile_count: int
) -> dict[date, int]:
    """Count each day's clear pixels in `min_tile_count` random tiles, and in further tiles until it has any."""
    counts = dict.fromkeys(days, 0)
    days_by_source: dict[int, dict[int, date]] = {}
    for day, bands in days.items():
        for source_index, band in next(iter(bands.values())):
            days_by_source.setdefault(source_index, {})[band] = day
    for source_index, days_by_band in days_by_source.items():
        grid = sources[source_index].native_grid
        layer = sources[source_index].build_layer(grid)
        tiles = list_tiles(grid, SCAN_TILE_SIZE, layer.footprint if area is None else project_footprint(area, grid))
        for tile_count, tile_index in enumerate(np.random.default_rng(0).permutation(len(tiles))):
            pending = sorted(
                band for band, day in days_by_band.items() if tile_count < min_tile_count or not counts[day]
            )
            if not pending:
                break
            # A sample stands for all the tiles, whose number may differ between days.
            weight = len(tiles) / min(len(tiles), max(min_tile_count, 1))
            for band, values in zip(pending, layer.read(tiles[tile_index], pending), strict=True):
                counts[days_by_band[band]] += round(weight * np.count_nonzero(~np.isnan(values)))
    return counts
