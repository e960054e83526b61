"""Static STAC catalogues in a store. Links are relative, and concurrent updates are not lost."""

import json
import posixpath
from datetime import datetime
from typing import Any

import pystac
from pystac.utils import datetime_to_str

from quadrat.core.errors import StoreError
from quadrat.storage.store import Store, to_json

CATALOG = "catalog.json"
Document = dict[str, Any]


def add_item(
    store: Store, collection_id: str, item: pystac.Item, item_path: str, description: str, catalog_path: str = CATALOG
) -> None:
    """Write an Item at `item_path` in the store, and link it from its collection and that from the root.

    Asset hrefs are stored unchanged, so make them relative to the Item. The call is idempotent.
    """
    collection_path = f"{collection_id}/collection.json"
    document: Document = item.to_dict(include_self_link=False, transform_hrefs=False) | {"collection": collection_id}
    hierarchy = {"root": catalog_path, "parent": collection_path, "collection": collection_path}
    document["links"] = [_build_link(relation, item_path, target) for relation, target in hierarchy.items()] + [
        link for link in document["links"] if link["rel"] not in hierarchy
    ]

    root_links = [_build_link(relation, collection_path, catalog_path) for relation in ("root", "parent")]
    collection = _build_node("Collection", collection_id, description, root_links) | {"license": "other"}
    catalog = _build_node("Catalog", "quadrat", "Made with Quadrat.", [_build_link("root", catalog_path, catalog_path)])

    # Children are written first, so that a reader never follows a dangling link.
    if not (store.exists(item_path) and store.read_json(item_path) == json.loads(to_json(document))):
        store.write_json(item_path, document)
    _add_link(store, collection_path, collection, _build_link("item", collection_path, item_path), item)
    _add_link(store, catalog_path, catalog, _build_link("child", catalog_path, collection_path))


def _build_node(stac_type: str, name: str, description: str, links: list[Document]) -> Document:
    return {
        "type": stac_type,
        "stac_version": pystac.get_stac_version(),
        "id": name,
        "description": description,
        "links": links,
    }


def _build_link(relation: str, source: str, target: str) -> Document:
    href = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{source}"))
    media_type = pystac.MediaType.GEOJSON if relation == "item" else pystac.MediaType.JSON
    return {"rel": relation, "href": href if href.startswith("../") else f"./{href}", "type": media_type.value}


def _add_link(store: Store, path: str, default: Document, link: Document, item: pystac.Item | None = None) -> None:
    """Add `link` to the document at `path`, or to `default` if it is absent, and extend its extent to `item`."""

    def update_document(stored: Any) -> Document:
        document = default if stored is None else stored
        if not isinstance(document, dict) or document.get("type") != default["type"]:
            raise StoreError(
                f"{store.get_href(path)} exists and is not a STAC {default['type']}. "
                "Move it, or choose another directory."
            )
        if item is not None:
            document = document | {"extent": _extend_extent(document.get("extent"), item)}
        existing_links = {(other["rel"], other["href"].removeprefix("./")) for other in document["links"]}
        is_linked = (link["rel"], link["href"].removeprefix("./")) in existing_links
        return document if is_linked else document | {"links": [*document["links"], link]}

    store.update_json(path, update_document)


def _extend_extent(extent: Document | None, item: pystac.Item) -> Document:
    boxes: list[Any] = [item.bbox] if item.bbox else []
    times = [item.datetime, item.common_metadata.start_datetime, item.common_metadata.end_datetime]
    if extent:
        boxes.append(extent["spatial"]["bbox"][0])
        times += [datetime.fromisoformat(text) for text in extent["temporal"]["interval"][0] if text]
    west, south, east, north = zip(*boxes or [(-180, -90, 180, 90)], strict=True)
    utc_times = [datetime.fromisoformat(datetime_to_str(time)) for time in times if time]
    return {
        "spatial": {"bbox": [[min(west), min(south), max(east), max(north)]]},
        "temporal": {"interval": [[datetime_to_str(min(utc_times)), datetime_to_str(max(utc_times))]]},
    }
