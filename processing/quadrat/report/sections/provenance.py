"""Notes, and the scenes, settings and versions behind a run."""

from collections.abc import Iterator

from quadrat.core.formatting import format_count, format_list
from quadrat.report.blocks import (
    MAX_CSV_ROWS,
    Fold,
    Listing,
    ReportBlock,
    Sentences,
    Table,
    format_boolean,
    format_count_cell,
    format_number_cell,
)
from quadrat.report.report_data import Document, ReportData
from quadrat.runs import layout

MAX_DISPLAYED_ROWS = 30


def format_subtitle(run: ReportData) -> str:
    dates = sorted(
        scene["date"] for _, scene in _list_detail_entries(run, "scenes") if scene.get("used") and scene.get("date")
    )
    title = "Land-cover map and its accuracy" if run.maps else "Accuracy of a land-cover classification"
    if run.target:
        title = f"Map of {run.target['name']} and its accuracy" if run.maps else f"Accuracy of {run.target['name']}"
    title = title if run.results else "Map predicted by the models of another run"
    return title + (f", from scenes of {' to '.join(dict.fromkeys((dates[0], dates[-1])))}" if dates else "")


def build_note_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if notes := run.accuracy["notes"]:
        yield Sentences(notes)


def build_source_blocks(run: ReportData) -> Iterator[ReportBlock]:
    layers = run.provenance["layers"]
    rows = [
        [
            name,
            _describe_origin(layer["details"]),
            format_count_cell(len(layer["bands"])),
            format_list(layer["bands"], 6),
        ]
        for name, layer in layers.items()
    ]
    yield Table("Layers", ["Layer", "From", "Bands", "Band names"], rows, "run.json has every detail.")
    if scenes := _list_detail_entries(run, "scenes"):
        rows = [
            [name, scene["id"], scene.get("date") or "", format_boolean(scene["used"])]
            + [format_number_cell(scene.get(key), "g") for key in ("clear_percent", "scale", "offset")]
            for name, scene in scenes[:MAX_CSV_ROWS]
        ]
        headings = ["Layer", "Scene", "Date", "Used", "Clear (%)", "Scale", "Offset"]
        yield Table("Scenes", headings, rows, max_displayed_rows=MAX_DISPLAYED_ROWS)
    if files := _list_detail_entries(run, "files"):
        rows = [[name, file if isinstance(file, str) else file["href"]] for name, file in files[:MAX_CSV_ROWS]]
        yield Fold("Files", [Table("Files", ["Layer", "File"], rows, max_displayed_rows=MAX_DISPLAYED_ROWS)])
    if (recipe_path := run.path / layout.RECIPE).exists():
        yield Fold("Settings", [Listing(recipe_path.read_text(encoding="utf-8"))])
    yield Fold("Versions", [Table("Versions", ["Package", "Version"], list(run.provenance["versions"].items()))])


def _list_detail_entries(run: ReportData, key: str) -> list[tuple[str, Document]]:
    """Return (layer name, entry) for each entry of the list `key` in every layer's details."""
    return [
        (name, entry) for name, layer in run.provenance["layers"].items() for entry in layer["details"].get(key, [])
    ]


def _describe_origin(details: Document) -> str:
    if "collection" in details:
        return ", ".join(str(details[key]).replace("/", " to ") for key in ("collection", "dates") if details.get(key))
    return format_count(details["file_count"], "file") if "file_count" in details else "computed"
