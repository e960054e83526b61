"""Find a source's Items in a STAC API, a static catalogue or Item files."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from odc.geo.geom import Geometry

from quadrat.core.errors import NoClearScenes, RecipeError, SourceError, StoreError
from quadrat.core.formatting import format_count, format_list, format_suggestion
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.dates import Period
from quadrat.sources.catalog.access import AssetAccess
from quadrat.sources.catalog.api import is_api, search_api, validate_collection, validate_item_count
from quadrat.sources.catalog.documents import StacDocument, get_links, read_document
from quadrat.sources.catalog.items import ItemQuery, StacItem, convert_to_wgs84, resolve_href
from quadrat.sources.catalog.providers import PROVIDERS
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.redaction import redact_url
from quadrat.storage.store import open_store
from quadrat.storage.urls import is_http_url, is_s3_url

ROOT_FILE_NAMES = ("catalog.json", "collection.json")


class ItemListing(NamedTuple):
    items: list[StacItem]
    """Oldest first."""
    is_user_selected: bool
    """Whether the user listed Item files, rather than a catalogue to search."""


def search_catalog(name: str, settings: CatalogSettings, area: Geometry | None) -> ItemListing:
    period = Period.parse(settings.dates) if settings.dates else None
    wgs84_area = None if area is None else convert_to_wgs84(area)
    return find_items(
        name, _locate_catalog(settings), ItemQuery(settings.collection, period, wgs84_area, settings.where)
    )


def _locate_catalog(settings: CatalogSettings) -> str:
    """Return the catalogue's href: on S3, with the source's account if that can read it, or else the default one."""
    href = AssetAccess(settings.credentials, settings.requester_pays).add_account(settings.catalog)
    if href != settings.catalog:
        with suppress(SourceError, StoreError):
            read_document(_list_root_hrefs(href)[0])
            return href
    return settings.catalog


def find_items(name: str, catalog: str, query: ItemQuery) -> ItemListing:
    if provider := PROVIDERS.get(catalog):
        if query.area is None:
            raise build_missing_area_error(name, f"{catalog} is a STAC API")
        if query.collection is None:
            raise SourceError(
                f"'{name}' needs a `collection` of {catalog}. {format_suggestion('', provider.collections)}"
            )
        collection_id = provider.collections.get(query.collection.lower(), query.collection)
        catalog, query = provider.api_url, replace(query, collection=collection_id)
    hrefs = _list_root_hrefs(catalog)
    documents = list(map_ordered(read_document, hrefs))
    if is_http_url(catalog) and is_api(documents[0]):
        if query.area is None:
            raise build_missing_area_error(name, "its catalogue is a STAC API")
        candidates = search_api(catalog, documents[0], query)
    else:
        candidates = _traverse_catalog(hrefs, documents, query.collection)
    if not (items := [item for item in candidates if query.matches_item(item)]):
        raise _build_no_items_error(name, catalog, query, candidates)
    is_user_selected = all(document.get("type") not in ("Catalog", "Collection") for document in documents)
    collections = sorted({item.collection for item in items if item.collection})
    if len(collections) > 1 and not is_user_selected:
        raise SourceError(
            f"{redact_url(catalog)} has several collections here. Give one of {format_list(collections)}."
        )
    return ItemListing(
        sorted({item.id: item for item in items}.values(), key=lambda item: (item.start, item.id)), is_user_selected
    )


def build_missing_area_error(name: str, reason: str) -> RecipeError:
    return RecipeError(f"'{name}' needs an area to search, since {reason}. Give the recipe an `area` or a `reference`.")


def _list_root_hrefs(catalog: str) -> list[str]:
    """Return the document itself, a directory's root catalogue, or the JSON files in a directory or glob."""
    if is_http_url(catalog) or os.path.isfile(catalog):
        return [catalog]
    if re.search(r"[*?[]", catalog) and not os.path.isdir(catalog):
        hrefs = _expand_glob(catalog)
    elif catalog.endswith("json"):
        return [catalog]
    else:
        store = open_store(catalog)
        roots = [store.get_href(name) for name in ROOT_FILE_NAMES if store.exists(name)]
        hrefs = roots[:1] or [store.get_href(name) for name in store.list_names() if name.endswith(".json")]
    if not hrefs:
        hint = format_suggestion(os.path.basename(catalog), PROVIDERS).replace("Choose from", "The providers are")
        raise SourceError(f"There is no STAC catalogue or Item at {catalog}. {hint}")
    validate_item_count(len(hrefs), catalog)
    return hrefs


def _expand_glob(pattern: str) -> list[str]:
    if not is_s3_url(pattern):
        return sorted(name for name in glob.glob(pattern, recursive=True) if name.endswith("json"))
    store = open_store(re.split(r"[*?[]", pattern)[0].rpartition("/")[0])
    hrefs = (store.get_href(name) for name in store.list_names() if name.endswith("json"))
    return [href for href in hrefs if PurePosixPath(href).full_match(pattern)]


def _traverse_catalog(
    hrefs: Sequence[str], documents: list[StacDocument], requested_collection: str | None
) -> list[StacItem]:
    """Collect the Items under `documents` breadth-first, without following the Item links of other collections."""
    parent_collections: dict[str, str | None] = dict.fromkeys(hrefs)
    visited = set(hrefs)
    items: list[StacItem] = []
    collections: set[str] = set()
    while parent_collections:
        children = {}
        for (base_href, collection), document in zip(parent_collections.items(), documents, strict=True):
            if document.get("type") == "Collection" or "extent" in document:
                collection = str(document.get("id"))
                collections.add(collection)
            for feature in document.get("features", [document]):
                if "assets" in feature and "properties" in feature:
                    item = StacItem.from_document(feature, base_href)
                    items.append(replace(item, collection=collection or item.collection))
            relations = (
                ["child", "item", "next"]
                if requested_collection is None or collection in (requested_collection, None)
                else ["child"]
            )
            for link in (link for relation in relations for link in get_links(document, relation)):
                if (href := resolve_href(link["href"], base_href)) not in visited:
                    visited.add(href)
                    children[href] = collection
        if requested_collection in collections:
            children = {href: parent for href, parent in children.items() if parent == requested_collection}
        validate_item_count(max(len(visited), len(items)), hrefs[0])
        parent_collections, documents = children, list(map_ordered(read_document, children))
    collections |= {item.collection for item in items if item.collection}
    validate_collection(hrefs[0], requested_collection, sorted(collections))
    if not items and not collections:
        raise SourceError(
            f"{redact_url(hrefs[0])} holds no STAC Item. Give a STAC API, a catalog.json or an Item file."
        )
    return items


def _build_no_items_error(name: str, catalog: str, query: ItemQuery, candidates: list[StacItem]) -> SourceError:
    """Build an error that names the filter that excluded every Item.

    It is `NoClearScenes` unless the catalogue never covers the area, which is a user error.
    """
    in_collection = [item for item in candidates if query.matches_collection(item)]
    in_area = [item for item in in_collection if query.matches_area(item)]
    period_clause = f" in {query.period}" if query.period else ""
    summary = f"'{name}': {redact_url(catalog)} has no scene of the area{period_clause}."
    if in_collection and not in_area:
        return SourceError(
            f"{summary} Its {format_count(len(in_collection), 'Item')} lie elsewhere: check the area and its CRS."
        )
    if any(query.matches_period(item) for item in in_area):
        return NoClearScenes(f"{summary} No scene in that period has the properties in `where`.")
    if in_area:
        days = sorted(item.start.date() for item in in_area)
        return NoClearScenes(f"{summary} Its scenes there date from {days[0]} to {days[-1]}: change `dates`.")
    return NoClearScenes(f"{summary} Widen `dates`, or check the area.")
