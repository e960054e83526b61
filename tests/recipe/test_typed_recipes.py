import re
import runpy
from pathlib import Path

import pytest

from quadrat.core import limits
from quadrat.core.errors import LimitError, QuadratError, RecipeError
from quadrat.recipe.loading import load_recipe

DOCS = Path(__file__).parents[2] / "docs"
CLEAN = """\
name: park
sources:
  img:
    path: data/img.tif
    bands: [red, nir]
    scale: 0.0001
  s2:
    catalog: earth-search
reference:
  path: plots.gpkg
  label: class
  classes:
    0: "no"
    Wood: ["oak, old"]
features:
  tex:
    op: texture
    of: [img.red, img.nir]
    window: [3, 5]
    symmetric: true
  topo:
    op: terrain
    of: img.red
    insolation_start: 2024-06-21
scenarios:
  "2024-06-01": [img, tex]
classifiers: [random_forest, {name: catboost, params: {bootstrap_type: "No"}}]
validation:
  train: 0.7
  max_pixels: 20000
map: false
"""


def load_content(tmp_path, content):
    (tmp_path / "recipe.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(tmp_path / "recipe.yaml")


def replace_in_recipe(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN + "selection:\ngrid:\nunit:\noutput:\n",
        replace_in_recipe("earth-search", "earth-search\n    mask:"),
        replace_in_recipe("sources:", "Sources:"),
        replace_in_recipe("catalog: earth-search", "Catalog: Earth Search"),
        replace_in_recipe("op: texture", "OP: Texture"),
        replace_in_recipe("max_pixels: 20000", "Max-Pixels: 20,000"),
        replace_in_recipe("map: false", "map: no"),
        replace_in_recipe("map: false", "map: Off"),
        replace_in_recipe("symmetric: true", "symmetric: Yes"),
        replace_in_recipe('"no"', "no"),
        replace_in_recipe('"No"', "No"),
        replace_in_recipe("[red, nir]", "red, nir"),
        replace_in_recipe("[img.red, img.nir]", "img.red; img.nir"),
        replace_in_recipe("[3, 5]", "3,5"),
        replace_in_recipe("[img, tex]", "img, tex"),
        replace_in_recipe('["oak, old"]', '{labels: "oak, old"}'),
        replace_in_recipe("0.0001", "0,0001"),
        replace_in_recipe("0.7", "0,7"),
        replace_in_recipe("data/img.tif", "data\\img.tif"),
        replace_in_recipe("plots.gpkg", "\u201cplots.gpkg\u201d"),
        replace_in_recipe("label: class", "label: \u2018class\u2019"),
        replace_in_recipe("2024-06-21", "21 June 2024"),
        replace_in_recipe("2024-06-21", "21.06.2024"),
        replace_in_recipe('"2024-06-01"', "2024-06-01"),
    ],
    ids=range(27),
)
def test_alternative_spellings_load_equally(tmp_path, content):
    clean = load_content(tmp_path, CLEAN)
    assert clean.reference.classes["0"].name == "no"
    assert load_content(tmp_path, content).model_dump() == clean.model_dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  label", "\tlabel", "line 11: .* Replace each tab"),
        ("  label", "\xa0\xa0label", "no-break space|plain space"),
        ("data/img.tif", '"data\\img.tif"', "write paths with /"),
        ("data/img.tif", '"data\\new.tif"', "control character"),
        ("data/img.tif", "C:\\data\\img.tif", "is a Windows path"),
        ("data/img.tif", "*.tif", "in quotes"),
        ("map: false", "grid: {resolution: 0,5}", "write decimals as 0.5"),
        ("map: false", "grid: {resolution:5}", "space after its colon"),
        ("train: 0.7", "blocks: 1,500", "could be 1500 or 1.500"),
        ("train: 0.7", "repeats: true", "repeats: must be a number"),
        ("map: false", "map: false\nMap: true", "sets map a second time"),
        ("2024-06-21", "06/07/2024", "year-month-day"),
        ("label: class", "lable: class", "Did you mean 'label'"),
        ("[3, 5]", "[]", "window: is empty"),
    ],
)
def test_invalid_value_error_names_the_file_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(RecipeError, match=f"(?s)recipe.yaml.*({message})"):
        load_content(tmp_path, replace_in_recipe(old, new))


def test_all_errors_are_reported_together(tmp_path):
    with pytest.raises(RecipeError, match=r"(?s)lable.*\n.*validation.train"):
        load_content(tmp_path, replace_in_recipe("label:", "lable:").replace("0.7", "7"))


def build_feature_chain(length):
    return {f"f{n}": {"op": "pca", "of": f"f{n - 1}" if n else "img"} for n in range(length)}


def build_feature_override(op, **settings):
    return {"features": {"f": {"op": op, "of": "img", **settings}}}


@pytest.mark.parametrize(
    ("limit", "changes"),
    [
        ("LAYERS", lambda n: {"sources": {f"s{index}": "a.tif" for index in range(n)}}),
        ("FEATURE_CHAIN", lambda n: {"features": build_feature_chain(n)}),
        ("SCENARIOS", lambda n: {"scenarios": {f"s{index}": "img" for index in range(n)}}),
        ("CLASSIFIERS", lambda n: {"classifiers": [{"name": "lda", "title": str(index)} for index in range(n)]}),
        ("SPLITS", lambda n: {"validation.repeats": n}),
        ("WINDOW", lambda n: build_feature_override("texture", window=n)),
        ("WINDOW", lambda n: {"map.majority_filter": n}),
        ("GREY_LEVELS", lambda n: build_feature_override("texture", levels=n)),
        ("FORMULA_CHARACTERS", lambda n: build_feature_override("expression", formulas="red" + " " * (n - 6) + "+ 1")),
        ("TREES", lambda n: {"classifiers": {"name": "rf", "params": {"trees": n}}}),
        ("INNER_SPLITS", lambda n: {"selection.few": {"of": "all", "splits": n}}),
        ("SHUFFLES", lambda n: {"selection.few": {"of": "all", "shuffles": n}}),
        ("CLOUD_BUFFER_METRES", lambda n: {"sources.img": {"catalog": "usgs", "cloud_buffer": n}}),
    ],
)
def test_limits_are_inclusive(limit, changes):
    max_value, base = getattr(limits, f"MAX_{limit}"), {"name": "park", "sources": {"img": "img.tif"}}
    load_recipe(base, changes(max_value))
    with pytest.raises(QuadratError, match=f"{max_value:,}|{max_value}"):
        load_recipe(base, changes(max_value + 2))


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with open(tmp_path / "cube.tif", "wb") as file:
        file.truncate(2**40)
    with pytest.raises(LimitError, match=r"cube.tif is over 1,000,000 bytes"):
        load_recipe(tmp_path / "cube.tif")


def test_every_limit_is_documented_with_its_value():
    documented = re.findall(r"\| ([\d,]+) \| `(MAX_\w+)` \|", (DOCS / "limits.md").read_text())
    declared = {name: f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert {name: value for value, name in documented} == declared


def test_the_recipe_reference_is_current():
    page = runpy.run_path(DOCS / "generate_recipe.py")["build_reference_page"]()
    assert not re.search(r"(?m)\|  \|$", page), "a setting lacks the string under its field"
    assert page == (DOCS / "recipe.md").read_text(), "run: python docs/generate_recipe.py"
