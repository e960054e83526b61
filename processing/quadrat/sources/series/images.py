"""Open the dated files of a source: one image for each acquisition, or for each stack of dates."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

from quadrat.core.errors import SourceError
from quadrat.recipe.dates import Period
from quadrat.recipe.rasters import FileSettings
from quadrat.sources.files.band_dates import get_default_variable
from quadrat.sources.files.band_files import group_band_files
from quadrat.sources.files.bands import select_band_indices
from quadrat.sources.files.cloud_masks import BandMask
from quadrat.sources.files.delivery_files import identify_file
from quadrat.sources.files.header import FileBand
from quadrat.sources.files.header_interpreter import HeaderInterpreter
from quadrat.sources.files.source import FileSource
from quadrat.sources.files.source_builder import open_band_files, open_image, open_rasters
from quadrat.sources.series.acquisitions import DatedBand, DatedFile
from quadrat.storage.redaction import redact_url

type MaskMatcher = Callable[[DatedFile, Sequence[int]], Mapping[int, BandMask]]
"""Returns the masks of a file's band numbers."""


class DatedImage(NamedTuple):
    source: FileSource
    bands: Sequence[tuple[date, str]]
    """The day and the variable of each band of `source`."""


class ImageOpener:
    """Opens the files of the source `name` that are within `period`."""

    def __init__(
        self,
        name: str,
        settings: FileSettings,
        period: Period,
        keys_by_href: Mapping[str, str],
        match_masks: MaskMatcher,
    ) -> None:
        """`keys_by_href` has each file's band name under `path`, if that is a mapping."""
        self._name, self._settings, self._period = name, settings, period
        self._keys_by_href, self._match_masks = keys_by_href, match_masks

    def open_images(self, files: Sequence[DatedFile]) -> list[DatedImage]:
        """Return the images of `files` in date order."""
        files = [file for file in files if any(map(self._is_in_period, file.bands))]
        if any(file.is_stack for file in files):
            images = list(self._open_stacks(files))
        else:
            images = [self._open_acquisition(group) for group in _group_files(files, _get_acquisition_key)]
        return sorted(images, key=lambda image: min(image.bands)[0])

    def _is_in_period(self, band: DatedBand) -> bool:
        return self._period.start <= band.timestamp.date() <= self._period.end

    def _open_acquisition(self, files: Sequence[DatedFile]) -> DatedImage:
        name, settings, first = self._name, self._settings, files[0]
        day, hrefs = first.bands[0].timestamp.date(), [file.header.href for file in files]
        masks = {
            file.header.href: self._match_masks(file, [band.number for band in file.header.bands]) for file in files
        }
        if isinstance(settings.path, dict):
            hrefs_by_band = {key: [href for href in hrefs if self._keys_by_href[href] == key] for key in settings.path}
            if missing := [key for key, band_hrefs in hrefs_by_band.items() if not band_hrefs]:
                raise SourceError(f"'{name}' has {redact_url(hrefs[0])}, but no file of '{missing[0]}' on {day}.")
            source = open_band_files(name, hrefs_by_band, settings, masks)
        else:
            is_unnamed = [band.name for band in first.header.bands] == [""] and not identify_file(hrefs[0])
            if is_unnamed and not (settings.band_names or group_band_files(hrefs, settings)):
                settings = settings.model_copy(update={"band_names": (get_default_variable(name, hrefs[0]),)})
            source = open_image(name, hrefs, settings, masks)
        return DatedImage(source, [(day, band.name) for band in source.bands])

    def _open_stacks(self, files: Sequence[DatedFile]) -> Iterator[DatedImage]:
        """Open files whose bands have dates. The settings that list bands refer to the variables."""
        files = [file._replace(bands=[self._name_variable(file, band) for band in file.bands]) for file in files]
        declared: dict[str, FileBand] = {}
        for band, _, variable in (band for file in files for band in file.bands):
            declared.setdefault(variable, band._replace(number=len(declared) + 1, name=variable, color="undefined"))
        header = replace(files[0].header, bands=tuple(declared.values()))
        variables = HeaderInterpreter(self._settings).build_scene(header).bands
        indices = select_band_indices(self._name, variables, self._settings)
        declared_names = list(declared)
        selected = {declared_names[index]: variables[index] for index in indices}
        ranks = {variable: rank for rank, variable in enumerate(selected)}
        for group in _group_files(files, lambda file: tuple(band[1:] for band in file.bands)):
            bands = [band for band in group[0].bands if band.variable in selected and self._is_in_period(band)]
            if bands:
                bands.sort(key=lambda band: (band.timestamp, ranks[band.variable]))
                yield self._open_stack(group, bands, selected)

    def _name_variable(self, file: DatedFile, band: DatedBand) -> DatedBand:
        href = file.header.href
        default = f"b{band.band.number}" if len(file.bands) > 1 and not file.is_stack else None
        variable = self._keys_by_href.get(href) or band.variable or default or get_default_variable(self._name, href)
        return band._replace(variable=variable)

    def _open_stack(
        self, files: Sequence[DatedFile], bands: Sequence[DatedBand], variables: Mapping[str, FileBand]
    ) -> DatedImage:
        """Open `bands` of the tiles `files`. `variables` has each variable's band, with the settings applied."""
        settings, numbers = self._settings, [band.band.number for band in bands]
        by_number = {band.band.number: variables[band.variable] for band in bands}
        all_numbers = range(1, len(files[0].header.bands) + 1)
        # Unique names select the bands, whose descriptions may repeat.
        update: dict[str, Any] = {
            "band_names": tuple(f"date{number}" for number in all_numbers),
            "bands": tuple(f"date{number}" for number in numbers),
            **dict.fromkeys(("sensor", "wavelengths", "wavelength_range")),
        }
        for key in ("scale", "offset"):
            if len(getattr(settings, key) or ()) > 1:
                update[key] = tuple(getattr(by_number.get(number, FileBand(0)), key) for number in all_numbers)
        masks = {file.header.href: self._match_masks(file, numbers) for file in files}
        source = open_rasters(self._name, list(masks), settings.model_copy(update=update), masks)
        source.bands = tuple(
            band._replace(wavelength=by_number[number].wavelength)
            for band, number in zip(source.bands, numbers, strict=True)
        )
        return DatedImage(source, [(band.timestamp.date(), variables[band.variable].name) for band in bands])


def _get_acquisition_key(file: DatedFile) -> Hashable:
    """Return a key common to the tiles and band files of one image. A delivery's scenes are mosaicked by day."""
    timestamp, delivery_file = file.bands[0].timestamp, identify_file(file.header.href)
    return (timestamp.date(), delivery_file.layout.product) if delivery_file else timestamp


def _group_files(files: Sequence[DatedFile], get_key: Callable[[DatedFile], Hashable]) -> list[list[DatedFile]]:
    groups: dict[Hashable, list[DatedFile]] = {}
    for file in files:
        groups.setdefault(get_key(file), []).append(file)
    return list(groups.values())
