"""The writer of a run's files, into a local staging directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quadrat.raster.stored_cog import StoredCog
from quadrat.recipe.loading import dump_recipe_yaml
from quadrat.recipe.recipe import Recipe
from quadrat.runs import layout
from quadrat.runs.documents import StoredDocument
from quadrat.runs.migrations import Document, set_format_version
from quadrat.storage.store import Arrays, Store, open_store


class RunWriter:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.store = open_store(directory)
        self.cogs: dict[str, StoredCog] = {}
        """By file name. `directory` has only their headers, so publish it with `upload_file`."""

    def get_path(self, name: str) -> Path:
        """Return the path of the file `name`, for a library to write to. Its directory exists."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_cog(self, name: str, cog: StoredCog) -> None:
        self.get_path(name).write_bytes(cog.header)
        self.cogs[name] = cog

    def upload_file(self, name: str, target: Store) -> None:
        """Copy the file `name` to the same path in `target`."""
        if name in self.cogs:
            self.cogs[name].upload(target, name)
        else:
            target.upload(name, self.directory / name)

    def write_document(self, name: str, document: Mapping[str, Any] | StoredDocument) -> None:
        self.store.write_json(name, serialize_document(name, document))

    def write_recipe(self, recipe: Recipe) -> None:
        self.store.write(layout.RECIPE, dump_recipe_yaml(recipe).encode())

    def write_fitted_state(self, states: Mapping[str, Mapping[str, Arrays]]) -> dict[str, dict[str, str]]:
        """Write arrays given by feature name and state label, and return their file names for the `ModelIndex`."""
        file_names: dict[str, dict[str, str]] = {feature_name: {} for feature_name in states}
        for feature_index, (feature_name, arrays_by_label) in enumerate(states.items()):
            for state_index, (label, arrays) in enumerate(arrays_by_label.items()):
                file_names[feature_name][label] = file_name = f"feature-{feature_index}-{state_index}.npz"
                self.store.write_arrays(f"{layout.MODEL_DIRECTORY}/{file_name}", arrays)
        return file_names


def serialize_document(name: str, document: Mapping[str, Any] | StoredDocument) -> Document:
    """Return the content of the JSON file `name`, with stored keys and the current format version."""
    return set_format_version(name, document.model_dump() if isinstance(document, StoredDocument) else dict(document))
