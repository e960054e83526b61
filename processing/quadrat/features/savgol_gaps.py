"""Savitzky-Golay fits to a series with missing dates: each window holds a pixel's nearest observations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from quadrat.raster.grid import Window
from quadrat.raster.kernels import kernel
from quadrat.raster.layer import BandRequest, Layer, Pixels, create_missing_pixels
from quadrat.recipe.spectral import SavgolSettings

MIN_RELATIVE_NORM = 1e-18
"""Below this squared norm, a polynomial is degenerate, because its window has too few distinct coordinates."""


class Segment(NamedTuple):
    """Bands that are smoothed together."""

    bands: tuple[int, ...]
    coordinates: np.ndarray


@dataclass(eq=False, kw_only=True)
class GapSavgolLayer(Layer):
    """An output is missing where its own input is, or where too few observations define its derivative."""

    source: Layer
    complete: Layer | None
    """The faster fits with fixed weights, which are used wherever their window has no gap."""
    segments: Sequence[Segment]
    settings: SavgolSettings

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        requests = [BandRequest(self.source, segment.bands) for segment in self._select_segments(bands)]
        return [*requests, BandRequest(self.complete, bands)] if self.complete else requests

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = inputs[-1].copy() if self.complete else create_missing_pixels(len(bands), window)
        output_by_band, settings = {band: output for output, band in enumerate(bands)}, self.settings
        for segment, values in zip(self._select_segments(bands), inputs, strict=False):
            outputs = np.array([output_by_band.get(band, -1) for band in segment.bands])
            _fit_missing_outputs(
                np.require(values, np.float32, ["C", "W"]).reshape(len(values), -1),
                np.ascontiguousarray(segment.coordinates),
                outputs,
                (settings.window, settings.order, settings.derivative),
                float(math.factorial(settings.derivative)),
                pixels.reshape(len(bands), -1),
            )
        return pixels

    def _select_segments(self, bands: Sequence[int]) -> list[Segment]:
        requested = set(bands)
        return [segment for segment in self.segments if not requested.isdisjoint(segment.bands)]


@kernel
def _fit_missing_outputs(
    values: np.ndarray,
    coordinates: np.ndarray,
    outputs: np.ndarray,
    parameters: tuple[int, int, int],
    factorial: float,
    results: np.ndarray,
) -> None:
    """Fill the NaN `results` whose input is valid. `outputs` has each input band's row in `results`, or -1.

    The least-squares polynomial is expanded in Forsythe's orthogonal polynomials, so no system is solved.
    """
    window, order, derivative = parameters
    observed = np.empty(len(values), np.int64)
    # The two latest polynomials: their values in the window, and their coefficients.
    polynomials, coefficients, x = np.empty((2, window)), np.empty((2, order + 2)), np.empty(window)
    for pixel in range(values.shape[1]):
        count = 0
        for band in range(len(values)):
            observed[count] = band
            count += values[band, pixel] == values[band, pixel]
        size = min(window, count)
        for index in range(count):
            band = observed[index]
            if outputs[band] < 0 or results[outputs[band], pixel] == results[outputs[band], pixel]:
                continue
            first = max(min(index - window // 2, count - window), 0)
            span = max(abs(coordinates[observed[first + size - 1]] - coordinates[observed[first]]), 1.0)
            for term in range(size):
                x[term] = (coordinates[observed[first + term]] - coordinates[band]) / span
                polynomials[0, term], polynomials[1, term] = 1.0, 0.0
            for power in range(order + 2):
                coefficients[0, power], coefficients[1, power] = power == 0, 0.0
            total, previous_norm, fitted_degree = 0.0, 1.0, -1
            for degree in range(min(order + 1, size)):
                current, other = degree % 2, 1 - degree % 2
                norm, moment, projection = 0.0, 0.0, 0.0
                for term in range(size):
                    value = polynomials[current, term]
                    norm += value * value
                    moment += x[term] * value * value
                    projection += value * values[observed[first + term], pixel]
                if norm < MIN_RELATIVE_NORM * previous_norm:
                    break
                total += projection / norm * coefficients[current, derivative]
                alpha, beta = moment / norm, norm / previous_norm
                for term in range(size):
                    polynomials[other, term] = (x[term] - alpha) * polynomials[current, term] - beta * polynomials[
                        other, term
                    ]
                for power in range(degree + 2):
                    shifted = coefficients[current, power - 1] if power else 0.0
                    coefficients[other, power] = (
                        shifted - alpha * coefficients[current, power] - beta * coefficients[other, power]
                    )
                previous_norm, fitted_degree = norm, degree
            if fitted_degree >= derivative:
                results[outputs[band], pixel] = total * factorial / span**derivative
