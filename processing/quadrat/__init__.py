"""Vegetation and land-cover maps from one recipe. Names load on first use, so that importing costs nothing."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quadrat.core.errors import QuadratError as QuadratError
    from quadrat.features.components import mnf as mnf
    from quadrat.features.components import pca as pca
    from quadrat.features.indices import indices as indices
    from quadrat.features.lidar.dataset import lidar_metrics as lidar_metrics
    from quadrat.features.profile import morphological_profile as morphological_profile
    from quadrat.features.savgol import savgol as savgol
    from quadrat.features.temporal.interpolation import interpolate as interpolate
    from quadrat.features.temporal.metrics import temporal_metrics as temporal_metrics
    from quadrat.features.terrain import terrain as terrain
    from quadrat.features.texture import texture as texture
    from quadrat.sampling.zonal import zonal_stats as zonal_stats
    from quadrat.sources.ingest import ingest as ingest
    from quadrat.workflows.prediction_run import predict as predict
    from quadrat.workflows.run import run as run
    from quadrat.workflows.samples import load_samples as load_samples

_MODULES = {
    "QuadratError": "core.errors",
    "indices": "features.indices",
    "ingest": "sources.ingest",
    "interpolate": "features.temporal.interpolation",
    "lidar_metrics": "features.lidar.dataset",
    "load_samples": "workflows.samples",
    "mnf": "features.components",
    "morphological_profile": "features.profile",
    "pca": "features.components",
    "predict": "workflows.prediction_run",
    "run": "workflows.run",
    "savgol": "features.savgol",
    "temporal_metrics": "features.temporal.metrics",
    "terrain": "features.terrain",
    "texture": "features.texture",
    "zonal_stats": "sampling.zonal",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'quadrat' has no attribute '{name}'")
    # Garbage collection finds nothing while the libraries load, and would take a third of that time.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        return getattr(importlib.import_module(f"quadrat.{_MODULES[name]}"), name)
    finally:
        if was_gc_enabled:
            gc.enable()


def __dir__() -> list[str]:
    return list(_MODULES)
