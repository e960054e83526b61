"""The reader of stored runs, in any released format."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np
import shapely
import shapely.geometry
from odc.geo.geobox import GeoBox

from quadrat.core.errors import FeatureError, StoreError
from quadrat.raster.grid_serialization import deserialize_grid
from quadrat.recipe.loading import parse_yaml
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.validation_errors import validate_settings
from quadrat.runs import layout
from quadrat.runs.accuracy import AccuracyDocument
from quadrat.runs.documents import LatestPointer, ModelIndex, MonitoringMetadata, StoredDocument
from quadrat.runs.locations import find_private_directory
from quadrat.runs.migrations import Document, migrate_document
from quadrat.runs.selection_documents import SelectionDocument
from quadrat.storage.store import Arrays, Store, open_parent_store, open_store

DEPLOYMENT_KEYS = frozenset(
    ("name", "output", "private_output", "cache", "public_url", "schedule", "notify", "monitor")
)
"""The recipe keys that say where and when a run happens, and do not define its result."""


@dataclass(frozen=True, eq=False)
class RunReader:
    """Reads one run from its private directory or, if that cannot be found, from `directory`."""

    directory: Store
    """The public or private directory that the run was opened by."""
    private_output: str | None = None
    """A further location in which to look for the private directory."""

    @property
    def uri(self) -> str:
        return self.directory.uri

    @cached_property
    def item(self) -> Document:
        return read_document(self.directory, layout.ITEM)

    @property
    def id(self) -> str:
        return self.item["id"]

    @property
    def name(self) -> str:
        return self.item["collection"]

    @property
    def created(self) -> str:
        return self.item["properties"]["created"]

    @property
    def period(self) -> str | None:
        return self.item["properties"]["quadrat:period"]

    @property
    def scenario(self) -> str:
        return self.item["properties"]["quadrat:scenario"]

    @property
    def classifier(self) -> str:
        return self.item["properties"]["quadrat:classifier"]

    @property
    def macro_f1(self) -> float | None:
        return self.item["properties"].get("quadrat:macro_f1")

    @property
    def target(self) -> str | None:
        """The quantity that a regression maps. None for a classification."""
        return self.item["properties"].get("quadrat:target")

    @property
    def rmse(self) -> float | None:
        return self.item["properties"].get("quadrat:rmse")

    @property
    def input_key(self) -> str | None:
        """The hash of the run's data and settings, apart from `monitor`. None in format 1."""
        return self.item["properties"].get("quadrat:input_key")

    @property
    def imagery_key(self) -> str | None:
        """The hash of the run's sources and grid. None in format 1."""
        return self.item["properties"].get("quadrat:imagery_key")

    @property
    def predicted_from(self) -> str | None:
        """For a prediction, the id of the run whose models it used."""
        return self.item["properties"].get("quadrat:predicted_from")

    @property
    def has_change(self) -> bool:
        return "change" in self.item["assets"]

    @property
    def has_map(self) -> bool:
        return "map" in self.item["assets"]

    @property
    def footprint(self) -> shapely.Geometry:
        """The outline of the run's grid, in EPSG:4326."""
        return shapely.geometry.shape(self.item["geometry"])

    @cached_property
    def store(self) -> Store:
        """The most complete directory of the run."""
        if not self.directory.exists(layout.ITEM):
            return self.directory
        output = open_parent_store(open_parent_store(self.uri)[0].uri)[0]
        private = find_private_directory(output, f"{self.name}/{self.id}", layout.ITEM, self.private_output)
        return private or self.directory

    @cached_property
    def is_complete(self) -> bool:
        """False if only the public files were found."""
        return self.store is not self.directory or self.exists(layout.MODEL_INDEX)

    def exists(self, name: str) -> bool:
        return self.store.exists(name)

    def get_href(self, name: str) -> str:
        self.require_file(name)
        return self.store.get_href(name)

    def read_document(self, name: str) -> Document:
        self.require_file(name)
        return read_document(self.store, name)

    def read_optional_document(self, name: str) -> Document:
        """Return the document, or an empty one if the run has no such file."""
        return read_document(self.store, name) if self.exists(name) else {}

    @cached_property
    def accuracy(self) -> AccuracyDocument:
        return cast(AccuracyDocument, self.read_document(layout.ACCURACY))

    @cached_property
    def selections(self) -> SelectionDocument:
        """Empty if the run selected no bands."""
        return self.read_optional_document(layout.SELECTION)

    @cached_property
    def grid(self) -> GeoBox:
        return deserialize_grid(self.read_document(layout.PROVENANCE)["grid"])

    @cached_property
    def recipe(self) -> Recipe:
        """The settings of the run, with today's default for each option that was added since."""
        href = self.get_href(layout.RECIPE)
        with report_damage(href):
            values = parse_yaml(self.store.read(layout.RECIPE), href)
            settings = {key: value for key, value in values.items() if key not in DEPLOYMENT_KEYS}
        return validate_settings(Recipe, settings | {"name": "stored"}, where=href)

    @cached_property
    def model_index(self) -> ModelIndex:
        self.require_file(layout.MODEL_INDEX)
        return read_typed_document(self.store, layout.MODEL_INDEX, ModelIndex)

    @cached_property
    def monitoring_metadata(self) -> MonitoringMetadata:
        self.require_file(layout.MONITORING_METADATA)
        return read_typed_document(self.store, layout.MONITORING_METADATA, MonitoringMetadata)

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        """Return the arrays of an .npz file, whose CRC-32 checksums are verified."""
        with report_damage(self.get_href(name)):
            return self.store.read_arrays(name)

    def read_fitted_state(self, feature_name: str) -> dict[str, Arrays]:
        """Return the fitted arrays of one feature, by state label."""
        if (files := self.model_index.fitted_state_files.get(feature_name)) is None:
            raise FeatureError(f"The run {self.uri} has no feature '{feature_name}'. fit_from needs the same name.")
        return {label: self.read_arrays(f"{layout.MODEL_DIRECTORY}/{name}") for label, name in files.items()}

    def require_file(self, name: str) -> None:
        """Raise if `name` is a private file and only the public directory was found."""
        if not (layout.is_public(name, ()) or self.is_complete or self.exists(name)):
            raise StoreError(
                f"{self.uri} is the public directory of a run, which has no {name}, and its private directory was "
                "not found. Give the directory under private_output, or set private_output as that run did."
            )


def open_run(location: str | Path, private_output: str | None = None) -> RunReader:
    """Open a run by its public or private directory, a file in it, or `<output>/<name>` for the latest run."""
    is_file = str(location).endswith((".json", ".html", ".tif"))
    # A recipe's name may have such an ending too.
    is_file = is_file and not open_store(location).exists(layout.COLLECTION)
    directory = open_parent_store(location)[0] if is_file else open_store(location)
    if directory.exists(layout.LATEST):
        directory = directory.get_child(read_typed_document(directory, layout.LATEST, LatestPointer).run_id)
    elif run_ids := list_run_ids(directory):
        directory = directory.get_child(run_ids[-1])
    if not directory.exists(layout.ITEM):
        raise StoreError(f"{location} is not a published run. Give <output>/<name>, or a run's directory in it.")
    return validate_versions(RunReader(directory, private_output))


def validate_versions(run: RunReader) -> RunReader:
    """Raise before any work if a newer release wrote `run`."""
    for name in filter(run.directory.exists, (layout.ITEM, layout.PROVENANCE, layout.ACCURACY)):
        read_document(run.directory, name)
    return run


def list_run_ids(name_directory: Store) -> list[str]:
    """Return the runs that the collection in `<output>/<name>` links to, in order of publication."""
    return list_linked_directories(name_directory, layout.COLLECTION, "item")


def list_linked_directories(directory: Store, name: str, relation: str) -> list[str]:
    """Return the directory names of the `relation` links in the STAC file `name`, or none if it is missing."""
    with report_damage(directory.get_href(name)):
        links = directory.read_json(name)["links"] if directory.exists(name) else []
        return [PurePosixPath(link["href"]).parent.name for link in links if link["rel"] == relation]


def is_run_directory(directory: Store) -> bool:
    return directory.exists(layout.ITEM) and directory.exists(layout.ACCURACY)


def read_document(directory: Store, name: str) -> Document:
    """Return the JSON file `name`, migrated to the current format."""
    with report_damage(href := directory.get_href(name)):
        return migrate_document(name, json.loads(directory.read(name)), href)


def read_typed_document[Model: StoredDocument](directory: Store, name: str, model: type[Model]) -> Model:
    with report_damage(directory.get_href(name)):
        return model.model_validate(read_document(directory, name))


class DamagedRunError(StoreError):
    """A stored file is missing or cannot be parsed."""


@contextmanager
def report_damage(href: str) -> Iterator[None]:
    """Translate the errors of reading and parsing the stored file at `href`."""
    try:
        yield
    except (
        FileNotFoundError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        zipfile.BadZipFile,
    ) as error:
        state = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        raise DamagedRunError(
            f"{href} is {state}. Restore it, or delete its run's directory to continue without that run."
        ) from error
