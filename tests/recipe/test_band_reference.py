import pytest

from quadrat.recipe.band_reference import BandReference


@pytest.mark.parametrize(
    ("text", "expected"), [("s2", ("s2", "")), ("s2.red", ("s2", "red")), ("cube.400.02 nm", ("cube", "400.02 nm"))]
)
def test_reference_splits_at_the_first_dot(text, expected):
    assert BandReference.parse(text) == expected
