"""Dated raster files as a time series or a composite.

`acquisitions` dates the files' bands, and `masks` pairs them with the source's `cloud_mask`. `images` opens each
acquisition or stack with the file readers. `source` selects the clear days, and composites them as a catalogue's.
"""

from quadrat.sources.series.source import open_file_source

__all__ = ["open_file_source"]
