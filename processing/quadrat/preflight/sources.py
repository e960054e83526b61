"""The sections that describe the grid and each source."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from quadrat.core.formatting import format_count, format_list, format_number
from quadrat.graph.extent import format_pixel_size
from quadrat.graph.layers import LayerGraph
from quadrat.preflight.coverage import (
    build_footprint_layer,
    compute_area_footprint,
    compute_covered_fraction,
    read_pixel_sample,
    subsample_bands,
)
from quadrat.preflight.sections import CheckSection, format_crs_name, format_percent
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.pixel_area import compute_center_pixel_hectares
from quadrat.raster.series import is_series
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.files.source import FileSource
from quadrat.sources.point_cloud import PointCloud

MAX_SCENE_ROWS = 40
MIN_REPORTED_GAP_FRACTION = 0.01


def describe_grid(graph: LayerGraph) -> CheckSection:
    grid = graph.grid
    pixels = compute_area_footprint(graph, grid).area
    hectares = pixels * compute_center_pixel_hectares(grid)
    return CheckSection(
        "Grid",
        [
            f"{grid.width:,} x {grid.height:,} pixels of {format_pixel_size(grid)}, in {format_crs_name(grid)}",
            f"The area is {hectares:,.1f} ha, or {pixels:,.0f} pixels "
            f"({format_percent(pixels / grid.width / grid.height)})",
        ],
    )


def describe_source(graph: LayerGraph, name: str) -> CheckSection:
    source = graph.get_source(name)
    covered = compute_covered_fraction(graph, [name])
    if isinstance(source, PointCloud):
        cell_count = source.extent.area / abs(source.native_grid.transform.determinant)
        square_metres = cell_count * np.prod(compute_pixel_size_metres(source.native_grid))
        return CheckSection(
            f"Source {name}",
            [
                f"{format_count(len(source.files), 'file')} in {format_crs_name(source.native_grid)}: "
                f"{format_count(source.point_count, 'point')}, "
                f"{source.point_count / square_metres:,.1f} to a square metre",
                f"Covers {format_percent(covered)} of the area",
            ],
        )
    layer = graph.get_layer(name)
    wavelengths = [band.wavelength for band in layer.bands if band.wavelength]
    span = f", {min(wavelengths):,.0f} to {max(wavelengths):,.0f} nm" if wavelengths else ""
    section = CheckSection(
        f"Source {name}",
        [
            f"{_describe_origin(layer.details)}; "
            f"pixels of {format_pixel_size(source.native_grid)} in {format_crs_name(source.native_grid)}",
            f"{format_count(len(layer.bands), 'band')}{span}: {format_list(layer.band_names, 13)}",
            *_describe_scaling(layer.details),
            f"Covers {format_percent(covered)} of the area",
        ],
    )
    if days := layer.details.get("days"):
        used = [day["date"] for day in days if day["used"]]
        section.lines.insert(1, f"{format_count(len(used), 'date')} with clear pixels, {used[0]} to {used[-1]}")
    if (isinstance(source, FileSource) or days) and covered:
        _add_pixel_sample(section, graph, name)
        if is_series(layer.bands) and not any(file["mask"] for file in layer.details["files"]):
            section.notes.append(
                "Its bands are dates, in which cloud cannot be detected. Unless cloud is nodata, set `cloud_mask`."
            )
    if "observations" in layer.details:
        _add_scenes(section, layer.details)
    section.notes += [note.removeprefix(f"{name}: ") for note in layer.notes]
    return section


def _describe_origin(details: Mapping[str, Any]) -> str:
    if scenes := details.get("scenes"):
        dates = sorted(scene["date"] for scene in scenes if scene["used"])
        sensor_text = f" of {details['sensor']}" if details.get("sensor") else ""
        period = " to ".join(dict.fromkeys([dates[0], dates[-1]]))
        return f"{format_count(len(dates), 'scene')}{sensor_text} on {format_count(len(set(dates)), 'day')}, {period}"
    names = dict.fromkeys(get_file_name(file["href"]) for file in details["files"])
    return f"{format_count(details['file_count'], 'file')} ({format_list(names, 3)})"


def _describe_scaling(details: Mapping[str, Any]) -> list[str]:
    """Return one line for each distinct scale and offset."""

    def format_coefficient(numbers: float | list[float]) -> str:
        return "a value for each band" if isinstance(numbers, list) else f"{numbers:g}"

    lines = []
    for entry in [*details.get("files", ()), *(scene for scene in details.get("scenes", ()) if "scale" in scene)]:
        scale, offset = format_coefficient(entry["scale"]), format_coefficient(entry["offset"])
        formula = f"Values are the stored numbers x {scale}, plus {offset}"
        line = "Values are as stored" if (entry["scale"], entry["offset"]) == (1, 0) else formula
        lines.append(f"{line}: {entry['scaling_reason']}" if "scaling_reason" in entry else line)
    return list(dict.fromkeys(lines))[:6]


def _add_pixel_sample(section: CheckSection, graph: LayerGraph, name: str) -> None:
    layer = subsample_bands(full_layer := graph.get_native_layer(name))
    values = read_pixel_sample(layer, build_footprint_layer(graph, name, layer.grid))
    valid = np.isfinite(values)
    if not valid.any():
        section.lines[-1] += f", but none of {values.shape[1]:,} sampled pixels there has a value"
        return
    low, middle, high = np.percentile(values[valid], [2, 50, 98])
    section.lines[-1] += (
        f". Of {values.shape[1]:,} sampled pixels there, {format_percent(valid.any(axis=0).mean())} are valid, "
        f"mostly from {format_number(low, 5)} to {format_number(high, 5)} (median {format_number(middle, 5)})"
        + (
            f" in {len(layer.bands)} of its {len(full_layer.bands)} bands"
            if len(layer.bands) < len(full_layer.bands)
            else ""
        )
    )
    gap_fractions = 1 - valid.sum(axis=1) / valid.any(axis=0).sum()
    # The training rows share the gaps of an empty band, and a time series has cloud gaps by design.
    band_gaps = [
        f"{band_name} ({format_percent(fraction)})"
        for band_name, fraction in zip(layer.band_names, gap_fractions, strict=True)
        if MIN_REPORTED_GAP_FRACTION <= fraction < 1
    ]
    if band_gaps and not is_series(full_layer.bands):
        section.notes.append(
            f"Some valid pixels are nodata in {format_list(band_gaps, 5)}. A scenario with such a band "
            "leaves those pixels unmapped, unless training plots have the same gap."
        )


def _add_scenes(section: CheckSection, details: Mapping[str, Any]) -> None:
    observations = details["observations"]
    section.lines.append(
        f"{format_percent(observations['clear_percent'] / 100)} of the area was seen clear; "
        f"a pixel on {observations['fewest']} to {observations['most']} days (median {observations['median']:g})"
    )
    reasons = {entry["id"]: entry["reason"] for entry in details["left_out"]}
    section.headings = ("Date", "Scene", "Of the area", "Cloud", "Used")
    for scene in details["scenes"][:MAX_SCENE_ROWS]:
        percentages = [format_percent(scene[key] / 100) for key in ("covered_percent", "cloud_percent")]
        section.rows.append([scene["date"], scene["id"], *percentages, reasons.get(scene["id"], "yes")])
    if (omitted_count := len(details["scenes"]) - MAX_SCENE_ROWS) > 0:
        section.rows.append(["", f"and {omitted_count:,} more", "", "", ""])
