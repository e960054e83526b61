"""The data from which the page's script (web/src/web-map.js) draws the map."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyproj
import rasterio
import shapely
from rasterio.io import DatasetReader

from quadrat.change.files import CHANGE_STATUSES
from quadrat.inference.rasters import APPLICABILITY_CLASSES
from quadrat.report.blocks import Paragraph, ReportBlock
from quadrat.report.ramp import VALUE_COLORMAP, WIDTH_COLORMAP, get_ramp_range, sample_colors
from quadrat.report.report_data import Document, ReportData
from quadrat.runs import layout
from quadrat.statistics.prediction_intervals import LEVEL

RAMP_STEPS = 64

WebMapLegend = list[dict[str, Any]]
UNCHANGED_OVERLAY_COLOR = "#ffffffa0"
"""Semi-transparent, so that the imagery around a change stays visible."""


def _build_legend(*entries: tuple[int, int, str, str]) -> WebMapLegend:
    return [{"values": [first, last], "label": label, "color": color} for first, last, label, color in entries]


OPTIONAL_LAYERS: dict[str, dict[str, Any]] = {
    layout.AGREEMENT_MAP: {
        "title": "Agreement",
        "unit": "% of the votes",
        "hint": "The share of the models that voted for the mapped class. It is not the chance of being right.",
        "legend": _build_legend(
            (90, 100, "90% or more", "#f3efd9"),
            (70, 89, "70 to 89%", "#f0b95c"),
            (50, 69, "50 to 69%", "#d3602b"),
            (0, 49, "Under 50%", "#7a1f2b"),
        ),
    },
    layout.APPLICABILITY_MAP: {
        "title": "Applicability",
        "hint": "Where the ground is unlike anything in the field data, the map is the least reliable.",
        "legend": _build_legend(
            *((code, code, label, color) for code, label, color in reversed(APPLICABILITY_CLASSES))
        ),
    },
    layout.CHANGE_MAP: {
        "title": "Change",
        "hint": "Uncertain ground has another class than before, but the votes do not support a change.",
        "legend": _build_legend(
            *(
                (code, code, name.capitalize(), UNCHANGED_OVERLAY_COLOR if name == "unchanged" else color)
                for code, name, color in CHANGE_STATUSES
            )
        ),
    },
}


@dataclass(frozen=True)
class WebMap(ReportBlock):
    data: dict[str, Any]


def build_map_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if not run.maps:
        return
    main_map, *other_maps = run.maps
    style = _build_map_style(run)
    hint = "Click or tap the map to read a pixel, or use the arrow keys and Enter. The mouse wheel then zooms."
    layers = [
        {
            "title": run.target["name"] if run.target else "Class",
            "hint": hint,
            **style,
            **run.previews[main_map["map"]].embedded,
        },
        *([_build_interval_layer(run)] if run.target else []),
        *(layer | run.previews[name].embedded for name, layer in OPTIONAL_LAYERS.items() if (run.path / name).exists()),
    ]
    scenarios = [
        {
            "title": entry["scenario"],
            **style,
            **run.previews[entry["map"]].embedded,
        }
        for entry in other_maps
    ]
    with rasterio.open(run.path / main_map["map"]) as raster:
        crs, metres_per_unit = _read_view_georeference(raster)
    has_imagery = (run.path / layout.IMAGERY).exists()
    outlines = run.read(layout.PLOT_OUTLINES)
    yield WebMap(
        {
            "scenario": main_map["scenario"],
            "layers": layers,
            "scenarios": scenarios,
            "imagery": run.previews[layout.IMAGERY].embedded if has_imagery else None,
            "plots": project_plots(run, outlines.get("features", [])),
            "areas": run.previews[main_map["map"]].sparse_areas,
            "metres": metres_per_unit,
            "crs": "Longitude, latitude" if crs.is_geographic else "Easting, northing",
            "decimals": 6 if crs.is_geographic else 1,
        }
    )
    yield Paragraph(" ".join(_build_caption(run, crs, outlines, has_imagery)), "note")


def _build_map_style(run: ReportData) -> dict[str, Any]:
    """Return a `legend` of classes, or the `ramp` of a regression."""
    if run.target:
        return _build_ramp(get_ramp_range(run.maps[0]["values"]), VALUE_COLORMAP)
    entries = ((entry["code"], entry["code"], entry["label"], entry["color"]) for entry in run.accuracy["classes"])
    return {"legend": _build_legend(*entries)}


def _build_ramp(value_range: tuple[float, float], colormap: str) -> dict[str, Any]:
    decimals = max(2 - math.floor(math.log10(value_range[1] - value_range[0])), 0)
    return {"ramp": {"range": value_range, "colors": sample_colors(RAMP_STEPS, colormap), "decimals": decimals}}


def _build_interval_layer(run: ReportData) -> dict[str, Any]:
    preview = run.previews[layout.INTERVAL_MAP]
    return {
        "title": f"{LEVEL:.0%} interval",
        "hint": "Colours show the width of the prediction interval. It does not hold on ground unlike the field data.",
        **_build_ramp((0, preview.max_interval_width or 1), WIDTH_COLORMAP),
        **preview.embedded,
    }


def _build_caption(run: ReportData, crs: pyproj.CRS, outlines: Document, has_imagery: bool) -> Iterator[str]:
    yield "Scenario: {scenario}. Classifier: {classifier}.".format_map(run.maps[0])
    if crs.name != "unknown":
        yield f"Coordinates: {crs.name}."
    if has_imagery:
        with rasterio.open(run.path / layout.IMAGERY) as raster:
            yield "Imagery: {SOURCE}, in {STYLE}.".format(**raster.tags())
    if outlines and len(outlines["features"]) < outlines["plots"]:
        yield f"{len(outlines['features']):,} of the {outlines['plots']:,} reference plots are drawn."


def _read_view_georeference(raster: DatasetReader) -> tuple[pyproj.CRS, list[float]]:
    """Return the CRS, and the ground length of one of its units along x and along y at the raster's centre."""
    crs, step = pyproj.CRS(raster.crs.to_wkt()), min(raster.res)
    x, y = raster.xy(raster.height / 2, raster.width / 2)
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
    distance = pyproj.Geod(ellps="WGS84").inv
    return crs, [
        distance(*to_degrees(x, y), *to_degrees(*neighbour))[2] / step for neighbour in ((x + step, y), (x, y + step))
    ]


def project_plots(run: ReportData, features: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return a collection of GeoJSON `features`, from degrees to the coordinates of the map's view."""
    with rasterio.open(run.path / run.maps[0]["map"]) as raster:
        crs, metres_per_unit = _read_view_georeference(raster)
    from_degrees = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform
    geometries = shapely.from_geojson(np.array([json.dumps(feature["geometry"]) for feature in features], object))
    geometries = shapely.transform(
        geometries, lambda points: (np.column_stack(from_degrees(*points.T)) * metres_per_unit).round(2)
    )
    return {
        "type": "FeatureCollection",
        "features": [
            feature | {"geometry": json.loads(geometry)}
            for feature, geometry in zip(features, shapely.to_geojson(geometries), strict=True)
        ],
    }
