"""The fields of an ENVI header, several of which GDAL reports but does not apply."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from rasterio.enums import Interleaving
from rasterio.io import DatasetReader

from quadrat.core.errors import SourceError
from quadrat.core.formatting import format_count
from quadrat.sources.files.chunks import RawLayout
from quadrat.sources.gdal import read_raster
from quadrat.storage.redaction import redact_url

AXES_BY_INTERLEAVING = {Interleaving.band: (0, 1, 2), Interleaving.line: (1, 0, 2), Interleaving.pixel: (1, 2, 0)}


class EnviHeader(NamedTuple):
    href: str
    fields: dict[str, str]
    """By keys such as `header_offset`. Empty for any other format."""

    def get_list(self, key: str) -> list[str]:
        text = self.fields.get(key, "").strip("{} ,")
        return [item.strip() for item in text.split(",")] if text else []

    def get_numbers(self, key: str, count: int) -> list[float]:
        """Return the `count` numbers of the field `key`, or an empty list if it is absent."""
        with suppress(ValueError):
            if len(self.get_list(key)) in (0, count):
                return [float(item) for item in self.get_list(key)]
        raise SourceError(
            f"The header of {redact_url(self.href)} needs {format_count(count, 'number')} "
            f"for '{key.replace('_', ' ')}'. Correct it."
        )

    def get_raw_layout(self, dataset: DatasetReader) -> RawLayout | None:
        """Return None unless the file is an uncompressed, contiguous array."""
        if not self.fields or any(self.get_numbers("file_compression", 1)) or "major_frame_offsets" in self.fields:
            return None
        return RawLayout(
            dtype=np.dtype(dataset.dtypes[0]).newbyteorder(">" if any(self.get_numbers("byte_order", 1)) else "<").str,
            offset=int(sum(self.get_numbers("header_offset", 1))),
            axes=AXES_BY_INTERLEAVING[dataset.interleaving],
        )


def read_envi_header(href: str, dataset: DatasetReader) -> EnviHeader:
    if dataset.driver != "ENVI":
        return EnviHeader(href, {})
    fields = dataset.tags(ns="ENVI")
    if any(file.endswith(".aux.xml") for file in dataset.files):
        # GDAL copies the header into this file, and prefers the copy even after the header has been corrected.
        fields = read_raster(href, lambda reopened: reopened.tags(ns="ENVI"), sidecars=True, GDAL_PAM_ENABLED=False)
    return EnviHeader(href, {key.lower(): text for key, text in fields.items()})
