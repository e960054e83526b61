"""A source of opened raster files, and its layer on a grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.raster.height_units import find_common_height_unit
from quadrat.raster.layer import Band, Layer, Pixels
from quadrat.sources.files.aligned_scenes import AlignedSceneGroup
from quadrat.sources.files.mosaic import Mosaic
from quadrat.sources.files.scene import FileScene

# A tile that only touches the data's edge holds none of it.
FOOTPRINT_INSET_PIXELS = 1e-4


@dataclass(eq=False, kw_only=True)
class FileLayer(Layer):
    mosaics: tuple[Mosaic, ...]
    """One for all the bands, or one for each."""
    coarse_grids_by_mosaic: Sequence[tuple[GeoBox, ...]]
    aliases: Mapping[str, int]

    def select_bands(self, bands: Sequence[int]) -> Layer:
        """Return a view. With one mosaic per band, it is upsampled only if a selected band is."""
        view = super().select_bands(bands)
        if len(self.mosaics) > 1:
            view.set_coarse_grids(chain(*(self.coarse_grids_by_mosaic[band] for band in bands)))
            view.upsampled = bool(view.coarse_grids)
        return view

    def get_band_index(self, name: str) -> int:
        return (
            self.aliases[name] if name in self.aliases and name not in self.band_names else super().get_band_index(name)
        )

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        if len(self.mosaics) == 1:
            return self.mosaics[0].read(window, bands)
        return np.concatenate([self.mosaics[band].read(window, [0]) for band in bands])


@dataclass(eq=False, kw_only=True)
class FileSource:
    name: str
    native_grid: GeoBox
    extent: Geometry
    bands: tuple[Band, ...]
    scene_groups_by_stack: tuple[Sequence[AlignedSceneGroup], ...]
    """The files of all the bands, or those of each."""
    aliases: Mapping[str, int]
    """Band indices by the supplier's names, such as `B04`."""
    scenes: Sequence[FileScene]
    resampling: str
    key: str
    notes: tuple[str, ...]
    details: Mapping[str, Any]

    def build_layer(self, grid: GeoBox) -> Layer:
        key = compute_digest(self.key, grid)
        stacks = [
            [
                group.warp_to_grid(grid, self.resampling, f"{key}/{band}/{group_index}")
                for group_index, group in enumerate(stack)
            ]
            for band, stack in enumerate(self.scene_groups_by_stack)
        ]
        coarse_grids = [
            tuple(group.grid for group, warped in zip(groups, stack, strict=True) if warped.is_upsampled)
            for groups, stack in zip(self.scene_groups_by_stack, stacks, strict=True)
        ]
        coverage = shapely.union_all([outline for stack in stacks for warped in stack for outline in warped.outlines])
        return FileLayer(
            name=self.name,
            bands=self.bands,
            grid=grid,
            key=key,
            footprint=coverage.intersection(Window.from_grid(grid).box).buffer(
                -FOOTPRINT_INSET_PIXELS, join_style="mitre"
            ),
            upsampled=any(coarse_grids),
            coarse_grids=tuple(chain(*coarse_grids)),
            coarse_grids_by_mosaic=coarse_grids,
            height_unit=find_common_height_unit(scene.height_unit for scene in self.scenes),
            notes=self.notes,
            details=self.details,
            aliases=self.aliases,
            mosaics=tuple(
                Mosaic([mosaic_input for warped in stack for mosaic_input in warped.inputs]) for stack in stacks
            ),
        )
