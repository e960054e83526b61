import io
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import laspy
import lazrs
import numpy as np
import pyproj
import pytest

from quadrat import lidar_metrics, terrain
from quadrat.core.errors import SourceError
from quadrat.features.lidar import binning
from quadrat.sources.point_cloud import open_point_cloud, read_returns
from quadrat.storage.store import open_store
from tests.features.lidar.clouds import make_forest_points, write_point_cloud

US_FOOT = 1200 / 3937


def make_geo_keys(**values):
    codes = {"model": 1024, "crs": 3072, "length_unit": 3076, "vertical_crs": 4096, "height_unit": 4099}
    keys = [(1, 1, 0, len(values)), *((codes[name], 0, 1, value) for name, value in values.items())]
    return [laspy.VLR("LASF_Projection", 34735, record_data=np.array(keys, "<u2").tobytes())]


@pytest.mark.parametrize(
    ("header", "length_unit", "height_unit"),
    [
        ({"crs": "EPSG:2263"}, US_FOOT, US_FOOT),
        ({"crs": "EPSG:2263+5703"}, US_FOOT, 1),
        ({"crs": "EPSG:26918+6360"}, 1, US_FOOT),
        ({"records": make_geo_keys(model=1, crs=26918, height_unit=9002)}, 1, 0.3048),
        ({"records": make_geo_keys(model=1, crs=2263, vertical_crs=5703)}, US_FOOT, 1),
        ({"records": make_geo_keys(model=1, crs=32118, length_unit=9003)}, US_FOOT, US_FOOT),
    ],
)
def test_feet_and_mixed_units_give_the_bands_of_metres(tmp_path, header, length_unit, height_unit):
    cloud = make_forest_points().eval("x = x + 0.003").eval("y = y - 5_700_000 + 0.003")
    in_units = cloud.assign(x=cloud.x / length_unit, y=cloud.y / length_unit, z=cloud.z / height_unit)
    header = {"crs": None, "version": "1.2"} | header if "records" in header else header
    scale = [0.001 / length_unit, 0.001 / length_unit, 0.001 / height_unit]
    actual = lidar_metrics(
        write_point_cloud(tmp_path / "units.las", in_units, scale=scale, offsets=[0, 0, 0], **header)
    )
    expected = lidar_metrics(write_point_cloud(tmp_path / "metres.las", cloud, scale=0.001))
    assert actual.odc.geobox.resolution.x == pytest.approx(1 / length_unit)
    assert actual.odc.crs.proj.axis_info[0].unit_conversion_factor == pytest.approx(length_unit)
    np.testing.assert_allclose(actual.to_dataarray(), expected.to_dataarray(), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(terrain(actual.dtm, "slope").slope, terrain(expected, "slope").slope, atol=0.01)


def test_files_in_other_crss_join_the_first_ones_grid(tmp_path):
    cloud = make_forest_points()
    x, y = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(cloud.x, cloud.y)
    degrees = write_point_cloud(
        tmp_path / "a.las", cloud.assign(x=x, y=y), "EPSG:4326", [1e-9, 1e-9, 0.01], [15, 52, 0]
    )
    # Another intensity, since a point that two files repeat counts once.
    dataset = lidar_metrics(
        [degrees, write_point_cloud(tmp_path / "b.las", cloud.assign(intensity=cloud.intensity + 1))], 5
    )
    assert dataset.odc.crs == "EPSG:32633" and dataset.n.sum() == 2 * len(cloud)


def test_missing_crs_must_be_specified(tmp_path):
    file = str(write_point_cloud(tmp_path / "bare.las", make_forest_points(), crs=None))
    with pytest.raises(SourceError, match=r"bare.las has no CRS.*crs: EPSG"):
        open_point_cloud("als", [file])
    with pytest.raises(SourceError, match="'UTM', which is not a projected"):
        open_point_cloud("als", [file], "UTM")
    with pytest.raises(SourceError, match="too large for the degrees"):
        open_point_cloud("als", [file], "EPSG:4326")
    assert open_point_cloud("als", [file], "EPSG:32633").native_grid.crs == "EPSG:32633"
    assert open_point_cloud("als", [file], "EPSG:32633").key != open_point_cloud("als", [file], "EPSG:32634").key
    assert lidar_metrics(file).odc.crs is None


@pytest.mark.parametrize("name", ["cloud.las", "cloud.laz"])
@pytest.mark.parametrize("retained_size", [0, 0.002, 0.5, 0.999])
def test_truncated_file_raises_on_opening(tmp_path, name, retained_size):
    file = write_point_cloud(tmp_path / name, make_forest_points(30, 30))
    file.write_bytes(file.read_bytes()[: int(retained_size * file.stat().st_size)])
    with pytest.raises(SourceError, match=rf"{name}.* truncated"):
        open_point_cloud("als", [str(file)])


def test_header_bounds_that_exclude_points_raise(tmp_path):
    file = write_point_cloud(tmp_path / "stale.las", make_forest_points())
    content = bytearray(file.read_bytes())
    struct.pack_into("<d", content, 179, make_forest_points().x.max() - 3)
    file.write_bytes(content)
    with pytest.raises(SourceError, match=r"bounds in the header of .*stale.las"):
        lidar_metrics(file)


def test_corrupt_laz_file_raises(tmp_path):
    file = write_point_cloud(tmp_path / "damaged.laz", make_forest_points(90, 90))
    content = bytearray(file.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 3000] = bytes(3000)
    file.write_bytes(content)
    with pytest.raises(SourceError, match=r"damaged\.laz.* damaged"):
        lidar_metrics(file)


def recompress_with_uneven_chunks(file, edges):
    """Recompress `file` with variable-size chunks, as in COPC."""
    records = laspy.read(file).points.array
    with laspy.open(file) as reader:
        header = reader.header
        even = header.vlrs.get("LasZipVlr")[0].record_data
    layout = lazrs.LazVlr.new_for_compression(6, header.point_format.num_extra_bytes, True)
    content = io.BytesIO()
    content.write(file.read_bytes()[: header.offset_to_point_data].replace(even, bytes(layout.record_data())))
    compressor = lazrs.LasZipCompressor(content, layout)
    compressor.compress_chunks([chunk.tobytes() for chunk in np.split(records, edges)])
    compressor.done()
    file.write_bytes(content.getvalue())


@pytest.mark.parametrize("edges", [None, [700, 50_000, 50_100]])
def test_any_point_range_can_be_read_from_a_laz_file(tmp_path, edges):
    cloud = make_forest_points(80, 80)
    file = write_point_cloud(tmp_path / "cloud.laz", cloud)
    if edges:
        recompress_with_uneven_chunks(file, edges)
    opened = open_point_cloud("als", [str(file)]).files[0]
    for start in (0, 699, 50_000, 50_050, 50_300):
        returns = read_returns(opened, start, 900)
        np.testing.assert_array_equal(returns.extra_fields["deviation"], cloud.Deviation[start : start + 900])
        np.testing.assert_allclose(returns.z, cloud.z[start : start + 900])


def test_empty_and_repeated_files_add_nothing(tmp_path):
    full, empty = (
        str(write_point_cloud(tmp_path / f"{n}.laz", make_forest_points().head(n), offsets=[5e5, 58e5, 0]))
        for n in (99, 0)
    )
    assert open_point_cloud("als", [empty, full, full]).point_count == 99
    with pytest.raises(SourceError, match="contain no points"):
        open_point_cloud("als", [empty])


@pytest.fixture
def http_server_url(tmp_path):
    class Ranges(BaseHTTPRequestHandler):
        def do_GET(self):
            content = (tmp_path / self.path[1:].partition("?")[0]).read_bytes()
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            chunk_points = content[int(first) : int(last or len(content)) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {first}-{int(first) + len(chunk_points) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(chunk_points)))
            self.end_headers()
            self.wfile.write(chunk_points)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_http_cloud_is_read_and_its_url_signature_redacted(tmp_path, http_server_url, monkeypatch):
    monkeypatch.setattr(binning, "CHUNK_POINTS", 500)
    file, url = (
        write_point_cloud(tmp_path / "cloud.laz", make_forest_points()),
        f"{http_server_url}/cloud.laz?sig=secret",
    )
    assert lidar_metrics(url).equals(lidar_metrics(file))
    cloud = open_point_cloud("als", [url])
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(SourceError, match=r"cloud\.laz") as error:
        read_returns(cloud.files[0])
    assert "secret" not in f"{error.value} {cloud.details}"


@pytest.mark.integration
def test_a_cloud_on_s3(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(binning, "CHUNK_POINTS", 500)
    file = write_point_cloud(tmp_path / "cloud.laz", make_forest_points())
    open_store(bucket).upload("tiles/cloud.laz", file)
    assert lidar_metrics(f"{bucket}/tiles/*.laz").equals(lidar_metrics(file))


@pytest.mark.parametrize(
    ("file", "epsg", "points", "band"),
    [
        ("neon_mlbs/LAS/MLBS_1.las", 32617, 12_317, "dtm"),
        ("lidar_clouds/Topography.laz", 2949, 73_403, "dtm"),
        ("lidar_clouds/Megaplot.laz", 26917, 81_590, "chm"),
        ("lidar_clouds/MixedConifer.laz", 26912, 37_657, "chm"),
        ("lidar_clouds/extra_byte.laz", 32622, 62, "imean"),
        ("lidar_clouds/1.2-empty-geotiff-vlrs.las", None, 43, "rmean"),
        pytest.param(
            "lidar_clouds/las_with_several_extra_byte_bloc.laz",
            2154,
            697_721,
            "dev_mean",
            marks=pytest.mark.integration,
        ),
    ],
)
def test_real_clouds_read_as_they_are(data, file, epsg, points, band):
    dataset = lidar_metrics(data / file, 2, ["n", "zmax", band])
    assert (dataset.odc.crs and dataset.odc.crs.epsg) == epsg
    assert dataset.n.sum() == points and dataset[band].count() >= dataset.n.count()
    assert 10 < dataset.zmax.max() < 35
