"""run.json: the scenes, fits and versions behind a run."""

import platform
from importlib.metadata import version
from typing import Any

import rasterio

from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid_serialization import serialize_grid

PACKAGES = ("quadrat", "catboost", "scikit-learn", "numba", "numpy", "scipy", "rasterio", "odc-stac", "pystac-client")


def describe_provenance(graph: LayerGraph) -> dict[str, Any]:
    def describe_source(name: str) -> dict[str, Any]:
        is_source = name in graph.recipe.sources
        return {"native_grid": serialize_grid(graph.get_source(name).native_grid)} if is_source else {}

    return {
        "grid": serialize_grid(graph.grid),
        "layers": {
            name: {
                "bands": layer.band_names,
                "wavelengths": [band.wavelength for band in layer.bands],
                "grid": serialize_grid(layer.grid),
                "details": layer.details,
                **describe_source(name),
            }
            for name, layer in graph.built_layers.items()
        },
        "versions": {
            "python": platform.python_version(),
            "gdal": rasterio.__gdal_version__,
            **{package: version(package) for package in PACKAGES},
        },
        "threads_per_fit": 1,
    }
