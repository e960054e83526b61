"""Translation of pydantic's validation errors into messages that name recipe keys."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_suggestion
from quadrat.recipe.base import Settings

MAX_REPORTED_ERRORS = 8


ErrorsByPath = Mapping[tuple[str, ...], str]
"""Error messages by key path."""


def validate_settings[Model: BaseModel](
    model: type[Model],
    values: Any,
    *,
    where: str = "The arguments",
    base: str | None = None,
    prior_errors: ErrorsByPath | None = None,
) -> Model:
    """Validate `values`, or raise one `RecipeError` with all errors, including `prior_errors`.

    Paths in `values` are relative to `base`.
    """
    messages = dict(prior_errors or {})
    try:
        settings = model.model_validate(values, context={"base": base})
        if not messages:
            return settings
    except ValidationError as error:
        messages |= {
            path: text for path, text in _format_errors_by_path(error.errors(), values).items() if path not in messages
        }
    lines = [f"{'.'.join(path)}: {text}".removeprefix(": ") for path, text in messages.items()]
    if len(lines) > MAX_REPORTED_ERRORS:
        lines[MAX_REPORTED_ERRORS:] = [f"and {len(lines) - MAX_REPORTED_ERRORS:,} more."]
    raise RecipeError(f"{where}:" + (f" {lines[0]}" if len(lines) == 1 else "".join(f"\n  - {line}" for line in lines)))


def _format_errors_by_path(errors: list[ErrorDetails], values: Any) -> ErrorsByPath:
    # A union reports one error per member. Prefer any other error to a type mismatch, which is less specific.
    errors_by_path: dict[tuple[str, ...], ErrorDetails] = {}
    for error in sorted(errors, key=lambda error: error["type"].endswith("_type") or error["type"] == "literal_error"):
        errors_by_path.setdefault(_get_key_path(error, values), error)
    parent_paths = {path[:depth] for path in errors_by_path for depth in range(len(path))}
    return {path: _format_error(error) for path, error in errors_by_path.items() if path not in parent_paths}


def _get_key_path(error: ErrorDetails, values: Any) -> tuple[str, ...]:
    """Return the error's location as keys of `values`, without pydantic's union tags. List indices start at 1."""
    path, last_index = [], len(error["loc"]) - 1
    for index, part in enumerate(error["loc"]):
        if isinstance(values, dict) and part in values:
            values = values[part]
        elif isinstance(values, list | tuple) and isinstance(part, int) and part < len(values):
            values, part = values[part], part + 1
        elif not (error["type"] == "missing" and index == last_index):
            continue
        path.append(str(part))
    return tuple(path)


def _format_error(error: ErrorDetails) -> str:
    message = error["msg"].removeprefix("Value error, ")
    match error["type"]:
        case "extra_forbidden":
            key = str(error["loc"][-1])
            hint = format_suggestion(key, (name for name in _list_setting_names() if name != key))
            return "unknown key here." + (f" {hint}" if hint.startswith("Did") else "")
        case "missing":
            return "this key is required."
        case "string_pattern_mismatch" if error["loc"][0] == "public_url":
            return "must start with https:// or http://."
        case "string_pattern_mismatch":
            return f"'{error['input']}' is not a usable name. Use letters, digits and _, starting with a letter."
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"expected keys and values, but got {_format_value(error['input'])}."
        case "too_short" if error["ctx"]["min_length"] == 1:
            return "is empty. Give at least one."
        case "too_long":
            return f"takes at most {error['ctx']['max_length']:,}, but got {_format_value(error['input'])}."
        case "value_error":
            return message if message.endswith((".", "?")) else f"{message}."
    message = re.sub(r"^(Input|String) should|, unable to parse.*", lambda match: "must" * bool(match[1]), message)
    return f"{message}, but got {_format_value(error['input'])}."


def _format_value(value: Any) -> str:
    return "nothing" if value is None else repr(value)[:60]


def _list_setting_names(model: type[Settings] = Settings) -> Iterator[str]:
    yield from model.model_fields
    for child in model.__subclasses__():
        yield from _list_setting_names(child)
