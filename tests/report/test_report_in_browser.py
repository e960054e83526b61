"""The report and its map in Chromium: from a folder, from `quadrat view`'s server, and from S3."""

import io
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import boto3
import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox
from PIL import Image

import quadrat
from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band
from quadrat.report import embedding
from quadrat.report.page import write_report
from quadrat.report.viewer import serve_files
from quadrat.storage.store import open_store
from testkit.rasters import make_grid
from tests.report.runs import (
    SPECIAL_CHARACTER_LABELS,
    add_change,
    copy_run,
    edit_json,
    read_legend_by_code,
    replace_map,
)
from tests.sites import GRID, TRUE_CLASSES, read_map, write_regression_site

pytestmark = pytest.mark.integration

EARLIER_PERIOD = "2020-06-01 to 2020-08-31"


class ReportPage:
    """A page, with the actions of someone who reads its map."""

    def __init__(self, page):
        self.page, self.view, self.requests = page, page.locator("#map-view"), []
        page.on("request", lambda request: self.requests.append(request))

    def get_position(self, right, down, aspect):
        """Where a point, given in shares of the map's width and height, lies while the whole map is in view."""
        box = self.view.bounding_box()
        width = min(box["width"], box["height"] * aspect)
        return {"x": box["width"] / 2 + (right - 0.5) * width, "y": box["height"] / 2 + (down - 0.5) * width / aspect}

    def click(self, right, down, aspect=GRID.width / GRID.height):
        self.page.evaluate("document.getElementById('map-pixel').replaceChildren()")
        self.view.click(position=self.get_position(right, down, aspect))
        self.page.wait_for_selector("#map-pixel dd")
        names, values = (self.page.locator(f"#map-pixel {tag}").all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def read_color(self, right, down, aspect=GRID.width / GRID.height):
        self.page.wait_for_timeout(100)
        self.page.wait_for_selector("#map-view[aria-busy=false]")
        x, y = self.get_position(right, down, aspect).values()
        return "#" + bytes(Image.open(io.BytesIO(self.view.screenshot())).getpixel((x, y))[:3]).hex()

    def select_comparison(self, title):
        self.page.select_option("#map-compare", label=title)
        self.page.wait_for_selector(f"#map-right-title:text-is('{title}')")


@contextmanager
def open_report(browser, address, width=1200):
    """Fails on any console error, and any request that leaves the run's parent folder."""
    page, errors = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    report_page = ReportPage(page)
    page.goto(address)
    page.wait_for_selector("#map-view[aria-busy=false]")
    yield report_page
    page.close()
    assert errors == []
    allowed = (address.rsplit("/", 2)[0], "data:", "blob:")
    assert [request.url for request in report_page.requests if not request.url.startswith(allowed)] == []


def to_grid_fractions(row, col, grid=GRID):
    return (col + 0.5) / grid.width, (row + 0.5) / grid.height


def find_homogeneous_pixel(codes, code, among=np.s_[:, :]):
    """A pixel of a class whose neighbours have it too, so that a screen pixel's rounding cannot matter."""
    even = np.zeros(codes.shape, bool)
    even[1:-1, 1:-1] = np.lib.stride_tricks.sliding_window_view(codes == code, (3, 3)).all(axis=(2, 3))
    allowed = np.zeros_like(even)
    allowed[among] = True
    return np.argwhere(even & allowed)[0]


def assert_pixel_values(report_page, run):
    codes, agreement = read_map(run), read_map(run, "agreement.tif")
    for code, entry in read_legend_by_code(run).items():
        row, col = find_homogeneous_pixel(codes, code, np.s_[50:120, 45:])
        assert report_page.read_color(*to_grid_fractions(row, col)) == entry["color"]
        facts = report_page.click(*to_grid_fractions(row, col))
        x, y = map(float, facts["Easting, northing"].split(", "))
        assert (x, y) == pytest.approx(GRID.transform * (col + 0.5, row + 0.5), abs=5)
        assert (facts["Class"], facts["Agreement"]) == (entry["label"], f"{agreement[row, col]}% of the votes")


def assert_read_by_range(report_page):
    rasters = [request for request in report_page.requests if request.url.endswith(".tif")]
    assert any(request.url.endswith("/map.tif") for request in rasters)
    assert {request.response().status for request in rasters} == {206}


def test_the_report_opens_from_a_directory(browser, published):
    with open_report(browser, (published / "report.html").as_uri()) as report_page:
        assert_pixel_values(report_page, published)
        assert set(report_page.page.locator("#map-legend li").all_text_contents()) == set(SPECIAL_CHARACTER_LABELS)
        report_page.page.check("#map-plots")
        report_page.read_color(0.5, 0.5)
        facts = report_page.click(*to_grid_fractions(60, 100))
        assert [text for name, text in facts.items() if name.startswith("Reference")] == [
            SPECIAL_CHARACTER_LABELS[TRUE_CLASSES[60, 100]]
        ]
        report_page.page.fill("#map-opacity", "0")
        assert (
            report_page.read_color(*to_grid_fractions(45, 45))
            == "#" + f"{read_map(published, 'imagery.tif')[45, 45]:02x}" * 3
        )


def test_the_report_opens_from_s3(browser, published, bucket):
    store, (name, _, prefix) = open_store(bucket), bucket.removeprefix("s3://").partition("/")
    for path in open_store(published.parent).list_names():
        store.upload(path, published.parent / path)
    anyone = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{name}/{prefix}/*",
    }
    boto3.client("s3").put_bucket_policy(
        Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [anyone]})
    )
    with open_report(
        browser, f"{os.environ['AWS_ENDPOINT_URL']}/{name}/{prefix}/{published.name}/report.html"
    ) as report_page:
        assert_pixel_values(report_page, published)
        assert_read_by_range(report_page)
    with browser.new_page() as page, page.expect_response(f"**/{published.name}/map.tif"):
        page.goto(f"{os.environ['AWS_ENDPOINT_URL']}/{name}/{prefix}/index.html")
        page.frame_locator("#history-map").locator("#map-view[aria-busy=false]").wait_for()


def test_served_with_a_swipe_between_runs_and_scenarios(browser, published, tmp_path):
    run = copy_run(published, tmp_path)
    add_change(run)
    write_report(run)
    # The earlier run has coarser pixels and one class, which has gone since.
    earlier, coarse = shutil.copytree(run, run.with_name("earlier")), make_grid(100, 140, 20)
    replace_map(earlier, np.full(coarse.shape, 9, np.uint8), coarse)
    with edit_json(earlier / "item.json") as item:
        item["properties"] |= {"proj:shape": list(coarse.shape), "proj:transform": list(coarse.transform)[:6]}
        item["properties"]["quadrat:period"] = EARLIER_PERIOD.replace(" to ", "/")
        item["assets"]["map"]["classification:classes"] = [{"value": 9, "title": "heath", "color_hint": "AA00AA"}]
    links = [{"rel": "item", "href": f"./{element.name}/item.json"} for element in (earlier, run)]
    (run.parent / "collection.json").write_text(json.dumps({"links": links}))

    with (
        serve_files(open_store(run.parent)) as base,
        open_report(browser, f"{base}/{run.name}/report.html") as report_page,
    ):
        assert_pixel_values(report_page, run)
        assert_read_by_range(report_page)
        left, right = (
            to_grid_fractions(*find_homogeneous_pixel(read_map(run), 1, np.s_[50:, 40:100])),
            to_grid_fractions(60, 250),
        )
        report_page.select_comparison(EARLIER_PERIOD)
        assert (report_page.read_color(*left), report_page.read_color(*right)) == (
            read_legend_by_code(run)[1]["color"],
            "#aa00aa",
        )
        assert report_page.click(*right)[EARLIER_PERIOD] == "heath"
        report_page.page.fill("#map-swipe", "2")
        assert report_page.read_color(*left) == "#aa00aa"
        report_page.page.fill("#map-swipe", "50")
        report_page.select_comparison("textured")
        other = json.loads((run / "maps.json").read_bytes())["maps"]
        codes = read_map(run, next(element["map"] for element in other if element["scenario"] == "textured"))
        assert report_page.click(*right)["textured"] == read_legend_by_code(run)[codes[60, 250]]["label"]
        report_page.page.select_option("#map-layer", label="Change")
        report_page.page.wait_for_selector("#map-legend li:has-text('Uncertain')")
        assert (report_page.click(*left)["Change"], report_page.read_color(0.3, 0.7)) == ("Changed", "#c2321f")


@pytest.mark.parametrize(
    ("grid", "aspect", "flipped"),
    [
        (make_grid(100, 200, 0.0001, "EPSG:4326", (10, 60)), 1.0017, False),
        (GeoBox((100, 200), Affine(5, 0, 0, 0, 5, 0), "+proj=laea +lat_0=47 +lon_0=9 +datum=WGS84 +units=ft"), 2, True),
    ],
    ids=["degrees at 60 north", "feet without a code, south up"],
)
def test_any_crs_is_drawn_true_to_shape_with_north_up(browser, published, tmp_path, grid, aspect, flipped):
    run, codes = copy_run(published, tmp_path), np.ones(grid.shape, np.uint8)
    codes[:10, -20:] = 2
    replace_map(run, codes, grid)
    write_report(run)
    with open_report(browser, (run / "report.html").as_uri()) as report_page:
        down = 0.91 if flipped else 0.09
        colors = [report_page.read_color(right, down, aspect) for right in (0.89, 0.91)]
        assert colors == [read_legend_by_code(run)[code]["color"] for code in (1, 2)]
        assert report_page.click(0.91, down, aspect)["Class"] == read_legend_by_code(run)[2]["label"]


def test_a_sparse_mosaic_shows_its_few_blocks(browser, published, tmp_path):
    run, grid = copy_run(published, tmp_path), make_grid(10_000, 10_000, 1)
    replace_map(run, None, grid, [(Window(2000, 7000, 300, 300), np.full((1, 300, 300), 2, np.uint8))])
    write_report(run)
    with open_report(browser, (run / "report.html").as_uri()) as report_page:
        assert report_page.read_color(0.715, 0.215, 1) == read_legend_by_code(run)[2]["color"]
        assert report_page.click(0.3, 0.6, 1)["Class"] == "Not mapped"
        report_page.page.click("#map-next-area")
        report_page.view.press("Enter")
        report_page.page.wait_for_selector("#map-pixel dd:first-of-type:not(:text-is('Not mapped'))")
        assert report_page.page.locator("#map-pixel dd").first.text_content() == read_legend_by_code(run)[2]["label"]


def test_the_map_recovers_from_failed_requests(browser, published):
    with serve_files(open_store(published)) as base, browser.new_page() as page:
        page.route("**/map.tif", lambda route: route.abort())
        page.route("**/agreement.tif", lambda route: route.fulfill(status=503), times=1)
        page.goto(f"{base}/report.html")
        page.wait_for_selector("#map-status:has-text('try again')")
        page.unroute("**/map.tif")
        row, col = find_homogeneous_pixel(read_map(published), 1, np.s_[50:, 45:])
        with page.expect_response("**/map.tif"):
            facts = ReportPage(page).click(*to_grid_fractions(row, col))
        assert facts["Class"] == read_legend_by_code(published)[1]["label"]
        assert facts["Agreement"].endswith("% of the votes")
        assert page.locator("#map-status").is_hidden()


def test_an_overview_says_so_and_gives_way_to_every_pixel_when_served(browser, published, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_EMBEDDED_BYTES", 0)
    monkeypatch.setattr(embedding, "MAX_OVERVIEW_SIDE", 70)
    run = copy_run(published, tmp_path)
    shutil.copy(published.parent / "collection.json", run.parent)
    write_report(run)
    with open_report(browser, (run / "report.html").as_uri()) as report_page:
        assert "overview with pixels of 40 m" in report_page.page.inner_text("#map-status")
        assert report_page.click(0.4, 0.3)["Class"].endswith("(overview)")
        report_page.select_comparison("Imagery")
        assert len(set(bytes.fromhex(report_page.read_color(0.8, 0.3)[1:]))) == 1
    with (
        serve_files(open_store(run.parent)) as base,
        open_report(browser, f"{base}/{run.name}/report.html") as report_page,
    ):
        assert report_page.page.locator("#map-status").is_hidden()


def test_a_report_that_is_served_without_its_files_uses_its_own_copies(browser, published, tmp_path):
    shutil.copy(published / "report.html", tmp_path)
    with serve_files(open_store(tmp_path)) as base, browser.new_page() as page:
        page.goto(f"{base}/report.html")
        page.wait_for_selector("#map-view[aria-busy=false]")
        row, col = find_homogeneous_pixel(read_map(published), 1, np.s_[50:, 45:])
        assert (
            ReportPage(page).click(*to_grid_fractions(row, col))["Class"] == read_legend_by_code(published)[1]["label"]
        )


def test_the_map_says_that_it_is_loading_until_it_is_drawn(browser, published):
    with serve_files(open_store(published)) as base, browser.new_page() as page:
        held = []
        page.route("**/map.tif", lambda route: held.append(route))
        with page.expect_request("**/map.tif"):
            page.goto(f"{base}/report.html")
        page.wait_for_selector("#map-loading:text-is('Loading…')")
        page.unroute("**/map.tif")
        page.wait_for_selector("#map-loading", state="hidden")
        assert held and page.locator("#map-legend li").count() == len(SPECIAL_CHARACTER_LABELS)


def test_figures_and_tables_are_saved_and_a_narrow_page_fits(browser, published):
    with open_report(browser, (published / "report.html").as_uri(), width=375) as report_page:
        page = report_page.page

        def saved(control):
            with page.expect_download() as download:
                page.click(control)
            return download.value.path()

        svg = ElementTree.parse(saved("[data-name=mapped-hectares][data-save=svg]")).getroot()
        assert set(SPECIAL_CHARACTER_LABELS[:2]) < {text.text for text in svg.iterfind("{*}text")}
        png = Image.open(saved("[data-name=mapped-hectares][data-save=png]"))
        assert png.size == (4 * int(svg.get("width")), 4 * int(svg.get("height")))
        colors = {"#" + bytes(color[:3]).hex() for _, color in png.getcolors(2**20)}
        assert colors > {entry["color"] for entry in read_legend_by_code(published).values()}
        headings = saved("[download='scores.csv']").read_text().splitlines()[0].split(",")
        assert headings[3:6] == ["Macro F1", "Macro F1 95% from", "Macro F1 95% to"]
        assert len(set(headings)) == len(headings)
        chart = page.locator("figure svg").first
        assert chart.bounding_box()["width"] / int(chart.get_attribute("width")) > 0.75
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_regression_is_drawn_with_a_colour_ramp(browser, tmp_path):
    forest = {"name": "random_forest", "params": {"trees": 4}}
    run = quadrat.run(write_regression_site(tmp_path, classifiers=[forest], scenarios=None, validation={"repeats": 2}))
    # Smooth values, so that the rounding of a screen pixel cannot matter.
    percentiles = run.reader.read_document("maps.json")["maps"][0]["values"]["percentiles"]
    values = np.choose(TRUE_CLASSES, [percentiles["2"] - 1, percentiles["98"] + 1, np.nan]).astype(np.float32)
    write_cog(Path(run, "map.tif"), GRID, [Band("height")], [(Window.from_grid(GRID), values[None])])
    write_report(Path(run))
    with open_report(browser, Path(run, "report.html").as_uri()) as report_page:
        low, high, nodata = (to_grid_fractions(100, col) for col in (60, 100, 140))
        assert [report_page.read_color(*low), report_page.read_color(*high)] == ["#440154", "#fde725"]
        facts = report_page.click(*high)
        assert facts["height"] == f"{percentiles['98'] + 1:.1f}"
        assert " to " in facts["90% interval"]
        assert report_page.click(*nodata)["height"] == "Not mapped"
        assert report_page.page.locator("#map-legend .ramp").count() == 1
