"""Reading `reference.target`."""

import pytest

from quadrat.core.errors import ReferenceDataError
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.reference import read_reference


def read_cover(directory, values, separator=";"):
    rows = [
        ("plot", "lon", "lat", "Cover"),
        *((f"p{index}", "15", str(index), value) for index, value in enumerate(values)),
    ]
    (directory / "plots.csv").write_text("\n".join(map(separator.join, rows)))
    return read_reference(ReferenceSettings(path=directory / "plots.csv", target="cover"))


@pytest.mark.parametrize(("values", "separator"), [(["12,5", "1.200,25", "0"], ";"), (["12.50", "1200.25", "-0"], ",")])
def test_decimal_marks_give_the_same_values(tmp_path, values, separator):
    reference = read_cover(tmp_path, values, separator)
    assert reference.encode_target(reference.features["label"]).y.tolist() == [12.5, 1200.25, 0]


def test_missing_values_are_left_out_and_named(tmp_path):
    reference = read_cover(tmp_path, ["1", "", "NA", "-9999", "-2"])
    assert reference.features["id"].tolist() == ["p0", "p4"]
    assert {plot.reason for plot in reference.excluded_plots} == {"has no target value"}
    assert reference.notes == ("Left out 3 plots whose 'cover' is empty or a nodata value: p1, p2, p3.",)


def test_a_nodata_value_among_similar_values_is_a_measurement(tmp_path):
    assert read_cover(tmp_path, ["-999", "-1200", "-30"]).excluded_plots == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "<5", "3", "10-20"], r"text in 2 plots: '<5' \(plot p1\), '10-20' \(plot p3\)\. Correct"),
        (["reed", "water"], "For classes, use `label`"),
        (["4", "4", ""], "the same value, 4, in every usable plot"),
        (["1.250", "2.500"], "may have decimals or thousands"),
        (["", "NA"], r"has no target value \(2 plots\)"),
    ],
)
def test_unusable_values_are_named(tmp_path, values, message):
    with pytest.raises(ReferenceDataError, match=message):
        read_cover(tmp_path, values)
