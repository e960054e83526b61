"""Expected values are from R, printed by r/expected.R, and from the published CORINE study."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from quadrat.statistics.anova import analyse_cells, compute_omega_squared
from quadrat.statistics.sample_size import compute_foody_sample_size
from quadrat.statistics.tukey import run_tukey_test

R = Path(__file__).parent / "r"
TABLE = pd.read_csv(R / "table.csv")
FACTORS = {2: ["sensor", "cover"], 3: ["band", "sensor", "cover"]}


def read_expected(package, test):
    return pd.read_csv(R / f"{package}.csv").query("test == @test").set_index("name")["value"].to_dict()


def analyse_table(size):
    cells = TABLE.groupby(FACTORS[size], sort=False)["value"]
    return analyse_cells([(levels, values.to_numpy()) for levels, values in cells], FACTORS[size])


def get_column(table, key):
    return {
        row["effect"].replace(" x ", ":").replace("residuals", "Residuals"): row[key] for row in table if key in row
    }


@pytest.mark.parametrize("size", [2, 3])
def test_unbalanced_anova_matches_car(size):
    table = analyse_table(size)["anova"]
    assert get_column(table, "sum_of_squares") == pytest.approx(read_expected("car", f"squares{size}"))
    assert get_column(table, "p_value") == pytest.approx(read_expected("car", f"p{size}"))


@pytest.mark.parametrize("test", ["levene", "shapiro_wilk"])
def test_assumptions_match_r(test):
    assert analyse_table(2)[test] == pytest.approx(read_expected("car", test), rel=1e-5)


@pytest.mark.parametrize("size", [2, 3])
def test_trimmed_statistic_matches_wrs2(size):
    assert get_column(analyse_table(size)["trimmed_anova"], "q") == pytest.approx(read_expected("WRS2", f"q{size}"))


def test_trimmed_p_values_match_wrs2_which_rounds_up_to_a_thousandth():
    actual = {
        name: np.ceil(p * 1000) / 1000 for name, p in get_column(analyse_table(2)["trimmed_anova"], "p_value").items()
    }
    assert actual == pytest.approx(read_expected("WRS2", "p2"))


def test_tukey_matches_r():
    pairs = run_tukey_test({name: values.to_numpy() for name, values in TABLE.groupby("cover")["value"]})["pairs"]
    actual = pd.DataFrame(
        {f"{pair['b']}-{pair['a']}": [pair["difference"], *pair["ci95"], pair["p_value"]] for pair in pairs},
        ["diff", "lwr", "upr", "p adj"],
    )
    for name, row in actual.iterrows():
        assert row.to_dict() == pytest.approx(read_expected("car", f"tukey {name}"), abs=1e-6)


def test_groups_share_a_letter_exactly_when_not_significantly_different():
    noise = np.linspace(-1, 1, 9)
    result = run_tukey_test({"low": noise, "middle": noise + 0.6, "high": noise + 1.2, "top": noise + 5})
    letters = {group["name"]: group["letters"] for group in result["groups"]}
    assert letters == {"top": ["a"], "high": ["b"], "middle": ["b", "c"], "low": ["c"]}
    assert all(
        pair["significant"] == set(letters[pair["a"]]).isdisjoint(letters[pair["b"]]) for pair in result["pairs"]
    )


@pytest.mark.parametrize(
    ("squares", "degrees_of_freedom", "published"), [(2.07e9, 4, 0.416), (1.13e8, 16, 0.023), (2.8e7, 4, 0.006)]
)
def test_omega_squared_of_the_corine_study(squares, degrees_of_freedom, published):
    assert round(compute_omega_squared(squares, degrees_of_freedom, 1.39e8 / 4845, 4.98e9), 3) == published


def test_omega_squared_matches_a_worked_example():
    # Between groups 13.5, within 4 on 4 degrees of freedom.
    table = analyse_cells([(["a"], np.array([1.0, 2, 3])), (["b"], np.array([4.0, 5, 6]))], ["group"])["anova"]
    assert table[0]["omega_squared"] == pytest.approx((13.5 - 1) / (17.5 + 1))


def test_foodys_sample_size():
    assert compute_foody_sample_size(0.85, 0.05) == 196


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"a": [1, 2]}, "only one group"),
        ({"a": [1, 2], "b": [3, np.nan]}, "fewer than two values"),
        ({"a": [1, 1], "b": [1, 1]}, "do not vary"),
    ],
)
def test_undefined_analysis_is_skipped_with_the_reason(cells, reason):
    samples = [([name], np.array(values, float)) for name, values in cells.items()]
    assert reason in analyse_cells(samples, ["group"])["skipped"]


def test_names_are_never_evaluated():
    samples = [([level], np.arange(4.0) + i) for i, level in enumerate(["1/0", "')"])]
    assert analyse_cells(samples, ["exit() + x"])["anova"][0]["effect"] == "exit() + x"
