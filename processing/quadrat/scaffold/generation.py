"""Generation of a recipe file from input files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

import shapely

from quadrat.core.errors import RecipeError, SourceError, StoreError
from quadrat.core.formatting import format_list
from quadrat.scaffold.catalogs import build_catalog_sources, build_public_source
from quadrat.scaffold.columns import format_title
from quadrat.scaffold.entries import RecipeEntry, SourceEntry
from quadrat.scaffold.file_discovery import discover_files
from quadrat.scaffold.plots import build_reference_entry, find_reference_candidates
from quadrat.scaffold.rasters import build_point_cloud_sources, build_raster_sources
from quadrat.scaffold.scenario_proposal import (
    SUPPORT_RADII,
    ScenarioProposal,
    rank_sources,
)
from quadrat.scaffold.series_sources import join_series_sources
from quadrat.scaffold.spatial_buffer import GENERATED_REPEAT_COUNT, find_buffer_violating_radii
from quadrat.scaffold.time_series import flag_cloudy_sources
from quadrat.scaffold.yaml_formatter import YamlFormatter

MAX_LISTED_SKIPPED_FILES = 10
CLASS_MAP_SETTINGS = """map:
  probability_smoothing: 5  # pixels; 0 for none
  preserve_edges: true"""
RECIPE_FOOTER = f"""
validation:
  repeats: {GENERATED_REPEAT_COUNT}  # for a first look; take 50 for figures that you publish
# unit: polygon  # classify whole polygons instead of pixels
# mask: layer.band > 0  # leave out the pixels where this is false
output: out"""


def scaffold_recipe(input_paths: Sequence[str], target: Path) -> list[str]:
    """Write a recipe for `input_paths` to `target`, and return summary lines for the user."""
    if os.path.lexists(target):
        raise RecipeError(f"{target} exists already, and init never overwrites. Give another name with --to.")
    skip_reasons: list[str] = []
    sources, reference = _build_entries(input_paths, skip_reasons)
    formatter = YamlFormatter(os.path.dirname(os.path.abspath(target)))
    text = "\n".join(_format_recipe_lines(formatter, sources, reference, skip_reasons)) + "\n"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise StoreError(f"Cannot write {target}: {error.strerror}. Give another path with --to.") from None
    summary = [f"{name}{' (not used)' * (not source.is_enabled)}: {source.comment}" for name, source in sources.items()]
    if reference.is_enabled and (label := reference.settings.get("label")):
        reference_summary = f"reference: {format_title(reference.settings)}, with classes in '{label}'."
    elif target_column := reference.settings.get("target"):
        reference_summary = f"reference: {format_title(reference.settings)}, for a regression of '{target_column}'."
    else:
        reference_summary = (
            "No plots with classes were found. `quadrat features` works without; for a map, add `reference`."
        )
    return [*summary, reference_summary, *(f"Skipped: {reason}" for reason in skip_reasons[:MAX_LISTED_SKIPPED_FILES])]


def _build_entries(input_paths: Sequence[str], skip_reasons: list[str]) -> tuple[dict[str, SourceEntry], RecipeEntry]:
    files = discover_files(input_paths)
    sources, catalog_asset_paths = build_catalog_sources(files.documents, bool(files.rasters or files.point_clouds))
    rasters, point_clouds = (
        [path for path in paths if path not in catalog_asset_paths] for paths in (files.rasters, files.point_clouds)
    )
    sources += build_raster_sources(rasters, files.tables, skip_reasons) + build_point_cloud_sources(
        point_clouds, skip_reasons
    )
    sources = join_series_sources(sources)
    flag_cloudy_sources([source for source in sources if not source.cloud_fraction])
    candidates = find_reference_candidates(files.vectors, files.tables, sources, skip_reasons)
    if not any(source.is_enabled for source in sources):
        if not candidates:
            causes = "".join(
                f"\n  - {cause}"
                for cause in [*skip_reasons, *(source.comment for source in sources)][:MAX_LISTED_SKIPPED_FILES]
            )
            raise SourceError(
                f"Found no imagery, point cloud, STAC Item or plots in {format_list(input_paths)}. "
                f"Name your files.{causes}"
            )
        sources.append(build_public_source(candidates[0].extent, date.today()))
    if candidates:
        return rank_sources(sources, candidates[0].extent), build_reference_entry(candidates)
    return rank_sources(sources, None), RecipeEntry(
        {"path": "plots.gpkg", "label": "class"}, "A map needs plots with classes.", is_enabled=False
    )


def _format_recipe_lines(
    formatter: YamlFormatter, sources: dict[str, SourceEntry], reference: RecipeEntry, skip_reasons: Sequence[str]
) -> Iterator[str]:
    def indent(lines: Iterable[str]) -> list[str]:
        return [f"  {line}" for line in lines]

    first_source = next(iter(sources.values()))
    proposal = ScenarioProposal(sources, find_buffer_violating_radii(first_source, reference, SUPPORT_RADII))
    name = re.sub(r"[^\w.-]+", "-", os.path.basename(formatter.directory))[:100].strip(".-") or "site"
    yield "# Generated by `quadrat init`. Paths are relative to this file. `quadrat check` validates your changes."
    yield formatter.format_line("name", name)
    if "catalog" in first_source.settings and not reference.is_enabled and first_source.extent:
        edges = (round(edge, 5) for edge in max(shapely.get_parts(first_source.extent.geom), key=shapely.area).bounds)
        box = dict(zip(("west", "south", "east", "north"), edges, strict=True))
        yield formatter.format_line("area", box, "the extent of the scenes: narrow it")
    else:
        yield "# area: boundary.gpkg  # what to map; by default the first file source, or else the extent of the plots"
    yield "\nsources:  # the first defines the map's grid"
    for layer, source in sources.items():
        yield from indent(formatter.format_entry(layer, source))
    yield from indent(
        formatter.format_comment(f"Skipped: {reason}") for reason in skip_reasons[:MAX_LISTED_SKIPPED_FILES]
    )
    yield ""
    yield from formatter.format_entry("reference", reference)
    yield "\nfeatures:"
    yield from indent(formatter.format_line(layer, settings) for layer, settings in proposal.features.items())
    yield from indent(map(formatter.format_comment, proposal.comments))
    yield "\nscenarios:  # each is scored on the same splits, and the best is mapped"
    yield from indent(formatter.format_line(scenario, layers) for scenario, layers in proposal.scenarios.items())
    yield "\n# classifiers: [ensemble, random_forest]  # to compare some; the default is ensemble"
    if "target" not in reference.settings:
        yield CLASS_MAP_SETTINGS
    yield RECIPE_FOOTER
