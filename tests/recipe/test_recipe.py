from datetime import UTC, datetime

import pytest

from quadrat.core.errors import LimitError, RecipeError
from quadrat.recipe.loading import dump_recipe_yaml, load_recipe

BASE = "name: park\nsources:\n  img: {path: img.tif}\n"
SATELLITE = "name: park\nsources:\n  s2: {catalog: earth-search, collection: sentinel-2-l2a, dates: %s}\n"


def test_paths_are_relative_to_the_recipe_and_overrides_to_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/recipe.yaml").write_text(BASE + "reference: {path: ..\\plots.gpkg, label: class}")
    monkeypatch.chdir(tmp_path)
    recipe = load_recipe("site/recipe.yaml", area="park.gpkg", repeats=3)
    assert recipe.sources["img"].path == (str(tmp_path / "site/img.tif"),)
    assert recipe.reference.path == str(tmp_path / "plots.gpkg")
    assert (recipe.output, recipe.area) == (str(tmp_path / "site/out"), str(tmp_path / "park.gpkg"))
    assert recipe.validation.repeats == 3


def test_dumped_recipe_round_trips():
    text = BASE + "features:\n  z: {op: texture, of: img}\n  a: {op: pca, of: z}\nscenarios: {NO: [z], 2020: [a]}\n"
    recipe = load_recipe(text + "reference: {path: p.gpkg, label: c}\nvalidation: {folds: 5, repeats: 2}\n")
    assert list(recipe.scenarios) == ["NO", "2020"]
    reloaded = load_recipe(dump_recipe_yaml(recipe))
    assert reloaded.model_dump_json() == recipe.model_dump_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "scenario: {a: [img]}", "scenario: unknown key here. Did you mean 'scenarios'"),
        (BASE + "scenarios: {a: [imgs]}", "scenarios.a: there is no layer 'imgs'. Did you mean 'img'"),
        (BASE + "features: {a: {op: pca, of: b}, b: {op: pca, of: a}}", "dependency cycle: a -> b -> a"),
        (BASE + "features: {a: {op: glcm, of: img}}", "unknown op 'glcm'"),
        (BASE + "map: {majority_filter: 4}", "map.majority_filter: .* Use 3 or 5"),
        (BASE + "map: {also: [b]}", "map.also: there is no scenario 'b'"),
        (
            BASE + "area: {west: 5e5, south: 4e6, east: 6e5, north: 5e6}",
            "area: bounds .* are outside the range of EPSG:4326",
        ),
        (BASE + "  img: {path: other.tif}", 'line 4: .*duplicate key "img"'),
        (BASE + "\tunit: pixel", "line 4: not valid YAML"),
        (BASE.replace("park", "../park"), "name: .* not a usable name"),
        ("- a\n- b\n", "is not a recipe"),
        ("missing.yaml", "There is no recipe at missing.yaml"),
    ],
)
def test_invalid_recipe_error_names_the_cause(text, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe(text)


def test_exponential_alias_expansion_is_rejected():
    levels = [f"k{level}: &k{level} [{', '.join([f'*k{level - 1}'] * 9)}]" for level in range(1, 12)]
    with pytest.raises(LimitError, match="anchors"):
        load_recipe("\n".join(["k0: &k0 [a]", *levels]))


def test_relative_dates_resolve_against_now_in_the_schedule_timezone():
    text = SATELLITE % "last month" + "schedule: {cron: 0 0 1 * *, timezone: Europe/Warsaw}"
    recipe = load_recipe(text, now=datetime(2024, 2, 29, 23, tzinfo=UTC))
    assert recipe.sources["s2"].dates == "2024-02-01/2024-02-29"


def test_start_and_end_never_merge_two_seasons():
    one_source = SATELLITE % "2020-04-01/2020-04-30"
    assert load_recipe(one_source, end="2020-05-31").sources["s2"].dates == "2020-04-01/2020-05-31"
    two_sources = one_source + "  autumn: {catalog: earth-search, collection: sentinel-2-l2a, dates: 2020-10}"
    with pytest.raises(RecipeError, match="s2, autumn have different dates"):
        load_recipe(two_sources, end="2020-05-31")


@pytest.mark.parametrize(
    "lines",
    [
        ["a0: &a0 {k: 1}", *(f"a{level}: &a{level} {{<<: [*a{level - 1}, *a{level - 1}]}}" for level in range(1, 32))],
        ["a0: &a0 [k]", *(f"? &a{level} [*a{level - 1}, *a{level - 1}]\n: 1" for level in range(1, 40))],
        ["a0: &a0 [k]", *(f"a{level}: &a{level} [*a{level - 1}]" for level in range(1, 300))],
        [f"text: &text {'x' * 20_000}", f"copies: [{'*text, ' * 1000}]"],
        ["name: park", "sources: &cycle {img: *cycle}"],
        ["name: park", f"resolution: 0x{'f' * 5000}"],
    ],
    ids=["merge keys", "aliases as keys", "alias chain", "long text", "cycle", "large integer"],
)
def test_yaml_that_expands_past_a_limit_is_refused(lines):
    with pytest.raises(LimitError):
        load_recipe("\n".join(lines))


def test_python_values_and_dotted_keys_have_the_same_limits():
    cycle = {"name": "park"}
    cycle["sources"] = cycle
    for recipe, changes in [(cycle, {}), (BASE, {"a." * 2000 + "a": 1}), (BASE, {"classifiers": range(10**12)})]:
        with pytest.raises(LimitError):
            load_recipe(recipe, changes)


def test_merge_keys_share_settings():
    recipe = load_recipe("name: park\nsources:\n  a: &a {path: a.tif, nodata: 7}\n  b: {<<: *a, path: b.tif}")
    assert recipe.sources["b"].nodata == 7


@pytest.mark.parametrize(
    "text", ["a: !!bool maybe\nb: 1", "? [{a: [1]}]\n: 1", "%YAML 1.7\n---\na: 1", "a: 1\nb: !!int ''"]
)
def test_malformed_yaml_is_a_recipe_error(text):
    with pytest.raises(RecipeError):
        load_recipe(text)


@pytest.mark.parametrize("name", ["catalog.json", "Catalog.JSON", "catalog.json.", "latest.json", "森" * 90])
def test_a_name_that_cannot_be_an_output_directory_is_refused(name):
    with pytest.raises(RecipeError, match=r"name: .*(reserved|255 bytes)"):
        load_recipe(BASE, {"name": name})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: https://host/a.tif?sig=secret", r'line 3: not valid YAML: duplicate key "a"\. Keep one'),
        ("a: 1\nb: *", "line 2: .* in quotes"),
        ('"a": 1\n b: 2', "line 2: .* Check the indentation"),
        ("a: 1\n---\nb: 2", "line 2: .* Keep one recipe"),
        ("a: 1\nb: 2020-13-01", "month must be .* Check the dates"),
        ("a: 1\nb: \x01", "plain text, in UTF-8"),
    ],
)
def test_yaml_error_has_the_hint_for_its_cause(text, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe(text)
