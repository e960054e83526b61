"""The layers of `objects.segment`, and the model that segments them."""

from collections.abc import Callable

from quadrat.core.errors import RecipeError
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.objects import ObjectSettings
from quadrat.runs.reader import open_run
from quadrat.sampling.segmentation import (
    SegmentationModel,
    fit_segmentation,
    resolve_segment_pixels,
    stack_input_layers,
)

FITTED_STATE_NAME = "objects.segment"
"""No feature can have this name."""
MODEL_LABEL = "model"


def build_segment_input(settings: ObjectSettings, get_layer: Callable[[str], Layer], mask: Layer | None) -> Layer:
    layers = []
    for name, band in map(BandReference.parse, settings.segment):
        layer = get_layer(name)
        layers.append(layer.select_bands([layer.get_band_index(band)]) if band else layer)
    return stack_input_layers(layers, mask)


def read_segmentation_model(location: str, private_output: str | None, layer: Layer) -> SegmentationModel:
    """Return the model of the run at `location`. Raise unless it was fitted on as many bands as `layer` has."""
    run = open_run(location, private_output)
    if FITTED_STATE_NAME not in run.model_index.fitted_state_files:
        raise RecipeError(f"objects.fit_from: the run {run.id} has no segments. Name another run, or remove the key.")
    model = SegmentationModel.from_arrays(run.read_fitted_state(FITTED_STATE_NAME)[MODEL_LABEL])
    if (band_count := len(model.projection.mean)) != len(layer.bands):
        raise RecipeError(f"The run {run.id} segmented {band_count} bands, but objects.segment has {len(layer.bands)}.")
    return model


def get_or_fit_segmentation_model(layer: Layer, size: float | None, workspace: Workspace) -> SegmentationModel:
    mean_pixels = resolve_segment_pixels(size, layer.grid)
    arrays = workspace.store.get_or_compute_arrays(
        f"fitted/{compute_digest(FITTED_STATE_NAME, layer.key, mean_pixels)}.npz",
        lambda: fit_segmentation(layer, mean_pixels, workspace.runner).to_arrays(),
    )
    return SegmentationModel.from_arrays(arrays)
