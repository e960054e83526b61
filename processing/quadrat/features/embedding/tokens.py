"""The model's tokens for each chip, computed on demand and cached."""

import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from quadrat.core.errors import FeatureError
from quadrat.execution.keys import compute_digest
from quadrat.features.embedding.image import prepare_chip
from quadrat.features.embedding.model import Encoder, ModelIdentity, get_library_versions, read_model_files
from quadrat.raster.grid import Window
from quadrat.raster.layer import Layer
from quadrat.storage.store import Arrays, Store


@dataclass(frozen=True, eq=False)
class ChipTokens:
    """The cache holds unreduced tokens, so that other plots or another component count embed no chip again."""

    image: Layer
    ranges: NDArray[np.float64]
    """The stretch of each band of `image`."""
    model: ModelIdentity
    store: Store

    @cached_property
    def key(self) -> str:
        return compute_digest(self.image.key, self.image.grid, self.ranges, self.model.digest)

    @cached_property
    def _directory(self) -> str:
        # The store's name does not cover the versions of an extra's libraries.
        return f"embeddings/{compute_digest(self.key, get_library_versions())}"

    def get_or_compute_tokens(self, chip: Window) -> NDArray[np.float16]:
        """Return the (row, column, channel) tokens of `chip`. The array is empty if the chip has no data."""

        def compute_tokens() -> Arrays:
            pixels = prepare_chip(self.image.read(chip), self.ranges)
            tokens = np.empty((0, 0, 0)) if pixels is None else load_encoder(self.model).encode_chip(pixels)
            return {"tokens": tokens.astype(np.float16)}

        path = f"{self._directory}/{chip.height}_{chip.row}_{chip.col}.npz"
        return self.store.get_or_compute_arrays(path, compute_tokens)["tokens"]

    def save_tokens(self, chip: Window) -> bool:
        """Cache the tokens of `chip`, and return whether it has data."""
        return bool(self.get_or_compute_tokens(chip).size)


@cached(LRUCache(2), key=lambda model: model.digest, condition=threading.Condition())
def load_encoder(model: ModelIdentity) -> Encoder:
    files = read_model_files(model.location, model.revision)
    if files.compute_digest() != model.digest:
        raise FeatureError(f"The model {model.location} changed during the run, or differs between the workers.")
    from quadrat.features.embedding.encoder import TorchEncoder

    return TorchEncoder(model.location, files)
