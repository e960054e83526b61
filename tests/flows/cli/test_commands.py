import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import requests
from click.testing import CliRunner
from rio_cogeo.cogeo import cog_validate

import quadrat
from quadrat.report.viewer import serve_files
from quadrat.storage.store import open_store
from quadrat_flows.cli import main
from testkit.rasters import make_array
from tests.sites import GRID, write_small_site


def invoke_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_help_does_not_import_the_library():
    script = "import sys, quadrat_flows.cli; print({'numpy', 'prefect', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_run_prints_the_summary_and_output_directory(tmp_path):
    recipe = write_small_site(tmp_path, scenarios={"[bold]raw": ["img"], "textured": ["img", "tex"]})
    result = invoke_command(
        "run", recipe, "--set", "validation.repeats=3", "--output", tmp_path / "maps", "--workers", 1
    )
    directory = result.stdout.splitlines()[-1]
    assert len(open_store(directory).read_json("accuracy.json")["results"][0]["macro_f1"]["values"]) == 3
    assert "[bold]raw" in result.stdout
    assert "Fit models" in result.stderr
    assert f"{directory.rpartition('/')[2]} (latest)" in invoke_command("runs", tmp_path / "maps").stdout
    assert shlex.split(invoke_command("runs", tmp_path / "maps").stdout.partition("such as")[2]) == [directory]
    assert "Give the study's recipe" in invoke_command("clean", tmp_path / "maps").stdout
    assert "--older-than 0" in invoke_command("clean", recipe).stdout
    assert "leaving 0.0 MB" in invoke_command("clean", recipe, "--older-than", 0).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "{recipe}", "--set", "unit=pixels"], "unit: must be 'pixel', 'polygon' or 'segment'"),
        (["run", "{recipe}", "--set", "repeats"], "should look like"),
        (["run", "{recipe}", "--set", "sources.img.path=gone.tif"], "gone.tif"),
        (["features", "{recipe}", "text", "--to", "x.tif"], "Did you mean 'tex'"),
        (["view", "{directory}"], "is not a published run"),
        (["runs", "{directory}"], "Nothing is published"),
        (["demo", "{directory}"], "already has a recipe.yaml"),
    ],
)
def test_invalid_input_exits_2_with_one_message(tmp_path, arguments, message):
    recipe = write_small_site(tmp_path)
    result = invoke_command(*(argument.format(recipe=recipe, directory=tmp_path) for argument in arguments))
    assert result.exit_code == 2
    assert message in result.stderr.splitlines()[-1]


def test_features_output_equals_the_python_api(tmp_path):
    invoke_command("features", write_small_site(tmp_path), "tex", "--to", tmp_path / "tex.tif")
    assert cog_validate(tmp_path / "tex.tif", strict=True, quiet=True)[0]
    with rasterio.open(tmp_path / "image.tif") as image, rasterio.open(tmp_path / "tex.tif") as written:
        expected = quadrat.texture(make_array(image.read(2), GRID), window=5, measures=["mean", "entropy"])
        assert written.descriptions == ("img_nir_mean_5", "img_nir_entropy_5")
        np.testing.assert_array_equal(written.read(), expected.to_dataarray())


def test_stats_has_a_row_for_each_plot_and_a_column_for_each_statistic(tmp_path):
    invoke_command("stats", write_small_site(tmp_path, statistics=["mean", "max"]), "--to", tmp_path / "plots.csv")
    table = pd.read_csv(tmp_path / "plots.csv")
    assert len(table) == 35
    assert {"img.red.mean", "img.nir.max", "tex.img_nir_entropy_5.mean"} < set(table)
    assert table.groupby("cover")["img.nir.mean"].mean().tolist() == pytest.approx([0.3, 0.4, 0.2], abs=0.01)


def test_viewer_serves_ranges_only_within_its_directory(tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    store = open_store(tmp_path / "runs")
    store.write("a/map.tif", b"0123456789")
    with serve_files(store) as base:
        range_response = requests.get(f"{base}/a/map.tif", headers={"Range": "bytes=7-99"})
        assert (range_response.status_code, range_response.content, range_response.headers["Content-Range"]) == (
            206,
            b"789",
            "bytes 7-9/10",
        )
        assert requests.get(f"{base}/a/map.tif").content == b"0123456789"
        assert requests.get(f"{base}/a%2F..%2F..%2Fsecret.txt").status_code == 404
        assert requests.get(f"{base}/a/map.tif", headers={"Host": "other.example"}).status_code == 403
