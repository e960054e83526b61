"""A fingerprint changes with a file's content, and with nothing else."""

import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import rasterio

import quadrat
from quadrat.core.errors import SourceError
from quadrat.execution.cache import CacheStore
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.cache import open_step_store
from quadrat.recipe.loading import load_recipe
from quadrat.sources import content_hash
from quadrat.sources.content_hash import MIN_MEMOIZED_BYTES, use_content_hashes
from quadrat.sources.fingerprint import PREFIX_BYTES, compute_file_fingerprint
from quadrat.storage.store import open_store
from quadrat.workflows.run import run_study
from testkit.rasters import write_raster
from tests.sites import write_image, write_small_site

MINIMAL = {"features": {}, "scenarios": {"raw": ["img"]}, "validation": {"repeats": 2, "audit": False}}
FIXED_TIMES = (1_700_000_000, 1_700_000_000)


def compute_fingerprint(path, cache_directory):
    """As a new process would."""
    content_hash._get_memoized_hash.cache_clear()
    with use_content_hashes(CacheStore.wrap(open_store(cache_directory))):
        return compute_file_fingerprint(str(path))


@pytest.fixture(params=[100, 2 * MIN_MEMOIZED_BYTES], ids=["small", "large"])
def path(request, tmp_path):
    path = tmp_path / "scene.tif"
    path.write_bytes(bytes(request.param))
    os.utime(path, FIXED_TIMES)
    return path


@pytest.fixture
def server():
    """Serves `server.files[year]` for /scene.tif?year=..., with `server.headers`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = server.files[parse_qs(urlsplit(self.path).query)["year"][0]]
            byte_range = re.fullmatch(r"bytes=0-(\d+)", self.headers.get("Range", ""))
            body = content[: int(byte_range[1]) + 1] if byte_range else content
            server.byte_count += len(body)
            self.send_response(206 if byte_range else 200)
            if byte_range:
                self.send_header("Content-Range", f"bytes 0-{len(body) - 1}/{len(content)}")
            for name, value in {"Content-Length": len(body), **server.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {"2023": bytes(10**5) + b"a", "2024": bytes(10**5) + b"b"}
        server.headers = {}
        server.byte_count = 0
        server.url = f"http://127.0.0.1:{server.server_port}/scene.tif"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_one_byte_changed_in_place_with_equal_size_and_mtime_is_noticed(path, tmp_path):
    original = compute_fingerprint(path, tmp_path / "cache")
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"x")
    os.utime(path, FIXED_TIMES)
    assert compute_fingerprint(path, tmp_path / "cache") != original


def test_touching_copying_and_a_new_cache_keep_the_fingerprint(path, tmp_path):
    original = compute_fingerprint(path, tmp_path / "cache")
    path.touch()
    assert compute_fingerprint(path, tmp_path / "cache") == original
    assert compute_fingerprint(shutil.copy(path, tmp_path / "copy.tif"), tmp_path / "cache") == original
    assert compute_fingerprint(path, tmp_path / "new-cache") == original


def test_a_large_file_is_read_once_and_only_for_a_cache(tmp_path, monkeypatch):
    path = tmp_path / "scene.tif"
    path.write_bytes(bytes(MIN_MEMOIZED_BYTES))
    hash_file, hashed_paths = content_hash._hash_file, []
    monkeypatch.setattr(content_hash, "_hash_file", lambda path: hashed_paths.append(path) or hash_file(path))
    compute_file_fingerprint(str(path))
    assert hashed_paths == []
    assert compute_fingerprint(path, tmp_path / "cache") == compute_fingerprint(path, tmp_path / "cache")
    assert hashed_paths == [str(path)]


def test_statistics_saved_by_a_gis_keep_the_fingerprint_and_other_metadata_does_not(tmp_path):
    path = str(write_raster(tmp_path / "scene.tif", np.arange(12, dtype="uint8").reshape(3, 4)))
    original = compute_file_fingerprint(path)
    with rasterio.open(path) as dataset:
        dataset.stats()
    sidecar = tmp_path / "scene.tif.aux.xml"
    assert "STATISTICS_MEAN" in sidecar.read_text()
    assert compute_file_fingerprint(path) == original
    sidecar.write_text(sidecar.read_text().replace("<Metadata>", "<NoDataValue>0</NoDataValue><Metadata>"))
    assert compute_file_fingerprint(path) != original


@pytest.mark.parametrize(
    "headers", [{}, {"ETag": '"6553f100-186a1"'}, {"Last-Modified": "Tue, 14 Nov 2023 22:13:20 GMT"}]
)
@pytest.mark.parametrize(
    "signature",
    [
        "token={0}",
        "X-Amz-Date={0}&X-Amz-Expires={0}&X-Amz-Credential={0}&X-Amz-Signature={0}",
        "Expires={0}&Signature={0}&Key-Pair-Id={0}&Policy={0}",
        "st={0}&se={0}&sp={0}&sv={0}&sr={0}&skoid={0}&sktid={0}&skt={0}&ske={0}&sks={0}&skv={0}&sig={0}",
    ],
)
def test_the_query_selects_the_file_and_its_signature_does_not(server, headers, signature):
    server.headers = headers
    original = compute_file_fingerprint(f"{server.url}?year=2023&{signature.format(1)}")
    assert compute_file_fingerprint(f"{server.url}?{signature.format(2)}&year=2023") == original
    assert compute_file_fingerprint(f"{server.url}?year=2024&{signature.format(1)}") != original
    if headers:
        assert server.byte_count == 3 * PREFIX_BYTES


def test_a_file_replaced_on_a_server_without_validators_is_noticed(server):
    original = compute_file_fingerprint(f"{server.url}?year=2023")
    server.files["2023"] = server.files["2024"]
    assert compute_file_fingerprint(f"{server.url}?year=2023") != original


def test_a_copied_project_without_its_cache_keeps_its_run(tmp_path):
    original = quadrat.run(write_small_site(tmp_path / "original", **MINIMAL))
    ignore = shutil.ignore_patterns(".quadrat")
    shutil.copytree(tmp_path / "original", tmp_path / "copy", ignore=ignore, copy_function=shutil.copyfile)
    rerun = quadrat.run(tmp_path / "copy/recipe.yaml")
    assert (rerun.id, rerun.is_new) == (original.id, False)


def test_an_input_that_changes_during_a_run_is_neither_published_nor_cached(tmp_path):
    recipe = load_recipe(write_small_site(tmp_path, **MINIMAL))

    def replace_image(step, done_count, total_count):
        if step == "Classify tiles" and done_count == 0:
            write_image(tmp_path / "image.tif", seed=1)

    with pytest.raises(SourceError, match=r"image\.tif changed while"):
        run_study(recipe, ThreadRunner(1, replace_image))
    assert not list(tmp_path.glob("out*/**/map.tif"))
    assert open_step_store(recipe).list_names() == []


def test_an_input_may_be_touched_during_a_run(path, tmp_path):
    with use_content_hashes(CacheStore.wrap(open_store(tmp_path / "cache"))):
        original = compute_file_fingerprint(str(path))
        path.touch()
        assert compute_file_fingerprint(str(path)) == original
