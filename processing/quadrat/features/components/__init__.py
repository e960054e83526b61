"""MNF and PCA: fit axes once, or load them from another run, and project onto them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from quadrat.core.errors import FeatureError, LimitError
from quadrat.core.formatting import format_count, format_list
from quadrat.core.limits import MAX_COMPONENT_INPUTS
from quadrat.execution.keys import compute_digest
from quadrat.features.band_weights import WeightedBands
from quadrat.features.components.axes import Method, count_components, fit_axes
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.stack import stack_layers
from quadrat.features.standalone import compute_standalone_dataset
from quadrat.raster.layer import ArrayLayer, Band, Layer, inherit_layer_fields
from quadrat.recipe.spectral import WAVELENGTH_TOLERANCE, ComponentSettings, MnfSettings, PcaSettings
from quadrat.storage.store import Arrays

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


DRY_RUN_COMPONENT_COUNT = 10
"""The assumed result of a data-dependent rule such as `kaiser`."""


def mnf(cube: Raster, components: int | float | str = 30) -> xr.Dataset:
    """Compute the minimum noise fraction transform (Green and others, 1988).

    Noise is each pixel's difference from the mean of its neighbours to the right and above.

    Args:
        cube: A raster of several bands.
        components: A count, a fraction of the eigenvalues' sum (0.99), "kaiser" or "scree".

    Returns:
        `mnf1`, `mnf2`, ... by descending signal-to-noise ratio, in standard deviations of the noise.
        `attrs["eigenvalues"]` lists all eigenvalues; that of pure noise is 1.

    Example:
        >>> list(quadrat.mnf(cube, components=2))
        ['mnf1', 'mnf2']
    """
    return compute_standalone_dataset(cube, build_component_layer, MnfSettings, components=components)


def pca(cube: Raster, components: int | float | str = 3, matrix: str = "covariance") -> xr.Dataset:
    """Compute principal components.

    Args:
        cube: A raster of several bands.
        components: A count, a fraction of the variance (0.99), "kaiser" or "scree".
        matrix: "covariance", or "correlation" for bands in different units.

    Returns:
        `pc1`, `pc2`, ... by descending variance, in the unit of `cube` (unitless for "correlation").
        `attrs["eigenvalues"]` lists all eigenvalues.

    Example:
        >>> list(quadrat.pca(cube, components=2, matrix="correlation"))
        ['pc1', 'pc2']
    """
    return compute_standalone_dataset(cube, build_component_layer, PcaSettings, components=components, matrix=matrix)


def build_component_bands(settings: ComponentSettings, count: int) -> tuple[Band, ...]:
    prefix = "mnf" if settings.op == "mnf" else "pc"
    return tuple(Band(f"{prefix}{rank}") for rank in range(1, count + 1))


def stack_component_inputs(settings: ComponentSettings, context: FeatureContext) -> Layer:
    source = stack_layers(context.name, context.get_layers(settings.of))
    if len(source.bands) > MAX_COMPONENT_INPUTS:
        raise LimitError(
            f"'{context.name}' reads {len(source.bands):,} bands, and the limit is {MAX_COMPONENT_INPUTS:,}. "
            "Reduce each input separately first."
        )
    return source


def infer_component_schema(settings: ComponentSettings, context: FeatureContext) -> Layer:
    source = stack_component_inputs(settings, context)
    count = settings.components if isinstance(settings.components, int) else DRY_RUN_COMPONENT_COUNT
    bands = build_component_bands(settings, min(count, len(source.bands)))
    return ArrayLayer(
        name=context.name, bands=bands, key=compute_digest(bands), values=None, **inherit_layer_fields([source])
    )


def build_component_layer(settings: ComponentSettings, context: FeatureContext) -> Layer:
    method: Method = settings.matrix if isinstance(settings, PcaSettings) else "mnf"
    source = stack_component_inputs(settings, context)
    axes = context.fit(
        "axes",
        (source.key, source.bands, method),
        partial(fit_axes, context.name, source, method, context.workspace.runner),
        settings.fit_from,
    )
    band_indices = _match_fitted_bands(context.name, source, method, axes)
    eigenvalues = axes["eigenvalues"]
    # Axes without variance are not stored, but the rules count them.
    requested_count = count_components(
        np.pad(eigenvalues, (0, len(band_indices) - len(eigenvalues))), settings.components
    )
    weights = axes["weights"][:requested_count]
    return WeightedBands(
        name=context.name,
        bands=build_component_bands(settings, len(weights)),
        key=compute_digest(source.key, np.array(band_indices), axes["means"], weights),
        notes=tuple(_iter_notes(context.name, axes, requested_count)),
        details={
            "eigenvalues": eigenvalues.tolist(),
            "variance_shares": (eigenvalues / eigenvalues.sum()).tolist(),
            "components": len(weights),
            "fitted_pixels": int(axes["pixels"]),
        },
        source=source.select_bands(band_indices),
        centres=axes["means"],
        terms=np.broadcast_to(np.arange(len(band_indices)), weights.shape),
        weights=weights,
        **inherit_layer_fields([source]),
    )


def _match_fitted_bands(feature: str, source: Layer, method: Method, axes: Arrays) -> list[int]:
    """Return the indices in `source` of the fitted bands. Only axes from `fit_from` can mismatch."""
    fitted, index_by_name = axes["bands"].tolist(), {name: index for index, name in enumerate(source.band_names)}
    if axes["method"].item() != method:
        mismatch = f"which used {axes['method']}, not {method}"
    elif missing := [name for name in fitted if name not in index_by_name]:
        mismatch = f"which also read {format_list(missing)}"
    elif added := sorted(index_by_name.keys() - {*fitted, *axes["unused_bands"].tolist()}):
        mismatch = f"which did not read {format_list(added)}"
    elif shifted := [
        name
        for name, wavelength in zip(fitted, axes["wavelengths"], strict=True)
        if abs((source.bands[index_by_name[name]].wavelength or np.nan) - wavelength) > WAVELENGTH_TOLERANCE
    ]:
        mismatch = f"where {format_list(shifted)} had other wavelengths"
    else:
        return [index_by_name[name] for name in fitted]
    raise FeatureError(
        f"'{feature}' takes its axes from an earlier run, {mismatch}. Match that run, or remove `fit_from`."
    )


def _iter_notes(feature: str, axes: Arrays, requested_count: int) -> Iterator[str]:
    axis_count, band_count = axes["weights"].shape
    if len(axes["unused_bands"]):
        yield f"'{feature}' leaves out bands that are constant or missing: {format_list(axes['unused_bands'])}."
    if axis_count < band_count:
        cause = "it has too few pixels" if axes["pixels"] < 2 * band_count else "some are combinations of the others"
        yield (
            f"The {'noise' if axes['method'] == 'mnf' else 'covariance'} matrix of '{feature}' is singular, so it uses "
            f"{format_count(axis_count, 'independent direction')} of its {band_count} bands: {cause}."
        )
    if requested_count > axis_count:
        yield (
            f"'{feature}' has {format_count(axis_count, 'component')}, all that its input holds, "
            f"instead of {requested_count}."
        )


OPERATION = FeatureOperation(build_component_layer, infer_component_schema, is_continuous=True)
