"""Source entries for local STAC Items and catalogues, or for a public catalogue. No network request is made."""

import glob
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import filterfalse
from pathlib import Path

import shapely
from odc.geo.geom import Geometry

from quadrat.core.errors import QuadratError
from quadrat.core.formatting import format_count
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.scaffold.entries import AbsolutePath, SourceEntry, SourceType, get_stem
from quadrat.scaffold.grouping import MIN_CUBE_BANDS, group_by_key, infer_height_type
from quadrat.sources.catalog.items import StacItem
from quadrat.sources.catalog.sensors import identify_product
from quadrat.sources.catalog.single_file_items import find_single_data_asset
from quadrat.sources.files.delivery_files import identify_file
from quadrat.sources.files.layouts import EARTH_SEARCH

MAX_ITEM_BYTES = 5 * 2**20


def build_catalog_sources(documents: Sequence[str], has_files: bool) -> tuple[list[SourceEntry], set[str]]:
    """Return one source per collection, and the paths of the local assets that their Items reference."""
    roots, items = _read_stac_documents(documents)
    sources, asset_paths = [], set()
    for group in group_by_key(
        filterfalse(_is_delivery_sidecar, items), lambda item: (_find_root_catalog(item, roots), item.collection)
    ):
        root, collection = _find_root_catalog(group[0], roots), group[0].collection
        settings = {"catalog": AbsolutePath(root or _build_item_glob(group))} | (
            {"collection": collection} if collection else {}
        )
        assets = [asset for item in group for asset in item.assets.values() if asset.is_raster or asset.is_point_cloud]
        local_paths = {asset.href for asset in assets if os.path.isfile(asset.href)}
        footprint = shapely.union_all([item.footprint for item in group])
        date_range = " to ".join(
            dict.fromkeys(str(extreme(item.start for item in group).date()) for extreme in (min, max))
        )
        source = SourceEntry(
            settings,
            f"{format_count(len(group), 'STAC Item')}, {date_range}.",
            name=collection or get_stem(group[0].location),
            source_type=_infer_source_type(group[0]),
            extent=Geometry(footprint, "EPSG:4326") if footprint.area else None,
        )
        if has_files and not local_paths:
            source.disable(f"{source.comment} Their pixels would be downloaded, so the files here are used instead.")
        sources.append(source)
        asset_paths |= local_paths
    return sources, asset_paths


def build_public_source(extent: Geometry, today: date) -> SourceEntry:
    """Return a Sentinel-2 source for the last complete summer in the hemisphere of `extent`."""
    if extent.to_crs("EPSG:4326").centroid.coords[0][1] >= 0:
        year = today.year - (today.month < 9)
        dates = f"{year}-06/{year}-08"
    else:
        year = today.year - (today.month < 3)
        dates = f"{year - 1}-12/{year}-02"
    settings = {"catalog": "earth-search", "collection": "sentinel-2-l2a", "dates": dates, "composite": "median"}
    source = SourceEntry(
        settings,
        "No imagery was found, so this is Sentinel-2 from a public catalogue, which needs no account.",
        key_comments={"dates": "the last summer: change it to the season of the field work"},
        name="s2",
        source_type="satellite",
        extent=extent,
        pixel_size=10,
    )
    source.suggest_setting("per", "month", "separate bands for each month, which helps with vegetation")
    return source


def _read_stac_documents(documents: Sequence[str]) -> tuple[list[str], list[StacItem]]:
    """Return the catalogue paths, outermost first, and the Items. Other JSON files are ignored."""
    roots, items = [], []
    for path in documents:
        with suppress(QuadratError, ValueError, OSError):
            document = json.loads(Path(path).read_bytes()) if os.path.getsize(path) <= MAX_ITEM_BYTES else None
            if isinstance(document, dict) and "stac_version" in document:
                if document.get("type") in ("Catalog", "Collection"):
                    roots.append(path)
                else:
                    items.append(StacItem.from_document(document, path))
    return sorted(roots, key=len), items


def _is_delivery_sidecar(item: StacItem) -> bool:
    """Return whether `item` is part of a supplier's delivery. Earth Search's Items are not: they hold calibration."""
    directory = os.path.dirname(item.location)
    files = (
        identify_file(asset.href)
        for asset in item.assets.values()
        if os.path.dirname(asset.href) == directory and os.path.isfile(asset.href)
    )
    return any(file and file.layout is not EARTH_SEARCH for file in files)


def _find_root_catalog(item: StacItem, roots: Sequence[str]) -> str | None:
    return next((root for root in roots if Path(item.location).is_relative_to(os.path.dirname(root))), None)


def _build_item_glob(items: Sequence[StacItem]) -> str:
    paths = [item.location for item in items]
    if len(paths) == 1:
        return paths[0]
    directory = os.path.commonpath(paths)
    is_flat = all(os.path.dirname(path) == directory for path in paths)
    return os.path.join(glob.escape(directory), "*.json" if is_flat else "**/*.json")


def _infer_source_type(item: StacItem) -> SourceType:
    with suppress(QuadratError):
        if not (asset := find_single_data_asset(item, CatalogSettings(catalog=item.location))):
            return "satellite" if identify_product(item) else "image"
        if asset.is_point_cloud:
            return "cloud"
        if len(asset.bands) >= MIN_CUBE_BANDS:
            return "cube"
        if len(asset.bands) == 1:
            return infer_height_type(item.collection or "", item.id) or "image"
    return "image"
