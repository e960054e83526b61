"""Stored COGs against those that GDAL writes in one process, and against rio-cogeo's validator."""

import struct
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from odc.geo.crs import CRS
from rasterio.errors import RasterioIOError
from rio_cogeo import cog_validate

from quadrat.core.errors import CacheMissError, RecipeError, StoreError
from quadrat.execution.cache import CacheStore
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band
from quadrat.raster.stored_cog import RasterSpec, compress_rasters, header
from quadrat.raster.stored_cog import spec as spec_module
from quadrat.raster.stored_cog.web_mercator import reproject_to_web_mercator
from quadrat.storage.store import LocalStore, open_store
from testkit.rasters import make_grid
from tests.runners import PicklingRunner

PALETTE = {code: (40 * code, 0, 9, 255) for code in range(5)}
CLASS_MAP = {"dtype": "uint8", "nodata": 0, "palette": PALETTE, "tags": {"CLASS_1": "Dąb <&>"}}
PERCENTAGES = {"dtype": "uint8", "nodata": 255}


def create_spec(grid, band_count, **options):
    rng, dtype = np.random.default_rng(0), options.get("dtype", "float32")
    pixels = rng.integers(1, 5 if "palette" in options else 100, (band_count, *grid.shape)).astype(dtype)
    pixels[:, rng.random(grid.shape) < 0.3] = pixels[:, :9, :9] = options.get("nodata", np.nan)
    bands = [Band(f"b{index}", 400 + index) for index in range(band_count)]
    return RasterSpec("key", grid, bands, [Window.from_grid(grid)], lambda window: pixels[:, *window.slices], **options)


def compress_raster(spec, directory):
    workspace = Workspace(CacheStore.wrap(open_store(directory / "cache")), ThreadRunner(2))
    return compress_rasters({"raster": spec}, workspace)["raster"]


def write_stored_cog(spec, directory):
    compress_raster(spec, directory).upload(open_store(directory), "actual.tif")
    assert cog_validate(directory / "actual.tif", quiet=True)[:2] == (True, [])
    return directory / "actual.tif"


def write_gdal_cog(spec, directory):
    options = {name: getattr(spec, name) for name in ("dtype", "nodata", "palette", "tags", "with_overviews")}
    tiles = [(window, spec.read_pixels(window)) for window in spec.windows]
    write_cog(directory / "expected.tif", spec.grid, spec.bands, tiles, **options)
    return directory / "expected.tif"


def read_metadata(path):
    with rasterio.open(path) as raster:
        return {
            **raster.profile,
            "nodata": str(raster.nodata),
            "tags": [raster.tags(band) for band in (0, *raster.indexes)],
            "structure": raster.tags(ns="IMAGE_STRUCTURE"),
            "bands": (raster.descriptions, raster.colorinterp),
            "palette": raster.colormap(1) if raster.colorinterp[0].name == "palette" else None,
            "overviews": raster.overviews(1),
        }


def read_pixels(path, **options):
    with rasterio.open(path, **options) as raster:
        return raster.read()


@pytest.mark.parametrize(
    ("shape", "band_count", "options"),
    [
        ((1, 1), 1, CLASS_MAP),
        ((531, 1027), 1, CLASS_MAP),
        ((1029, 515), 4, PERCENTAGES),
        ((130, 262), 40, PERCENTAGES),
        ((515, 1100), 2, {}),
        ((515, 600), 3, PERCENTAGES | {"with_overviews": False}),
    ],
)
def test_pixels_overviews_and_metadata_equal_those_of_gdal(tmp_path, monkeypatch, shape, band_count, options):
    monkeypatch.setattr(spec_module, "MAX_SEGMENT_WIDTH", 512)
    spec = create_spec(make_grid(*shape), band_count, **options)
    actual, expected = write_stored_cog(spec, tmp_path), write_gdal_cog(spec, tmp_path)
    assert read_metadata(actual) == read_metadata(expected)
    np.testing.assert_array_equal(read_pixels(actual), read_pixels(expected))
    for level in range(len(spec.level_shapes) - 1):
        actual_overview, expected_overview = (read_pixels(path, overview_level=level) for path in (actual, expected))
        # GDAL's floating-point weights can round a mean of exactly x.5 down.
        np.testing.assert_allclose(actual_overview, expected_overview, atol=0 if spec.palette else 1)
        assert np.isclose(actual_overview, expected_overview, equal_nan=True).mean() > 0.995


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_blocks_have_the_declared_order_leaders_and_trailers(tmp_path, monkeypatch, is_bigtiff):
    if is_bigtiff:
        monkeypatch.setattr(header, "MAX_CLASSIC_TIFF_BYTES", 0)
    spec = create_spec(make_grid(520, 600), 1, **CLASS_MAP)
    path = write_stored_cog(spec, tmp_path)
    np.testing.assert_array_equal(read_pixels(path), spec.read_pixels(spec.windows[0]))
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_bigtiff == is_bigtiff
        blocks = [
            block for page in tiff.pages[::-1] for block in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]
    content = path.read_bytes()
    payloads = [content[offset : offset + size] for offset, size in blocks]
    assert content[blocks[0][0] - 4 :] == b"".join(struct.pack("<I", len(data)) + data + data[-4:] for data in payloads)


def test_sparse_raster_stores_only_blocks_with_data(tmp_path):
    windows = [Window(100, 100, 64, 64), Window(100, 900, 8, 8), Window(7990, 8990, 10, 10)]

    def read_window(window):
        pixels = np.zeros((1, *window.shape), np.uint8)
        for overlap in (window.intersect(other) for other in windows):
            pixels[:, *overlap.get_slices_in(window)] = 3
        return pixels

    spec = RasterSpec("key", make_grid(8000, 9000), [Band("class")], windows, read_window, **CLASS_MAP)
    path = write_stored_cog(spec, tmp_path)
    with tifffile.TiffFile(path) as tiff:
        assert [np.count_nonzero(page.databytecounts) for page in tiff.pages] == [6]
    np.testing.assert_array_equal(read_pixels(path), read_window(Window.from_grid(spec.grid)))


@pytest.mark.parametrize(
    "grid",
    [
        make_grid(300, 420),
        make_grid(170, 200, 1, "EPSG:4326", (-100, 90)),
    ],
    ids=["utm", "polar degrees"],
)
def test_web_mercator_has_the_grid_and_pixels_of_gdal(tmp_path, grid):
    codes = (np.indices(grid.shape).sum(axis=0, keepdims=True) // 40 % 4 + 1).astype(np.uint8)
    spec = replace(create_spec(grid, 1, **CLASS_MAP), read_pixels=lambda window: codes[:, *window.slices])
    actual, expected = write_stored_cog(reproject_to_web_mercator(spec), tmp_path), tmp_path / "warped.tif"
    options = {"tiling_scheme": "GoogleMapsCompatible", "zoom_level_strategy": "upper", "add_alpha": False}
    rasterio.shutil.copy(write_gdal_cog(spec, tmp_path), expected, driver="COG", warp_resampling="nearest", **options)
    with rasterio.open(actual) as raster, rasterio.open(expected) as peer:
        assert raster.transform.almost_equals(peer.transform)
        assert (raster.crs, raster.block_shapes, raster.overviews(1)) == (
            peer.crs,
            peer.block_shapes,
            peer.overviews(1),
        )
        assert (raster.tags(), raster.tags(ns="TILING_SCHEME")) == (peer.tags(), peer.tags(ns="TILING_SCHEME"))
        # Both approximate the projection within 0.125 px, along different lines.
        assert (raster.read() == peer.read()).mean() > 0.998


@pytest.mark.parametrize(
    "grid",
    [make_grid(60, 80, 100, "EPSG:32760", (815_000, 8_140_000)), make_grid(60, 80, 0.001, "EPSG:4326", (179.96, -16))],
    ids=["utm", "degrees"],
)
def test_web_mercator_keeps_every_pixel_across_the_antimeridian(tmp_path, grid):
    rows, cols = np.indices(grid.shape)
    values = (rows // 5 * 100 + cols // 5).astype(np.float32)[None]
    spec = replace(create_spec(grid, 1), read_pixels=lambda window: values[:, *window.slices])
    centres = grid.transform * (cols[2::5, 2::5] + 0.5, rows[2::5, 2::5] + 0.5)
    x, y = grid.crs.transformer_to_crs(CRS("EPSG:3857"))(*centres)
    assert x.min() < 0 < x.max()
    with rasterio.open(write_stored_cog(reproject_to_web_mercator(spec), tmp_path)) as raster:
        actual = raster.read(1)[rasterio.transform.rowcol(raster.transform, x.ravel() % 40_075_016.686, y.ravel())]
    np.testing.assert_array_equal(actual, values[0, 2::5, 2::5].ravel())


def test_web_mercator_of_a_grid_beyond_its_latitudes_is_nodata(tmp_path):
    spec = create_spec(make_grid(10, 10, 10_000, "EPSG:3031", (-50_000, 50_000)), 1)
    assert np.isnan(read_pixels(write_stored_cog(reproject_to_web_mercator(spec), tmp_path))).all()


@pytest.mark.parametrize("error", [StoreError("AccessDenied"), FileNotFoundError("NoSuchUpload")])
def test_calling_process_uploads_the_file_if_the_workers_cannot(tmp_path, monkeypatch, error):
    monkeypatch.setattr(LocalStore, "write_parts", Mock(side_effect=error))
    spec = create_spec(make_grid(10, 10), 1)
    compress_raster(spec, tmp_path).upload_in_parts(open_store(tmp_path), "map.tif", ThreadRunner(1))
    np.testing.assert_array_equal(read_pixels(tmp_path / "map.tif"), spec.read_pixels(Window.from_grid(spec.grid)))


def test_crs_without_an_epsg_code_is_stored_or_refused(tmp_path):
    grid = make_grid(2, 2, 10, "+proj=moll +lon_0=11 +datum=WGS84")
    with rasterio.open(write_stored_cog(create_spec(grid, 1), tmp_path)) as raster:
        assert raster.crs.to_dict().items() >= {"proj": "moll", "lon_0": 11}.items()
    grid = make_grid(2, 2, 10, "+proj=eqearth +lon_0=11 +datum=WGS84")
    with pytest.raises(RecipeError, match=r"Equal Earth.*grid\.crs"):
        create_spec(grid, 1)
    with pytest.raises(RecipeError, match="Equal Earth"):
        write_cog(tmp_path / "refused.tif", grid, [Band("b")], [])


def test_partial_download_has_only_the_overviews(tmp_path):
    spec = create_spec(make_grid(40, 1100), 1, **CLASS_MAP)
    compress_raster(spec, tmp_path).download(partial := tmp_path / "partial.tif", max_side=550)
    expected = read_pixels(write_gdal_cog(spec, tmp_path), overview_level=0)
    np.testing.assert_array_equal(read_pixels(partial, overview_level=0), expected)
    with pytest.raises(RasterioIOError):
        read_pixels(partial)


@pytest.mark.parametrize("target_type", ["local", pytest.param("s3", marks=pytest.mark.integration)])
def test_lost_segment_aborts_the_upload_and_is_recomputed(tmp_path, request, target_type):
    target = open_store(request.getfixturevalue("bucket") if target_type == "s3" else tmp_path / "output")
    # On S3, the file is large enough for a multipart upload.
    spec = create_spec(make_grid(2600 if target_type == "s3" else 10, 2600), 1)
    cog = compress_raster(spec, tmp_path)
    cog.download(tmp_path / "expected.tif")
    assert target_type == "local" or cog.size > 9 * 2**20
    cog.store.delete(cog.segments[-1].path)
    with pytest.raises(CacheMissError):
        cog.upload(target, "map.tif")
    assert target.list_names() == []
    compress_raster(spec, tmp_path).upload(target, "map.tif")
    assert target.read("map.tif") == (tmp_path / "expected.tif").read_bytes()


@pytest.mark.integration
def test_workers_upload_the_same_bytes_in_parts_or_nothing(tmp_path, bucket):
    workspace = Workspace(CacheStore.wrap(open_store(f"{bucket}/cache")), ThreadRunner(2))
    cog = compress_rasters({"raster": create_spec(make_grid(3200, 3200), 1)}, workspace)["raster"]
    cog.download(tmp_path / "expected.tif")
    target = open_store(f"{bucket}/output")
    assert cog.needs_multipart_upload(target)
    assert not cog.needs_multipart_upload(open_store(tmp_path))
    cog.upload_in_parts(target, "map.tif", PicklingRunner(2))
    assert target.read("map.tif") == (tmp_path / "expected.tif").read_bytes()
    cog.store.delete(cog.segments[-1].path)
    with pytest.raises(CacheMissError):
        cog.upload_in_parts(target, "incomplete.tif", PicklingRunner(2))
    assert target.list_names() == ["map.tif"]
