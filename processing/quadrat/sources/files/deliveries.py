"""Read the files that accompany a delivery's image: its metadata and its cloud mask."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from quadrat.core.errors import SourceError
from quadrat.sources.dates import parse_datetime_from_name
from quadrat.sources.files.delivery_files import DeliveryFile, identify_file
from quadrat.sources.files.header import RasterHeader
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.files.radiometry import CalibrationInput, RadiometricCalibration
from quadrat.sources.fingerprint import file_exists, read_small_file
from quadrat.sources.sensors import CloudMaskType
from quadrat.storage.redaction import redact_url

MAX_TOOL_SUFFIXES = 6


@dataclass
class Delivery:
    file: DeliveryFile
    header: RasterHeader

    @property
    def acquisition_time(self) -> datetime | None:
        return (
            parse_datetime_from_name(self.header.tags.get(self.file.layout.time_tag, "")) or self.file.acquisition_time
        )

    @cached_property
    def metadata(self) -> str:
        return next(
            (read_small_file(href) for template in self.file.layout.metadata for href in self._find_files(template)), ""
        )

    @cached_property
    def mask_file(self) -> tuple[str, CloudMaskType] | None:
        return next(
            (
                (href, mask_type)
                for template, mask_type in self.file.layout.masks
                for href in self._find_files(template)
            ),
            None,
        )

    def read_calibration(self, band_count: int) -> RadiometricCalibration | None:
        """Return None if the raw values have no defined scale. Raise `SourceError` if their offset is unknown."""
        layout = self.file.layout
        if layout.calibrate is None:
            scaling = layout.product.get_scaling(self.file.band_name)
            return scaling and RadiometricCalibration((scaling,) * band_count, f"the units of {layout.product.title}")
        image = CalibrationInput(self.file.href, self.file.fields, self.metadata, band_count, self.header.pixels.dtype)
        try:
            return layout.calibrate(image)
        except ValueError as error:
            raise SourceError(
                f"Cannot calibrate {redact_url(self.file.href)}: {error}. "
                "Use the complete delivery, or give `scale` and `offset`; scale: 1 keeps the raw values."
            ) from None

    def _find_files(self, template: str) -> Iterator[str]:
        """Yield the existing files of `template`. Not every tool adds its suffix to every file, so try each subset."""
        directory, _, query = self.file.href.rpartition(get_file_name(self.file.href))
        while template.startswith("../"):
            directory = directory.removesuffix("/").rpartition("/")[0] + "/"
            template = template.removeprefix("../")
        suffixes = re.findall(r"_file_format|[_.][^_.]+", self.file.fields.get("tools", ""))[-MAX_TOOL_SUFFIXES:]
        subsets = (subset for size in range(len(suffixes), -1, -1) for subset in itertools.combinations(suffixes, size))
        names = dict.fromkeys(template.format_map({**self.file.fields, "tools": "".join(subset)}) for subset in subsets)
        return filter(file_exists, (f"{directory}{name}{query}" for name in names))


def find_delivery(header: RasterHeader, sensor_name: str | None = None) -> Delivery | None:
    """Return the delivery of an image that has its supplier's name, or whose `sensor` setting is `sensor_name`."""
    if not (file := identify_file(header.href, sensor_name)):
        return None
    delivery, layout = Delivery(file, header), file.layout
    if sensor_name and sensor_name == layout.product.sensor_name:
        return delivery
    if layout.requires_mask and not delivery.mask_file:
        return None
    return delivery if not layout.metadata_pattern or re.search(layout.metadata_pattern, delivery.metadata) else None
