"""The documentation's examples are valid and run."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import geopandas as gpd
import numpy as np
import pytest
import rioxarray
from pydantic import TypeAdapter

import quadrat
from quadrat.recipe.loading import load_recipe, parse_yaml
from quadrat.recipe.recipe import Recipe
from quadrat_flows.cli import main
from testkit.rasters import write_raster
from tests.docs.pages import CODE_BLOCK, PAGES, ROOT, find_code_blocks, read_prose
from tests.sites import GRID, write_small_site


def parametrize_pages(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if find_code_blocks(page, language)], ids=lambda page: page.name
    )


def test_code_blocks_have_a_known_language():
    """A block marked `yml` or `bash` would escape the tests below. The docstring tests run the `pycon` blocks."""
    languages = {match["language"] for page in PAGES for match in CODE_BLOCK.finditer(page.read_text())}
    assert languages <= {"yaml", "sh", "python", "pycon", "js", "json", "text"}


@parametrize_pages("yaml")
def test_recipes_and_fragments_are_valid(page):
    for block in find_code_blocks(page, "yaml"):
        values = parse_yaml(block, page.name)
        if {"name", "sources"} <= values.keys():
            load_recipe(block)
        for key, value in values.items():
            field = Recipe.model_fields[key]
            TypeAdapter(Annotated[field.annotation, *field.metadata, None]).validate_python(value)


@parametrize_pages("sh")
def test_documented_commands_parse(page):
    script = re.sub(r"#.*", "", "\n".join(find_code_blocks(page, "sh")).replace("\\\n", " "))
    # A command can follow `uv run`, `&&` or the image's name, which is also quadrat.
    for command_line in re.findall(r"(?<!\S)quadrat (?!quadrat )([a-z][^&\n]*)", script):
        name, *arguments = shlex.split(command_line)
        assert main.commands[name].make_context(name, arguments).params is not None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_options_in_prose_exist(page):
    for name, arguments in re.findall(r"`(?:uv run )?quadrat\s+([a-z]+)([^`]*)`", read_prose(page)):
        flags = {flag for option in main.commands[name].params for flag in option.opts + option.secondary_opts}
        assert set(re.findall(r"--[a-z-]+", arguments)) <= flags | {"--help"}, f"quadrat {name}{arguments}"


@pytest.mark.integration
@parametrize_pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(write_small_site(tmp_path).parent)
    names = ["red", "nir", *(f"b{index}" for index in range(10))]
    write_raster("flight.tif", np.random.default_rng(0).random((12, *GRID.shape), np.float32), GRID, names)
    cube, polygons = rioxarray.open_rasterio("flight.tif"), gpd.read_file("plots.gpkg")
    exec("\n".join(find_code_blocks(page, "python")), {"quadrat": quadrat, "cube": cube, "polygons": polygons})


@pytest.mark.integration
def test_tutorial_runs_verbatim(tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "\n".join(find_code_blocks(ROOT / "docs/tutorial.md", "sh"))
    process = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "cannot tell" in process.stdout.lower()
    assert "air.nir.median" in (tmp_path / "valley/plots.csv").read_text()
    assert len(list(tmp_path.glob("valley/out/synthetic-valley/2024*/change.tif"))) == 1
    assert list(tmp_path.glob("own/out/*/latest.json"))
