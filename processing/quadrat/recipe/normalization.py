"""Normalisation of hand-written recipe values: key case, separators, decimal commas, curly quotes and dates."""

import re
from contextlib import suppress
from datetime import date, datetime
from types import NoneType
from typing import Any

from quadrat.core.formatting import format_suggestion
from quadrat.recipe.annotations import (
    LocationMarker,
    filter_model_types,
    get_field_types,
    get_item_types,
    get_mapping_value_types,
    list_literal_choices,
)
from quadrat.recipe.base import normalize_keyword
from quadrat.recipe.dates import resolve_period

CURLY_QUOTED_PATTERN = re.compile(r"[\u2018-\u201f«»]\s*([^\u201c-\u201f«»]*?)\s*[\u2018-\u201f«»]")
BOOLEAN_KEYWORDS = dict.fromkeys(("yes", "on", "true"), True) | dict.fromkeys(("no", "off", "false"), False)
NUMBER_PATTERN = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?")
THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([, \xa0]\d{3})+")
FREE_TEXT_KEYS = ("labels", "where")
"""Keys whose values come from the user's data, where a comma is part of the text."""


class RecipeNormalizer:
    """Normalises values according to their expected types. Ambiguous values are recorded in `errors`, by key path."""

    def __init__(self) -> None:
        self.errors: dict[tuple[str, ...], str] = {}

    def normalize(self, value: Any, types: list[Any], path: tuple[str, ...] = ()) -> Any:
        if isinstance(value, dict):
            if models := filter_model_types([*types, *get_item_types(types)]):
                return self._normalize_settings(value, models, path)
            value_types = get_mapping_value_types(types)
            return {
                _normalize_key(key): self.normalize(entry, value_types, (*path, str(key)))
                for key, entry in value.items()
            }
        if isinstance(value, list):
            item_types = get_item_types(types)
            return [self.normalize(item, item_types, (*path, str(index))) for index, item in enumerate(value, 1)]
        if isinstance(value, date) and date not in types:
            return str(value)
        if isinstance(value, bool) and {int, float} & set(types) and not _accepts_boolean(types):
            self.errors[path] = f"must be a number, but got {str(value).lower()}."
        return self._normalize_text(_strip_curly_quotes(value), types, path) if isinstance(value, str) else value

    def _normalize_settings(
        self, raw_values: dict[Any, Any], models: list[Any], path: tuple[str, ...]
    ) -> dict[str, Any]:
        fields: dict[str, list[Any]] = {}
        for model in models:
            for name, field in model.model_fields.items():
                fields.setdefault(field.alias or name, []).extend(get_field_types(field))
        settings = {}
        for raw_key, value in raw_values.items():
            key = normalize_keyword(_normalize_key(raw_key))
            if key not in fields:
                self.errors[*path, str(raw_key)] = _format_unknown_key_error(raw_key, value, list(fields))
            elif key in settings:
                self.errors[*path, raw_key] = f"sets {key} a second time. Keep one."
            # A null value means the default, unless the field accepts None.
            elif value is not None or NoneType in fields[key]:
                settings[key] = self.normalize(value, fields[key], (*path, key))
        return settings

    def _normalize_text(self, text: str, types: list[Any], path: tuple[str, ...]) -> Any:
        item_types = get_item_types(types)
        all_types = [*types, *item_types]
        is_numeric = int in all_types or float in all_types
        # Elsewhere `no` is a name, of a class or a column.
        if text.lower() in BOOLEAN_KEYWORDS and (
            _accepts_boolean(types) or (list_literal_choices(all_types) and str not in all_types)
        ):
            return BOOLEAN_KEYWORDS[text.lower()]
        if date in types:
            return self._parse_date(text, path)
        if set(FREE_TEXT_KEYS) & set(path) or LocationMarker in item_types:
            return text
        parts = [part for part in re.split(r"\s*;\s*" if ";" in text else r"\s*,\s*", text.strip()) if part]
        # `scale: 0,0001` is one number, but `window: 3,5` and `scale: 0.1, 0.2` are two.
        is_decimal = float in item_types and NUMBER_PATTERN.fullmatch(text)
        if (
            item_types
            and len(parts) > 1
            and not is_decimal
            and (LocationMarker not in types or all(map(NUMBER_PATTERN.fullmatch, parts)))
        ):
            return self.normalize(parts, types, path)
        return self._normalize_number(text, float in all_types, path) if is_numeric else text

    def _normalize_number(self, text: str, accepts_float: bool, path: tuple[str, ...]) -> str:
        text = text.replace("\u2212", "-")
        if not THOUSANDS_PATTERN.fullmatch(text):
            return text.replace(",", ".") if accepts_float and NUMBER_PATTERN.fullmatch(text) else text
        integer_text = re.sub(r"[,\s]", "", text)
        if accepts_float and text.count(",") == 1:
            self.errors[path] = f"{text} could be {integer_text} or {text.replace(',', '.')}. Write one of these."
        return integer_text

    def _parse_date(self, text: str, path: tuple[str, ...]) -> date | str:
        with suppress(ValueError):
            start, end = resolve_period(text, datetime.now())
            if start == end:
                return start
        self.errors[path] = f"'{text}' is not clearly one day. Write it as year-month-day, such as 2024-06-21."
        return text


def _accepts_boolean(types: list[Any]) -> bool:
    return bool in types or any(choice is False for choice in list_literal_choices(types))


def _strip_curly_quotes(text: str) -> str:
    """Strip the curly quotes that word processors insert, which YAML treats as part of the string."""
    quoted = CURLY_QUOTED_PATTERN.fullmatch(text)
    return quoted[1] if quoted else text


def _normalize_key(key: Any) -> Any:
    return _strip_curly_quotes(str(key)) if isinstance(key, str | date) else key


def _format_unknown_key_error(key: Any, value: Any, valid_keys: list[str]) -> str:
    if "\xa0" in str(key):
        return "holds a no-break space, as text copied from a page often does. Retype the line's spaces."
    if ":" in str(key):
        return "needs a space after its colon."
    hint = format_suggestion(str(key), valid_keys)
    if value is not None or hint.startswith("Did"):
        return f"unknown key here. {hint}"
    # Inside braces, YAML ends a value at a comma and takes the rest for a key.
    return "unknown key here. If a comma cut it off a value, write decimals as 0.5 and lists as [a, b]."
