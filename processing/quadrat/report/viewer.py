"""A loopback HTTP server with range requests, for published files in a directory or a private bucket."""

import mimetypes
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from cachetools.func import ttl_cache

from quadrat.core.errors import QuadratError, StoreError
from quadrat.runs import layout
from quadrat.storage.store import Store, open_parent_store

CHUNK_BYTES = 8 * 2**20
LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
STAC_CACHE_SECONDS = 5

type PathResolver = Callable[[str], tuple[Store, str] | None]
"""Returns the store and path of the file that a URL path names, or None if it is not served."""


@contextmanager
def serve_run(run: Store, port: int = 0) -> Iterator[str]:
    """Serve one run, and the maps of its collection that its report can compare. Yields the report's URL."""
    runs, run_id = open_parent_store(os.path.realpath(run.uri) if run.is_local else run.uri)

    def is_allowed(path: str) -> bool:
        directory, _, name = path.partition("/")
        if directory == run_id:
            return _is_run_file(runs.get_child(run_id), name)
        item_paths = _read_hrefs(runs, layout.COLLECTION).values()
        if f"{run_id}/{layout.ITEM}" not in item_paths:
            return False
        if f"{directory}/{layout.ITEM}" in item_paths:
            return name in (layout.ITEM, _read_hrefs(runs.get_child(directory), layout.ITEM).get("map"))
        return path == layout.COLLECTION

    with serve_files(runs, port, is_allowed) as base_url:
        yield f"{base_url}/{quote(run_id)}/{layout.REPORT}"


@contextmanager
def serve_outputs(find_output: Callable[[str], Store | None], port: int) -> Iterator[str]:
    """Serve the runs and collections of the output `find_output(key)` under `/key/`, and no other file there."""

    def resolve_path(request_path: str) -> tuple[Store, str] | None:
        key, _, path = request_path.partition("/")
        output = find_output(key)
        return (output, path) if output and _is_output_file(output, path) else None

    with _start_server(resolve_path, port, "--report-port") as base_url:
        yield base_url


def _is_output_file(output: Store, path: str) -> bool:
    match path.split("/", 2):
        case [name, run_id, file_name]:
            return _is_run_file(output.get_child(f"{name}/{run_id}"), file_name)
        case [_, file_name]:
            return file_name in (layout.COLLECTION, layout.LATEST, layout.HISTORY_PAGE)
    return False


def _is_run_file(run: Store, name: str) -> bool:
    assets = _read_hrefs(run, layout.ITEM).values()
    return bool(assets) and name in (layout.ITEM, layout.REPORT, *assets)


@ttl_cache(ttl=STAC_CACHE_SECONDS)
def _read_hrefs(store: Store, path: str) -> dict[str | int, str]:
    """Return an Item's assets by key, or a Collection's links by index. Empty if it is missing or malformed."""
    try:
        document = store.read_json(path)
        targets = enumerate(document["links"]) if path == layout.COLLECTION else document["assets"].items()
        return {key: target["href"].removeprefix("./") for key, target in targets}
    except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
        return {}


def serve_files(
    store: Store, port: int = 0, is_allowed: Callable[[str], bool] = lambda path: True
) -> AbstractContextManager[str]:
    """Serve the paths that pass `is_allowed`. The context yields the base URL. Port 0 is any free port."""
    return _start_server(lambda path: (store, path) if is_allowed(path) else None, port)


@contextmanager
def _start_server(resolve_path: PathResolver, port: int, option: str = "--port") -> Iterator[str]:
    """Serve the files that `resolve_path` returns, except hidden files and symlinks. Yields the base URL."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(_RangeRequestHandler, resolve_path))
    except OSError as error:
        raise QuadratError(f"Cannot listen on port {port}: {error.strerror}. Choose another with {option}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _contains_symlink(store: Store, path: str) -> bool:
    return store.is_local and (file := Path(store.uri).resolve() / path).resolve() != file


class _RangeRequestHandler(BaseHTTPRequestHandler):
    def __init__(self, resolve_path: PathResolver, *connection: Any) -> None:
        self.resolve_path = resolve_path
        with suppress(ConnectionError):
            super().__init__(*connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log, since a web map makes hundreds of requests."""

    def do_GET(self) -> None:
        path = unquote(urlsplit(self.path).path).removeprefix("/")
        # DNS rebinding would otherwise let another site's page read the responses.
        if urlsplit(f"//{self.headers.get('Host', '')}").hostname not in LOOPBACK_HOSTS:
            return self.send_error(HTTPStatus.FORBIDDEN)
        try:
            if any(not part or part.startswith(".") for part in re.split(r"[/\\]", path)):
                raise FileNotFoundError(path)
            if not (target := self.resolve_path(path)) or _contains_symlink(*target):
                raise FileNotFoundError(path)
            store, path = target
            size = store.get_size(path)
        except FileNotFoundError:
            return self.send_error(HTTPStatus.NOT_FOUND)
        except StoreError:
            return self.send_error(HTTPStatus.BAD_GATEWAY)

        range_match = re.fullmatch(r"bytes=(\d{1,20})-(\d{0,20})", self.headers.get("Range", ""))
        start, stop = (int(range_match[1]), min(int(range_match[2] or size) + 1, size)) if range_match else (0, size)
        if range_match and start >= stop:
            return self.send_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
        self.send_response(HTTPStatus.PARTIAL_CONTENT if range_match else HTTPStatus.OK)
        self.send_header("Content-Type", mimetypes.guess_type(path)[0] or "application/octet-stream")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("Accept-Ranges", "bytes")
        if range_match:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        for offset in range(start, stop, CHUNK_BYTES) if self.command == "GET" else ():
            self.wfile.write(store.read_range(path, offset, min(CHUNK_BYTES, stop - offset)))
        return None

    do_HEAD = do_GET
