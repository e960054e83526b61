"""Reference data: reading of vector files, tables and label rasters as labelled plots."""

from quadrat.sampling.reference.columns import require_column
from quadrat.sampling.reference.files import read_area, read_features
from quadrat.sampling.reference.plots import ExcludedPlot
from quadrat.sampling.reference.reference import Reference, read_reference

__all__ = ["ExcludedPlot", "Reference", "read_area", "read_features", "read_reference", "require_column"]
