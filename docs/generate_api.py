"""Write api.md, the Python API reference, from the public docstrings: python docs/generate_api.py"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

import quadrat

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
<!-- Generated from the docstrings by `python docs/generate_api.py`. Edit the docstrings, not this page. -->
# Python API reference

Names that this page omits are private. [Use Quadrat from Python](python.md) shows how these fit together, and
[how an xarray raster is read](python.md#how-arrays-are-read).

In the examples, `cube` is a (band, y, x) array with wavelengths, `series` is an array named `ndvi` with a time
dimension, and `dem` is a terrain model. `recipe.yaml` classifies a source `img` into forest, meadow and water.
"""
OTHER_PUBLIC_PATHS = ("workflows.run.Run", "workflows.samples.Samples", "publish.report.write_report")
"""The documented objects that `quadrat` does not export, relative to the package."""


def load_public_objects() -> dict[str, griffe.Object]:
    """Parse the source, and return each public function and class by its title on the page."""
    package = griffe.load("quadrat", search_paths=[Path(quadrat.__file__).parents[1]], docstring_parser="google")
    objects = {f"quadrat.{name}": package[name].final_target for name in sorted(dir(quadrat), key=str.lower)}
    for member in (package[path] for path in OTHER_PUBLIC_PATHS):
        objects[member.name if member.is_class else member.path] = member
    return objects


def build_reference_page() -> str:
    lines = [line for title, member in load_public_objects().items() for line in _format_object(title, member)]
    return "\n".join([INTRODUCTION, *lines])


def _format_object(title: str, member: griffe.Object, level: int = 2) -> Iterator[str]:
    yield f"{'#' * level} {title}\n"
    if member.is_function:
        yield f"```text\n{_format_signature(member)}\n```\n"
    for section in member.docstring.parse(warnings=False, returns_multiple_items=False, returns_named_value=False):
        yield _format_section(section) + "\n"
    documented_members = {
        name: child for name, child in member.members.items() if member.is_class and child.docstring is not None
    }
    attributes = [(name, child.docstring.value) for name, child in documented_members.items() if child.is_attribute]
    if attributes:
        yield _format_table("Attribute", attributes) + "\n"
    for name, child in documented_members.items():
        if child.is_function:
            yield from _format_object(f"{title}.{name}", child, level + 1)


def _format_signature(function: griffe.Function) -> str:
    parts = []
    for parameter in function.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        if parameter.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.name != "self":
            parts.append(parameter.name + _format_default(function, parameter))
    return textwrap.fill(f"{function.name}({', '.join(parts)})", width=80, subsequent_indent="    ")


def _format_default(function: griffe.Function, parameter: griffe.Parameter) -> str:
    default = parameter.default
    if isinstance(default, griffe.ExprName):
        default = function.modules_collection[default.canonical_path].value
    return "" if default is None else f"={default}"


def _format_section(section: griffe.DocstringSection) -> str:
    match section:
        case griffe.DocstringSectionText():
            return section.value
        case griffe.DocstringSectionParameters():
            return _format_table("Parameter", [(entry.name, entry.description) for entry in section.value])
        case griffe.DocstringSectionRaises():
            return _format_table("Raises", [(entry.annotation, entry.description) for entry in section.value])
        case griffe.DocstringSectionReturns():
            return f"**Returns:** {section.value[0].description}"
        case griffe.DocstringSectionAdmonition(title="Example"):
            return f"```pycon\n{section.value.description}\n```"
    raise ValueError(f"Unsupported docstring section: {section.kind}")


def _format_table(heading: str, rows: list[tuple[object, str]]) -> str:
    lines = (f"| `{name}` | {re.sub(r'\s+', ' ', description)} |" for name, description in rows)
    return "\n".join([f"| {heading} | Meaning |\n|---|---|", *lines])


if __name__ == "__main__":
    PAGE.write_text(build_reference_page(), encoding="utf-8")
