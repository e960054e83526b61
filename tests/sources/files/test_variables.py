"""NetCDF, HDF5 and Zarr variables. The inputs are written without GDAL: by SciPy, or by the Zarr specification."""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio.shutil
import xarray as xr
from click.testing import CliRunner

from quadrat.core.errors import SourceError
from quadrat.raster.grid import Window
from quadrat.recipe.loading import load_recipe
from quadrat.scaffold import scaffold_recipe
from quadrat.sources.files.paths import find_files
from quadrat.sources.ingest import ingest
from quadrat.storage.store import open_store
from quadrat_flows.cli import main
from testkit.rasters import make_grid, read_tiled, write_raster
from tests.sources.files.support import make_noise, open_file_layer, open_file_source

RED, NIR = make_noise(2, 2, 6, 8, dtype="int16")
RED[0, 0, :2] = -999, 0
EXPECTED = np.concatenate([np.where(RED == -999, np.nan, RED * 0.01 - 0.1), NIR + 0.5])
BAND_NAMES = ["B04_2024_06_01", "B04_2024_07_01", "B08_2024_06_01", "B08_2024_07_01"]


def make_dataset():
    """Stored south up, and without CF attributes on x and y, as xarray users often write it."""
    scaling = {"scale_factor": 0.01, "add_offset": -0.1, "_FillValue": np.int16(-999)}
    variables = {
        "B04": (("t", "y", "x"), RED[:, ::-1], {"grid_mapping": "crs", **scaling}),
        "B08": (("t", "y", "x"), NIR[:, ::-1].astype("float32") + 0.5, {"grid_mapping": "crs"}),
        "quality": (("y", "x"), NIR[0], {"grid_mapping": "crs", "flag_meanings": "clear cloud"}),
        "crs": ((), np.int32(0), pyproj.CRS(32633).to_cf()),
    }
    time = ("t", np.array([0, 30], "int32"), {"units": "days since 2024-06-01"})
    return xr.Dataset(variables, {"t": time, "y": 5_799_945 + 10.0 * np.arange(6), "x": 500_005 + 10.0 * np.arange(8)})


def write_netcdf(directory, dataset):
    dataset.to_netcdf(directory / "cube.nc", engine="scipy")
    return directory / "cube.nc"


def write_zarr(directory, dataset, version=2):
    """Each array has chunks of one step along its first dimension."""
    store, documents = open_store(directory / "cube.zarr"), {}
    documents |= (
        {".zgroup": {"zarr_format": 2}} if version == 2 else {"zarr.json": {"zarr_format": 3, "node_type": "group"}}
    )
    for name, variable in dataset.variables.items():
        attributes = {key: np.asarray(value).tolist() for key, value in variable.attrs.items()}
        chunk_shape = [1, *variable.shape[1:]][: variable.ndim]
        if version == 2:
            documents[f"{name}/.zarray"] = {
                "zarr_format": 2,
                "shape": variable.shape,
                "chunks": chunk_shape,
                "dtype": variable.dtype.str,
                "fill_value": attributes.pop("_FillValue", None),
                "compressor": {"id": "zlib", "level": 1},
                "filters": None,
                "order": "C",
            }
            documents[f"{name}/.zattrs"] = attributes | {"_ARRAY_DIMENSIONS": variable.dims}
        else:
            documents[f"{name}/zarr.json"] = {
                "zarr_format": 3,
                "node_type": "array",
                "shape": variable.shape,
                "data_type": variable.dtype.name,
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
                "chunk_key_encoding": {"name": "default"},
                "fill_value": 0,
                "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
                "attributes": attributes,
                "dimension_names": variable.dims,
            }
        for index, chunk in enumerate(variable.values if variable.ndim else []):
            key = [str(index)] + ["0"] * (variable.ndim - 1)
            if version == 2:
                store.write(f"{name}/{'.'.join(key)}", zlib.compress(chunk.tobytes()))
            else:
                store.write(f"{name}/c/{'/'.join(key)}", chunk.tobytes())
    for path, document in documents.items():
        store.write_json(path, document)
    return directory / "cube.zarr"


def write_zarr_3(directory, dataset):
    return write_zarr(directory, dataset, version=3)


def read_pixels(path, **settings):
    return read_tiled(open_file_layer(path, **settings), 5)


parametrize_formats = pytest.mark.parametrize("write", [write_netcdf, write_zarr, write_zarr_3])


@parametrize_formats
def test_variables_are_scaled_masked_bands_named_by_date(tmp_path, write):
    path = write(tmp_path, make_dataset())
    layer = open_file_layer(path)
    assert [band.name for band in layer.bands] == BAND_NAMES
    assert layer.grid == make_grid(6, 8)
    np.testing.assert_allclose(read_tiled(layer, 5), EXPECTED, atol=1e-6)
    for selection in (f"{path}/B08", f'NETCDF:"{path}":B08', f"{tmp_path}/*{path.suffix}/B08"):
        np.testing.assert_array_equal(read_pixels(selection), EXPECTED[2:])
    np.testing.assert_array_equal(read_pixels(tmp_path, bands=["quality"])[0], NIR[0, ::-1])
    with pytest.raises(SourceError, match="B04, B08"):
        open_file_layer(f"{path}/B12")


def test_zarr_3_stores_the_fill_value_of_floats_in_base64(tmp_path):
    dataset = make_dataset()[["B08", "crs"]]
    dataset["B08"].attrs["_FillValue"] = base64.b64encode(np.float64(NIR[0, 0, 0] + 0.5).tobytes()).decode()
    np.testing.assert_array_equal(np.isnan(read_pixels(write_zarr_3(tmp_path, dataset))), NIR[0, 0, 0] == NIR)


@parametrize_formats
def test_transposed_and_uneven_coordinates_are_refused(tmp_path, write):
    latitudes = ("lat", np.array([40, 40.01, 40.02, 40.03]), {"units": "degrees_north"})
    longitudes = ("lon", 60 + np.arange(4) / 100, {"units": "degrees_east"})
    dataset = xr.Dataset({"tas": (("lat", "lon"), NIR[0, :4, :4])}, {"lat": latitudes, "lon": longitudes})
    assert open_file_layer(write(tmp_path, dataset)).grid.crs.epsg == 4326
    with pytest.raises(SourceError, match=r"are not \(lat, lon\)"):
        open_file_layer(write(tmp_path, dataset.transpose()))
    with pytest.raises(SourceError, match="evenly spaced"):
        open_file_layer(write(tmp_path, dataset.assign_coords(lat=("lat", [40, 40.001, 40.002, 40.03], latitudes[2]))))


@parametrize_formats
def test_a_wavelength_dimension_gives_wavelengths(tmp_path, write):
    dataset = make_dataset()[["B08", "crs"]].rename(t="wavelength").assign_coords(wavelength=[550.0, 660.0])
    assert [band.wavelength for band in open_file_layer(write(tmp_path, dataset)).bands] == [550, 660]


@parametrize_formats
def test_a_rewritten_file_is_read_again(tmp_path, write):
    dataset = make_dataset()
    before = open_file_source(path := write(tmp_path, dataset))
    read_pixels(path)
    dataset["B08"] += 1
    assert open_file_source(write(tmp_path, dataset)).key != before.key
    np.testing.assert_array_equal(read_pixels(path)[2:], EXPECTED[2:] + 1)


def test_hdf5_with_cf_coordinates_is_georeferenced(tmp_path):
    source = write_raster(tmp_path / "source.tif", NIR)
    rasterio.shutil.copy(source, tmp_path / "cube.nc", driver="netCDF", format="NC4")
    layer = open_file_layer((tmp_path / "cube.nc").rename(tmp_path / "cube.h5"))
    assert layer.grid == make_grid(6, 8)
    np.testing.assert_array_equal(layer.read(Window.from_grid(layer.grid)), NIR)


@parametrize_formats
def test_init_and_ingest_accept_variables(tmp_path, write):
    path = write(tmp_path, make_dataset().isel(t=[1]))
    scaffold_recipe([str(tmp_path)], tmp_path / "recipe.yaml")
    [source] = load_recipe(str(tmp_path / "recipe.yaml")).sources.values()
    assert source.path == (str(path),)

    [href] = ingest(path, tmp_path / "catalog", "cubes")
    assert json.loads(Path(href).read_text())["properties"]["datetime"] == "2024-07-01T00:00:00Z"
    np.testing.assert_allclose(read_pixels(tmp_path / "catalog/**/*.tif"), EXPECTED[1::2], atol=1e-6)


@pytest.mark.parametrize(("command", "target"), [("features", "layer.tif"), ("stats", "plots.csv")])
def test_exports_print_the_notes_of_sources(tmp_path, command, target):
    write_netcdf(tmp_path, make_dataset())
    (tmp_path / "points.csv").write_text("x,y,class\n500015,5799985,a\n")
    reference = {"path": "points.csv", "label": "class", "crs": "EPSG:32633"}
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(json.dumps({"name": "site", "sources": {"cube": "cube.nc"}, "reference": reference}))
    layer = ["cube"] if command == "features" else []
    result = CliRunner().invoke(main, [command, str(recipe), *layer, "--to", str(tmp_path / target)])
    assert result.stdout == f"{tmp_path / target}\n"
    assert "Note: cube: left out 1 band" in result.stderr


def test_ground_control_points_are_named_and_warping_resolves_them(tmp_path):
    from rasterio.control import GroundControlPoint
    from rasterio.vrt import WarpedVRT

    points = [GroundControlPoint(row, col, 15 + col / 1000, 52 + row / 1000) for row in (0, 6) for col in (0, 8)]
    profile = {"driver": "GTiff", "height": 6, "width": 8, "count": 1, "dtype": "int16", "crs": "EPSG:4326"}
    with rasterio.open(tmp_path / "vv.tif", "w", gcps=points, **profile) as dataset:
        dataset.write(NIR[:1])
    with pytest.raises(SourceError, match=r"ground control points.*gdalwarp"):
        open_file_layer(tmp_path / "vv.tif")
    with rasterio.open(tmp_path / "vv.tif") as dataset, WarpedVRT(dataset, nodata=0) as warped:
        rasterio.shutil.copy(warped, tmp_path / "warped.tif")
    np.testing.assert_array_equal(read_pixels(tmp_path / "warped.tif")[0], NIR[0, ::-1])


@pytest.mark.integration
@parametrize_formats
def test_variables_are_read_from_s3(tmp_path, bucket, write):
    path = write(tmp_path, make_dataset())
    for file in filter(lambda file: file.is_file(), tmp_path.rglob("*")):
        open_store(bucket).upload(f"cubes/{file.relative_to(tmp_path)}", file)
    for location in (f"{bucket}/cubes/{path.name}", f"{bucket}/cubes", f"{bucket}/cubes/*{path.suffix}"):
        np.testing.assert_allclose(read_pixels(location), EXPECTED, atol=1e-6)


@pytest.mark.integration
def test_recursive_s3_glob_matches_complete_names(bucket):
    for name in ("dtm.tif", "old_dtm.tif", "a/dtm.tif", "a/old_dtm.tif", "a/b/dtm.tif"):
        open_store(bucket).write(name, b"")
    assert find_files([f"{bucket}/**/dtm.tif"]) == [f"{bucket}/{prefix}dtm.tif" for prefix in ("a/b/", "a/", "")]
