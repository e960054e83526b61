"""File name suffixes of reference data. A file that a recipe names is opened by GDAL whatever its suffix."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".geoparquet")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".tar.bz2", ".tar.xz")
VECTOR_SUFFIXES = (
    *(".gpkg", ".shp", ".shz", ".gdb", ".fgb", ".sqlite", ".geojson", ".geojsonl", ".geojsons", ".topojson"),
    *(".kml", ".kmz", ".gml", ".gpx", ".tab", ".mif", ".dxf", ".dgn", ".gmt", ".jml", ".ods", *PARQUET_SUFFIXES),
)
"""The suffixes that are searched for in an archive, and by `quadrat init`."""
SIDECAR_SUFFIXES = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id", ".ind"),
    ".mif": (".mid",),
    ".gml": (".xsd", ".gfs"),
}
METADATA_SUFFIXES = (".xml", ".qml", ".qmd", ".qpj", ".qix", ".sbn", ".sbx", ".ovr", ".tfw", ".hdr", "-wal", "-shm")
