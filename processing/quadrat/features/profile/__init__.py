"""Extended morphological profiles: opening and closing by reconstruction, with disks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.features.context import FeatureContext, FeatureOperation
from quadrat.features.profile.opening import OpeningSolver
from quadrat.features.stack import stack_layers, validate_band_count
from quadrat.features.standalone import compute_standalone_dataset
from quadrat.features.unbounded.block_solver import PropagationProblem, solve_until_converged
from quadrat.features.unbounded.stored import choose_block_size, create_stored_layer_like, materialize_bands
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer, Pixels, inherit_layer_fields
from quadrat.recipe.profile import DEFAULT_RADII, ProfileSettings

if TYPE_CHECKING:
    import xarray as xr

    from quadrat.raster.arrays import Raster


SIGNS = {"opening": 1, "closing": -1}


def morphological_profile(band: Raster, radii: Sequence[int] | int = DEFAULT_RADII) -> xr.Dataset:
    """Compute openings and closings by reconstruction with disks.

    An opening removes the bright objects that cannot contain the disk, and a closing the dark ones. The outlines of all
    other objects are preserved.

    Args:
        band: A raster of one or more bands.
        radii: The radii of the disks, in pixels.

    Returns:
        `opening_<radius>` and `closing_<radius>`, in the unit of `band`. Several bands add the prefix `<band>_`.

    Example:
        >>> list(quadrat.morphological_profile(cube.isel(band=0), radii=[2, 4]))
        ['opening_2', 'opening_4', 'closing_2', 'closing_4']
    """
    return compute_standalone_dataset(band, _build_with_short_names, ProfileSettings, radii=radii)


def _build_with_short_names(settings: ProfileSettings, context: FeatureContext) -> Layer:
    (image,) = context.get_layers(settings.of)
    prefixes = [f"{name}_" for name in image.band_names] if len(image.bands) > 1 else [""]
    return _compute_profile(context.name, image, prefixes, settings.radii, context.workspace)


def build_profile_layer(settings: ProfileSettings, context: FeatureContext) -> Layer:
    images = stack_layers(context.name, context.get_layers(settings.of))
    prefixes = [f"{name.replace('.', '_', 1)}_" for name in images.band_names]
    return _compute_profile(context.name, images, prefixes, settings.radii, context.workspace)


@dataclass(eq=False, kw_only=True)
class ProfileLayer(Layer):
    openings_by_sign: Sequence[tuple[Layer, int]]
    """Stored openings with one band per radius, each with the sign by which its input was multiplied."""

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        pixels = np.empty((len(bands), *window.shape), np.float32)
        opening_indices, radius_indices = np.divmod(bands, len(self.bands) // len(self.openings_by_sign))
        for opening_index in np.unique(opening_indices):
            stored, sign = self.openings_by_sign[opening_index]
            output_indices = np.flatnonzero(opening_indices == opening_index)
            np.multiply(
                stored.read(window, radius_indices[output_indices].tolist()),
                sign,
                out=pixels[output_indices[0] : output_indices[-1] + 1],
            )
        return pixels


def _compute_profile(
    name: str, images: Layer, prefixes: Sequence[str], radii: Sequence[int], workspace: Workspace
) -> Layer:
    bands = [
        Band(f"{prefix}{operation}_{radius}", family=operation)
        for prefix in prefixes
        for operation in SIGNS
        for radius in radii
    ]
    validate_band_count(name, len(bands), "Use a few principal components (op: pca) as input, or fewer radii.")
    stored_images = materialize_bands(f"Read the input of {name}", images, choose_block_size(images), workspace)
    solvers = [OpeningSolver(image, sign, radii) for image in stored_images for sign in SIGNS.values()]
    problems = [
        PropagationProblem(
            create_stored_layer_like(solver.image, [f"opening_{radius}" for radius in radii], solver.sign),
            solver.start,
            solver.resume,
        )
        for solver in solvers
    ]
    solve_until_converged(f"Compute {name}", problems, workspace)
    return ProfileLayer(
        name=name,
        bands=tuple(bands),
        key=compute_digest("profile", images.key, radii),
        openings_by_sign=[(problem.layer, solver.sign) for problem, solver in zip(problems, solvers, strict=True)],
        **inherit_layer_fields([images], radii[-1]),
    )


OPERATION = FeatureOperation(build_profile_layer, seconds_per_value=1e-7, computes_full_extent=True)
