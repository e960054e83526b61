"""Merge several sensors' series into one, through their common variables."""

from collections.abc import Mapping, Sequence

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_list, format_number
from quadrat.execution.runner import ThreadRunner
from quadrat.features.band_lookup import REGIONS, find_bands, find_bands_by_name
from quadrat.features.block_sample import compute_sorted_percentile, sample_values
from quadrat.features.stack import stack_layers
from quadrat.raster.layer import Band, Layer
from quadrat.raster.series import get_band_date, group_by_variable

MAX_MAGNITUDE_RATIO = 20
"""Between two series of one variable. Reflectance from 0 to 1 and in percent differ by more."""
MAX_SAMPLED_DATES = 6
SAMPLE_PIXEL_COUNT = 2**14


def merge_series(feature: str, layers: Sequence[Layer]) -> Layer:
    """Return the dated bands of the variables that all `layers` have, in date order. One layer is returned as it is.

    Variables match by name, else by spectral region, as `B04` and `red` do. They take the first layer's names.
    A variable can have several bands on one date, one for each layer. Several variables of one layer are kept.
    """
    if len(layers) == 1:
        return layers[0]
    stack = stack_layers(feature, layers)
    # `of: [s2.red, s2.nir]` selects variables of one series.
    groups_by_layer: dict[str, dict[str, list[int]]] = {layer.name: {} for layer in layers}
    first_index = 0
    for layer in layers:
        for variable, indices in group_by_variable(layer.bands).items():
            groups_by_layer[layer.name].setdefault(variable, []).extend(first_index + index for index in indices)
        first_index += len(layer.bands)
    if not (common := _match_variables(stack.bands, list(groups_by_layer.values()))):
        listing = "; ".join(
            f"'{name}' has {format_list(groups) if groups else 'no dated band'}"
            for name, groups in groups_by_layer.items()
        )
        raise FeatureError(f"'{feature}' merges series by their common bands, and there is none: {listing}.")
    if len(groups_by_layer) > 1:
        variable, groups = next(iter(common.items()))
        _validate_magnitudes(feature, stack, variable, dict(zip(groups_by_layer, groups, strict=True)))
    variables = {index: name for name, groups in common.items() for indices in groups for index in indices}
    stack.bands = tuple(band._replace(variable=variables.get(index)) for index, band in enumerate(stack.bands))
    return stack.select_bands(sorted(variables, key=lambda index: get_band_date(stack.bands[index])))


def _match_variables(
    bands: Sequence[Band], groups_by_layer: Sequence[Mapping[str, list[int]]]
) -> dict[str, list[list[int]]]:
    """Return each layer's band indices, by the first layer's name of each common variable."""
    variables_by_layer = [
        [Band(name, bands[indices[0]].variable_wavelength) for name, indices in groups.items()]
        for groups in groups_by_layer
    ]
    used: set[tuple[int, int]] = set()
    common = {}
    for term in (*groups_by_layer[0], *REGIONS):
        matches = [
            find_bands(term, variables, 0) if term in REGIONS else find_bands_by_name(term, variables)
            for variables in variables_by_layer
        ]
        if all(matches) and used.isdisjoint(pairs := [(layer, match[0]) for layer, match in enumerate(matches)]):
            used.update(pairs)
            names = [variables_by_layer[layer][index].name for layer, index in pairs]
            common[names[0]] = [groups[name] for groups, name in zip(groups_by_layer, names, strict=True)]
    return {name: common[name] for name in groups_by_layer[0] if name in common}


def _validate_magnitudes(feature: str, stack: Layer, variable: str, indices_by_layer: Mapping[str, list[int]]) -> None:
    magnitudes = {}
    for name, indices in indices_by_layer.items():
        subset = stack.select_bands(indices[:: len(indices) // MAX_SAMPLED_DATES + 1])
        samples = sample_values("Check units", subset, ThreadRunner(1), pixels=SAMPLE_PIXEL_COUNT)
        peaks = [
            abs(compute_sorted_percentile(values, percent)) for values in samples if len(values) for percent in (10, 90)
        ]
        if any(peaks):
            magnitudes[name] = max(peaks)
    if magnitudes and max(magnitudes.values()) > MAX_MAGNITUDE_RATIO * min(magnitudes.values()):
        listing = " and ".join(f"{format_number(value, 3)} in '{name}'" for name, value in magnitudes.items())
        raise FeatureError(
            f"'{feature}' merges series with different units: {variable} reaches {listing}. "
            "Set `scale` on one source, such as scale: 0.0001 for reflectance x 10,000."
        )
