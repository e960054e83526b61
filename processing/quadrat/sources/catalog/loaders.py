"""Read the raw values of one asset on a window of its native grid, from its open dataset or through a STAC loader.

Scaling, masking and resampling are applied afterwards, so the choice of loader cannot change a value.
"""

import importlib.util
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pystac
import rasterio
from odc.geo.geobox import GeoBox
from pystac.extensions.projection import ProjectionExtension
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from quadrat.core.errors import RecipeError
from quadrat.raster.grid import Window
from quadrat.raster.grid_serialization import serialize_shape_and_transform
from quadrat.raster.layer import Pixels

# Both libraries open the file again. They keep the caller's credentials, and the header that its handle fetched.
NESTED_GDAL_OPTIONS = {"session": DummySession(), "CPL_VSIL_CURL_NON_CACHED": ""}
SMALL_INTEGER_DTYPES = ("uint8", "int8", "uint16", "int16")
"""float32 represents these exactly, so nodata can be compared after the conversion."""


def read_window(dataset: DatasetReader, window: Window) -> Pixels:
    """Read (row, column) values on a `window` inside the open `dataset`, with NaN for the file's nodata."""
    values = dataset.read(1, window=window.slices, out_dtype="float32")
    if MaskFlags.per_dataset in dataset.mask_flag_enums[0] or dataset.dtypes[0] not in SMALL_INTEGER_DTYPES:
        values[dataset.read_masks(1, window=window.slices) == 0] = np.nan
    elif dataset.nodata is not None:
        # `read_masks` would read the band again.
        values[values == np.float32(dataset.nodata)] = np.nan
    return values


def load_window(loader: str, dataset: DatasetReader, grid: GeoBox, window: Window) -> Pixels:
    """Return the result of `read_window` through `loader`, which reopens the file. `grid` is the file's."""
    if not dataset.crs or MaskFlags.per_dataset in dataset.mask_flag_enums[0] or dataset.driver != "GTiff":
        # Neither library reads a file whose CRS is only in its Item, and odc-stac ignores mask bands. Reopening
        # would discard decoded JPEG 2000 tiles.
        return read_window(dataset, window)
    return (_load_with_stackstac if loader == "stackstac" else _load_with_odc_stac)(dataset, grid, window)


def _load_with_odc_stac(dataset: DatasetReader, grid: GeoBox, window: Window) -> Pixels:
    # Imported lazily: odc-stac loads Dask, which is slow to import and which file sources do not need.
    import odc.stac
    from odc.loader import RioDriver

    class InheritedEnvironmentDriver(RioDriver):
        """Keeps the caller's GDAL options and credentials, which odc-stac would otherwise replace."""

        def capture_env(self) -> dict[str, Any]:
            return {}

        def restore_env(self, env: dict[str, Any], load_state: Any) -> AbstractContextManager[None]:
            return rasterio.Env(**NESTED_GDAL_OPTIONS)

    loaded = odc.stac.load(
        [_build_item(dataset, grid)],
        geobox=window.to_geobox(grid),
        dtype="float32",
        nodata=np.nan,
        driver=InheritedEnvironmentDriver(),
    )
    return loaded["band"].values[0]


def _load_with_stackstac(dataset: DatasetReader, grid: GeoBox, window: Window) -> Pixels:
    import stackstac

    if grid.crs.epsg is None or not grid.axis_aligned:
        raise RecipeError("loader: stackstac reads only north-up files with an EPSG code. Leave `loader` out.")
    window_grid = window.to_geobox(grid)
    asset = {"href": dataset.name, "proj:epsg": grid.crs.epsg, "proj:bbox": tuple(grid.boundingbox)}
    try:
        stack = stackstac.stack(
            [{"id": "scene", "properties": {"datetime": None}, "assets": {"band": asset}}],
            assets=["band"],
            epsg=grid.crs.epsg,
            bounds=tuple(window_grid.boundingbox),
            resolution=(window_grid.resolution.x, -window_grid.resolution.y),
            snap_bounds=False,
            rescale=False,
            dtype="float32",
            fill_value=np.float32("nan"),
            chunksize=-1,
            gdal_env=stackstac.rio_env.LayeredEnv(NESTED_GDAL_OPTIONS),
            errors_as_nodata=(),
        )
        return stack.data.compute(scheduler="synchronous")[0, 0]
    except RuntimeError as error:
        # Unwrap GDAL's error, which `read_raster` retries and translates.
        raise (error.__cause__ or error) from None


def _build_item(dataset: DatasetReader, grid: GeoBox) -> pystac.Item:
    """Build an Item from the open `dataset`, because the catalogue's metadata can disagree with the file."""
    return pystac.Item(
        "scene",
        None,
        None,
        datetime(2000, 1, 1, tzinfo=UTC),
        {},
        stac_extensions=[ProjectionExtension.get_schema_uri()],
        assets={
            "band": pystac.Asset(
                dataset.name,
                media_type=pystac.MediaType.GEOTIFF,
                roles=["data"],
                extra_fields={"proj:wkt2": grid.crs.wkt, **serialize_shape_and_transform(grid, "proj:")},
            )
        },
    )


def validate_loader(name: str) -> None:
    if name == "stackstac" and importlib.util.find_spec(name) is None:
        raise RecipeError("loader: stackstac is not installed. Install quadrat[stackstac], or leave `loader` out.")
