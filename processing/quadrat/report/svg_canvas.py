"""A small SVG canvas with axes. Styles are attributes, so that a saved figure needs no style sheet."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup
from PIL import ImageColor

TEXT_COLOR, SECONDARY_COLOR, GRIDLINE_COLOR, ACCENT_COLOR, MUTED_COLOR = (
    "#1c2420",
    "#5b6660",
    "#e3e7e4",
    "#24654a",
    "#93a39a",
)
FONT_SIZE = 13
LINE_HEIGHT = 15
MAX_LABEL_WIDTH = 300
MAX_LABEL_LINES = 5
MAX_STEPS_IN_RANGE = 7
GAMMA = 2.2
MAX_LUMINANCE, EDGE_LUMINANCE = 0.29, 0.15
"""Luminances. Above the first, a colour has less than the 3:1 contrast with white that WCAG asks of graphics."""
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x1f\ufffe\uffff]")


class SvgCanvas:
    def __init__(self, width: float, height: float) -> None:
        width, height = math.ceil(width), math.ceil(height)
        size = {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
        font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": str(FONT_SIZE), "fill": TEXT_COLOR}
        self._root = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, **font})
        self.add_element("rect", width=width, height=height, fill="#fff")

    def add_element(self, tag: str, tooltip: str = "", **attributes: float | str) -> ElementTree.Element:
        texts = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for name, value in attributes.items()
        }
        element = ElementTree.SubElement(self._root, tag, texts)
        if tooltip:
            ElementTree.SubElement(element, "title").text = _INVALID_XML_CHARACTERS.sub(" ", tooltip)
        return element

    def draw_line(self, x1: float, y1: float, x2: float, y2: float, color: str, **attributes: float | str) -> None:
        self.add_element("line", "", x1=x1, y1=y1, x2=x2, y2=y2, stroke=color, **attributes)

    def draw_text(
        self, x: float, y: float, text: str, anchor: str = "start", width: float = math.inf, **attributes: float | str
    ) -> None:
        """Draw `text` centred on `y`. Text wider than `width` is truncated, and complete in a tooltip."""
        visible_text = truncate_text(text, width)
        tooltip = "" if visible_text == text else text
        self.add_element(
            "text", tooltip, x=x, y=y + FONT_SIZE / 3, text_anchor=anchor, **attributes
        ).text = visible_text

    def draw_lines(self, x: float, y: float, lines: Sequence[str], anchor: str = "start") -> None:
        """Draw the `lines` of a wrapped label, centred on `y`."""
        for index, line in enumerate(lines):
            self.draw_text(x, y + (index - (len(lines) - 1) / 2) * LINE_HEIGHT, line, anchor)

    def to_svg(self) -> Markup:
        return Markup(ElementTree.tostring(self._root, encoding="unicode"))


@dataclass(frozen=True)
class ChartAxis:
    """A linear scale with round ticks, from the canvas coordinate `start` to `end`."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def from_values(cls, values: Sequence[float], start: float, end: float, integer_ticks: bool = False) -> ChartAxis:
        low, high = min(values), max(values)
        if high - low < 1e-9 * max(abs(high), 1e-9):
            low, high = (low - abs(low) / 10, high) if low else (0, 1)
        return cls(compute_ticks(low, high, integer_ticks), start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]) * (self.end - self.start)

    def get_tick_labels(self) -> list[tuple[float, str]]:
        decimals = max(-math.floor(math.log10(self.ticks[1] - self.ticks[0]) + 1e-6), 0)
        return [(self(tick), f"{tick:z,.{decimals}f}") for tick in self.ticks]


def compute_ticks(low: float, high: float, integer_ticks: bool = False) -> list[float]:
    """Return ticks that cover `low` to `high`, with a step of 1, 2 or 5 times a power of ten."""
    min_step = max((high - low) / MAX_STEPS_IN_RANGE, 1 if integer_ticks else 0)
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = magnitude * next(factor for factor in (1, 2, 5, 10) if factor >= round(min_step / magnitude, 9))
    first_index, last_index = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
    return [float(f"{index * step:.12g}") for index in range(first_index, max(last_index, first_index + 1) + 1)]


def compute_edge_color(color: str) -> str:
    """Return `color`, darkened if its contrast with white is too low."""
    red, green, blue = channels = np.divide(ImageColor.getrgb(color), 255)
    luminance = 0.2126 * red**GAMMA + 0.7152 * green**GAMMA + 0.0722 * blue**GAMMA
    if luminance <= MAX_LUMINANCE:
        return color
    darkened = np.rint(255 * channels * (EDGE_LUMINANCE / luminance) ** (1 / GAMMA))
    return f"#{darkened.astype(np.uint8).tobytes().hex()}"


def estimate_text_width(text: str) -> float:
    """Return an upper estimate in pixels, since the reader's font is unknown."""
    return sum(map(_estimate_character_width, text))


def wrap_text(text: str, width: float) -> list[str]:
    """Break `text` into lines of about `width` pixels. Above `MAX_LABEL_LINES`, the middle is omitted."""
    text = _INVALID_XML_CHARACTERS.sub(" ", text)
    line_length = max(int(len(text) * width / max(estimate_text_width(text), 1)), 1)
    lines = textwrap.wrap(text, line_length) or [""]
    return lines if len(lines) <= MAX_LABEL_LINES else [*lines[: MAX_LABEL_LINES - 3], "…", *lines[-2:]]


def truncate_text(text: str, width: float) -> str:
    text = _INVALID_XML_CHARACTERS.sub(" ", text)
    for index, cumulative_width in enumerate(accumulate(map(_estimate_character_width, text))):
        if cumulative_width > width:
            return text[: max(index - 2, 1)] + "…"
    return text


def _estimate_character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MW@":
        return FONT_SIZE
    return FONT_SIZE * (
        0.8 if character.isupper() or character in "mw+=<>" else 0.38 if character in " ijlt.,:'" else 0.64
    )
