import csv
import io

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from shapely import box

from quadrat.core.errors import LimitError, RecipeError
from quadrat.sampling.export import write_polygon_statistics
from quadrat.storage.spreadsheet import write_csv
from testkit.rasters import make_layer
from tests.sampling.plots import GRID, make_reference_settings, save_plots

COLUMNS = make_layer(np.indices(tuple(GRID.shape))[1], "at", ["col"])


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "parquet"])
def test_features_are_written_in_order_with_their_attributes(tmp_path, workspace, suffix):
    shapes = [box(20, 0, 24, 4), box(90, 0, 99, 9), box(0, 0, 1, 1), box(0, 0, 6, 6)]
    plots = save_plots(tmp_path / "plots.shp", shapes, ["Łąka", None, "b", "c"], fid=[9, 9, 3, 1])
    file = tmp_path / f"new/table.{suffix}"
    write_polygon_statistics(
        make_reference_settings(plots, label=None, buffer=10), [COLUMNS], {}, ["mean", "count"], file, workspace
    )
    table = {"csv": pd.read_csv, "gpkg": gpd.read_file, "parquet": gpd.read_parquet}[suffix](file)
    assert table.columns[:4].tolist() == ["class", "fid", "at.col.mean", "at.col.count"]
    assert table["class"][0] == "Łąka"
    np.testing.assert_array_equal(table.iloc[:, 1:4], [[9, 21.5, 4], [9, np.nan, 0], [3, np.nan, 0], [1, 2.5, 16]])
    assert suffix == "csv" or table.area.tolist() == [1600, 8100, 100, 3600]


def test_invalid_target_is_rejected_before_reading(tmp_path, workspace):
    plots = save_plots(tmp_path / "plots.gpkg", [box(0, 0, 2, 2)], "a")
    wide = make_layer(np.zeros((2000, 2, 2)))
    for name, error, message in (
        ("table.xls", RecipeError, r"\.csv, \.gpkg or \.parquet"),
        ("table.gpkg", LimitError, "2,001 columns"),
    ):
        with pytest.raises(error, match=message):
            write_polygon_statistics(make_reference_settings(plots), [wide], {}, ["mean"], tmp_path / name, workspace)
    assert not workspace.store.list_names()


def test_csv_escapes_formulas():
    texts = ["=1+1", " @SUM(A1)", "-2+3", "a;=1", "-3.5", "a-b"]
    content = write_csv(pd.DataFrame({"+name": pd.Categorical(texts), "value": -1.5}))
    rows = list(csv.reader(io.StringIO(content.decode())))
    assert [row[0] for row in rows] == ["'+name", "'=1+1", "' @SUM(A1)", "'-2+3", "a;'=1", "-3.5", "a-b"]
    assert rows[1][1] == "-1.5"
