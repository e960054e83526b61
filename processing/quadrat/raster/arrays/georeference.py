"""The georeference of an xarray object, from its coordinates, because slicing does not update its transform."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from quadrat.core.errors import SourceError
from quadrat.raster.longitudes import PERIOD

Raster = xr.DataArray | xr.Dataset
SpatialDims = tuple[str, str]
"""The dimensions of rows and of columns."""

X_DIMENSION_NAMES = ("x", "east", "lon")
PIXEL_TOLERANCE = 0.05
"""The maximum deviation of a rounded coordinate from a regular grid, in pixels."""


class ArrayGeoreference(NamedTuple):
    dims: SpatialDims
    grid: GeoBox
    """In the array's order of rows and columns."""
    source_coordinates: Mapping[Hashable, xr.Variable]
    """The coordinates to copy to results. Recomputed ones can differ in the last digit, and would not align."""

    @property
    def flips(self) -> tuple[slice, slice]:
        """The slices that flip the array to north up, and back. Texture, noise and flatness depend on orientation."""
        transform, aligned = self.grid.transform, self.grid.axis_aligned
        rows, cols = (slice(None, None, -1 if aligned and flip else 1) for flip in (transform.e > 0, transform.a < 0))
        return rows, cols

    @property
    def north_up_grid(self) -> GeoBox:
        rows, cols = self.flips
        grid = self.grid.flipy() if rows.step < 0 else self.grid
        return grid.flipx() if cols.step < 0 else grid

    def build_coordinates(self) -> dict[Hashable, Any]:
        has_axes = all(dim in self.source_coordinates for dim in self.dims)
        coords = dict(self.source_coordinates)
        if not has_axes or "spatial_ref" not in coords:
            coords = {name: coord.variable for name, coord in xr_coords(self.grid, dims=self.dims).items()} | coords
        # A rotated grid's axes count pixels of the declared transform, which must therefore be preserved.
        if self.grid.axis_aligned or not has_axes:
            coords["spatial_ref"] = coords["spatial_ref"].copy()
            coords["spatial_ref"].attrs["GeoTransform"] = " ".join(map(str, self.grid.transform.to_gdal()))
        return coords


def get_georeference(raster: Raster) -> ArrayGeoreference:
    if empty := [dim for dim, size in raster.sizes.items() if not size]:
        raise SourceError(f"The array is empty along '{empty[0]}'. A slice of y must run in the order of its values.")
    coords, accessor = raster.coords.variables, raster.odc
    # The accessor caches its first result, even after a CRS was written in place.
    if accessor.crs_coord is None or coords.get(accessor.crs_coord.name) is not accessor.crs_coord.variable:
        accessor = accessor.uncached
    grid, dims = accessor.geobox, accessor.spatial_dims
    if dims and _is_x_dimension(dims[0], coords) and not _is_x_dimension(dims[1], coords):
        dims = dims[::-1]
        grid = raster.rename(dict(zip(dims, "yx", strict=True))).odc.geobox
    if not isinstance(grid, GeoBox) or grid.crs is None:
        raise SourceError(
            "The array has no CRS or no regular grid. Open it with rioxarray, or with xarray's decode_coords='all', "
            "or call .odc.assign_crs()."
        )
    source_coordinates = {name: coords[name] for name in (*dims, "spatial_ref") if name in coords}
    transform = grid.transform
    if all(dim in source_coordinates for dim in dims):
        rows, cols = (source_coordinates[dim].values for dim in dims)
        if grid.crs.geographic and grid.axis_aligned:
            # Longitudes jump by 360 where a selection crosses the edge of their range.
            cols = np.unwrap(cols, period=PERIOD).astype(cols.dtype)
        fitted = _fit_transform(rows, cols, transform)
        transform = fitted if grid.axis_aligned else transform
    elif "xc" in coords and "yc" in coords:
        transform = _fit_rotated_transform(raster, dims, transform)
    if _has_corner_coordinates(raster, transform):
        transform = Affine.translation(abs(transform.a) / 2, -abs(transform.e) / 2) * transform
        source_coordinates = {}
    return ArrayGeoreference(
        dims, grid if transform == grid.transform else GeoBox(grid.shape, transform, grid.crs), source_coordinates
    )


def _is_x_dimension(dim: str, coords: Mapping[Hashable, xr.Variable]) -> bool:
    name = coords[dim].attrs.get("axis", dim) if dim in coords else dim
    return str(name).lower().startswith(X_DIMENSION_NAMES)


def _fit_transform(rows: np.ndarray, cols: np.ndarray, declared_transform: Affine) -> Affine:
    """Fit all coordinates. odc-geo reads only the first two, which hides gaps and amplifies float32 rounding."""
    (height, top), (width, left) = (
        _fit_axis("rows", rows, declared_transform.e, declared_transform.f),
        _fit_axis("columns", cols, declared_transform.a, declared_transform.c),
    )
    return Affine(width, 0, left, 0, height, top)


def _fit_axis(axis_name: str, centres: np.ndarray, step: float, edge: float) -> tuple[float, float]:
    """Return the step and first edge of evenly spaced `centres`: `step` and `edge` themselves if they fit."""
    pixel_centres, exact = np.arange(len(centres)) + 0.5, centres.astype(float)
    if np.abs(edge + step * pixel_centres - exact).max() <= 1e-6 * abs(step):
        return step, edge
    if len(centres) > 1:
        step = float(exact[-1] - exact[0]) / (len(centres) - 1)
    edge = float(exact[0]) - step / 2
    tolerance = PIXEL_TOLERANCE * abs(step) + np.spacing(np.abs(centres).max())
    if not (step and np.abs(edge + step * pixel_centres - exact).max() <= tolerance):
        raise SourceError(
            f"The array's {axis_name} are not evenly spaced, as happens after dropna or where(drop=True). "
            "Keep the empty ones, or resample it to a regular grid."
        )
    return step, edge


def _fit_rotated_transform(raster: Raster, dims: SpatialDims, declared_transform: Affine) -> Affine:
    """Fit a rotated raster's per-pixel coordinates from rioxarray, which alone show how it was sliced."""
    x, y = (raster[name].transpose(*dims).values for name in ("xc", "yc"))
    cols, rows = (~declared_transform * (x[0], y[0]))[0], (~declared_transform * (x[:, 0], y[:, 0]))[1]
    return declared_transform * _fit_transform(np.asarray(rows), np.asarray(cols), Affine.identity())


def _has_corner_coordinates(raster: Raster, transform: Affine) -> bool:
    """Return whether coordinates are top left corners, as stackstac's are by default. Its `spec` has the grid."""
    spec_transform = getattr(raster.attrs.get("spec"), "transform", None)
    if not isinstance(spec_transform, Affine):
        return False
    in_pixels = ~spec_transform * transform
    sizes, edges = np.abs([in_pixels.a, in_pixels.e]), np.array([in_pixels.c, in_pixels.f])
    return bool(np.allclose(sizes, 1) and np.allclose(edges % 1, 0.5, atol=1e-3))
