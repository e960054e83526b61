"""From the labels in a file to the classes of a run: spelling, the `classes` setting and the built-in legend."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from quadrat.core.errors import RecipeError, ReferenceDataError
from quadrat.core.formatting import format_list, format_suggestion
from quadrat.recipe.reference import ClassSettings, ReferenceSettings
from quadrat.sampling.reference.columns import clean_text
from quadrat.sampling.reference.corine import CLASSES, UNCLASSIFIED, parse_corine_code


class ReferenceLegend(NamedTuple):
    class_by_label: dict[str, str | None]
    """The class of each label in the file. None where it is dropped."""
    colors: dict[str, str]
    notes: list[str]


def make_legend(labels: Iterable[str], settings: ReferenceSettings) -> ReferenceLegend:
    """Map `labels` to classes by `settings.classes`, else by the built-in legend and any entry for its class."""
    counts = Counter(labels)
    rules = _index_entries_by_label(settings.classes)
    colors = {_get_class_name(key, entry): entry.color for key, entry in settings.classes.items() if entry.color}
    class_by_label: dict[str, str | None] = {}
    used = set()
    for label in counts:
        name: str | None = label
        rule = match_label_spelling(label, rules)
        if rule is None and settings.legend:
            name = _resolve_corine_class(label, settings, colors)
            rule = name and (match_label_spelling(name, rules) or match_label_spelling(name.split()[0], rules))
        if rule:
            used.add(rule)
            key = rules[rule]
            entry = settings.classes[key]
            if name and _is_color_only(entry):
                colors |= {name: entry.color} if entry.color else {}
            else:
                name = None if entry.drop else _get_class_name(key, entry)
        class_by_label[label] = name

    declared_names = {_get_class_name(key, entry) for key, entry in settings.classes.items()}
    notes = _merge_spellings(class_by_label, counts, declared_names)
    used |= {
        label for label in class_by_label.values() if label in rules and _is_color_only(settings.classes[rules[label]])
    }
    if unused := [label for label in rules if label not in used]:
        message = f"`classes` names {format_list(unused)}, which no plot of {settings.display_name} has."
        if len(unused) == len(rules):
            raise ReferenceDataError(f"{message} {format_suggestion(unused[0], counts)}")
        notes.append(message)
    return ReferenceLegend(class_by_label, colors, notes)


def match_label_spelling(label: str, candidates: Iterable[str]) -> str | None:
    """Return `label` if it is among `candidates`, else one that differs only in spelling, else None."""
    matches = [other for other in candidates if _normalize_spelling(other) == _normalize_spelling(label)]
    return label if label in matches else next(iter(matches), None)


def sort_naturally(labels: Iterable[str]) -> tuple[str, ...]:
    """Sort alphabetically, with 2 before 10."""

    def get_sort_key(label: str) -> list[int | str]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", label.casefold()))]

    return tuple(sorted(sorted(labels), key=get_sort_key))


def _normalize_spelling(label: str) -> str:
    """Ignore letter case, full-width forms and a final period."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _get_class_name(key: str, entry: ClassSettings) -> str:
    return clean_text(entry.name or key)


def _is_color_only(entry: ClassSettings) -> bool:
    return not (entry.name or entry.labels or entry.drop)


def _index_entries_by_label(classes: Mapping[str, ClassSettings]) -> dict[str, str]:
    """Return the key of the entry in `classes` that applies to each label."""
    rules: dict[str, str] = {}
    for key, entry in classes.items():
        for label in map(clean_text, entry.labels or [key]):
            if rules.setdefault(label, key) != key:
                raise RecipeError(f"reference.classes has '{label}' under both '{rules[label]}' and '{key}'. Keep one.")
    return rules


def _resolve_corine_class(label: str, settings: ReferenceSettings, colors: dict[str, str]) -> str | None:
    level, code = int(str(settings.legend)[-1]), parse_corine_code(label)
    if code in UNCLASSIFIED:
        return None
    if code is None or len(code) < level:
        raise ReferenceDataError(
            f"'{label}' in column '{settings.label}' of {settings.display_name} is not a CORINE code of level {level}. "
            "Choose the column of codes such as 311, or rename or drop this label under `classes`."
        )
    title, color = CLASSES[code[:level]]
    name = f"{code[:level]} {title}"
    colors.setdefault(name, color)
    return name


def _merge_spellings(
    class_by_label: dict[str, str | None], counts: Counter[str], declared_names: set[str]
) -> list[str]:
    """Rename classes that differ only in spelling, in place, to the recipe's spelling or else the most frequent."""
    spellings: dict[str, Counter[str]] = {}
    for label, name in class_by_label.items():
        if name:
            spellings.setdefault(_normalize_spelling(name), Counter())[name] += counts[label]
    renames: dict[str, str] = {}
    for spelling_counts in spellings.values():
        canonical = min(spelling_counts, key=lambda name: (name not in declared_names, -spelling_counts[name], name))
        renames |= {name: canonical for name in spelling_counts if name != canonical and name not in declared_names}
    class_by_label.update({label: renames[name] for label, name in class_by_label.items() if name in renames})
    return [
        f"'{name}' is taken as '{canonical}'. List both under `classes` to keep them apart."
        for name, canonical in renames.items()
    ]
