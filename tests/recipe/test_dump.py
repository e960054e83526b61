from quadrat.recipe.loading import dump_recipe_yaml, load_recipe

RECIPE = {"name": "site", "sources": {"img": "a.tif"}, "output": "maps", "public_url": "https://maps.example.org"}


def test_a_null_that_replaces_a_default_is_stored():
    recipe = load_recipe(RECIPE | {"features": {"filled": {"op": "interpolate", "of": "img", "max_gap": None}}})
    text = dump_recipe_yaml(recipe)
    assert load_recipe(text).features["filled"].max_gap is None
    assert text.count("null") == 1


def test_another_output_does_not_inherit_the_public_url():
    assert load_recipe(RECIPE).public_url == RECIPE["public_url"]
    assert load_recipe(RECIPE, output="trial").public_url is None
