import pytest

from quadrat import QuadratError
from quadrat.recipe.loading import load_recipe


def test_a_url_is_refused_as_a_block_and_not_repeated():
    recipe = {"name": "site", "sources": {"img": "a.tif"}, "notify": {"block": "https://hooks.example.org/T0/secret"}}
    with pytest.raises(QuadratError, match=r"notify\.block.*type/name") as error:
        load_recipe(recipe)
    assert "secret" not in str(error.value)
