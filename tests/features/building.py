"""Build a feature as a recipe does."""

from dataclasses import dataclass, field

from pydantic import RootModel

from quadrat.features.context import FeatureContext, load_operation
from quadrat.raster.layer import ArrayLayer
from quadrat.recipe.feature_registry import Feature
from quadrat.recipe.validation_errors import validate_settings

AnyFeature = RootModel[Feature]


def build_feature(workspace, *layers, fitted=None, **settings):
    """Build the feature `f` from `of`, by default all `layers`. `fitted` supplies or receives the fitted state."""
    settings = validate_settings(AnyFeature, {"of": [layer.name for layer in layers]} | settings).root
    inputs = {layer.name: layer for layer in layers}
    context = FeatureContext("f", layers[0].grid, workspace, inputs, {} if fitted is None else fitted)
    return load_operation(settings).build_layer(settings, context)


@dataclass(eq=False, kw_only=True)
class RecordingLayer(ArrayLayer):
    """Records the windows and bands that are read."""

    reads: list = field(default_factory=list)

    def compute(self, window, bands, inputs):
        self.reads.append((window, list(bands)))
        return super().compute(window, bands, inputs)


def make_recording_layer(layer, **overrides):
    return RecordingLayer(**vars(layer) | overrides)
