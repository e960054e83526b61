"""The generated command and API references are current and complete, and the docstring examples run."""

import doctest
import inspect
import runpy
import shutil
from annotationlib import Format

import pytest
import rioxarray

import quadrat
from quadrat.publish.report import write_report
from quadrat.workflows.run import Run
from quadrat_flows.cli import main
from tests.docs.pages import ROOT
from tests.sites import write_small_site

# tests/features/test_docstrings.py runs the examples of the feature functions.
WORKFLOW_FUNCTIONS = (
    quadrat.run,
    quadrat.predict,
    quadrat.load_samples,
    quadrat.zonal_stats,
    quadrat.ingest,
    Run.open_map,
    write_report,
)


@pytest.mark.parametrize("script", ["docs/generate_commands.py", "docs/generate_api.py"])
def test_generated_page_is_current(script):
    generator = runpy.run_path(ROOT / script)
    assert generator["build_reference_page"]() == generator["PAGE"].read_text(), f"run: python {script}"


@pytest.mark.parametrize("name", main.commands)
def test_command_help_describes_every_parameter_and_has_an_example(name):
    command = main.commands[name]
    assert [parameter.name for parameter in command.params if not parameter.help] == []
    assert f"quadrat {name}" in command.epilog


@pytest.mark.parametrize("function", WORKFLOW_FUNCTIONS, ids=lambda function: function.__name__)
def test_docstring_describes_every_parameter(function):
    parameter_names = inspect.signature(function, annotation_format=Format.STRING).parameters.keys() - {"self"}
    assert [name for name in parameter_names if f"{name}: " not in function.__doc__] == []


@pytest.mark.integration
def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(write_small_site(tmp_path).parent)
    shutil.copy("image.tif", "2025.tif")
    namespace = {"quadrat": quadrat, "cube": rioxarray.open_rasterio("image.tif")}
    for function in WORKFLOW_FUNCTIONS:
        examples = doctest.DocTestParser().get_doctest(function.__doc__, namespace, function.__name__, None, 0)
        results = doctest.DocTestRunner().run(examples)
        assert results.attempted and not results.failed, function.__name__
