"""The viewer serves what a report needs, and no other file."""

import shutil
from urllib.parse import urljoin

import pytest
import requests

from quadrat.report.viewer import serve_outputs, serve_run
from quadrat.storage.store import open_store

ASSETS = {"map": "map.tif", "plots": "plots.geojson", "maps/raw/map": "maps/raw/map.tif", "link": "link.tif"}


@pytest.fixture
def output_directory(tmp_path):
    """Runs `a` and `b` are in the collection, and `unlisted` is not."""
    runs = open_store(tmp_path / "out/site")
    (tmp_path / "outside.txt").write_text("private")
    for run_id in ("a", "b", "unlisted"):
        run = runs.get_child(run_id)
        run.write_json("item.json", {"assets": {key: {"href": f"./{name}"} for key, name in ASSETS.items()}})
        for name in ("report.html", "map.tif", "plots.geojson", "maps/raw/map.tif", "notes.txt"):
            run.write(name, b"content")
        (tmp_path / "out/site" / run_id / "link.tif").symlink_to(tmp_path / "outside.txt")
    shutil.copytree(runs.get_href("b"), tmp_path / "elsewhere")
    (tmp_path / "out/site/linked").symlink_to(tmp_path / "elsewhere")
    links = [{"rel": "item", "href": f"./{run_id}/item.json"} for run_id in ("a", "b", "linked")]
    runs.write_json("collection.json", {"links": links})
    runs.write("taxes/private.txt", b"private")
    return tmp_path / "out"


def list_served_files(base_url, directory):
    paths = [path.relative_to(directory).as_posix() for path in directory.rglob("*", recurse_symlinks=True)]
    return {path for path in paths if requests.get(f"{base_url}/{path}").status_code != 404}


def get_run_files(prefix):
    return {f"{prefix}/{name}" for name in ("report.html", "item.json", "map.tif", "plots.geojson", "maps/raw/map.tif")}


def test_a_run_is_served_with_only_the_maps_of_its_collection(output_directory):
    with serve_run(open_store(output_directory / "site/a")) as report_url:
        served_files = list_served_files(urljoin(report_url, "..").rstrip("/"), output_directory / "site")
    assert served_files == get_run_files("a") | {"collection.json", "b/item.json", "b/map.tif"}


def test_a_run_outside_the_collection_is_served_alone(output_directory):
    with serve_run(open_store(output_directory / "site/unlisted")) as report_url:
        served_files = list_served_files(urljoin(report_url, "..").rstrip("/"), output_directory / "site")
    assert served_files == get_run_files("unlisted")


def test_a_run_opens_through_a_symlink_and_beside_a_corrupt_collection(output_directory, tmp_path):
    (output_directory / "site/collection.json").write_text("{")
    (tmp_path / "current").symlink_to(output_directory / "site/a")
    with serve_run(open_store(tmp_path / "current")) as report_url:
        assert requests.get(report_url).content == b"content"
        assert requests.get(urljoin(report_url, "../b/map.tif")).status_code == 404


def test_an_output_is_served_without_its_other_files(output_directory):
    with serve_outputs({"key": open_store(output_directory)}.get, 0) as base_url:
        served_files = list_served_files(f"{base_url}/key", output_directory)
        assert not list_served_files(f"{base_url}/other", output_directory)
    expected_files = get_run_files("site/a") | get_run_files("site/b") | get_run_files("site/unlisted")
    assert served_files == expected_files | {"site/collection.json"}
