import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from shapely import box

from quadrat.core.errors import LimitError, RecipeError, ReferenceDataError
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.reference import read_reference
from quadrat.sampling.reference.corine import CLASSES
from tests.sampling.plots import (
    convert_to_grid_crs,
    get_exclusion_reasons,
    make_reference,
    make_reference_settings,
    save_plots,
)


def make_squares(count):
    return [box(3 * n, 0, 3 * n + 2, 2) for n in range(count)]


def make_labelled_reference(directory, labels, **settings):
    return make_reference(directory, make_squares(len(labels)), labels, **settings)


def test_labels_are_normalized_text(tmp_path):
    reference = make_labelled_reference(tmp_path, [311.0, 23.0, np.nan, 1.5])
    assert reference.classes == ("1.5", "23", "311")
    assert reference.excluded_plots == [("3", "", "has no label")]
    reference = make_labelled_reference(
        tmp_path, ["Reed  bed ", "reed bed", "Reed bed", "011", " ", "Cafe\u0301", "Café"]
    )
    assert reference.classes == ("011", "Café", "Reed bed")
    assert "'reed bed' is taken as 'Reed bed'" in reference.notes[0]
    assert make_labelled_reference(
        tmp_path, ["Aa", "AA", "NA"], classes={"Aa": "Aa", "AA": "AA", "NA": "NA"}
    ).classes == (
        "AA",
        "Aa",
        "NA",
    )


def test_classes_merge_rename_drop_and_colour(tmp_path):
    classes = {
        "Forest": {"labels": [311, 312.0], "color": "#00AA00"},
        "Open": [321, "SAND"],
        411: "Marsh",
        "Marsh": "#0000ff",
        512: "#00ccf2",
        999: "Drop",
        7: "Absent",
    }
    reference = make_labelled_reference(
        tmp_path, ["311", "312", "321", "sand", "411", "512", "999", "other"], classes=classes
    )
    assert reference.features["label"].tolist() == ["Forest", "Forest", "Open", "Open", "Marsh", "512", "other"]
    assert reference.colors == {"512": "#00ccf2", "Forest": "#00aa00", "Marsh": "#0000ff"}
    assert reference.excluded_plots == [("7", "999", "is of a dropped class")]
    assert "`classes` names 7," in reference.notes[0]
    settings = make_reference_settings("plots.gpkg", classes=classes, radius="3 m", legend="corine")
    assert ReferenceSettings.model_validate_json(settings.model_dump_json()) == settings


def test_corine_levels_combine_with_classes(tmp_path):
    codes = ["3.1.1", "312", "324", "512", "999", "111"]
    reference = make_labelled_reference(
        tmp_path, codes, legend="corine_2", classes={51: "drop", 324: "Scrub", 11: "#123456"}
    )
    assert reference.features["label"].tolist() == ["31 Forests", "31 Forests", "Scrub", "11 Urban fabric"]
    assert reference.colors == {"11 Urban fabric": "#123456", "31 Forests": "#80ff00"}
    assert np.bincount([len(code) for code in CLASSES]).tolist() == [0, 5, 15, 44]
    with pytest.raises(ReferenceDataError, match=r"'314' in column 'class'.*not a CORINE code"):
        make_labelled_reference(tmp_path, ["314"], classes="corine")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"classes": {"a": None}}, RecipeError, "colour in quotes"),
        ({"classes": {"a": "#12"}}, RecipeError, "not a colour"),
        ({"classes": {"x": ["a"], "y": ["a"]}}, RecipeError, "under both"),
        ({"classes": {"c": "drop"}}, ReferenceDataError, "names c, which no plot"),
        ({"classes": {"a": "drop", "b": "drop"}}, ReferenceDataError, r"dropped class \(3 plots\)"),
        ({"label": None}, ReferenceDataError, "Set `label`.*Choose from: class"),
        ({"id": "class"}, ReferenceDataError, "repeats a.*`group`"),
        ({"buffer": -5}, RecipeError, "write 5"),
        ({"buffer": 50}, ReferenceDataError, "vanishes under the buffer of 50 m"),
        ({"radius": 0}, RecipeError, "more than 0"),
        ({"radius": 3}, ReferenceDataError, "only polygons"),
        ({"x": "east"}, RecipeError, "both x and y"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, settings, error, message):
    with pytest.raises(error, match=message):
        make_labelled_reference(tmp_path, "aab", **settings)


def test_class_count_is_limited(tmp_path):
    with pytest.raises(LimitError, match="300 classes"):
        make_labelled_reference(tmp_path, range(300))


def test_ids_and_groups_are_read_from_columns(tmp_path):
    file = save_plots(tmp_path / "plots.gpkg", make_squares(4), "aabb", Plot_ID=[7, 8, 9, 10], tree=[9, 9, None, None])
    features = read_reference(make_reference_settings(file, group="Tree")).features
    assert features["id"].tolist() == ["7", "8", "9", "10"]
    assert features["group"].factorize()[0].tolist() == [0, 0, 1, 2]
    assert read_reference(make_reference_settings(file, id="fid")).features["id"].tolist() == ["1", "2", "3", "4"]


def test_invalid_geometries_are_repaired_or_excluded(tmp_path):
    bow_tie, flat = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]), shapely.Polygon([(0, 0), (1, 1), (2, 2)])
    doubled = shapely.MultiPolygon([box(0, 0, 2, 2), box(1, 0, 3, 2)])
    mixed = shapely.GeometryCollection([box(0, 0, 1, 1), shapely.Point(9, 9)])
    reference = make_reference(tmp_path, [bow_tie, flat, None, doubled, mixed], "aaaaa")
    assert reference.features.area.tolist() == [200, 600, 100]
    assert reference.features.geom_type[2] == "Polygon"
    assert get_exclusion_reasons(reference) == {"2": "has no area", "3": "has no position"}
    assert reference.notes[0].startswith("Repaired 2 invalid shapes")


@pytest.mark.parametrize("crs", [32633, 4326, 3857, 2263])
def test_buffer_and_radius_are_ground_distances(tmp_path, crs):
    utm, x, y = (32618, 585_000, 4_510_000) if crs == 2263 else (32633, 500_000, 5_800_000)
    shapes = [box(x, y, x + 100, y + 100), shapely.Point(x, y), box(x, y, x + 15, y + 15)]
    gpd.GeoDataFrame({"class": list("aaa")}, geometry=shapes, crs=utm).to_crs(crs).to_file(tmp_path / "plots.gpkg")
    reference = read_reference(make_reference_settings(tmp_path / "plots.gpkg", buffer=10, radius=5))
    measure = pyproj.Geod(ellps="WGS84").geometry_area_perimeter
    areas = [abs(measure(shape)[0]) for shape in reference.features.to_crs(4326).geometry]
    np.testing.assert_allclose(areas, [80**2, np.pi * 25], rtol=0.004)
    assert get_exclusion_reasons(reference) == {"3": "vanishes under the buffer of 10 m"}


def test_key_depends_on_content_and_not_on_path(tmp_path):
    key = make_labelled_reference(tmp_path, "ab").key
    assert read_reference(make_reference_settings(save_plots(tmp_path / "copy.gpkg", make_squares(2), "ab"))).key == key
    assert key not in (
        make_labelled_reference(tmp_path, "ba").key,
        make_labelled_reference(tmp_path, "ab", buffer=1).key,
    )


def save_review(file, *rows):
    review = gpd.GeoDataFrame(rows, columns=["id", "label", "verdict"])
    review.set_geometry(convert_to_grid_crs([make_squares(9)[int(row[0]) - 1] for row in rows])).to_crs(4326).to_file(
        file
    )
    return file


def test_review_files_are_applied_in_order(tmp_path):
    rows = ("1", "reed", " Keep"), ("2", "reed", "DROP"), ("3", "reed", "Oak"), ("4", "oak", None)
    first, second = save_review(tmp_path / "1.gpkg", *rows), save_review(tmp_path / "2.gpkg", ("3", "oak", "drop"))
    labels = ["reed", "reed", "reed", "oak"]
    reference = make_labelled_reference(tmp_path, labels, review=first)
    assert reference.features["label"].tolist() == ["reed", "oak", "oak"]
    assert reference.excluded_plots == [("2", "reed", "was dropped in the review")]
    assert "relabelled 1, dropped 1 and kept 1" in reference.notes[-1]
    assert make_labelled_reference(tmp_path, labels, review=[first, second]).features["id"].tolist() == ["1", "4"]
    assert make_labelled_reference(tmp_path, ["reed", "reed", "oak", "oak"], review=first).key == reference.key


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("9", "reed", "keep")], "plot '9', which the reference lacks"),
        ([("1", "oak", "drop")], "plot 1 as 'oak', but it is now 'reed'"),
        ([("1", "reed", "oaks")], "not keep, drop or a class. Did you mean 'oak'"),
        ([("1", "reed", "keep"), ("1", "reed", "drop")], "two different verdicts"),
    ],
)
def test_inconsistent_review_is_rejected(tmp_path, rows, message):
    with pytest.raises(ReferenceDataError, match=message):
        make_labelled_reference(tmp_path, ["reed", "oak"], review=save_review(tmp_path / "review.gpkg", *rows))


def test_review_of_renumbered_plots_is_rejected(tmp_path):
    review = save_review(tmp_path / "review.gpkg", ("2", "reed", "drop"))
    first, second, third = make_squares(3)
    overlapping, retouched = box(3.5, 0, 5.5, 2), box(3, 0, 5, 2.5)
    for shapes in ([second, third], [second, overlapping], [first, third.centroid]):
        with pytest.raises(ReferenceDataError, match="plot 2 elsewhere"):
            make_reference(tmp_path, shapes, ["reed"] * 2, review=review)
    reference = make_reference(tmp_path, [first, retouched], ["reed"] * 2, review=review, buffer=2)
    assert reference.features["id"].tolist() == ["1"]
