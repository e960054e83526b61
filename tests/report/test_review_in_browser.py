"""The label review and the history page, in Chromium."""

import json
from pathlib import Path

import geopandas as gpd
import pytest

import quadrat
from quadrat.report.viewer import serve_files
from quadrat.storage.store import open_store
from tests.change.sites import CLASSES_AFTER_FELLING, write_annual_image, write_monitored_site

pytestmark = pytest.mark.integration

WRONG_LABEL_ROWS = [8, 17, 26]


def test_verdicts_marked_in_the_page_change_the_next_runs_training_data(browser, tmp_path):
    recipe = write_monitored_site(tmp_path, monitor=False, validation={"repeats": 3})
    plots = gpd.read_file(tmp_path / "plots.gpkg").assign(surveyor="team <b>2</b>")
    true_labels = plots["cover"].copy()
    plots.loc[WRONG_LABEL_ROWS, "cover"] = true_labels.map({"forest": "water", "meadow": "forest", "water": "meadow"})
    plots.to_file(tmp_path / "plots.gpkg")
    relabelled_id, dropped_id, kept_id = (str(row + 1) for row in WRONG_LABEL_ROWS)
    true_label = true_labels[WRONG_LABEL_ROWS[0]]
    verdicts = {relabelled_id: true_label, dropped_id: "drop", kept_id: "keep"}

    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))

        def open_review(run):
            page.goto(Path(run.private_directory, "report.html").as_uri())

        def get_select(plot_id):
            return page.get_by_label(f"Verdict on plot {plot_id}", exact=True)

        def save_and_run(file_name):
            with page.expect_download() as download:
                page.click("#review-save")
            download.value.save_as(tmp_path / file_name)
            run = quadrat.run(recipe, changes={"reference.review": file_name})
            features = json.loads(Path(run.private_directory, "reference.geojson").read_text())["features"]
            return run, {feature["properties"]["id"]: feature["properties"]["label"] for feature in features}

        first_run = quadrat.run(recipe)
        assert 'id="review-data"' not in Path(first_run, "report.html").read_text()
        open_review(first_run)
        views = set()
        for plot_id, verdict in verdicts.items():
            get_select(plot_id).focus()
            page.wait_for_selector(f"#review-signature li:has-text('Plot {plot_id},')")
            page.wait_for_selector("#review-map[aria-busy=false]")
            views.add(page.locator("#review-map").screenshot())
            get_select(plot_id).select_option(verdict)
        assert len(views) == len(verdicts)
        page.reload()
        assert {plot_id: get_select(plot_id).input_value() for plot_id in verdicts} == verdicts

        second_run, labels = save_and_run("first.geojson")
        assert (labels[relabelled_id], dropped_id in labels, len(labels)) == (true_label, False, len(plots) - 1)
        table = gpd.read_file(Path(second_run.private_directory, "review.gpkg")).set_index("id")
        assert table["verdict"][table["verdict"] != ""].to_dict() == verdicts
        assert set(table["surveyor"]) == {"team <b>2</b>"}
        assert table["hectares"].to_numpy() == pytest.approx(table.area.to_numpy() / 10_000, rel=0.002)

        # The second file is given alone, so it must carry the first one's verdicts.
        open_review(second_run)
        assert get_select(dropped_id).input_value() == "drop"
        get_select(kept_id).select_option("drop")
        _, labels = save_and_run("second.geojson")
        assert (labels[relabelled_id], len(labels)) == (true_label, len(plots) - 2)
    assert errors == []


def test_one_address_shows_the_latest_map_and_steps_through_the_history(browser, tmp_path):
    recipe, runs = write_monitored_site(tmp_path), []
    for year in (2023, 2024):
        quadrat.ingest(tmp_path / "image.tif", tmp_path / "uploads", "air", f"{year}-06-01")
        source = {"catalog": "uploads/catalog.json", "collection": "air", "dates": str(year)}
        runs.append(quadrat.run(recipe, changes={"sources.img": source}))
        write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1)

    with serve_files(open_store(tmp_path / "out")) as base, browser.new_page() as page:
        with page.expect_response(f"**/{runs[1].id}/map.tif"):
            page.goto(f"{base}/site/index.html")
        page.frame_locator("#history-map").locator("#map-view[aria-busy=false]").wait_for()
        assert page.locator("#history-run option").all_text_contents() == [
            "2023-01-01 to 2023-12-31",
            "2024-01-01 to 2024-12-31 (latest)",
        ]
        page.wait_for_selector("#history-chart circle")
        expected_tooltips = [
            f"{entry['label']}, {year}-12-31: {entry['hectares']:.4g}"
            for year, run in zip((2023, 2024), runs, strict=True)
            for entry in json.loads(Path(run, "maps.json").read_text())["maps"][0]["classes"]
        ]
        assert sorted(page.locator("#history-chart circle title").all_text_contents()) == sorted(expected_tooltips)
        with page.expect_response(f"**/{runs[0].id}/map.tif"):
            page.click("#history-previous")
        assert page.is_disabled("#history-previous")
        assert page.get_attribute("#history-report", "href").endswith(f"{runs[0].id}/report.html")
