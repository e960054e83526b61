"""The order of the report's sections, and the page around them."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2

from quadrat.report.blocks import ReportSection, slugify
from quadrat.report.raster_previews import RasterPreviews
from quadrat.report.report_data import ReportData
from quadrat.report.sections import (
    areas,
    change,
    classes,
    errors,
    prediction,
    provenance,
    reference,
    scenarios,
    seasons,
    selection,
    signatures,
    statistics,
    summary,
)
from quadrat.report.web_map import build_map_blocks
from quadrat.runs import layout

SECTION_BUILDERS = {
    "Verdict": summary.build_summary_blocks,
    "Map": build_map_blocks,
    "Change": change.build_change_blocks,
    "Scenarios": scenarios.build_scenario_blocks,
    "Classes": classes.build_class_blocks,
    "Selection": selection.build_selection_blocks,
    "Seasons": seasons.build_season_blocks,
    "Signatures": signatures.build_signature_blocks,
    "Hectares": areas.build_area_blocks,
    "Statistics": statistics.build_statistics_blocks,
    "Field data": reference.build_reference_blocks,
    "Notes": provenance.build_note_blocks,
    "Sources": provenance.build_source_blocks,
}
PREDICTION_SECTION_BUILDERS = {
    "Verdict": prediction.build_prediction_blocks,
    "Map": build_map_blocks,
    "Drift": prediction.build_drift_blocks,
    **{title: SECTION_BUILDERS[title] for title in ("Change", "Hectares", "Notes", "Sources")},
}
"""For a run without scores."""
REGRESSION_SECTION_BUILDERS = {
    "Classes": ("Errors", errors.build_error_blocks),
    "Hectares": ("Values", errors.build_value_blocks),
}
"""The title and builder that replace a section in a regression."""


def write_report(directory: Path, previews: RasterPreviews | None = None) -> None:
    """Write report.html into the run in `directory`. Empty sections are omitted.

    Without `previews`, they are created from the rasters in `directory`.
    """
    run = ReportData(directory, previews)
    builders = SECTION_BUILDERS if run.results else PREDICTION_SECTION_BUILDERS
    if run.target:
        builders = dict(REGRESSION_SECTION_BUILDERS.get(title, (title, build)) for title, build in builders.items())
    sections = [ReportSection(title, blocks) for title, build in builders.items() if (blocks := list(build(run)))]
    page = _render_page(
        "page.html",
        "report",
        name=run.accuracy["name"],
        subtitle=provenance.format_subtitle(run),
        sections=sections,
        licences=_read_asset("licences.txt"),
    )
    (directory / layout.REPORT).write_bytes(page)


def render_history_page(name: str) -> bytes:
    """Return the page of the recipe `name`. It reads the runs in the browser, so a new run does not change it."""
    return _render_page("history.html", "history", name=name)


def _render_page(template_name: str, bundle_name: str, **values: object) -> bytes:
    script, styles = _read_asset(f"{bundle_name}.js"), _read_asset(f"{bundle_name}.css")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _create_environment().get_template(template_name)
    return template.render(script=script, script_hash=script_hash, styles=styles, **values).encode()


def _read_asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["slugify"] = slugify
    return environment
