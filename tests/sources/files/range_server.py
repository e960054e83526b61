"""Serve a directory by byte ranges on loopback, in a separate process because GDAL may block with the GIL held.

Each request is logged to `requests.log`. While the file `faults` in the directory has lines, a request past offset 0
pops the first as its status. Every request for a file gets the status in `<file>.status`, if that exists.
"""

import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT_DIRECTORY = Path(sys.argv[1])
LOCK = threading.Lock()


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        file = ROOT_DIRECTORY / self.path.partition("?")[0].lstrip("/")
        if not file.is_file():
            return self.send_error(404)
        if (status_file := file.with_name(f"{file.name}.status")).exists():
            return self.send_error(int(status_file.read_text()))
        content = file.read_bytes()
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        first, last = int(first), min(int(last or len(content)), len(content) - 1)
        if first and (status := self._pop_fault_status(file.parent / "faults")):
            return self.send_error(status)
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
        self.send_header("Content-Length", str(last + 1 - first))
        self.send_header("ETag", f'"{os.stat(file).st_mtime_ns}"')
        self.end_headers()
        if self.command == "GET":
            with LOCK, open(file.parent / "requests.log", "a") as log:
                log.write(f"{last + 1 - first}\n")
            self.wfile.write(content[first : last + 1])
        return None

    def _pop_fault_status(self, faults_file):
        with LOCK:
            status, *rest = (faults_file.read_text().split() if faults_file.exists() else []) or [0]
            faults_file.write_text("\n".join(rest))
        return int(status)

    def log_message(self, *args):
        pass


ThreadingHTTPServer.request_queue_size = 64
server = ThreadingHTTPServer(("127.0.0.1", 0), RangeRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()
