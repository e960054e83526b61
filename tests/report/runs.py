"""Copies of a published run to alter, and a plain reader of its report."""

import json
import shutil
from contextlib import contextmanager
from html.parser import HTMLParser

import numpy as np
import rasterio

from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band

SPECIAL_CHARACTER_LABELS = ("</script><b>$x$", "=1+1", "葦原 Trzcinowisko żółte " + "very long " * 20 + "end")
CHANGE_SUMMARY = {
    "before": {"run": "2023-08-31-a", "period": "2023-06-01/2023-08-31"},
    "after": {"run": "2024-08-31-b", "period": "2024-06-01/2024-08-31"},
    "hectares": {"unchanged": 500.0, "changed": 12.5, "uncertain": 47.5},
    "transitions": [{"from": SPECIAL_CHARACTER_LABELS[0], "to": "=1+1", "hectares": 12.5, "uncertain_hectares": 47.5}],
    "history": [
        {"run": "2023-08-31-a", "period": "2023-06-01/2023-08-31", "hectares": {"=1+1": 100.0, "gone": 3.0}},
        {"run": "2024-08-31-b", "period": "2024-06-01/2024-08-31", "hectares": {"=1+1": 160.0}},
    ],
    "drift": {"warning": "The new scenes are brighter."},
    "verdict": "12.5 ha changed.",
}


def copy_run(published, directory):
    return shutil.copytree(published, directory / "site" / published.name)


@contextmanager
def edit_json(file):
    document = json.loads(file.read_bytes())
    yield document
    file.write_text(json.dumps(document))


def replace_map(run, codes, grid, tiles=None):
    """Leave the run one class map, on any grid."""
    for name in ("agreement.tif", "applicability.tif", "imagery.tif", "reference.geojson"):
        (run / name).unlink()
    with edit_json(run / "maps.json") as document:
        del document["maps"][1:]
    tiles = tiles or [(Window.from_grid(grid), codes[None])]
    write_cog(run / "map.tif", grid, [Band("class")], tiles, dtype="uint8", nodata=0, palette={1: (0, 0, 0, 255)})


def add_change(run):
    """The left half changed."""
    (run / "change.json").write_text(json.dumps(CHANGE_SUMMARY))
    with rasterio.open(run / "map.tif") as source, rasterio.open(run / "change.tif", "w", **source.profile) as target:
        target.write(np.where(np.indices(source.shape)[1] < source.width / 2, 2, 1).astype(np.uint8), 1)


def read_legend_by_code(run):
    return {entry["code"]: entry for entry in json.loads((run / "accuracy.json").read_bytes())["classes"]}


class ParsedReport(HTMLParser):
    """The elements of report.html, and its text outside scripts and styles."""

    def __init__(self, run):
        super().__init__()
        self.elements, self.texts, self.scripts = [], [], []
        self.feed((run / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            (self.scripts if self.cdata_elem in ("script", "style") else self.texts).append(data)

    def find_all(self, expected_tag):
        return [attributes for tag, attributes in self.elements if tag == expected_tag]

    @property
    def section_ids(self):
        return [section["id"] for section in self.find_all("section")]

    @property
    def map_data(self):
        return json.loads(next(script for script in self.scripts if script.startswith("{")))
