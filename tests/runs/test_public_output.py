"""The public output holds nothing that locates plots or inputs, and the private output holds everything."""

import base64
import json
import re
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from click.testing import CliRunner

import quadrat
from quadrat.core.errors import RecipeError, StoreError
from quadrat.runs.public_copy import Redactor
from quadrat.storage.store import open_store
from quadrat_flows.cli import main
from testkit.rasters import write_raster
from testkit.scenes import write_catalog, write_sentinel_scene
from tests.change.sites import CLASSES_AFTER_FELLING, write_annual_image, write_monitored_site
from tests.sites import GRID, read_map

PRIVATE_FILES = {"review.gpkg", "reference.geojson", "imagery.tif", "recipe.yaml", "models/index.json"}
SELECTION = {"few": {"of": "all", "method": "elimination", "splits": 2}}


def write_secret_site(directory, **changes):
    """Write a site whose plots have distinctive ids and coordinates. One plot has no label."""
    reference = {"path": "orchid plots.gpkg", "label": "cover", "id": "code"}
    recipe = write_monitored_site(directory, reference=reference, validation={"repeats": 3}, **changes)
    plots = gpd.read_file(directory / "plots.gpkg")
    plots["geometry"] = plots.translate(1.234567, 2.345678)
    plots["code"] = [f"secret-{index}" for index in plots.index]
    plots.loc[0, "cover"] = None
    plots.to_file(directory / reference["path"])
    return recipe, plots


def list_secrets(directory, plots):
    """Return the byte strings that would reveal a plot id, an input path, or a plot's vertex or centre."""
    secrets = {b"secret-", b"orchid plots", b"image.tif", b"plot_marks", str(directory).encode()}
    for shapes, decimals in ((plots.geometry, 2), (plots.geometry.to_crs(4326), 6)):
        geometries = shapes.to_numpy()
        points = np.concatenate(
            [shapely.get_coordinates(geometries)[::16], shapely.get_coordinates(shapely.centroid(geometries))]
        )
        for value in np.unique(points):
            secrets |= {f"{value:.{decimals + 4}f}"[:-4].encode(), f"{value:.{decimals}f}".encode(), value.tobytes()}
    return secrets


def find_secrets(location, secrets):
    """Return the paths under `location` with any of `secrets` in their bytes or in embedded base64 data."""
    store, leaking_paths = open_store(location), set()
    for path in store.list_names():
        content = store.read(path)
        embedded = map(base64.b64decode, re.findall(rb'"copy": ?"([\w+/=]+)"', content))
        if any(secret in data for data in (content, *embedded) for secret in secrets):
            leaking_paths.add(path.rpartition("/")[2])
    return leaking_paths


@pytest.mark.parametrize(
    ("storage", "unit"),
    [
        ("directory", "pixel"),
        *(pytest.param(*case, marks=pytest.mark.integration) for case in (("directory", "polygon"), ("s3", "pixel"))),
    ],
)
def test_no_byte_of_the_output_reveals_plots_or_paths(request, tmp_path, storage, unit):
    site = tmp_path / "server directory"
    root = request.getfixturevalue("bucket") if storage == "s3" else str(tmp_path)
    locations = {"output": f"{root}/public", "private_output": f"{root}/complete", "cache": "cache"}
    settings = {"selection": SELECTION, "analysis": {}, "map": {"patches": True, "also": "every"}, "unit": unit}
    recipe, plots = write_secret_site(site, **locations, **settings)
    request.getfixturevalue("monkeypatch").chdir(tmp_path)
    quadrat.run(recipe)
    write_annual_image(site, CLASSES_AFTER_FELLING, 1)
    result = CliRunner().invoke(main, ["run", str(recipe)])
    assert result.exit_code == 0, result.output
    secrets = list_secrets(site, plots)
    assert find_secrets(locations["output"], secrets) == set()
    assert [secret for secret in secrets if secret in result.output.encode()] == []
    # The same search finds the secrets where they belong.
    expected = {"accuracy.json", "run.json", "recipe.yaml", "report.html", "review.gpkg", "reference.geojson"}
    assert find_secrets(locations["private_output"], secrets) >= expected
    assert not any("imagery" in path or "models" in path for path in open_store(locations["output"]).list_names())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quadrat.run(write_secret_site(tmp_path_factory.mktemp("site"), monitor=False)[0])


def test_the_private_run_is_complete_and_items_list_only_their_directory(run):
    assert Path(run.private_directory) == Path(run).parents[2] / "out-private/site" / run.id
    public, private = open_store(run.folder), open_store(run.private_directory)
    assert set(private.list_names()) >= set(public.list_names()) | PRIVATE_FILES
    assert not PRIVATE_FILES & set(public.list_names())
    for store in (public, private):
        assert all(store.exists(asset["href"]) for asset in store.read_json("item.json")["assets"].values())
    assert run.accuracy["left_out"][0]["id"] == "secret-0"
    assert run.public_accuracy["left_out"] == [{"label": "", "reason": "has no label"}]


def test_every_stored_document_has_a_version(run):
    for path in Path(run).parents[2].glob("out*/site/**/*.*json"):
        document = json.loads(path.read_text())
        if path.name != "collection.json":
            assert (document.get("format") or document["properties"]["quadrat:format"]) == 2, path


@pytest.mark.integration
def test_publish_opts_in_to_private_content(tmp_path):
    recipe, plots = write_secret_site(tmp_path, monitor=False, publish=["imagery"])
    run = quadrat.run(recipe)
    assert PRIVATE_FILES & set(open_store(run.folder).list_names()) == {"imagery.tif"}
    assert find_secrets(run.folder, list_secrets(tmp_path, plots)) == set()
    run = quadrat.run(recipe, changes={"publish": ["plots", "imagery", "models", "recipe"]})
    assert open_store(run.folder).list_names() == open_store(run.private_directory).list_names()
    assert run.public_accuracy == run.accuracy


@pytest.mark.integration
def test_either_directory_opens_a_run_with_a_configured_private_output(tmp_path):
    first = quadrat.run(write_monitored_site(tmp_path / "first", private_output="../elsewhere"))
    for index, directory in enumerate((first.folder, first.private_directory)):
        recipe = write_monitored_site(tmp_path / str(index), monitor={"run": directory, "method": "apply"})
        np.testing.assert_array_equal(read_map(quadrat.run(recipe)), read_map(first))
        assert first.id in CliRunner().invoke(main, ["runs", str(Path(directory).parent)]).stdout


def test_a_public_directory_alone_serves_commands_that_need_no_private_file(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "received/site" / run.id)
    for arguments in (["sample", copy, "--to", tmp_path / "a.csv"], ["change", copy, run, "--to", tmp_path / "b"]):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    with pytest.raises(StoreError, match="private directory was not found"):
        quadrat.run(write_monitored_site(tmp_path, monitor={"run": str(copy)}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"private_output": "out/private"}, "is inside output="),
        ({"private_output": "out"}, "is inside output="),
        ({"private_output": ".quadrat/runs"}, "is inside cache="),
        ({"output": "s3://bucket/maps"}, "private_output is required"),
    ],
)
def test_an_unsafe_private_output_is_refused_before_any_work(tmp_path, monkeypatch, changes, message):
    monkeypatch.delenv("QUADRAT_PRIVATE_OUTPUT", raising=False)
    with pytest.raises(RecipeError, match=message):
        quadrat.run(write_monitored_site(tmp_path, **changes))
    assert not any(path.is_dir() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Left out 3 plots (3, 7, A 1).", "Left out 3 plots ([private])."),
        ("Plot 7 scores 0.7 in 3 of 7 splits.", "Plot [private] scores 0.7 in 3 of 7 splits."),
        ("'/data/my site/a.tif' and b.shp differ.", "'[private]' and [private] differ."),
        ("It has macro F1 0.80 on 2023-06-01 (F1, 2023).", "It has macro F1 0.80 on 2023-06-01 ([private])."),
        ("Ground has changed (3, 7 and 20 more).", "Ground has changed ([private] and 20 more)."),
        ("Cannot read /data/my site/east bog.tif: it is empty.", "Cannot read [private]: it is empty."),
        ("Repaired 2 invalid shapes in b.shp: unknown, 3.", "Repaired 2 invalid shapes in [private]: [private]."),
        ("Read s3://bucket/other.tif, 2023-01-01/2023-12-31.", "Read [private], 2023-01-01/2023-12-31."),
    ],
)
def test_messages_keep_their_counts_but_not_ids_or_paths(message, expected):
    redactor = Redactor(["/data/my site/a.tif", "/data/b.shp"], ["3", "7", "A 1", "F1", "2023"])
    assert redactor.redact({"notes": [message]}) == {"notes": [expected]}


def assert_run_hides(recipe, secrets):
    """Run `recipe`, and check that each of `secrets` is in the private output only. Returns the public notes."""
    result = CliRunner().invoke(main, ["run", str(recipe)])
    assert result.exit_code == 0, result.output
    for secret in secrets:
        assert find_secrets(str(recipe.parent / "out-private"), [secret.encode()]), secret
        assert find_secrets(str(recipe.parent / "out"), [secret.encode()]) == set(), secret
        assert secret not in result.output.replace(str(recipe.parent / "out"), "")
    (accuracy_path,) = recipe.parent.glob("out/site/*/accuracy.json")
    return json.loads(accuracy_path.read_text())["notes"]


@pytest.mark.integration
def test_notes_on_repairs_reviews_joins_and_excluded_tiles_name_nothing(tmp_path):
    site = tmp_path / "my site (2024)"
    reference = {
        "path": ["north bog.gpkg", "south bog.gpkg"],
        "label": "cover",
        "id": "code",
        "group": "owner",
        "join": {"path": "owner list.csv", "key": "code"},
        "review": "checked plots.gpkg",
    }
    recipe = write_monitored_site(site, monitor=False, reference=reference, sources={"img": "tiles/*.tif"})
    plots = gpd.read_file(site / "plots.gpkg")
    plots["code"] = [f"secret-{index}" for index in plots.index]
    left, bottom, right, top = plots.geometry[0].bounds
    plots.loc[0, "geometry"] = shapely.Polygon([(left, bottom), (right, top), (right, bottom), (left, top)])
    plots.loc[2, "geometry"] = plots.geometry.translate(10, 10)[plots["cover"] != plots["cover"][2]].iloc[-1]
    plots[::2].to_file(site / "north bog.gpkg")
    plots[1::2].to_file(site / "south bog.gpkg")
    plots[["code"]].assign(owner=[f"landlord {index}" for index in plots.index])[:-1].to_csv(site / "owner list.csv")
    review = plots[1:2].rename(columns={"code": "id", "cover": "label"}).assign(verdict="drop")
    review[["id", "label", "verdict", "geometry"]].to_file(site / "checked plots.gpkg")
    (site / "tiles").mkdir()
    with rasterio.open((site / "image.tif").rename(site / "tiles/orchid meadow (east)_10m.tif")) as image:
        coarse_values = image.read()[:, ::2, ::2]
    write_raster(
        site / "tiles/orchid meadow (east)_20m.tif", coarse_values, GRID.zoom_out(2), ["red", "nir"], nodata=np.nan
    )
    secrets = [
        "secret-",
        "bog.gpkg",
        "owner list",
        "checked plots",
        "orchid meadow (east)_10m",
        "(east)_20m",
        "my site",
    ]
    notes = assert_run_hides(recipe, secrets)
    assert find_secrets(str(site / "out"), [b"landlord"]) == set()
    assert "img: left out 1 file with a finer copy ([private])." in notes
    assert "Repaired 1 invalid shape in [private]: [private]." in notes
    assert "The review [private] relabelled 0, dropped 1 and kept 0 of the plots." in notes


@pytest.mark.integration
def test_an_ingested_items_id_does_not_reveal_its_file_name(tmp_path):
    recipe = write_monitored_site(tmp_path, monitor=False, sources={"img": {"catalog": "uploads/catalog.json"}})
    image = (tmp_path / "image.tif").rename(tmp_path / "orchid meadow 2024-06-01.tif")
    result = CliRunner().invoke(
        main, ["ingest", str(image), "--catalog", str(tmp_path / "uploads"), "--collection", "a"]
    )
    assert result.exit_code == 0, result.output
    assert_run_hides(recipe, ["orchid"])


@pytest.mark.integration
def test_a_skipped_items_error_names_no_path(tmp_path):
    scenes = tmp_path / "orchid survey/all scenes"
    scenes.mkdir(parents=True)
    write_sentinel_scene(scenes, "2024-06-01", grid=GRID)
    write_sentinel_scene(scenes, "2024-06-11", grid=GRID, name="damaged")
    (damaged_path,) = (path for path in scenes.rglob("*red*.tif") if "damaged" in str(path))
    damaged_path.write_bytes(b"not a raster")
    sources = {"img": "image.tif", "s2": {"catalog": str(write_catalog(scenes)), "skip_unreadable": True}}
    sources["s2"]["bands"] = ["red", "nir"]
    recipe = write_monitored_site(tmp_path, monitor=False, sources=sources, scenarios={"both": ["img", "s2"]})
    notes = assert_run_hides(recipe, ["orchid survey", "all scenes", str(damaged_path)])
    assert "'s2': left out 1 scene that cannot be read: damaged." in notes
