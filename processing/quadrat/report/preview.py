"""A thumbnail of the map, with its legend or colour bar."""

import math
from collections.abc import Sequence
from importlib.metadata import distribution
from itertools import batched
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from quadrat.core.formatting import format_count
from quadrat.execution.process import use_process_settings
from quadrat.inference.legend import MapClass
from quadrat.report.embedding import read_decimated
from quadrat.report.ramp import sample_colors
from quadrat.report.sparse import list_sparse_areas
from quadrat.report.svg_canvas import MAX_LABEL_WIDTH, ChartAxis, wrap_text

MAX_SIDE_PIXELS = 840
MAX_LEGEND_ROWS = 24
MAX_MONTAGE_AREAS = 64
FONT_PATH = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
"""In the matplotlib distribution. Pillow's default font lacks most accented and all non-Latin letters."""
FONT_SIZE, MARGIN, SWATCH_WIDTH, COLOR_BAR_HEIGHT = 16, 12, 30, 400


@use_process_settings()
def write_preview(class_map_path: Path, legend: Sequence[MapClass], output_path: Path) -> None:
    codes, title = _read_thumbnail(class_map_path)
    palette = np.full((256, 3), 255, np.uint8)
    for entry in legend:
        palette[entry.code] = entry.rgba[:3]
    font = _load_font()
    rows = [_join_images([_draw_swatch(entry.color), _draw_text(entry.label, font)], axis=1) for entry in legend]
    rows_per_column = math.ceil(len(rows) / math.ceil(len(rows) / MAX_LEGEND_ROWS))
    columns = [_join_images(column, axis=0) for column in batched(rows, rows_per_column, strict=False)]
    _save_preview(palette[codes], title, _join_images(columns, axis=1), output_path)


@use_process_settings()
def write_value_preview(map_path: Path, target_name: str, value_range: tuple[float, float], output_path: Path) -> None:
    values, title = _read_thumbnail(map_path)
    palette = np.array([ImageColor.getrgb(color) for color in sample_colors(256)], np.uint8)
    legend = _join_images([_draw_text(target_name, _load_font()), _draw_color_bar(palette, value_range)], axis=0)
    _save_preview(_apply_palette(values, palette, value_range), title, legend, output_path)


def _read_thumbnail(map_path: Path) -> tuple[np.ndarray, str]:
    """Return the pixels to draw and a title. The areas of a sparse mosaic are arranged side by side."""
    with rasterio.open(map_path) as raster:
        if not (windows := list_sparse_areas(raster)[:MAX_MONTAGE_AREAS]):
            return read_decimated(raster, MAX_SIDE_PIXELS)[0], ""
        column_count = math.ceil(math.sqrt(len(windows)))
        areas = [read_decimated(raster, MAX_SIDE_PIXELS / column_count, window=window)[0] for window in windows]
        cell_side = math.ceil(1.1 * max(max(area.shape) for area in areas))
        shape = (math.ceil(len(areas) / column_count) * cell_side, column_count * cell_side)
        montage = np.full(shape, raster.nodata, raster.dtypes[0])
    for index, area in enumerate(areas):
        top, left = (cell_side * cell_index for cell_index in divmod(index, column_count))
        montage[top : top + area.shape[0], left : left + area.shape[1]] = area
    return montage, f"{format_count(len(areas), 'mapped area')}, shown without the gaps between them"


def _load_font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(FONT_PATH)), FONT_SIZE)


def _draw_text(text: str, font: ImageFont.FreeTypeFont, max_width: float = MAX_LABEL_WIDTH) -> Image.Image:
    lines, line_height = wrap_text(text, max_width), sum(font.getmetrics())
    image = Image.new("RGB", (math.ceil(max(map(font.getlength, lines))) + 1, len(lines) * line_height), "white")
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, index * line_height), line, "black", font)
    return image


def _draw_swatch(color: str) -> Image.Image:
    return Image.new("RGB", (SWATCH_WIDTH, FONT_SIZE + 2), color)


def _draw_color_bar(palette: np.ndarray, value_range: tuple[float, float]) -> Image.Image:
    """Draw a vertical bar that extends to the ticks around `value_range`. Its colour is constant outside the range."""
    font = _load_font()
    axis = ChartAxis.from_values(value_range, MARGIN + COLOR_BAR_HEIGHT, MARGIN)
    labels, label_left = axis.get_tick_labels(), SWATCH_WIDTH + MARGIN
    width = label_left + math.ceil(max(font.getlength(label) for _, label in labels))
    image = Image.new("RGB", (width, COLOR_BAR_HEIGHT + 2 * MARGIN), "white")
    gradient = _apply_palette(np.linspace(axis.ticks[-1], axis.ticks[0], COLOR_BAR_HEIGHT + 1), palette, value_range)
    image.paste(Image.fromarray(gradient[:, None].repeat(SWATCH_WIDTH, axis=1)), (0, MARGIN))
    draw = ImageDraw.Draw(image)
    for y, label in labels:
        draw.line((SWATCH_WIDTH, y, SWATCH_WIDTH + MARGIN // 2, y), "black")
        draw.text((label_left, y), label, "black", font, anchor="lm")
    return image


def _apply_palette(values: np.ndarray, palette: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Return the RGB colours of `values`, with white for NaN."""
    color_indices = np.interp(np.nan_to_num(values), value_range, (0, len(palette) - 1)).round().astype(np.intp)
    return np.where(np.isnan(values)[..., None], np.uint8(255), palette[color_indices])


def _join_images(images: Sequence[Image.Image], axis: int) -> Image.Image:
    """Concatenate `images` with `MARGIN` between them: vertically if `axis` is 0, and horizontally if it is 1."""
    shapes = np.array([(image.height, image.width) for image in images])
    offsets = np.zeros_like(shapes)
    offsets[1:, axis] = np.cumsum(shapes[:-1, axis] + MARGIN)
    height, width = (offsets + shapes).max(axis=0).tolist()
    joined = Image.new("RGB", (width, height), "white")
    for image, (top, left) in zip(images, offsets.tolist(), strict=True):
        joined.paste(image, (left, top))
    return joined


def _save_preview(pixels: np.ndarray, title: str, legend: Image.Image, output_path: Path) -> None:
    scale = MAX_SIDE_PIXELS / max(pixels.shape[:2])
    height, width = (math.ceil(side * scale) for side in pixels.shape[:2])
    image = _join_images([Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST), legend], axis=1)
    if title:
        image = _join_images([_draw_text(title, _load_font(), MAX_SIDE_PIXELS), image], axis=0)
    ImageOps.expand(image, MARGIN, "white").save(output_path, "PNG")
