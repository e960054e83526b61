"""Search a STAC API, and verify that the results are complete."""

from collections.abc import Iterator
from datetime import UTC, datetime, time
from typing import TYPE_CHECKING

import shapely
from pystac import Link

from quadrat.core.errors import LimitError, SourceError
from quadrat.core.formatting import format_suggestion
from quadrat.core.limits import MAX_ITEMS
from quadrat.sources.catalog.documents import StacDocument, build_request_error, get_links, get_stac_io, read_document
from quadrat.sources.catalog.items import ItemQuery, StacItem, resolve_href
from quadrat.storage.redaction import redact_url

if TYPE_CHECKING:
    from pystac_client import ItemSearch


PAGE_SIZES = (100, 23)
"""The second is tried if the first fails or omits Items. They are coprime, so one of them ends on a partial page."""
MAX_STALE_PAGES = 3
END_OF_DAY = time(23, 59, 59, 999_000)

type Interval = tuple[datetime | None, datetime | None]
type ItemDocumentsById = dict[tuple[str, str], StacDocument]
"""Item documents by collection and id."""


class _IncompleteResultsError(Exception):
    """Pagination ended or looped before every match was returned."""


def is_api(landing_page: StacDocument) -> bool:
    return bool(
        get_links(landing_page, "search")
        or get_links(landing_page, "items")
        or (landing_page.get("conformsTo") and get_links(landing_page, "data"))
    )


def search_api(url: str, landing_page: StacDocument, query: ItemQuery) -> list[StacItem]:
    """Return the distinct Items that the server lists for the collection, area and period of `query`."""
    collection = query.collection or _get_only_collection(url, landing_page)
    endpoint, method = _find_endpoint(url, landing_page, collection)
    interval: Interval = None, None
    if period := query.period:
        interval = datetime.combine(period.start, time(), UTC), datetime.combine(period.end, END_OF_DAY, UTC)
    documents: ItemDocumentsById = {}
    for box in _split_bounds(query.area):
        documents |= _fetch_matches(endpoint, {"method": method, "collections": [collection], "bbox": box}, interval)
    if not documents:
        validate_collection(url, collection, _list_collection_ids(url, landing_page))
    return [StacItem.from_document(document, _get_self_href(document, endpoint)) for document in documents.values()]


def _find_endpoint(url: str, landing_page: StacDocument, collection: str) -> tuple[str, str]:
    searches = {
        link.get("method", "GET"): resolve_href(link["href"], url) for link in get_links(landing_page, "search")
    }
    if item_links := get_links(landing_page, "items"):
        return resolve_href(item_links[0]["href"], url), "GET"
    if method := next((method for method in ("POST", "GET") if method in searches), None):
        return searches[method], method
    return f"{resolve_href(get_links(landing_page, 'data')[0]['href'], url).rstrip('/')}/{collection}/items", "GET"


def _split_bounds(area: shapely.Geometry) -> list[tuple[float, ...]]:
    """Return the bounding box of `area`, or one box on each side of the antimeridian."""
    if area.bounds[2] - area.bounds[0] <= 180:
        return [area.bounds]
    halves = [area.intersection(shapely.box(west, -90, west + 180, 90)) for west in (-180, 0)]
    return [half.bounds for half in halves if not half.is_empty]


def _fetch_matches(endpoint: str, search: StacDocument, interval: Interval) -> ItemDocumentsById:
    from pystac_client.exceptions import APIError

    for page_size in PAGE_SIZES:
        try:
            return _search_intervals(endpoint, search, interval, page_size)
        except APIError as error:
            search_error = build_request_error(endpoint, error)
            if getattr(error, "status_code", None) not in (400, 413, 422, 500, 502, 504):
                break
        except _IncompleteResultsError as error:
            search_error = SourceError(f"{redact_url(endpoint)} {error}. Try again later, or use another provider.")
        except ValueError, KeyError, AttributeError:
            search_error = SourceError(f"{redact_url(endpoint)} did not return STAC Items. Check the URL.")
    raise search_error


def _search_intervals(endpoint: str, search: StacDocument, interval: Interval, page_size: int) -> ItemDocumentsById:
    """Search `interval`, and bisect it for as long as the result may be truncated."""
    from pystac_client import ItemSearch

    matches: ItemDocumentsById = {}
    pending = [interval]
    while pending:
        start, end = pending.pop()
        results, is_complete = _read_pages(
            ItemSearch(
                endpoint,
                stac_io=get_stac_io(),
                limit=page_size,
                datetime=(start, end) if start or end else None,
                **search,
            ),
            page_size,
        )
        matches |= results
        validate_item_count(len(matches), endpoint)
        if not is_complete:
            times = {StacItem.from_document(document, endpoint).start for document in results.values()}
            timestamps = sorted(value for value in times if (start or value) <= value <= (end or value))
            if len(timestamps) < 2:
                raise _IncompleteResultsError(
                    "sent a full page with neither a `next` link nor a count, so Items may be missing"
                )
            before, after = timestamps[len(timestamps) // 2 - 1 :][:2]
            middle = before + (after - before) / 2
            pending += [(start, middle), (max(middle, before + datetime.resolution), end)]
    return matches


def _read_pages(search: ItemSearch, page_size: int) -> tuple[ItemDocumentsById, bool]:
    """Return the matches, and whether a count or a last page shorter than `page_size` shows that they are complete."""
    matches: ItemDocumentsById = {}
    match_count = None
    stale_page_count = 0
    for page in _iterate_pages(search):
        if match_count is None:
            match_count = page.get("numberMatched", page.get("context", {}).get("matched"))
        previous_count = len(matches)
        matches |= {(document.get("collection"), document["id"]): document for document in page["features"]}
        validate_item_count(max(len(matches), match_count or 0), search.url)
        stale_page_count = stale_page_count + 1 if len(matches) == previous_count else 0
        if stale_page_count == MAX_STALE_PAGES:
            if match_count is None and page["features"]:
                raise _IncompleteResultsError("returned the same page repeatedly")
            break
    if len(matches) < (match_count or 0):
        raise _IncompleteResultsError(f"sent only {len(matches)} of the {match_count} matching Items")
    return matches, match_count is not None or len(page["features"]) != page_size


def _iterate_pages(search: ItemSearch) -> Iterator[StacDocument]:
    """Follow the `next` links. pystac-client's pagination stops at an empty page, even if it has such a link."""
    parameters = search.get_parameters()
    page = get_stac_io().read_json(search.url, method=search.method, parameters=parameters)
    yield page
    while next_links := get_links(page, "next"):
        link = Link.from_dict(next_links[0] | {"href": resolve_href(next_links[0]["href"], search.url)})
        page = get_stac_io().read_json(link, parameters=parameters)
        yield page


def validate_collection(location: str, collection: str | None, collection_ids: list[str]) -> None:
    """Raise if `collection` is not in `collection_ids`, which is empty if the catalogue does not list them."""
    if collection and collection_ids and collection not in collection_ids:
        raise SourceError(
            f"{redact_url(location)} has no collection '{collection}'. {format_suggestion(collection, collection_ids)}"
        )


def validate_item_count(count: int, location: str) -> None:
    if count > MAX_ITEMS:
        raise LimitError(
            f"{redact_url(location)} has more than {MAX_ITEMS:,} Items. Narrow the collection, the dates or the area."
        )


def _get_self_href(document: StacDocument, endpoint: str) -> str:
    return next((resolve_href(link["href"], endpoint) for link in get_links(document, "self")), endpoint)


def _get_only_collection(url: str, landing_page: StacDocument) -> str:
    collection_ids = _list_collection_ids(url, landing_page)
    if len(collection_ids) != 1:
        hint = format_suggestion("", collection_ids) if collection_ids else ""
        raise SourceError(f"Give a `collection` for {redact_url(url)}. {hint}".strip())
    return collection_ids[0]


def _list_collection_ids(url: str, landing_page: StacDocument) -> list[str]:
    """Return every collection id, or an empty list if the server does not list them."""
    if get_links(landing_page, "items"):
        return [landing_page["id"]]
    ids: list[str] = []
    next_links, visited = get_links(landing_page, "data"), set()
    while next_links and (page_url := resolve_href(next_links[0]["href"], url)) not in visited:
        visited.add(page_url)
        try:
            page = read_document(page_url)
        except SourceError:
            return []
        ids += [collection["id"] for collection in page.get("collections", [])]
        next_links = get_links(page, "next") if page.get("collections") else []
    return ids
