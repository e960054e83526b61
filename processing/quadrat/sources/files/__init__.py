"""Raster files on disk, S3 or HTTP, as a source.

`source_builder` expands the locations (`paths`), reads each `header` and builds a `scene` from it
(`header_interpreter`), using the supplier's entry in `layouts` if there is one. `overlaps` checks that the scenes are
parts of one image. `aligned_scenes` groups those that share a pixel grid. A group is read as a `mosaic`, and on any
other grid through `resample`.
"""

from quadrat.sources.files.source_builder import open_files, open_rasters

__all__ = ["open_files", "open_rasters"]
