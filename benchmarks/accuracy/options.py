"""The command line's selection, as each part receives it."""

from collections.abc import Iterable
from dataclasses import dataclass

DEFAULT_SEEDS = (11, 12, 13)
"""Reserved for reporting. Tune on other seeds."""


@dataclass(frozen=True)
class AccuracyOptions:
    seeds: tuple[int, ...] = DEFAULT_SEEDS
    site_prefixes: tuple[str, ...] = ()
    repeats: int | None = None
    """The splits for each seed. None leaves the count to each site."""
    workers: int | None = None

    def select_sites(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.startswith(self.site_prefixes or "")]
