"""Detection of classes outside a texture's grey-level range, where the texture is constant."""

from quadrat.core.errors import ReferenceDataError
from quadrat.features.adaptive import get_centred_layer
from quadrat.features.texture.layer import TextureLayer, describe_classes_outside_range
from quadrat.graph.layers import LayerGraph
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.table import FeatureTable

# Enough to estimate each class's quantiles.
MAX_SAMPLE_PIXELS = 5000


def check_grey_level_ranges(graph: LayerGraph, samples: FeatureTable) -> list[str]:
    return [
        note
        for layer in map(get_centred_layer, graph.built_layers.values())
        if isinstance(layer, TextureLayer) and (inputs := _sample_texture_inputs(graph, layer, samples))
        for note in describe_classes_outside_range(layer, inputs.values, inputs.rows.target.strata, inputs.rows.classes)
    ]


def _sample_texture_inputs(graph: LayerGraph, texture: TextureLayer, samples: FeatureTable) -> FeatureTable | None:
    """Return the input bands of `texture` in the plots, from `samples` if it has them."""
    column_indices = {column.name: index for index, column in enumerate(samples.columns)}
    if all(name in column_indices for name in texture.source.band_names):
        return samples.take_columns([column_indices[name] for name in texture.source.band_names])
    arguments = graph.reference, [texture.source], graph.get_mask(texture.grid), texture.grid
    try:
        return sample_pixels(*arguments, max_pixels=MAX_SAMPLE_PIXELS, seed=0, workspace=graph.workspace).samples
    except ReferenceDataError:
        # Polygons that all overlap other classes have statistics, but no unambiguous pixel.
        return None
