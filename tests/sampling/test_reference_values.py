"""Coordinates, geometries and labels as they are written in the cells of a reference."""

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely

from quadrat.core.errors import LimitError, ReferenceDataError
from quadrat.sampling.reference import read_features, read_reference
from tests.sampling.plots import get_exclusion_reasons, make_reference, make_reference_settings


@pytest.fixture
def read_columns(tmp_path):
    def read(columns, **settings):
        table = pd.DataFrame(columns)
        table.assign(**{} if "class" in table else {"class": "reed"}).to_csv(tmp_path / "plots.csv", index=False)
        return read_reference(make_reference_settings(tmp_path / "plots.csv", **settings))

    return read


@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [
        ("52°13'30\"N", "0°07'30.0\"W"),
        ("N 52° 13.5'", "W 000° 07,5'"),
        ("52 13 30 N", "-0 7 30"),
        ("52:13:30", "-0:07:30"),
        ("52º13\u203230\u2033 n", "0º7\u201930\u2019\u2019 w"),
        ("52d13m30s", "0d7m30sW"),
        ("52.225°", "\u22120.125°"),
        ("52.225N", "0.125 W"),
    ],
)
def test_sexagesimal_coordinates(read_columns, latitude, longitude):
    reference = read_columns({"lat": [latitude, "-1.5", ""], "lon": [longitude, "2", ""]})
    np.testing.assert_allclose(reference.features.get_coordinates(), [[-0.125, 52.225], [2, -1.5]], rtol=1e-12)
    assert get_exclusion_reasons(reference) == {"3": "has no position"}


def test_minutes_and_hemispheres_are_read_from_separate_columns(read_columns):
    columns = {"lat_deg": [33], "lat_min": [30], "lat_sec": [36], "NS": "S", "lon_deg": 70, "lon_min": 7.5, "EW": "W"}
    np.testing.assert_allclose(read_columns(columns).features.get_coordinates(), [[-70.125, -33.51]])
    columns = {"lat": [33.5], "lat_min": [33], "lon": [70.5], "lon_ref": "W"}
    np.testing.assert_allclose(read_columns(columns).features.get_coordinates(), [[-70.5, 33.5]])


@pytest.mark.parametrize(
    ("latitude", "message"),
    [("52°61'N", "below 60"), ("52.5°30'", "last part"), ("15°30'E", "swapped"), ("-52°N", "both negative and N")],
)
def test_invalid_angles_are_refused(read_columns, latitude, message):
    with pytest.raises(ReferenceDataError, match=f"line 2, column 'lat'.*{message}"):
        read_columns({"lat": [latitude], "lon": [15]})


def test_curves_and_postgis_geometries(read_columns):
    circle = "SRID=32633;CURVEPOLYGON (CIRCULARSTRING (500000 0,500010 0,500000 0))"
    square = shapely.to_wkb(shapely.set_srid(shapely.box(0, 0, 3, 3), 32633), hex=True, include_srid=True)
    features = read_columns({"shape": [circle, square, "NULL"]}).features
    assert features.crs == "EPSG:32633"
    assert features.area.tolist() == pytest.approx([25 * np.pi, 9], rel=1e-3)
    with pytest.raises(ReferenceDataError, match="line 3, column 'shape' is not WKT"):
        read_columns({"shape": [circle, "CURVEPOLYGON (CIRCULARSTRING (1"]})


def test_outline_is_preferred_to_its_centroid(read_columns, tmp_path):
    outline = shapely.box(15, 52, 15.01, 52.01)
    columns = {"lon": [15.005, 16], "lat": [52.005, 53], "WKT": [outline.wkt, ""]}
    reference = read_columns(columns)
    assert reference.features.geometry.tolist() == [outline, shapely.Point(16, 53)]
    assert reference.notes == ("The table has several geometries (lon and lat; WKT). Used: WKT.",)
    assert read_columns(columns, x="lon", y="lat").features.geom_type.tolist() == ["Point", "Point"]
    assert (
        read_columns({"geom": [outline.centroid.wkt], "outline": [outline.wkt]}, crs=4326).features.geometry[0]
        == outline
    )
    table = gpd.GeoDataFrame({"outline": gpd.GeoSeries([outline], crs=4326)}, geometry=[outline.centroid], crs=4326)
    table.to_parquet(tmp_path / "plots.parquet")
    assert read_features(str(tmp_path / "plots.parquet")).geometry.tolist() == [outline]


def test_spelling_variants_are_one_class(read_columns):
    labels = ["Oak", "Oak", "oak.", "\uff2f\uff41\uff4b"]
    assert read_columns({"class": labels, "lon": 15, "lat": 52}).classes == ("Oak",)


def test_missing_values_in_any_letter_case(read_columns):
    columns = {"class": ["reed", "null", "NULL", "None", "na", "N/a", "<Null>"], "lon": 15, "lat": 52}
    reference = read_columns(columns)
    assert (reference.classes, len(reference.excluded_plots)) == (("reed",), 6)
    assert "'None' is read as a missing value" in reference.notes[0]
    assert read_columns(columns, classes={"Bare": ["none"]}).classes == ("Bare", "reed")


@pytest.mark.parametrize(
    ("column", "values", "is_quantity"),
    [
        ("class", np.linspace(2, 30, 144).round(2), True),
        ("h", [f"{value:.1f} m" for value in np.linspace(2, 30, 12)], True),
        ("h", np.repeat(np.arange(40) / 2, 5), True),
        ("h", np.arange(144), True),
        ("height_m", np.repeat(np.arange(20), 5), True),
        ("unit", np.repeat(np.arange(60), 3), False),
        ("unit", np.arange(16), False),
        ("unit", np.repeat([1.1, 1.2, 2.1, 2.2, 3.1, 3.2], 3), False),
    ],
)
def test_quantities_are_not_classes(read_columns, column, values, is_quantity):
    columns = {column: values, "lon": 15, "lat": 52}
    if is_quantity:
        with pytest.raises(ReferenceDataError, match="holds a quantity"):
            read_columns(columns, label=column)
    settings = {"classes": {str(values[0]): "First"}} if is_quantity else {}
    assert len(read_columns(columns, label=column, **settings).classes) == len(set(values))


def test_workbook_sheet_is_selected_by_its_columns(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    sheets = {
        "Read me": [["Column", "Meaning"], ["class", "the community"], ["lon", "degrees"]],
        "Legend": [["class", "colour"], ["reed", "green"]],
        "Plots": [["Survey"], ["class", "lon", "lat"], ["reed", 15.5, 52], ["sedge", 15, 52.5]],
    }
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file := tmp_path / "plots.xlsx")
    assert read_reference(make_reference_settings(file)).classes == ("reed", "sedge")
    assert len(read_features(str(file))) == 2
    workbook.copy_worksheet(sheet)
    workbook.save(file)
    with pytest.raises(ReferenceDataError, match="its sheets are Plots, Plots Copy"):
        read_reference(make_reference_settings(file))
    sheet["XFD1048576"] = " "
    workbook.save(file)
    assert read_reference(make_reference_settings(file, layer="plots")).classes == ("reed", "sedge")
    monkeypatch.setattr("quadrat.storage.workbooks.MAX_TABLE_CELLS", 1000)
    with pytest.raises(LimitError, match=r"plots\.xlsx.*1,000 cells"):
        read_reference(make_reference_settings(file, layer="plots"))


@pytest.mark.parametrize(("shape_type", "settings"), [(shapely.Polygon, {}), (shapely.LineString, {"radius": 1})])
def test_self_intersections_are_limited(tmp_path, shape_type, settings):
    random_shape = shape_type(np.random.default_rng(0).uniform(0, 20, (4000, 2)))
    with pytest.raises(LimitError, match="Feature 1 intersects itself"):
        make_reference(tmp_path, [random_shape], ["reed"], **settings)
    # A lemniscate has enough vertices to be checked, and one crossing.
    angles = np.linspace(0.1, 2 * np.pi, 400)
    lemniscate = shape_type(np.column_stack([10 * np.sin(angles), 5 * np.sin(2 * angles)]))
    assert make_reference(tmp_path, [lemniscate], ["reed"], **settings).features.is_valid.all()
