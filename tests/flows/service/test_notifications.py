"""Notifications through a Prefect block to a loopback receiver, and the timeout of a flow run."""

import json
import os
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import quadrat
from tests.change.sites import CLASSES_AFTER_FELLING, write_annual_image, write_monitored_site
from tests.sites import TRUE_CLASSES, run_quadrat_command, write_small_site

pytestmark = pytest.mark.integration


@pytest.fixture
def receiver(prefect):
    """Yield the slug of a webhook block, and the list of the bodies that it has sent."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock
    from prefect.settings import PREFECT_API_URL, temporary_settings

    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, temporary_settings({PREFECT_API_URL: prefect.api_url}):
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        name, url = f"park-{uuid.uuid4().hex[:8]}", f"http://127.0.0.1:{server.server_port}"
        CustomWebhookNotificationBlock(name=name, url=url, json_data={"text": "{{body}}"}).save(name)
        yield f"custom-webhook/{name}", bodies
        server.shutdown()


def test_a_notification_is_sent_once_and_only_when_due(tmp_path, receiver):
    from quadrat_flows.flows import monitoring

    block, bodies = receiver
    recipe = write_monitored_site(tmp_path, notify={"block": block, "change_hectares": 1})

    def assert_notifications(expected_state, expected_texts, *changes, **parameters):
        bodies.clear()
        state = monitoring(str(recipe), changes=list(changes), **parameters, return_state=True)
        assert state.name == expected_state, state.message
        assert len(bodies) == len(expected_texts), bodies
        assert all(
            text in body and "/runs/flow-run/" in body for text, body in zip(expected_texts, bodies, strict=True)
        )
        return state

    assert_notifications("Completed", [])
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1)
    assert_notifications("Completed", [" ha changed in the run "])
    assert_notifications("Unchanged", [])
    write_annual_image(tmp_path, TRUE_CLASSES, 2)
    assert_notifications("Completed", [], "notify.change_hectares=1000")

    quadrat.ingest(tmp_path / "image.tif", tmp_path / "uploads", "air", "2024-06-01")
    empty_period = "sources.img={catalog: uploads/catalog.json, collection: air, dates: 2020}"
    fixed_period = empty_period.replace("2020", "2024")
    assert_notifications("Completed", [], fixed_period, "name=dated")
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 3)
    quadrat.ingest(tmp_path / "image.tif", tmp_path / "uploads", "air", "2024-07-01")
    assert (
        "Fixed dates map one period again" in assert_notifications("Completed", [], fixed_period, "name=dated").message
    )
    assert_notifications("NoClearScenes", ["no clear scene"], empty_period)
    assert_notifications("NoClearScenes", [], empty_period, "notify.no_clear_scenes=false")
    assert_notifications("Failed", ["is Failed"], "sources.img.path=missing.tif")
    assert_notifications("Failed", [], "sources.img.path=missing.tif", "notify.failure=false")
    assert "does not exist" in assert_notifications("Failed", [], "notify.block=custom-webhook/absent").message
    recipe.write_text(json.dumps(json.loads(recipe.read_text()) | {"unknown_key": 1}))
    assert_notifications("Failed", ["is Failed"])


def test_the_timeout_ends_a_hung_task(tmp_path, prefect, receiver, hanging_source):
    block, bodies = receiver
    recipe = write_small_site(tmp_path, sources={"img": hanging_source}, notify={"block": block})
    env = os.environ | prefect.env | {"QUADRAT_TIMEOUT_HOURS": "0.001"}
    result = run_quadrat_command("run", recipe, env=env)
    assert result.returncode == 2
    assert "QUADRAT_TIMEOUT_HOURS=0.001" in result.stderr
    assert prefect.find_flow_run(recipe)["state_name"] == "TimedOut"
    assert len(bodies) == 1
    assert "is TimedOut" in bodies[0]
