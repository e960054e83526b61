import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from shapely import box

from quadrat.core.errors import LimitError, ReferenceDataError
from quadrat.sampling.reference import read_area, read_reference
from quadrat.storage.store import open_store
from tests.sampling.plots import convert_to_grid_crs, get_exclusion_reasons, make_reference_settings

LABELS = ["Łąka", "reed", "Łąka"]
PLOTS = gpd.GeoDataFrame({"Class": LABELS}, geometry=convert_to_grid_crs([box(x, 0, x + 2, 2) for x in (0, 5, 10)]))


def assert_same_plots(reference):
    assert reference.features["label"].tolist() == LABELS
    assert reference.features.to_crs(PLOTS.crs).hausdorff_distance(PLOTS).max() < 0.01


def assert_rejected(message, path, **settings):
    with pytest.raises(ReferenceDataError, match=message) as error:
        read_reference(make_reference_settings(path, **settings))
    return str(error.value)


@pytest.fixture
def shapefile(tmp_path):
    (tmp_path / "parts").mkdir()
    PLOTS.to_file(tmp_path / "parts/plots.shp")
    return tmp_path / "parts/plots.shp"


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "kml", "parquet", "csv"])
def test_every_format_gives_the_same_plots(tmp_path, suffix):
    file = tmp_path / f"plots.{suffix}"
    writers = {"parquet": PLOTS.to_parquet, "csv": partial(PLOTS.to_csv, index=False)}
    writers["kml"] = partial(PLOTS.to_file, driver="KML")
    writers.get(suffix, PLOTS.to_file)(file)
    assert_same_plots(read_reference(make_reference_settings(file, crs=32633 if suffix == "csv" else None)))


def test_zip_with_subdirectory_and_resource_forks_is_read(tmp_path, shapefile):
    file = shutil.make_archive(tmp_path / "plots", "zip", tmp_path, "parts")
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("__MACOSX/parts/._plots.shp", "resource fork")
    assert_same_plots(read_reference(make_reference_settings(file)))


def test_missing_sidecars_need_settings_or_raise(shapefile):
    PLOTS.to_file(shapefile, encoding="cp1250")
    shapefile.with_suffix(".cpg").unlink()
    shapefile.with_suffix(".prj").unlink()
    assert_rejected(r"plots\.shp has no CRS", shapefile)
    assert_same_plots(read_reference(make_reference_settings(shapefile, crs="EPSG:32633", encoding="cp1250")))
    shapefile.with_suffix(".dbf").unlink()
    assert_rejected(r"lacks its \.dbf", shapefile)


def test_all_folders_of_a_kml_file_are_read(tmp_path):
    placemark = "<Placemark><name>{}</name><Point><coordinates>15,52.{},0</coordinates></Point></Placemark>"
    folders = "".join(
        f"<Folder><name>{name}</name>{placemark.format(n, n)}</Folder>" for n, name in enumerate(LABELS[:2])
    )
    file = tmp_path / "plots.kml"
    file.write_text(f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>', "utf-8")
    features = read_reference(make_reference_settings(file, label="folder", id="name")).features
    assert features[["id", "label"]].to_numpy().tolist() == [["0", "Łąka"], ["1", "reed"]]


def test_layer_is_selected_by_label_column(tmp_path):
    file = tmp_path / "site.gpkg"
    gpd.GeoDataFrame({"name": ["park"]}, geometry=convert_to_grid_crs([box(0, 0, 30, 30)])).to_file(
        file, layer="border"
    )
    PLOTS.to_file(file, layer="plots")
    assert_same_plots(read_reference(make_reference_settings(file)))
    assert_rejected("no column 'clas'. Did you mean 'Class'", file, label="clas")
    PLOTS[:1].to_file(file, layer="old")
    assert_rejected(r"several layers \(plots, old\)", file)
    assert_rejected("no layer 'plot'. Did you mean 'plots'", file, layer="plot")
    assert_same_plots(read_reference(make_reference_settings(file, layer="Plots")))
    assert read_area(f"{file}|layername=border").area == 300**2
    with pytest.raises(ReferenceDataError, match="layername"):
        read_area(str(file))


def test_error_names_the_unreadable_file(tmp_path):
    assert_rejected("There is no file", tmp_path / "absent.gpkg")
    for suffix in ("gpkg", "zip", "parquet", "geojson", "kml", "xlsx"):
        (tmp_path / f"bad.{suffix}").write_bytes(b"PK\x00\xff not what it says")
        assert_rejected(f"bad.{suffix}", tmp_path / f"bad.{suffix}")
    PLOTS[:0].to_file(tmp_path / "empty.gpkg")
    assert_rejected("holds no features", tmp_path / "empty.gpkg")
    (tmp_path / "metres.geojson").write_text(PLOTS.set_crs(None, allow_override=True).to_json())
    assert_rejected("read as degrees.*`crs`", tmp_path / "metres.geojson")
    assert_same_plots(read_reference(make_reference_settings(tmp_path / "metres.geojson", crs=32633)))


def test_feature_count_is_limited(shapefile, monkeypatch):
    monkeypatch.setattr("quadrat.sampling.reference.layers.MAX_REFERENCE_FEATURES", 2)
    with pytest.raises(LimitError, match="3 features"):
        read_reference(make_reference_settings(shapefile))


def test_http_files_are_read_and_signatures_redacted(shapefile):
    (shapefile.parent / "bad.csv").write_text("lon,lat,class\n15,north,a\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=shapefile.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{}}?sig=SECRET".format
        assert_same_plots(read_reference(make_reference_settings(url("plots.shp"))))
        assert "SECRET" not in assert_rejected("no file http.*absent.gpkg", url("absent.gpkg"))
        assert "SECRET" not in assert_rejected(r"http.*bad\.csv, line 2, column 'lat'", url("bad.csv"))
        server.shutdown()


@pytest.mark.integration
def test_shapefile_is_read_from_s3(shapefile, bucket):
    for part in shapefile.parent.glob("plots.[sdpc][hbrp][pxfjg]"):
        open_store(bucket).upload(part.name, part)
    assert_same_plots(read_reference(make_reference_settings(f"{bucket}/plots.shp")))
    assert_rejected("There is no file s3://", f"{bucket}/absent.gpkg")


@pytest.mark.parametrize(
    "text",
    [
        "plot,class,x,y,r\nA,311,500105.5,5799905,3.5\nB,23,500205,5799805,5\n",
        "Survey\n\nPlot;CLASS;Easting (m);Northing (m);R\n"
        "A; 311 ;500105,5;5799905;3,5 m\n;;;;\nB;23;500205;5799805;5\n",
        "plot,class,X,Y,r\n,,[m],[m],m\nA,311.0,500105.5,5799905,3.5\nB,23,500205,5799805,5\nTotal,,1000310.5,9,8.5\n",
        "plot,class,lat,lon,y,x,r\nA,311,52,15,5799905,500105.5,3.5\nB,2\x003,52,15,5799805,500205,5\n",
        None,
    ],
)
def test_point_table_variants_give_the_same_plots(tmp_path, text):
    file = tmp_path / ("plots.csv" if text else "plots.xlsx")
    if text:
        file.write_text(text)
    else:
        columns = {"plot": ["A", "B"], "class": [311.0, 23], "x": [500105.5, 500205], "y": [5799905, 5799805]}
        pd.DataFrame(columns | {"r": [3.5, 5]}).to_excel(file, index=False, startrow=2)
    reference = read_reference(make_reference_settings(file, radius="r", crs=32633))
    assert reference.features[["id", "label"]].to_numpy().tolist() == [["A", "311"], ["B", "23"]]
    expected = [[500102, 5799901.5, 500109, 5799908.5], [500200, 5799800, 500210, 5799810]]
    np.testing.assert_allclose(reference.features.bounds, expected, rtol=0, atol=1e-6)
    assert not reference.excluded_plots


def test_ambiguous_coordinates_are_rejected(tmp_path):
    file = tmp_path / "plots.csv"
    file.write_text("x,y,class\n15.1,52.1,a\n")
    assert_rejected("has no CRS", file)
    file.write_text("lon,lat,class\n-33.9,151.2,a\n")
    assert_rejected("longitude and latitude swapped", file)
    assert read_reference(make_reference_settings(file, x="lat", y="lon")).features.geometry[0] == shapely.Point(
        151.2, -33.9
    )
    file.write_text("wschod,polnoc,class\n15.1,52.1,a\n")
    assert_rejected("Set `x` and `y` to two of: wschod, polnoc", file)
    file.write_text("lon,lat,class,r\n15,52,a,2\n,,a,2\n0,0,a,2\n15,52,NA,2\n15,52,a,\n")
    reasons = get_exclusion_reasons(read_reference(make_reference_settings(file, radius="r")))
    assert reasons == {"2": "has no position", "3": "has no position", "4": "has no label", "5": "has no radius"}


def test_corine_is_read_as_delivered(data):
    read = partial(make_reference_settings, data / "lanjaron_corine/clc.gpkg", label="code_18")
    assert len(read_reference(read()).classes) == 20
    level_1 = read_reference(read(legend="CORINE level 1"))
    assert level_1.features["label"].value_counts()[list(level_1.classes)].tolist() == [4, 49, 82, 1]
    assert read_reference(read(classes="corine")).colors["312 Coniferous forest"] == "#00a600"


@pytest.mark.parametrize("word", ["average", "Mean", "sum", "total"])
def test_row_with_coordinates_is_not_a_total(tmp_path, word):
    file, start = tmp_path / "plots.csv", "class,lon,lat\ngood,15.1,45.1\npoor,15.2,45.1\n"
    file.write_text(f"{start}{word},15.3,45.1\n{word},15.4,45.1\nTotal,,\n")
    reference = read_reference(make_reference_settings(file))
    assert reference.features["label"].tolist() == ["good", "poor", word, word]
    assert not reference.excluded_plots
    file.write_text(f"{start}Mean,15.15,45.1\n")
    assert_rejected("line 4, is called 'Mean'", file)
