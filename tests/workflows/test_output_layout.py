"""A recipe's name is a directory in the output."""

import pytest

import quadrat
from quadrat.runs.reader import open_run
from tests.sites import write_small_site

MINIMAL = {"features": {}, "scenarios": {"raw": ["img"]}, "validation": {"repeats": 2, "audit": False}}


@pytest.mark.parametrize(
    "file_path", ["out/site", "out/catalog.json/file", "out/site/latest.json/file", "out-private/catalog.json/file"]
)
def test_a_path_that_blocks_publishing_is_reported_before_any_work(tmp_path, file_path):
    recipe = write_small_site(tmp_path, **MINIMAL)
    (tmp_path / file_path).parent.mkdir(parents=True)
    (tmp_path / file_path).touch()
    with pytest.raises(quadrat.QuadratError, match=file_path.removesuffix("/file")):
        quadrat.run(recipe)
    assert not list(tmp_path.glob(".quadrat/*/samples"))


def test_a_name_with_a_file_extension_opens(tmp_path):
    run = quadrat.run(write_small_site(tmp_path, **MINIMAL, name="ortho.tif"))
    assert open_run(tmp_path / "out/ortho.tif").id == open_run(f"{run}/map.tif").id == run.id
