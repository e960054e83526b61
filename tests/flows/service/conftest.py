import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import suppress
from functools import partial

import pystac
import pytest
import requests
from urllib3 import Retry

from quadrat.scaffold.demo import create_demo
from quadrat.storage.store import open_store


@pytest.fixture
def start_process(tmp_path):
    """Return a function that starts a process logging to `process.log`. Teardown kills it with its children."""
    started = []

    def start_process(*command, env=None):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("w") as output:
            options = {"env": os.environ | (env or {}), "cwd": tmp_path, "start_new_session": True}
            # A shell's background job ignores SIGINT, and its children would inherit that.
            options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        process.log = log
        started.append(process)
        return process

    yield start_process
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def wait_until():
    def wait_until(condition, timeout_seconds=150):
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"still false after {timeout_seconds} s"
            time.sleep(0.1)
        return result

    return wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def hanging_source():
    """A recipe's source whose catalogue accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield {"catalog": f"http://127.0.0.1:{server.getsockname()[1]}", "collection": "air", "dates": "2024"}


def assert_report_opens(browser, url):
    """Open the report at `url`, and wait until its web map has read the class map. Return the page's text."""
    with browser.new_page() as page:
        page.set_default_timeout(60_000)
        with page.expect_response(lambda response: response.url.endswith("/map.tif")) as map_response:
            assert page.goto(url).ok
            page.locator("#map-view").scroll_into_view_if_needed()
        assert map_response.value.status == 206
        return page.content()


class PrefectApiClient:
    """The server's REST API."""

    def __init__(self, api):
        self.api_url = api
        self.env = {"PREFECT_API_URL": api}
        self.session = requests.Session()
        # The server answers 503 when a client should retry.
        retry = Retry(5, status_forcelist=[503], allowed_methods=None, backoff_factor=0.5)
        self.session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))

    def post(self, path, body=None):
        response = self.session.post(f"{self.api_url}/{path}", json=body or {}, timeout=30)
        response.raise_for_status()
        return response.json()

    def find_resources(self, resource_type, **filters):
        time.sleep(0.2)
        return self.post(f"{resource_type}/filter", filters)

    def find_run_resources(self, resource_type, run):
        if resource_type == "logs":
            return self.find_resources(resource_type, logs={"flow_run_id": {"any_": [run["id"]]}})
        return self.find_resources(resource_type, flow_runs={"id": {"any_": [run["id"]]}})

    def find_flow_run(self, recipe):
        runs = self.post("flow_runs/filter", {"sort": "START_TIME_DESC"})
        return next(run for run in runs if run["parameters"].get("recipe") == str(recipe))


@pytest.fixture
def prefect(prefect_api):
    return PrefectApiClient(prefect_api)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Return the demo site's directory."""
    return create_demo(tmp_path_factory.mktemp("demo")).parent


@pytest.fixture
def serve_scenes(demo, bucket, stac_api):
    """Return a function that puts one demo collection on S3 and in the STAC API, and returns its id there."""
    suffix = uuid.uuid4().hex[:8]

    def serve_scenes(name, item_filter=lambda item: True):
        collection = pystac.Collection.from_file(demo / "catalog" / name / "collection.json")
        served = f"{name}-{suffix}"
        document = collection.to_dict(transform_hrefs=False) | {"id": served, "links": []}
        assert requests.post(f"{stac_api}/collections", json=document).status_code in (201, 409)
        for item in filter(item_filter, collection.get_items()):
            for key, asset in item.assets.items():
                store = open_store(f"{bucket}/scenes/{item.id}")
                store.upload(f"{key}.tif", asset.get_absolute_href())
                asset.href = store.get_href(f"{key}.tif")
            document = item.to_dict(transform_hrefs=False) | {"collection": served, "links": []}
            requests.post(f"{stac_api}/collections/{served}/items", json=document).raise_for_status()
        return served

    return serve_scenes
