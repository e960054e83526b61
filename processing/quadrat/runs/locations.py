"""Where the complete runs of a public output are. The public output never names that location."""

import os
from contextlib import suppress

from quadrat.core.errors import RecipeError, StoreError
from quadrat.storage.store import Store, open_store
from quadrat.storage.urls import is_url

PRIVATE_OUTPUT_VARIABLE = "QUADRAT_PRIVATE_OUTPUT"
PRIVATE_SUFFIX = "-private"
REGISTRY_FILE = "private-outputs.json"


def get_state_directory(output: Store) -> Store:
    """Return `.quadrat` beside a local `output`, or in the working directory for one on S3."""
    return open_store(os.path.join("" if is_url(output.uri) else os.path.dirname(output.uri), ".quadrat"))


def resolve_private_output(output: Store, configured_location: str | None, cache_location: str | None) -> Store:
    """Return the store for complete runs, given the recipe's `private_output` and `cache`."""
    if not (location := configured_location or _get_default_location(output)):
        raise RecipeError(
            f"output={output.uri} is on S3, so private_output is required. It receives the plots, imagery and "
            f"models: set it, or {PRIVATE_OUTPUT_VARIABLE}, to a bucket or prefix that is not public."
        )
    private_output = open_store(location)
    cache = open_store(cache_location) if cache_location else get_state_directory(output)
    for key, other in (("output", output), ("cache", cache)):
        if is_inside(private_output, other):
            raise RecipeError(f"private_output={private_output.uri} is inside {key}={other.uri}. Move one of them.")
    return private_output


def register_private_output(output: Store, private_output: Store) -> None:
    """Record a non-default location on this machine, for commands that are given only the public directory."""
    if private_output.uri in _list_locations(output):
        return

    def add_location(registry: dict[str, list[str]] | None) -> dict[str, list[str]]:
        registry = registry or {}
        return registry | {output.uri: [private_output.uri, *registry.get(output.uri, [])]}

    # A container's working directory can be read-only, and its recipe names the location anyway.
    with suppress(StoreError):
        get_state_directory(output).update_json(REGISTRY_FILE, add_location)


def find_private_directory(output: Store, run_path: str, marker: str, hint: str | None) -> Store | None:
    """Return the private directory of the run at `run_path` in `output`: the first that has the file `marker`."""
    for location in dict.fromkeys(filter(None, [hint, *_list_locations(output)])):
        # Whoever reads a public output need not have access to the private one.
        with suppress(StoreError):
            if (directory := open_store(location).get_child(run_path)).exists(marker):
                return directory
    return None


def is_inside(inner: Store, outer: Store) -> bool:
    """Return whether `inner` is `outer` or lies below it, after resolving symbolic links."""
    inner_uri, outer_uri = (uri if is_url(uri) else os.path.realpath(uri) for uri in (inner.uri, outer.uri))
    return f"{inner_uri}/".startswith(f"{outer_uri}/")


def _list_locations(output: Store) -> list[str | None]:
    state = get_state_directory(output)
    registered = state.read_json(REGISTRY_FILE).get(output.uri, []) if state.exists(REGISTRY_FILE) else []
    return [*registered, _get_default_location(output)]


def _get_default_location(output: Store) -> str | None:
    # A bucket policy can make a whole bucket public, so no sibling prefix is safe.
    return os.environ.get(PRIVATE_OUTPUT_VARIABLE) if is_url(output.uri) else output.uri + PRIVATE_SUFFIX
