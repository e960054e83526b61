"""report.html as a file. test_report_in_browser.py opens it."""

import base64
import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import quadrat
from quadrat.publish.report import write_report
from quadrat.report import embedding
from quadrat.report.charts import BoxSeries, ChartBar, LineSeries, draw_bar_chart, draw_box_plot, draw_line_chart
from tests.report.runs import SPECIAL_CHARACTER_LABELS, ParsedReport, add_change, copy_run, edit_json
from tests.sites import read_map, write_small_site


def read_table(report, name):
    (link,) = (link for link in report.find_all("a") if link.get("download") == f"{name}.csv")
    return list(csv.reader(io.StringIO(base64.b64decode(link["href"].partition(",")[2]).decode("utf-8-sig"))))


def test_the_verdict_comes_first_and_quotes_the_maps_accuracy(published):
    report, accuracy = ParsedReport(published), json.loads((published / "accuracy.json").read_bytes())
    assert report.section_ids[:4] == ["verdict", "map", "scenarios", "classes"]
    assert {"selection", "signatures", "hectares", "statistics", "field-data", "sources"} < set(report.section_ids)
    verdict = report.text[report.text.index("From plots that") : report.text.index(" Show ")]
    assert f"{accuracy['map_accuracy']['overall_accuracy']['mean']:.1%} of the pixels" in verdict
    assert all(sentence in verdict for sentence in accuracy["verdicts"])
    assert "The recipe asks for raw" in verdict
    assert not re.search(r"hectare|\bha\b", verdict)


def test_a_winner_that_is_not_significant_is_not_called_the_best(published, tmp_path):
    run = copy_run(published, tmp_path)
    for significant, words in ((True, "is the best."), (False, "we cannot tell whether it is better than the others")):
        with edit_json(run / "accuracy.json") as accuracy:
            accuracy["comparisons"] = [pair | {"significant": significant} for pair in accuracy["comparisons"]]
        write_report(run)
        assert words in ParsedReport(run).text


def test_an_accuracy_that_one_class_alone_would_reach_is_said_to_be(published, tmp_path):
    run = copy_run(published, tmp_path)
    for score, is_said in ((0.79, True), (0.81, False)):
        with edit_json(run / "accuracy.json") as accuracy:
            accuracy["map_accuracy"]["overall_accuracy"]["mean"] = score
            # Format 1 runs store no baseline.
            accuracy["map_accuracy"].pop("majority_baseline", None)
            for result in accuracy["results"]:
                result["confusion"] = [[0, 0, 0], [10, 0, 80], [0, 10, 0]]
        write_report(run)
        assert (
            f"calling them all {accuracy['classes'][2]['label']} would score (80.0%)" in ParsedReport(run).text
        ) == is_said


def test_only_significant_class_differences_are_marked_with_their_direction(published, tmp_path):
    run = copy_run(published, tmp_path)
    with edit_json(run / "accuracy.json") as accuracy:
        for pair in accuracy["comparisons"]:
            about = pair["class"], pair["a"]["scenario"], pair["b"]["scenario"]
            pair |= {"significant": about == ("=1+1", "raw", "textured"), "difference": 0.1}
        f1 = next(element for element in accuracy["results"] if element["scenario"] == "textured")["per_class"]["=1+1"][
            "f1"
        ]
    write_report(run)
    assert [text for text in ParsedReport(run).texts if re.fullmatch(r"[▲▼] [\d.]+", text)] == [f"▲ {f1['mean']:.2f}"]


def test_labels_stay_text(published):
    report = ParsedReport(published)
    assert not report.find_all("b")
    assert len(report.find_all("script")) == 2
    assert {entry["label"] for entry in report.map_data["layers"][0]["legend"]} == set(SPECIAL_CHARACTER_LABELS)
    assert all(label in report.texts for label in SPECIAL_CHARACTER_LABELS)
    heading, *rows = read_table(report, "confusion-matrix")
    assert (
        set(heading[1:])
        == {row[0] for row in rows}
        == {SPECIAL_CHARACTER_LABELS[0], "'=1+1", SPECIAL_CHARACTER_LABELS[2]}
    )


def test_saved_tables_hold_the_runs_numbers_in_full(published):
    report, raw = ParsedReport(published), json.loads((published / "accuracy.json").read_bytes())["results"][0]
    assert [list(map(int, row[1:])) for row in read_table(report, "confusion-matrix")[1:]] == raw["confusion"]
    (scores,) = (row for row in read_table(report, "scores") if row[0] == "raw")
    assert list(map(float, scores[3:6])) == [raw["macro_f1"]["mean"], *raw["macro_f1"]["ci95"]]


def test_the_same_files_give_the_same_page_anywhere(published, tmp_path):
    run = copy_run(published, tmp_path).rename(tmp_path / "elsewhere")
    write_report(run)
    assert (run / "report.html").read_bytes() == (published / "report.html").read_bytes()


def test_a_small_map_is_embedded_whole_and_a_large_one_as_an_overview(published, monkeypatch):
    copy = ParsedReport(published).map_data["layers"][0]["copy"]
    assert base64.b64decode(copy) == (published / "map.tif").read_bytes()
    monkeypatch.setattr(embedding, "MAX_EMBEDDED_BYTES", 0)
    monkeypatch.setattr(embedding, "MAX_OVERVIEW_SIDE", 56)
    with rasterio.MemoryFile(
        base64.b64decode(embedding.embed_raster(published / "map.tif", "map.tif")["copy"])
    ) as file:
        assert (file.open().read(1) == read_map(published)[2::5, 2::5]).all()


def test_change_and_drift_are_shown(published, tmp_path):
    run = copy_run(published, tmp_path)
    add_change(run)
    write_report(run)
    report = ParsedReport(run)
    assert (
        report.text.index("2.2% of the ground has changed")
        < report.text.index("scenes are brighter")
        < report.text.index(" Show ")
    )
    assert "12.5 ha changed." in report.text
    assert read_table(report, "transitions")[1:] == [[SPECIAL_CHARACTER_LABELS[0], "'=1+1", "12.5", "47.5"]]
    assert read_table(report, "hectares-in-each-run")[1:] == [["'=1+1", "100.0", "160.0"], ["gone", "3.0", ""]]
    assert report.map_data["layers"][-1]["href"] == "change.tif"


def test_scores_taken_from_an_earlier_run_are_not_quoted_for_the_map(published, tmp_path):
    run = copy_run(published, tmp_path)
    with edit_json(run / "accuracy.json") as accuracy:
        accuracy["map_accuracy"]["measured_in"] = "last-year"
        accuracy["verdicts"] = ["The accuracy of this map was not measured."]
    write_report(run)
    text = ParsedReport(run).text
    assert "Verdict The accuracy of this map was not measured. Map" in text
    assert text.count("These scores are for the imagery of the run last-year") == 2


def test_sections_without_data_vanish(tmp_path):
    settings = {"map": False, "scenarios": None, "features": {}, "validation": {"repeats": 2, "audit": False}}
    run = Path(quadrat.run(write_small_site(tmp_path, unit="polygon", **settings)))
    report = ParsedReport(run)
    assert set(report.section_ids) - {"notes"} == {"verdict", "scenarios", "classes", "signatures", "sources"}
    assert "like them are given the right class" in report.text
    assert "F1 by class and approach" not in report.text
    assert not (run / "imagery.tif").exists()


def test_many_classes_bands_and_plots_give_a_page_of_bounded_size(published, tmp_path):
    run, labels, rng = copy_run(published, tmp_path), [f"class {n}" for n in range(40)], np.random.default_rng(0)
    for name in ("maps.json", "statistics.json"):
        (run / name).unlink()
    with edit_json(run / "accuracy.json") as accuracy:
        accuracy["classes"] = [{"code": n + 1, "label": label, "color": "#336699"} for n, label in enumerate(labels)]
        for owner in (*accuracy["results"], accuracy["validation"]):
            owner["per_class"] = dict.fromkeys(labels, owner["per_class"]["=1+1"])
            owner["confusion"] = rng.integers(0, 1000, (40, 40)).tolist()
        accuracy["left_out"] = [{"id": str(n), "label": "class 1", "reason": "off the image"} for n in range(100_000)]
    with edit_json(run / "signatures.json") as signatures:
        values = rng.random((40, 1251)).round(5).tolist()
        bands = {"bands": [f"b{n}" for n in range(1251)], "wavelengths": list(range(400, 1651))}
        signatures["classes"] = labels
        signatures["layers"]["img"] = bands | {"mean": values, "sd": values}
    write_report(run)
    report = ParsedReport(run)
    assert (run / "report.html").stat().st_size < 3_000_000
    assert len(report.elements) < 10_000
    assert read_table(report, "100-000-plots-left-out")[1] == ["off the image", "100000"]
    assert len(read_table(report, "class-means-in-img")) == 1 + 1251


def test_a_box_spans_the_quartiles_on_its_own_axis():
    svg = ElementTree.fromstring(draw_box_plot([BoxSeries("a", [0.1, 0.2, 0.3, 0.6, 0.7], True)], "F1"))
    ticks = {text.text: float(text.get("x")) for text in svg.iterfind("{*}text")}
    box = svg.findall("{*}rect")[1]
    assert float(box.get("x")) == ticks["0.2"]
    assert float(box.get("x")) + float(box.get("width")) == pytest.approx(ticks["0.6"], abs=0.02)


@given(st.text(max_size=80), st.lists(st.floats(-(2**30), 2**30, width=32), min_size=1, max_size=6))
def test_any_text_and_numbers_give_well_formed_figures(label, values):
    line = LineSeries(label, "#000", range(len(values)), values)
    for svg in (
        draw_box_plot([BoxSeries(label, values, False)], label),
        draw_bar_chart([ChartBar(label, value) for value in values], label),
        draw_line_chart([line], label, label),
        draw_line_chart([line], label, label, tick_labels=[label] * len(values)),
    ):
        root = ElementTree.fromstring(svg)
        for dot in root.iterfind("{*}circle"):
            assert 0 <= float(dot.get("cx")) <= float(root.get("width"))
            assert 0 <= float(dot.get("cy")) <= float(root.get("height"))
        assert not any("nan" in value for element in root.iter() for value in element.attrib.values())


@given(st.binary(min_size=3, max_size=3))
def test_a_line_of_any_colour_keeps_it_and_stands_out_from_the_page(channels):
    def contrast_with_white(color):
        parts = np.array(list(bytes.fromhex(color[1:]))) / 255
        linear = np.where(parts <= 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4)
        return 1.05 / (linear @ [0.2126, 0.7152, 0.0722] + 0.05)

    color = f"#{channels.hex()}"
    chart = ElementTree.fromstring(draw_line_chart([LineSeries("sand", color, [1, 2], [3, 4])], "x", "y"))
    strokes = [line.get("stroke") for line in chart.iterfind("{*}polyline")]
    assert strokes[-1] == color
    assert contrast_with_white(strokes[0]) >= 3
