"""Classify the pixels of a quality band as fill, obscured or clear."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.recipe.catalogs import MaskCategory
from quadrat.sources.sensors import CloudMaskType

FILL, OBSCURED, CLEAR = 0, 1, 2
PixelStates = NDArray[np.uint8]


class MaskFlag(NamedTuple):
    """Set where band `band_number` of a mask file has one of `codes`, or any of `bits`."""

    codes: tuple[int, ...] = ()
    bits: int = 0
    band_number: int = 1


MASK_FLAGS: dict[CloudMaskType, dict[MaskCategory | Literal["fill"], MaskFlag]] = {
    "scl": {
        "fill": MaskFlag((0, 1)),
        "shadow": MaskFlag((3,)),
        "cloud": MaskFlag((8, 9)),
        "cirrus": MaskFlag((10,)),
        "snow": MaskFlag((11,)),
    },
    "qa_pixel": {
        "fill": MaskFlag((0,), bits=0b1),
        "cloud": MaskFlag(bits=0b1010),
        "cirrus": MaskFlag(bits=0b100),
        "shadow": MaskFlag(bits=0b10000),
        "snow": MaskFlag(bits=0b100000),
    },
    "fmask": {
        "fill": MaskFlag((255,)),
        "cirrus": MaskFlag(bits=0b1),
        "cloud": MaskFlag(bits=0b110),
        "shadow": MaskFlag(bits=0b1000),
        "snow": MaskFlag(bits=0b10000),
    },
    "classi": {"cloud": MaskFlag(bits=0xFF), "cirrus": MaskFlag(bits=0xFF, band_number=2)},
    # Band 1 of a UDM2 is 1 where clear. The older UDM sets a bit for each type of defect.
    "udm2": {"cloud": MaskFlag((0,))},
    "udm": {"cloud": MaskFlag(bits=0xFF)},
    "binary": {"cloud": MaskFlag(bits=0xFFFF)},
}


def get_mask_flags(mask_type: CloudMaskType, names: Iterable[MaskCategory | Literal["fill"]]) -> list[MaskFlag]:
    return [MASK_FLAGS[mask_type][name] for name in names if name in MASK_FLAGS[mask_type]]


_FILL_BIT, _BUFFERED_BIT, _SNOW_BIT = 1, 2, 4


@dataclass(frozen=True)
class CloudMaskRule:
    masked_classes: tuple[MaskCategory, ...]
    buffer_metres: float

    def get_margin_pixels(self, pixel_metres: tuple[float, float]) -> int:
        """Return the buffer radius in pixels."""
        return math.floor(self.buffer_metres / min(pixel_metres) + 1e-6)

    def classify_pixels(
        self, mask_type: CloudMaskType, values: np.ndarray, pixel_metres: tuple[float, float]
    ) -> PixelStates:
        """Return FILL, OBSCURED or CLEAR per value. The buffer is incomplete within `get_margin_pixels` of an edge."""
        codes = np.where(np.isnan(values), 0, values).astype(np.uint16)
        flags = _build_flag_table(mask_type, self.masked_classes).take(codes)
        is_fill = np.isnan(values) | (flags & _FILL_BIT != 0)
        # Fmask's fill value has every bit set.
        obscured = _dilate_mask((flags & _BUFFERED_BIT != 0) & ~is_fill, self.buffer_metres, pixel_metres)
        obscured |= flags & _SNOW_BIT != 0
        return (np.uint8(CLEAR) - obscured) * ~is_fill


@cache
def _build_flag_table(mask_type: CloudMaskType, masked_classes: tuple[MaskCategory, ...]) -> np.ndarray:
    """Return `_FILL_BIT`, `_BUFFERED_BIT` and `_SNOW_BIT` for each 16-bit mask value."""
    codes = np.arange(2**16, dtype=np.uint16)
    names_by_bit: dict[int, Sequence[MaskCategory | Literal["fill"]]] = {
        _FILL_BIT: ["fill"],
        _BUFFERED_BIT: [category for category in masked_classes if category != "snow"],
        _SNOW_BIT: [category for category in masked_classes if category == "snow"],
    }
    table = np.zeros(len(codes), np.uint8)
    for bit, names in names_by_bit.items():
        for flag in get_mask_flags(mask_type, names):
            table[np.isin(codes, flag.codes) | (codes & flag.bits != 0)] |= bit
    return table


def _dilate_mask(flagged: np.ndarray, radius_metres: float, pixel_metres: tuple[float, float]) -> np.ndarray:
    """Dilate `flagged` by a disk of `radius_metres`, decomposed into rows of increasing width."""
    if not flagged.any():
        return flagged
    height, width = pixel_metres
    dilated, row_dilated, previous_radius = flagged.copy(), flagged.copy(), 0
    for rows in range(math.floor(radius_metres / height + 1e-6), -1, -1):
        col_radius = math.floor(math.sqrt(max(radius_metres**2 - (rows * height) ** 2, 0)) / width + 1e-6)
        for cols in range(previous_radius + 1, col_radius + 1):
            row_dilated[:, cols:] |= flagged[:, :-cols]
            row_dilated[:, :-cols] |= flagged[:, cols:]
        previous_radius = col_radius
        dilated[rows:] |= row_dilated[: -rows or None]
        dilated[: -rows or None] |= row_dilated[rows:]
    return dilated
