"""Every recipe that `quadrat check` accepts runs."""

import json

import pytest

import quadrat
from quadrat.core.errors import RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.preflight.report import check_recipe
from quadrat.recipe.loading import load_recipe
from tests.preflight.generated_recipes import generate_recipe, write_site


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    write_site(directory := tmp_path_factory.mktemp("site"))
    return directory


def list_check_errors(directory, recipe):
    (directory / "recipe.yaml").write_text(json.dumps(recipe))
    try:
        loaded = load_recipe(directory / "recipe.yaml")
    except RecipeError as error:
        return [str(error)]
    return list(check_recipe(loaded, ThreadRunner(1)).error_collector.errors)


def run_recipe(directory):
    return quadrat.run(directory / "recipe.yaml", workers=1)


def make_recipe(**settings):
    recipe = {key: generate_recipe(0)[key] for key in ("name", "sources")}
    recipe |= {"reference": {"path": "plots.gpkg", "label": "cover"}, "scenarios": {"a": ["img"]}, "map": False}
    return recipe | {"classifiers": "lda", "validation": {"repeats": 2, "audit": False}} | settings


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 70), marks=pytest.mark.integration)])
def test_every_scenario_of_an_accepted_recipe_is_scored(site_directory, seeds):
    accepted_count = 0
    for seed in seeds:
        if not list_check_errors(site_directory, recipe := generate_recipe(seed)):
            accepted_count += 1
            names = recipe["scenarios"] if isinstance(recipe["scenarios"], dict) else [recipe["scenarios"] or "all"]
            scored = {result["scenario"] for result in run_recipe(site_directory).accuracy["results"]}
            assert scored == {*names, *recipe.get("selection", {})}, f"seed {seed}"
    assert accepted_count >= len(seeds) / 3


def test_a_band_alias_is_the_same_column_under_any_scenario_name(site_directory):
    recipe = make_recipe(scenarios={"auto: x": ["s2.B04"], "both": ["s2.red", "s2.B04"]})
    assert not list_check_errors(site_directory, recipe)
    aliased, both = run_recipe(site_directory).accuracy["results"]
    assert (aliased["scenario"], aliased["bands"], both["bands"]) == ("auto: x", 1, 1)
    assert aliased["confusion"] == both["confusion"]


@pytest.mark.integration
def test_check_compares_the_recipe_with_the_models_to_apply(site_directory):
    recipe = make_recipe(name="applied", map=True, monitor={"method": "apply"})
    recipe["sources"].pop("s2")
    assert not list_check_errors(site_directory, recipe)
    run_recipe(site_directory)
    assert not list_check_errors(site_directory, recipe)
    assert "whose unit is pixel" in list_check_errors(site_directory, recipe | {"unit": "polygon"})[0]
    assert "need img.red" in list_check_errors(site_directory, recipe | {"scenarios": {"a": "cover"}})[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"unit": "polygon", "statistics": ["shares", "mean"]}, "no scenario has one"),
        ({"unit": "polygon", "statistics": "shares", "scenarios": {"a": ["cover", "img"]}}, "img has none"),
        ({"features": {"x": {"op": "expression", "formulas": "img.red / 0"}}, "scenarios": {"a": "x"}}, "no data in"),
        ({"selection": {"s": {"of": "a"}}, "validation": {"train": 0.1}}, "validation.train"),
        ({"analysis": {"representativeness": {"per_class": 20}}}, "per_class"),
        ({"unit": "polygon", "analysis": {"separability": {"sensors": {"s2": "s2"}}}}, "share no band"),
    ],
)
def test_check_finds_what_would_stop_the_experiment(site_directory, settings, expected):
    (error_message,) = list_check_errors(site_directory, make_recipe(**settings))
    assert expected in error_message
