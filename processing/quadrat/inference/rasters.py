"""The files of a map: the COG of classes or values, and its companion rasters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.inference.legend import MapClass
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band
from quadrat.raster.stored_cog import RasterSpec, compress_rasters
from quadrat.raster.stored_cog.web_mercator import reproject_to_web_mercator
from quadrat.raster.tiles import MAP_NODATA, VALUE_LAYER, MapTiles, decode_floats
from quadrat.recipe.mapping import MapSettings
from quadrat.runs import layout
from quadrat.runs.writer import RunWriter

TRANSPARENT = (0, 0, 0, 0)
APPLICABILITY_CLASSES = [MapClass(0, "Unlike the field data", "#c51b7d"), MapClass(1, "Like the field data", "#e6f5d0")]


class OutputRaster(NamedTuple):
    spec: RasterSpec
    legend: Sequence[MapClass] = ()
    """The classes to name in a sidecar file."""


def write_rasters(writer: RunWriter, rasters: Mapping[str, OutputRaster], workspace: Workspace) -> None:
    """Compress `rasters` on the workers, and add them to `writer` by file name."""
    for name, cog in compress_rasters({name: raster.spec for name, raster in rasters.items()}, workspace).items():
        writer.add_cog(name, cog)
        if legend := rasters[name].legend:
            _write_class_names(writer.get_path(name), legend)


def describe_map_rasters(
    tiles: MapTiles, legend: Sequence[MapClass], settings: MapSettings, target_name: str | None = None
) -> dict[str, OutputRaster]:
    """Return a map's rasters by file name. `legend` has an entry for each class index.

    `target_name` is set for a regression, which has no legend.
    """
    if target_name:
        rasters = {
            layout.CLASS_MAP: _describe_values(tiles, slice(0, 4), [target_name]),
            layout.INTERVAL_MAP: _describe_values(tiles, slice(4, 12), ["lower", "upper"]),
        }
    else:
        rasters = {
            layout.CLASS_MAP: describe_class_map(tiles, "classes", legend),
            layout.AGREEMENT_MAP: OutputRaster(describe_output_layer(tiles, "agreement", ["agreement"])),
        }
    if settings.web_mercator:
        rasters[layout.WEB_MERCATOR_MAP] = OutputRaster(
            reproject_to_web_mercator(rasters[layout.CLASS_MAP].spec), legend
        )
    if settings.probabilities:
        labels = [entry.label for entry in legend]
        rasters[layout.PROBABILITY_MAP] = OutputRaster(describe_output_layer(tiles, "probabilities", labels))
    if "applicability" in tiles.output_layers:
        palette = {entry.code: entry.rgba for entry in APPLICABILITY_CLASSES} | {MAP_NODATA: TRANSPARENT}
        spec = replace(describe_output_layer(tiles, "applicability", ["applicability"]), palette=palette)
        rasters[layout.APPLICABILITY_MAP] = OutputRaster(spec, APPLICABILITY_CLASSES)
    return rasters


def describe_output_layer(tiles: MapTiles, output_layer: str, band_names: Sequence[str]) -> RasterSpec:
    """Return the uint8 raster that has the values of `output_layer` unchanged."""
    key, bands = compute_digest(tiles.key, output_layer), [Band(name) for name in band_names]
    return RasterSpec(key, tiles.grid, bands, tiles.windows, partial(tiles.read, output_layer), "uint8", MAP_NODATA)


def describe_class_map(tiles: MapTiles, output_layer: str, legend: Sequence[MapClass]) -> OutputRaster:
    """Return the paletted raster of the codes of `output_layer`, which holds indices into `legend`."""
    codes = np.zeros(MAP_NODATA + 1, np.uint8)
    codes[: len(legend)] = [entry.code for entry in legend]
    spec = replace(
        describe_output_layer(tiles, output_layer, ["class"]),
        key=compute_digest(tiles.key, output_layer, codes),
        read_pixels=partial(_read_codes, tiles, output_layer, codes),
        nodata=0,
        palette={0: TRANSPARENT} | {entry.code: entry.rgba for entry in legend},
        tags={f"CLASS_{entry.code}": entry.label for entry in legend},
    )
    return OutputRaster(spec, legend)


def _describe_values(tiles: MapTiles, byte_bands: slice, band_names: Sequence[str]) -> OutputRaster:
    key, bands = compute_digest(tiles.key, VALUE_LAYER, byte_bands.start), [Band(name) for name in band_names]
    return OutputRaster(RasterSpec(key, tiles.grid, bands, tiles.windows, partial(_read_values, tiles, byte_bands)))


def _read_codes(tiles: MapTiles, output_layer: str, codes: np.ndarray, window: Window) -> np.ndarray:
    return codes[tiles.read(output_layer, window)]


def _read_values(tiles: MapTiles, byte_bands: slice, window: Window) -> np.ndarray:
    return decode_floats(tiles.read(VALUE_LAYER, window)[byte_bands])


def _write_class_names(raster: Path, legend: Sequence[MapClass]) -> None:
    """Write class names to a sidecar that GDAL and QGIS read, since GeoTIFF cannot store them."""
    entries = {entry.code: entry for entry in legend}
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    # A TIFF palette always has 256 colours, and QGIS would list them all.
    names, colors = ElementTree.SubElement(band, "CategoryNames"), ElementTree.SubElement(band, "ColorTable")
    for entry in map(entries.get, range(max(entries) + 1)):
        ElementTree.SubElement(names, "Category").text = entry.label if entry else None
        rgba = entry.rgba if entry else TRANSPARENT
        ElementTree.SubElement(colors, "Entry", {f"c{index}": str(channel) for index, channel in enumerate(rgba, 1)})
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(f"{raster}.aux.xml", encoding="utf-8")
