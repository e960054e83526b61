"""Reference data from several files, a joined table, an archive or a label raster."""

import gzip
import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
from affine import Affine
from rasterio.features import rasterize
from shapely import box

from quadrat.core.errors import LimitError, RecipeError, ReferenceDataError
from quadrat.recipe.reference import ReferenceSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sampling.reference import read_area, read_features, read_reference
from quadrat.storage.store import open_store
from tests.sampling.plots import GRID, convert_to_grid_crs, get_exclusion_reasons, make_reference_settings


def write_plots(file, columns=(0, 5), crs=32633, **attributes):
    file.parent.mkdir(exist_ok=True)
    shapes = convert_to_grid_crs(box(column, 0, column + 2, 2) for column in columns)
    # GeoPandas writes a directory of shapefiles for a suffix that it does not know.
    driver = {".kml": "KML", ".gdb": "OpenFileGDB", ".sqlite": "SQLite", ".tab": "MapInfo File"}.get(file.suffix)
    gpd.GeoDataFrame(attributes, geometry=shapes).to_crs(crs).to_file(file, driver)
    return file


def write_labels(file, values, column_offset=0, driver="GTiff", nodata=None):
    transform = GRID.transform * Affine.translation(column_offset, 0)
    height, width = values.shape
    with rasterio.open(file, "w", driver, width, height, 1, str(GRID.crs), transform, values.dtype, nodata) as dataset:
        dataset.write(values, 1)
    return file


def read_rows(path, **settings):
    return read_reference(make_reference_settings(path, **settings)).features[["id", "label"]].to_numpy().tolist()


def test_files_are_concatenated_across_formats_crs_and_column_case(tmp_path):
    north = write_plots(tmp_path / "north.shp", CLASS=[311, 23])
    south = write_plots(tmp_path / "south.geojson", [10], 4326, Class=["reed"])
    expected = [["north:0", "311"], ["north:1", "23"], ["south:0", "reed"]]
    assert read_rows([north, south]) == read_rows(tmp_path / "*") == expected
    read_features(make_reference_settings([north, south])).to_parquet(tmp_path / ".mixed_types.parquet")
    north.with_suffix(".prj").unlink()
    bounds = read_reference(make_reference_settings([north, south], crs=32633)).features.bounds
    np.testing.assert_allclose(bounds["minx"] - GRID.transform.c, [0, 50, 100], atol=0.01)


def test_file_names_are_classes_and_ids_survive_a_new_file(tmp_path):
    write_plots(tmp_path / "water.shp")
    assert read_rows(tmp_path / "*.shp", label="file_name") == [["water:0", "water"], ["water:1", "water"]]
    write_plots(tmp_path / "forest.shp", [10])
    expected = [["forest:0", "forest"], ["water:0", "water"], ["water:1", "water"]]
    assert read_rows(tmp_path / "*.shp", label="File name") == expected
    archive = shutil.make_archive(tmp_path / "all/plots", "zip", tmp_path)
    assert read_rows(archive, label="file_name", layer="*") == expected
    with pytest.raises(ReferenceDataError, match=r'several layers \(forest, water\).*"\*"'):
        read_rows(archive, label="file_name")


def test_equal_file_names_are_qualified_by_directory(tmp_path):
    write_plots(tmp_path / "reed/plots.gpkg", [0])
    write_plots(tmp_path / "sedge/plots.gpkg", [5])
    assert [label for _, label in read_rows(tmp_path / "*/*.gpkg", label="file_name")] == ["reed/plots", "sedge/plots"]


def test_file_without_the_label_column_is_refused(tmp_path):
    write_plots(tmp_path / "a.gpkg", **{"class": ["x", "y"]})
    write_plots(tmp_path / "b.gpkg", kind=["x", "y"])
    with pytest.raises(ReferenceDataError, match=r"b\.gpkg has no column 'class'"):
        read_rows(tmp_path / "*.gpkg")
    with pytest.raises(ReferenceDataError, match="No file matches"):
        read_rows(tmp_path / "*.shp")
    with pytest.raises(RecipeError, match="path"):
        make_reference_settings([])


def test_review_applies_to_plots_of_several_files(tmp_path):
    write_plots(tmp_path / "water.shp")
    write_plots(tmp_path / "forest.shp", [10, 15])
    features = read_reference(make_reference_settings(tmp_path / "*.shp", label="file_name")).features
    features.assign(verdict=["", "drop", "forest", ""]).to_file(tmp_path / "review.gpkg")
    rows = read_rows(tmp_path / "*.shp", label="file_name", review=tmp_path / "review.gpkg")
    assert rows == [["forest:0", "forest"], ["water:0", "forest"], ["water:1", "water"]]


@pytest.mark.integration
def test_glob_and_join_on_s3(tmp_path, bucket):
    write_plots(tmp_path / "a.shp", tree=[1, 2])
    write_plots(tmp_path / "b.shp", [10], tree=[3])
    (tmp_path / "trees.csv").write_text("tree,class\n3,oak\n2,ash\n1,elm\n")
    for file in tmp_path.iterdir():
        open_store(bucket).upload(file.name, file)
    assert read_rows(f"{bucket}/*.shp", join=f"{bucket}/trees.csv") == [["a:0", "elm"], ["a:1", "ash"], ["b:0", "oak"]]


def test_neon_join_equals_the_prepared_file(data):
    settings = {"label": "taxonID", "group": "indvdID"}
    directory = data / "neon_mlbs"
    joined = read_reference(
        make_reference_settings(directory / "ITC/train_MLBS.shp", join=directory / "train_data.csv", **settings)
    )
    expected = read_reference(make_reference_settings(directory / "crowns.gpkg", **settings))
    assert (len(joined.features), len(joined.excluded_plots)) == (703, 29)
    assert joined.features[["label", "group"]].equals(expected.features[["label", "group"]])
    with pytest.raises(ReferenceDataError, match=r"'height'.* holds a quantity"):
        read_reference(make_reference_settings(directory / "crowns.gpkg", label="height"))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "dbf", "gpkg", "ods"])
def test_join_tolerates_key_spelling_and_repeated_rows(tmp_path, suffix):
    plots = write_plots(tmp_path / "plots.gpkg", range(0, 25, 5), Tree=["007", "a1", "a1", None, "lost"])
    table = pd.DataFrame({"tag": ["7", "A1 ", "A1 ", "", "9"], "class": ["oak", "NA", "ash", "elm", "fir"]})
    table["visit"] = ["1", "1", "2", "1", "1"]
    file = tmp_path / f"trees.{suffix}"
    if suffix in ("csv", "xlsx", "parquet"):
        getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(file, index=False)
    else:
        pyogrio.write_dataframe(table, file)
    settings = make_reference_settings(plots, join={"path": file, "key": "tree", "table_key": "tag"})
    reference = read_reference(settings)
    assert reference.features["label"].tolist() == ["oak", "ash", "ash"]
    assert get_exclusion_reasons(reference) == {"4": "has no label", "5": "has no label"}
    assert reference.notes == ("The join on 'Tree' found no row for 2 plots, and no plot for 2 rows.",)
    assert read_features(settings)["visit"].tolist() == ["1", "", "", "", ""]


def test_radius_is_read_from_the_joined_table(tmp_path):
    gpd.GeoDataFrame({"tree": [1]}, geometry=convert_to_grid_crs([box(0, 0, 1, 1).centroid])).to_file(
        tmp_path / "stems.gpkg"
    )
    settings = make_reference_settings(tmp_path / "stems.gpkg", join=tmp_path / "trees.csv", radius="crown")
    (tmp_path / "trees.csv").write_text("tree;class;crown;height\n1;oak;1,250;20,5\n")
    assert read_reference(settings).features.area[0] == pytest.approx(np.pi * 1.25**2, rel=0.01)
    (tmp_path / "trees.csv").write_text("tree,class,crown\n2,ash,1\n1,oak,wide\n")
    with pytest.raises(ReferenceDataError, match=r"trees\.csv, line 3, column 'crown'"):
        read_reference(settings)


def test_join_distinguishes_keys_that_differ_only_in_spelling(tmp_path):
    plots = write_plots(tmp_path / "plots.gpkg", [0, 5, 10], tree=["a", "A", "01"], **{"class": ["old"] * 3})
    (tmp_path / "trees.csv").write_text("tree,class\nA,ash\n1,elm\n001,fir\n")
    assert read_rows(plots, join={"path": tmp_path / "trees.csv", "key": "tree"}) == [["2", "ash"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tree,class\n1,oak\n2,ash\n1,elm\n", "lines 2, 4, give the key '1' different values of 'class': oak, elm"),
        ("tree,class\nT1,oak\n", r"No value of 'tree' .*\(1, 2\) occurs .*\(T1\)"),
        ("tag,class\n1,oak\n", "share no column. Set `join.key`"),
        ("tree,site,class\n1,a,oak\n", "share the columns tree, site"),
    ],
)
def test_ambiguous_join_is_refused(tmp_path, content, message):
    (tmp_path / "trees.csv").write_text(content)
    attributes = {"tree": [1, 2]} | ({"site": ["a", "a"]} if "site" in content else {})
    with pytest.raises(ReferenceDataError, match=message):
        read_rows(write_plots(tmp_path / "plots.gpkg", **attributes), join=tmp_path / "trees.csv")


@pytest.mark.parametrize(
    ("suffix", "archive_format"),
    [("gdb", "zip"), ("tab", "gztar"), ("gml", "tar"), ("fgb", "zip"), ("sqlite", "xztar"), ("mif", "zip")],
)
def test_vector_formats_alone_and_in_archives(tmp_path, suffix, archive_format):
    file = write_plots(tmp_path / f"data/plots.{suffix}", kind=["reed", "sedge"])
    (tmp_path / "data/README.txt").write_text("Surveyed in June")
    for path in (file, shutil.make_archive(tmp_path / "plots", archive_format, tmp_path, "data")):
        features = (
            read_reference(make_reference_settings(path, label="kind")).features.sort_values("label").to_crs(32633)
        )
        assert features["label"].tolist() == ["reed", "sedge"]
        np.testing.assert_allclose(features.bounds["minx"] - GRID.transform.c, [0, 50], atol=0.02)


def test_compressed_table_and_extraction_limit(tmp_path, monkeypatch):
    content = "lon,lat,class\n15,52,reed\n"
    (tmp_path / "plots.csv.gz").write_bytes(gzip.compress(content.encode()))
    with zipfile.ZipFile(tmp_path / "plots.zip", "w") as archive:
        archive.writestr("../plots.csv", content)
        archive.writestr("README.txt", "Surveyed in June")
    assert read_rows(tmp_path / "plots.csv.gz") == read_rows(tmp_path / "plots.zip") == [["1", "reed"]]
    monkeypatch.setattr("quadrat.sampling.reference.archives.MAX_EXTRACTED_BYTES", 10)
    with pytest.raises(LimitError, match="limit of 10 bytes"):
        read_rows(tmp_path / "plots.zip")


@pytest.mark.parametrize(
    "suffix", ["shp", "shx", "dbf", "gpkg", "fgb", "geojson", "geojsonl", "gml", "kml", "mif", "mid", "map", "dat"]
)
def test_truncated_file_is_refused(tmp_path, suffix):
    main_suffix = {"shx": "shp", "dbf": "shp", "mid": "mif", "map": "tab", "dat": "tab"}.get(suffix, suffix)
    file = write_plots(tmp_path / f"data/plots.{main_suffix}", range(0, 600, 3), kind=["reed", "sedge"] * 100)
    part = file.with_suffix(f".{suffix}")
    part.write_bytes(part.read_bytes()[: part.stat().st_size * 4 // 5])
    for path in (file, shutil.make_archive(tmp_path / "plots", "zip", tmp_path / "data")):
        with pytest.raises(ReferenceDataError, match=r"truncated|damaged"):
            read_rows(path, label="kind")


LABELS = np.uint8([[1, 1, 0, 2, 2, 2], [0, 0, 1, 2, 0, 2], [3, 0, 0, 2, 2, 2], [0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0]])


def rasterize_reference(reference, shape=LABELS.shape):
    shapes = zip(reference.features.geometry, reference.features["label"].astype(int), strict=True)
    return rasterize(shapes, shape, transform=GRID.transform)


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 0), ("int16", -9999), ("float32", np.nan)])
def test_label_raster_regions_are_plots(tmp_path, dtype, nodata):
    values = np.where(LABELS == 0, nodata, LABELS.astype(float)).astype(dtype)
    file = write_labels(tmp_path / "labels.tif", values, nodata=nodata)
    reference = read_reference(validate_settings(ReferenceSettings, {"path": file}))
    assert sorted(reference.features["label"]) == ["1", "1", "2", "3"]
    assert np.array_equal(rasterize_reference(reference), LABELS)
    assert not reference.notes


def test_label_raster_regions_continue_across_tiles(tmp_path):
    write_labels(tmp_path / "west.tif", LABELS[:, :2], nodata=0)
    write_labels(tmp_path / "east.tif", LABELS[:, 2:], 2, nodata=0)
    reference = read_reference(validate_settings(ReferenceSettings, {"path": tmp_path / "*.tif"}))
    assert sorted(reference.features["label"]) == ["1", "1", "2", "3"]
    assert np.array_equal(rasterize_reference(reference), LABELS)


def test_large_regions_are_split_into_blocks(tmp_path):
    values = np.tile(np.repeat(np.uint8([0, 1, 2]), [15, 15, 30]), (60, 1))
    values[:5, :5] = 3
    reference = read_reference(
        make_reference_settings(write_labels(tmp_path / "map.tif", values, nodata=0), label="value")
    )
    assert reference.features["label"].value_counts().to_dict() == {"1": 4, "2": 8, "3": 1}
    assert np.array_equal(rasterize_reference(reference, values.shape), values)
    assert reference.notes == ("The label raster has 2 large regions, validated as 12 spatial blocks.",)
    assert (
        len(
            read_reference(
                make_reference_settings(tmp_path / "map.tif", label="value", classes={2: "drop"})
            ).excluded_plots
        )
        == 1
    )


def test_label_raster_without_nodata_needs_zero_declared(tmp_path):
    file = write_labels(tmp_path / "labels.dat", LABELS, driver="ENVI")
    with pytest.raises(ReferenceDataError, match=r"classes: \{0: drop\}"):
        read_rows(file, label="value")
    assert read_reference(make_reference_settings(file, label="value", classes={0: "drop"})).classes == ("1", "2", "3")
    (tmp_path / "legend.csv").write_text("value,class\n1,reed\n2,sedge\n3,water\n")
    assert read_reference(make_reference_settings(file, join=tmp_path / "legend.csv")).classes == (
        "reed",
        "sedge",
        "water",
    )


def test_unsuitable_rasters_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ReferenceDataError, match="raster of a quantity"):
        read_rows(write_labels(tmp_path / "heights.tif", LABELS / 2))
    with pytest.raises(ReferenceDataError, match="holds no features"):
        read_rows(write_labels(tmp_path / "empty.tif", LABELS * 0, nodata=0))
    file = write_labels(tmp_path / "labels.tif", LABELS, nodata=0)
    with pytest.raises(ReferenceDataError, match="is a raster"):
        read_area(str(file))
    monkeypatch.setattr("quadrat.sampling.reference.label_raster.MAX_LABEL_RASTER_RUNS", 5)
    with pytest.raises(LimitError, match="changes value 9 times"):
        read_rows(file)
