"""Run the examples in the docstrings of the public feature functions."""

import doctest
import inspect

import numpy as np
import pytest

import quadrat
from testkit.rasters import make_array
from testkit.series import make_cloudy_series
from tests.features.lidar.clouds import make_forest_points, write_point_cloud

FUNCTION_NAMES = (
    "interpolate",
    "temporal_metrics",
    "indices",
    "lidar_metrics",
    "mnf",
    "morphological_profile",
    "pca",
    "savgol",
    "terrain",
    "texture",
)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_lists_every_parameter_and_its_example_runs(name, tmp_path, monkeypatch):
    function = getattr(quadrat, name)
    for parameter in inspect.signature(function).parameters:
        assert f"{parameter}: " in function.__doc__

    monkeypatch.chdir(tmp_path)
    write_point_cloud(tmp_path / "cloud.laz", make_forest_points())
    values = np.random.default_rng(0).random((9, 12, 12), np.float32)
    cube = make_array(values).assign_coords(wavelength=("band", np.arange(450, 900, 50)))
    namespace = {"quadrat": quadrat, "cube": cube, "series": make_cloudy_series(), "dem": make_array(100 * values[0])}
    results = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(function.__doc__, namespace, name, None, 0)
    )
    assert results.attempted
    assert not results.failed
