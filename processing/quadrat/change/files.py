"""The files of a change report."""

from typing import NamedTuple

import pandas as pd

from quadrat.inference.legend import MapClass
from quadrat.inference.rasters import OutputRaster, describe_class_map
from quadrat.raster.tiles import MapTiles
from quadrat.runs import layout
from quadrat.runs.map_documents import ChangeDocument
from quadrat.runs.writer import RunWriter
from quadrat.storage.spreadsheet import write_csv

CHANGE_STATUSES = [
    MapClass(1, "unchanged", "#eceeec"),
    MapClass(2, "changed", "#c2321f"),
    MapClass(3, "uncertain", "#f0c35c"),
]
"""In the order of the values of the output layer `change`."""
TRANSITION_COLUMNS = ["from", "to", "hectares", "uncertain_hectares"]


class ChangeReport(NamedTuple):
    tiles: MapTiles
    document: ChangeDocument


def describe_change_rasters(change: ChangeReport) -> dict[str, OutputRaster]:
    return {layout.CHANGE_MAP: describe_class_map(change.tiles, "change", CHANGE_STATUSES)}


def write_change_tables(writer: RunWriter, change: ChangeReport) -> None:
    """Write change.json, transitions.csv and history.csv."""
    writer.write_document(layout.CHANGE, change.document)
    writer.store.write(
        layout.TRANSITIONS, write_csv(pd.DataFrame(change.document["transitions"], columns=TRANSITION_COLUMNS))
    )
    history = [
        {"run": entry["run"], "period": entry["period"], "class": label, "hectares": hectares}
        for entry in change.document["history"]
        for label, hectares in entry["hectares"].items()
    ]
    writer.store.write(layout.AREA_HISTORY, write_csv(pd.DataFrame(history)))
