"""Finding a pretrained model, identifying it by content, and loading it once in each process."""

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import FeatureError
from quadrat.execution.keys import compute_digest
from quadrat.recipe.embedding import is_hub_name
from quadrat.storage.store import open_store

CONFIG_FILE, WEIGHTS_FILE, PREPROCESSOR_FILE = "config.json", "model.safetensors", "preprocessor_config.json"
"""The only files that are downloaded or read. A directory may omit the last."""
EXTRA_PACKAGES = ("torch", "transformers")


class Encoder(Protocol):
    channel_count: int
    parameter_count: int

    def encode_chip(self, chip: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the (row, column, channel) tokens that tile `chip`, which is (RGB, row, column) from 0 to 1."""


class ModelFiles(NamedTuple):
    config: dict[str, Any]
    preprocessor: dict[str, Any]
    weights: bytes
    revision: str | None
    """The Hub's commit. None for a directory."""

    def compute_digest(self) -> str:
        return compute_digest(self.config, self.preprocessor, self.weights)


class ModelIdentity(NamedTuple):
    """What a worker needs to load the same model."""

    location: str
    revision: str | None
    digest: str
    """A hash of the weights and the configuration."""


def resolve_model(location: str, revision: str | None) -> ModelIdentity:
    """Identify the Hub model or directory `location`, after downloading it if necessary."""
    files = read_model_files(location, revision)
    return ModelIdentity(location, files.revision, files.compute_digest())


def get_library_versions() -> dict[str, str]:
    """Return the versions of the extra's packages. Raise FeatureError if one is not installed."""
    try:
        return {package: version(package) for package in EXTRA_PACKAGES}
    except ImportError as error:
        raise FeatureError(
            f"op: embedding needs the extra quadrat[embeddings], but {error.name} is not installed. Install the extra "
            "here and on every worker: `uv sync --extra embeddings` in a clone, or see docs/embeddings.md."
        ) from None


def read_model_files(location: str, revision: str | None) -> ModelFiles:
    get_library_versions()
    if is_hub_name(location):
        snapshot = _download_snapshot(location, revision)
        store, revision = open_store(snapshot), snapshot.name
    elif revision:
        raise FeatureError(f"revision={revision} needs a Hub model, but {location} is a directory. Remove `revision`.")
    else:
        store = open_store(location)

    def read_file(name: str) -> bytes:
        if not store.exists(name):
            raise FeatureError(
                f"The model directory {location} has no {name}. It needs {CONFIG_FILE} and {WEIGHTS_FILE}. "
                "Pickled weights, such as pytorch_model.bin, are never loaded, because they can run code."
            )
        return store.read(name)

    def read_object(name: str) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(document := json.loads(read_file(name)), dict):
                return document
        raise FeatureError(f"{name} of the model {location} is not a JSON object.")

    config = read_object(CONFIG_FILE)
    preprocessor = read_object(PREPROCESSOR_FILE) if store.exists(PREPROCESSOR_FILE) else {}
    return ModelFiles(config, preprocessor, read_file(WEIGHTS_FILE), revision)


def _download_snapshot(name: str, revision: str | None) -> Path:
    """Return the directory in the Hub's local cache, which is named after the commit. Works offline once cached."""
    from huggingface_hub import hf_hub_download

    for file_name in (CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE):
        try:
            snapshot = Path(hf_hub_download(name, file_name, revision=revision)).parent
        except (OSError, ValueError) as error:
            raise FeatureError(
                f"The model {name} is not a directory, and its {file_name}{f' at {revision}' if revision else ''} "
                f"cannot be downloaded from the Hugging Face Hub ({type(error).__name__}). Check the name and the "
                f"connection, or set `model` to a directory with {CONFIG_FILE} and {WEIGHTS_FILE}."
            ) from error
        revision = snapshot.name
    return snapshot
