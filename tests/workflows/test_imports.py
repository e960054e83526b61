"""Libraries that take long to import, and that a study of local files does not need, stay unloaded."""

import gc
import subprocess
import sys

import pytest

import quadrat
from tests.sites import write_small_site

OPTIONAL_LIBRARIES = {
    "catboost",
    "dask.array",
    "distributed",
    "matplotlib",
    "odc.stac",
    "openpyxl",
    "prefect",
    "pystac_client",
    "spyndex",
    "statsmodels",
    "xarray",
}
TRAINING_LIBRARIES = {"scipy.optimize", "scipy.stats", "sklearn"}


def list_loaded_modules(script):
    output = subprocess.check_output([sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"], text=True)
    return set(output.splitlines()[-1].split())


def test_importing_workflows_and_features_loads_no_optional_library():
    features = "components", "indices", "profile", "savgol", "temporal.interpolation", "temporal.metrics", "texture"
    modules = ["workflows.run", "workflows.prediction_run", "workflows.export", "features.terrain"]
    modules += [f"features.{name}" for name in features]
    loaded_modules = list_loaded_modules("\n".join(f"import quadrat.{module}" for module in modules))
    assert "quadrat.workflows.run" in loaded_modules
    assert not loaded_modules & (OPTIONAL_LIBRARIES | TRAINING_LIBRARIES)


def test_loading_a_public_name_restores_garbage_collection():
    assert issubclass(quadrat.QuadratError, Exception)
    assert gc.isenabled()


@pytest.mark.integration
def test_run_command_loads_no_optional_library(tmp_path):
    arguments = [
        "run",
        str(write_small_site(tmp_path, features={}, scenarios={"raw": ["img"]}, validation={"repeats": 2})),
    ]
    loaded_modules = list_loaded_modules(
        f"from quadrat_flows.cli import main; main({arguments}, standalone_mode=False)"
    )
    assert list(tmp_path.rglob("preview.png"))
    assert not loaded_modules & OPTIONAL_LIBRARIES
