"""Cloud Optimized GeoTIFFs, written tile by tile so that no process holds a whole raster."""

import math
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import rasterio.shutil
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import RasterioError
from rasterio.io import DatasetWriter, MemoryFile

from quadrat.core.errors import RecipeError, StoreError
from quadrat.execution.process import use_process_settings
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import CUBE_BANDS, Band

Palette = Mapping[int, tuple[int, int, int, int]]

# The cost of overviews follows the bounding box, and they would be almost empty below this coverage.
SPARSE_FRACTION = 0.02
SPARSE_VALUES = 50_000_000
# GDAL's COG driver visits every block of the bounding box, empty or not.
LARGE_RASTER_VALUES = 500_000_000
SMALL_BLOCK_SIZE, BLOCK_SIZE = 128, 512
MIN_FREE_DISK_BYTES = 2**30
GDAL_CACHE_BYTES = 256 * 2**20


@use_process_settings()
def write_cog(
    file: Path,
    grid: GeoBox,
    bands: Sequence[Band],
    tiles: Iterable[tuple[Window, np.ndarray]],
    *,
    dtype: str = "float32",
    nodata: float | None = np.nan,
    palette: Palette | None = None,
    tags: Mapping[str, str] | None = None,
    with_overviews: bool = True,
    describe: Callable[[DatasetWriter], None] | None = None,
) -> None:
    """Write (window, pixels) `tiles` to `file` atomically. Pixels outside all tiles are `nodata`.

    With a `palette` the values are class codes, and overviews use the mode so that they hold only existing codes.
    Masked arrays add a mask band. `describe` may add metadata before any pixel is written.
    `with_overviews=False` is for internal files: it also selects zstd, and takes an eighth of the time.
    """
    validate_geotiff_crs(grid.crs.to_wkt())
    block_size = choose_block_size(len(bands))
    resampling = Resampling.mode if palette else Resampling.average

    def create_geotiff(path: Path, **options: object) -> DatasetWriter:
        # By default, GDAL marks the last of four 8-bit bands as alpha.
        target = rasterio.open(
            path,
            "w",
            driver="GTiff",
            alpha="unspecified",
            width=grid.width,
            height=grid.height,
            count=len(bands),
            dtype=dtype,
            nodata=nodata,
            crs=grid.crs.to_wkt(),
            transform=grid.transform,
            tiled=True,
            blockxsize=SMALL_BLOCK_SIZE,
            blockysize=SMALL_BLOCK_SIZE,
            sparse_ok=True,
            bigtiff="yes",
            **options,
        )
        write_raster_metadata(target, bands, palette, tags or {})
        if describe:
            describe(target)
        return target

    with (
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
        translate_write_errors(file),
        tempfile.TemporaryDirectory(dir=file.parent, prefix=".draft-") as staging_directory,
    ):
        uncompressed_path, cog_path = Path(staging_directory, "uncompressed.tif"), Path(staging_directory, "cog.tif")
        checksums, has_mask = {}, False
        with create_geotiff(uncompressed_path, interleave="band") as target:
            for window, pixels in tiles:
                values = np.ascontiguousarray(np.ma.getdata(pixels), dtype)
                target.write(values, window=window.slices)
                if np.ma.isMaskedArray(pixels):
                    target.write_mask(~np.ma.getmaskarray(pixels).all(axis=0), window=window.slices)
                    has_mask = True
                checksums[window] = zlib.crc32(values.data)
            is_sparse = is_sparse_raster(grid, checksums, len(bands))
            # The COG driver's overviews are slow on many bands, but only they have no dark border along a mask.
            if with_overviews and not is_sparse and not has_mask:
                _add_overviews(target, block_size, resampling)
        if is_sparse and not has_mask and grid.width * grid.height * len(bands) > LARGE_RASTER_VALUES:
            # Without overviews, a GeoTIFF with its blocks in order after the IFD is a valid COG.
            with (
                rasterio.open(uncompressed_path) as source,
                create_geotiff(cog_path, compress="deflate", zlevel=1) as target,
            ):
                for block in sorted(
                    {block for part in checksums for block in list_intersecting_blocks(part, SMALL_BLOCK_SIZE, grid)}
                ):
                    target.write(source.read(window=block.slices), window=block.slices)
        else:
            _convert_to_cog(
                uncompressed_path, cog_path, dtype, resampling, None if is_sparse else block_size, with_overviews
            )
        # Verifying uint8 maps is fast. Wider types are verified only if the disk may have filled up.
        if (
            dtype == "uint8"
            or shutil.disk_usage(staging_directory).free < uncompressed_path.stat().st_size + MIN_FREE_DISK_BYTES
        ):
            _verify_checksums(cog_path, checksums, block_size)
        cog_path.replace(file)


@lru_cache(8)
def validate_geotiff_crs(wkt: str) -> None:
    """Raise `RecipeError` for a CRS that GDAL would store in a sidecar file, which is never published."""
    profile = {"count": 1, "height": 1, "width": 1, "dtype": "uint8", "transform": Affine.scale(2, -2)}
    with MemoryFile() as memory:
        memory.open(driver="GTiff", crs=wkt, **profile).close()
        with memory.open(GEOREF_SOURCES="INTERNAL") as dataset:
            if dataset.crs:
                return
    crs = pyproj.CRS(wkt)
    method = crs.coordinate_operation.method_name if crs.coordinate_operation else crs.type_name
    raise RecipeError(
        f"A GeoTIFF cannot store the CRS '{crs.name}' ({method}). "
        "Set grid.crs to a CRS with an EPSG code, or reproject a file before ingesting it."
    )


def choose_block_size(band_count: int) -> int:
    return SMALL_BLOCK_SIZE if band_count > CUBE_BANDS else BLOCK_SIZE


def is_sparse_raster(grid: GeoBox, windows: Iterable[Window], band_count: int) -> bool:
    """Return whether `grid` is large, and the disjoint `windows` with data cover almost none of it."""
    pixel_count, covered_pixel_count = grid.width * grid.height, sum(math.prod(window.shape) for window in windows)
    return covered_pixel_count < SPARSE_FRACTION * pixel_count and pixel_count * band_count > SPARSE_VALUES


def write_raster_metadata(
    dataset: DatasetWriter, bands: Sequence[Band], palette: Palette | None, tags: Mapping[str, str]
) -> None:
    dataset.update_tags(**tags)
    if palette:
        dataset.write_colormap(1, palette)
    for band_number, band in enumerate(bands, 1):
        dataset.set_band_description(band_number, band.name)
        if band.wavelength is not None:
            dataset.update_tags(band_number, wavelength=f"{band.wavelength:g}", wavelength_units="nanometers")


def get_compression_options(dtype: str, has_palette: bool, with_overviews: bool) -> dict[str, object]:
    """Return creation options of GDAL's COG driver."""
    return {
        "compress": "deflate" if with_overviews else "zstd",
        "level": 4 if with_overviews and dtype == "uint8" else 1,
        "predictor": "no" if has_palette else "yes",
    }


def use_gdal_threads(count: int) -> rasterio.Env:
    """Return a context in which the calling thread compresses COGs on `count` threads instead of one.

    It also sets the size of GDAL's cache, which is process-wide.
    """
    return rasterio.Env(GDAL_NUM_THREADS=count, GDAL_CACHEMAX=GDAL_CACHE_BYTES)


def _add_overviews(dataset: DatasetWriter, block_size: int, resampling: Resampling) -> None:
    """Build overviews down to the level that fits in one block."""
    if (levels := math.ceil(math.log2(max(dataset.shape) / block_size))) > 0:
        dataset.build_overviews([2**level for level in range(1, levels + 1)], resampling)


def _convert_to_cog(
    uncompressed_path: Path,
    cog_path: Path,
    dtype: str,
    resampling: Resampling,
    block_size: int | None,
    with_overviews: bool,
) -> None:
    """Copy a GeoTIFF to a COG, with any overviews that it has. With `block_size=None` the COG is sparse."""
    rasterio.shutil.copy(
        uncompressed_path,
        cog_path,
        driver="COG",
        blocksize=block_size or SMALL_BLOCK_SIZE,
        **get_compression_options(dtype, resampling is Resampling.mode, with_overviews),
        overviews="auto" if with_overviews and block_size else "none",
        overview_resampling=resampling.name,
        sparse_ok=not block_size,
        bigtiff="if_safer",
    )


def _verify_checksums(file: Path, checksums: Mapping[Window, int], block_size: int) -> None:
    """Read `file` back and compare `checksums`, because GDAL can silently lose blocks on a full disk."""
    with rasterio.open(file) as written:
        for window in sorted(checksums, key=lambda window: (window.row // block_size, window.col // block_size)):
            if zlib.crc32(written.read(window=window.slices)) != checksums[window]:
                raise RasterioError("it does not read back as written")


@contextmanager
def translate_write_errors(file: Path) -> Iterator[None]:
    """Raise GDAL's errors as `StoreError`."""
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        raise StoreError(f"Cannot write {file}: {error}. Check the disk's free space.") from None
