"""A loopback mock of a STAC API, a file host, S3 and a token service, with fault injection."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class RecordedRequest(NamedTuple):
    method: str
    path: str
    parameters: dict
    """The query string and the JSON body."""
    headers: dict


class MockStacServer(ThreadingHTTPServer):
    """Ignores every search filter. Files are served under any first path segment, which S3 treats as the bucket."""

    request_queue_size = 128

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.directory = directory
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.items, self.requests, self.tokens = [], [], []
        self.page_size, self.method, self.has_match_count, self.has_search = 2, "POST", True, True
        self.token_lifetime = timedelta(minutes=45)
        self.intercept_request = lambda request: None
        """May return a (status, body, headers) to send instead."""
        self.transform_page = lambda page, start: page
        self.bytes_sent = 0
        self.connection_count = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def process_request(self, request, client_address):
        self.connection_count += 1
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        """Ignore errors: clients disconnect once they have the headers."""

    def find_requests(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.path)]

    def build_response(self, request):
        self.requests.append(request)
        if response := self.intercept_request(request):
            return response
        if request.path == "/":
            search = [{"rel": "search", "href": f"{self.url}/search", "method": self.method}] * self.has_search
            return (
                200,
                {"type": "Catalog", "conformsTo": ["core"], "links": [*search, _make_link("data", "collections")]},
                {},
            )
        if request.path == "/collections":
            return 200, {"collections": [{"id": name} for name in {item["collection"] for item in self.items}]}, {}
        if request.path.endswith(("/search", "/items")):
            return 200, self._build_page(request), {}
        if request.path.startswith("/token/"):
            self.tokens.append(f"se=soon&sig=SECRET{len(self.tokens)}")
            return 200, {"token": self.tokens[-1], "msft:expiry": f"{datetime.now(UTC) + self.token_lifetime}"}, {}
        return self._serve_file(request)

    def _build_page(self, request):
        start = int(request.parameters.get("start", 0))
        end = start + min(self.page_size, int(request.parameters["limit"]))
        page = {"type": "FeatureCollection", "features": self.items[start:end], "links": []}
        if self.has_match_count:
            page["numberMatched"] = len(self.items)
        if end < len(self.items) and request.method == "POST":
            page["links"] = [_make_link("next", f"{self.url}/search", method="POST", body={"start": end}, merge=True)]
        elif end < len(self.items):
            page["links"] = [_make_link("next", f"{request.path}?start={end}&limit={request.parameters['limit']}")]
        return self.transform_page(page, start)

    def _serve_file(self, request):
        file = self.directory.joinpath(*request.path.split("/")[2:])
        if not file.is_file():
            return 404, b"", {}
        content, headers = file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"', "Accept-Ranges": "bytes"}
        if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
            first, last = int(byte_range[1]), min(int(byte_range[2]), len(content) - 1)
            return 206, content[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        return 200, content, headers


def _make_link(relation, href, **fields):
    return {"rel": relation, "href": href, **fields}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        json_body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, body, headers = self.server.build_response(
            RecordedRequest(self.command, url.path, dict(parse_qsl(url.query)) | json_body, headers)
        )
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(content)
            self.wfile.write(content)

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_files_in_subprocess(directory):
    """Yield the URL of a server in another process, for requests that GDAL makes without releasing the GIL."""
    command = [sys.executable, __file__, str(directory)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    print(MockStacServer(Path(sys.argv[1])).url, flush=True)
    sys.stdin.read()
