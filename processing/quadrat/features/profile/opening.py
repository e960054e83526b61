"""Opening by reconstruction of one block. A closing is the opening of the negated image, negated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quadrat.features.unbounded.propagation import (
    BandArray,
    pad_limit,
    propagate_from_all_pixels,
    propagate_from_border,
)
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.raster.layer import Pixels


@dataclass(frozen=True)
class OpeningSolver:
    """The openings of `sign` times a one-band layer, for ascending radii."""

    image: StoredLayer
    sign: int
    radii: Sequence[int]

    def start(self, block: Window, padded: Pixels) -> None:
        halo_window = block.pad(self.radii[-1])
        image = self._read_signed(halo_window)
        limit = pad_limit(image[block.get_slices_in(halo_window)])
        padded[:, 1:-1, 1:-1] = limit[1:-1, 1:-1]
        _erode(image, _list_chords(self.radii), padded)
        for index in reversed(range(len(padded))):
            propagate_from_all_pixels(padded[index], limit, decays=False)
            if index:
                # The opening by a larger disk is a lower bound for a smaller disk's, which speeds up convergence.
                np.maximum(padded[index - 1], padded[index], out=padded[index - 1])

    def resume(self, block: Window, padded: Pixels) -> None:
        limit = pad_limit(self._read_signed(block))
        for band_values in padded:
            propagate_from_border(band_values, limit, decays=False)

    def _read_signed(self, window: Window) -> BandArray:
        return self.image.read(window)[0] * np.float32(self.sign)


def _list_chords(radii: Sequence[int]) -> NDArray[np.int64]:
    """Return the disks as rows of (half width, disk index, row offset), by ascending width."""
    return np.array(
        sorted(
            (math.isqrt(radius**2 - offset**2), disk, offset)
            for disk, radius in enumerate(radii)
            for offset in range(-radius, radius + 1)
        ),
        np.int64,
    )


@kernel
def _erode(image: BandArray, chords: NDArray[np.int64], padded: Pixels) -> None:
    """Reduce each band of `padded` to the minimum under its disk. `image` has a halo of the largest radius."""
    halo, height, width = chords[-1, 0], padded.shape[1] - 2, padded.shape[2] - 2
    row_minimum = np.empty(width, np.float32)
    for source_row in range(len(image)):
        row_minimum[:] = np.inf
        half_width = -1
        for chord in range(len(chords)):
            while half_width < chords[chord, 0]:
                half_width += 1
                _apply_minimum(row_minimum, image[source_row, halo - half_width :])
                _apply_minimum(row_minimum, image[source_row, halo + half_width :])
            row = source_row - halo + chords[chord, 2]
            if 0 <= row < height:
                _apply_minimum(padded[chords[chord, 1], row + 1, 1:-1], row_minimum)


@kernel
def _apply_minimum(target: BandArray, other: BandArray) -> None:
    """Set `target` to the elementwise minimum, ignoring NaN in `other` and preserving it in `target`."""
    for col in range(len(target)):
        target[col] = other[col] if other[col] < target[col] else target[col]
