"""The location of cached step results, and their removal."""

import re
import time
from collections import defaultdict
from functools import cache
from importlib.metadata import requires, version
from pathlib import Path, PurePosixPath

from quadrat.core.errors import RecipeError
from quadrat.execution.cache import CacheStore
from quadrat.execution.keys import compute_digest
from quadrat.recipe.recipe import Recipe
from quadrat.runs.locations import get_state_directory, is_inside
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Store, StoreEntry, open_store

STEP_DIRECTORY_PREFIX = "quadrat-steps"
"""Cleaning touches only directories with this prefix, whatever else the user keeps in the cache."""
SECONDS_PER_DAY = 86_400
# A younger temporary file may be one that a run is still writing.
MIN_ABANDONED_FILE_AGE_SECONDS = 3600


def open_cache(recipe: Recipe) -> Store:
    """Return the directory that the recipe's `cache` names."""
    output = open_store(recipe.output)
    cache_root = open_store(recipe.cache) if recipe.cache else get_state_directory(output)
    if is_inside(cache_root, output):
        raise RecipeError(f"cache={cache_root.uri} is inside the output {output.uri}, which is public. Move it.")
    return cache_root


def open_step_store(recipe: Recipe) -> Store:
    """Return the store of step results for this version of the code and its libraries."""
    return CacheStore.wrap(open_cache(recipe)).get_child(f"{STEP_DIRECTORY_PREFIX}-{compute_software_digest()}")


@cache
def compute_software_digest() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    libraries = [re.split(r"[^\w.-]", line)[0] for line in requires("quadrat") or () if "extra ==" not in line]
    return compute_digest(sources, [version(name) for name in libraries])[:12]


def trim_cache(cache_root: Store, max_age_days: float, max_bytes: float, dry_run: bool = False) -> tuple[int, int]:
    """Remove old results, then the oldest until `max_bytes` remain. Return the bytes removed and retained."""
    results: dict[tuple[str, ...], list[StoreEntry]] = defaultdict(list)
    for entry in cache_root.list_entries():
        # The files of one result share `<step directory>/<type>/<key>`, and are removed together.
        if entry.path.startswith(STEP_DIRECTORY_PREFIX) and len(parts := PurePosixPath(entry.path).parts) > 1:
            results[parts[:3]].append(entry)
    now, retained_bytes = time.time(), 0
    expired: list[StoreEntry] = []
    for entries in sorted(results.values(), key=_get_modification_time, reverse=True):
        size = sum(entry.size for entry in entries)
        is_old = _get_modification_time(entries) < now - max_age_days * SECONDS_PER_DAY
        if expired or is_old or retained_bytes + size > max_bytes:
            expired += entries
        else:
            retained_bytes += size
    if not dry_run:
        list(map_ordered(cache_root.delete, [entry.path for entry in expired]))
        for step_directory in {parts[0] for parts in results}:
            cache_root.get_child(step_directory).delete_stale_temp_files(now - MIN_ABANDONED_FILE_AGE_SECONDS)
    return sum(entry.size for entry in expired), retained_bytes


def _get_modification_time(entries: list[StoreEntry]) -> float:
    return max(entry.modified for entry in entries)
