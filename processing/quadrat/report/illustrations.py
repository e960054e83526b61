"""What the report shows of a run's layers and samples: imagery, reference polygons and class signatures."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.features.band_lookup import find_bands
from quadrat.graph.layers import LayerGraph
from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer, Pixels
from quadrat.report.seasonal_curves import compute_seasonal_curves, select_class_rows, summarize_classes
from quadrat.runs import layout
from quadrat.sampling.table import FeatureTable, SampleIndex

MAX_IMAGERY_PIXELS = 2048**2
IMAGERY_TILE_SIZES = (512, 128, 32)
STRETCH_SAMPLE_SIZE = 100_000
STRETCH_PERCENTILES = (1, 50, 98)
MEDIAN_BRIGHTNESS = 0.36
MAX_PLOTS = 5_000
MAX_VERTICES = 100_000
MAX_SIGNATURE_ROWS = 1_000
COLOR_COMPOSITES = {"true colour": ("red", "green", "blue"), "colour infrared": ("nir", "red", "green")}


class ReportImagery(NamedTuple):
    """Contrast-stretched 8-bit imagery, in which 0 is nodata."""

    grid: GeoBox
    bands: list[Band]
    tiles: list[tuple[Window, NDArray[np.uint8]]]
    tags: dict[str, str]


def build_illustration_documents(
    samples: FeatureTable, sources: Sequence[Layer], layers: Sequence[Layer], *, include_plots: bool
) -> dict[str, dict[str, Any]]:
    """Return the class signatures of `sources`, the seasonal curves of `layers` and the plot outlines, by file name."""
    documents = {layout.PLOT_OUTLINES: build_reference_geojson(samples.rows)} if include_plots else {}
    signatures, curves = compute_class_signatures(samples, sources), compute_seasonal_curves(samples, layers)
    if signatures or curves:
        documents[layout.SIGNATURES] = {"classes": samples.rows.classes, "layers": signatures, "series": curves}
    return documents


def write_imagery(path: Path, imagery: ReportImagery) -> None:
    write_cog(path, imagery.grid, imagery.bands, imagery.tiles, dtype="uint8", nodata=0, tags=imagery.tags)


def render_imagery(graph: LayerGraph, sources: Sequence[Layer]) -> ReportImagery | None:
    """Render the source that is closest to true colour. Return None if it has no data."""

    def compute_rank(layer: Layer) -> tuple[int, bool]:
        return [*COLOR_COMPOSITES, "false colour", "grey"].index(
            select_color_composite(layer.bands)[0]
        ), layer.upsampled

    layer = min(sources, key=compute_rank)
    style, bands = select_color_composite(layer.bands)
    # Only the pixels that hold data count, so a sparse mosaic keeps its detail.
    if (decimation := math.ceil(math.sqrt(_count_covered_pixels(layer) / MAX_IMAGERY_PIXELS))) > 1:
        source: Any = graph.get_source(layer.name)
        layer = source.build_layer(layer.grid.zoom_out(decimation))
    # A shrunken tile reads `shrink` squared times its own pixels.
    windows = _list_dense_tiles(layer, max_size=IMAGERY_TILE_SIZES[0] if decimation <= 2 else IMAGERY_TILE_SIZES[1])
    tile_pixels = graph.workspace.runner.map("Draw the imagery", partial(_read_tile, layer, bands), windows)
    if not (stretch := _fit_stretch(tile_pixels, shares_gain=style == "true colour")):
        return None
    tiles = list(zip(windows, map(stretch, tile_pixels), strict=True))
    output_bands = [Band(layer.bands[index].name) for index in bands]
    return ReportImagery(layer.grid, output_bands, tiles, {"SOURCE": layer.name, "STYLE": style})


def select_color_composite(bands: Sequence[Band]) -> tuple[str, list[int]]:
    """Return the name of the colour composite that `bands` allow, and the indices of its bands."""
    for style, regions in COLOR_COMPOSITES.items():
        matches = [find_bands(region, bands, tolerance=0) for region in regions]
        if all(matches):
            return style, [band_indices[0] for band_indices in matches]
    if len(bands) < 3:
        return "grey", [0]
    # Unnamed files of three or four bands are mostly photographs. Longer ones run from short waves to long.
    return "false colour", [0, 1, 2] if len(bands) <= 4 else [len(bands) // 2, len(bands) // 4, len(bands) // 10]


def _count_covered_pixels(layer: Layer) -> float:
    return layer.grid.width * layer.grid.height if layer.footprint is None else layer.footprint.area


def _list_dense_tiles(layer: Layer, max_size: int) -> list[Window]:
    """Return the largest tiles, up to `max_size` pixels, that are at least half covered in total."""
    for size in IMAGERY_TILE_SIZES[IMAGERY_TILE_SIZES.index(max_size) :]:
        windows = layer.list_tiles(size)
        if sum(window.height * window.width for window in windows) <= 2 * _count_covered_pixels(layer):
            break
    return windows


def _read_tile(layer: Layer, bands: list[int], window: Window) -> Pixels:
    return np.ascontiguousarray(layer.read(window, bands))


def _fit_stretch(tile_pixels: Sequence[Pixels], shares_gain: bool) -> Callable[[Pixels], NDArray[np.uint8]] | None:
    """Return the function from values to brightness (1 to 255), or None if no pixel has data."""
    finite_pixels = [pixels[:, np.isfinite(pixels).all(axis=0)] for pixels in tile_pixels]
    if not (count := sum(chunk.shape[1] for chunk in finite_pixels)):
        return None
    sample = np.concatenate([chunk[:, :: max(count // STRETCH_SAMPLE_SIZE, 1)] for chunk in finite_pixels], axis=1)
    low, median, high = np.percentile(sample, STRETCH_PERCENTILES, axis=1).astype(np.float32)[:, :, None, None]
    # Taking off each band's own darkest value clears haze, and one gain for all keeps the hues.
    span = np.maximum((high - low).max() if shares_gain else high - low, 1e-20)
    # Snow or cloud would leave the ground black, so the curve lifts the median pixel.
    gamma = math.log(MEDIAN_BRIGHTNESS, np.clip(((median - low) / span).mean(), 0.05, MEDIAN_BRIGHTNESS))

    def apply_stretch(pixels: Pixels) -> NDArray[np.uint8]:
        brightness = (np.clip(pixels - low, 0, span) / span) ** gamma
        return np.where(np.isfinite(pixels).all(axis=0), 1.5 + 254 * brightness, 0).astype(np.uint8)

    return apply_stretch


def build_reference_geojson(rows: SampleIndex) -> dict[str, Any]:
    """Return the plots as simplified GeoJSON. Above the plot limit, each class is subsampled evenly."""
    plots = rows.plots
    if len(plots) > MAX_PLOTS:
        index_in_class = plots.groupby("label").cumcount().to_numpy()
        # Multiples of the golden ratio spread evenly through a class, and put its first plot first.
        plots = plots.iloc[np.sort(np.argsort(index_in_class * 0.6180339887 % 1, kind="stable")[:MAX_PLOTS])]
    properties = plots[["id", "label"]].to_dict("records")
    return convert_plots_to_geojson(plots.geometry, properties, rows.grid) | {"plots": len(rows.plots)}


def convert_plots_to_geojson(shapes: gpd.GeoSeries, properties: Sequence[Any], grid: GeoBox) -> dict[str, Any]:
    """Return a feature collection in degrees. `shapes`, in the CRS of `grid`, are simplified to fit `MAX_VERTICES`."""
    simplified = shapes.to_numpy()
    pixel = math.sqrt(abs(grid.transform.determinant))
    for tolerance in (pixel / 10, pixel / 2, 2 * pixel, 8 * pixel, 32 * pixel):
        simplified = shapely.simplify(simplified, tolerance)
        if shapely.get_num_coordinates(simplified).sum() <= MAX_VERTICES:
            break
    in_degrees = gpd.GeoSeries(simplified, crs=shapes.crs).to_crs("EPSG:4326").to_numpy()
    geometries = shapely.to_geojson(shapely.orient_polygons(shapely.transform(in_degrees, lambda xy: xy.round(7))))
    features = [
        {"type": "Feature", "properties": values, "geometry": json.loads(geometry)}
        for values, geometry in zip(properties, geometries, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def select_signature_columns(samples: FeatureTable, layer_name: str) -> list[int]:
    """Return the indices of one column for each band of a layer: its pixel value, or else its mean or median."""
    columns = {index: column for index, column in enumerate(samples.columns) if column.layer == layer_name}
    statistics = {column.statistic for column in columns.values()}
    statistic = next((name for name in ("mean", "median") if name in statistics), None)
    return [index for index, column in columns.items() if column.statistic == statistic]


def compute_class_signatures(samples: FeatureTable, sources: Sequence[Layer]) -> dict[str, Any]:
    """Return each class's mean and standard deviation, shaped (class, band), for each multi-band source."""
    rows_by_class = list(select_class_rows(samples.rows, MAX_SIGNATURE_ROWS))
    signatures = {}
    for layer in sources:
        column_indices = select_signature_columns(samples, layer.name)
        if len(column_indices) < 2:
            continue
        wavelengths = {band.name: band.wavelength for band in layer.bands}
        signatures[layer.name] = {
            "bands": [samples.columns[column_index].band for column_index in column_indices],
            "wavelengths": [wavelengths[samples.columns[column_index].band] for column_index in column_indices],
            **summarize_classes([samples.values[np.ix_(np.array(column_indices), rows)] for rows in rows_by_class]),
        }
    return signatures
