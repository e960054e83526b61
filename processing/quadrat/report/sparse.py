"""The separate areas of a map that is nearly all nodata, such as a mosaic of scattered field plots."""

import numpy as np
from rasterio.enums import Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from quadrat.report.embedding import read_decimated

SEARCH_SIDE_PIXELS = 1_000
MAX_SPARSE_FRACTION = 0.02
MAX_AREAS = 200


def list_sparse_areas(raster: DatasetReader) -> list[Window]:
    """Return a window around each connected area of data, largest first. Empty if the map is not sparse."""
    # The mode ignores nodata, so an area smaller than a decimated pixel is still found.
    values = read_decimated(raster, SEARCH_SIDE_PIXELS, Resampling.mode)[0]
    has_data = np.isfinite(values) & (values != raster.nodata)
    if has_data.mean() > MAX_SPARSE_FRACTION:
        return []
    scales = np.divide(raster.shape, values.shape)
    windows = [
        Window.from_slices(
            *((int(span.start * scale), round(span.stop * scale)) for span, scale in zip(spans, scales, strict=True))
        )
        for spans in ndimage.find_objects(ndimage.label(has_data, np.ones((3, 3)))[0])
    ]
    return sorted(windows, key=lambda window: -window.width * window.height)[:MAX_AREAS]
