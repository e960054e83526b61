"""The modified catchment area and the SAGA wetness index."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import maximum_filter

from quadrat.execution.runner import Workspace
from quadrat.features.terrain.flow import CatchmentSolver
from quadrat.features.terrain.pyramid import PyramidLevel
from quadrat.features.terrain.surface import BandArrays, ElevationPatch, compute_local_mean
from quadrat.features.unbounded.block_solver import PropagationProblem, solve_until_converged
from quadrat.features.unbounded.propagation import (
    BandArray,
    pad_limit,
    propagate_from_all_pixels,
    propagate_from_border,
)
from quadrat.features.unbounded.stored import create_stored_layer_like
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window
from quadrat.raster.layer import Layer, Pixels

SUCTION = 10.0
SLOPE_OFFSET = math.radians(0.1)
"""Keeps the index finite on level ground."""


@dataclass(frozen=True)
class Wetness:
    catchments: Layer
    modified_catchments: Layer

    @classmethod
    def from_terrain(cls, name: str, terrain: PyramidLevel, workspace: Workspace) -> Wetness:
        # Store the slopes, because a block is recomputed whenever its inflow changes.
        slopes = create_stored_layer_like(terrain.heights, ["slope_radians"])
        workspace.runner.map(
            f"Measure the slopes of {name}", partial(_save_slopes, terrain, slopes), slopes.list_unsaved_blocks()
        )
        catchments, flow = (
            create_stored_layer_like(terrain.heights, ["area", "slope_sum"]),
            CatchmentSolver(terrain, slopes),
        )
        solve_until_converged(
            f"Trace the catchments of {name}", [PropagationProblem(catchments, flow.start, flow.resume)], workspace
        )
        propagated_area, suction = (
            create_stored_layer_like(terrain.heights, ["modified_catchment_area"]),
            _SuctionSolver(slopes, catchments),
        )
        solve_until_converged(
            f"Propagate the catchment area of {name}",
            [PropagationProblem(propagated_area, suction.start, suction.resume)],
            workspace,
        )
        return cls(catchments, propagated_area)

    def __call__(self, patch: ElevationPatch) -> BandArrays:
        halo_window = patch.window.pad(1)
        (area, slope_sum), (propagated_area,) = (
            self.catchments.read(halo_window),
            self.modified_catchments.read(halo_window),
        )
        modified = np.where(
            maximum_filter(propagated_area > area, 3), compute_local_mean(propagated_area, np.ones(3)), area
        )[1:-1, 1:-1]
        mean_slope = np.divide(slope_sum, area, dtype=np.float64)[1:-1, 1:-1]
        contour_width = np.sqrt(np.multiply(*patch.gsd.get_pixel_sizes(patch.window)))
        # A cliff within the offset of vertical would otherwise have a negative tangent.
        steepness = np.abs(np.tan(mean_slope + SLOPE_OFFSET))
        return {"modified_catchment_area": modified, "twi": np.log(modified / contour_width / steepness)}


def _save_slopes(terrain: PyramidLevel, slopes: StoredLayer, block: Window) -> None:
    slopes.save_block(block, np.arctan(terrain.read_patch(block, 1).compute_slope_tangent())[None].astype(np.float32))


@dataclass(frozen=True)
class _SuctionSolver:
    """Propagates a large catchment area to adjacent pixels: undiminished on level terrain, decaying with slope."""

    slopes: Layer
    catchments: Layer

    def start(self, block: Window, padded: Pixels) -> None:
        padded[:, 1:-1, 1:-1] = self.catchments.read(block, [0])
        propagate_from_all_pixels(padded[0], self._compute_decay_factors(block), decays=True)

    def resume(self, block: Window, padded: Pixels) -> None:
        propagate_from_border(padded[0], self._compute_decay_factors(block), decays=True)

    def _compute_decay_factors(self, block: Window) -> BandArray:
        exponent = math.log(SUCTION) * self.slopes.read(block)[0].astype(np.float64)
        return pad_limit(np.exp(-exponent * np.exp(np.exp(exponent))).astype(np.float32))
