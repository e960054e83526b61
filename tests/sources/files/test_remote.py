import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from rasterio.env import get_gdal_config

from quadrat.core.errors import SourceError
from quadrat.execution.process import GDAL_CACHE_BYTES
from quadrat.raster.blocks import get_or_load_block
from quadrat.raster.grid import Window
from quadrat.sources.files.chunks import StoredRaster
from quadrat.sources.fingerprint import compute_file_fingerprint
from quadrat.sources.gdal import read_raster
from quadrat.sources.ingest import ingest
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, write_raster
from tests.sources.files.support import make_noise, open_file_layer, write_envi


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.getbasetemp()
    command = [sys.executable, Path(__file__).with_name("range_server.py"), root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield root, f"http://127.0.0.1:{process.stdout.readline().strip()}"
        process.kill()


@pytest.fixture
def url(server, tmp_path):
    """The HTTP URL of `tmp_path`."""
    root, address = server
    return f"{address}/{tmp_path.relative_to(root)}"


def write_tiled(file, values):
    return write_raster(file, values, tiled=True, compress="deflate", zlevel=1)


def count_bytes_served(directory):
    return sum(map(int, (directory / "requests.log").read_text().split()))


def test_no_block_is_fetched_twice_by_threads_with_overlapping_windows(tmp_path, url, monkeypatch):
    values = make_noise(3, 1024, 1024)
    file = write_tiled(tmp_path / "a.tif", values)
    fetches, fetch = np.zeros(values.shape[1:], int), StoredRaster._fetch

    def count_fetch(self, window, band_numbers):
        fetches[window.slices] += 1
        return fetch(self, window, band_numbers)

    monkeypatch.setattr(StoredRaster, "_fetch", count_fetch)
    layer = open_file_layer(f"{url}/a.tif")
    windows = [window.pad(20).intersect(Window.from_grid(layer.grid)) for window in layer.list_tiles(200)]
    with ThreadPoolExecutor(4) as pool:
        for window, pixels in zip(windows, pool.map(layer.read, windows), strict=True):
            assert np.array_equal(pixels, values[:, *window.slices])
    assert (fetches == 1).all()
    # Each handle reads the header and rounds its ranges to 16 kB.
    assert count_bytes_served(tmp_path) < 1.2 * file.stat().st_size


def test_band_subset_of_a_cached_cube_is_not_downloaded(tmp_path, url):
    values = make_noise(40, 256, 512)
    write_tiled(tmp_path / "a.tif", values)
    layer = open_file_layer(f"{url}/a.tif")
    layer.read()
    served_bytes, blocks = count_bytes_served(tmp_path), len(get_or_load_block.cache)
    assert np.array_equal(layer.read(bands=[3, 30]), values[[3, 30]])
    assert (count_bytes_served(tmp_path), len(get_or_load_block.cache)) == (served_bytes, blocks)


def test_gdals_cache_is_limited_only_during_a_read(tmp_path, monkeypatch):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    href = str(write_tiled(tmp_path / "a.tif", make_noise(1, 256, 256)))
    size_before = get_gdal_config("GDAL_CACHEMAX")
    assert read_raster(href, lambda dataset: get_gdal_config("GDAL_CACHEMAX")) == GDAL_CACHE_BYTES
    assert get_gdal_config("GDAL_CACHEMAX") == size_before


def test_small_window_downloads_one_block(tmp_path, url):
    file = write_tiled(tmp_path / "a.tif", make_noise(3, 1024, 1024))
    open_file_layer(f"{url}/a.tif").read(Window(300, 300, 20, 20))
    assert count_bytes_served(tmp_path) < 1.5 * file.stat().st_size / 16


def test_transient_error_is_retried(tmp_path, url):
    values = make_noise(1, 1024, 1024)
    write_tiled(tmp_path / "a.tif", values)
    layer = open_file_layer(f"{url}/a.tif")
    (tmp_path / "faults").write_text("503 403")
    assert np.array_equal(layer.read(Window(600, 600, 9, 9)), values[:, 600:609, 600:609])
    assert not (tmp_path / "faults").read_text()


@pytest.mark.parametrize("status", [403, 404])
def test_persistent_error_names_the_file_and_redacts_its_signature(tmp_path, url, status):
    write_tiled(tmp_path / "a.tif", make_noise(1, 1024, 1024))
    layer = open_file_layer(f"{url}/a.tif?sig=secret")
    (tmp_path / "faults").write_text(f"{status} " * 50)
    with pytest.raises(SourceError, match=r"a\.tif") as caught:
        layer.read(Window(600, 600, 9, 9))
    assert "secret" not in str(caught.value) + json.dumps(layer.details)
    assert "the transfer failed" in str(caught.value)


@pytest.mark.parametrize("status", [403, 404])
def test_file_that_becomes_inaccessible_is_not_reported_as_damaged(tmp_path, url, status):
    write_tiled(tmp_path / "a.tif", make_noise(1, 1024, 1024))
    layer = open_file_layer(f"{url}/a.tif")
    (tmp_path / "a.tif.status").write_text(str(status))
    with pytest.raises(SourceError, match=rf"the request failed \(.*{status}\)") as caught:
        layer.read(Window(600, 600, 9, 9))
    assert "damaged" not in str(caught.value)


def test_cache_key_depends_on_content_and_not_on_signature(tmp_path, url):
    write_tiled(tmp_path / "a.tif", make_noise(1, 300, 300))
    before = open_file_layer(f"{url}/a.tif?sig=1")
    before.read()
    assert open_file_layer(f"{url}/a.tif?sig=2").key == before.key
    changed = make_noise(1, 300, 300, seed=1)
    write_tiled(tmp_path / "a.tif", changed)
    after = open_file_layer(f"{url}/a.tif?sig=1")
    assert after.key != before.key
    assert np.array_equal(after.read(), changed)


def test_a_missing_file_and_an_error_page_are_refused(tmp_path, url):
    (tmp_path / "page.tif").write_text("<html>Please log in</html>")
    with pytest.raises(SourceError, match=r"no file .*gone\.tif"):
        open_file_layer(f"{url}/gone.tif")
    with pytest.raises(SourceError, match=r"page\.tif: it is not a raster"):
        open_file_layer(f"{url}/page.tif")


def test_envi_header_is_read_over_http(tmp_path, url):
    values = make_noise(3, 20, 30, dtype="int16")
    write_envi(tmp_path / "a.dat", values, bbl=[1, 0, 1])
    assert np.array_equal(open_file_layer(f"{url}/a.dat").read(), values[::2])


@pytest.mark.integration
def test_globs_prefixes_and_sidecars_on_s3(tmp_path, bucket):
    store, values = open_store(bucket), make_noise(2, 20, 60, dtype="int16")
    write_raster(tmp_path / "west one.tif", values[..., :30])
    write_envi(tmp_path / "east.dat", values[..., 30:], georeference="500300, 5800000, 10, 10")
    for file in tmp_path.iterdir():
        store.upload(f"strips/{file.name}", file)
    for path in (f"{bucket}/strips", f"{bucket}/strips/*", f"{bucket}/**/*.[td][ia][ft]"):
        assert np.array_equal(open_file_layer(path).read(), values)
    before = compute_file_fingerprint(f"{bucket}/strips/east.dat")
    store.write("strips/east.hdr", (tmp_path / "east.hdr").read_bytes() + b"reflectance scale factor = 2\n")
    assert compute_file_fingerprint(f"{bucket}/strips/east.dat") != before
    assert np.array_equal(open_file_layer(f"{bucket}/strips/east.hdr").read(), values[..., 30:] / 2)
    with pytest.raises(SourceError, match=r"no file or directory .*gone\.tif"):
        open_file_layer(f"{bucket}/gone.tif")


@pytest.mark.integration
def test_concurrent_uploads_to_s3_are_all_listed(tmp_path, bucket):
    values = make_noise(3, 20, 120)
    grids = [make_grid(20, 20, corner=(500_000 + 200 * part, 5_800_000)) for part in range(6)]
    files = [
        write_raster(tmp_path / f"{index}.tif", values[..., 20 * index : 20 * index + 20], grid)
        for index, grid in enumerate(grids)
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda file: ingest(file, bucket, "tiles", "2024-06-15"), files))
    links = open_store(bucket).read_json("tiles/collection.json")["links"]
    assert sum(link["rel"] == "item" for link in links) == 6
    assert np.array_equal(open_file_layer(f"{bucket}/tiles/*/*.tif").read(), values)
    (copy,) = ingest(f"{bucket}/tiles/0-*/*.tif", tmp_path / "copy", "tiles", "2024-06-15")
    assert np.array_equal(open_file_layer(Path(copy).parent).read(), values[..., :20])


@pytest.mark.parametrize("transport", ["disk", "web"])
def test_nested_vrt_key_depends_on_its_source_files(tmp_path, url, transport):
    def write_vrt(name, part):
        band = f"<SimpleSource><SourceFilename>{part}</SourceFilename></SimpleSource>"
        georeference = "<SRS>EPSG:32633</SRS><GeoTransform>500000,10,0,5800000,0,-10</GeoTransform>"
        content = f'{georeference}<VRTRasterBand dataType="UInt16" band="1">{band}</VRTRasterBand>'
        (tmp_path / name).write_text(f'<VRTDataset rasterXSize="5" rasterYSize="5">{content}</VRTDataset>')
        return tmp_path / name

    file = write_raster(tmp_path / "a.tif", make_noise(1, 5, 5))
    outer = write_vrt("outer.vrt", write_vrt("inner.vrt", file if transport == "disk" else f"/vsicurl/{url}/a.tif"))
    before = open_file_layer(outer)
    assert np.array_equal(before.read(), make_noise(1, 5, 5)) and open_file_layer(outer).key == before.key
    write_raster(file, make_noise(1, 5, 5, seed=1), names=["changed"])
    after = open_file_layer(outer)
    assert after.key != before.key and np.array_equal(after.read(), make_noise(1, 5, 5, seed=1))
