"""Writes recipe.md, the recipe reference, from the settings models: python docs/generate_recipe.py"""

import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from quadrat.recipe.annotations import (
    LocationMarker,
    filter_model_types,
    get_field_types,
    get_item_types,
    get_mapping_value_types,
    list_literal_choices,
)
from quadrat.recipe.base import FeatureSettings, Settings
from quadrat.recipe.classifiers import CLASSIFIER_REGISTRY
from quadrat.recipe.recipe import Recipe

PAGE = Path(__file__).with_name("recipe.md")
INTRODUCTION = """\
<!-- Generated from the settings models by `python docs/generate_recipe.py`. Edit those, not this page. -->
# Recipe reference

A recipe is a YAML file. Only `name` and `sources` are always required, and an unknown key is an error. Relative paths
start at the recipe's directory. Order matters: the first source gives the grid. A scalar counts as a list of one.
[`quadrat init`](checking.md) generates a recipe, `quadrat check` tests one, and `--set validation.repeats=10` changes
a value for one command. See also [the accepted syntax](checking.md#write-a-recipe-by-hand) and the
[limits](limits.md).
"""
PAGES_BY_TITLE_PREFIX = {
    "area": "outputs.md#area-and-grid",
    "grid": "outputs.md#area-and-grid",
    "sources, from a catalogue": "satellites.md",
    "sources, from files": "uploads.md",
    "reference": "reference-data.md",
    "features, op: interpolate": "temporal-features.md#gap-filling",
    "features, op: temporal": "temporal-features.md#temporal-metrics",
    "features, op: lidar": "lidar.md",
    "features, op: profile": "profiles.md",
    "features, op: terrain": "terrain.md",
    "features, op: embedding": "embeddings.md",
    "features, op: indices": "indices.md",
    "features, op: expression": "indices.md#expressions-and-masks",
    "features": "features.md",
    "objects": "objects.md",
    "selection": "selection.md",
    "classifiers": "classifiers.md",
    "validation": "methods.md",
    "analysis": "methods.md#analysis-of-variance",
    "map": "outputs.md#the-map",
    "monitor": "monitoring.md",
    "schedule": "deployment.md#schedule-a-recipe",
    "notify": "deployment.md#send-notifications",
}
"""The manual page that each section links to. The first matching prefix applies."""
TYPE_NAMES = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "true or false",
    date: "date",
    LocationMarker: "path",
}
BOUND_NAMES = {"ge": "from", "gt": "above", "le": "up to", "lt": "below"}

Titles = dict[type[Settings], str]


def build_reference_page() -> str:
    titles: Titles = {}
    _add_sections(Recipe, "", titles)
    return "\n".join([INTRODUCTION, *(line for model in titles for line in _format_section(model, titles))])


def _add_sections(model: type[Settings], path: str, titles: Titles) -> None:
    if model in titles:
        return
    titles[model] = path or "Top level"
    if "params" in model.model_fields:
        titles |= {
            entry.parameters_class: f"classifiers, params of {name}" for name, entry in CLASSIFIER_REGISTRY.items()
        }
    # A model that the top level names gets its section there, even if another part uses it first.
    for name, field in model.model_fields.items():
        for nested_model in _get_nested_models(field):
            if not path or nested_model not in {
                top_model for top_field in Recipe.model_fields.values() for top_model in _get_nested_models(top_field)
            }:
                _add_sections(nested_model, f"{path}.{name}".lstrip(".") + _format_variant(nested_model), titles)


def _get_nested_models(field: FieldInfo) -> list[type[Settings]]:
    types = get_field_types(field)
    return filter_model_types([*types, *get_item_types(types), *get_mapping_value_types(types)])


def _format_variant(model: type[Settings]) -> str:
    if issubclass(model, FeatureSettings):
        return f", op: {model.model_fields['op'].default}"
    if "resampling" in model.model_fields:
        return ", from a catalogue" if "catalog" in model.model_fields else ", from files"
    return ""


def _format_section(model: type[Settings], titles: Titles) -> Iterator[str]:
    title = titles[model]
    yield f"## {title}\n"
    page = next((page for start, page in PAGES_BY_TITLE_PREFIX.items() if title.startswith(start)), None)
    link = f"See [the guide]({page})." if page else ""
    if introduction := _collapse_whitespace(f"{model.__doc__ or ''} {link}"):
        yield f"{introduction}\n"
    yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
    for name, field in sorted(model.model_fields.items(), key=lambda entry: not entry[1].is_required()):
        if name != "op":
            type_text = _format_types(get_field_types(field), titles) + _format_bounds(field)
            cells = (
                f"`{field.alias or name}`",
                type_text,
                _format_default(field),
                _collapse_whitespace(field.description or ""),
            )
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def _format_types(types: list[Any], titles: Titles) -> str:
    options = []
    for member in (member for member in types if member is not NoneType):
        if choices := list_literal_choices([member]):
            options.append(", ".join(sorted(f"`{_format_yaml_value(choice)}`" for choice in choices)))
        elif get_origin(member) is tuple:
            options.append(
                f"{'list' if ... in get_args(member) else 'pair'} of {_format_types(get_item_types([member]), titles)}"
            )
        elif get_origin(member) is dict:
            options.append(f"by name: {_format_types(get_mapping_value_types([member]), titles)}")
        elif member in titles:
            anchor = "".join(letter for letter in titles[member].replace(" ", "-") if letter not in ".,:")
            options.append(f"[{titles[member].rpartition(', ')[2]}](#{anchor})")
        else:
            options.append(TYPE_NAMES.get(member, "any value"))
    # Sorted, because the order within a type depends on which equal type Python met first.
    return " or ".join(sorted(set(options)))


def _format_bounds(field: FieldInfo) -> str:
    bounds = {
        word: getattr(rule, key) for key, word in BOUND_NAMES.items() for rule in field.metadata if hasattr(rule, key)
    }
    return "".join(f" {word} {bound:,}" for word, bound in bounds.items())


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    is_empty = field.default is None or isinstance(field.default, BaseModel) or field.default in ((), {}, "")
    return "" if is_empty else f"`{_format_yaml_value(field.default)}`"


def _format_yaml_value(value: Any) -> str:
    return json.dumps(value, default=str).replace('"', "")


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(build_reference_page(), encoding="utf-8")
