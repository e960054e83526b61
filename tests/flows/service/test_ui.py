"""`quadrat serve` with its local server, used through the Prefect UI."""

import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from quadrat.recipe.loading import dump_recipe_yaml, load_recipe
from tests.flows.service.conftest import PrefectApiClient, assert_report_opens, find_free_port
from tests.sites import assert_latest_is_complete, write_small_site

pytestmark = pytest.mark.integration

STOP_TIMEOUT_SECONDS = 10


def test_serve_runs_a_form_queues_under_load_and_survives_a_restart(
    tmp_path, browser, hanging_source, start_process, wait_until
):
    port, report_port = find_free_port(), find_free_port()
    base, recipe = f"http://127.0.0.1:{port}", write_small_site(tmp_path, schedule={"cron": "0 0 29 2 *"})
    prefect = PrefectApiClient(f"{base}/api")
    env = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}

    def start_serving():
        ports = ("--port", port, "--report-port", report_port)
        process = start_process(sys.executable, "-m", "quadrat_flows", "serve", recipe, *ports, env=env)
        wait_until(lambda: base in process.log.read_text())
        return process, prefect.find_resources("deployments", deployments={"name": {"any_": ["site"]}})[0]

    serving, deployment = start_serving()
    report_url = submit_pasted_recipe(tmp_path, browser, prefect, deployment, recipe, wait_until)
    prefect.post(f"deployments/{deployment['id']}/schedules", [{"schedule": {"cron": "0 1 29 2 *"}}])

    def submit_run(_):
        # Like the UI's form, and unlike PrefectApiClient, this does not retry.
        parameters = {"changes": [f"sources.img={json.dumps(hanging_source)}"]}
        url = f"{prefect.api_url}/deployments/{deployment['id']}/create_flow_run"
        response = requests.post(url, json={"parameters": parameters})
        assert response.status_code == 201
        return response.json()["id"]

    def list_states(resource_type, run_ids):
        return [run["state_type"] for run in prefect.find_resources(resource_type, flow_runs={"id": {"any_": run_ids}})]

    active_ids = list(map(submit_run, range(2)))
    searching = {"name": {"any_": ["Search for img"]}, "state": {"type": {"any_": ["RUNNING"]}}}
    wait_until(lambda: len(prefect.find_resources("task_runs", task_runs=searching)) == 2)
    with ThreadPoolExecutor(20) as pool:
        queued_ids = list(pool.map(submit_run, range(20)))
    assert list_states("flow_runs", queued_ids) == ["SCHEDULED"] * 20

    descendants = psutil.Process(serving.pid).children(recursive=True)
    os.killpg(serving.pid, signal.SIGINT)
    assert serving.wait(STOP_TIMEOUT_SECONDS) == 0
    assert "Traceback" not in serving.log.read_text()
    wait_until(lambda: not any(map(is_running, descendants)), STOP_TIMEOUT_SECONDS)

    serving, deployment = start_serving()
    assert list_states("flow_runs", active_ids) == ["CANCELLED"] * 2
    assert set(list_states("task_runs", active_ids)) <= {"COMPLETED", "CANCELLED"}
    assert set(list_states("flow_runs", queued_ids)) <= {"SCHEDULED", "PENDING", "RUNNING"}
    assert sorted(entry["schedule"]["cron"] for entry in deployment["schedules"]) == ["0 0 29 2 *", "0 1 29 2 *"]
    assert_report_opens(browser, report_url)

    descendants = psutil.Process(serving.pid).children(recursive=True)
    serving.kill()
    wait_until(lambda: not any(map(is_running, descendants)), 30)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def submit_pasted_recipe(tmp_path, browser, prefect, deployment, recipe, wait_until):
    """Run `recipe` from the form with another output, check the run's page, and return its report's URL."""
    base = prefect.api_url.removesuffix("/api")
    page, external_requests = browser.new_page(viewport={"width": 1300, "height": 1500}), []
    page.set_default_timeout(60_000)
    page.route(
        lambda url: not url.startswith("http://127.0.0.1:"),
        lambda route: (external_requests.append(route.request.url), route.abort()),
    )
    page.goto(f"{base}/v2/deployments/deployment/{deployment['id']}/run")
    assert page.get_by_role("tabpanel", name="Stored").inner_text() == str(recipe)
    page.get_by_role("tab", name="Path or pasted YAML").click()
    pasted = dump_recipe_yaml(
        load_recipe(
            recipe, {"scenarios": {"<i>pasted</i>": ["img"], "textured": ["img", "tex"]}}, output=tmp_path / "other"
        )
    )
    page.get_by_role("tabpanel", name="Path or pasted YAML").get_by_role("textbox").fill(pasted)
    page.get_by_role("spinbutton").fill("3")
    page.screenshot(path=tmp_path / "form.png")
    page.get_by_role("button", name="Submit").click()
    page.get_by_role("link", name="View run").wait_for()

    ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
    (run,) = wait_until(lambda: prefect.find_resources("flow_runs", flow_runs=ended))
    assert run["state_name"] == "Completed", run["state"]["message"]
    result = assert_latest_is_complete(tmp_path / "other/site").read_json("accuracy.json")["results"][0]
    assert (result["scenario"], len(result["macro_f1"]["values"])) == ("<i>pasted</i>", 3)

    page.goto(f"{base}/v2/runs/flow-run/{run['id']}")
    page.get_by_role("tab", name="Task Runs").click()
    page.get_by_text(re.compile("Classify tiles|Measure the map")).first.wait_for()
    page.screenshot(path=tmp_path / "tasks.png")
    artifacts = {matches["key"]: matches for matches in prefect.find_run_resources("artifacts", run)}
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("site-map").first.wait_for()
    page.screenshot(path=tmp_path / "artifacts.png")

    def show(key):
        page.goto(f"{base}/v2/artifacts/artifact/{artifacts[key]['id']}")
        return page

    show("site-map").wait_for_function("[...document.images].some(image => image.naturalWidth > 500)")
    page.screenshot(path=tmp_path / "map.png")
    show("site-accuracy").get_by_role("cell", name="<i>pasted</i>").wait_for()
    show("site-verdict").get_by_text("better than <i>pasted</i>").wait_for()
    link = show("site-report").get_by_role("link", name="Open the report").get_attribute("href")
    assert (artifacts[None]["data"], artifacts[None]["description"]) == (100, "Finished")
    assert external_requests == []
    page.close()
    return link
