"""Composite one block: masks first, then one band at a time, so that only one stack of days is in memory."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, product

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.raster.layer import Pixels
from quadrat.raster.percentiles import compute_percentiles
from quadrat.sources.catalog.composite_bands import COUNT_BAND, CompositeBand
from quadrat.sources.catalog.composites import (
    count_observations,
    find_greenest_day,
    parse_percentile,
)
from quadrat.sources.catalog.scene_reader import CatalogScene, SceneReader
from quadrat.sources.masks import CLEAR, OBSCURED, PixelStates
from quadrat.storage.prefetch import map_ordered

MaskedScenes = list[tuple[CatalogScene, np.ndarray]]
"""A day's scenes in priority order, each with the mask of its usable pixels."""


class BlockComposer:
    """Computes the composites of one time interval on one block. `days` are sorted clearest first."""

    def __init__(
        self, days: Sequence[Sequence[CatalogScene]], block: GeoBox, reader: SceneReader, connection_count: int
    ) -> None:
        self._block, self._reader, self._connection_count = block, reader, connection_count
        self._days = [
            masked_scenes for masked_scenes in map_ordered(self._mask_scenes, days, connection_count) if masked_scenes
        ]

    def compose(self, outputs: Sequence[CompositeBand]) -> Iterator[tuple[CompositeBand, Pixels]]:
        least_cloudy = [output for output in outputs if output.method == "least_cloudy"]
        greenest = [output for output in outputs if output.method == "greenest"]
        yield from zip(
            least_cloudy, map_ordered(self._compose_least_cloudy, least_cloudy, self._connection_count), strict=True
        )
        yield from self._compose_greenest(greenest)
        yield from self._compose_stacks([output for output in outputs if output not in least_cloudy + greenest])

    def _mask_scenes(self, scenes: Sequence[CatalogScene]) -> MaskedScenes:
        """Return each scene's clear mask. A pixel obscured in a higher-priority scene is masked in the later ones."""
        masked_scenes = []
        obscured, observed = np.zeros((2, *self._block.shape), bool)
        for scene in scenes:
            states: PixelStates | int = self._reader.read_states(scene, self._block) if scene.mask_type else CLEAR
            clear = (states == CLEAR) & ~obscured
            if clear.any():
                masked_scenes.append((scene, clear))
            observed |= clear
            obscured |= (states == OBSCURED) & ~observed
        return masked_scenes

    def _fill_from_day(self, day: MaskedScenes, band: str, values: Pixels | None = None) -> Pixels:
        """Fill the NaN pixels of `values` from `day`, reading only the scenes that can fill any."""
        for scene, clear in day:
            if values is None:
                values = self._reader.read_band(scene, band, self._block)
                np.copyto(values, np.float32("nan"), where=~clear)
            elif (gaps := clear & np.isnan(values)).any():
                np.copyto(values, self._reader.read_band(scene, band, self._block), where=gaps)
        return self._create_missing_values() if values is None else values

    def _stream_bands(
        self, bands: Sequence[str], days: Sequence[MaskedScenes], *, by_day: bool = False
    ) -> Iterator[Pixels]:
        """Yield every band of every day, band-major unless `by_day`. Reads are prefetched, across bands too."""
        tasks = product(days, bands) if by_day else ((day, band) for band in bands for day in days)
        return map_ordered(lambda task: self._fill_from_day(*task), tasks, self._connection_count)

    def _compose_least_cloudy(self, output: CompositeBand) -> Pixels:
        values = self._create_missing_values()
        for day in self._days:
            self._fill_from_day(day, output.source_band, values)
        return values

    def _compose_greenest(self, outputs: Sequence[CompositeBand]) -> Iterator[tuple[CompositeBand, Pixels]]:
        if not outputs:
            return
        pairs = self._stream_bands(["red", "nir"], self._days, by_day=True)
        greenest = find_greenest_day(zip(pairs, pairs, strict=True), tuple(self._block.shape))
        selected_days = [int(day) for day in np.unique(greenest) if day >= 0]
        stream = self._stream_bands(
            [output.source_band for output in outputs], [self._days[day] for day in selected_days]
        )
        for output in outputs:
            values = self._create_missing_values()
            for day in selected_days:
                np.copyto(values, next(stream), where=greenest == day)
            yield output, values

    def _compose_stacks(self, outputs: Sequence[CompositeBand]) -> Iterator[tuple[CompositeBand, Pixels]]:
        ordered = sorted(outputs, key=lambda output: output.source_band)
        by_band = {band: list(group) for band, group in groupby(ordered, key=lambda output: output.source_band)}
        stream = self._stream_bands(list(by_band), self._days)
        stack = np.empty((max(len(self._days), 1), *self._block.shape), np.float32)
        for band_outputs in by_band.values():
            stack[0] = np.nan
            for day_index, values in enumerate(islice(stream, len(self._days))):
                stack[day_index] = values
            percentiles = {
                output: percent for output in band_outputs if (percent := parse_percentile(output.method)) is not None
            }
            if percentiles:
                yield from zip(percentiles, compute_percentiles(stack, list(percentiles.values())), strict=True)
            yield from ((output, count_observations(stack)) for output in band_outputs if output.method == COUNT_BAND)

    def _create_missing_values(self) -> Pixels:
        return np.full(tuple(self._block.shape), np.nan, np.float32)
