"""A read of a truncated or corrupt file raises SourceError or returns the true pixels, for each driver."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from quadrat.core.errors import SourceError
from quadrat.raster.grid import Window
from testkit.rasters import write_raster
from tests.sources.files.support import make_noise, open_file_layer

VALUES = make_noise(1, 192, 192, dtype="uint8")
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 64}


def write_copy(name, driver, directory, **options):
    source = write_raster(directory / "source.tif", np.repeat(VALUES, 3 if "WEBP" in options.values() else 1, axis=0))
    rasterio.shutil.copy(source, directory / name, driver=driver, **options)
    return directory / name, directory / name


def write_vrt(write_member, directory):
    member, _ = write_member(directory)
    rasterio.shutil.copy(member, directory / "mosaic.vrt", driver="VRT")
    return directory / "mosaic.vrt", member


def write_hdf5(directory):
    path, _ = write_copy("image.nc", "netCDF", directory, format="NC4", compress="DEFLATE")
    return (path.rename(path.with_suffix(".h5")),) * 2


def write_zarr(directory, **options):
    path, _ = write_copy("image.zarr", "Zarr", directory, blocksize="64,64", **options)
    return path, next(file for key in ("1.1", "c/1/1") if (file := path / "image" / key).exists())


def write_archive(name, write_member, directory, **options):
    (directory / "members").mkdir()
    member, _ = write_member(directory / "members")
    files = sorted(member.parent.glob("image.*"))
    if name.endswith(".zip"):
        with zipfile.ZipFile(directory / name, "w", **options) as archive:
            for file in files:
                archive.write(file, file.name)
    else:
        with tarfile.open(directory / name, **options) as archive:
            for file in files:
                archive.add(file, file.name)
    return directory / name / member.name, directory / name


write_geotiff = partial(write_copy, "image.tif", "GTiff")
write_envi = partial(write_copy, "image.dat", "ENVI")
write_pcidsk = partial(write_copy, "image.pix", "PCIDSK")
WRITERS = {
    "GTiff strips": write_geotiff,
    **{
        f"GTiff {codec}": partial(write_geotiff, compress=codec, **TILES)
        for codec in ("NONE", "DEFLATE", "LZW", "ZSTD", "LZMA", "PACKBITS", "LERC", "JPEG", "WEBP")
    },
    "COG": partial(write_copy, "image.tif", "COG", compress="DEFLATE", blocksize=128),
    "JP2": partial(write_copy, "image.jp2", "JP2OpenJPEG", blockxsize=64, blockysize=64, reversible=True, quality=100),
    "ENVI": write_envi,
    "EHdr": partial(write_copy, "image.bil", "EHdr"),
    "HFA": partial(write_copy, "image.img", "HFA"),
    "HFA compressed": partial(write_copy, "image.img", "HFA", compressed=True),
    "PCIDSK": write_pcidsk,
    "VRT of PCIDSK": partial(write_vrt, write_pcidsk),
    "AAIGrid": partial(write_copy, "image.asc", "AAIGrid"),
    "PNG": partial(write_copy, "image.png", "PNG"),
    "JPEG": partial(write_copy, "image.jpg", "JPEG"),
    "VRT": partial(write_vrt, partial(write_geotiff, compress="DEFLATE", **TILES)),
    "VRT of ENVI": partial(write_vrt, write_envi),
    "NetCDF classic": partial(write_copy, "image.nc", "netCDF", format="NC"),
    "NetCDF-4": partial(write_copy, "image.nc", "netCDF", format="NC4", compress="DEFLATE"),
    "HDF5": write_hdf5,
    "Zarr 2": partial(write_zarr, compress="ZLIB"),
    "Zarr 2 raw": write_zarr,
    "Zarr 3": partial(write_zarr, format="ZARR_V3", compress="GZIP"),
    "zip": partial(write_archive, "order.zip", write_geotiff, compression=zipfile.ZIP_DEFLATED),
    "zip stored": partial(write_archive, "order.zip", write_geotiff),
    "zip of ENVI": partial(write_archive, "order.zip", write_envi, compression=zipfile.ZIP_DEFLATED),
    "tar": partial(write_archive, "order.tar", write_geotiff, mode="w"),
    "tar.gz": partial(write_archive, "order.tar.gz", write_geotiff, mode="w:gz"),
}
# Archives are read from a disk or S3, and GDAL writes Zarr 3 without the consolidated metadata that HTTP needs.
HTTP_FORMATS = [name for name in WRITERS if not name.startswith(("zip", "tar", "Zarr 3", "VRT of", "PCIDSK"))]
# In the other formats, overwritten bytes can decode to valid pixels: they store no checksum, or libtiff ignores it.
CHECKSUM_FORMATS = [
    "GTiff LERC",
    "PNG",
    "NetCDF-4",
    "HDF5",
    "Zarr 2",
    "Zarr 3",
    "zip",
    "zip stored",
    "zip of ENVI",
    "tar.gz",
]


def truncate(content, fraction):
    return content[: int(len(content) * fraction)]


def overwrite(content, fraction):
    start = int(len(content) * fraction)
    return content[:start] + bytes(len(content[start : start + 200])) + content[start + 200 :]


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    command = [sys.executable, Path(__file__).with_name("range_server.py"), tmp_path_factory.getbasetemp()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield f"http://127.0.0.1:{process.stdout.readline().strip()}"
        process.kill()


@pytest.fixture
def get_url(base_url, tmp_path_factory):
    return lambda path: f"{base_url}/{path.relative_to(tmp_path_factory.getbasetemp())}"


def read_pixels(href):
    layer = open_file_layer(href, crs="EPSG:32633")
    return layer.read(Window.from_grid(layer.grid))


def assert_error_or_true_pixels(tmp_path, get_href, format_name, damage, fractions):
    (original := tmp_path / "original").mkdir(parents=True)
    path, stored_file = WRITERS[format_name](original)
    expected = read_pixels(get_href(path))
    if not any(codec in format_name for codec in ("JPEG", "WEBP")):
        np.testing.assert_array_equal(expected, VALUES)
    for fraction in fractions:
        directory = shutil.copytree(original, tmp_path / str(fraction))
        (directory / stored_file.relative_to(original)).write_bytes(damage(stored_file.read_bytes(), fraction))
        try:
            pixels = read_pixels(get_href(directory / path.relative_to(original)))
        except SourceError:
            continue
        assert np.array_equal(pixels, expected), f"wrong pixels, with the damage at {fraction:.1%} of the file"


@pytest.mark.parametrize("format_name", WRITERS)
def test_a_truncated_file_never_gives_wrong_pixels(tmp_path, format_name):
    assert_error_or_true_pixels(tmp_path, str, format_name, truncate, (0, 0.3, 0.7, 0.998))


@pytest.mark.parametrize("format_name", CHECKSUM_FORMATS)
def test_a_corrupt_file_never_gives_wrong_pixels(tmp_path, format_name):
    assert_error_or_true_pixels(tmp_path, str, format_name, overwrite, (0.3, 0.6, 0.9))


@pytest.mark.parametrize("format_name", ["VRT", "VRT of ENVI"])
def test_a_vrt_with_a_missing_member_is_refused(tmp_path, format_name):
    path, member = WRITERS[format_name](tmp_path)
    member.unlink()
    with pytest.raises(SourceError, match=member.name):
        read_pixels(str(path))


def test_a_tiled_pcidsk_file_is_refused(tmp_path):
    with pytest.raises(SourceError, match="untiled"):
        read_pixels(str(write_pcidsk(tmp_path, interleaving="TILED")[0]))


def test_a_vrt_of_a_remote_raw_file_is_refused(tmp_path, get_url):
    with pytest.raises(SourceError, match="remote raw file"):
        read_pixels(get_url(WRITERS["VRT of ENVI"](tmp_path)[0]))


def test_each_read_of_a_vrt_with_an_unreadable_member_fails(tmp_path):
    """GDAL reports the member only once, for as long as any VRT is open."""
    (tmp_path / "other").mkdir()
    read_pixels(str(WRITERS["VRT"](tmp_path / "other")[0]))
    path, member = WRITERS["VRT"](tmp_path)
    member.write_bytes(b"")
    for _ in range(5):
        with pytest.raises(SourceError):
            read_pixels(str(path))


@pytest.mark.integration
@pytest.mark.parametrize("format_name", HTTP_FORMATS)
def test_a_damaged_file_over_http_never_gives_wrong_pixels(tmp_path, get_url, format_name):
    assert_error_or_true_pixels(tmp_path / "truncated", get_url, format_name, truncate, (0, 0.7))
    if format_name in CHECKSUM_FORMATS:
        assert_error_or_true_pixels(tmp_path / "corrupt", get_url, format_name, overwrite, (0.6,))


@pytest.mark.integration
@pytest.mark.parametrize("format_name", HTTP_FORMATS)
def test_a_request_that_fails_after_opening_never_gives_wrong_pixels(tmp_path, get_url, format_name):
    path, stored_file = WRITERS[format_name](tmp_path)
    layer = open_file_layer(get_url(path), crs="EPSG:32633")
    Path(f"{stored_file}.status").write_text("403")
    try:
        pixels = layer.read(Window.from_grid(layer.grid))
    except SourceError:
        return
    np.testing.assert_array_equal(pixels, read_pixels(str(path)))
