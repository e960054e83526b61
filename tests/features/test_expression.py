import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadrat.core.errors import FeatureError, RecipeError
from quadrat.features import expression
from quadrat.features.context import FeatureContext
from quadrat.raster.layer import Band
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.spectral import ExpressionSettings, build_mask_settings
from quadrat.recipe.validation_errors import validate_settings
from testkit.rasters import make_layer, read_tiled
from tests.features.building import build_feature

NAN = np.nan
S2 = make_layer([[[0.1, 0.0, 0.4, NAN]], [[0.5, 0.0, 0.2, 0.3]]], "s2", [Band("red", 665), Band("band 8", 842)])
CHM = make_layer([[2.0, 0.0, NAN, 9.0]], "chm")
VALUES = np.random.default_rng(0).integers(1, 60_000, (2, 9, 11)).astype(float)


def combine_formulas(symbol, left, right):
    return f"({left[0]} {symbol} {right[0]})", {"+": np.add, "-": np.subtract, "*": np.multiply}[symbol](
        left[1], right[1]
    )


FORMULAS_WITH_VALUES = st.recursive(
    st.sampled_from([("b1", VALUES[0]), ("-b2", -VALUES[1]), ("0.5", 0.5)]),
    lambda operand: st.builds(combine_formulas, st.sampled_from("+-*"), operand, operand),
    max_leaves=7,
)


def evaluate_expression(formula, of=()):
    return build_feature(None, S2, CHM, op="expression", of=of, formulas=formula).read()[0, 0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ('(s2["band 8"] - s2.red) / (s2.nir + s2.RED)', [2 / 3, NAN, -1 / 3, NAN]),
        ("s2.R850 * 2", [1, 0, 0.4, 0.6]),
        ("chm > 0.5 AND s2.red < 0.3", [1, 0, NAN, NAN]),
        ("chm > 0.5 or\n s2.red > 0.3", [1, 0, NAN, NAN]),
        ("(chm > 5) | (chm < 1) & (chm >= 0)", [0, 1, NAN, 1]),
        ("not 0 < chm <= 2", [0, 1, NAN, 1]),
        ("s2.red == 0.1", [1, 0, 0, NAN]),
        ("(chm > 1) + (chm > 5)", [1, 0, NAN, 2]),
        ("1 / chm > 0", [1, NAN, NAN, 1]),
        ("1 / (1 / chm)", [2, NAN, NAN, 9]),
        ("chm ** 0", [1, 1, NAN, 1]),
        ("10 ** (10 * chm)", [1e20, 1, NAN, NAN]),
        ("where(chm > 0, log10(chm), -1)", [np.log10(2), -1, NAN, np.log10(9)]),
        ("max(SQRT(chm - 1), min(abs(-2), exp(log(chm))))", [2, NAN, NAN, 8**0.5]),
    ],
)
def test_formulas(formula, expected):
    np.testing.assert_allclose(evaluate_expression(formula), expected, rtol=1e-6)


@given(FORMULAS_WITH_VALUES)
def test_arithmetic_equals_numpy_float64_for_any_tiling(formula):
    text, expected = formula
    layer = build_feature(None, make_layer(VALUES), op="expression", formulas=f"{text} / b1")
    np.testing.assert_array_equal(layer.read()[0], np.float32(expected / VALUES[0]))
    np.testing.assert_array_equal(read_tiled(pickle.loads(pickle.dumps(layer)), 4), layer.read())


def test_unqualified_names_resolve_to_input_bands():
    np.testing.assert_allclose(evaluate_expression("red + chm.b1", of="s2"), [2.1, 0, NAN, NAN])
    np.testing.assert_allclose(evaluate_expression("red + chm", of=["s2", "chm"]), [2.1, 0, NAN, NAN])
    assert ExpressionSettings(of="s2", formulas={"a": "red + chm.b1", "b": "nir"}).get_input_references() == (
        "s2",
        "chm.b1",
    )


def test_mask_is_one_only_where_defined_and_true():
    settings = build_mask_settings("chm * (s2.red < 0.5)")
    assert settings.get_input_references() == ("chm", "s2.red")
    layer = expression.build_expression_layer(settings, FeatureContext("mask", S2.grid, None, {"s2": S2, "chm": CHM}))
    np.testing.assert_array_equal(layer.read(), [[[1, 0, NAN, NAN]]])


@pytest.mark.parametrize(
    ("mask", "message"),
    [("s2.red = 1", "mask: cannot read 's2.red = 1'"), ("s3.red > 1", "no layer 's3'"), ("s2 > 1 # low", "no comment")],
)
def test_recipe_validates_its_mask(mask, message):
    with pytest.raises(RecipeError, match=message):
        validate_settings(Recipe, {"name": "park", "sources": {"s2": "s2.tif"}, "mask": mask})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("open('plots.csv')", "no function 'open'"),
        ("s2.red.mean()", "not allowed"),
        ("[chm for chm in s2]", "not allowed"),
        ("chm + 'a'", "not allowed"),
        ("chm ^ 2", r"power as \*\*"),
        ("chm > 1 & chm < 3", "and, or, not"),
        ("chm > 0,5", "decimals with a point"),
        ("sqrt(chm, 2)", "takes 1 argument"),
        ("1 + 1", "reads no band"),
        ("", "cannot read"),
        ("-" * 3000 + "chm", "nested too deeply"),
        ("chm + " * 1000 + "1", "4,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_unsupported_syntax_raises(formula, message):
    with pytest.raises(RecipeError, match=message):
        evaluate_expression(formula)


@pytest.mark.parametrize(
    ("formula", "of", "message"),
    [("s2 > 0", (), "as in s2.red"), ("s2.redd", (), "Did you mean 'red'"), ("chm", "s2", "written layer.band")],
)
def test_ambiguous_or_unknown_names_raise(formula, of, message):
    with pytest.raises(FeatureError, match=message):
        evaluate_expression(formula, of)


def test_unqualified_band_in_two_layers_raises():
    with pytest.raises(FeatureError, match=r"as in chm\.b1"):
        build_feature(None, CHM, make_layer([[1, 2, 3, 4]], "dtm"), op="expression", formulas="b1")
