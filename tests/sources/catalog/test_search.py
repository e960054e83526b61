"""A search returns every Item exactly once, or raises an error that names the cause."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from odc.geo.geom import box

from quadrat.core.errors import LimitError, NoClearScenes, RecipeError, SourceError
from quadrat.recipe.catalogs import PROVIDER_NAMES
from quadrat.recipe.dates import Period
from quadrat.sources.catalog import providers
from quadrat.sources.catalog.item_search import find_items
from quadrat.sources.catalog.items import ItemQuery, StacItem, convert_to_wgs84, resolve_href
from testkit.rasters import make_grid
from testkit.scenes import COLLECTION, GRID, open_source, write_catalog, write_item, write_sentinel_scene

DAYS = [f"2020-06-0{day}" for day in range(1, 8)]


def search_item_ids(catalog, collection=COLLECTION, dates="2020-06-01/2020-06-30", area=GRID.extent):
    query = ItemQuery(collection, Period.parse(dates), convert_to_wgs84(area), {})
    return [item.id for item in find_items("scenes", str(catalog), query).items]


@pytest.fixture
def api(site, server):
    server.items = [write_item(site, day, day, {}) for day in DAYS]
    return server


@pytest.mark.parametrize("server_options", [{}, {"method": "GET"}, {"has_match_count": False}, {"has_search": False}])
def test_filters_are_applied_if_the_server_ignores_them(server_options, api, site):
    vars(api).update(server_options)
    api.items += [
        write_item(site, "late", "2020-07-01T00:00:01Z", {}),
        write_item(site, "far", DAYS[0], {}, make_grid(4, 4, corner=(300_000, 5_000_000))),
        write_item(site, "other", DAYS[0], {}, collection="other"),
    ]
    assert search_item_ids(api.url) == DAYS
    parameters = api.find_requests("search|items")[0].parameters
    assert {"bbox", "datetime", "collections"} <= parameters.keys()
    assert not {"query", "filter", "sortby"} & parameters.keys()


def test_duplicate_items_and_empty_pages_are_tolerated(api):
    api.transform_page = lambda page, start: (
        page | {"features": {2: [], 4: api.items[1:6]}.get(start, page["features"])}
    )
    assert search_item_ids(api.url) == DAYS


def test_paging_that_stops_early_is_an_error(api):
    api.transform_page = lambda page, start: page | {"links": []} if start else page
    with pytest.raises(SourceError, match="only 4 of the 7"):
        search_item_ids(api.url)


def test_paging_that_never_ends_is_an_error(api):
    api.has_match_count = False
    api.transform_page = lambda page, start: (
        page | {"features": api.items[:2], "links": [{"rel": "next", "href": "search?limit=2"}]}
    )
    with pytest.raises(SourceError, match="same page"):
        search_item_ids(api.url)


def test_throttled_search_is_retried_after_the_delay(api):
    error_responses = [(503, b"", {}), (429, b"", {"Retry-After": "1"})]
    api.intercept_request = lambda request: (
        error_responses.pop() if error_responses and request.parameters.get("start") else None
    )
    start = time.monotonic()
    assert search_item_ids(api.url) == DAYS
    assert time.monotonic() - start >= 1


def test_failed_search_is_retried_with_a_smaller_page(api):
    api.intercept_request = lambda request: (500, b"too big", {}) if request.parameters.get("limit", 0) > 50 else None
    assert search_item_ids(api.url) == DAYS


@pytest.mark.parametrize(
    ("response", "message"), [((503, b"down for repair", {}), "503.*down for repair"), ((200, b"<html>", {}), "STAC")]
)
def test_server_failure_is_not_no_clear_scenes(response, message, api):
    api.intercept_request = lambda request: response if request.path == "/search" else None
    with pytest.raises(SourceError, match=message) as failure:
        search_item_ids(api.url)
    assert not isinstance(failure.value, NoClearScenes)


def test_unknown_collection_is_not_no_clear_scenes(api):
    api.transform_page = lambda page, start: {"features": []}
    with pytest.raises(SourceError, match="Did you mean 'sentinel-2-l2a'"):
        search_item_ids(api.url, "sentinel2-l2a")
    with pytest.raises(NoClearScenes):
        search_item_ids(api.url)


def test_item_limit_is_enforced_on_the_first_page(api):
    api.transform_page = lambda page, start: page | {"numberMatched": 10**6}
    with pytest.raises(LimitError):
        search_item_ids(api.url)
    assert len(api.find_requests("search")) == 1


def test_provider_name_resolves_to_its_api(api, monkeypatch):
    assert set(PROVIDER_NAMES.values()) == providers.PROVIDERS.keys()
    monkeypatch.setitem(
        providers.PROVIDERS, "earth-search", providers.PROVIDERS["earth-search"]._replace(api_url=api.url)
    )
    assert search_item_ids("earth-search", "sentinel-2") == DAYS


def test_area_across_the_antimeridian_is_split(api):
    with pytest.raises(SourceError):
        search_item_ids(api.url, area=box(800_000, 8_100_000, 850_000, 8_150_000, "EPSG:32760"))
    boxes = {tuple(request.parameters["bbox"]) for request in api.find_requests("search")}
    assert [east - west < 1 for west, _, east, _ in boxes] == [True, True]


def test_static_catalogue_traversal_skips_other_collections(api, s3, site):
    write_item(site, "other", DAYS[0], {}, collection="other")
    catalog = write_catalog(site)
    for location in (site, catalog, site / f"{COLLECTION}.json", f"{api.url}/files/catalog.json", "s3://bucket"):
        assert search_item_ids(location) == DAYS
    assert not api.find_requests("other/item")
    with pytest.raises(SourceError, match="Give one of other, sentinel-2-l2a"):
        search_item_ids(catalog, None)
    with pytest.raises(SourceError, match="Did you mean 'other'"):
        search_item_ids(catalog, "others")


def test_item_files_globs_and_feature_collections_are_listed(api, site):
    (site / "saved.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": api.items}))
    assert search_item_ids(site / DAYS[0] / "item.json") == DAYS[:1]
    assert search_item_ids(site / "*-0[12]" / "*") == DAYS[:2]
    assert search_item_ids(site / "saved.geojson") == DAYS
    api.method = "GET"
    assert search_item_ids(f"{api.url}/search?limit=2") == DAYS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not STAC JSON"),
        ("{}", "holds no STAC Item"),
        ('{"id": "a", "assets": {}, "properties": {}}', "malformed"),
    ],
)
def test_invalid_document_error_names_the_file(content, message, site):
    (site / "item.json").write_text(content)
    with pytest.raises(SourceError, match=f"item.json.* {message}"):
        search_item_ids(site / "item.json")
    with pytest.raises(SourceError, match="Did you mean 'earth-search'"):
        search_item_ids(site / "earth-serch")


def test_hrefs_of_a_remote_catalogue_stay_remote():
    assert resolve_href("../b/red.tif", "s3://park/a/item.json") == "s3://park/b/red.tif"
    assert resolve_href(__file__, "https://example.org/stac/item.json") == f"https://example.org{__file__}"


def test_usgs_assets_use_the_s3_alternate(data):
    file = next((data / "stac_items" / "usgs-landsatlook").rglob("*.json"))
    assert (
        StacItem.from_document(json.loads(file.read_text()), str(file))
        .assets["red"]
        .href.startswith("s3://usgs-landsat/")
    )


def test_area_is_optional_for_item_files_and_required_for_an_api(site, server, workspace):
    server.items = [write_sentinel_scene(site, "2020-06-01")]
    source = open_source(site, workspace, None)
    assert source.native_grid == GRID
    with pytest.raises(RecipeError, match=r"STAC API.*`area`"):
        open_source(server.url, workspace, None)


def serve_without_links(server, site, times):
    """Filter by datetime and return the newest `limit` Items, with neither a `next` link nor a count."""
    template = write_item(site, "template", DAYS[0], {})
    items = [
        template | {"id": f"{index:03}", "properties": {"datetime": timestamp.isoformat()}}
        for index, timestamp in enumerate(times)
    ]

    def search(request):
        if request.path != "/search":
            return None
        start, end = map(datetime.fromisoformat, request.parameters["datetime"].split("/"))
        matches = [item for item, timestamp in zip(items, times, strict=True) if start <= timestamp <= end]
        return 200, {"features": matches[::-1][: request.parameters["limit"]], "links": []}, {}

    server.intercept_request = search
    return [item["id"] for item in items]


@pytest.mark.parametrize("item_count", [99, 100, 250])
def test_search_without_paging_links_returns_every_item(item_count, server, site):
    times = [datetime(2020, 6, 1, tzinfo=UTC) + timedelta(hours=index // 3) for index in range(item_count)]
    expected = serve_without_links(server, site, times)
    assert search_item_ids(server.url) == expected
    assert len(server.find_requests("search")) <= (1 if item_count < 100 else 9)


def test_truncated_search_that_cannot_be_split_raises(server, site):
    serve_without_links(server, site, [datetime(2020, 6, 1, tzinfo=UTC)] * 150)
    with pytest.raises(SourceError, match="neither a `next` link nor a count"):
        search_item_ids(server.url)


def test_matches_that_exactly_fill_a_page_are_accepted(server, site):
    template = write_item(site, "template", DAYS[0], {})
    server.items = [template | {"id": f"{index:03}"} for index in range(100)]
    server.page_size = 100
    server.has_match_count = False
    assert len(search_item_ids(server.url)) == 100
