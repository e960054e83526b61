"""Composites of files from several days: those of a catalogue's single-file Items, or of a file source."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry, unary_union

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.raster.height_units import find_common_height_unit
from quadrat.raster.layer import Layer, Pixels, create_missing_pixels, inherit_layer_fields
from quadrat.raster.percentiles import compute_percentiles
from quadrat.recipe.rasters import DatedSettings
from quadrat.sources.catalog.composite_bands import CompositeBand, format_interval_label, plan_composite_bands
from quadrat.sources.catalog.composites import find_greenest_day, parse_percentile
from quadrat.sources.catalog.source import fit_grid_to_area
from quadrat.sources.files.band_files import validate_consistent_units
from quadrat.sources.files.source import FileSource

MAX_STACK_BYTES = 128 * 2**20


type _Target = tuple[CompositeBand, Pixels]
type DayBands = Mapping[str, Sequence[tuple[int, int]]]
"""By band name, the image index and band index of each acquisition of one day, in ascending order of both."""


@dataclass(eq=False, kw_only=True)
class MultiDateLayer(Layer):
    """Reads its days in bounded stacks. As input requests, every day would be in memory for a full tile."""

    images: Sequence[Layer]
    """Each holds one acquisition, or several as a stack."""
    days_by_interval: Mapping[str, Sequence[DayBands]]
    outputs: Sequence[CompositeBand]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = create_missing_pixels(len(bands), window)
        targets = [(self.outputs[band], target) for band, target in zip(bands, pixels, strict=True)]
        for batch in self._split_batches(targets):
            names = dict.fromkeys((output.interval, name) for output, _ in batch for name in output.input_bands)
            stack_size = sum(len(self.days_by_interval[interval]) for interval, _ in names)
            for chunk in _split_window(window, MAX_STACK_BYTES // (pixels.itemsize * stack_size)):
                self._compose_chunk(
                    chunk, names, [(output, target[chunk.get_slices_in(window)]) for output, target in batch]
                )
        return pixels

    def _split_batches(self, targets: Sequence[_Target]) -> list[list[_Target]]:
        """Group consecutive targets that share an image, because a block of a stack may hold all of its dates."""
        batches: list[list[_Target]] = []
        batch_images: set[int] = set()
        for output, target in targets:
            days = self.days_by_interval[output.interval]
            images = {image for day in days for name in output.input_bands for image, _ in day[name]}
            if not (batches and batches[-1][-1][0].interval == output.interval) and batch_images.isdisjoint(images):
                batches.append([])
                batch_images = set()
            batches[-1].append((output, target))
            batch_images |= images
        return batches

    def _compose_chunk(self, chunk: Window, names: Iterable[tuple[str, str]], targets: Sequence[_Target]) -> None:
        """Fill `targets` from the stacks of `names`, which are pairs of an interval and a band name."""
        stacks: dict[str, dict[str, Pixels]] = {}
        reads: dict[int, list[tuple[int, Pixels, bool]]] = {}
        for interval, name in names:
            days = self.days_by_interval[interval]
            stack = stacks.setdefault(interval, {})[name] = np.empty((len(days), *chunk.shape), np.float32)
            for day, day_values in zip(days, stack, strict=True):
                for rank, (image, band) in enumerate(day[name]):
                    reads.setdefault(image, []).append((band, day_values, rank == 0))
        for image, image_reads in sorted(reads.items()):
            image_bands = sorted({band for band, *_ in image_reads})
            values_by_band = dict(zip(image_bands, self.images[image].read(chunk, image_bands), strict=True))
            for band, day_values, is_first in image_reads:
                np.copyto(day_values, values_by_band[band], where=is_first or np.isnan(day_values))
        for output, target in targets:
            target[...] = _compose_output(output, stacks[output.interval])


def _split_window(window: Window, max_pixel_count: int) -> Iterator[Window]:
    """Bisect `window` recursively, so that consecutive chunks share the files' decoded blocks."""
    row, col, height, width = window
    if height * width <= max(max_pixel_count, 1):
        yield window
    else:
        row_offset, col_offset = (height // 2, 0) if height >= width else (0, width // 2)
        yield from _split_window(Window(row, col, row_offset or height, col_offset or width), max_pixel_count)
        yield from _split_window(
            Window(row + row_offset, col + col_offset, height - row_offset, width - col_offset), max_pixel_count
        )


def _compose_output(output: CompositeBand, stack_by_name: Mapping[str, Pixels]) -> Pixels:
    stack = stack_by_name[output.source_band]
    if (percent := parse_percentile(output.method)) is not None:
        return compute_percentiles(stack, [percent])[0]
    if output.method == "least_cloudy":
        day_indices = np.isnan(stack).argmin(axis=0)
    else:
        day_indices = find_greenest_day(zip(stack_by_name["red"], stack_by_name["nir"], strict=True), stack.shape[1:])
    return np.where(day_indices >= 0, np.take_along_axis(stack, day_indices[None], axis=0)[0], np.float32("nan"))


@dataclass(eq=False, kw_only=True)
class MultiDateSource:
    name: str
    native_grid: GeoBox
    extent: Geometry
    images: Sequence[FileSource]
    days_by_interval: Mapping[str, Sequence[DayBands]]
    outputs: Sequence[CompositeBand]
    notes: tuple[str, ...]
    details: Mapping[str, Any]

    def build_layer(self, grid: GeoBox) -> Layer:
        images = [image.build_layer(grid) for image in self.images]
        unit: dict[str, Any] = {"height_unit": find_common_height_unit(image.height_unit for image in images)}

        def get_day_key(day: DayBands) -> object:
            """Return the key of the day's image, if that is all of it, else the keys and indices of its bands."""
            acquisitions = [(images[image], band) for pairs in day.values() for image, band in pairs]
            first = acquisitions[0][0]
            is_whole_image = len(first.bands) == len(day) and all(image is first for image, _ in acquisitions)
            return first.key if is_whole_image else [(image.key, band) for image, band in acquisitions]

        return MultiDateLayer(
            name=self.name,
            bands=tuple(output.band for output in self.outputs),
            key=compute_digest(
                self.outputs,
                {interval: list(map(get_day_key, days)) for interval, days in self.days_by_interval.items()},
            ),
            notes=self.notes,
            details=self.details,
            images=images,
            days_by_interval=self.days_by_interval,
            outputs=self.outputs,
            **inherit_layer_fields(images) | unit,
        )


def index_days(bands_by_image: Iterable[Sequence[tuple[date, str]]]) -> dict[date, DayBands]:
    """Index images by day, from the day and the name of each of their bands."""
    days: dict[date, dict[str, list[tuple[int, int]]]] = {}
    for image, bands in enumerate(bands_by_image):
        for band, (day, name) in enumerate(bands):
            days.setdefault(day, {}).setdefault(name, []).append((image, band))
    return dict(days)


def validate_band_names(name: str, band_names: Collection[str], days: Mapping[date, DayBands]) -> None:
    for day, bands in days.items():
        if missing := set(band_names) - bands.keys():
            raise SourceError(f"'{name}' has no band '{min(missing)}' on {day}. Give `bands` that every date has.")


def build_multi_date_source(
    name: str,
    settings: DatedSettings,
    images: Sequence[FileSource],
    days: Mapping[date, DayBands],
    details: Mapping[str, Any],
) -> MultiDateSource:
    """Composite `days`, which index `images`. `least_cloudy` prefers the days that come first."""
    bands = [
        images[image].bands[band]._replace(name=band_name)
        for band_name, ((image, band), *_) in next(iter(days.values())).items()
    ]
    names = [band.name for band in bands]
    if "greenest" in settings.methods and not {"red", "nir"} <= set(names):
        raise RecipeError(f"'{name}' has {format_list(names)}, and composite: greenest needs bands named red and nir.")
    validate_band_names(name, names, days)
    if not settings.scale:
        validate_consistent_units([scene for image in images for scene in image.scenes])
    dates_by_interval: dict[str, list[date]] = {format_interval_label(day, settings.per): [] for day in sorted(days)}
    for day in days:
        dates_by_interval[format_interval_label(day, settings.per)].append(day)
    extent = unary_union(image.extent.to_crs(images[0].extent.crs) for image in images)
    notes = [note for image in images for note in image.notes]
    if len(days) > 1 and not (settings.composite or settings.per):
        notes.append(f"'{name}' is the median of {len(days)} dates. Give `dates` to choose one, or `per: date`.")
    return MultiDateSource(
        name=name,
        native_grid=fit_grid_to_area(images[0].native_grid, extent),
        extent=extent,
        images=images,
        days_by_interval={interval: [days[day] for day in dates] for interval, dates in dates_by_interval.items()},
        outputs=plan_composite_bands(bands, names[0], settings.methods, dates_by_interval),
        notes=tuple(dict.fromkeys(notes)),
        details={
            **details,
            "composite": settings.methods,
            "files": [file for image in images for file in image.details["files"]],
        },
    )
