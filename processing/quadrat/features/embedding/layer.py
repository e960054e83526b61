"""`op: embedding`: each chip's reduced tokens, interpolated to pixels and blended where chips overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import FeatureError
from quadrat.execution.keys import compute_digest
from quadrat.features.context import FeatureContext, FeatureOperation, LayerCost
from quadrat.features.embedding.image import fit_stretch, select_image_bands
from quadrat.features.embedding.model import ModelIdentity, get_library_versions, resolve_model
from quadrat.features.embedding.reduction import embed_sample, fit_reduction, list_sample_candidates
from quadrat.features.embedding.tokens import ChipTokens, load_encoder
from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.chips import ChipGrid
from quadrat.raster.grid import Window
from quadrat.raster.layer import ArrayLayer, Band, BandRequest, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.embedding import EmbeddingSettings, is_hub_name

OVERLAP_DIVISOR = 4
"""Adjacent chips share the chip's side divided by this."""
CHIP_SECONDS_PER_PARAMETER = 9e-9
LIBRARY_BYTES, BYTES_PER_PARAMETER = 600 * 2**20, 12
"""The memory of torch and transformers, and that of the weights while they are loaded."""


@dataclass(eq=False, kw_only=True)
class EmbeddingLayer(Layer):
    tokens: ChipTokens
    axes: NDArray[np.float64]
    offsets: NDArray[np.float64]

    def get_input_requests(self, bands: Sequence[int]) -> list[BandRequest]:
        # The window's own pixels only locate the gaps. A chip is read separately, and only if it is not cached.
        return [self.tokens.image.request_all_bands()]

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        [chip_grid], valid_mask = self.chip_grids, np.isfinite(inputs[0]).all(axis=0)
        pixels, weights = np.zeros((len(bands), *window.shape), np.float32), _compute_blend_weights(chip_grid)
        for chip in chip_grid.list_window_chips(window):
            overlap = chip.intersect(window)
            if valid_mask[overlap.get_slices_in(window)].any():
                rows, columns = overlap.get_slices_in(chip)
                values = get_or_load_block((self.key, chip), partial(self._reduce_tokens, chip))[list(bands)]
                values = _interpolate_axis(_interpolate_axis(values, weights, columns, 2), weights, rows, 1)
                pixels[:, *overlap.get_slices_in(window)] += values
        pixels[:, ~valid_mask] = np.nan
        return pixels

    def _reduce_tokens(self, chip: Window) -> Pixels:
        """Return the (component, row, column) values of the chip's tokens. BLAS always sees the same shape."""
        components = self.tokens.get_or_compute_tokens(chip).astype(np.float64) @ self.axes - self.offsets
        return np.ascontiguousarray(components.transpose(2, 0, 1), np.float32)


def _compute_blend_weights(chip_grid: ChipGrid) -> NDArray[np.float64]:
    """Return the weight of each pixel along a chip's side. Linear ramps sum to 1 in the overlap of two chips."""
    centres = np.arange(chip_grid.size) + 0.5
    return np.minimum(np.minimum(centres, centres[::-1]) / (chip_grid.size - chip_grid.stride), 1)


def _interpolate_axis(values: Pixels, weights: NDArray[np.float64], pixel_range: slice, axis: int) -> Pixels:
    """Interpolate `axis` linearly from tokens to the chip's pixels in `pixel_range`, and apply their `weights`."""
    token_count, indices = values.shape[axis], np.arange(len(weights))[pixel_range]
    positions = np.clip((indices + 0.5) * token_count / len(weights) - 0.5, 0, token_count - 1)
    lower, upper, fraction = np.floor(positions).astype(int), np.ceil(positions).astype(int), positions % 1
    shape = (-1, *[1] * (values.ndim - 1 - axis))
    lower_weights, upper_weights = (np.array([1 - fraction, fraction]) * weights[indices]).astype(np.float32)
    return values.take(lower, axis) * lower_weights.reshape(shape) + values.take(upper, axis) * upper_weights.reshape(
        shape
    )


def build_embedding_layer(settings: EmbeddingSettings, context: FeatureContext) -> EmbeddingLayer:
    image, model = select_image_bands(settings, context), _resolve_fitted_model(settings, context)
    chip_grid, runner = _create_chip_grid(settings, image), context.workspace.runner
    ranges = context.fit("stretch", image.key, partial(fit_stretch, image, runner), settings.fit_from)["ranges"]
    tokens = ChipTokens(image, ranges, model, context.workspace.store)
    if "reduction" in context.fitted:
        reduction = context.fitted["reduction"]
    else:
        sample = embed_sample(tokens, list_sample_candidates(image, chip_grid, context), runner)
        fit = partial(fit_reduction, tokens, sample, settings.components)
        reduction = context.fit("reduction", (tokens.key, sample, settings.components), fit)
    axes, offsets = reduction["axes"], reduction["offsets"]
    return EmbeddingLayer(
        key=compute_digest(tokens.key, chip_grid, axes, offsets),
        details={
            **({"model": model.location, "revision": model.revision} if model.revision else {}),
            "model_digest": model.digest,
            "libraries": get_library_versions(),
            "input_bands": image.band_names,
            "stretch": ranges.tolist(),
            "variance_share": reduction["variance_share"].item(),
        },
        tokens=tokens,
        axes=axes,
        offsets=offsets,
        **_get_layer_fields(context.name, image, chip_grid, axes.shape[1]),
    )


def infer_embedding_schema(settings: EmbeddingSettings, context: FeatureContext) -> Layer:
    """Load the model too, so that a missing or malformed one is reported before any work."""
    image = select_image_bands(settings, context)
    encoder = load_encoder(_resolve_fitted_model(settings, context))
    component_count = min(settings.components, encoder.channel_count)
    return ArrayLayer(
        key=compute_digest(image.key, settings),
        details={"parameter_count": encoder.parameter_count},
        values=None,
        **_get_layer_fields(context.name, image, _create_chip_grid(settings, image), component_count),
    )


def estimate_embedding_cost(schema: Layer) -> LayerCost:
    parameter_count, [chip_grid] = schema.details["parameter_count"], schema.chip_grids
    return LayerCost(
        parameter_count * CHIP_SECONDS_PER_PARAMETER / chip_grid.stride**2,
        LIBRARY_BYTES + parameter_count * BYTES_PER_PARAMETER,
    )


def _create_chip_grid(settings: EmbeddingSettings, image: Layer) -> ChipGrid:
    stride = settings.chip - settings.chip // OVERLAP_DIVISOR
    return ChipGrid.from_grid(image.grid, settings.chip, stride, image.support_radius)


def _get_layer_fields(name: str, image: Layer, chip_grid: ChipGrid, component_count: int) -> dict[str, Any]:
    bands = tuple(Band(f"e{rank}", family="embedding") for rank in range(1, component_count + 1))
    return inherit_layer_fields([image]) | {"name": name, "bands": bands, "chip_grids": (chip_grid,)}


def _resolve_fitted_model(settings: EmbeddingSettings, context: FeatureContext) -> ModelIdentity:
    """Return the model, and record it in the fitted state. Raise if the run in `fit_from` used another."""
    stored = {key: value.item() for key, value in context.fitted.get("model", {}).items()}
    stored_revision = stored.get("revision") if stored.get("hub_name") == settings.model else None
    model = resolve_model(settings.model, settings.revision or stored_revision)
    current = {"digest": model.digest, "chip": settings.chip, "components": settings.components}
    if is_hub_name(settings.model):
        current |= {"hub_name": settings.model, "revision": cast(str, model.revision)}
    context.fit("model", current, lambda: {key: np.array(value) for key, value in current.items()}, settings.fit_from)
    for key in ("digest", "chip", "components") if stored else ():
        if stored[key] != current[key]:
            subject = f"the digest of the model {settings.model}" if key == "digest" else key
            raise FeatureError(
                f"'{context.name}' reuses the run {settings.fit_from}, but {subject} is {current[key]} and was "
                f"{stored[key]} there. Restore it, or train again."
            )
    return model


OPERATION = FeatureOperation(
    build_embedding_layer, infer_embedding_schema, estimate_extra_cost=estimate_embedding_cost, is_continuous=True
)
