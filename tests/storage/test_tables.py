import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadrat.core.errors import RecipeError
from quadrat.storage.tables import find_column, parse_numbers, read_table


@pytest.fixture
def parse_table(tmp_path):
    def read(content):
        (tmp_path / "plots.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(tmp_path / "plots.csv"))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "plot,class,radius\n007,Łąka,2.5\nNA,Reed,1250\n",
        "\ufeffsep=;\r\nPlot;Class;Radius\r\n007;Łąka;2,5\r\nNA;Reed;1 250\r\n",
        "Field work, June\n\nplot\tclass\tradius\n\n007\t Łąka \t2.50\n\t\t\nNA\tReed\t1,250.0\n",
        "Survey;2024;;\n;;;\nplot;class;radius;\n;;(m);\n007;Łąka;2,5;\nNA;Reed;1.250;\nTotal;;1252,5;\n",
        'plot,class,radius\n"007","Łąka","2,5"\nplot,class,radius\nNA,Reed,1250',
    ],
)
def test_saved_forms_give_the_same_table(parse_table, content):
    table = parse_table(content)
    assert table.iloc[:, :2].to_numpy().tolist() == [["007", "Łąka"], ["NA", "Reed"]]
    assert parse_numbers(table, find_column(table, "size", "RADIUS")).tolist() == [2.5, 1250]


def test_workbook_title_rows_are_skipped(tmp_path):
    frame = pd.DataFrame({"plot": ["007", "8"], "radius": [2.125, None]})
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        frame.to_excel(workbook, sheet_name="June", startrow=2, startcol=1, index=False)
        workbook.sheets["June"]["A1"] = "Field work"
        frame.to_excel(workbook, sheet_name="July")
    table = read_table(str(tmp_path / "a.xlsx"), sheet="June")
    assert list(table["plot"]) == ["007", "8"] and list(table.index) == [4, 5]
    np.testing.assert_equal(parse_numbers(table, "radius"), [2.125, np.nan])
    with pytest.raises(RecipeError, match="its sheets are June, July"):
        read_table(str(tmp_path / "a.xlsx"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;x\np;1,234\nq;5\n", r"line 2, column 'x': '1,234' may have decimals or thousands"),
        ("a;x\np;1.234\n", "may have decimals or thousands"),
        ("a;x\np;1,5\nq;2.5\n", "line 3.* another decimal mark"),
        ("a,x\np,1\nq,about 2\n", "line 3.* is not a number"),
        ("a,x\np,1\nq,2,5\nr,3\n", "line 3 has more cells"),
        ('a,x\np,1\nq,"2\nr,3\ns,4\n', "line 3 is never closed"),
        ("x,x\n1,2\n", "two columns are named 'x'"),
        ("a,x\nŁąka,1\n".encode("cp1250"), "not UTF-8"),
        ("\n", "it is empty"),
    ],
)
def test_ambiguous_input_is_rejected_with_its_location(parse_table, content, message):
    with pytest.raises(RecipeError, match=f"plots.csv.*{message}"):
        parse_numbers(parse_table(content), "x")


def test_other_columns_determine_the_decimal_separator(parse_table):
    assert parse_numbers(parse_table("x;y\n1,234;5,5\n"), "x").tolist() == [1.234]


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_round_trip_in_any_locale_format(hundredths, separators):
    texts = [f"{value / 100:,.2f}".translate(str.maketrans(",.", separators)) for value in hundredths]
    assert parse_numbers(pd.DataFrame({"x": texts}), "x").tolist() == [value / 100 for value in hundredths]


def test_an_error_cell_of_a_workbook_reads_as_missing(tmp_path):
    pd.DataFrame({"plot": ["a", "b"], "cover": ["#DIV/0!", 3]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_table(str(tmp_path / "a.xlsx"))["cover"].tolist() == ["#N/A", "3"]
