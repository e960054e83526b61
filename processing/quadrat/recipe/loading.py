"""Loading of a recipe from a file, YAML text or mapping, with overrides applied and relative dates resolved."""

import io
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from itertools import chain, islice
from typing import Any
from zoneinfo import ZoneInfo

from ruamel.yaml import YAML, MappingNode, Node
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import ScannerError

from quadrat.core.errors import LimitError, RecipeError
from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_RECIPE_BYTES, MAX_RECIPE_CHARACTERS, MAX_RECIPE_DEPTH, MAX_RECIPE_VALUES
from quadrat.recipe.base import resolve_location
from quadrat.recipe.dates import Period, resolve_period
from quadrat.recipe.normalization import RecipeNormalizer
from quadrat.recipe.notification import NotificationSettings
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.validation_errors import validate_settings
from quadrat.storage.redaction import redact_document
from quadrat.storage.store import open_parent_store

RecipeLike = Recipe | Mapping[str, Any] | str | os.PathLike[str]
MAX_INTEGER_BITS = 512
DEFAULT_YAML_HINT = "Check the indentation, brackets and quotes there, and that a plain space follows each colon"
YAML_HINTS_BY_CHARACTER = {
    "\t": "Replace each tab with spaces",
    '"': "Check the closing quote. In double quotes \\ starts an escape, so write paths with /",
    **dict.fromkeys("*&", "Put a value that starts with * or & in quotes"),
}
"""By the first character of the invalid token."""
YAML_HINTS_BY_ERROR_TYPE: dict[type[Exception], str] = {
    DuplicateKeyError: "Keep one of the two",
    ReaderError: "Save it as plain text, in UTF-8",
    ComposerError: "Keep one recipe in a file",
    RecursionError: "Nest it less deeply",
    ValueError: "Check the dates and numbers",
}


def load_recipe(
    recipe: RecipeLike,
    changes: Mapping[str, Any] | None = None,
    *,
    start: date | str | None = None,
    end: date | str | None = None,
    area: Any = None,
    repeats: int | None = None,
    output: str | os.PathLike[str] | None = None,
    now: datetime | None = None,
) -> Recipe:
    """Read and validate a recipe.

    `changes` sets values by dotted key, as if they were in the recipe. Paths in `area` and `output` are relative to
    the working directory. Relative dates are resolved against `now`.
    """
    values, where, base = _read_recipe_values(recipe)
    _validate_expanded_size([values, changes], where)
    normalizer = RecipeNormalizer()
    values = normalizer.normalize(values, [Recipe])
    if output and "output" in values:
        # It is the address of the recipe's own output.
        values.pop("public_url", None)
    overrides = {
        "area": _parse_area_override(area),
        "validation.repeats": repeats,
        "output": output and resolve_location(str(output), None),
    }
    for key, value in {
        **(changes or {}),
        **{key: value for key, value in overrides.items() if value is not None},
    }.items():
        if key.count(".") >= MAX_RECIPE_DEPTH:
            raise LimitError(f"The key {key[:40]}... has over {MAX_RECIPE_DEPTH} parts.")
        values = _set_nested_value(values, key.split("."), value, key)
    values = normalizer.normalize(values, [Recipe])
    validated = validate_settings(Recipe, values, where=where, base=base, prior_errors=normalizer.errors)
    return _pin_source_dates(validated, now or datetime.now(UTC), start, end)


def load_notification_settings(recipe: RecipeLike) -> NotificationSettings | None:
    """Return the `notify` section of `recipe`, whose other sections may be invalid."""
    values = RecipeNormalizer().normalize(_read_recipe_values(recipe)[0], [Recipe]).get("notify")
    return validate_settings(NotificationSettings, values) if values else None


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings, whose values are YAML, into the `changes` of `load_recipe`."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise RecipeError(f"The change '{assignment}' should look like validation.repeats=10.")
        changes[key.strip()] = parse_yaml(value, f"The new value of {key}")
    return changes


def parse_yaml(text: str | bytes, where: str) -> Any:
    _validate_byte_count(len(text), where)
    parser = YAML(typ="safe", pure=True)
    try:
        # Construction expands merge keys, so the size is validated on the node graph before it.
        root = parser.compose(text)
        _validate_expanded_size(root, where)
        return root and parser.constructor.construct_document(root)
    except LimitError:
        raise
    # Besides YAMLError, malformed tags, keys and directives raise KeyError, TypeError, AssertionError and others.
    except Exception as error:
        raise RecipeError(f"{where}{_format_yaml_error(error)}") from None


def _format_yaml_error(error: Exception) -> str:
    """Return the line, cause and hint of a parser error."""
    hint = YAML_HINTS_BY_ERROR_TYPE.get(type(error), DEFAULT_YAML_HINT)
    line, cause = "", str(error).partition("\n")[0]
    if isinstance(error, MarkedYAMLError) and (mark := error.problem_mark):
        line, cause = f", line {mark.line + 1}", error.problem
        if isinstance(error, DuplicateKeyError):
            # The parser's message also quotes both values, which may be long or hold signed URLs.
            cause = f'duplicate key "{mark.buffer[mark.pointer : mark.pointer + 100].partition(":")[0]}"'
        elif isinstance(error, ScannerError | ComposerError):
            token_mark = (isinstance(error, ScannerError) and error.context_mark) or mark
            hint = YAML_HINTS_BY_CHARACTER.get(token_mark.buffer[token_mark.pointer], hint)
    return f"{line}: not valid YAML: {cause}. {hint}."


def dump_recipe_yaml(recipe: Recipe) -> str:
    """Serialise `recipe` with its defaults included and its URLs redacted."""
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style, writer.sort_base_mapping_type_on_output, writer.width = None, False, 120  # type: ignore[assignment]
    text = io.StringIO()
    values = recipe.model_dump(mode="json", exclude_none=True, by_alias=True)
    _copy_null_values(recipe.model_dump(mode="json", exclude_defaults=True, by_alias=True), values)
    writer.dump(redact_document(values), text)
    return text.getvalue()


def _copy_null_values(source: Mapping[str, Any], target: dict[str, Any]) -> None:
    """Copy each null of the nested mapping `source` to `target`. Where a default is not null, null is a setting."""
    for key, value in source.items():
        if value is None:
            target[key] = None
        elif isinstance(value, dict) and isinstance(target.get(key), dict):
            _copy_null_values(value, target[key])


def resolve_source_periods(recipe: Recipe, now: datetime | None = None) -> dict[str, Period]:
    """Return the period of each source that has `dates`, by source name."""
    zone = ZoneInfo(recipe.schedule.timezone) if recipe.schedule else UTC
    local_now = (now or datetime.now(UTC)).astimezone(zone)
    return {
        name: _resolve_period_setting(source.dates, local_now, f"sources.{name}.dates")
        for name, source in recipe.sources.items()
        if source.dates
    }


def _read_recipe_values(recipe: RecipeLike) -> tuple[dict[str, Any], str, str | None]:
    """Return the raw values, the recipe's name in error messages, and the base directory of its paths."""
    if isinstance(recipe, Recipe):
        return recipe.model_dump(exclude_unset=True, by_alias=True) | {"output": recipe.output}, "The recipe", None
    if isinstance(recipe, Mapping):
        return dict(recipe), "The recipe", None
    if isinstance(recipe, str) and ("\n" in recipe.strip() or recipe.lstrip().startswith("{")):
        where, base, values = "The recipe", None, parse_yaml(recipe, "The recipe")
    else:
        where = str(recipe).strip()
        store, name = open_parent_store(where)
        try:
            _validate_byte_count(store.get_size(name), where)
            base, values = store.uri, parse_yaml(store.read(name), where)
        except FileNotFoundError:
            raise RecipeError(f"There is no recipe at {where}. `quadrat init` generates one.") from None
    if not isinstance(values, dict):
        raise RecipeError(f"{where} is not a recipe: it should have keys such as `name:` and `sources:`.")
    return values, where, base


def _validate_byte_count(byte_count: int, where: str) -> None:
    if byte_count > MAX_RECIPE_BYTES:
        raise LimitError(f"{where} is over {MAX_RECIPE_BYTES:,} bytes, too large for a recipe. Is it the right file?")


def _validate_expanded_size(root: Any, where: str) -> None:
    """Validate a YAML node or a Python value. Aliases and shared references count once for each use."""
    level, value_count, character_count = [root], 1, 0
    for _ in range(MAX_RECIPE_DEPTH):
        next_level: list[Any] = []
        for parent in level:
            content = parent.value if isinstance(parent, Node) else parent
            if isinstance(content, str | bytes):
                character_count += len(content)
            elif isinstance(content, int) and content.bit_length() > MAX_INTEGER_BITS:
                raise LimitError(f"{where} has an integer of over {MAX_INTEGER_BITS} bits.")
            elif isinstance(content, Mapping | list | tuple | set | range):
                entries = content.items() if isinstance(content, Mapping) else content
                # Truncated, since a range can be of any length.
                children: list[Any] = list(islice(entries, MAX_RECIPE_VALUES))
                value_count += len(children)
                is_mapping = isinstance(parent, Mapping | MappingNode)
                next_level += chain.from_iterable(children) if is_mapping else children
            if value_count > MAX_RECIPE_VALUES or character_count > MAX_RECIPE_CHARACTERS:
                raise LimitError(
                    f"{where} expands to over {MAX_RECIPE_VALUES:,} values or {MAX_RECIPE_CHARACTERS:,} characters. "
                    "Check its YAML anchors."
                )
        if not (level := next_level):
            return
    raise LimitError(f"{where} is nested over {MAX_RECIPE_DEPTH} levels deep. Check its brackets and YAML anchors.")


def _set_nested_value(values: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return value
    if values is None or isinstance(values, bool):
        values = {}
    elif isinstance(values, str | list) and key.startswith("sources.") and len(path) == key.count(".") - 1:
        values = {"path": values}
    if not isinstance(values, dict):
        raise RecipeError(f"Cannot set {key}: '{path[0]}' would be inside {values!r}. Set the whole value instead.")
    return values | {path[0]: _set_nested_value(values.get(path[0]), path[1:], value, key)}


def _parse_area_override(area: Any) -> Any:
    """Parse a path, a mapping, or west, south, east and north as numbers or comma-separated text."""
    if area is None or isinstance(area, Mapping):
        return area
    coordinates = str(area).split(",") if isinstance(area, str | os.PathLike) else list(map(str, area))
    if len(coordinates) == 4:
        return dict(zip(("west", "south", "east", "north"), map(str.strip, coordinates), strict=True))
    return resolve_location(str(area), None)


def _resolve_period_setting(text: str, now: datetime, where: str) -> Period:
    try:
        return resolve_period(text, now)
    except ValueError as error:
        raise RecipeError(f"{where}: {error}") from None


def _pin_source_dates(recipe: Recipe, now: datetime, start: date | str | None, end: date | str | None) -> Recipe:
    periods = resolve_source_periods(recipe, now)
    if start or end:
        dated_names = [name for name, source in recipe.sources.items() if source.selects_dates]
        if not dated_names:
            raise RecipeError(
                "start and end apply to catalogue sources, and to files with `dates`, `per` or `composite`. "
                "This recipe has none."
            )
        if len(set(periods.values())) > 1:
            raise RecipeError(
                f"The sources {format_list(periods)} have different dates, which one start and end would erase. "
                "Change each source's own dates instead."
            )
        current_period = next(iter(periods.values()), ("..", ".."))
        period = _resolve_period_setting(
            f"{start or current_period[0]}/{end or current_period[1]}", now, "start and end"
        )
        periods = dict.fromkeys(periods or dated_names, period)
    pinned_sources = {
        name: recipe.sources[name].model_copy(update={"dates": str(period)}) for name, period in periods.items()
    }
    return recipe.model_copy(update={"sources": recipe.sources | pinned_sources})
