"""Class codes and colours, which stay the same in every run of one name."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_CLASSES
from quadrat.runs.documents import LegendEntry, StoredLegend
from quadrat.runs.history import RunHistory

# Readers expect blue water and green forest. The first unused colour of the first matching row is taken.
CONVENTIONAL_COLORS = {
    r"water|river|lake|pond|sea": ["#3a7dc9", "#86b9e8"],
    r"urban|built|artificial|village|settlement|building": ["#d1495b", "#9b2f45"],
    r"conifer|spruce|pine": ["#1d5c4a", "#3f8068"],
    r"forest|wood|tree": ["#2e7d32", "#66a03c", "#1b4d22"],
    r"reed|wetland|marsh|sedge|fen|bog": ["#4fb3a5", "#8e7cc3"],
    r"grass|meadow|pasture": ["#b5d96b", "#d9e89b"],
    r"crop|arable|agricultur|cultivated": ["#f2cf5b", "#e5a13a"],
    r"shrub|scrub|heath": ["#a5894a"],
    r"bare|sand|soil|rock": ["#d9c3a0", "#9a9a9a"],
    r"snow|glacier": ["#e6f2f7"],
}
DISTINCT_COLORS = [
    *("#e08214", "#8073ac", "#35978f", "#c51b7d", "#dfc27d", "#4575b4", "#7fbc41", "#8c510a", "#f4a6c6", "#542788"),
    *("#f2e34c", "#80cdc1", "#b2182b", "#777777", "#c2a5cf", "#01665e", "#f4a582", "#1a2f6b", "#bbbbbb", "#6b6b14"),
]
WORD_ENDINGS = "s|es|e|y|ed|al|ous|lands?|beds?|fields?|body|bodies|courses?"
"""A keyword of `CONVENTIONAL_COLORS` matches a word with one of these endings: marshes, but not Marshall."""
COLOR_GRID = [
    "#" + bytes(channels).hex() for channels in itertools.product(range(30, 241, 30), repeat=3) if min(channels) < 210
]
"""Without the near-white colours, which look like nodata."""
MIN_COLOR_DISTANCE = 0.085
RGB_TO_CONES = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]])
CONES_TO_OKLAB = np.array([[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]])


class MapClass(NamedTuple):
    code: int
    label: str
    color: str

    @property
    def rgba(self) -> tuple[int, int, int, int]:
        red, green, blue = bytes.fromhex(self.color[1:])
        return red, green, blue, 255


def update_legend(history: RunHistory, labels: Sequence[str], colors: Mapping[str, str]) -> list[MapClass]:
    """Return the entry of each label in the stored legend, which only grows. `colors` replace earlier colours."""

    def add_labels(legend: StoredLegend) -> StoredLegend:
        entries = {entry.label: entry for entry in legend.entries}
        for label in labels:
            if label not in entries:
                used_colors = {entry.color for entry in entries.values()} | set(colors.values())
                color = choose_color(label, used_colors)
                entries[label] = LegendEntry(code=len(entries) + 1, label=label, color=color)
            entries[label] = entries[label].model_copy(update={"color": colors.get(label, entries[label].color)})
        _validate_class_count(history, len(entries))
        return StoredLegend(entries=tuple(entries.values()))

    entries = {entry.label: entry for entry in history.update_legend(add_labels).entries}
    return [MapClass(entries[label].code, label, entries[label].color) for label in labels]


def validate_legend(history: RunHistory, labels: Sequence[str]) -> None:
    """Raise what `update_legend` would, without writing."""
    _validate_class_count(history, len({*labels, *(entry.label for entry in history.read_legend().entries)}))


def _validate_class_count(history: RunHistory, class_count: int) -> None:
    if class_count > MAX_CLASSES:
        raise LimitError(
            f"The runs in {history.directory.uri} would have over {MAX_CLASSES} classes. Give the recipe a new name."
        )


def choose_color(label: str, used_colors: Collection[str]) -> str:
    """Return the first preferred colour for `label` that is far from `used_colors`, or else the farthest of a grid."""
    conventional = (
        colors
        for pattern, colors in CONVENTIONAL_COLORS.items()
        if re.search(rf"(?<![a-z])({pattern})({WORD_ENDINGS})?(?![a-z])", label.lower())
    )
    preferred = [*itertools.chain(*conventional), *DISTINCT_COLORS]
    if not used_colors:
        return preferred[0]
    candidates = [*preferred, *COLOR_GRID]
    distances = cdist(_convert_to_oklab(candidates), _convert_to_oklab(used_colors)).min(axis=1)
    is_distinct = distances[: len(preferred)] >= MIN_COLOR_DISTANCE
    return candidates[is_distinct.argmax() if is_distinct.any() else distances.argmax()]


def _convert_to_oklab(colors: Collection[str]) -> np.ndarray:
    """Return a row for each `#rrggbb` in Oklab (Ottosson 2020), where distance follows perceived difference."""
    linear_rgb = (np.array([list(bytes.fromhex(color[1:7])) for color in colors]) / 255) ** 2.2
    return np.cbrt(linear_rgb @ RGB_TO_CONES.T) @ CONES_TO_OKLAB.T
