from pathlib import Path

import pytest

import quadrat
from tests.report.runs import SPECIAL_CHARACTER_LABELS
from tests.sites import write_plots, write_small_site


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The private directory of one small run with every map option and awkward labels. Tests must not change it."""
    directory = tmp_path_factory.mktemp("published")
    options = {"scenario": "raw", "also": "every", "probabilities": True, "patches": True, "web_mercator": True}
    selection = {"fewest": {"of": "textured", "method": "elimination", "splits": 2}}
    recipe = write_small_site(directory, map=options, selection=selection, analysis={}, validation={"repeats": 4})
    write_plots(directory / "plots.gpkg", SPECIAL_CHARACTER_LABELS)
    return Path(quadrat.run(recipe).private_directory)
