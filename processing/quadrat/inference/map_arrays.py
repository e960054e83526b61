"""A published raster as an `xarray.DataArray`."""

from typing import TYPE_CHECKING

from odc.geo.geobox import GeoBox
from rasterio.io import DatasetReader

from quadrat.core.errors import StoreError
from quadrat.core.formatting import format_suggestion
from quadrat.runs import layout
from quadrat.runs.reader import RunReader
from quadrat.sources.gdal import read_raster

if TYPE_CHECKING:
    import xarray as xr


def read_map_array(run: RunReader, name: str) -> xr.DataArray:
    """Read the raster whose STAC asset key is `name` into memory. A class map has its legend in `attrs`."""
    assets = {key: asset["href"].removeprefix("./") for key, asset in RunReader(run.store).item["assets"].items()}
    paths = {key: path for key, path in assets.items() if path.endswith(".tif")}
    if not run.has_map:
        raise StoreError(f"The run {run.uri} has no map, because it was made with `map: false`.")
    if (name := name.removesuffix(".tif")) not in paths:
        raise StoreError(f"The run {run.uri} has no raster '{name}'. {format_suggestion(name, paths)}")
    array = read_raster(run.get_href(paths[name]), _read_array, version=(run.id, run.created))
    if paths[name].endswith((layout.CLASS_MAP, layout.WEB_MERCATOR_MAP)) and array.dtype == "uint8":
        codes, labels, colors = (
            [entry[key] for entry in run.accuracy["classes"]] for key in ("code", "label", "color")
        )
        array.attrs |= {"codes": codes, "labels": labels, "colors": colors}
    return array.rename(name)


def _read_array(raster: DatasetReader) -> xr.DataArray:
    from odc.geo.xr import wrap_xr

    grid = GeoBox(raster.shape, raster.transform, raster.crs.to_wkt())
    if raster.count == 1:
        return wrap_xr(raster.read(1), grid, nodata=raster.nodata)
    bands = [description or str(number) for number, description in enumerate(raster.descriptions, 1)]
    array = wrap_xr(raster.read(), grid, nodata=raster.nodata, axis=1, dims=("band", *grid.dimensions))
    return array.assign_coords(band=bands)
