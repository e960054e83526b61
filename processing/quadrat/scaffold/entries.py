"""The entries of a generated recipe, and their names."""

import os
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from keyword import iskeyword
from typing import Any, Literal

from odc.geo.geom import Geometry

from quadrat.raster.layer import Layer

SourceType = Literal["cube", "image", "satellite", "series", "canopy", "surface", "terrain", "cloud", "mask"]
"""In order of priority for defining the grid."""


class AbsolutePath(str):
    """An absolute path or glob, which is written relative to the recipe."""


@dataclass
class RecipeEntry:
    """The settings of a source or the reference, with comments on the entry and on its keys."""

    settings: dict[str, Any]
    comment: str = ""
    key_comments: dict[str, str] = field(default_factory=dict)
    suggested_settings: dict[str, Any] = field(default_factory=dict)
    """Further settings, written as comments."""
    is_enabled: bool = True

    def disable(self, reason: str) -> None:
        self.is_enabled, self.comment = False, reason

    def suggest_setting(self, key: str, value: Any, comment: str) -> None:
        self.suggested_settings[key], self.key_comments[key] = value, comment


@dataclass(kw_only=True)
class SourceEntry(RecipeEntry):
    name: str
    source_type: SourceType
    extent: Geometry | None = None
    pixel_size: float = 0
    """In metres."""
    layer: Layer | None = None
    """The source on its native grid. Set only for raster files."""
    cloud_fraction: float = 0
    """The estimated cloud cover, for a cloudy date of a time series."""


def split_words(text: str) -> list[str]:
    """Split `text` into lower-case words and numbers: `kootenayCHM_2` gives kootenay, chm and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def has_matching_word(text: str, pattern: str | re.Pattern[str]) -> bool:
    """Return whether `pattern` matches a whole word of `text`."""
    return any(re.fullmatch(pattern, word) for word in split_words(text))


def get_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def generate_layer_name(preferred_name: str, existing_names: Collection[str]) -> str:
    """Return a valid layer name based on `preferred_name` that is not in `existing_names`."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", preferred_name)).strip("_").lower()[:40]
    if not name.isidentifier() or iskeyword(name):
        name = f"layer_{name}".rstrip("_")
    return next(
        candidate
        for suffix in count(1)
        if (candidate := f"{name}_{suffix}" if suffix > 1 else name) not in existing_names
    )
