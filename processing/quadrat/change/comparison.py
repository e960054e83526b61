"""change.json, for a monitored run and for any two published runs."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox
from threadpoolctl import threadpool_limits

from quadrat.change.drift import describe_drift
from quadrat.change.evidence import EvidenceBuilder, load_snapshot, validate_change
from quadrat.change.files import CHANGE_STATUSES, ChangeReport, describe_change_rasters, write_change_tables
from quadrat.change.transitions import (
    BASELINE_CLOUD,
    CHANGED,
    CURRENT_CLOUD,
    UNCERTAIN,
    UNCHANGED,
    compare_maps,
    count_pixels,
)
from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_list
from quadrat.execution.runner import Runner, Workspace
from quadrat.graph.method import MappingMethod, describe_method
from quadrat.inference.published_map import PublishedMap, validate_outside_run
from quadrat.inference.rasters import write_rasters
from quadrat.raster.grid import Window
from quadrat.raster.pixel_area import compute_pixel_square_metres
from quadrat.raster.tiles import ClassMap, MapTiles
from quadrat.recipe.units import UNITS
from quadrat.runs import layout
from quadrat.runs.documents import MonitoringMetadata
from quadrat.runs.map_documents import (
    ChangeDocument,
    Drift,
    HistoryEntry,
    Transition,
)
from quadrat.runs.writer import RunWriter
from quadrat.storage.store import Store, open_store

MAPPED_AREA_TOLERANCE = 0.01
"""The fraction by which the mapped hectares of two runs may differ without a caveat."""
STALE_PLOTS_HINT = (
    "The later run probably trained on plots whose cover has changed. Relabel them, or make that run with monitor.run "
    "set to the earlier one, which leaves them out."
)


class CurrentRun(NamedTuple):
    """The later of two maps, which may not be published yet."""

    run_id: str
    period: str | None
    class_map: ClassMap
    hectares: dict[str, float]
    metadata: MonitoringMetadata
    method: MappingMethod | None
    """None if only the run's public files were found."""


def compare_runs(
    baseline_run: PublishedMap, current_run: PublishedMap, target: Store, runner: Runner, *, mask_clouds: bool = True
) -> ChangeDocument:
    """Write the change files into `target`, on the grid of `current_run`, and return change.json."""
    validate_outside_run(target)
    if not has_spatial_overlap(baseline_run, current_run.grid):
        raise RecipeError(
            f"The runs {baseline_run.id} and {current_run.id} do not intersect. Give two runs of one area."
        )
    if not set(baseline_run.labels) & set(current_run.labels):
        raise RecipeError(
            f"The runs have no class in common: {format_list(baseline_run.labels)} against "
            f"{format_list(current_run.labels)}. "
            "Give the classes the same names under reference.classes, and run again."
        )
    with tempfile.TemporaryDirectory(prefix="quadrat-") as directory, threadpool_limits(1):
        workspace = Workspace(open_store(directory).get_child("steps"), runner)
        baseline_map = baseline_run.load(current_run.grid, workspace)
        current_map = current_run.load(current_run.grid, workspace, baseline_map.tiles)
        evidence = None
        if current_run.metadata.band_quartiles:
            builder = EvidenceBuilder(load_snapshot(current_run, baseline_map.tiles, workspace), mask_clouds, workspace)
            evidence = builder.build_evidence(baseline_run)
        drift = describe_drift(
            baseline_run.metadata.band_quartiles,
            current_run.metadata.band_quartiles,
            [],
            "The comparison allows for that.",
        )
        current = CurrentRun(
            current_run.id,
            current_run.period,
            current_map,
            current_run.hectares,
            current_run.metadata,
            read_method(current_run),
        )
        change = build_change_report(baseline_run, evidence or baseline_map, current, drift, runner)
        if not any(change.document["hectares"].values()):
            raise RecipeError(
                f"No pixel is mapped in both {baseline_run.id} and {current_run.id}. Give two runs of one area."
            )
        if evidence and not UNITS[current_run.run.accuracy["unit"]].is_zonal:
            validate_change(evidence, current_map, change.tiles, (), STALE_PLOTS_HINT, runner)
        writer = RunWriter(Path(directory, "staging"))
        write_change_tables(writer, change)
        write_rasters(writer, describe_change_rasters(change), workspace)
        for name in writer.store.list_names():
            writer.upload_file(name, target)
    return change.document


def has_spatial_overlap(baseline: PublishedMap, grid: GeoBox) -> bool:
    return bool(baseline.grid.geographic_extent.intersects(grid.geographic_extent))


def read_method(published: PublishedMap) -> MappingMethod | None:
    run = published.run
    return describe_method(run.recipe, run.scenario, run.classifier) if run.is_complete else None


def list_method_differences(
    baseline: PublishedMap, metadata: MonitoringMetadata, method: MappingMethod | None, current: ClassMap
) -> list[str]:
    """Return the differences, other than land-cover change, that can make the maps differ."""
    unshared_labels = [
        label
        for label in (*baseline.labels, *current.labels)
        if (label in baseline.labels) != (label in current.labels)
    ]
    is_comparable = method is not None and baseline.run.is_complete
    differences = {
        "reference plots or their labels": is_comparable and baseline.metadata.plot_hashes != metadata.plot_hashes,
        "scenario, classifier or smoothing": is_comparable and read_method(baseline) != method,
        f"classes (only one has {format_list(unshared_labels)})": bool(unshared_labels),
        "bands": bool(baseline.metadata.band_quartiles and metadata.band_quartiles)
        and list(baseline.metadata.band_quartiles) != list(metadata.band_quartiles),
        "pixels": not is_grid_aligned(baseline.grid, current.tiles.grid),
    }
    return [description for description, differs in differences.items() if differs]


def is_grid_aligned(first: GeoBox, second: GeoBox) -> bool:
    """Return whether two grids have the same CRS, pixel size and pixel alignment."""
    step = ~first.transform * second.transform
    return first.crs == second.crs and step.almost_equals(step.translation(round(step.c), round(step.f)), 1e-4)


def build_change_report(
    baseline: PublishedMap,
    baseline_map: ClassMap,
    current: CurrentRun,
    drift: Drift,
    runner: Runner,
) -> ChangeReport:
    tiles, table = compare_maps(baseline_map, current.class_map, runner)
    hectares = {
        status_class.label: table["hectares"][table["status"] == status].sum()
        for status, status_class in enumerate(CHANGE_STATUSES)
    }
    transition_table = (
        table[table["status"] != UNCHANGED]
        .pivot_table("hectares", ["from", "to"], "status", "sum", sort=False)
        .reindex(columns=[CHANGED, UNCERTAIN])
        .fillna(0)
        .sort_values([CHANGED, UNCERTAIN], ascending=False)
    )
    transitions: list[Transition] = [
        {"from": baseline_label, "to": current_label, "hectares": changed, "uncertain_hectares": uncertain}
        for (baseline_label, current_label), changed, uncertain in transition_table.itertuples()
    ]
    caveats = _list_caveats(baseline, current, "altered" in baseline_map.tiles.output_layers)
    if "cloud" in baseline_map.tiles.output_layers:
        caveats[:0] = _describe_clouds(baseline_map.tiles, runner)
    return ChangeReport(
        tiles,
        {
            "before": {"run": baseline.id, "period": baseline.period},
            "after": {"run": current.run_id, "period": current.period},
            "hectares": hectares,
            "transitions": transitions,
            "history": [
                *read_class_history(baseline),
                {"run": current.run_id, "period": current.period, "hectares": current.hectares},
            ],
            "drift": drift,
            "caveats": caveats,
            "verdict": " ".join([_format_summary(baseline, hectares, transitions), *caveats]),
        },
    )


def read_class_history(run: PublishedMap) -> list[HistoryEntry]:
    if run.run.has_change:
        return run.run.read_document(layout.CHANGE)["history"]
    return [{"run": run.id, "period": run.period, "hectares": run.hectares}]


def _describe_clouds(evidence: MapTiles, runner: Runner) -> list[str]:
    counts = count_pixels(partial(_select_clouds, evidence), evidence, runner)
    return [
        f"{count * compute_pixel_square_metres(evidence.grid) / 10_000:,.2f} ha of the {side} imagery look like "
        "cloud or its shadow, and were not compared. If that is snow, salt or roofs, set "
        "monitor.mask_clouds: false."
        for side, count in zip(("earlier", "later"), counts, strict=True)
        if count
    ]


def _select_clouds(evidence: MapTiles, window: Window) -> np.ndarray:
    return evidence.read("cloud", window) == np.array([BASELINE_CLOUD, CURRENT_CLOUD])[:, None, None]


def _list_caveats(baseline: PublishedMap, current: CurrentRun, compared_imagery: bool) -> list[str]:
    caveats = []
    if differences := list_method_differences(baseline, current.metadata, current.method, current.class_map):
        caveats.append(
            f"The two maps also differ in their {'; '.join(differences)}. That alone moves classes and hectares, "
            "so not all of this is change on the ground."
        )
    totals = [sum(hectares.values()) for hectares in (baseline.hectares, current.hectares)]
    if not math.isclose(*totals, rel_tol=MAPPED_AREA_TOLERANCE):
        caveats.append(
            f"The maps cover {totals[0]:,.2f} and {totals[1]:,.2f} ha, so their hectares by class do not compare."
        )
    if not compared_imagery:
        caveats.append("The imagery could not be compared, so the change rests on the votes alone.")
    if baseline.period and current.period:
        (_, baseline_end), (current_start, current_end) = baseline.period.split("/"), current.period.split("/")
        if current_end < baseline_end:
            caveats.append("The second map is of the earlier period, so these changes run backwards in time.")
        elif current_start <= baseline_end:
            caveats.append("The periods overlap, and scenes that they share hide recent change.")
    return caveats


def _format_summary(baseline: PublishedMap, hectares: Mapping[str, float], transitions: Sequence[Transition]) -> str:
    since = baseline.period.replace("/", " to ") if baseline.period else f"the run {baseline.id}"
    if not (total := sum(hectares.values())):
        return f"No ground is mapped both here and in {since}, so nothing can be said of change."

    def format_area(status: str) -> str:
        return f"{hectares[status]:,.2f} ha ({hectares[status] / total:.1%})"

    opening = f"Compared with {since}, over the {total:,.2f} ha mapped in both,"
    if not hectares["changed"]:
        return f"{opening} no change was found and {format_area('uncertain')} is uncertain."
    largest = transitions[0]
    return (
        f"{opening} {format_area('changed')} changed and {format_area('uncertain')} is uncertain. "
        f"The largest change is {largest['hectares']:,.2f} ha from {largest['from']} to {largest['to']}."
    )
