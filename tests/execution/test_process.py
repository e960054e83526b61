"""Quadrat leaves its caller's process unchanged, runs without a writable home, and cleans up when signalled."""

import logging
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from pathlib import Path

import pytest
from rasterio.env import get_gdal_config

from quadrat.core.errors import QuadratError
from quadrat.execution.process import URL_LOGGERS, use_process_settings
from quadrat_flows.cli import exit_on_signals
from tests.sites import write_small_site
from tests.support import skip_or_fail

REPOSITORY = Path(__file__).parents[2]
MINIMAL = {"features": {}, "scenarios": {"raw": ["img"]}, "validation": {"repeats": 2, "audit": False}}


def get_settings():
    log_filters = [list(logging.getLogger(name).filters) for name in URL_LOGGERS]
    return list(warnings.filters), log_filters, get_gdal_config("GDAL_CACHEMAX")


def test_the_last_of_overlapping_contexts_restores_the_settings():
    original_settings = get_settings()
    first_context, second_context = use_process_settings(), use_process_settings()
    first_context.__enter__()
    applied_settings = get_settings()
    thread = threading.Thread(target=second_context.__enter__)
    thread.start()
    thread.join()
    first_context.__exit__(None, None, None)
    assert get_settings() == applied_settings != original_settings
    second_context.__exit__(None, None, None)
    assert get_settings() == original_settings


def test_a_repeated_sigterm_does_not_abort_the_cleanup():
    cleanup_steps = []
    with pytest.raises(SystemExit) as exit_info, exit_on_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleanup_steps.append("finished")
    assert (exit_info.value.code, cleanup_steps) == (143, ["finished"])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.integration
def test_importing_and_calling_the_library_changes_no_process_state(tmp_path):
    script = """
        import logging, os, pkgutil, importlib, signal, sqlite3, sys, warnings
        # Exclude the side effects of importing these libraries.
        import boto3, geopandas, laspy, matplotlib, numba, odc.stac, pyogrio, pystac_client, requests, ruamel.yaml
        import scipy.stats, sklearn.covariance, sklearn.tree, smart_open, statsmodels.api, threadpoolctl, xarray
        import numpy as np
        from rasterio.env import get_gdal_config

        def get_state():
            loggers = [logging.root, *logging.root.manager.loggerDict.values()]
            options = ["OGR_CURRENT_DATE", "GDAL_CACHEMAX", "GDAL_NUM_THREADS", "GDAL_DISABLE_READDIR_ON_OPEN"]
            return {
                "environment": dict(os.environ),
                "warnings": list(warnings.filters),
                "log filters": {logger.name: logger.filters[:] for logger in loggers if getattr(logger, "filters", 0)},
                "root logger": (logging.root.level, logging.root.handlers[:]),
                "GDAL": [(get_gdal_config(name), pyogrio.get_gdal_config_option(name)) for name in options],
                "matplotlib": dict(dict.items(matplotlib.rcParams)),
                "scikit-learn": [sklearn.get_config(), *(dict(vars(module)) for module in sklearn_modules)],
                "numpy": (np.geterr(), np.random.get_state()[1].tolist()),
                "threads": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
                "signals": (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)),
            }

        def assert_unchanged(action):
            for name, value in get_state().items():
                assert value == original_state[name], (action, name, value, original_state[name])

        sklearn_modules = [sklearn.tree._classes, sklearn.utils.parallel, sklearn.utils.validation]
        original_state = get_state()
        import quadrat
        for module in pkgutil.walk_packages(quadrat.__path__, "quadrat."):
            # That module imports torch, which adds warning filters of its own.
            if module.name != "quadrat.features.embedding.encoder":
                importlib.import_module(module.name)
        assert_unchanged("import")

        from tests.features.lidar.clouds import make_forest_points, write_point_cloud
        from testkit.rasters import make_array
        os.chdir(sys.argv[1])
        quadrat.run("recipe.yaml", workers=-1)
        assert_unchanged("run")
        quadrat.zonal_stats(make_array(np.ones((200, 280))), "plots.gpkg")
        assert_unchanged("zonal_stats")
        quadrat.ingest("image.tif", "catalog", "scenes", "2024-06-01")
        assert_unchanged("ingest")
        quadrat.lidar_metrics(write_point_cloud("cloud.las", make_forest_points()), metrics="n")
        assert_unchanged("lidar_metrics")
        quadrat.pca(make_array(np.random.default_rng(0).random((3, 20, 20))))
        assert_unchanged("pca")

        geopandas.read_file("plots.gpkg").to_file("copy.gpkg")
        timestamp = sqlite3.connect("copy.gpkg").execute("select last_change from gpkg_contents").fetchone()[0]
        assert not timestamp.startswith("2000")
    """
    write_small_site(tmp_path, **MINIMAL, classifiers=["lda", "random_forest"])
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.integration
@pytest.mark.parametrize("mode", ["threads", "flow", "dask"])
def test_sigterm_leaves_no_temporary_file(tmp_path, mode, request):
    temp_directory = tmp_path / "temp"
    temp_directory.mkdir()
    environment = os.environ | {"TMPDIR": str(temp_directory)}
    if mode != "threads":
        environment["PREFECT_API_URL"] = request.getfixturevalue("prefect_api")
    command = [sys.executable, "-m", "quadrat_flows", "run", write_small_site(tmp_path, **MINIMAL), "--workers", "1"]
    command += ["--dask", "local"] if mode == "dask" else []
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(temp_directory.glob("**/map.tif")):
            time.sleep(0.02)
        process.terminate()
        errors = process.communicate()[1]
    assert process.returncode == 143, errors
    assert "Traceback" not in errors
    assert list(temp_directory.iterdir()) == []


@pytest.mark.integration
def test_a_run_needs_no_writable_home_or_installation(tmp_path):
    if os.geteuid() != 0:
        skip_or_fail("root, to mount directories read-only")
    home, temp_directory = tmp_path / "home", tmp_path / "temp"
    home.mkdir()
    temp_directory.mkdir()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "NUMBA_", "MPL", "PREFECT_HOME"))
    }
    environment |= {"HOME": str(home), "TMPDIR": str(temp_directory)}
    script = 'for path in "$1" "$2" "$3"; do mount --bind -o ro "$path" "$path" || exit; done; shift 3; exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", home, REPOSITORY, sys.prefix]
    command += [sys.executable, "-m", "quadrat_flows", "run", write_small_site(tmp_path, **MINIMAL), "--workers", "1"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    assert Path(result.stdout.splitlines()[-1], "preview.png").is_file()
    assert list(temp_directory.iterdir()) == []


@pytest.mark.integration
def test_only_a_server_for_one_command_replaces_an_unwritable_prefect_home(tmp_path):
    from quadrat_flows.server import _open_home

    (tmp_path / "file").touch()
    with _open_home(tmp_path / "file/home", is_persistent=False) as home:
        (home / "prefect.db").touch()
    assert not home.exists()
    with pytest.raises(QuadratError, match="PREFECT_HOME"), _open_home(tmp_path / "file/home", is_persistent=True):
        pass
