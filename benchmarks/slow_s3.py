"""A loopback proxy for the S3 server of infra/services.sh, which delays and records each request."""

import http.client
import os
import threading
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import boto3

from quadrat.storage.store import open_store

DELAY_SECONDS = 0.05
BUCKET = "quadrat-benchmarks"
HEADER_BYTES = 2**16
"""Each open handle reads a file's header again, which does not count as a repeated download."""


class Request(NamedTuple):
    started: float
    method: str
    path: str
    first_byte: int
    size: int


class SlowS3(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream = urlsplit(os.environ["QUADRAT_TEST_S3"]).netloc
        self.requests: list[Request] = []
        self.environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}

    def count_repeated_bytes(self, step_ends: Sequence[float]) -> int:
        """Count the input bytes that were downloaded more than once within one step."""
        ranges = defaultdict(list)
        for request in self.requests:
            if (
                request.method == "GET"
                and "/inputs/" in request.path
                and request.first_byte + request.size > HEADER_BYTES
            ):
                ranges[bisect(step_ends, request.started), request.path].append((request.first_byte, request.size))
        repeated_bytes = 0
        for file_ranges in ranges.values():
            max_end = 0
            for first, size in sorted(file_ranges):
                repeated_bytes += min(max(max_end - first, 0), size)
                max_end = max(max_end, first + size)
        return repeated_bytes

    def handle_error(self, request, client_address) -> None:
        """Ignore errors: a client drops its idle connections when it exits."""


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self) -> None:
        started, request_body = time.monotonic(), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(DELAY_SECONDS)
        upstream = http.client.HTTPConnection(self.server.upstream)
        # Keep the Host header, which is part of the request's signature.
        upstream.request(
            self.command, self.path, request_body, {k: v for k, v in self.headers.items() if k != "Expect"}
        )
        response = upstream.getresponse()
        body = response.read()
        upstream.close()
        first = int(response.headers.get("Content-Range", "bytes 0-").split()[1].partition("-")[0].strip("*/") or 0)
        self.server.requests.append(Request(started, self.command, self.path, first, len(request_body) + len(body)))
        self.send_response_only(response.status)
        headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments) -> None:
        pass


@contextmanager
def serve_slow_s3() -> Iterator[SlowS3]:
    with SlowS3() as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def upload_input(path: Path) -> str:
    """Upload an input file or directory unless it is already there, and return its URI."""
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["QUADRAT_TEST_S3"]
    client, store = boto3.client("s3"), open_store(f"s3://{BUCKET}/inputs")
    if BUCKET not in [bucket["Name"] for bucket in client.list_buckets()["Buckets"]]:
        client.create_bucket(Bucket=BUCKET)
    existing_entries = {(entry.path, entry.size) for entry in store.list_entries()}
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        if (name := str(file.relative_to(path.parent)), file.stat().st_size) not in existing_entries:
            store.upload(name, file)
    return store.get_href(path.name)
